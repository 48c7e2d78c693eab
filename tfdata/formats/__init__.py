"""Bytes as records and records as bytes. A format has a source, and may have an encoder."""
