"""Writing sets of shards so that a file has its final name only when it is complete."""
