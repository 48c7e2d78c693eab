import json
import random
from itertools import islice

import numpy as np
import pytest

from tests.helpers import example_bytes, framed, write
from tests.pipeline import test_chains as chains
from tests.pipeline.plans import DRAW, ID, failing_on, ids, numbered, plain, real_ids
from tfdata import Pipeline, Skip, TFDataError, UsageError, image


def joined(batches):
    """The ranks' batches of one step, as one."""
    return {name: [row for each in batches for row in plain(each)[name]] for name in batches[0]}


def together(pipeline, ranks, count=None, **options):
    """The global batches, and the state before each and at the end, which must be alike on all ranks."""
    runs = [pipeline.distribute(rank, ranks).run(**options) for rank in range(ranks)]
    batches, states = [], [runs[0].state()]
    for step in islice(zip(*runs, strict=True), count):
        batches.append(step)
        states.append(runs[0].state())
        assert all(run.state() == states[-1] for run in runs)
    for run in runs:
        run.close()
    return batches, json.loads(json.dumps(states))


def test_a_mixed_shuffled_augmented_run_is_the_same_at_any_ranks_and_resumes_at_any(testdata, here):
    tar = Pipeline.from_tar(testdata / "shapes.tar").select("jpg")
    tar.write_tfrecord("shapes", shards=3)
    records = Pipeline.from_tfrecord("shapes-*").to_samples({"jpg": "bytes"})
    decode = image.Decode(key="jpg")
    sources = [
        tar.shuffle().transform(decode),
        records.shuffle(7).transform(decode, image.Flip(vertical=0.5)),
    ]
    mixed = Pipeline.mix([each.repeat() for each in sources], [2, 1])
    pipeline = mixed.transform(image.RandomResizedCrop(16), image.Flip(horizontal=0.5)).batch(12)
    wanted = [batch["image"] for batch in pipeline.take(8).run(seed=5, epoch=0)]

    def images(ranks, count, **options):
        steps, states = together(pipeline, ranks, count, **options)
        return [np.concatenate([batch["image"] for batch in step]) for step in steps], states

    for ranks in (1, 2, 3, 4):
        found, states = images(ranks, 8, seed=5, epoch=0, workers=ranks - 1)
        assert np.array_equal(found, wanted)
        for later_ranks in (1, 2, 3, 4):
            assert np.array_equal(
                images(later_ranks, 3, state=states[ranks + 1])[0], wanted[ranks + 1 : ranks + 4]
            )


