"""The TFRecord format."""
