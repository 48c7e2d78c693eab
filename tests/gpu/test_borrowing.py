"""Files stay where they were read on their way to a GPU, and nothing that a user writes can tell."""

import copy
import ctypes
import gc
import json
import pickle

import numpy as np
import pytest

from tests.gpu.comparing import fetched
from tests.gpu.test_pipelines import CROP, FILES, TYPES, assert_same_as_on_cpu, batches_of, records
from tfdata import FeatureType, Field, Pipeline, Skip
from tfdata.core import Sample


def setting(sample):
    if sample["cls"] == 9:
        sample["cls"] = -1
    return True


def scaling(sample):
    sample["pair"] *= 1
    return True


def scaling_in_place(sample):
    sample["pair"][0] = sample["cls"]
    return sample["cls"] % 2


def describing(sample):
    sample.describe("cls", sample_rate=3)
    return sample.info_of("cls").sample_rate == 3


def failing(sample):
    return 1 / (sample["cls"] % 7) and sample["nothing" if sample["cls"] == 3 else "cls"]


PREDICATES = {
    "a label": lambda s: s["cls"] % 3,
    "nothing": lambda s: s["cls"] == 49,
    "the file": lambda s: type(s["jpg"]) is bytes and s["jpg"] in FILES[:5],
    "get": lambda s: s.get("jpg") in FILES[:5] and s.get("none", 1) and "jpg" in s and len(s) == 5,
    "the key": lambda s: s.key.endswith("1") and s.origin.record == s["cls"],
    "values": lambda s: next(iter(s.values())) in FILES[:5],
    "items": lambda s: dict(s.items())["jpg"] in FILES[:5],
    "dict": lambda s: dict(s)["jpg"] in FILES[:5],
    "unpacked": lambda s: (lambda jpg, **_: jpg in FILES[:5])(**s),
    "joined": lambda s: ({} | s)["jpg"] == (s | {})["jpg"] == FILES[0],
    "copied": lambda s: s.copy()["jpg"] == copy.deepcopy(s)["jpg"] == FILES[0],
    "pickled": lambda s: pickle.loads(pickle.dumps(s))["jpg"] in FILES[:5],
    "popped twice": lambda s: all(map(s.pop, ["__key__", "cls"])),
    "shown": lambda s: "xff" in repr(s) and "Unread" not in json.dumps(s, default=repr),
    **{each.__name__: each for each in (setting, scaling, scaling_in_place, describing, failing)},
}


@pytest.fixture
def samples(tmp_path):
    pair = Field(FeatureType.INT64_LIST, shape=(2,))
    types = TYPES | {"__key__": FeatureType.BYTES, "pair": pair, "tags": FeatureType.INT64_LIST}
    return records(tmp_path, pair=[3, 4], tags=[1]).shuffle(20).to_samples(types)


@pytest.mark.parametrize("name", PREDICATES)
def test_a_filter_sees_and_does_what_it_would_on_the_cpu(gpu, samples, name):
    assert assert_same_as_on_cpu(
        samples.filter(PREDICATES[name]).transform(*CROP).batch(8), 1, on_error=Skip()
    )


def test_a_filter_copies_no_file_that_it_does_not_look_at(gpu, samples, monkeypatch):
    copied, string_at, during = [], ctypes.string_at, []
    monkeypatch.setattr(ctypes, "string_at", lambda *where: copied.append(where) or string_at(*where))
    plan = samples.take(8).filter(lambda s: during.append(len(copied)) or s["cls"] % 3)
    batches_of(plan.transform(*CROP).batch(8), workers=0)
    assert during == [0] * 8 and copied


def test_samples_that_a_filter_keeps_outlive_the_run_and_its_file(gpu, samples, tmp_path):
    kept = []
    batches_of(samples.filter(lambda s: kept.append(s) or s["cls"] % 2).transform(*CROP).batch(8))
    (tmp_path / "in.tfrecord").unlink()
    gc.collect()
    assert len(kept) == 50 and all(isinstance(each, Sample) for each in kept)
    assert all(each["jpg"] == FILES[each["cls"] % len(FILES)] for each in kept)


def test_other_bytes_reach_the_batch_as_bytes_with_their_defaults_and_nulls(gpu, tmp_path):
    rows = [{"jpg": FILES[0], "empty": b"", **({"some": bytes([n]) * n} if n % 2 else {})} for n in range(12)]
    Pipeline.from_samples(rows).to_examples(infer=True).write_tfrecord(tmp_path / "a")
    for default in (b"absent", None):
        types = {"jpg": "bytes", "empty": "bytes", "some": Field(FeatureType.BYTES, default=default)}
        plan = (
            Pipeline.from_tfrecord(tmp_path / "a").to_samples(types).filter(bool).transform(*CROP).batch(12)
        )
        with plan.run(epoch=0, device="cuda") as run:
            (batch,) = map(fetched, run)
        assert batch["empty"] == [b""] * 12 and type(batch["image"]) is np.ndarray
        assert batch["some"] == [row.get("some", default) for row in rows]
