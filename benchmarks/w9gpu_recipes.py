"""W9 on a GPU: W6 with RandAugment(2, 9), beside DALI; and the whole recipes of `w9_recipes`, beside W6."""

import itertools
from functools import partial
from pathlib import Path

from benchmarks import loaders, w6_gpu, w9_recipes
from benchmarks.harness import Bench
from benchmarks.loaders import BATCH, IMAGES
from benchmarks.w4_images import CORES, TRAINING

DINO_IMAGES = IMAGES // 4


def _with_rand_augment(folder: Path):
    from tfdata import image

    return loaders.augmented(loaders.records(folder), **TRAINING, extra=w9_recipes.rand_augment(image))


def _w6(samples, batch: int, dtype: str):
    return loaders.augmented(samples, **TRAINING, dtype=dtype).batch(batch)


def whole_recipe(folder: Path, recipe, images: int):
    import torch

    plan, epochs = recipe(loaders.records(folder).take(images), BATCH, "float16"), itertools.count()

    def run():
        with plan.run(epoch=next(epochs), device="cuda") as batches:
            rows = [{len(torch.from_dlpack(array)) for array in batch.values()} for batch in batches]
        torch.cuda.synchronize()
        return rows == [{BATCH}] * (images // BATCH)

    return run


def _check(results):
    assert all(results.values()), results


def compare_with_dali(bench: Bench) -> None:
    sides = {
        "tfdata": partial(w6_gpu.ours, cores=CORES, plan=_with_rand_augment),
        "DALI, nearest": partial(
            w6_gpu.dali, cores=CORES, extra=partial(w9_recipes.dalis_rand_augment, nearest=True)
        ),
    }
    bench.compare(f"W9: W6 with RandAugment, {CORES} cores", IMAGES, "images", sides, w6_gpu.check)


def compare_recipes(bench: Bench) -> None:
    recipes = {
        "W6": (_w6, IMAGES),
        "ResNet-50's second recipe": (w9_recipes.resnet, IMAGES),
        "DINO's ten views": (w9_recipes.dino, DINO_IMAGES),
    }
    sides = {
        name: partial(whole_recipe, recipe=recipe, images=count) for name, (recipe, count) in recipes.items()
    }
    counts = {name: count for name, (_, count) in recipes.items()}
    bench.compare(f"W9: whole recipes on a GPU, {CORES} cores", counts, "images", sides, _check)


def main(bench: Bench) -> None:
    loaders.write_input(bench)
    compare_with_dali(bench)
    compare_recipes(bench)
