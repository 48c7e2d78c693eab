"""W8: W3's rows from Parquet to TFRecord, and from a TFRecord with no types to Arrow."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import OUTPUT_FOLDER, Bench

ROWS = 1_000_000
BATCH = 8_192


def rows(start: int, stop: int) -> Any:
    """An int, 12 bytes, 13 floats and 26 ints."""
    import pyarrow as pa

    draws, count = np.random.default_rng(start), stop - start

    def lists(values: Any) -> Any:
        return pa.ListArray.from_arrays(
            np.arange(count + 1, dtype=np.int32) * values.shape[1], values.ravel()
        )

    return pa.table(
        {
            "label": np.arange(start, stop) % 2,
            "id": pa.array([b"%012d" % number for number in range(start, stop)]),
            "dense": lists(draws.random((count, 13), np.float32)),
            "sparse": lists(draws.integers(0, 1_000_000, (count, 26))),
        }
    )


def main(bench: Bench) -> None:
    from pyarrow import parquet

    from tfdata import Pipeline

    parquet.write_table(rows(0, ROWS), bench.folder / "in.parquet")
    with open(bench.folder / "in.tfrecord", "wb") as file:  # So it has no manifest, and no stored types.
        Pipeline.from_manifest(bench.folder / "in.parquet").write_tfrecord(file)
    sides = {"tfdata": tfdata_writes, "pyarrow + tfx-bsl": tfx_writes}
    bench.compare(f"W8: {ROWS:,} rows from Parquet to TFRecord", ROWS, "rows", sides, _check_records)
    sides = {"tfdata": tfdata_reads, "tf.data + tfx-bsl": tfx_reads}
    bench.compare("W8: the same from a TFRecord with no types to Arrow", ROWS, "rows", sides, _check_sums)


def tfdata_writes(folder: Path) -> Callable[[], Path]:
    from tfdata import Pipeline

    def run() -> Path:
        Pipeline.from_manifest(folder / "in.parquet").write_tfrecord(
            output := folder / OUTPUT_FOLDER / "ours"
        )
        return output

    return run


def tfx_writes(folder: Path) -> Callable[[], Path]:
    import pyarrow as pa
    import tensorflow as tf
    from pyarrow import parquet
    from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

    def as_lists(column: Any) -> Any:
        """The encoder takes only lists."""
        if pa.types.is_list(column.type):
            return column
        return pa.ListArray.from_arrays(np.arange(len(column) + 1, dtype=np.int32), column)

    def run() -> Path:
        encoder, output = RecordBatchToExamplesEncoder(), folder / OUTPUT_FOLDER / "theirs"
        with tf.io.TFRecordWriter(str(output)) as writer:
            for batch in parquet.ParquetFile(folder / "in.parquet").iter_batches(BATCH):
                lists = pa.RecordBatch.from_arrays(list(map(as_lists, batch.columns)), batch.schema.names)
                for record in encoder.encode(lists):
                    writer.write(record)
        return output

    return run


def _check_records(outputs: dict[str, Path]) -> None:
    from tfdata import TFRecordReader

    pairs = zip(*map(TFRecordReader, outputs.values()), strict=True)
    assert sum(ours == theirs for ours, theirs in pairs) == ROWS


def _summing(batches: Callable[[], Iterable[Any]]) -> Callable[[], Any]:
    """The first run, which is not timed, sums everything; later ones only pull."""
    runs = iter(range(2**31))

    def run() -> Any:
        if next(runs):
            return sum(map(len, batches()))
        totals = np.zeros(4)
        for batch in batches():
            columns = [batch.column(name) for name in ("label", "dense", "sparse", "id")]
            *numbers, ids = (each.flatten() if hasattr(each, "flatten") else each for each in columns)
            totals += [
                *(each.to_numpy().sum(dtype=np.float64) for each in numbers),
                sum(map(int, ids.to_pylist())),
            ]
        return totals.round(2).tolist()

    return run


def tfdata_reads(folder: Path) -> Callable[[], Any]:
    from tfdata import Pipeline

    return _summing(lambda: Pipeline.from_tfrecord(folder / "in.tfrecord").to_arrow())


def tfx_reads(folder: Path) -> Callable[[], Any]:
    import tensorflow as tf
    from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

    def batches() -> Iterable[Any]:
        records = tf.data.TFRecordDataset(str(folder / "in.tfrecord"), buffer_size=8 << 20)
        decoder = ExamplesToRecordBatchDecoder()
        for batch in records.batch(BATCH).prefetch(tf.data.AUTOTUNE).as_numpy_iterator():
            yield decoder.DecodeBatch(batch.tolist())

    return _summing(batches)


def _check_sums(results: dict[str, Any]) -> None:
    if len(set(map(repr, results.values()))) != 1:
        raise AssertionError(f"the sides read different values: {results}")
