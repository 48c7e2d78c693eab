"""The loaders of the GPU's benchmarks: W4 in float16 and batches of 256, shuffled, as CUDA tensors.

An epoch is 51,200 of the mixed photographs, in 32 shards that are links to one file of about 180 MB.
A loader is a function that takes the window's ranges, and gives a function from an epoch's number to its
(images, labels).
"""

import os
from pathlib import Path

import numpy as np

from benchmarks import photographs
from benchmarks.harness import Bench
from benchmarks.w4_images import MEAN, SIZE, STD

BATCH, SHARD_IMAGES, SHARDS, SHUFFLE_BUFFER = 256, 1600, 32, 10_000
IMAGES = SHARD_IMAGES * SHARDS
DALI_ENGINE_LOADS = 0.65, 0.8, 0.9, 1.0
"""Its `hw_decoder_load`, of which the first is the default. A benchmark tries each and takes the best."""


def write_input(bench: Bench) -> None:
    from tfdata import TFExample, TFRecordWriter

    first, offset, index = shard_paths(bench.folder)[0], 0, []
    with TFRecordWriter(first) as writer:
        for number, jpeg in enumerate(photographs.mixed(bench.photographs(), SHARD_IMAGES)):
            example = TFExample()
            example.add_bytes("jpg", jpeg)
            example.add_int64("cls", number % 1000)
            writer.write(example)
            length = len(example.serialize()) + 16
            index.append(f"{offset} {length}\n")
            offset += length
    (bench.folder / "dali.index").write_text("".join(index))
    for path in shard_paths(bench.folder)[1:]:
        os.link(first, path)


def shard_paths(folder: Path) -> list[str]:
    return [str(folder / f"images-{number:02}.tfrecord") for number in range(SHARDS)]


def records(folder: Path, shuffle=SHUFFLE_BUFFER):
    """With `shuffle=None` the shuffle is global, and with 0 there is none."""
    from tfdata import Pipeline

    examples = Pipeline.from_tfrecord(shard_paths(folder))
    return (examples if shuffle == 0 else examples.shuffle(shuffle)).to_samples(
        {"jpg": "bytes", "cls": "int64"}
    )


def augmented(samples, area, aspect, flip, extra=(), dtype="float16"):
    from tfdata import image

    return samples.transform(
        image.Decode(key="jpg"),
        image.RandomResizedCrop(SIZE, area, aspect),
        image.Flip(horizontal=flip),
        *extra,
        image.Normalize(MEAN, STD, layout="CHW", dtype=dtype),
    )


def epochs_of(plan):
    import torch

    def batches(epoch):
        with plan.run(epoch=epoch, device="cuda") as run:
            for batch in run:
                yield torch.from_dlpack(batch["image"]), torch.from_dlpack(batch["cls"])

    return batches


def tfdata_loader(folder: Path, area, aspect, flip, shuffle=SHUFFLE_BUFFER):
    return epochs_of(augmented(records(folder, shuffle), area, aspect, flip).batch(BATCH))


def dali_loader(
    folder: Path, area, aspect, flip, shuffle=SHUFFLE_BUFFER, load=DALI_ENGINE_LOADS[0], extra=None
):
    """It reads on from one epoch into the next, and checks no checksum."""
    from nvidia.dali import fn, pipeline_def, tfrecord, types
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    @pipeline_def(
        batch_size=BATCH,
        num_threads=len(os.sched_getaffinity(0)),
        device_id=0,
        exec_dynamic=True,
        enable_conditionals=extra is not None,
    )
    def pipeline():
        record = fn.readers.tfrecord(
            path=shard_paths(folder),
            index_path=[str(folder / "dali.index")] * SHARDS,
            features={
                "jpg": tfrecord.FixedLenFeature((), tfrecord.string, ""),
                "cls": tfrecord.FixedLenFeature((), tfrecord.int64, -1),
            },
            random_shuffle=bool(shuffle),
            initial_fill=shuffle or 1,
        )
        images = fn.decoders.image_random_crop(
            record["jpg"],
            device="mixed",
            hw_decoder_load=load,
            random_area=area,
            random_aspect_ratio=aspect,
            preallocate_width_hint=max(width for width, _ in photographs.LARGE_SIZES),
            preallocate_height_hint=max(height for _, height in photographs.LARGE_SIZES),
        )
        images = fn.resize(images, size=(SIZE, SIZE), interp_type=types.INTERP_LINEAR, antialias=True)
        if extra is not None:
            images = extra(images)
        mirror = fn.random.coin_flip(probability=flip)
        images = fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=mirror, dtype=types.FLOAT16)
        return images, record["cls"].gpu()

    endless = DALIGenericIterator(pipeline(), ["image", "cls"])

    def batches(epoch):
        for _ in range(IMAGES // BATCH):
            (batch,) = next(endless)
            yield batch["image"], batch["cls"]

    return batches


def best_dali_loader(folder: Path, window, consume, trial_batches: int):
    """The one with which `consume(batches)` is quickest."""
    import itertools
    import time

    seconds = {}
    for load in DALI_ENGINE_LOADS:
        batches = dali_loader(folder, **window, load=load)(0)
        consume(itertools.islice(batches, trial_batches // 3))
        started = time.perf_counter()
        consume(itertools.islice(batches, trial_batches))
        seconds[load] = time.perf_counter() - started
        del batches
    rates = ", ".join(f"{load}: {trial_batches * BATCH / each:,.0f}" for load, each in seconds.items())
    print(f"DALI's images a second by hw_decoder_load, in a short trial: {rates}", flush=True)
    return dali_loader(folder, **window, load=min(seconds, key=seconds.get))


def mean_distance(images, others) -> float:
    """In levels of 255."""
    return float((np.abs(images - others) * np.reshape(STD, (3, 1, 1))).mean())
