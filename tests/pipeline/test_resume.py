import gzip
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import example_bytes, framed, numbered_tar, write
from tests.oracles import in_new_process
from tests.pipeline.plans import DRAW, ID, failing_on, ids, numbered, plain
from tfdata import Pipeline, Skip, TFDataError
from tfdata.transform import SampleF


def items_and_states(pipeline, **options):
    with pipeline.run(**{"epoch": 2} | options) as run:
        items, states = [], [json.dumps(run.state())]
        for item in run:
            items.append(plain(item))
            states.append(json.dumps(run.state()))
    return items, [json.loads(state) for state in states]


def training_plan(pattern):
    from tfdata import image

    operators = image.Decode(key="jpg"), image.RandomResizedCrop(4), image.Flip(horizontal=0.5)
    samples = (
        Pipeline.from_tfrecord(pattern)
        .shard(1, 2, even=True)
        .shuffle(5)
        .to_samples({"jpg": "bytes", "cls": "int64"})
    )
    return samples.transform(*operators).batch(2)


def test_a_new_process_resumes_from_every_position_of_a_shuffled_sharded_run(testdata, here):
    Pipeline.from_tar(testdata / "shapes.tar").take(21).to_examples({"cls": "int64"}).write_tfrecord(
        "a/t", shards=5
    )
    batches, states = items_and_states(training_plan("a/t-*"), seed=7, workers=3)
    shutil.move("a", "moved")
    code = """
        import json
        from tests.pipeline.test_resume import plain, training_plan
        plan = training_plan("moved/t-*")
        result = [list(map(plain, plan.run(state=state))) for state in json.loads(arguments[0])]
    """
    assert len(batches) == 6
    assert in_new_process(code, json.dumps(states)) == [batches[start:] for start in range(7)]


ORDERS = [
    lambda p: p,
    lambda p: p.shuffle(),
    lambda p: p.shuffle(7, interleave=2),
    lambda p: p.shard(1, 2).shuffle(4),
    lambda p: p.shuffle(3).shuffle(5).take(20).shard(0, 2),
    lambda p: p.shuffle(3).take(14),
    lambda p: p.shuffle().shard(0, 3, even=True),
]
WORK = [
    lambda p: p,
    lambda p: p.transform(DRAW, failing_on(3, 4, 11)),
    lambda p: p.filter(lambda sample: sample["id"] % 3 != 1),
    lambda p: p.filter(lambda sample: sample["id"] % 3 != 1).take(7),
]
ENDINGS = [
    lambda p: p,
    lambda p: p.batch(3),
    lambda p: p.batch(3).transform(DRAW).take(3),
    lambda p: p.batch(3, last_batch="drop"),
    lambda p: p.batch(3, last_batch="fill"),
    lambda p: p.batch(2, last_batch="fill", pad_last_batch=False, shard_size=9),
    lambda p: p.batch(2, bucket_by=lambda sample: sample["id"] * 7 % 5, bucket_batches=3),
]


@pytest.mark.parametrize("ending", ENDINGS)
@given(
    st.lists(st.integers(0, 10), max_size=3),
    st.sampled_from(ORDERS),
    st.sampled_from(WORK),
    st.sampled_from([0, 2]),
)
def test_any_plan_resumes_from_any_position(ending, counts, order, work, workers):
    pipeline, skip = ending(work(order(numbered(3, *counts)))), Skip()
    items, states = items_and_states(pipeline, on_error=skip, workers=workers)
    for start, state in enumerate(states):
        with pipeline.run(state=state, on_error=Skip(), workers=0) as run:
            assert list(map(plain, run)) == items[start:]
            assert run.skipped == skip.count
    middle = len(items) // 2
    assert items_and_states(pipeline, state=states[middle], on_error=Skip())[0] == items[middle:]
    twice_resumed = items_and_states(pipeline, state=states[middle], on_error=Skip())[1][-2:][0]
    assert (
        items_and_states(pipeline, state=twice_resumed, on_error=Skip())[0]
        == items[max(middle, len(items) - 1) :]
    )


def test_tars_compressed_files_and_lists_resume_too(here):
    packed = write("packed", gzip.compress(framed(*(example_bytes(id=[n]) for n in range(9)))))
    tars = Pipeline.from_tar([numbered_tar("a.tar", range(4)), numbered_tar("b.tar", range(4, 9))])
    for source in (
        tars,
        Pipeline.from_tfrecord(packed).to_samples(ID),
        Pipeline.from_samples([{"id": n} for n in range(9)]),
    ):
        items, states = items_and_states(source.shuffle(4))
        assert [items_and_states(source.shuffle(4), state=state)[0] for state in states] == [
            items[n:] for n in range(10)
        ]


@pytest.mark.parametrize("bucket_by", [None, "id"])
def test_restoring_redoes_no_work_and_the_state_stays_small(bucket_by):
    worked = []
    pipeline = numbered(700, 700).shuffle(500).transform(SampleF(lambda s: worked.append(s["id"]) or s))
    pipeline = pipeline.batch(50, bucket_by=bucket_by, bucket_batches=4)
    batches, states = items_and_states(pipeline)
    worked.clear()
    assert ids(pipeline, state=states[13], epoch=2) == [batch["id"] for batch in batches[13:]]
    assert sorted(worked) == sorted(n for batch in batches[13:] for n in batch["id"])
    assert max(len(json.dumps(state)) for state in states) < 500


def test_an_error_that_was_raised_is_met_again_after_a_resume():
    pipeline = numbered(4).transform(failing_on(2))
    run = pipeline.run()
    with pytest.raises(TFDataError):
        list(run)
    with pytest.raises(TFDataError, match="record 2"):
        next(pipeline.run(state=run.state()))


def test_a_state_from_other_files_or_another_plan_is_refused():
    def build(source=None, rank=0, buffer=4, size=2, stage=DRAW):
        return (source or numbered(5, 5)).shard(rank, 2).shuffle(buffer).transform(stage).batch(size)

    state = items_and_states(build())[1][1]
    assert len(list(build().run(state=state))) == 2
    for other in (build(rank=1), build(buffer=5), build(size=3), build(stage=SampleF(dict))):
        with pytest.raises(TFDataError, match="another plan"):
            other.run(state=state)
    for options, message in (
        ({"state": state, "epoch": 3}, "epoch=2, not 3"),
        ({"state": state | {"version": 4}}, "version 4"),
        ({"state": state | {"position": [None, 1]}}, "damaged"),
        ({"state": json.dumps(state)}, "parse it"),
    ):
        with pytest.raises(TFDataError, match=message):
            build().run(**options)
    with pytest.raises(TFDataError, match="other files"):
        build(numbered(4, 6)).run(state=state)


def test_an_inexact_state_is_refused_by_naming_the_stage():
    for pipeline, stage in (
        (numbered(3).pipe(iter), "pipe"),
        (Pipeline.from_samples(iter([{}])), "from_samples"),
    ):
        with (
            pipeline.run() as run,
            pytest.raises(TFDataError, match=f"in {stage}: the state would not be exact"),
        ):
            run.state()
