"""What a release stored must open in every later one. Add cases here; never change these."""

import json
from pathlib import Path

import pytest

from tests.helpers import example_bytes, framed, numbered_records, write
from tests.pipeline.plans import ID, plain
from tfdata import Pipeline, Skip
from tfdata.transform import SampleF


def draw(sample, random):
    return {**sample, "draw": random.integer(0, 999)}


PLANS = {
    "records": lambda p: p.filter(bool).transform(SampleF(draw, random=True)).take(6),
    "buffered": lambda p: p.shard(1, 2).shuffle(4, interleave=2).batch(2),
    "global": lambda p: p.shuffle().shard(0, 3, even=True).batch(2),
    "bucketed": lambda p: p.shuffle(8).take(12).batch(2, bucket_by="id", bucket_batches=4),
}
STORED = json.loads(Path(__file__).with_name("stored_by_version_1.json").read_text())


@pytest.mark.parametrize("name", PLANS)
def test_a_version_1_state_goes_on_as_it_would_have(name, here):
    pipeline = PLANS[name](Pipeline.from_tfrecord(numbered_records(here, [7, 5, 8])).to_samples(ID))
    assert (
        list(map(plain, pipeline.run(state=STORED[name]["state"], on_error=Skip()))) == STORED[name]["rest"]
    )


def test_a_version_1_manifest_and_index_fit_their_shard(cli):
    write("old", framed(example_bytes(id=[0]), example_bytes(id=[300])))
    Path(".tfdata/old").mkdir(parents=True)
    Path(".tfdata/old/manifest.json").write_text(json.dumps(STORED["manifest"]))
    Path(".tfdata/old/old.index").write_text(STORED["index"])
    assert "1 compared with a manifest" in cli("verify", "old").out
    assert Pipeline.from_tfrecord("old")[1].get_int64("id") == 300
