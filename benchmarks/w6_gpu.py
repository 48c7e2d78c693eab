"""W6: W4 on a GPU, in float16 and batches of 256.

A run is a whole epoch, with its start-up, until the last batch is complete on the GPU. It reads one file of
about 200 MB many times. torchvision is given the offsets of the JPEGs, so it neither checks nor parses.
"""

import itertools
import math
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench
from benchmarks.w4_images import CORES, MEAN, SIZE, STD, TRAINING, WHOLE

BATCH, FILE_IMAGES, PASSES = 256, 1536, 80
COMPARED = 24


def plan_of(folder: Path, area, aspect, flip, passes=PASSES, shuffle=0):
    from tfdata import FeatureType, Pipeline, image

    records = Pipeline.from_tfrecord([folder / "images.tfrecord"] * passes)
    return (
        (records if shuffle == 0 else records.shuffle(shuffle))
        .to_samples({"jpg": FeatureType.BYTES, "cls": FeatureType.INT64})
        .transform(
            image.Decode(key="jpg"),
            image.RandomResizedCrop(SIZE, area, aspect),
            image.Flip(horizontal=flip),
            image.Normalize(MEAN, STD, layout="CHW", dtype="float16"),
        )
        .batch(BATCH)
    )


def _timed(batches):
    """The function to time, given `batches(area, aspect, flip)`, which yields (images, labels) as tensors."""
    import torch

    whole = next(batches(**WHOLE))[0][:COMPARED].float().cpu().numpy()

    def run():
        forms, total = set(), 0
        for images, labels in batches(**TRAINING):
            forms.add((tuple(images.shape), str(images.dtype), images.device.type))
            total += labels.sum()
        torch.cuda.synchronize()
        return forms, int(total), whole

    return run


def ours(folder: Path):
    import torch

    def batches(**window):
        with plan_of(folder, **window).run(epoch=0, device="cuda") as run:
            for batch in run:
                yield torch.from_dlpack(batch["image"]), torch.from_dlpack(batch["cls"])

    return _timed(batches)


def _window(height, width, area, aspect):
    for _ in range(10):
        pixels, ratio = (
            height * width * random.uniform(*area),
            math.exp(random.uniform(*map(math.log, aspect))),
        )
        rows, columns = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = random.randint(0, height - rows), random.randint(0, width - columns)
            return slice(top, top + rows), slice(left, left + columns)
    return slice(None), slice(None)


def torchvision(folder: Path):
    import torch
    from torch.nn.functional import interpolate
    from torchvision.io import ImageReadMode, decode_jpeg

    file = torch.from_numpy(np.memmap(folder / "images.tfrecord", np.uint8, "c"))
    jpegs = [file[start:end] for start, end in np.load(folder / "spans.npy").tolist()]
    mean, std = (torch.tensor(values, device="cuda").view(3, 1, 1) for values in (MEAN, STD))

    def decoded(first):
        return decode_jpeg(jpegs[first : first + BATCH], ImageReadMode.RGB, device="cuda")

    def batches(area, aspect, flip):
        firsts = list(range(0, FILE_IMAGES, BATCH)) * PASSES
        with ThreadPoolExecutor(1) as decoder:
            upcoming = decoder.submit(decoded, 0)
            for first, following in zip(firsts, [*firsts[1:], 0]):
                pictures, upcoming = upcoming.result(), decoder.submit(decoded, following)
                crops = [each[None, :, *_window(*each.shape[1:], area, aspect)].float() for each in pictures]
                images = torch.cat(
                    [interpolate(crop, SIZE, mode="bilinear", antialias=True) for crop in crops]
                )
                images = torch.where(torch.rand(BATCH, 1, 1, 1, device="cuda") < flip, images.flip(3), images)
                yield ((images - mean) / std).half(), torch.arange(first, first + BATCH, device="cuda")

    return _timed(batches)


def _check(results):
    (forms, labels, whole), (their_forms, their_labels, their_whole) = results.values()
    assert forms == their_forms == {((BATCH, 3, SIZE, SIZE), "torch.float16", "cuda")}
    assert labels == their_labels == PASSES * sum(range(FILE_IMAGES))
    levels = np.abs(their_whole - whole) * np.reshape(STD, (3, 1, 1))
    assert levels.mean() < 1, f"torchvision is {levels.mean():.2f} levels away on average"


def write_input(bench: Bench) -> None:
    from tfdata import TFExample, TFRecordWriter

    spans, offset = [], 0
    with TFRecordWriter(bench.folder / "images.tfrecord") as writer:
        for label, jpeg in zip(range(FILE_IMAGES), itertools.cycle(bench.photographs())):
            example = TFExample()
            example.add_bytes("jpg", jpeg)
            example.add_int64("cls", label)
            writer.write(example)
            payload = example.serialize()
            start = offset + 12 + payload.index(jpeg[:64])
            spans.append((start, start + len(jpeg)))
            offset += len(payload) + 16
    np.save(bench.folder / "spans.npy", spans)


def main(bench: Bench) -> None:
    write_input(bench)
    sides = {"tfdata": ours, "torchvision": torchvision}
    bench.compare(
        f"W6: training images on a GPU, {CORES} cores", FILE_IMAGES * PASSES, "images", sides, _check
    )
