import gzip
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.helpers import example_bytes, framed, numbered_records, numbered_tar, write
from tests.pipeline.plans import ID, failing_on, ids, numbered, plain, real_ids
from tfdata import Pipeline, Skip, TFDataError, TFDataWarning
from tfdata.transform import SampleF

COUNTS = st.lists(st.integers(0, 12), min_size=1, max_size=6)
ARRANGEMENTS = st.sampled_from(
    [
        lambda p, *shard, **options: p.shard(*shard, **options),
        lambda p, *shard, **options: p.shard(*shard, **options).shuffle(5, interleave=2),
        lambda p, *shard, **options: p.shard(*shard, **options).shuffle(),
        lambda p, *shard, **options: p.shuffle(5).shard(*shard, **options),
        lambda p, *shard, **options: p.shuffle().shard(*shard, **options),
    ]
)


@given(COUNTS, st.integers(1, 8), ARRANGEMENTS, st.integers(0, 3))
def test_ranks_get_every_record_exactly_once_even_with_different_seeds(counts, ranks, arranged, epoch):
    shares = [ids(arranged(numbered(*counts), rank, ranks), seed=rank, epoch=epoch) for rank in range(ranks)]
    assert sorted(n for share in shares for n in share) == list(range(sum(counts)))


@given(
    COUNTS,
    st.integers(1, 5),
    st.integers(1, 5),
    ARRANGEMENTS,
    st.sets(st.integers(1, 30)),
    st.booleans(),
    st.booleans(),
)
def test_even_ranks_give_equally_many_batches_whatever_is_lost(
    counts, ranks, size, arranged, lost, repeat, piped
):
    runs = []
    for rank in range(ranks):
        pipeline = arranged(numbered(*counts), rank, ranks, even=True)
        pipeline = pipeline.filter(lambda s: s["id"] % 2 or s["id"] not in lost).transform(failing_on(*lost))
        pipeline = pipeline.pipe(lambda reader: reader) if piped else pipeline
        runs.append(list(pipeline.batch(size, pad_last_batch=repeat).run(on_error=Skip())))
    assert len(set(map(len, runs))) == 1
    assert {len(batch["id"]) for run in runs for batch in run} <= {size}
    assert sorted(n for run in runs for n in real_ids(run)) == [
        n for n in range(sum(counts)) if n not in lost
    ]


def test_even_without_batches_marks_records():
    assert [list(numbered(3).shard(rank, 2, even=True)) for rank in range(2)] == [
        [{"id": 0, "__padding__": False}, {"id": 0, "__padding__": True}],
        [{"id": 1, "__padding__": False}, {"id": 2, "__padding__": False}],
    ]


def test_even_refuses_what_it_cannot_keep():
    with pytest.raises(TFDataError, match="a pipe made more"):
        ids(
            numbered(4).shard(0, 2, even=True).pipe(lambda r: (dict(s) for s in r for _ in range(2))).batch(2)
        )
    with pytest.raises(TFDataError, match="nothing to pad with"):
        ids(numbered(4).shard(0, 2, even=True).filter(lambda sample: False).batch(2))


def test_shards_are_whole_files_where_that_balances_and_else_records(here):
    paths = numbered_records(here, [5, 5, 5, 5])
    write(paths[0], b"\xff" * len(open(paths[0], "rb").read()))  # noqa: SIM115
    assert ids(Pipeline.from_tfrecord(paths).to_samples(ID).shard(1, 2)) == list(range(10, 20))
    assert ids(numbered(9, 1).shard(1, 2)) == [5, 6, 7, 8, 9]
    assert ids(numbered(9, 1).shard(1, 2, by="file")) == [9]


def test_exactly_one_rank_meets_the_damage_that_ends_a_file(here):
    path = write("cut", framed(*(example_bytes(id=[n]) for n in range(7)))[:-3])
    skip = Skip()
    shares = [
        ids(Pipeline.from_tfrecord(path).to_samples(ID).shard(rank, 3), on_error=skip) for rank in range(3)
    ]
    assert (shares, skip.count) == ([[0, 1], [2, 3], [4, 5]], 1)


@pytest.fixture(params=["tfrecord", "gzip", "tar", "list"])
def ten(request, here):
    if request.param == "tar":
        return Pipeline.from_tar(numbered_tar("in.tar", range(10))).transform(
            SampleF(lambda s: {"id": int(s["cls"])})
        )
    if request.param == "gzip":
        data = gzip.compress(framed(*(example_bytes(id=[n]) for n in range(10))))
        return Pipeline.from_tfrecord(write("in", data)).to_samples(ID)
    return (
        numbered(4, 6)
        if request.param == "tfrecord"
        else Pipeline.from_samples([{"id": n} for n in range(10)])
    )


