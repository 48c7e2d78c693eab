"""W6: the loaders alone on a GPU, with all the cores and with four.

A run is a whole epoch, with its start, until the last batch is complete. To show that the sides do the same
work, each also gives one batch in the files' order, with the whole image as its window and no flip.
"""

import itertools
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import loaders
from benchmarks.harness import Bench
from benchmarks.loaders import BATCH, IMAGES, SHARD_IMAGES, SHARDS, augmented, epochs_of, records
from benchmarks.w4_images import CORES, SIZE, TRAINING, WHOLE

FEW_CORES, COMPARED = 4, 64
FILTERED = "with a filter that keeps 90%"


def consume(batches):
    import torch

    forms, labels = set(), []
    for images, classes in batches:
        forms.add((tuple(images.shape), str(images.dtype), images.device.type))
        labels.append(classes)
    torch.cuda.synchronize()
    return forms, sum(map(len, labels))


def _timed(loader, whole):
    pixels, epochs = next(whole(0))[0][:COMPARED].float().cpu().numpy(), itertools.count()
    return lambda: (*consume(loader(next(epochs))), pixels)


def hold_to(cores: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])


def _plain(folder: Path):
    return augmented(records(folder), **TRAINING)


def _filtered(folder: Path):
    return augmented(records(folder).filter(lambda sample: sample["cls"] % 10), **TRAINING)


def _with_an_operator(folder: Path):
    from tfdata import extend

    @dataclass(frozen=True)
    class Fade(extend.ImageAugmentation):
        amount: extend.Scalar = extend.scalar((0, 0.5), low=0, high=1)

        def lower(self, trace, random):
            (amount,) = self.draw(trace.sample, random)
            extend.scale_levels(trace, 1 - amount, 255 * amount)

    return augmented(records(folder), **TRAINING, extra=[Fade()])


def _globally_shuffled(folder: Path):
    return augmented(records(folder, shuffle=None), **TRAINING)


def mixing(folder: Path, ranks: int = 1, shuffle=loaders.SHUFFLE_BUFFER, filters: bool = False):
    """An epoch's worth of images for one rank."""
    from tfdata import Pipeline

    stream = records(folder, shuffle).repeat()
    stream = stream.filter(lambda sample: sample["cls"] % 10) if filters else stream
    samples = augmented(Pipeline.mix([stream] * 2, [0.7, 0.3]), **TRAINING)
    batches = samples.batch(BATCH * ranks).take(IMAGES // BATCH)
    whole = loaders.tfdata_loader(folder, **WHOLE, shuffle=0)
    return _timed(epochs_of(batches.distribute(0, ranks) if ranks > 1 else batches), whole)


def compare_mixes(bench: Bench) -> None:
    sides = {
        "tfdata": partial(ours, cores=CORES),
        "mixed": mixing,
        "mixed, with a filter in each": partial(mixing, filters=True),
        "mixed, rank 0 of 8": partial(mixing, ranks=8),
        "the same, with global shuffles": partial(mixing, ranks=8, shuffle=None),
    }
    bench.compare("W6: two endless streams, mixed", IMAGES, "images", sides, check)


def ours(folder: Path, cores: int, plan=_plain):
    hold_to(cores)
    whole = loaders.tfdata_loader(folder, **WHOLE, shuffle=0)
    return _timed(epochs_of(plan(folder).batch(BATCH)), whole)


def dali(folder: Path, cores: int, extra=None):
    hold_to(cores)
    whole = loaders.dali_loader(folder, **WHOLE, shuffle=0)
    return _timed(
        loaders.best_dali_loader(folder, TRAINING | {"extra": extra}, consume, trial_batches=48), whole
    )


def _amount(side: str) -> int:
    return (
        SHARDS * sum(number % 1000 % 10 > 0 for number in range(SHARD_IMAGES)) if side == FILTERED else IMAGES
    )


def check(results):
    for name, (forms, count, pixels) in results.items():
        assert (forms, count) == ({((BATCH, 3, SIZE, SIZE), "torch.float16", "cuda")}, _amount(name)), name
        distance = loaders.mean_distance(pixels, results["tfdata"][2])
        assert distance < 1, f"{name} is {distance:.2f} levels away on average"


def main(bench: Bench) -> None:
    loaders.write_input(bench)
    variants = {
        FILTERED: _filtered,
        "with a user's operator": _with_an_operator,
        "with a global shuffle": _globally_shuffled,
    }
    for cores, plans in ((CORES, variants), (FEW_CORES, {})):
        sides = {
            "tfdata": partial(ours, cores=cores),
            **{name: partial(ours, cores=cores, plan=plan) for name, plan in plans.items()},
            "DALI": partial(dali, cores=cores),
        }
        amounts = {name: _amount(name) for name in sides}
        bench.compare(f"W6: training images on a GPU, {cores} cores", amounts, "images", sides, check)
    compare_mixes(bench)
