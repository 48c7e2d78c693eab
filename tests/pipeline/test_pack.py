import numpy as np
import pytest

from tests.oracles import in_new_process
from tfdata import Pipeline, Skip, TFDataError, UsageError
from tfdata.extend import check_resume

TOKENS = {"tokens": "int64_list"}


def documents(lengths):
    """Each token says which document it is of, and where in that."""
    return [{"tokens": list(range(10_000 * n + 1, 10_000 * n + 1 + size))} for n, size in enumerate(lengths)]


def stored(records, types=TOKENS):
    Pipeline.from_samples(records).to_examples(types).write_tfrecord("documents", overwrite=True)
    return Pipeline.from_tfrecord("documents").to_samples(types)


@pytest.fixture(params=["rows", "columns"])
def source(request, here):
    return Pipeline.from_samples if request.param == "rows" else stored


def lists(rows):
    return [{name: value.tolist() for name, value in row.items()} for row in rows]


def segments(row, key="tokens"):
    numbers = row[f"{key}__segment"]
    found = [row[key][numbers == number].tolist() for number in range(1, numbers.max() + 1)]
    used = sum(map(len, found))
    assert row[f"{key}__position"][:used].tolist() == [at for each in found for at in range(len(each))]
    assert not any(row[key + suffix][used:].any() for suffix in ("", "__segment", "__position"))
    return found


def test_each_record_goes_into_the_first_row_with_room(source):
    records = [{"tokens": tokens} for tokens in ([1, 2, 3], [4, 5, 6], [], [7], [8, 9])]
    assert lists(source(records).pack("tokens", 5)) == [
        {"tokens": [1, 2, 3, 7, 0], "tokens__segment": [1, 1, 1, 2, 0], "tokens__position": [0, 1, 2, 0, 0]},
        {"tokens": [4, 5, 6, 8, 9], "tokens__segment": [1, 1, 1, 2, 2], "tokens__position": [0, 1, 2, 0, 1]},
    ]


def test_the_rows_are_those_of_grain():
    sizes = np.random.default_rng(0).integers(1, 33, (150, 2)).tolist()
    records = [{"a": list(range(n + 1, n + 1 + a)), "b": [n + 1] * b} for n, (a, b) in enumerate(sizes)]
    code = f"""
    import grain, numpy as np
    records = [{{name: np.array(value) for name, value in each.items()}} for each in {records}]
    packed = grain.experimental.FirstFitPackIterDataset(
        grain.MapDataset.source(records).to_iter_dataset(),
        length_struct={{"a": 64, "b": 40}}, num_packing_bins=150, shuffle_bins=False,
    )
    names = lambda name: name.replace("_segment_ids", "__segment").replace("_positions", "__position")
    result = [{{names(name): value.tolist() for name, value in row.items()}} for row in packed]
    """
    assert lists(Pipeline.from_samples(records).pack(["a", "b"], [64, 40])) == in_new_process(
        code, needs=["grain"]
    )


def test_many_windows_keep_every_document_whole_and_fill_the_rows(source):
    records = documents(np.random.default_rng(0).lognormal(3.2, 0.8, 4000).clip(1, 256).astype(int))
    packed = source(records).pack("tokens", 256)
    rows = list(packed)
    assert sorted(each for row in rows for each in segments(row)) == [each["tokens"] for each in records]
    assert np.mean([row["tokens__segment"] > 0 for row in rows]) > 0.97
    check_resume(packed.batch(37))


@pytest.mark.parametrize("seed", range(6))
def test_split_joins_and_cuts(source, seed):
    draws = np.random.default_rng(seed)
    records, length = documents(draws.integers(0, 40, 25)), int(draws.integers(1, 20))
    packed = source(records).pack("tokens", length, split=True)
    rows = [segments(row) for row in packed]
    assert [n for row in rows for each in row for n in each] == [
        n for each in records for n in each["tokens"]
    ]
    assert {sum(map(len, row)) for row in rows[:-1]} == {length}
    assert all([len({n // 10_000 for n in each}) for each in row] == [1] * len(row) for row in rows)
    assert all(len({each[0] // 10_000 for each in row}) == len(row) for row in rows)
    check_resume(packed, limit=60, workers=2)


def test_several_keys_keep_their_dtypes_and_later_axes():
    records = [{"x": np.full((n, 2), n, "float16"), "mask": np.ones(n, bool), "id": n} for n in (1, 2)]
    for split in (False, True):
        with Pipeline.from_samples(records).pack(["x", "mask"], 4, split).batch(1).run() as run:
            (batch,) = run
        assert batch["x"].tolist() == [[[1, 1], [2, 2], [2, 2], [0, 0]]] and "id" not in batch
        assert [batch[name].dtype for name in ("x", "mask", "x__segment")] == ["float16", "bool", "int32"]
        assert run.notes == {"values of 'id' that pack left out": 2}


def test_a_longer_record_is_a_bad_record(source):
    packed = source(documents([2, 9, 3])).pack("tokens", 8)
    with pytest.raises(TFDataError, match=r"record 1.*'tokens'.*length is 9, and a row holds 8.*split=True"):
        list(packed)
    assert [list(map(len, segments(row))) for row in packed.run(on_error=Skip())] == [[2, 3]]


@pytest.mark.parametrize(
    "record, message",
    [
        ({"a": "some text", "b": [1]}, "tokenise it first"),
        ({"a": 3, "b": [1]}, "no list or array of numbers"),
        ({"b": [1]}, "'a'.*missing"),
        ({"a": [1, 2], "b": [1]}, "entries of one length"),
    ],
)
def test_other_bad_records_say_why(record, message):
    with pytest.raises(TFDataError, match=message):
        list(Pipeline.from_samples([record]).pack(["a", "b"], 4, split=True))


def test_packed_rows_are_written_and_read_back(source):
    packed = source(documents([3, 5, 2, 7])).pack("tokens", 8)
    packed.write_tfrecord("packed")
    assert lists(Pipeline.from_tfrecord("packed").to_samples("auto")) == lists(packed)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda p: p.pack([], 4), "an entry's name"),
        (lambda p: p.pack("tokens", 0), "at least 1"),
        (lambda p: p.pack("tokens", 2**30), "at most"),
        (lambda p: p.pack(["a", "b"], {"a": 4}), "one for each"),
        (lambda p: p.pack(["a", "b"], [4, 5], split=True), "one length"),
        (lambda p: p.batch(2).pack("tokens", 4).run(), "not batches"),
        (lambda p: p.shard(0, 2, even=True).pack("tokens", 4).run(), "use distribute"),
        (lambda p: len(p.pack("tokens", 4)), "length is unknown"),
    ],
)
def test_wrong_calls_are_refused(call, message):
    with pytest.raises(UsageError, match=message):
        call(Pipeline.from_samples(documents([1, 2])))


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("even, last_batch", [(True, "partial"), (True, "drop"), (False, "fill")])
def test_ranks_take_equal_steps_of_packed_rows(even, last_batch, split):
    records = documents([8] * 12 + [1, 2] * 12)
    packed = Pipeline.from_samples(records).pack("tokens", 8, split)
    plans = [packed.shard(rank, 3, even=even).batch(2, last_batch=last_batch) for rank in range(3)]
    runs = [list(each) for each in plans]
    assert set(map(len, runs)) == {1 if last_batch == "drop" else 6}
    real = [n for run in runs for b in run for n in b["tokens"][~b["__padding__"]].flatten().tolist() if n]
    assert len(real) == len(set(real)) == (48 if last_batch == "drop" else 132)
    check_resume(plans[1])
