"""The peak memory of converting ten million rows, and of a join and a `unique` over a million keys.

TFDATA_ETL_ROWS sets another number of rows.
"""

import multiprocessing
import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import w8_tables
from benchmarks.harness import Bench, peak_megabytes
from tfdata import Pipeline

ROWS = int(os.environ.get("TFDATA_ETL_ROWS", 10_000_000))
KEYS = ROWS // 10
_GROUP_ROWS = 1_000_000
_TYPES = {"label": "int64", "weight": "float32"}


def _write_inputs(folder: Path) -> None:
    import pyarrow as pa
    from pyarrow import csv, parquet

    with parquet.ParquetWriter(folder / "wide.parquet", w8_tables.rows(0, 1).schema) as writer:
        for start in range(0, ROWS, _GROUP_ROWS):
            writer.write_table(w8_tables.rows(start, min(start + _GROUP_ROWS, ROWS)))
    numbers = np.arange(ROWS)
    keys = pa.compute.binary_join_element_wise("photos", pa.array(numbers).cast(pa.string()), "/")
    table = pa.table({"id": keys, "label": numbers % 1000, "weight": numbers % 8 / 4})
    csv.write_csv(table, folder / "rows.csv", csv.WriteOptions(quoting_style="none"))
    Pipeline.from_table(table).write_jsonl(folder / "rows.jsonl")
    Pipeline.from_table(table[:KEYS].select(["id"])).write_tfrecord(folder / "keys.tfrecord")
    shuffled = table[:KEYS].take(np.random.default_rng(0).permutation(KEYS))
    parquet.write_table(shuffled, folder / "other.parquet")
    csv.write_csv(shuffled, folder / "other.csv")
    Pipeline.from_manifest(folder / "wide.parquet").write_tfrecord(folder / "wide.tfrecord")


def _keys(folder: Path) -> Pipeline:
    return Pipeline.from_tfrecord(folder / "keys.tfrecord").to_samples("auto")


JOBS: dict[str, tuple[int, Callable[[Path, Path], Any]]] = {
    "Parquet to TFRecord": (
        400,
        lambda folder, out: Pipeline.from_manifest(folder / "wide.parquet").write_tfrecord(out),
    ),
    "the same, in shards of 200 MB": (
        400,
        lambda folder, out: Pipeline.from_manifest(folder / "wide.parquet").write_tfrecord(
            out, shard_size="200MB"
        ),
    ),
    "TFRecord to Parquet": (
        400,
        lambda folder, out: Pipeline.from_tfrecord(folder / "wide.tfrecord").write_parquet(out),
    ),
    "CSV to TFRecord": (
        400,
        lambda folder, out: Pipeline.from_manifest(folder / "rows.csv", types=_TYPES).write_tfrecord(out),
    ),
    "JSON Lines to TFRecord": (
        400,
        lambda folder, out: Pipeline.from_manifest(folder / "rows.jsonl").write_tfrecord(out),
    ),
    "a join with a CSV in another order": (
        300,
        lambda folder, out: (
            _keys(folder)
            .join(Pipeline.from_manifest(folder / "other.csv", types=_TYPES), "id")
            .write_tfrecord(out)
        ),
    ),
    "a join with Parquet in another order": (
        300,
        lambda folder, out: (
            _keys(folder).join(Pipeline.from_manifest(folder / "other.parquet"), "id").write_tfrecord(out)
        ),
    ),
    "unique": (300, lambda folder, out: _keys(folder).unique("id").write_tfrecord(out)),
}


def _measure(title: str, folder: Path) -> tuple[int, float, float]:
    started = time.perf_counter()
    report = JOBS[title][1](folder, folder / "out" / "data")
    return report.written, time.perf_counter() - started, peak_megabytes()


def _in_a_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main(bench: Bench) -> None:
    _in_a_new_process(_write_inputs, bench.folder)
    print("\nEach job in a new process, with its start")
    for title, (limit, _) in JOBS.items():
        written, seconds, peak = _in_a_new_process(_measure, title, bench.folder)
        shutil.rmtree(bench.folder / "out")
        assert written in (ROWS, KEYS), written
        verdict = "" if peak < limit else f"  OVER {limit} MB"
        print(
            f"  {title:38} {written:10,} rows  {peak:4,.0f} MB  {written / seconds:10,.0f} rows/s{verdict}",
            flush=True,
        )
