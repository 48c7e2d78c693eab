"""Tar archives whose members group into samples by name, as in WebDataset."""
