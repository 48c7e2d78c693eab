"""The steps and batches of a run on a GPU."""
