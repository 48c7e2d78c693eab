"""What runs a plan: streams of tables, workers, batches and saved states."""
