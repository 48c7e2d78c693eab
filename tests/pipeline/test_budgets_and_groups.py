import json

import numpy as np
import pytest

from tests.pipeline.plans import ids, real_ids
from tfdata import Pipeline, Skip, TFDataError, UsageError, image
from tfdata.extend import check_resume

LENGTHS = np.random.default_rng(0).integers(1, 40, 300).tolist()
RECORDS = Pipeline.from_samples(
    [
        {"id": n, "tokens": [1] * size, "seconds": size / 8, "kind": "aabc"[n * n % 7 % 4]}
        for n, size in enumerate(LENGTHS)
    ]
)


def run(pipeline, **options):
    return list(pipeline.run(epoch=0, **options))


@pytest.mark.parametrize("size, multiple", [(None, 1), (9, 1), (None, 8)])
def test_batches_stay_within_their_total_and_nearly_fill_it(size, multiple):
    batched = RECORDS.shuffle().batch(
        size, max_total=160, bucket_by="tokens", bucket_batches=16, pad_multiple=multiple
    )
    batches = run(batched)
    assert sorted(real_ids(batches)) == list(range(300))
    for batch in batches:
        rows, width = batch["tokens"].shape
        assert rows * width <= 160 and rows <= (size or 160) and width % multiple == 0
        assert batch["tokens"].sum(axis=1).tolist() == batch["tokens__length"].tolist()
    assert np.median([batch["tokens"].size for batch in batches]) > 130
    check_resume(batched)


@pytest.mark.parametrize("by", ["seconds", lambda sample: len(sample["tokens"]) / 8])
def test_the_total_may_be_of_a_number_or_a_function(by):
    found = ids(RECORDS.batch(max_total=20.0, bucket_by=by))
    assert found == ids(RECORDS.batch(max_total=160, bucket_by="tokens"))


def test_a_record_over_the_total_is_a_bad_record():
    batched = RECORDS.batch(max_total=38, bucket_by="tokens")
    with pytest.raises(TFDataError, match=f"record {LENGTHS.index(39)}.*length is 39.*max_total=38"):
        run(batched)
    assert sorted(real_ids(run(batched, on_error=Skip()))) == [
        n for n, size in enumerate(LENGTHS) if size < 39
    ]


@pytest.mark.parametrize("last_batch", ["partial", "drop"])
@pytest.mark.parametrize(
    "options", [{"max_total": 100, "bucket_by": "tokens"}, {"size": 7, "group_by": "kind"}]
)
def test_even_ranks_take_equal_steps(options, last_batch):
    kept = RECORDS.filter(lambda sample: sample["id"] > 60)
    plans = [
        kept.shard(rank, 3, even=True).shuffle().batch(last_batch=last_batch, **options) for rank in range(3)
    ]
    runs = [run(each, seed=4) for each in plans]
    found = sorted(n for each in runs for n in real_ids(each))
    assert len(set(map(len, runs))) == 1
    if last_batch == "drop":
        assert found == sorted(set(found)) and not any(b["__padding__"].any() for each in runs for b in each)
    else:
        assert found == list(range(61, 300)) and any(not each[-1]["__padding__"].all() for each in runs)
    check_resume(plans[0], seed=4)


@pytest.mark.parametrize("last_batch", ["partial", "drop", "fill"])
def test_the_rows_of_a_batch_share_their_value_and_only_the_last_are_short(last_batch):
    batched = RECORDS.shuffle().batch(8, group_by="kind", last_batch=last_batch)
    batches = run(batched)
    assert all(len(set(batch["kind"])) == 1 for batch in batches)
    assert {len(batch["id"]) for batch in (batches[:-3] if last_batch == "partial" else batches)} == {8}
    kinds = [sample["kind"] for sample in RECORDS]
    wanted = sum(kinds.count(kind) // 8 * 8 for kind in "abc") if last_batch == "drop" else 300
    assert len(set(real_ids(batches))) == len(real_ids(batches)) == wanted
    check_resume(batched)


def test_a_rare_group_is_not_held_for_ever():
    batched = RECORDS.batch(2, group_by=lambda sample: sample["id"] == 1, bucket_batches=1)
    with batched.run() as batches:
        assert [batch["id"].tolist() for batch in batches].index([1]) == 32
    assert batches.notes == {"batches ended early, as their group was too rare to fill one": 1}
    check_resume(batched)


def test_groups_combine_with_a_total():
    batches = run(RECORDS.batch(max_total=100, bucket_by="tokens", group_by="kind"))
    assert all(len(set(batch["kind"])) == 1 and batch["tokens"].size <= 100 for batch in batches)
    assert sorted(real_ids(batches)) == list(range(300))


@pytest.mark.parametrize("layout", ["HWC", "CHW", None])
def test_images_are_padded_up_to_a_multiple_but_not_their_channels(layout):
    sizes = [(30, 50), (50, 30), (33, 40), (64, 10)]
    images = Pipeline.from_samples([{"image": np.ones((*size, 3), "uint8")} for size in sizes])
    images = images.transform(image.Normalize(0, 1, layout=layout, dtype="float32")) if layout else images
    axes, pad = (slice(1, 3) if layout == "CHW" else slice(2)), [] if layout else ["image"]

    def is_wide(sample):
        return np.less(*sample["image"].shape[axes])

    wide, tall = run(images.batch(2, group_by=is_wide, pad_multiple=32, pad=pad))
    assert [each["image"].shape[1:][axes] for each in (wide, tall)] == [(64, 64), (64, 32)]
    assert tall["image"].size == 2 * 64 * 32 * 3 and tall["image"].sum() == 3 * (50 * 30 + 64 * 10)
    assert tall["image__length"][:, axes].tolist() == [[50, 30], [64, 10]]


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "needs a size"),
        ({"max_total": 100}, "needs bucket_by"),
        ({"max_total": 0, "bucket_by": "tokens"}, "above 0"),
        ({"size": 2, "group_by": 3}, "group_by takes"),
        ({"size": 2, "pad_multiple": 0}, "pad_multiple"),
        ({"size": 2, "group_by": "kind", "pad_last_batch": False}, "other groups"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        RECORDS.batch(**options)


def test_the_length_is_unknown():
    with pytest.raises(TypeError, match="max_total or group_by"):
        len(RECORDS.shard(0, 2, even=True).batch(4, group_by="kind"))


def test_the_state_is_small_however_many_records_a_total_holds():
    tiny = Pipeline.from_samples([{"id": n, "size": 1} for n in range(40_000)])
    with tiny.batch(max_total=1000, bucket_by="size").run() as batches:
        next(batches)
        assert len(json.dumps(batches.state())) < 500


@pytest.mark.parametrize("options", [{"max_total": 16}, {"size": 2}])
def test_the_entry_that_is_bucketed_by_is_padded_also_where_its_rows_happen_to_be_alike(options):
    alike = Pipeline.from_samples([{"t": np.ones(5), "fixed": np.ones(3)}] * 2)
    (batch,) = alike.batch(bucket_by="t", pad_multiple=8, **options)
    assert {name: value.shape for name, value in batch.items()} == {
        "t": (2, 8),
        "t__length": (2,),
        "fixed": (2, 3),
    }
