"""COCO to Object Detection records, and back through augmentation that moves the boxes.

python examples/coco_detection.py [INSTANCES.JSON IMAGES]
"""

import sys

from tfdata import Pipeline, image, layouts

annotations, images = sys.argv[1:] or ("testdata/scenes/instances.json", "testdata/scenes/images")

coco = Pipeline.from_coco(annotations, images)
print(layouts.write_detection(coco, "out/detection/train", shards=2, overwrite=True))

LABELS = "image/object/class/label"
wanted = ["image/encoded", LABELS, *layouts.Detection.BOXES]
augmented = (
    Pipeline.from_tfrecord("out/detection/train-*")
    .to_samples({name: layouts.Detection.TYPES[name] for name in wanted})
    .transform(
        image.Decode(key="image/encoded"),
        # The four lists become "boxes". When a crop removes a box, its label goes with it.
        image.Boxes(layouts.Detection.BOXES, "ltrb", normalized=True, fields=[LABELS]),
        image.SsdRandomCrop(),
        image.Flip(horizontal=0.5),
        image.Resize(width=300, height=300),
    )
)
augmented.preview("out/detection/augmented.png", overwrite=True)

for batch in augmented.batch(3).take(2).run(seed=7, epoch=0):
    print(batch["image"].shape, batch["boxes"].shape, "objects:", batch["boxes__length"])
