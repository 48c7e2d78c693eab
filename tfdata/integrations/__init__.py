"""tfdata for other frameworks. Each module imports its framework, so import only the one that you need."""
