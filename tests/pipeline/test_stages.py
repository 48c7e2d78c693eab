import gzip
import itertools
import os
import pickle
import shutil
import sqlite3

import pytest

from tests.helpers import Pipe, example_bytes, framed, numbered_records, numbered_tar, write
from tests.pipeline.plans import DRAW, ID, failing_on, ids, numbered, plain
from tfdata import Pipeline, Skip, TFDataError, TFDataWarning, TFExample, selection, transform
from tfdata.transform import Rename, SampleF


def twice(reader):
    for sample in reader:
        yield dict(sample)
        yield dict(sample)


def is_odd(sample):
    return sample["id"] % 2


def test_a_plan_is_immutable_picklable_and_can_run_again(here):
    base = Pipeline.from_tfrecord(numbered_records(here, [3, 3])).to_samples(ID)
    derived = base.filter(is_odd).transform(Rename("n", "id"))
    assert list(pickle.loads(pickle.dumps(derived))) == list(derived) == [{"n": 1}, {"n": 3}, {"n": 5}]
    assert ids(base) == list(range(6))


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize(
    "build, expected",
    [
        (lambda p: p.take(3), [0, 1, 2]),
        (lambda p: p.take(0), []),
        (lambda p: p.take(99).take(2).take(5), [0, 1]),
        (lambda p: p.filter(is_odd).take(3), [1, 3, 5]),
        (lambda p: p.take(4).filter(is_odd), [1, 3]),
        (lambda p: p.filter(is_odd).take(3).filter(lambda s: s["id"] > 1), [3, 5]),
        (lambda p: p.take(6).shard(1, 2), [3, 4, 5]),
        (lambda p: p.shard(1, 2).take(2), [5, 6]),
        (lambda p: p.take(2).pipe(twice), [0, 0, 1, 1]),
        (lambda p: p.pipe(twice).take(3).batch(2), [[0, 0], [1]]),
        (lambda p: p.batch(3).take(2), [[0, 1, 2], [3, 4, 5]]),
        (lambda p: p.batch(3).take(0), []),
        (lambda p: p.batch(4).filter(lambda b: len(b["id"]) < 4), [[8, 9]]),
        (lambda p: p.batch(5).transform(SampleF(lambda b: {"id": b["id"].sum()})), [10, 35]),
        (lambda p: p.take(4).batch(2).batch(2), [[[0, 1], [2, 3]]]),
    ],
)
def test_stages_mean_what_their_order_says(build, expected, workers):
    assert ids(build(numbered(5, 5)), workers=workers) == expected


def test_take_does_not_count_skipped_records_or_meet_later_errors():
    pipeline = numbered(9).transform(failing_on(1, 4))
    assert ids(pipeline.take(3), on_error=Skip(limit=1)) == [0, 2, 3]
    assert ids(pipeline.take(1)) == [0]


def test_filter_empty():
    assert list(Pipeline.from_samples([{"__key__": "a"}, {"x": 1}]).filter_empty()) == [{"x": 1}]


@pytest.mark.parametrize("source", [lambda: ({"a": 1} for _ in range(2)), lambda: Pipe(framed(b"", b""))])
def test_a_one_shot_source_raises_on_its_second_run(source):
    source = source()
    pipeline = Pipeline.from_tfrecord(source) if isinstance(source, Pipe) else Pipeline.from_samples(source)
    assert len(list(pipeline)) == 2
    with pytest.raises(TFDataError, match="only once"):
        list(pipeline.run(on_error=Skip()))


def test_an_endless_generator_is_read_lazily():
    assert ids(Pipeline.from_samples({"id": n} for n in itertools.count()).batch(2).take(2)) == [
        [0, 1],
        [2, 3],
    ]


def test_a_users_generator_stays_on_the_callers_thread():
    def rows(database):
        yield from ({"id": n} for (n,) in database.execute("select 1 union select 2"))

    assert ids(Pipeline.from_samples(rows(sqlite3.connect(":memory:"))).batch(2), workers=2) == [[1, 2]]


def test_a_generator_that_fails_is_never_taken_for_finished():
    def broken(reader=()):
        yield {"id": 0}
        raise OSError("gone")

    for pipeline, stage in (
        (Pipeline.from_samples(broken()), "from_samples"),
        (numbered(3).pipe(broken), "pipe"),
    ):
        with pytest.raises(TFDataError, match=f"in {stage}: OSError: gone"):
            ids(pipeline, on_error=Skip())


