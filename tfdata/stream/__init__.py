"""Readers around readers: ordering, batching, parallel work and saved positions."""
