"""The stages of the builder. Each says, in `onto`, what it adds to a plan."""
