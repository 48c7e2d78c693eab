import io
import json
import tracemalloc
from collections import Counter
from contextlib import closing
from itertools import islice

import numpy as np
import pytest

from tests.helpers import example_bytes, framed, numbered_tar, write
from tests.pipeline.plans import DRAW, ID, failing_on, ids, numbered, real_ids
from tfdata import Pipeline, Skip, TFDataError, TFDataWarning, UsageError
from tfdata.extend import check_resume
from tfdata.pipeline.pipeline import plan_of
from tfdata.plan.planner import place
from tfdata.runtime.options import RunOptions
from tfdata.runtime.stream import Context
from tfdata.transform import Rename


def between(start, stop):
    return Pipeline.from_samples([{"id": n} for n in range(start, stop)])


def stored(name, start, stop):
    records = framed(*(example_bytes(id=[n]) for n in range(start, stop)))
    return Pipeline.from_tfrecord(write(name, records)).to_samples(ID)


def owners(weights, count, **options):
    mixed = Pipeline.mix(
        [Pipeline.from_samples([{"id": n}] * 500).repeat() for n in range(len(weights))], weights
    )
    return np.concatenate(ids(mixed.take(count).batch(1000), **options))


@pytest.mark.parametrize("weights", [[1, 1], [0.7, 0.3], [99, 1], [5, 0, 3, 1, 1], list(range(1, 11))])
def test_any_thousand_records_are_in_proportion_to_within_one_percent(weights):
    found = owners(weights, 4000)
    for number, weight in enumerate(weights):
        counts = np.convolve(found == number, np.ones(1000), "valid")
        assert np.abs(counts - 1000 * weight / sum(weights)).max() <= 10


@pytest.mark.parametrize("weights", [[1, 1], [3, 1], [1, 7], [2, 1], [1, 1, 1], [2, 1, 1]])
def test_no_stride_falls_in_step_with_the_pattern(weights):
    found = owners(weights, 24_000)
    for stride in (2, 3, 4, 8):
        shares = [(found[first::stride] == 0).mean() for first in range(stride)]
        assert shares == pytest.approx([weights[0] / sum(weights)] * stride, abs=0.025)


def test_the_pattern_follows_the_seed_and_the_epoch():
    patterns = [
        owners([1, 1], 64, **each).tolist() for each in ({}, {"workers": 3}, {"seed": 1}, {"epoch": 1})
    ]
    assert patterns[0] == patterns[1] and len(set(map(tuple, patterns))) == 3


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "sizes, weights, counts",
    [
        ((700, 1000), (0.7, 0.3), (700, 300)),
        ((10, 90), (1, 1), (10, 10)),
        ((50, 3), (9, 1), (27, 3)),
    ],
)
def test_it_ends_with_the_first_source_and_knows_its_length(sizes, weights, counts, seed):
    mixed = Pipeline.mix([between(0, sizes[0]), between(1000, 1000 + sizes[1])], weights)
    found = ids(mixed, seed=seed)
    assert [n for n in found if n < 1000] == list(range(counts[0]))
    assert [n - 1000 for n in found if n >= 1000] == list(range(counts[1]))
    assert len(mixed) == len(found)


def test_an_empty_source_ends_it_at_once_with_a_warning():
    with pytest.warns(TFDataWarning, match="its pipeline 2 has no record"):
        assert ids(Pipeline.mix([between(0, 9), between(0, 0)], [1, 1])) == []


def test_with_all_it_ends_with_the_last_and_never_draws_a_weight_of_zero():
    mixed = Pipeline.mix([between(0, 5), between(5, 90), between(90, 99).repeat()], [5, 1, 0], stop="all")
    assert sorted(ids(mixed)) == list(range(90)) and len(mixed) == 90


def test_a_finite_source_ends_a_mix_with_endless_ones():
    mixed = Pipeline.mix([between(0, 30), between(50, 52).repeat()], [1, 2])
    assert len(ids(mixed)) == len(mixed) == 90


def test_the_weights_hold_for_what_filters_let_through():
    classes = [
        numbered(300).filter(lambda sample, rare=rare: (sample["id"] < 6) == rare) for rare in (True, False)
    ]
    found = ids(Pipeline.mix([each.shuffle().repeat() for each in classes], [1, 1]).take(1000))
    assert sum(n < 6 for n in found) == pytest.approx(500, abs=10)


@pytest.mark.parametrize("alike", [True, False])
def test_each_pass_of_each_source_draws_anew_also_within_one_batch(alike):
    small, large = (
        numbered(3).transform(DRAW),
        numbered(40).transform(DRAW, *[Rename("a", "b")] * (not alike)),
    )
    mixed = Pipeline.mix([small.shuffle(2).repeat(), large.repeat(), small.repeat()], [2, 1, 1])
    drawn = [n for batch in mixed.batch(50).take(8).run(epoch=0) for n in batch["draw"].tolist()]
    assert len(set(drawn)) == 400


