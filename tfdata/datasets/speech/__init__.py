"""Segments of recordings: Kaldi, NeMo and Lhotse, which all give the same entries."""
