"""Batches in which every class is equally common, however few images it has.

python examples/balanced_classes.py [FOLDER]
"""

import sys

import numpy as np

from tfdata import Pipeline, image

images = Pipeline.from_folder(sys.argv[1] if len(sys.argv) > 1 else "testdata/shapes")

# With a file for each class, training reads no record in vain.
classes = []
for label in images.classes:
    path = f"out/classes/{label}.tfrecord"
    images.filter(lambda sample, label=label: sample["label"] == label).write_tfrecord(path, overwrite=True)
    classes.append(Pipeline.from_tfrecord(path).shuffle().repeat())

balanced = (
    Pipeline.mix(classes, [1] * len(classes))
    .to_samples({"image": "bytes", "label": "int64"})
    .transform(image.Decode(), image.RandomResizedCrop(64), image.Flip(horizontal=0.5))
    .batch(60)
)
labels = np.concatenate([batch["label"] for batch in balanced.take(10).run(seed=7, epoch=0)])
print(dict(zip(images.classes.values(), np.bincount(labels).tolist())))
