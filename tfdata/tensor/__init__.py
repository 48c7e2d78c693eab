"""Operators on arrays with any number of axes."""
