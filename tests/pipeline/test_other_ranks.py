"""Going on from every rank's state with another number of ranks, and what a refused state says."""

import io
import json
import random
from collections import Counter
from itertools import islice

import pytest

from tests.helpers import example_bytes, framed, numbered_records, write
from tests.pipeline.plans import DRAW, ID, ids, numbered
from tests.pipeline.test_chains import CHAINS, plain
from tfdata import Pipeline, UsageError

TYPES = {"id": "int64", "tokens": "int64_list"}


def source(draws, first):
    """With the ids of its records. No two tokens are alike."""
    numbers, files = iter(range(first, first + 100)), []
    for _ in range(draws.randint(1, 6)):
        records = [
            example_bytes(id=[n], tokens=[4 * n + at for at in range(1 + n % 3)])
            for n in islice(numbers, draws.randint(0, 15))
        ]
        files.append(framed(*records))
    return lambda: Pipeline.from_tfrecord(list(map(io.BytesIO, files))).to_samples(TYPES)


def as_record(row):
    return {"id": 0, "tokens": row["tokens"][row["tokens__segment"] > 0].tolist()}


ONE_TO_ONE = {
    "shuffle": lambda p: p.shuffle(),
    "buffer": lambda p: p.shuffle(7, interleave=2),
    "repeat": lambda p: p.repeat(2),
    "filter": lambda p: p.filter(lambda record: record["id"] % 4),
}
REGROUPING = {
    "flat_map": lambda p: p.flat_map(lambda r: [{"id": r["id"], "tokens": [n]} for n in r["tokens"]]),
    "windows": lambda p: p.map_windows(lambda records: records[::-1], 4).shuffle(5),
    "unbatch": lambda p: p.batch(5).unbatch(),
    "pack": lambda p: p.pack("tokens", 5).map(as_record),
    "split": lambda p: p.pack("tokens", 2, split=True).map(as_record),
}
BATCHES = {
    "records": lambda p: p,
    "batch": lambda p: p.batch(3),
    "batch, repeat": lambda p: p.batch(3).repeat(2),
    "bucket": lambda p: p.batch(2, bucket_by="tokens", bucket_batches=3),
    "total": lambda p: p.batch(max_total=7, bucket_by="tokens", bucket_batches=3),
    "group": lambda p: p.batch(3, group_by=lambda record: record["id"] % 3),
}


def random_plan(draws):
    one, other = source(draws, 1), source(draws, 200)
    joins = {
        "one": lambda: one(),
        "concat": lambda: Pipeline.concat([one(), other()]),
        "in turn": lambda: Pipeline.concat([one().repeat(2), other()]),
        "mix": lambda: Pipeline.mix([one(), other().shuffle(4)], [2, 1], stop="all"),
        "filtered mix": lambda: Pipeline.mix([one().filter(bool), other()], [1, 1], stop="all"),
    }
    start, even = draws.choice(list(joins)), draws.random() < 0.5
    names = [
        name
        for name in draws.sample(list(ONE_TO_ONE), draws.randint(0, 3))
        if start != "in turn" or name != "shuffle"
    ]
    names = [name for name in names if start != "in turn" or name != "buffer"]
    names.insert(draws.randint(0, len(names)), "shard")
    packing = draws.sample(["pack", "split"], draws.randint(0, 1))
    names += packing if even else draws.sample(list(REGROUPING), draws.randint(0, 2))
    names.append(draws.choice(list(BATCHES)[even and bool(packing) :]))
    print(start, even, names)

    def plan(rank, ranks):
        pipeline = joins[start]()
        for name in names:
            stage = {**ONE_TO_ONE, **REGROUPING, **BATCHES}.get(name)
            pipeline = pipeline.shard(rank, ranks, even=even) if stage is None else stage(pipeline)
        return pipeline

    return plan, even


def tokens(item):
    rows = plain(item)
    return [
        n
        for row in (rows if isinstance(rows, list) else [rows])
        if not row.get("__padding__")
        for n in row["tokens"]
    ]


