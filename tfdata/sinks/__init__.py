"""Writing records: shard sets, the one write loop, and the engines that run it here or on Ray."""