@pytest.mark.filterwarnings("ignore::tfdata.TFDataWarning")
@pytest.mark.parametrize("seed", range(chains.CHAINS // 4))
def test_any_chain_gives_the_same_rows_and_states_at_any_ranks(seed, monkeypatch):
    monkeypatch.setattr("tfdata.plan.plan.Plan.refuse_if_all_skipped", lambda *_: None)
    draws = random.Random(seed)
    while (
        "shard" in (chain := chains.grown(chains.source(draws), draws, draws.randint(0, 6))).text
        or not chain.resumes
    ):
        pass
    chain = chains.unbatch(chain, draws) if chain.batched else chain
    options = draws.choice(
        [{"size": 6}] * 3
        + [{"size": 6, "last_batch": "drop"}, {"size": 6, "bucket_by": "tokens", "bucket_batches": 2}]
        + [{"max_total": 12, "bucket_by": "tokens"}, {"size": 6, "group_by": lambda record: record["id"] % 2}]
    )
    print(chain.text, options)
    pipeline = chains.draw(chain, draws).pipeline.batch(pad="tokens", **options)

    def rows(ranks, **options):
        steps, states = together(pipeline, ranks, on_error=Skip(), workers=draws.choice([0, 2]), **options)
        return [[row for batch in step for row in chains.plain(batch)] for step in steps], states

    wanted, states = rows(1, seed=3, epoch=2)
    if "fail" not in chain.text:
        assert wanted == chains.everything(pipeline)[0]
    assert rows(3, seed=3, epoch=2) == (wanted, states)
    for position in {0, len(wanted), *(draws.randint(0, len(wanted)) for _ in range(3))}:
        assert rows(draws.choice([2, 6]), state=states[position])[0] == wanted[position:]


def counting(calls):
    return lambda sample: calls.append(sample["id"]) or sample


@pytest.mark.parametrize(
    "plan",
    [
        lambda work: numbered(48).map(work).shuffle(),
        lambda work: numbered(48).map(work).repeat().take(48),
        lambda work: numbered(96).filter(lambda sample: sample["id"] % 2).map(work),
        lambda work: numbered(24).flat_map(lambda sample: [sample] * 2).map(work).shuffle(5),
        lambda work: numbered(48).batch(5).unbatch().map(work),
        lambda work: Pipeline.concat(
            [numbered(20).map(work), numbered(28).map(work).transform(DRAW).select("id")]
        ),
        lambda work: Pipeline.mix([numbered(24).map(work), numbered(24).shuffle().map(work)], [1, 1]),
        lambda work: Pipeline.mix(
            [numbered(24).map(work), numbered(25).filter(lambda s: s["id"]).map(work)], [1, 1]
        ),
    ],
)
def test_work_that_is_one_to_one_is_done_only_for_the_ranks_own_rows(plan):
    calls = []
    own = real_ids(plan(counting(calls)).batch(12).distribute(1, 4).run(epoch=0))
    assert len(own) == 12 and sorted(calls) == sorted(own)


def test_a_global_shuffle_fetches_only_the_ranks_own_records(here, monkeypatch):
    from tfdata.formats.source import Source

    for number in range(20):
        Pipeline.from_samples([{"id": n} for n in range(6)]).write_tfrecord(f"{number}.tfrecord", index=True)
    fetch, fetched = Source.fetch, []
    monkeypatch.setattr(
        Source,
        "fetch",
        lambda s, table: fetched.append(len(table) * (table.items is None)) or fetch(s, table),
    )
    list(
        Pipeline.from_tfrecord("*.tfrecord").shuffle().to_samples(ID).batch(12).distribute(0, 4).run(epoch=0)
    )
    assert sum(fetched) == 30


def test_explain_says_what_every_rank_does(capsys):
    numbered(9).filter(bool).transform(DRAW).batch(4).distribute(1, 2).explain()
    common, own = capsys.readouterr().out.split("distribute: the rows of rank 1 of 2")
    assert "on every rank" in common and "filter" in common and "SampleF" in own and "SampleF" not in common


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_skipped_and_missing_rows_are_filled_alike_and_marked(ranks):
    pipeline, policy = numbered(13).transform(failing_on(0, 1, 4, 5, 6, 7, 10)).batch(4), Skip()
    steps = list(map(joined, together(pipeline, ranks, on_error=policy)[0]))
    assert [step["id"] for step in steps] == [[2, 2, 2, 3], [8, 9, 8, 11], [12, 12, 12, 12]]
    assert [step["__padding__"] for step in steps] == [[1, 1, 0, 0], [0, 0, 1, 0], [0, 1, 1, 1]]
    assert sorted(error.record for error in policy.errors) == [0, 1, 4, 5, 6, 7, 10]


def test_a_damaged_record_fails_its_own_rank_and_is_named(here):
    data = bytearray(framed(*(example_bytes(id=[n]) for n in range(4))))
    data[-6] ^= 1
    pipeline = Pipeline.from_tfrecord(write("bad", data)).to_samples(ID).batch(4)
    assert ids(pipeline.distribute(0, 2)) == [[0, 1]]
    with pytest.raises(TFDataError, match=r"bad, record 3.*checksum"):
        ids(pipeline.distribute(1, 2))


def test_a_run_whose_records_are_all_bad_fails():
    bad = numbered(4).transform(failing_on(0, 1, 2, 3))
    with pytest.raises(TFDataError, match="every record was skipped"):
        ids(bad.batch(4).distribute(0, 2), on_error=Skip())
    with pytest.raises(UsageError, match="never end"):
        ids(bad.repeat().batch(512).distribute(0, 2), on_error=Skip())


def test_lengths_and_later_stages():
    assert [len(numbered(9).batch(4, last_batch=last).distribute(1, 2)) for last in ("partial", "drop")] == [
        3,
        2,
    ]
    steps = numbered(8).batch(4).repeat().take(3).distribute(1, 2).map(lambda batch: {"id": -batch["id"]})
    assert ids(steps) == [[-2, -3], [-6, -7], [-2, -3]] and len(steps) == 3


def test_processes_and_generators_serve_too():
    wanted = [[2, 3], [6, 7]]
    assert ids(numbered(8).transform(DRAW).batch(4).distribute(1, 2), workers=2, processes=True) == wanted
    assert ids(Pipeline.from_samples({"id": n} for n in range(8)).batch(4).distribute(1, 2)) == wanted


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda p: p.batch(8).distribute(0, 3), "3 ranks cannot share a batch of 8 equally; make it 6 or 9"),
        (lambda p: p.batch(4).distribute(2, 2), "below world_size"),
        (lambda p: p.distribute(0, 2), "right after batch"),
        (lambda p: p.batch(4).map(dict).distribute(0, 2), "right after batch"),
        (lambda p: p.batch(4).distribute(0, 2).distribute(0, 2), "distributed already"),
        (lambda p: p.shard(0, 2).batch(4).distribute(0, 2), "remove shard"),
        (lambda p: p.batch(4).distribute(0, 2).filter(bool).run(), "different steps"),
        (lambda p: p.batch(4).distribute(0, 2).to_examples().write_tfrecord("out"), "a file must not hold"),
    ],
)
def test_wrong_plans_are_refused(call, message, here):
    with pytest.raises(UsageError, match=message):
        call(numbered(9))
