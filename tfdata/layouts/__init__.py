"""The feature names and companion files that other tools expect."""

from tfdata.layouts.detection import Detection, write_detection
from tfdata.layouts.imagenet import ImageNet, write_imagenet
from tfdata.layouts.media import CheckMedia
from tfdata.layouts.tfds import write_tfds

__all__ = ["CheckMedia", "Detection", "ImageNet", "write_detection", "write_imagenet", "write_tfds"]
