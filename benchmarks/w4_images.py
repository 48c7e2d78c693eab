"""W4: TFRecord, JPEG, antialiased random resized crop to 224, flip and normalize, as float32 CHW batches.

Every side decodes at full size with the accurate DCT, and uses all cores. To show that they do the same work,
each also runs once with the whole image as its window and no flip, and those pixels are compared.
"""

import itertools
import os
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench

IMAGES, BATCH, SIZE = 1536, 128, 224
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
CORES = len(os.sched_getaffinity(0))
TRAINING = {"area": (0.08, 1.0), "aspect": (3 / 4, 4 / 3), "flip": 0.5}
WHOLE = {"area": (1.0, 1.0), "aspect": (0.01, 100.0), "flip": 0.0}


def _timed(batches):
    """The function to time, given `batches(area, aspect, flip)`, which yields an epoch's (images, labels)."""
    whole = np.array(next(batches(**WHOLE))[0][:24])

    def run():
        seen = [(images.shape, str(images.dtype), labels.sum()) for images, labels in batches(**TRAINING)]
        return seen, whole

    return run


def ours(folder: Path, extra=lambda image: ()):
    """`extra(image)` gives more operators for the training batches, which come before `Normalize`."""
    from tfdata import FeatureType, Pipeline, image

    def batches(area, aspect, flip):
        plan = (
            Pipeline.from_tfrecord(folder / "images.tfrecord")
            .to_samples({"jpg": FeatureType.BYTES, "cls": FeatureType.INT64})
            .transform(
                image.Decode(key="jpg"),
                image.RandomResizedCrop(SIZE, area, aspect),
                image.Flip(horizontal=flip),
                *(extra(image) if flip else ()),
                image.Normalize(MEAN, STD, layout="CHW", dtype="float32"),
            )
            .batch(BATCH)
        )
        with plan.run(epoch=0) as run:
            for batch in run:
                yield batch["image"], batch["cls"]

    return _timed(batches)


def dali(folder: Path, extra=None):
    from functools import cache

    from nvidia.dali import fn, pipeline_def, tfrecord, types

    # With no GPU stage there is nothing to overlap, and a prefetch would run during another side's turn.
    @cache
    @pipeline_def(
        batch_size=BATCH,
        num_threads=CORES,
        device_id=None,
        exec_pipelined=False,
        exec_async=False,
        enable_conditionals=extra is not None,
    )
    def pipeline(area, aspect, flip):
        record = fn.readers.tfrecord(
            path=str(folder / "images.tfrecord"),
            index_path=str(folder / "images.index"),
            features={
                "jpg": tfrecord.FixedLenFeature((), tfrecord.string, ""),
                "cls": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
            },
        )
        images = fn.decoders.image_random_crop(
            record["jpg"], device="cpu", random_area=area, random_aspect_ratio=aspect
        )
        images = fn.resize(images, size=(SIZE, SIZE), interp_type=types.INTERP_LINEAR, antialias=True)
        if extra is not None and flip:
            images = extra(images)
        mirror = fn.random.coin_flip(probability=flip)
        return fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=mirror), record["cls"]

    def batches(**window):
        for _ in range(IMAGES // BATCH):
            images, labels = pipeline(**window).run()
            yield np.asarray(images.as_tensor()), labels.as_array()

    return _timed(batches)


def tf_data(folder: Path):
    from functools import cache

    import tensorflow as tf

    features = {"jpg": tf.io.FixedLenFeature((), tf.string), "cls": tf.io.FixedLenFeature((), tf.int64)}

    @cache
    def dataset(area, aspect, flip):
        def prepare(record):
            example = tf.io.parse_single_example(record, features)
            corner, size, _ = tf.image.sample_distorted_bounding_box(
                tf.image.extract_jpeg_shape(example["jpg"]),
                tf.zeros((1, 0, 4)),
                min_object_covered=0,
                aspect_ratio_range=aspect,
                area_range=area,
                max_attempts=10,
                use_image_if_no_bounding_boxes=True,
            )
            window = tf.concat([corner[:2], size[:2]], 0)
            pixels = tf.io.decode_and_crop_jpeg(example["jpg"], window, 3, dct_method="INTEGER_ACCURATE")
            pixels = tf.image.resize(pixels, (SIZE, SIZE), antialias=True)
            pixels = tf.cond(tf.random.uniform(()) < flip, lambda: tf.reverse(pixels, [1]), lambda: pixels)
            planes = tf.transpose(pixels, (2, 0, 1))
            return (planes - tf.reshape(MEAN, (3, 1, 1))) / tf.reshape(STD, (3, 1, 1)), example["cls"]

        records = tf.data.TFRecordDataset(str(folder / "images.tfrecord"))
        return records.map(prepare, tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)

    return _timed(lambda **window: dataset(**window).as_numpy_iterator())


def check(results):
    seen, whole = results.pop("tfdata")
    assert len(seen) == IMAGES // BATCH and seen[0][:2] == ((BATCH, 3, SIZE, SIZE), "float32")
    for name, (their_seen, their_whole) in results.items():
        assert their_seen == seen, name
        levels = np.abs(their_whole - whole) * np.reshape(STD, (3, 1, 1))
        assert levels.mean() < 0.5, f"{name} is {levels.mean():.2f} levels away on average"


def write_input(bench: Bench) -> None:
    from tfdata import TFExample, TFRecordWriter

    with TFRecordWriter(bench.folder / "images.tfrecord") as writer:
        offset, index = 0, []
        for label, jpeg in zip(range(IMAGES), itertools.cycle(bench.photographs())):
            example = TFExample()
            example.add_bytes("jpg", jpeg)
            example.add_int64("cls", label)
            writer.write(example)
            length = len(example.serialize()) + 16
            index.append(f"{offset} {length}\n")
            offset += length
    (bench.folder / "images.index").write_text("".join(index))


def main(bench: Bench) -> None:
    write_input(bench)
    sides = {"tfdata": ours, "DALI": dali, "tf.data": tf_data}
    bench.compare(f"W4: training images, {CORES} cores", IMAGES, "images", sides, check)
