"""W3: parsing Examples of an int, 12 bytes, 13 floats and 26 ints."""

import functools
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Bench

RECORDS = 200_000
BATCH = 1_024
BUFFER = 10_000
MIXED_BATCHES, WEIGHTS = 800, (0.7, 0.3)
VARIANTS = {"plain": "", "renamed": ", with a Rename", "shuffled": f", with shuffle({BUFFER:,})"}


def main(bench: Bench) -> None:
    write_input(bench.folder / "in.tfrecord")
    for variant, title in VARIANTS.items():
        sides = {
            "tfdata": functools.partial(tfdata_batches, variant=variant),
            "tf.data, parallel": functools.partial(tensorflow_batches, parallel=True, variant=variant),
            "tf.data, serial": functools.partial(tensorflow_batches, parallel=False, variant=variant),
        }
        bench.compare(
            f"W3: {RECORDS:,} Examples into batches of {BATCH:,}{title}", RECORDS, "records", sides, _check
        )
    sides = {"tfdata, mixed": tfdata_mixed} | {
        f"tf.data, {name}": functools.partial(tensorflow_batches, parallel=parallel, variant="shuffled")
        for name, parallel in (("parallel", True), ("serial", False))
    }
    amounts = dict.fromkeys(sides, RECORDS) | {"tfdata, mixed": MIXED_BATCHES * BATCH}
    title = "W3: two shuffled streams, repeated and mixed, beside tf.data's one shuffled stream"
    bench.compare(title, amounts, "records", sides, _check_mixed)
    sides = {
        "tfdata readers": tfdata_readers,
        "tfdata Pipeline": tfdata_records,
        "tfrecord": tfrecord_records,
    }
    bench.compare(
        "W3: the same, record by record (tfrecord checks no checksum)", RECORDS, "records", sides, _check
    )


def write_input(path: Path) -> None:
    from tfrecord import TFRecordWriter

    draws = np.random.default_rng(0)
    dense, sparse = draws.random((RECORDS, 13), np.float32), draws.integers(0, 1_000_000, (RECORDS, 26))
    writer = TFRecordWriter(str(path))
    for number in range(RECORDS):
        lists = {"dense": (dense[number].tolist(), "float"), "sparse": (sparse[number].tolist(), "int")}
        writer.write({"label": (number % 2, "int"), "id": (b"%012d" % number, "byte"), **lists})
    writer.close()


def _check(results: dict[str, Any]) -> None:
    if len(set(map(repr, results.values()))) != 1:
        raise AssertionError(f"the sides parsed different values: {results}")


def _check_mixed(results: dict[str, Any]) -> None:
    """The first stream's records are those whose id is even."""
    rows, share = results.pop("tfdata, mixed")
    assert rows == MIXED_BATCHES * BATCH and abs(share - WEIGHTS[0]) < 1e-4, (rows, share)
    _check(results)


def _consuming(items: Callable[[], Iterable[Any]]) -> Callable[[], Any]:
    """The first run, which is not timed, sums everything; later ones only pull."""
    runs = iter(range(2**31))

    def run() -> Any:
        if next(runs):
            return sum(1 for _ in items())
        totals, ids = np.zeros(3), 0
        for item in items():
            names = "target" if "target" in item else "label", "dense", "sparse"
            totals += [np.asarray(item[name]).sum(dtype=np.float64) for name in names]
            ids += int(item["id"]) if isinstance(item["id"], bytes) else sum(map(int, np.asarray(item["id"])))
        return totals.round(3).tolist(), ids

    return run


def types() -> dict[str, Any]:
    from tfdata import FeatureType, Field

    dense, sparse = Field(FeatureType.FLOAT32, shape=(13,)), Field(FeatureType.INT64, shape=(26,))
    return {"label": FeatureType.INT64, "id": FeatureType.BYTES, "dense": dense, "sparse": sparse}


def tfdata_batches(folder: Path, variant: str) -> Callable[[], Any]:
    from tfdata import Pipeline
    from tfdata.transform import Rename

    def batches() -> Iterable[Any]:
        samples = Pipeline.from_tfrecord(folder / "in.tfrecord").to_samples(types())
        if variant == "renamed":
            samples = samples.transform(Rename("target", "label"))
        return (samples.shuffle(BUFFER) if variant == "shuffled" else samples).batch(BATCH)

    return _consuming(batches)


def tfdata_mixed(folder: Path) -> Callable[[], Any]:
    from tfdata import Pipeline

    whole, paths = Pipeline.from_tfrecord(folder / "in.tfrecord"), [folder / "even", folder / "odd"]
    for label, path in enumerate(paths):
        whole.filter(lambda example, label=label: example.get_int64("label") == label).write_tfrecord(path)

    def batches() -> Iterable[Any]:
        streams = [
            Pipeline.from_tfrecord(path).shuffle(BUFFER).repeat().to_samples(types()) for path in paths
        ]
        return Pipeline.mix(streams, WEIGHTS).batch(BATCH).take(MIXED_BATCHES)

    def run() -> Any:
        labels = np.concatenate([batch["label"] for batch in batches()])
        return len(labels), 1 - labels.mean()

    return run


def tfdata_records(folder: Path) -> Callable[[], Any]:
    from tfdata import Pipeline

    return _consuming(lambda: Pipeline.from_tfrecord(folder / "in.tfrecord").to_samples(types()))


def tfdata_readers(folder: Path) -> Callable[[], Any]:
    from tfdata import TFRecordReader
    from tfdata.transform import TFExamplesToSamples

    return _consuming(lambda: TFExamplesToSamples(TFRecordReader(folder / "in.tfrecord"), types()))


def tensorflow_batches(folder: Path, parallel: bool, variant: str) -> Callable[[], Any]:
    import tensorflow as tf

    shapes = {
        "label": ([], tf.int64),
        "id": ([], tf.string),
        "dense": ([13], tf.float32),
        "sparse": ([26], tf.int64),
    }
    features = {name: tf.io.FixedLenFeature(*shape) for name, shape in shapes.items()}

    def parsed(records: Any) -> Any:
        batch = tf.io.parse_example(records, features)
        if variant == "renamed":
            batch["target"] = batch.pop("label")
        return batch

    dataset = tf.data.TFRecordDataset(str(folder / "in.tfrecord"), buffer_size=8 << 20)
    dataset = (dataset.shuffle(BUFFER) if variant == "shuffled" else dataset).batch(BATCH)
    dataset = dataset.map(parsed, num_parallel_calls=tf.data.AUTOTUNE if parallel else None)
    dataset = dataset.prefetch(tf.data.AUTOTUNE)
    summing, runs = _consuming(lambda: dataset), itertools.count()

    def run() -> Any:
        """Its iterator can take as long to end as to run, so that is left until the clock has stopped."""
        if not next(runs):
            return summing()
        batches = iter(dataset)
        for _ in range(-(-RECORDS // BATCH)):
            next(batches)
        return batches

    return run


def tfrecord_records(folder: Path) -> Callable[[], Any]:
    from tfrecord.reader import tfrecord_loader

    description = {"label": "int", "id": "byte", "dense": "float", "sparse": "int"}
    return _consuming(lambda: tfrecord_loader(str(folder / "in.tfrecord"), None, description))
