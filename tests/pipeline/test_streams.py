"""What is particular to `concat`, `repeat`, the maps, `unbatch` and `select`; `test_chains.py` mixes them."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.engines.inputs import Interrupted, finished_output, interrupt_at, numbers_in
from tests.helpers import example_bytes, framed, numbered_records, numbered_tar, visible_files, write
from tests.pipeline.plans import DRAW, ID, failing_on, ids, numbered, plain, real_ids
from tfdata import Pipeline, Skip, TFDataError, TFDataWarning, TFExample, UsageError
from tfdata.extend import check_resume
from tfdata.transform import Rename, SampleTransformer


def copies(sample):
    return [{"id": 10 * sample["id"] + n} for n in range(sample["id"] % 4)]


def draws_of(pipeline, **options):
    return [sample["draw"] for sample in pipeline.transform(DRAW).run(**{"epoch": 0} | options)]


def explained(pipeline, capsys):
    pipeline.explain()
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


@pytest.fixture
def mixed(tmp_path):
    """The ids 0 to 29, from three kinds of source."""
    tar = Pipeline.from_tar(numbered_tar(tmp_path / "a.tar", range(10, 20)))
    rest = Pipeline.from_samples([{"id": n} for n in range(20, 30)])
    return Pipeline.concat([numbered(4, 6), tar.map(lambda sample: {"id": int(sample["cls"])}), rest])


def test_concat_is_one_source_to_shard_shuffle_and_index(mixed):
    assert (ids(mixed), len(mixed), mixed[12], mixed[-1]) == (list(range(30)), 30, {"id": 12}, {"id": 29})
    assert [ids(mixed.shard(rank, 2, by="record")) for rank in (0, 1)] == [[*range(15)], [*range(15, 30)]]
    for shuffled in mixed.shuffle(), mixed.shuffle(30):
        assert sorted(order := ids(shuffled)) == list(range(30)) and len({n // 10 for n in order[:10]}) == 3
    ranks = [list(mixed.shard(rank, 4, even=True).batch(4)) for rank in range(4)]
    assert set(map(len, ranks)) == {2} and sorted(real_ids(itertools.chain(*ranks))) == list(range(30))


def test_the_first_pipeline_of_a_concat_and_the_first_pass_of_epoch_0_draw_as_they_do_alone():
    one = numbered(3, 4)
    for twice in Pipeline.concat([one, one]), one.repeat(2):
        assert draws_of(twice)[:7] == draws_of(one) and len(set(draws_of(twice))) == 14


def test_an_error_in_a_concat_names_its_own_file_and_record(tmp_path):
    first, second = (Pipeline.from_tfrecord(path) for path in numbered_records(tmp_path, [3, 3]))
    both = Pipeline.concat([first, second]).to_samples(ID).transform(failing_on(4))
    with pytest.raises(TFDataError, match=r"part1\.tfrecord, record 1, in SampleF"):
        ids(both.shuffle())


def test_concat_converts_in_shards_and_resumes(mixed, here):
    plan = mixed.shuffle().to_examples(ID)
    plan.write_tfrecord("whole/x", shards=5)
    with pytest.raises(Interrupted):
        plan.write_tfrecord("cut/x", shards=5, progress=interrupt_at(20), workers=0)
    assert plan.write_tfrecord("cut/x", shards=5, resume=True).resumed
    assert finished_output("cut") == finished_output("whole")
    assert ids(Pipeline.from_tfrecord("cut/x-*").to_samples(ID)) == ids(mixed.shuffle())


def test_each_pass_has_the_order_and_the_draws_of_an_epoch():
    plan = numbered(9, 9).shuffle().transform(DRAW)
    epochs = [list(plan.run(epoch=epoch)) for epoch in range(6)]
    for epoch in 0, 1:
        passes = list(plan.repeat(3).run(epoch=epoch))
        assert [s["id"] for s in passes] == [s["id"] for each in epochs[3 * epoch :][:3] for s in each]
    drawn = [s["draw"] for epoch in (0, 1) for s in plan.repeat().take(90).run(epoch=epoch)]
    assert len(set(drawn)) == 180


def test_an_endless_plan_is_refused_where_it_cannot_end(here):
    endless = numbered(3).repeat()
    for call, message in [
        (lambda: len(endless), "no end"),
        (lambda: endless.to_examples(ID).write_tfrecord("x"), "no end"),
        (lambda: ids(endless.repeat(2)), "never end"),
        (lambda: ids(Pipeline.concat([endless, numbered(1)])), "only the last"),
        (lambda: ids(numbered(500).repeat().filter(lambda sample: False)), "never end"),
        (lambda: ids(numbered(500).filter(lambda sample: False).repeat().batch(2)), "never end"),
        (lambda: ids(Pipeline.from_samples(iter([{"id": 1}])).repeat(2)), "once"),
        (lambda: ids(numbered(0).repeat()), "never end"),
        (lambda: ids(numbered(2).shard(0, 4).repeat().batch(2).take(5)), "this rank's"),
        (lambda: ids(numbered(10).batch(16, last_batch="drop").repeat()), "short batch"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()
    assert not visible_files(here)


def test_an_endless_plan_goes_on_after_a_pass_that_gives_nothing_by_chance():
    halved = numbered(16).flat_map(lambda sample, random: [sample] * random.integer(0, 1), random=True)
    batches = halved.batch(8, last_batch="drop")
    assert 0 in [sum(1 for _ in batches.run(epoch=epoch)) for epoch in range(8)]
    assert sum(1 for _ in batches.repeat().take(40)) == 40


def test_a_state_stays_small_and_nests():
    plan = Pipeline.concat([numbered(50).batch(3).unbatch(), numbered(50).flat_map(copies)])
    plan = plan.map_windows(reversed, 7).repeat().shuffle(20).batch(4)
    with plan.run(epoch=0) as run:
        states = [json.dumps(run.state()) for _ in itertools.islice(run, 300)]
    assert max(map(len, states)) < 600 and json.loads(states[-1])["version"] == 3
    assert check_resume(plan, limit=40) == 41


def test_map_takes_samples_examples_and_batches(tmp_path):
    examples = Pipeline.from_tfrecord(numbered_records(tmp_path, [3]))
    assert ids(examples.map(lambda example: {"id": -example.get_int64("id")})) == [0, -1, -2]
    assert ids(numbered(3).batch(2).map(lambda batch: {"id": batch["id"] * 2})) == [[0, 2], [4]]
    assert [type(each) for each in numbered(1).map(lambda sample: TFExample())] == [TFExample]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (lambda p: p.map(lambda sample: None), r"record 0, in map: .*None"),
        (lambda p: p.flat_map(lambda sample: sample), r"in flat_map: .*(list|yield)"),
        (lambda p: p.flat_map(lambda sample: [1]), r"in flat_map: .*int"),
        (lambda p: p.map_windows(lambda samples: None, 2), r"in map_windows: .*None"),
        (lambda p: p.map("id"), "map takes a function"),
        (lambda p: p.map_windows(list, 0), "size"),
        (lambda p: p.repeat(-1), "count"),
        (lambda p: p.skip(1.5), "count"),
        (lambda p: p.select(["id"]), "names of entries"),
        (lambda p: p.unbatch(), "batch"),
        (
            lambda p: p.batch(2).map(lambda batch: {**batch, "mean": 0.5}).unbatch(),
            "'mean' must have a value",
        ),
        (lambda p: p.flat_map(copies).shuffle(), "pass a buffer size"),
        (lambda p: p.shard(0, 2, even=True).flat_map(copies).batch(2), "even=False"),
        (lambda p: Pipeline.concat(p), "list of pipelines"),
    ],
)
def test_a_wrong_call_names_its_cause(plan, message):
    with pytest.raises(TFDataError, match=message):
        list(plan(numbered(4)))


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 3}, {"workers": 2, "processes": True}])
def test_flat_map_skips_all_that_a_failing_call_has_yielded(options):
    def some(sample):
        yield sample
        assert sample["id"] != 1
        yield sample

    assert ids(numbered(3).flat_map(some), on_error=(skip := Skip()), **options) == [0, 0, 2, 2]
    assert [(error.record, error.stage) for error in skip.errors] == [(1, "flat_map")]


def test_flat_map_converts_by_input_ranges_and_resumes(here):
    plan = numbered(25, 15).flat_map(copies).map(lambda sample: {"cls": sample["id"]})
    plan = plan.to_examples({"cls": "int64"})
    report = plan.write_tfrecord("whole/x", shards=5, workers=0)
    assert (report.read, report.written, report.filtered, report.records) == (40, 60, 10, [12] * 5)
    assert numbers_in(visible_files("whole")) == [10 * n + k for n in range(40) for k in range(n % 4)]
    with pytest.raises(Interrupted):
        plan.write_tfrecord("cut/x", shards=5, progress=interrupt_at(20), workers=0)
    assert plan.write_tfrecord("cut/x", shards=5, resume=True, workers=2, processes=True).resumed == 2
    assert finished_output("cut") == finished_output("whole")


def test_the_error_of_a_window_or_a_batch_cannot_be_skipped():
    for plan in numbered(4).map_windows(lambda _: 1 / 0, 2), numbered(4).batch(2).map(lambda _: 1 / 0):
        with pytest.raises(TFDataError, match="ZeroDivisionError"):
            ids(plan, on_error=Skip())


def test_unbatch_gives_back_each_row_with_its_origin_and_draws():
    rows = [{"t": "é", "x": np.full((n, 2), n, "f4"), "pic": np.ones((3 - n, n + 1), "u1")} for n in range(3)]
    plan = Pipeline.from_samples(rows)
    undone = plan.batch(2, pad="pic", last_batch="fill").map(dict).unbatch()
    for found, wanted in zip(undone, plan, strict=True):
        assert (repr(dict(found)), found.origin) == (repr(dict(wanted)), wanted.origin)
    assert draws_of(undone) == draws_of(plan)


def test_even_ranks_stay_even_through_a_function_of_batches():
    def rank(number):
        kept = numbered(11).shard(number, 3, even=True).filter(lambda sample: sample["id"] != 5)
        return list(kept.batch(3).map(dict).unbatch().batch(2))

    ranks = list(map(rank, range(3)))
    assert set(map(len, ranks)) == {2}
    assert real_ids(itertools.chain(*ranks)) == [n for n in range(11) if n != 5]


def test_what_is_not_selected_is_never_parsed(tmp_path):
    path = write(tmp_path / "x.tfrecord", framed(example_bytes(id=[1], text=[b"\xff"])))
    samples = Pipeline.from_tfrecord(path).to_samples({"id": "int64", "text": "text"})
    pq.write_table(pa.table({"id": [1], "odd": [{"nested": ["a"]}]}), tmp_path / "x.parquet")
    (tmp_path / "x.csv").write_text("id,image\n1,missing.jpg\n")
    rows = Pipeline.from_manifest(tmp_path / "x.csv", file_columns=["image"])
    for broken in samples, rows:
        with pytest.raises(TFDataError):
            list(broken)
    table = Pipeline.from_manifest(tmp_path / "x.parquet")
    for plan in samples.select("id"), samples.drop("text"), rows.select("id"), table.select("id"):
        assert [int(sample.pop("id")) for sample in plan if len(sample) == 1] == [1]
    assert plain(next(iter(samples.transform(Rename("n", "id")).select("n").batch(1)))) == {"n": [1]}


@pytest.mark.parametrize("stage", ["select", "drop"])
def test_a_name_that_no_record_has_is_reported(stage, tmp_path):
    examples = Pipeline.from_tfrecord(numbered_records(tmp_path, [3]))
    for plan in examples, examples.to_samples(ID), examples.to_samples(ID).batch(2):
        with pytest.warns(TFDataWarning, match=f"{stage}.*'lable'"):
            list(getattr(plan, stage)("id", "lable"))
    some = Pipeline.from_samples([{"a": 1}, {"a": 2, "b": 3}])
    assert list(getattr(some, stage)("b")) == ([{}, {"b": 3}] if stage == "select" else [{"a": 1}, {"a": 2}])


def test_explain_names_the_stage_that_forces_rows(capsys):
    lines = explained(numbered(3).transform(Rename("n", "id")).shuffle().select("n").batch(2), capsys)
    assert "cpu to_samples (column parser)" in lines and "rows" not in "".join(lines)
    lines = explained(numbered(3).transform(Rename("n", "id")).filter(bool).map(dict).batch(2), capsys)
    assert [line.split()[1] for line in lines if "forces rows" in line] == ["filter,"]


def test_explain_prints_the_tree(capsys):
    plan = Pipeline.concat([numbered(2).batch(2).unbatch(), numbered(1, 1).repeat(2)]).skip(1).batch(3)
    assert explained(plan, capsys) == [
        "reader pipeline 1 of a concat:",
        "reader read tfrecord(example): 1 input",
        "cpu to_samples (column parser)",
        "reader batch 2 (last batch: partial)",
        "cpu unbatch",
        "reader pipeline 2 of a concat:",
        "reader read tfrecord(example): 2 inputs",
        "reader repeat 2 times",
        "cpu to_samples (column parser) (2)",
        "reader skip 1",
        "reader batch 3 (last batch: partial)",
    ]


NESTED = {
    "two lists": lambda files: itertools.chain(*(Pipeline.from_samples([{"id": 0}] * 50) for _ in range(2))),
    "two files": lambda files: itertools.chain(*(Pipeline.from_tfrecord(f).to_samples(ID) for f in files)),
    "one plan twice": lambda files: itertools.chain(*[Pipeline.from_tfrecord(files[0]).to_samples(ID)] * 2),
    "epochs": lambda files: (s for epoch in range(4) for s in numbered(25).shuffle().run(epoch=epoch)),
    "new dicts": lambda files: ({"id": s["id"]} for _ in range(4) for s in numbered(25)),
    "cycled": lambda files: itertools.islice(itertools.cycle(numbered(10)), 100),
    "a list of one": lambda files: list(numbered(1)) * 100,
    "a repeat": lambda files: itertools.chain(numbered(25).repeat(2), numbered(25).repeat(2)),
}


@pytest.mark.parametrize("name", NESTED)
def test_the_records_of_chained_or_repeated_pipelines_draw_apart(name, tmp_path):
    files = numbered_records(tmp_path, [50, 50])
    drawn = draws_of(Pipeline.from_samples(NESTED[name](files)))
    assert len(set(drawn)) == len(drawn) == 100
    assert drawn == draws_of(Pipeline.from_samples(NESTED[name](files)), workers=0)
    assert len({sample["draw"] for sample in SampleTransformer(NESTED[name](files), DRAW)}) == 100


def test_a_shard_or_shuffle_after_a_pipe_runs_before_the_work_between_them():
    piped = numbered(20).pipe(iter)
    for order in (lambda p: p.shuffle(5)), (lambda p: p.shard(1, 3)):
        odd = ids(order(piped.filter(lambda sample: sample["id"] % 2)))
        assert odd == [n for n in ids(order(piped)) if n % 2]


COPIED = {
    "flat_map": lambda batches: batches.flat_map(lambda batch: [batch, dict(batch)]),
    "map_windows": lambda batches: batches.map_windows(lambda window: window + window, 2),
    "pipe": lambda batches: batches.pipe(lambda reader: (b.copy() for b in reader for _ in range(2))),
}


@pytest.mark.parametrize("name", COPIED)
def test_the_rows_of_copied_batches_draw_apart(name):
    drawn = draws_of(COPIED[name](numbered(10).batch(4)).unbatch())
    assert len(set(drawn)) == len(drawn) == 20


@pytest.mark.parametrize("name", ["flat_map", "map_windows"])
def test_a_batch_that_a_function_passed_on_cannot_be_skipped_but_its_rows_can(name):
    def unless_three(record):
        assert 3 not in np.ravel(record["id"])
        return record

    with pytest.raises(TFDataError, match="AssertionError"):
        list(COPIED[name](numbered(10).batch(4)).map(unless_three).run(on_error=Skip()))
    rows = numbered(5).batch(4).flat_map(lambda batch: [{"id": n} for n in batch["id"].tolist()])
    assert ids(rows.map(unless_three), on_error=Skip()) == [0, 1, 2, 4]


@pytest.mark.parametrize("others", [numbered(10), numbered(5).repeat(2), [{"id": 1}] * 10])
def test_records_that_a_pipe_brings_in_draw_apart_in_each_pass_and_branch(others):
    for piped in (
        numbered(10).pipe(lambda reader: itertools.chain(reader, others)),
        numbered(10).pipe(lambda _: itertools.chain(others, others)),
    ):
        for twice in piped.repeat(2), Pipeline.concat([piped, piped]):
            drawn = draws_of(twice)
            assert len(set(drawn)) == len(drawn) == 40


def test_concat_is_never_called_in_a_way_that_loses_a_pipeline():
    for call in (lambda: numbered(1).concat([numbered(2)])), (lambda: Pipeline.concat(None)):
        with pytest.raises(UsageError, match=r"Pipeline\.concat\(\[a, b\]\)"):
            call()


def test_concat_warns_of_labels_that_mean_different_things(tmp_path):
    for name in "a/cat", "b/dog":
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "1.jpg").write_bytes(b"1")
    with pytest.warns(TFDataWarning, match="label 0 is 'cat' in one of these pipelines and 'dog'"):
        Pipeline.concat([Pipeline.from_folder(tmp_path / name) for name in "ab"])


def test_what_keeps_a_conversion_from_resuming_is_named(here):
    with pytest.raises(UsageError, match="skip has to see"):
        numbered(5).skip(2).to_examples(ID).write_tfrecord("x", shards=2, resume=True)


@pytest.mark.parametrize(
    ("chain", "culprit"),
    [
        (lambda p: p.skip(2).map(dict), "map,"),
        (lambda p: p.map_windows(list, 2), "map_windows,"),
        (lambda p: p.batch(2).unbatch().map(dict), "map,"),
        (lambda p: p.filter(bool).skip(2).map(dict), "filter,"),
    ],
)
def test_explain_names_what_forces_rows_above_another_node(chain, culprit, capsys):
    lines = explained(chain(numbered(3)).batch(2), capsys)
    assert [line.split()[1] for line in lines if "forces rows" in line] == [culprit]
