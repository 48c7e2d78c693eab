"""Your own reader and transformation: sensor readings in SQLite to TFRecord, with the bad ones listed."""

import sqlite3
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tfdata import FeatureType, Field, Pipeline, Rejects, Skip

database = sqlite3.connect(":memory:")
database.execute("CREATE TABLE readings (sensor TEXT, second INTEGER, value REAL)")
database.executemany(
    "INSERT INTO readings VALUES (?, ?, ?)",
    [(f"sensor-{n}", second, n * np.sin(second / 9)) for n in range(6) for second in range(100 + n)],
)


def read_series(database):
    """A reader is any iterable of dicts. It runs on the calling thread, as a database cursor needs."""
    rows = database.execute("SELECT sensor, value FROM readings ORDER BY sensor, second")
    for sensor, readings in groupby(rows, lambda row: row[0]):
        yield {"__key__": sensor, "series": np.array([value for _, value in readings])}


@dataclass(frozen=True)
class Standardize:
    """A transformation has `transform_sample`. It runs on several threads, so it keeps no state."""

    key: str

    def transform_sample(self, sample):
        series = sample[self.key]
        if not series.std():
            raise ValueError("the sensor is stuck")
        return {**sample, self.key: (series - series.mean()) / series.std(), "spread": series.std()}


TYPES = {"series": Field(FeatureType.BYTES, shape=(None,), dtype="float64"), "spread": FeatureType.FLOAT32}

with Rejects("out/sensors/rejects.jsonl") as rejects:
    report = (
        Pipeline.from_samples(read_series(database))
        .transform(Standardize("series"))
        .to_examples(TYPES)
        .write_tfrecord("out/sensors/series", on_error=Skip(limit=10, on_skip=rejects), overwrite=True)
    )
print(report)

for sample in Pipeline.from_tfrecord("out/sensors/series").to_samples(TYPES).take(2):
    print(sample["series"].dtype, sample["series"].shape, f"{sample['spread']:.2f}")