def test_errors_before_and_after_a_pipe_share_one_policy():
    skip = Skip()
    pipeline = numbered(4).transform(failing_on(1)).pipe(twice).transform(failing_on(3))
    assert ids(pipeline, on_error=skip) == [0, 0, 2, 2]
    assert [error.record for error in skip.errors] == [1, 3, 3]


def test_the_children_of_a_pipe_draw_apart():
    assert len({sample["draw"] for sample in numbered(4).pipe(twice).transform(DRAW)}) == 8


@pytest.mark.parametrize("batched", [False, True])
def test_an_error_comes_in_its_place_and_ends_the_run(batched):
    pipeline = numbered(50).transform(failing_on(20))
    run, seen = (pipeline.batch(10) if batched else pipeline).run(workers=3), []
    with pytest.raises(TFDataError, match="record 20, in SampleF: ValueError: bad"):
        seen.extend(run)
    assert len(seen) == (2 if batched else 20)
    with pytest.raises(TFDataError, match="record 20"):
        next(run)


def test_draws_do_not_depend_on_workers_batches_ranks_other_stages_or_paths(here):
    def draws(pipeline, **options):
        rows = [plain(batch) for batch in pipeline.run(**{"seed": 7, "epoch": 3} | options)]
        return {n: draw for batch in rows for n, draw in zip(batch["id"], batch["draw"])}

    paths = numbered_records(here, [20, 30])
    base = Pipeline.from_tfrecord(paths).to_samples(ID)
    expected = draws(base.transform(DRAW).batch(50), workers=0)
    assert draws(base.shuffle(9).transform(transform.ID(), DRAW).batch(7), workers=4) == expected
    assert draws(base.shard(1, 3).transform(DRAW).batch(3)).items() < expected.items()
    moved = Pipeline.from_tfrecord([shutil.move(path, f"{path}.moved") for path in paths]).to_samples(ID)
    assert draws(moved.transform(DRAW).batch(5)) == expected
    others = draws(moved.transform(DRAW).batch(5), epoch=4), draws(moved.transform(DRAW).batch(5), seed=8)
    assert len({draw for found in (expected, *others) for draw in found.values()}) == 150


def test_identical_images_get_different_crops_the_same_at_any_worker_count(testdata):
    from tfdata import image

    jpeg = Pipeline.from_tar(testdata / "shapes.tar")[0]["jpg"]
    pipeline = Pipeline.from_samples([{"jpg": jpeg}] * 8).transform(
        image.Decode(key="jpg"), image.RandomResizedCrop(16)
    )

    def crops(workers):
        runs = (pipeline.batch(3).run(epoch=epoch, workers=workers) for epoch in range(2))
        return [crop.tobytes() for run in runs for batch in run for crop in batch["image"]]

    assert len(set(crops(0))) == 16 and crops(0) == crops(1) == crops(4)


def test_iterating_a_random_plan_again_warns_unless_the_epoch_is_given():
    pipeline = numbered(3).shuffle()
    first = list(pipeline)
    assert list(pipeline.run(epoch=0)) == first
    with pytest.warns(TFDataWarning, match="repeats"):
        assert list(pipeline) == first


def test_processes_give_the_same_records_and_errors():
    pipeline = numbered(30).transform(
        DRAW, failing_on(4), SampleF(lambda sample: {**sample, "pid": os.getpid()})
    )
    skip = Skip()
    batches = list(pipeline.batch(8).run(processes=True, workers=2, on_error=skip, epoch=0))
    assert os.getpid() not in {pid for batch in batches for pid in batch["pid"]}
    assert [plain(b)["draw"] for b in batches] == [
        plain(b)["draw"] for b in pipeline.batch(8).run(on_error=Skip())
    ]
    assert skip.errors[0].record == 4 and isinstance(skip.errors[0].__cause__, ValueError)


def test_a_worker_process_that_dies_is_an_error():
    with pytest.raises(TFDataError, match="died with exit status 3"):
        ids(
            numbered(3).transform(SampleF(lambda sample: os._exit(3))),
            processes=True,
            workers=1,
            on_error=Skip(),
        )