@pytest.mark.parametrize(
    "rank, options, expected, padding",
    [
        (2, {"last_batch": "fill"}, [[6, 7, 8], [9, 9, 9]], 2),
        (2, {"last_batch": "fill", "pad_last_batch": False}, [[6, 7, 8], [9, 6, 7]], 2),
        (
            2,
            {"last_batch": "fill", "pad_last_batch": False, "stick_to_shard": False},
            [[6, 7, 8], [9, 0, 1]],
            2,
        ),
        (2, {"last_batch": "drop"}, [[6, 7, 8]], 0),
        (2, {}, [[6, 7, 8], [9]], 0),
        (0, {"last_batch": "fill"}, [[0, 1, 2], [2, 2, 2]], 3),
        (0, {}, [[0, 1, 2]], 0),
        (2, {"shard_size": 2}, [[6, 7]], 0),
        (2, {"last_batch": "fill", "shard_size": 3}, [[6, 7, 8]], 0),
        (0, {"last_batch": "fill", "shard_size": 7, "pad_last_batch": False}, [[0, 1, 2]] * 3, 6),
    ],
)
def test_the_last_batch_options_are_the_same_for_every_source(ten, rank, options, expected, padding):
    batches = list(map(plain, ten.shard(rank, 3).batch(3, **options)))
    assert [batch["id"] for batch in batches] == expected
    marks = [mark for batch in batches for mark in batch.get("__padding__", [])]
    assert marks == sorted(marks) and sum(marks) == padding


@pytest.mark.parametrize(("last_batch", "expected"), [("partial", [[6, 7, 8], [9]]), ("drop", [[6, 7, 8]])])
def test_a_shard_size_beyond_the_shard_warns_unless_it_is_filled(ten, last_batch, expected):
    shard = ten.shard(2, 3)
    for use, result in (ids, expected), (len, len(expected)):
        with pytest.warns(TFDataWarning, match="shard_size is 6, but the shard ends after 4 records"):
            assert use(shard.batch(3, last_batch=last_batch, shard_size=6)) == result
    assert ids(shard.batch(3, last_batch=last_batch, shard_size=4)) == expected
    assert ids(shard.batch(3, last_batch="fill", pad_last_batch=False, shard_size=6)) == [
        [6, 7, 8],
        [9, 6, 7],
    ]


def test_ranks_can_move_on_to_the_next_shard_each_epoch(ten):
    pipeline = ten.shard(1, 3).batch(4, stick_to_shard=False)
    assert [ids(pipeline, epoch=epoch) for epoch in range(3)] == [[[3, 4, 5]], [[6, 7, 8, 9]], [[0, 1, 2]]]


@pytest.mark.parametrize("buffer_size", [None, 4])
def test_a_shuffle_follows_seed_and_epoch_but_not_workers(ten, buffer_size):
    pipeline = ten.shuffle(buffer_size)
    orders = [ids(pipeline, workers=0), ids(pipeline, seed=1), ids(pipeline, epoch=1)]
    assert ids(pipeline, workers=3) == orders[0]
    assert len(set(map(tuple, orders))) == 3 and all(sorted(order) == list(range(10)) for order in orders)


def test_a_global_shuffle_makes_every_order_equally_likely():
    pipeline = numbered(2, 1).shuffle()
    seen = Counter(tuple(ids(pipeline, epoch=epoch, workers=0)) for epoch in range(300))
    assert len(seen) == 6 and stats.chisquare(list(seen.values())).pvalue > 0.01


def test_a_buffered_shuffle_mixes_files_from_its_first_batch():
    [batch] = ids(numbered(*[200] * 8).shuffle(256).batch(128).take(1))
    assert len({n // 200 for n in batch}) == 8
    assert abs(np.corrcoef(batch, range(128))[0, 1]) < 0.3


def test_a_generator_can_be_sharded_and_buffer_shuffled_but_not_permuted():
    def source():
        return Pipeline.from_samples({"id": n} for n in range(600))

    assert sorted(n for rank in range(3) for n in ids(source().shard(rank, 3).shuffle(50))) == list(
        range(600)
    )
    with pytest.raises(TFDataError, match="global shuffle needs a source that can be read more than once"):
        ids(source().shuffle())


@pytest.mark.parametrize(
    "counts, buffer_size, by", [([20], 4, "auto"), ([5] * 4, 4, "auto"), ([5] * 4, None, "file")]
)
def test_shuffling_before_sharding_shows_a_rank_every_record_in_time(counts, buffer_size, by):
    pipeline = numbered(*counts).shuffle(buffer_size).shard(0, 2, by=by)
    assert {n for epoch in range(12) for n in ids(pipeline, epoch=epoch)} == set(range(20))
