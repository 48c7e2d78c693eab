"""W10: packing documents of some 270 tokens into rows of 2,048.

tfdata reads them from a TFRecord. Grain has them in memory.
"""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench

DOCUMENTS, LENGTH, VOCABULARY = 20_000, 2_048, 50_000
GRAIN_BINS = 8, 32, 128
"""It is quicker with fewer, and fills its rows better with more."""


def documents() -> list[np.ndarray]:
    draws = np.random.default_rng(0)
    sizes = draws.lognormal(5.3, 0.8, DOCUMENTS).clip(1, LENGTH).astype(int)
    return [draws.integers(1, VOCABULARY, size) for size in sizes]


def _consuming(rows, segments: str):
    """The first run, which is not timed, looks at every token; later ones only pull."""
    runs = iter(range(2**31))

    def run():
        if next(runs):
            return sum(1 for _ in rows())
        found = np.array(
            [(row["tokens"].sum(), (row[segments] > 0).sum(), row[segments].max()) for row in rows()]
        )
        return found.sum(axis=0).tolist(), found[:, 1].mean() / LENGTH

    return run


def ours(folder: Path):
    from tfdata import Pipeline

    def rows():
        samples = Pipeline.from_tfrecord(folder / "documents.tfrecord").to_samples({"tokens": "int64_list"})
        return samples.pack("tokens", LENGTH)

    return _consuming(rows, "tokens__segment")


def first_fit(folder: Path, bins: int):
    import grain

    source = grain.MapDataset.source([{"tokens": tokens} for tokens in documents()])
    # Its reading threads only slow a source that is in memory.
    records = source.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    packed = grain.experimental.FirstFitPackIterDataset(
        records, length_struct={"tokens": LENGTH}, num_packing_bins=bins
    )
    return _consuming(lambda: packed, "tokens_segment_ids")


def _check(results) -> None:
    made = documents()
    wanted = [sum(int(each.sum()) for each in made), sum(map(len, made)), DOCUMENTS]
    for name, (totals, filled) in results.items():
        assert totals == wanted, name
        print(f"{name} fills {filled:.1%} of the slots, with documents of {wanted[1] / DOCUMENTS:.0f} tokens")


def main(bench: Bench) -> None:
    from tfdata import Pipeline

    samples = Pipeline.from_samples([{"tokens": tokens} for tokens in documents()])
    samples.to_examples({"tokens": "int64_list"}).write_tfrecord(bench.folder / "documents.tfrecord")
    sides = {"tfdata": ours} | {
        f"Grain, {bins} open rows": partial(first_fit, bins=bins) for bins in GRAIN_BINS
    }
    bench.compare(
        f"W10: {DOCUMENTS:,} documents into rows of {LENGTH:,}", DOCUMENTS, "documents", sides, _check
    )
