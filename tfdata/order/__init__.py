"""Which of a source's records are read, and in what order: shards, shuffles and their positions."""