def test_stats_count_each_stage_and_name_the_bottleneck():
    slow = SampleF(lambda sample: sum(range(300_000)) and sample)
    with numbered(10).filter(is_odd).transform(SampleF(dict), slow).batch(2).run() as run:
        list(run)
    stats = run.stats()
    assert [(name, stage.records_in, stage.records_out) for name, stage in stats.items()] == [
        ("read", 10, 10),
        ("load", 10, 10),
        ("to_samples", 10, 10),
        ("filter", 10, 5),
        ("SampleF", 5, 5),
        ("SampleF (2)", 5, 5),
        ("batch", 5, 5),
    ]
    assert stats[stats.bottleneck].seconds == max(stage.seconds for stage in stats.values()) > 0


def test_explain_says_when_the_column_parser_is_used(capsys):
    numbered(3).shuffle(2).batch(2).explain()
    assert "column parser" in capsys.readouterr().out
    numbered(3).filter(is_odd).batch(2).explain()
    assert "column parser" not in capsys.readouterr().out


def test_len_and_positions_over_tfrecords_and_tars(here):
    records = Pipeline.from_tfrecord(numbered_records(here, [4, 0, 3])).to_samples(ID)
    tars = Pipeline.from_tar([numbered_tar("a.tar", range(4)), numbered_tar("b.tar", range(4, 7))])
    packed = Pipeline.from_tfrecord(
        write("packed", gzip.compress(framed(*(example_bytes(id=[n]) for n in range(7)))))
    )
    for pipeline in (records, tars, packed.to_samples(ID), records.shuffle(2).transform(DRAW)):
        assert len(pipeline) == 7
        assert [pipeline[i] for i in (6, 0, -3)] == [list(pipeline.run(epoch=0))[i] for i in (6, 0, -3)]
        with pytest.raises(IndexError):
            pipeline[7]
    plans = [
        records.batch(2),
        records.batch(2, last_batch="drop"),
        records.shard(0, 2),
        records.batch(2).take(1),
    ]
    plans += [records.filter(is_odd).shard(0, 2, even=True).batch(2), records.take(5)]
    assert [len(plan) for plan in plans] == [len(ids(plan)) for plan in plans] == [4, 3, 3, 1, 2, 5]
    with pytest.raises(TypeError, match=r"in filter.*unknown"):
        len(records.filter(is_odd))


def test_a_manifest_spares_the_scan(here):
    [path] = numbered(5).write_tfrecord("out").paths
    write(path, bytes(os.path.getsize(path)))
    assert len(Pipeline.from_tfrecord(path)) == 5


@pytest.mark.parametrize(
    "misuse",
    [
        lambda p: p.shard(2, 2),
        lambda p: p.shard(0, 2, even=True).batch(2).filter(bool).run(),
        lambda p: list(p.batch(2, pad_value={"typo": 1})),
        lambda p: list(Pipeline.from_samples([{"x": [1]}, {"x": []}]).batch(2, pad_value=float("nan"))),
        lambda p: selection.ByKey(["a", "b"]),
        lambda p: TFExample().add_bytes_list("a", "cat"),
        lambda p: TFExample().add_int64_list("a", b"486"),
        lambda p: p.batch(0),
        lambda p: p.batch(2, last_batch="pad"),
        lambda p: p.shuffle(0),
        lambda p: p.filter("id"),
        lambda p: p.transform(is_odd),
        lambda p: p.to_examples({"id": "integer"}),
        lambda p: p.run(device="tpu"),
        lambda p: p.run(on_error="skip"),
        lambda p: p.run(workers=-1),
        lambda p: list(p.to_examples().batch(2)),
        lambda p: list(p.pipe(lambda reader: None)),
        lambda p: p.batch(2).write_tfrecord("out"),
    ],
)
def test_misuse_is_a_usage_error(misuse, here):
    with pytest.raises(ValueError) as raised:
        misuse(numbered(3))
    assert isinstance(raised.value, TFDataError)


def test_an_error_in_a_pipe_names_the_record_that_it_last_pulled(here):
    pipeline = Pipeline.from_tfrecord(numbered_records(here, [2, 2])).to_samples(ID)
    with pytest.raises(TFDataError, match=r"part1\.tfrecord, record 1, in pipe"):
        list(pipeline.pipe(lambda reader: ({"x": 1 / (3 - sample["id"])} for sample in reader)))
