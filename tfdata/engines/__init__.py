"""Conversion as independent units of work, and the engines that run them."""
