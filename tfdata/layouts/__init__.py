"""The feature names and companion files that other tools expect.

>>> layouts.write_imagenet(Pipeline.from_folder("testdata/shapes"), "out/train").written
12
>>> Pipeline.from_tfrecord("out/train")[0].get_int64("image/class/label")
1
>>> scenes = Pipeline.from_coco("testdata/scenes/instances.json")
>>> "image/object/bbox/xmin" in layouts.write_detection(scenes, "out/scenes").features
True
"""

from tfdata.layouts.detection import Detection, write_detection
from tfdata.layouts.imagenet import ImageNet, write_imagenet
from tfdata.layouts.media import CheckMedia
from tfdata.layouts.tfds import write_tfds

__all__ = ["CheckMedia", "Detection", "ImageNet", "write_detection", "write_imagenet", "write_tfds"]