@pytest.mark.parametrize("workers", [0, 2])
def test_sources_of_any_kind_and_order_mix_and_resume(here, workers):
    tar = Pipeline.from_tar(numbered_tar("in.tar", range(100, 120))).map(lambda s: {"id": int(s["cls"])})
    table = Pipeline.from_table({"id": np.arange(200, 230)}) if pytest.importorskip("pyarrow") else None
    sources = [stored("a", 0, 25).shuffle(), tar.shuffle(6), table.shuffle(), between(300, 310)]
    mixed = Pipeline.mix(sources, [3, 2, 3, 1], stop="all")
    found = ids(mixed, workers=workers)
    for number, source in enumerate(sources):
        assert [n for n in found if n // 100 == number] == ids(source)
    check_resume(mixed.batch(7), workers=workers)


def test_mixes_nest_and_run_in_processes():
    inner = Pipeline.mix([numbered(4).repeat(), between(10, 14).repeat()], [1, 1])
    mixed = Pipeline.mix([inner, inner, between(20, 24).repeat()], [1, 1, 2]).transform(DRAW).take(400)
    found = list(mixed.run(epoch=0, workers=2, processes=True))
    assert found == list(mixed.run(epoch=0, workers=0)) and len({each["draw"] for each in found}) == 400
    counts = Counter(each["id"] // 10 for each in found)
    assert [counts[n] for n in range(3)] == pytest.approx([100, 100, 200], abs=10)


def test_pipelines_of_batches_give_whole_batches_of_one_source():
    mixed = Pipeline.mix([between(0, 12).batch(4), between(100, 106).batch(2)], [1, 1], stop="all")
    assert sorted(ids(mixed)) == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
        [8, 9, 10, 11],
        [100, 101],
        [102, 103],
        [104, 105],
    ]


def test_even_ranks_take_equal_steps_of_a_mix():
    mixed = Pipeline.mix([between(0, 23).filter(lambda s: s["id"] % 4), between(50, 61)], [2, 1], stop="all")
    runs = [list(mixed.shard(rank, 3, even=True).batch(4).run(seed=rank, epoch=0)) for rank in range(3)]
    assert set(map(len, runs)) == {3}
    assert sorted(n for run in runs for n in real_ids(run)) == sorted(ids(mixed))


@pytest.mark.parametrize("ranks", [2, 3, 4, 9])
@pytest.mark.parametrize("weights", [(17, 7), (1, 1), (9, 1)])
def test_the_ranks_give_all_of_each_source_that_the_whole_mix_uses_up(ranks, weights):
    mixed = Pipeline.mix([between(0, 17), between(100, 107)], weights)
    whole, plans = set(ids(mixed)), [mixed.shard(rank, ranks) for rank in range(ranks)]
    found = [n for each in plans for n in ids(each)]
    used_up = [each for each in (set(range(17)), set(range(100, 107))) if each <= whole]
    assert used_up and set().union(*used_up) <= set(found) and len(set(found)) == len(found)
    assert list(map(len, plans)) == [len(ids(each)) for each in plans]
    even = [list(mixed.shard(rank, ranks, even=True).batch(2)) for rank in range(ranks)]
    assert len(set(map(len, even))) == 1 and sorted(n for run in even for n in real_ids(run)) == sorted(found)
    check_resume(plans[1])


def test_a_bad_record_is_named_with_its_own_file(here):
    mixed = Pipeline.mix([stored("a", 0, 9), stored("b", 10, 19).transform(failing_on(13))], [1, 1])
    with pytest.raises(TFDataError, match="b, record 3"):
        ids(mixed)
    assert len(ids(mixed, on_error=Skip())) == 17


def test_an_endless_source_that_gives_nothing_fails_with_its_cause():
    bad = numbered(3).filter(bool).transform(failing_on(0, 1, 2)).filter(bool).repeat()
    with pytest.raises(TFDataError, match="ValueError: bad"):
        ids(Pipeline.mix([between(0, 9), bad], [1, 1]))
    with pytest.raises(UsageError, match="never end"):
        ids(Pipeline.mix([between(0, 9), bad], [1, 1]), on_error=Skip())


@pytest.mark.parametrize("stop", ["first", "all"])
def test_a_long_run_of_bad_records_leaves_the_order_as_it_is(stop):
    def mixed(source):
        return Pipeline.mix([source, between(5000, 5040)], [1, 1], stop)

    bad, good = range(10, 1510), [*range(10), *range(1510, 1520)]
    found = mixed(numbered(1520).transform(failing_on(*bad)).filter(bool))
    wanted = ids(mixed(Pipeline.from_samples([{"id": n} for n in good])))
    assert ids(found, on_error=Skip(), workers=0) == ids(found, on_error=Skip(), workers=3) == wanted


def test_a_mix_is_written_in_its_order(here):
    mixed = Pipeline.mix([stored("a", 0, 9).repeat(), stored("b", 10, 19).repeat()], [1, 2]).take(30)
    mixed.write_tfrecord("out", shard_size=8)
    assert ids(Pipeline.from_tfrecord("out-*").to_samples(ID)) == ids(mixed)
    assert ids(Pipeline.from_manifest(mixed.write_jsonl("out.jsonl") and "out.jsonl")) == ids(mixed)


def test_ten_sources_restore_from_a_small_state_without_reading_what_came_before(here):
    def source(number):
        paths = [write(f"{number}-{n}", framed(*[example_bytes(id=[number])] * 50)) for n in range(20)]
        return Pipeline.from_tfrecord(paths).shuffle(200).repeat().to_samples(ID)

    mixed = Pipeline.mix(list(map(source, range(10))), range(1, 11)).batch(64).distribute(0, 2)
    with mixed.run(epoch=0, workers=0) as run:
        next(islice(run, 1500, None))
        state, following = json.dumps(run.state()), next(run)
    with mixed.run(state=json.loads(state), workers=0) as run:
        assert (next(run)["id"] == following["id"]).all()
        assert run.stats()["read"].records_out <= 10 * 2 * 200
    assert len(state) < 4000


@pytest.mark.parametrize(
    "weights, message",
    [
        ([1], "2 pipelines but 1 weights"),
        ([1, -0.5], "weight 2 is -0.5"),
        ([float("nan"), 1], "weight 1 is nan"),
        ([1, float("inf")], "weight 2 is inf"),
        (["1", "2"], "weight 1 is '1'"),
        ([0, 0], "above 0"),
        ({"a": 1, "b": 2}, "a list of numbers"),
        (None, "a list of numbers"),
    ],
)
def test_wrong_weights_are_refused(weights, message):
    with pytest.raises(UsageError, match=message):
        Pipeline.mix([between(0, 2), between(0, 2)], weights)


def test_other_slips_are_refused():
    one = between(0, 2)
    for call, message in [
        (lambda: one.mix([one], [1]), "on the class"),
        (lambda: Pipeline.mix([one], [1], stop="last"), "stop must be"),
        (lambda: Pipeline.mix([one, one.batch(1)], [1, 1]).run(), "batches and others records"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()


@pytest.mark.parametrize("sink", ["write_tfrecord", "write_tar", "write_jsonl", "write_parquet", None])
def test_an_endless_mix_has_no_length_and_is_not_written(here, sink):
    pytest.importorskip("pyarrow") if sink == "write_parquet" else None
    called = []
    mixed = Pipeline.mix([numbered(3).repeat(), numbered(2).repeat()], [1, 1]).map(called.append)
    with pytest.raises(UsageError, match="no end"):
        getattr(mixed, sink)("out") if sink else len(mixed)
    assert not called and not list(here.iterdir())


def test_sources_whose_entries_disagree_are_refused_at_batch(here):
    other = Pipeline.from_samples([{"id": 1, "name": "a"}])
    mixed = Pipeline.mix([stored("a", 0, 9), other], [1000, 1])
    with pytest.raises(UsageError, match="pipelines 1 and 2 of the mix differ in having 'name'"):
        mixed.batch(4)
    assert ids(mixed.select("id").batch(4))
    texts = Pipeline.from_tfrecord(write("b", framed(example_bytes(id=[b"x"])))).to_samples({"id": "bytes"})
    with pytest.raises(UsageError, match=r"'id'.*bytes or text and integers"):
        Pipeline.mix([stored("a", 0, 9), texts], [1, 1]).batch(4)
    floats = Pipeline.from_tfrecord(write("c", framed(example_bytes(id=[0.5])))).to_samples({"id": "float32"})
    with pytest.raises(UsageError, match=r"'id'.*floats and integers"):
        Pipeline.mix([stored("a", 0, 9), floats], [1, 1]).batch(4)


@pytest.mark.parametrize("is_filtered", [False, True])
def test_the_bytes_of_a_long_mix_are_counted_once_so_that_its_workers_run_side_by_side(is_filtered):
    records = framed(*[example_bytes(id=[1], filling=[bytes(50_000)])] * 40)
    source = Pipeline.from_tfrecord(io.BytesIO(records)).to_samples({"id": "int64", "filling": "bytes"})
    source = source.filter(bool) if is_filtered else source
    with closing(place(plan_of(Pipeline.mix([source.repeat(9)] * 2, [2, 1])).tree, RunOptions())) as tree:
        (mixing,) = (node for node in tree.walk() if node.name == "mix")
        counted = sum(chunk.bytes for chunk in mixing.stream(Context.of(RunOptions()), {}))
    assert counted <= is_filtered * 2 * 9 * 2 * len(records)


def test_an_endless_mix_lets_go_of_what_it_has_read(here):
    path = write("large", framed(*[example_bytes(id=[1], filling=[bytes(20_000)])] * 100))
    source = Pipeline.from_tfrecord(path).repeat().to_samples(ID)
    with Pipeline.mix([source] * 2, [2, 1]).batch(100).run(epoch=0, workers=0) as run:
        next(run)
        tracemalloc.start()
        next(islice(run, 100, None))  # That is 200 MB.
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert held < 40e6


def test_sources_that_are_read_alike_share_the_column_parser(capsys):
    Pipeline.mix([numbered(5).shuffle(3).repeat(), numbered(7).repeat()], [3, 1]).batch(2).explain()
    printed = capsys.readouterr().out
    assert printed.count("column parser") == 1 and "mix 75%, 25%, for ever" in printed
