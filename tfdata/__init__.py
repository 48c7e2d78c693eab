"""Convert datasets to TFRecord, and feed training from them."""

from tfdata.core import *  # noqa: F403
