"""Restoring a run of ten mixed sources, at step ten and at step one million."""

import json
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Bench

SOURCES, FILES, RECORDS, BUFFER, BATCH = 10, 8, 40_000, 1_000, 12
STEPS = 1_000_000, 10_000, 10


def plan(folder: Path) -> Any:
    from tfdata import Pipeline

    sources = [Pipeline.from_tfrecord(folder / f"source{number}-*") for number in range(SOURCES)]
    mixed = Pipeline.mix([each.shuffle(BUFFER).repeat() for each in sources], range(1, SOURCES + 1))
    return mixed.to_samples({"id": "int64"}).batch(BATCH)


def restoring(folder: Path, step: int) -> Callable[[], Any]:
    """From a new pipeline to its first batch."""
    state = json.loads((folder / f"state{step}").read_text())

    def run() -> Any:
        with plan(folder).run(state=state) as batches:
            return next(batches)["id"].tolist()

    return run


def main(bench: Bench) -> None:
    from tfdata import Pipeline

    for number in range(SOURCES):
        records = Pipeline.from_table({"id": np.arange(RECORDS) + number * RECORDS})
        records.write_tfrecord(bench.folder / f"source{number}", shards=FILES)
    wanted, reached = {}, 0
    with plan(bench.folder).run(seed=7, epoch=0, workers=0) as batches:
        for step in sorted(STEPS):
            next(islice(batches, step - reached - 1, None))
            size = (bench.folder / f"state{step}").write_text(json.dumps(batches.state()))
            print(f"The state at step {step:,} has {size:,} bytes")
            wanted[f"step {step:,}"], reached = next(batches)["id"].tolist(), step + 1

    def check(results: dict[str, Any]) -> None:
        assert results == wanted, (results, wanted)

    sides = {f"step {step:,}": partial(restoring, step=step) for step in STEPS}
    bench.compare(f"Restoring a mix of {SOURCES} sources", 1, "restores", sides, check)
