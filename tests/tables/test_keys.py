"""`unique` and `join`."""

import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import example_bytes, framed, write, write_tar
from tests.tables.arrow import features, pa
from tfdata import Pipeline, Skip, TFDataError, TFDataWarning, UsageError
from tfdata.extend import check_resume

pd = pytest.importorskip("pandas")


def source(form, name, rows):
    """The same rows, from each kind of source."""
    table = Pipeline.from_table(pa.Table.from_pylist(rows))
    if form in ("table", "list"):
        return table if form == "table" else Pipeline.from_samples(rows)
    getattr(table, f"write_{form}")(name, shards=2, overwrite=True)
    return (
        Pipeline.from_tfrecord(name).to_samples("auto")
        if form == "tfrecord"
        else Pipeline.from_manifest(name)
    )


def without_nulls(rows):
    return [{name: value for name, value in row.items() if not pd.isna(value)} for row in rows]


FORMS = ["table", "list", "tfrecord", "parquet", "jsonl"]


@pytest.mark.parametrize("seed", range(25))
def test_a_join_gives_what_pandas_does(either_way, seed):
    draws = random.Random(seed)
    left = [{"id": draws.randrange(30), "n": n} for n in range(draws.randint(2, 40))]
    right = [{"id": n, "tag": draws.choice([f"t{n}", None])} for n in draws.sample(range(30), 15)]
    how = draws.choice(["inner", "left"])
    joined = source(FORMS[seed % 5], "left", left).join(source(FORMS[seed // 5], "right", right), "id", how)
    wanted = without_nulls(pd.DataFrame(left).merge(pd.DataFrame(right), how, "id").to_dict("records"))
    unmatched = sum(row["id"] not in {each["id"] for each in right} for row in left)
    for workers in (0, 3):
        with joined.run(workers=workers) as run:
            assert without_nulls(run) == wanted
            assert run.notes["records had no match in a join"] == unmatched
    assert without_nulls(joined.to_arrow().read_all().to_pylist()) == wanted
    assert joined.write_tfrecord("out", shards=3).written == len(wanted)
    check_resume(joined.shuffle().select("id", "n").batch(4))


def test_keys_match_across_types_and_a_null_matches_nothing():
    write_tar("in.tar", [("7.txt", b"a"), ("8.txt", b"b"), ("09.txt", b"c")])
    labels = Pipeline.from_table(
        {"__key__": np.array([8.0, 7.0, 9.0, np.nan, np.nan]), "label": np.arange(5)}
    )
    assert [(s.key, s["label"]) for s in Pipeline.from_tar("in.tar").join(labels)] == [("7", 1), ("8", 0)]
    pairs = Pipeline.from_samples([{"a": 1, "b": "x"}, {"a": 1, "b": None}, {"a": "1x", "b": ""}])
    other = Pipeline.from_samples([{"a": "1", "b": b"x", "c": 1}, {"a": 1, "b": None, "c": 2}])
    assert [row.get("c") for row in pairs.join(other, ["a", "b"], "left")] == [1, None, None]


def test_examples_join_on_either_side_and_keep_their_types():
    write("examples", framed(example_bytes(id=[1], x=[0.5]), example_bytes(id=[2], x=[1.5])))
    examples, rows = (
        Pipeline.from_tfrecord("examples"),
        Pipeline.from_table({"id": np.array([2]), "n": np.array([9])}),
    )
    wanted = [{"id": ("int64_list", [2]), "x": ("float_list", [1.5]), "n": ("int64_list", [9])}]
    for joined in (
        examples.join(rows, "id"),
        rows.join(examples, "id"),
        examples.join(rows.to_examples(), "id"),
    ):
        assert features(joined.write_tfrecord("out", overwrite=True).paths) == wanted
        assert joined.to_arrow().read_all().to_pylist() == [{"id": 2, "x": 1.5, "n": 9}]


def test_what_a_join_refuses():
    rows = Pipeline.from_samples([{"id": 1, "n": 0}, {"id": 2, "n": 0}])
    write("twice.csv", b"id,tag\n1,a\n2,b\n1,c\n")
    twice = Pipeline.from_manifest("twice.csv")
    with pytest.raises(UsageError, match=r"twice.csv, record 2, field 'id'.*'1' is also the key of record 0"):
        list(rows.join(twice, "id").run(on_error=Skip()))
    assert [row["tag"] for row in rows.join(twice.unique("id"), "id")] == ["a", "b"]
    assert [row["tag"] for row in rows.join(twice.filter(lambda row: row["tag"] != "a"), "id")] == ["c", "b"]
    for other, on, message in [
        (rows, "id", "field 'n'.*both sides"),
        (twice, "__key__", "field '__key__'.*missing"),
        (twice.unique("id").flat_map(lambda row: [row]), "id", "write them to a file"),
        (twice.repeat(), "id", "no end"),
    ]:
        with pytest.raises(TFDataError, match=message):
            list(rows.join(other, on).run(on_error=Skip()))
    with pytest.raises(UsageError, match="input is also the output"):
        rows.join(twice.unique("id"), "id").write_jsonl("twice.csv", overwrite=True)


def test_a_bad_record_of_the_other_side_is_that_of_its_partner():
    write("other.csv", b"id,n\n1,1\n2,many\n3,bad too\n")
    other = Pipeline.from_manifest("other.csv", types={"n": "int64"})
    joined = Pipeline.from_table({"id": np.arange(3)}).join(other, "id")
    assert list(joined.run(on_error=(skip := Skip()))) == [{"id": 1, "n": 1}]
    assert [(error.file, error.row, error.field) for error in skip.errors] == [("other.csv", 3, "n")]


def test_a_state_and_a_conversion_notice_another_other_side():
    def joined():
        return Pipeline.from_samples([{"id": 1}, {"id": 2}]).join(Pipeline.from_manifest("other.csv"), "id")

    write("other.csv", b"id,tag\n1,a\n2,b\n")
    with joined().run() as run:
        state = run.state()
    joined().write_tfrecord("out", shards=2)
    assert joined().write_tfrecord("out", shards=2, resume=True).resumed == 2
    assert len(list(joined().run(state=state, processes=True, workers=1))) == 2
    Path("other.csv").write_bytes(b"id,tag\n1,c\n2,d\n")
    with pytest.raises(UsageError, match="another plan"):
        joined().run(state=state)
    with pytest.raises(UsageError, match="cannot resume"):
        joined().write_tfrecord("out", shards=2, resume=True)


@pytest.mark.parametrize("form", FORMS)
def test_unique_gives_what_pandas_does(either_way, form):
    draws = random.Random(0)
    rows = [{"a": draws.randrange(300), "b": draws.choice("xyz"), "n": n} for n in range(3000)]
    frame, plan = pd.DataFrame(rows), source(form, "in", rows)
    for by, subset in [("a", "a"), (["a", "b"], ["a", "b"]), (lambda row: (row["b"], row["a"]), ["a", "b"])]:
        wanted = frame.drop_duplicates(subset)["n"].tolist()
        for workers in (0, 3):
            assert [row["n"] for row in plan.unique(by).run(workers=workers)] == wanted
        report = plan.unique(by).write_tfrecord("out", overwrite=True, shard_size=9000)
        assert (report.written, report.notes) == (len(wanted), {"duplicates left out": 3000 - len(wanted)})
    check_resume(plan.take(40).shuffle().unique("b").repeat(2).batch(2))


def test_unique_tells_apart_what_differs():
    distinct = [
        1,
        "1",
        1.5,
        b"",
        [],
        ["a", "b"],
        ["ab"],
        ["a", ["b", "c"]],
        np.eye(2),
        np.eye(2).ravel(),
        {"a": 1},
    ]
    repeats = [1.0, True, b"1", np.int8(1), ("a", "b"), np.eye(2)]
    rows = [{"x": value, "n": n} for n, value in enumerate([*distinct, None, None, *repeats])]
    assert [row["n"] for row in Pipeline.from_samples(rows).unique("x")] == list(range(len(distinct) + 2))
    with pytest.raises(TFDataError, match=r"record 1.*in unique.*cannot serve as a key"):
        list(Pipeline.from_samples([{"x": 1}, {"x": object()}]).unique("x"))
    with pytest.raises(TFDataError, match=r"field 'y'.*missing"):
        list(Pipeline.from_samples(rows).unique("y"))
    with pytest.raises(UsageError, match="never end"):
        list(Pipeline.from_samples(rows[:3]).repeat().unique("n"))


def test_a_key_costs_tens_of_bytes():
    keys = Pipeline.from_table({"id": np.arange(200_000), "data": np.zeros((200_000, 100), "uint8")})
    for plan in (keys.select("id").unique("id"), keys.select("id").take(1).join(keys, "id")):
        tracemalloc.start()
        try:
            for _ in plan.batch(1000).run(workers=0):
                pass
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < 70 * 200_000


def test_keys_are_not_rounded_whatever_the_output():
    rows = [{"id": 20_000_000.0 + n / 2, "n": n} for n in range(4)]
    other = Pipeline.from_table({"id": np.array([20_000_000, 20_000_001]), "tag": np.array(["a", "b"])})
    for form in ("parquet", "jsonl"):
        plan = source(form, form, rows)
        assert len(list(plan.unique("id"))) == 4
        assert [(row["n"], row["tag"]) for row in plan.join(other, "id")] == [(0, "a"), (2, "b")]
        assert [row["n"] for row in other.join(plan, "id")] == [0, 2]


def test_an_absent_feature_is_a_null_key_and_one_that_no_record_has_is_reported():
    write("in", framed(example_bytes(id=[1]), example_bytes(n=[1]), example_bytes(id=[1]), example_bytes()))
    examples = Pipeline.from_tfrecord("in")
    assert len(list(examples.unique("id"))) == 3
    assert len(list(examples.join(Pipeline.from_table({"id": np.array([1])}), "id"))) == 2
    with pytest.warns(TFDataWarning, match="unique names 'di'"):
        list(examples.unique("di"))
    with pytest.raises(UsageError, match="no record of the other side"):
        list(examples.join(examples, "di"))
