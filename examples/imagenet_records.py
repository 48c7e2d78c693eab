"""A folder of class folders to ImageNet records, and from those to training batches.

python examples/imagenet_records.py [FOLDER]
"""

import sys

from tfdata import Pipeline, image, layouts

folder = sys.argv[1] if len(sys.argv) > 1 else "testdata/shapes"

# Folders are sorted by class, so shuffle, or each shard holds only a few classes.
for name, part in Pipeline.from_folder(folder).split({"train": 0.75, "val": 0.25}).items():
    print(
        layouts.write_imagenet(part.shuffle(), f"out/imagenet/{name}", shards=2, index=True, overwrite=True)
    )

batches = (
    Pipeline.from_tfrecord("out/imagenet/train-*")
    .shuffle(10_000)
    .to_samples({"image/encoded": "bytes", "image/class/label": "int64"})
    .transform(
        image.Decode(key="image/encoded"),
        image.RandomResizedCrop(224),
        image.Flip(horizontal=0.5),
        image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD, layout="CHW", dtype="float32"),
    )
    .batch(4)
)
for batch in batches.take(2).run(seed=7, epoch=0):
    print(batch["image"].shape, batch["image/class/label"])
