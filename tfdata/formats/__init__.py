"""Bytes as records and records as bytes: file formats and storage."""
