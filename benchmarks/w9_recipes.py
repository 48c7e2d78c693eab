"""W9: W4 with RandAugment(2, 9), beside DALI; and two whole recipes on one core, beside torchvision.

Our shears, shifts and turns take the nearest pixel by default and DALI's are linear, so each runs both ways.
torchvision gets its JPEGs from memory, and runs with Pillow's images and with its own decoder and tensors.
The sides draw differently, so what is compared is the form of their batches and the spread of their values.
"""

import io
import itertools
import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import w4_images
from benchmarks.harness import Bench
from benchmarks.w4_images import BATCH, CORES, IMAGES, MEAN, STD

CLASSES, RESNET_SIZE = 1000, 176
RECORDS = 7 * BATCH
"""They are read again and again, since their labels must be among the classes."""
COUNTS, BATCHES = {"resnet": 3 * RECORDS, "dino": 192}, {"resnet": BATCH, "dino": 64}
DINO_VIEWS = [(224, (0.4, 1), 1.0, 0.0), (224, (0.4, 1), 0.1, 0.2), *[(96, (0.05, 0.4), 0.5, 0.0)] * 8]
"""The size, the share of the area, and the chances of blur and of solarising."""


def rand_augment(image, linear: bool = False):
    return [image.RandAugment(2, 9, interpolation="linear" if linear else None)]


def dalis_rand_augment(images, nearest: bool = False):
    from nvidia.dali import types
    from nvidia.dali.auto_aug.rand_augment import rand_augment

    interpolation = types.INTERP_NN if nearest else None
    return rand_augment(images, 2, 9, shape=(w4_images.SIZE,) * 2, interp_type=interpolation)


def resnet(samples, batch: int, dtype: str = "float32"):
    """The training recipe of torchvision's second ResNet-50 weights."""
    from tfdata import image

    mixings = image.MixUp(0.2, classes=CLASSES, label="cls"), image.CutMix(1.0, classes=CLASSES, label="cls")
    augmented = samples.transform(
        image.Decode(key="jpg"),
        image.RandomResizedCrop(RESNET_SIZE, interpolation="bilinear"),
        image.Flip(0.5),
        image.TrivialAugment(interpolation="bilinear"),
        image.Normalize(MEAN, STD, "CHW", dtype),
        image.RandomErasing(p=0.1),
    )
    return augmented.batch(batch).transform(image.OneOf(*mixings))


def dino(samples, batch: int, dtype: str = "float32"):
    from tfdata import image

    views = [
        image.Compose(
            image.RandomResizedCrop(size, area, interpolation="bicubic"),
            image.Flip(0.5),
            image.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8),
            image.Grayscale(p=0.2),
            image.GaussianBlur(p=blur),
            image.Solarize(p=solarize),
            image.Normalize(MEAN, STD, "CHW", dtype),
            out=f"view {number}",
        )
        for number, (size, area, blur, solarize) in enumerate(DINO_VIEWS)
    ]
    return samples.transform(image.Decode(key="jpg"), *views).drop("image").batch(batch)


def _on_one_core() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])


def _timed(batches):
    """`batches()` yields the lists of arrays of an epoch. Only the first, untimed run looks into them."""
    runs = itertools.count()

    def run():
        looks = not next(runs)
        return [
            [(tuple(each.shape), float(np.asarray(each)[:, :3].std()) if looks else 0) for each in batch]
            for batch in batches()
        ]

    return run


def ours(folder: Path, recipe):
    _on_one_core()
    from tfdata import Pipeline

    records = (
        Pipeline.from_tfrecord(folder / "images.tfrecord")
        .take(RECORDS)
        .repeat()
        .take(COUNTS[recipe.__name__])
    )
    plan, epochs = (
        recipe(records.to_samples({"jpg": "bytes", "cls": "int64"}), BATCHES[recipe.__name__]),
        itertools.count(),
    )
    names = ["image", "cls"] if recipe is resnet else [f"view {number}" for number in range(len(DINO_VIEWS))]

    def batches():
        with plan.run(epoch=next(epochs)) as run:
            yield from ([batch[name] for name in names] for batch in run)

    return _timed(batches)


