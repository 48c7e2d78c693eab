"""W3 with each record-preserving stage added in turn, and parsing time by the number of features."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench
from benchmarks.w3_parsing import BATCH, BUFFER, RECORDS, types, write_input

SMALL_FILES = 1_000
FEATURE_COUNTS = (50, 500, 5_000)
VALUES = 2_000_000
"""In each file of the second table, which is read `COPIES` times in a run."""
COPIES = 5


def main(bench: Bench) -> None:
    from tfdata import Pipeline

    large = bench.folder / "in.tfrecord"
    write_input(large)
    small = (
        Pipeline.from_tfrecord(large).write_tfrecord(bench.folder / "small" / "in", shards=SMALL_FILES).paths
    )
    layouts = {"one file": [large], f"{SMALL_FILES:,} files": small}
    plans = {
        (name, layout): chain(Pipeline.from_tfrecord(paths))
        for name, chain in chains().items()
        for layout, paths in layouts.items()
    }
    rates = _rates(plans, bench.rounds)
    print(f"\nW3 with one stage added: records/s, and the share of the plain rate ({RECORDS:,} Examples)")
    print(f"  {'':34}" + "".join(f"{layout:>20}" for layout in layouts))
    for name in chains():
        cells = (
            f"{rates[name, each]:>13,.0f}  {rates[name, each] / rates['plain', each]:5.2f}"
            for each in layouts
        )
        print(f"  {name:34}{''.join(cells)}")
    _features(bench)


def chains() -> dict[str, Callable[[Any], Any]]:
    from tfdata import Pipeline
    from tfdata.selection import ByKey, ByPrefix
    from tfdata.transform import ID, ExampleSelections, Rename, SampleSelections

    fields = types()
    renamed = {"target" if name == "label" else name: field for name, field in fields.items()}
    names = list(fields)

    def then(stage: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda source: stage(source.to_samples(fields)).batch(BATCH)

    def first(transformation: Any, parsed: Any) -> Callable[[Any], Any]:
        return lambda source: source.transform(transformation).to_samples(parsed).batch(BATCH)

    return {
        "plain": then(lambda p: p),
        "ID": then(lambda p: p.transform(ID())),
        "Rename": then(lambda p: p.transform(Rename("target", "label"))),
        "Rename, of Examples": first(Rename("target", "label"), renamed),
        "SampleSelections": then(lambda p: p.transform(SampleSelections(*map(ByKey, names)))),
        "ExampleSelections": first(ExampleSelections(ByPrefix("")), fields),
        "select": then(lambda p: p.select(*names)),
        "drop": then(lambda p: p.drop("label")),
        "filter_empty": then(lambda p: p.filter_empty()),
        "shard(0, 2)": then(lambda p: p.shard(0, 2)),
        "take": then(lambda p: p.take(RECORDS - 1)),
        "skip": then(lambda p: p.skip(1)),
        "repeat(2)": then(lambda p: p.repeat(2)),
        "concat": then(lambda p: Pipeline.concat([p, p])),
        "batch, unbatch": then(lambda p: p.batch(BATCH).unbatch()),
        f"shuffle({BUFFER:,})": then(lambda p: p.shuffle(BUFFER)),
        "shuffle()": then(lambda p: p.shuffle()),
        "map, of batches": lambda source: source.to_samples(fields).batch(BATCH).map(dict),
        "map, of records": then(lambda p: p.map(dict)),
    }


def _rates(plans: dict[Any, Any], rounds: int) -> dict[Any, float]:
    """The plans take turns, so that a busy moment falls on all alike. Round 0 is not counted."""
    rates: dict[Any, list[float]] = {name: [] for name in plans}
    for epoch in range(rounds + 1):
        for name, plan in plans.items():
            started = time.perf_counter()
            records = sum(len(next(iter(batch.values()))) for batch in plan.run(epoch=epoch))
            rates[name].append(records / (time.perf_counter() - started))
    return {name: statistics.median(found[1:]) for name, found in rates.items()}


def _features(bench: Bench) -> None:
    from tfdata import Pipeline

    plans = {}
    for count in FEATURE_COUNTS:
        names = [f"feature/{number}" for number in range(count)]
        _write_wide(path := bench.folder / f"{count}.tfrecord", names)
        plans[count] = (
            Pipeline.from_tfrecord([path] * COPIES).to_samples(dict.fromkeys(names, "int64")).batch(128)
        )
    print("\nParsing Examples of many int64 features into batches of 128")
    for count, rate in _rates(plans, bench.rounds).items():
        print(f"  {count:5,} features  {1e6 / rate:8.1f} µs a record  {1e9 / rate / count:6.1f} ns a feature")


def _write_wide(path: Path, names: list[str]) -> None:
    from tfrecord import TFRecordWriter

    writer = TFRecordWriter(str(path))
    for number in range(VALUES // len(names)):
        writer.write({name: (number + position, "int") for position, name in enumerate(names)})
    writer.close()
