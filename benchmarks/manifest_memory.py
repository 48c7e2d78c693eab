"""A manifest to TFRecord: the speed beside a plain loop, and the peak memory for a million rows.

TFDATA_MANIFEST_ROWS sets another number of rows for the memory runs, and 0 leaves them out.
"""

import csv
import json
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.harness import OUTPUT_FOLDER, Bench, peak_megabytes

ROWS = int(os.environ.get("TFDATA_MANIFEST_ROWS", 1_000_000))
TIMED_ROWS = 100_000
FILES = 1000
MEMORY_LIMIT_MB = 300
_GROUP_ROWS = 100_000


def _rows(start: int = 0, stop: int = ROWS) -> Iterator[dict[str, Any]]:
    for n in range(start, stop):
        caption = f"row {n}, with a caption of about the length that web captions have"
        yield {
            "path": f"files/{n % FILES:04d}.bin",
            "label": n % 1000,
            "weight": n % 8 / 4,
            "caption": caption,
        }


def _write_csv(path: Path, rows: int) -> None:
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(next(_rows(0, 1))))
        writer.writeheader()
        writer.writerows(_rows(0, rows))


def ours(folder: Path) -> Callable[[], Path]:
    from tfdata import Pipeline

    def run() -> Path:
        rows = Pipeline.from_manifest(folder / "timed.csv", types={"label": "int64", "weight": "float32"})
        rows.write_tfrecord(output := folder / OUTPUT_FOLDER / "ours")
        return output

    return run


def plain_loop(folder: Path) -> Callable[[], Path]:
    from tfrecord import TFRecordWriter

    def run() -> Path:
        writer = TFRecordWriter(str(output := folder / OUTPUT_FOLDER / "theirs"))
        with open(folder / "timed.csv", newline="") as file:
            for row in csv.DictReader(file):
                writer.write(
                    {
                        "path": (row["path"].encode(), "byte"),
                        "label": (int(row["label"]), "int"),
                        "weight": (float(row["weight"]), "float"),
                        "caption": (row["caption"].encode(), "byte"),
                    }
                )
        writer.close()
        return output

    return run


def _check_same(outputs: dict[str, Path]) -> None:
    from tfdata import TFRecordReader

    records = zip(*map(TFRecordReader, outputs.values()), strict=True)
    assert sum(first == second for first, second in records) == TIMED_ROWS


def _write_inputs(folder: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    (folder / "files").mkdir()
    for n in range(FILES):
        (folder / f"files/{n:04d}.bin").write_bytes(bytes(32))
    _write_csv(folder / "rows.csv", ROWS)
    with open(folder / "rows.jsonl", "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in _rows())
    groups = (list(_rows(n, min(n + _GROUP_ROWS, ROWS))) for n in range(0, ROWS, _GROUP_ROWS))
    table = pyarrow.concat_tables(map(pyarrow.Table.from_pylist, groups))
    parquet.write_table(table, folder / "rows.parquet")


def _convert(folder: Path, name: str, everything: bool) -> tuple[int, float, float]:
    from tfdata import Pipeline

    started = time.process_time()
    types = {"label": "int64", "weight": "float32"}
    rows = Pipeline.from_manifest(folder / name, types=types, file_columns="path" if everything else ())
    if everything:
        reports = [
            part.shuffle().write_tfrecord(folder / f"out-{split}", shard_size="32MB")
            for split, part in rows.split({"train": 0.9, "val": 0.1}).items()
        ]
    else:
        reports = [rows.write_tfrecord(folder / "out")]
    for path in (path for report in reports for path in report.paths):
        os.remove(path)
    return sum(report.written for report in reports), time.process_time() - started, peak_megabytes()


def main(bench: Bench) -> None:
    _write_csv(bench.folder / "timed.csv", TIMED_ROWS)
    sides = {"tfdata": ours, "csv + tfrecord": plain_loop}
    bench.compare(f"A CSV of {TIMED_ROWS:,} rows to TFRecord", TIMED_ROWS, "rows", sides, _check_same)
    if ROWS:
        _measure_memory(bench)


def _measure_memory(bench: Bench) -> None:
    _write_inputs(bench.folder)
    cases = {
        "CSV": ("rows.csv", False),
        "JSON Lines": ("rows.jsonl", False),
        "Parquet": ("rows.parquet", False),
        "CSV with a file a row, split, shuffled and sharded": ("rows.csv", True),
    }
    print(f"\nA manifest of {ROWS:,} rows to TFRecord, which must stay under {MEMORY_LIMIT_MB} MB")
    for title, case in cases.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            written, seconds, peak = process.submit(_convert, bench.folder, *case).result()
        assert written == ROWS, written
        verdict = "" if peak < MEMORY_LIMIT_MB else "  OVER THE LIMIT"
        print(f"  {title:52} {peak:4,.0f} MB  {seconds:5.1f} CPU s{verdict}", flush=True)