def torchvision(folder: Path, recipe, with_pillow: bool):
    _on_one_core()
    import torch
    from PIL import Image
    from torchvision.io import decode_jpeg
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    files = [path.read_bytes() for path in sorted(folder.glob("*.jpg"))]
    finish = [v2.PILToTensor()] * with_pillow + [v2.ToDtype(torch.float32, scale=True)]
    finish.append(v2.Normalize(np.divide(MEAN, 255).tolist(), np.divide(STD, 255).tolist(), inplace=True))
    first = v2.RandomResizedCrop(RESNET_SIZE), v2.RandomHorizontalFlip()
    train = v2.Compose(
        [*first, v2.TrivialAugmentWide(31, "bilinear"), *finish, v2.RandomErasing(0.1, inplace=True)]
    )
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=CLASSES), v2.CutMix(num_classes=CLASSES)])
    views = [
        v2.Compose(
            [
                v2.RandomResizedCrop(size, area, interpolation="bicubic"),
                v2.RandomHorizontalFlip(),
                v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
                v2.RandomGrayscale(0.2),
                v2.RandomApply([v2.GaussianBlur(9)], blur),
                v2.RandomSolarize(128, solarize),
                *finish,
            ]
        )
        for size, area, blur, solarize in DINO_VIEWS
    ]

    def decoded(number: int):
        file = files[number % len(files)]
        if with_pillow:
            return Image.open(io.BytesIO(file)).convert("RGB")
        return decode_jpeg(torch.frombuffer(bytearray(file), dtype=torch.uint8), "RGB")

    def collate(numbers):
        if recipe is dino:
            return torch.utils.data.default_collate(
                [[view(x) for view in views] for x in map(decoded, numbers)]
            )
        return mix(*torch.utils.data.default_collate([(train(decoded(n)), n % RECORDS) for n in numbers]))

    loader = torch.utils.data.DataLoader(
        range(COUNTS[recipe.__name__]), BATCHES[recipe.__name__], collate_fn=collate
    )
    return _timed(lambda: loader)


def _check(results):
    def summary(batches):
        spreads = [spread for batch in batches for shape, spread in batch if len(shape) == 4]
        return [[shape for shape, _ in batch] for batch in batches], np.mean(spreads)

    shapes, spread = summary(results["tfdata"])
    for name, batches in results.items():
        assert summary(batches)[0] == shapes, name
        assert 0.85 < summary(batches)[1] / spread < 1.15, f"{name} has another spread of values"


def main(bench: Bench) -> None:
    # Or the first rounds would share the cores with the process that compiles the decoder.
    os.environ["TFDATA_WAIT_FOR_KERNELS"] = "1"
    w4_images.write_input(bench)
    sides = {
        "tfdata": partial(w4_images.ours, extra=rand_augment),
        "tfdata, linear": partial(w4_images.ours, extra=partial(rand_augment, linear=True)),
        "DALI": partial(w4_images.dali, extra=dalis_rand_augment),
        "DALI, nearest": partial(w4_images.dali, extra=partial(dalis_rand_augment, nearest=True)),
    }
    bench.compare(
        f"W9: training images with RandAugment, {CORES} cores", IMAGES, "images", sides, w4_images.check
    )
    for number, file in enumerate(bench.photographs()):
        (bench.folder / f"{number:06}.jpg").write_bytes(file)
    for title, recipe in (("ResNet-50's second recipe", resnet), ("DINO's ten views", dino)):
        sides = {
            "tfdata": partial(ours, recipe=recipe),
            "torchvision, Pillow": partial(torchvision, recipe=recipe, with_pillow=True),
            "torchvision, tensors": partial(torchvision, recipe=recipe, with_pillow=False),
        }
        bench.compare(f"W9: {title}, 1 core", COUNTS[recipe.__name__], "images", sides, _check)