@pytest.mark.parametrize("seed", range(CHAINS // 6))
def test_each_record_comes_once_however_often_the_ranks_change(seed):
    draws = random.Random(seed)
    plan, even = random_plan(draws)
    wanted = Counter(n for item in plan(0, 1).run(seed=3, epoch=1) for n in tokens(item))
    found, states = Counter(), None
    for is_last in (False, False, False, True):
        ranks, steps = draws.randint(1, 4), draws.choice([0, 1, 2, 3, 5, 9])
        saved, lengths = [], set()
        for rank in range(ranks):
            options = {"seed": 3, "epoch": 1, "workers": draws.choice([0, 2]), "state": states}
            rest = list(map(tokens, plan(rank, ranks).run(**options)))
            with plan(rank, ranks).run(**options) as run:
                given = list(
                    map(tokens, islice(run, None if is_last else steps + draws.randint(0, 2) * (not even)))
                )
                saved.append(json.loads(json.dumps(run.state())))
            assert given + list(map(tokens, plan(rank, ranks).run(state=saved[-1]))) == rest
            found.update(n for each in given for n in each)
            lengths.add(len(rest))
        assert len(lengths) == 1 or not even
        states = draws.sample(saved, ranks)
    assert found == wanted


def states_after(steps, plan, ranks, seeds=None):
    seen, states = [], []
    for rank in range(ranks):
        with plan(rank, ranks).run(seed=seeds[rank] if seeds else 0, epoch=0) as run:
            seen += [plain_id for item in islice(run, steps) for plain_id in item["id"].tolist()]
            states.append(run.state())
    return seen, states


def test_ranks_may_have_had_seeds_of_their_own():
    def plan(rank, ranks):
        return numbered(20, 20, 20).shard(rank, ranks).shuffle(9).batch(4)

    seen, states = states_after(3, plan, 2, seeds=[10, 11])
    seen += [
        n for rank in range(3) for batch in ids(plan(rank, 3), seed=10 + rank, state=states) for n in batch
    ]
    assert sorted(seen) == list(range(60))


def test_the_same_number_of_ranks_just_goes_on():
    def plan(rank, ranks):
        return numbered(20, 9).shuffle().shard(rank, ranks).batch(4)

    assert ids(plan(1, 2), state=states_after(2, plan, 2)[1]) == ids(plan(1, 2))[2:]


def test_an_endless_run_finishes_its_pass_and_goes_on_counting_its_steps():
    def plan(rank, ranks):
        return numbered(24, 24).shard(rank, ranks).shuffle().repeat().transform(DRAW).batch(2).take(36)

    seen, states = states_after(18, plan, 2)
    later = [[n for batch in ids(plan(rank, 3), state=states) for n in batch] for rank in range(3)]
    assert [len(each) for each in later] == [36] * 3
    assert sorted(seen + [n for each in later for n in each[:8]]) == sorted([*range(48)] * 2)
    assert sorted(n for each in later for n in each[8:24]) == list(range(48))


@pytest.mark.parametrize("repeats_first", [False, True])
def test_an_endless_mix_of_packed_rows_goes_on_with_other_even_ranks(repeats_first):
    def plan(rank, ranks):
        documents = Pipeline.from_samples([{"id": [n] * (1 + n % 3)} for n in range(1, 2000)])
        packed = documents.repeat().pack("id", 4) if repeats_first else documents.pack("id", 4).repeat()
        return Pipeline.mix([packed], [1]).shard(rank, ranks, even=True).batch(2)

    seen, states = states_after(5, plan, 2)
    later = [row for rank in range(3) for b in islice(plan(rank, 3).run(state=states), 90) for row in b["id"]]
    counts = Counter(n for row in [*seen, *later] for n in row if n)
    assert len(counts) > 900 and all(count == 1 + n % 3 for n, count in counts.items())


def test_lists_that_are_not_one_state_of_every_rank_are_refused():
    def plan(rank, ranks):
        return numbered(20).shard(rank, ranks).batch(2)

    _, states = states_after(1, plan, 3)
    for given, message in [
        (states[:2], "has those of ranks 0 of 3, 1 of 3"),
        ([states[0]] * 3, "one state of every rank"),
        ([], "empty list"),
    ]:
        with pytest.raises(UsageError, match=message):
            plan(0, 2).run(state=given)
    with pytest.raises(UsageError, match="batch size was 2, not 3"):
        numbered(20).shard(0, 2).batch(3).run(state=states)


def test_a_stage_that_cannot_be_dealt_anew_is_named():
    def plan(rank, ranks):
        return numbered(20).shard(rank, ranks).unique("id").batch(2)

    with pytest.raises(UsageError, match=r"in unique.*use distribute"):
        plan(0, 3).run(state=states_after(1, plan, 2)[1])


def mixed(weight=1, buffer=3):
    return Pipeline.mix([numbered(5), numbered(6).shuffle(buffer)], [1, weight])


@pytest.mark.parametrize(
    "saved, other, message",
    [
        (numbered(9).shard(0, 2), numbered(9).shard(1, 2), "that of rank 0, not 1"),
        (numbered(9).shard(0, 2), numbered(9).shard(0, 3), "world size was 2, not 3.*list of every rank's"),
        (
            numbered(9).batch(4).distribute(0, 2),
            numbered(9).batch(6).distribute(0, 3),
            "batch size was 4, not 6",
        ),
        (numbered(9).shuffle(3).batch(2), numbered(9).shuffle(4).batch(2), "stage 2, shuffle, differs"),
        (numbered(9).batch(2), numbered(9).transform(DRAW).batch(2), "stage 2, SampleF, was not in it"),
        (numbered(9).take(5), numbered(9), "it had more stages"),
        (mixed(), mixed(weight=2), "stage 1, mix, differs"),
        (mixed(), mixed(buffer=4), "stage 2 of pipeline 2 of the mix, shuffle, differs"),
        (numbered(9, 9), numbered(9, 9, 9), "2 in number, not 3"),
    ],
)
def test_a_refused_state_says_what_differs(saved, other, message):
    with saved.run(epoch=0) as run, pytest.raises(UsageError, match=message):
        other.run(state=run.state())


def test_a_refused_state_says_which_file_differs(here):
    paths = numbered_records(here, [2] * 300)
    with Pipeline.from_tfrecord(paths).to_samples(ID).run() as run:
        state = run.state()
    assert len(json.dumps(state)) < 400
    with pytest.raises(UsageError, match="other options"):
        Pipeline.from_tfrecord(paths, record_type="raw").run(state=state)
    for changed, message in [(217, "part217.tfrecord has changed"), (5, "several have changed")]:
        write(paths[changed], framed(example_bytes(id=[1])))
        with pytest.raises(UsageError, match=message):
            Pipeline.from_tfrecord(paths).to_samples(ID).run(state=state)
