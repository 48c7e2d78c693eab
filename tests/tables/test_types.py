"""Stored and scanned types, one kind for each feature, tensors and sequences."""

import datetime
import json
import random
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tfrecord import example_pb2

from tests.helpers import example_bytes, framed, write
from tests.oracles import with_tensorflow
from tests.tables.arrow import features, payloads
from tfdata import (
    Field,
    Pipeline,
    Skip,
    TFDataError,
    TFDataWarning,
    TFRecordWriter,
    TFSequenceExample,
    UsageError,
    infer_types,
)
from tfdata.selection import ByExampleF, ByPrefix
from tfdata.transform import ExampleSelections, Rename, SamplesToTFExample
from tfdata.transform.encoding import ExampleEncoder


def test_a_scan_looks_at_every_record(either_way):
    usual = example_bytes(one=[1], some=[1.5], text=["é".encode()], data=[b"a"], rare=[7])
    last = example_bytes(one=[2], some=[1.5, 2.5], text=[b""], data=[b"\xff"], late=[b"a", b"b"])
    write("in", framed(*[usual] * 50, b"no Example", last))
    assert infer_types("in") == {
        "one": Field("int64"),
        "some": Field("float32_list"),
        "text": Field("text"),
        "data": Field("bytes"),
        "rare": Field("int64", default=None),
        "late": Field("text_list", default=None),
    }
    # Every rank has the types of the whole.
    first = Pipeline.from_tfrecord("in").take(1).to_samples("auto")[0]
    assert (first["some"].tolist(), first["late"]) == ([1.5], None)
    table = Pipeline.from_tfrecord("in").to_arrow(on_error=(skip := Skip())).read_all()
    assert (len(table), skip.count, table["rare"].null_count) == (51, 1, 1)


TEXTS = st.text(max_size=3).map(str.encode)
NEARLY_TEXT = st.sampled_from(
    [b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe0\x9f\xbf", b"\xc3", b"\x80"]
)


@settings(max_examples=150)
@given(st.lists(st.lists(TEXTS | NEARLY_TEXT | st.binary(max_size=4), max_size=2), min_size=1, max_size=3))
def test_the_kernel_takes_for_text_what_python_does(monkeypatch, lists):
    monkeypatch.setattr("tfdata.formats.tfrecord.survey.WORTH_COMPILING", 0)
    write("in", framed(*[example_bytes(x=[b"a"])] * 20, *(example_bytes(x=[b"a", *each]) for each in lists)))
    is_text = all(value.decode(errors="ignore").encode() == value for each in lists for value in each)
    assert infer_types("in")["x"].type.is_text == is_text


def test_the_kernels_scan_agrees_with_protobufs_on_damaged_records(monkeypatch):
    draws, good = random.Random(0), example_bytes(a=[1, 300], b=[0.5], c=["é".encode()])
    for _ in range(300):
        damaged = bytearray(good)
        damaged[draws.randrange(len(good))] = draws.randrange(256)
        write("in", framed(*[good] * 17, bytes(damaged[: draws.choice([None, None, 20])])))
        found = []
        for threshold in (0, 2**60):
            monkeypatch.setattr("tfdata.formats.tfrecord.survey.WORTH_COMPILING", threshold)
            try:
                found.append(infer_types("in"))
            except UsageError as error:
                found.append(str(error))
        assert found[0] == found[1]


def test_a_feature_of_two_kinds_names_its_record_unless_it_is_dropped(either_way):
    write("in", framed(*[example_bytes(n=[1], odd=[1])] * 30, example_bytes(n=[2], odd=[b"x"])))
    with pytest.raises(UsageError, match=r"in, record 30, field 'odd'.*bytes_list and int64_list"):
        infer_types("in")
    assert Pipeline.from_tfrecord("in").drop("odd").to_arrow().read_all().column_names == ["n"]
    with pytest.warns(TFDataWarning, match="'odd' is bytes_list in some records and int64_list in others"):
        Pipeline.from_tfrecord("in").write_tfrecord("copy")


def test_the_writer_stores_shapes_dtypes_and_encodings_and_no_scan_is_needed(either_way, monkeypatch):
    types = {
        "box": Field("float32", shape=(None, 4)),
        "small": Field("int64", dtype="uint8"),
        "ascii": "bytes",
    }
    samples = [
        {
            "box": np.ones((n, 4)),
            "small": n,
            "ascii": b"a",
            "text": "é",
            "npy": np.ones((n, 2), "int8"),
            "json": {},
        }
        | ({"rare": b""} if n == 9 else {})
        for n in range(10)
    ]
    Pipeline.from_samples(samples).to_examples(types).write_tfrecord("planned", shards=3)
    with TFRecordWriter("plain") as writer:
        writer.write_all(SamplesToTFExample(samples, types))
    monkeypatch.delattr("tfdata.formats.tfrecord.survey.Survey")
    for output in ("planned", "plain"):
        assert infer_types(output) == {
            "box": types["box"],
            "small": types["small"],
            "ascii": Field("bytes"),
            "text": Field("text"),
            "npy": Field("bytes", shape=(None, 2), dtype="int8", encoding="npy"),
            "json": Field("bytes", encoding="json"),
            "rare": Field("bytes", default=None),
        }


def test_the_types_of_a_replaced_file_or_of_a_first_version_manifest_come_from_a_scan():
    Pipeline.from_samples([{"x": b"a"}]).write_tfrecord("out")
    assert infer_types("out") == {"x": Field("bytes")}
    manifest = json.loads((path := Path(".tfdata/out/manifest.json")).read_text())
    path.write_text(
        json.dumps({n: v for n, v in manifest.items() if n not in ("types", "classes")} | {"version": 1})
    )
    assert infer_types("out") == {"x": Field("text")}
    path.write_text(json.dumps(manifest))
    write("out", framed(example_bytes(x=[1, 2, 300])))
    with pytest.warns(TFDataWarning, match="the manifest lists"):
        assert infer_types("out") == {"x": Field("int64_list")}


def test_auto_follows_what_comes_before_it():
    Pipeline.from_samples([{"a": 1, "b": "x"}]).to_examples({"a": "int64"}).write_tfrecord("out")

    def doubled(example):
        example.add_int64_list("a", [2, 2])
        return example

    records = Pipeline.from_tfrecord("out")
    assert list(records.transform(Rename("c", "a")).drop("b").to_samples("auto")) == [{"c": 1}]
    assert records.map(doubled).to_samples("auto")[0]["a"].tolist() == [2, 2]
    both = Pipeline.concat([records, records.drop("b")]).to_samples("auto")
    assert list(both) == [{"a": 1, "b": "x"}, {"a": 1, "b": None}]
    with pytest.raises(UsageError, match="samples already"):
        records.to_samples().to_samples("auto")


def written_in_every_way(rows):
    def plans():
        return (Pipeline.from_samples(each).to_examples(infer=True) for each in (rows, iter(rows)))

    for workers, shards in [(0, None), (2, len(rows))]:
        for plan in plans():
            yield features(plan.write_tfrecord("out", workers=workers, shards=shards, overwrite=True).paths)
    with TFRecordWriter("plain", shard_size=1, overwrite=True) as writer:
        assert writer.write_all(SamplesToTFExample(rows, infer=True)) == len(rows)
    yield features(writer.paths)


def test_pandas_rows_with_nulls_have_one_kind_for_each_feature():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(
        {
            "text": [None, "b", None],
            "n": pd.array([None, 2, 3], "Int64"),
            "x": [np.nan, 0.5, 1.0],
            "when": pd.to_datetime([None, "2024-01-02", None]),
            "mixed": pd.Series([1, 2.5, None], dtype=object),
            "list": [[], [1, 2], np.nan],
            "floats": [np.nan, [0.5], []],
            "tags": [[], ["a"], None],
        }
    )
    wanted = [
        {"x": ("float_list", ["NaN"]), "mixed": ("float_list", [1.0]), "list": ("int64_list", [])}
        | {"tags": ("bytes_list", [b"[]"])},
        {"text": ("bytes_list", [b"b"]), "n": ("int64_list", [2]), "x": ("float_list", [0.5])}
        | {"when": ("bytes_list", [b"2024-01-02 00:00:00"]), "mixed": ("float_list", [2.5])}
        | {
            "list": ("int64_list", [1, 2]),
            "floats": ("float_list", [0.5]),
            "tags": ("bytes_list", [b'["a"]']),
        },
        {"n": ("int64_list", [3]), "x": ("float_list", [1.0]), "floats": ("float_list", [])},
    ]
    for rows in (frame.to_dict("records"), [row._asdict() for row in frame.itertuples(index=False)]):
        assert list(written_in_every_way(rows)) == [wanted] * 5
    back = Pipeline.from_tfrecord("plain").to_arrow().read_all()
    assert (back["list"].to_pylist(), back["tags"].to_pylist()) == ([[], [1, 2], None], [[], ["a"], None])


def test_a_value_of_another_kind_is_an_error_that_a_declared_type_mends(monkeypatch):
    monkeypatch.setattr("tfdata.formats.settling.SETTLING_RECORDS", 1)
    for last, kind in [("many", "text"), (0.5, "float32")]:
        rows = Pipeline.from_samples([{"n": 1}] * 600 + [{"n": last}])
        with pytest.raises(UsageError, match=r"record 600, field 'n'.*declare its type"):
            rows.to_examples(infer=True).write_tfrecord("out")
        assert not Path("out").exists()
        rows.to_examples({"n": kind}, infer=True).write_tfrecord(kind)


NUMBERS = st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 200)
CASES = [
    ("int64", NUMBERS | st.booleans() | st.sampled_from([b"7", 2.0])),
    ("int64", NUMBERS),
    ("float32", st.floats(-1e38, 1e38) | st.just(float("nan"))),
    ("float32", NUMBERS),
    ("int64_list", st.lists(NUMBERS, max_size=40)),
    ("int64_list", st.lists(st.integers(0, 255), max_size=200).map(lambda each: np.array(each, "uint8"))),
    ("float32_list", st.lists(st.floats(width=32), max_size=40)),
    (Field("float32", shape=(None, 2)), st.integers(0, 3).map(lambda n: np.ones((n, 2)) / 3)),
    (Field("int64", dtype="int8"), st.integers(-128, 128)),
    ("bytes", st.binary(max_size=300)),
    ("text", st.text() | st.sampled_from([b"a", b"\xff", float("nan")])),
    ("bytes_list", st.lists(st.binary(max_size=130), max_size=3)),
    ("text_list", st.lists(st.text(max_size=5), max_size=3)),
    (Field("bytes", encoding="json"), st.lists(st.integers(), max_size=2)),
    (None, st.text()),
    (None, st.integers() | st.just(datetime.date(2024, 1, 2))),
]


@settings(max_examples=250)
@given(data=st.data())
def test_the_column_serialiser_writes_the_bytes_and_errors_of_one_record_at_a_time(either_way, data):
    names = st.sampled_from(["", "a", "B", "é", "n" * 130])
    cases = data.draw(st.dictionaries(names, st.sampled_from(CASES), min_size=1, max_size=3))
    columns = {
        name: values | st.none() if data.draw(st.booleans()) else values
        for name, (_, values) in cases.items()
    }
    samples = [{}, *data.draw(st.lists(st.fixed_dictionaries(columns), min_size=9, max_size=12))]
    types, in_bulk, singly = {name: kind for name, (kind, _) in cases.items() if kind}, Skip(), Skip()
    plan = Pipeline.from_samples(samples).to_examples(types)
    plan.write_tfrecord("out", workers=0, on_error=in_bulk, overwrite=True)
    examples = [each.serialize() for each in SamplesToTFExample(samples, types, on_error=singly)]
    assert Path("out").read_bytes() == framed(*examples)
    assert [(e.record, e.field) for e in in_bulk.errors] == [(e.record, e.field) for e in singly.errors]


UNDECLARED = {
    "ints": lambda n: [n, -(2**63), 2**63 - 1][: 1 + n % 3],
    "floats": lambda n: [n / 3, float("nan"), float("inf")][: 1 + n % 3],
    "words": lambda n: ["é"] * (1 + n % 3),
    **{
        f"{dtype} {shape}": lambda n, dtype=dtype, shape=shape: np.full(shape, n / 3).astype(dtype)
        for dtype in ("bool", "uint8", ">i4", "uint64", "float16", "float64", "complex64", "U2")
        for shape in ((1,), (3,), (2, 3), (0,), (2, 0))
    },
}


@pytest.mark.parametrize("infer", [True, False])
@pytest.mark.parametrize("value", UNDECLARED.values(), ids=UNDECLARED)
def test_undeclared_lists_and_arrays_are_written_as_columns(either_way, value, infer, monkeypatch):
    # Or a pause of the machine would make the next chunks too small for columns.
    monkeypatch.setattr("tfdata.runtime.chunking._CHUNK_SECONDS", 3600)
    samples = [{"x": None if n == 5 else value(n)} for n in range(20)]
    with TFRecordWriter("singly") as writer:
        writer.write_all(SamplesToTFExample(samples, infer=infer))
    with mock.patch.object(
        ExampleEncoder, "__call__", autospec=True, side_effect=ExampleEncoder.__call__
    ) as one:
        Pipeline.from_samples(samples).to_examples(infer=infer).write_tfrecord("in_bulk", workers=0)
    assert one.call_count == 1  # The first record comes alone.
    assert Path("in_bulk").read_bytes() == Path("singly").read_bytes()
    assert infer_types("in_bulk") == infer_types("singly")


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl", "in.parquet"])
def test_tables_reach_the_kernel_as_columns(either_way, cli, monkeypatch, name):
    rows = [{"n": n, "x": n / 4 if n % 3 else None, "text": f"é{n}"} for n in range(100)]
    Pipeline.from_samples(rows).write_jsonl("rows.jsonl")
    cli("convert", "rows.jsonl", "-o", name)
    monkeypatch.delattr("tfdata.core.samples.Samples.rows")
    monkeypatch.delattr("tfdata.transform.encoding.ExampleEncoder.__call__")
    report = Pipeline.from_manifest(name, types={"n": "int64", "x": "float32"}).write_tfrecord(
        "out", index=True
    )
    assert report.missing == {"x": 34}
    wanted = [
        example_bytes(n=[r["n"]], text=[r["text"].encode()], **({"x": [r["x"]]} if r["x"] else {}))
        for r in rows
    ]
    assert list(map(example_pb2.Example.FromString, payloads("out"))) == list(
        map(example_pb2.Example.FromString, wanted)
    )
    cli("verify", "out")


ARRAYS = """[
    *(np.arange(6).reshape(2, 3).astype(each) for each in "?bBhHiIlLefdFD"),
    np.float32(0.5), np.zeros((0, 3), "int32"), np.array([[b"a\\0", b""]], object),
]"""


def test_tensors_are_those_of_tensorflow():
    arrays = eval(ARRAYS)
    theirs = with_tensorflow(
        f"import numpy as np\nresult = [tf.io.serialize_tensor(a).numpy() for a in {ARRAYS}]"
    )
    types = {"x": Field("bytes", encoding="tensor")}
    ours = SamplesToTFExample([{"x": array} for array in arrays], types)
    assert [example.get_bytes("x") for example in ours] == theirs
    write("in", framed(*(example_bytes(x=[data]) for data in theirs)))
    for sample, array in zip(Pipeline.from_tfrecord("in").to_samples(types), arrays, strict=True):
        np.testing.assert_array_equal(sample["x"], array, strict=True)
    for bad in (b"\xff", theirs[0][:-1], b"\x08\x01\x12\x08\x12\x06\x08\xff\xff\xff\xff\x7f"):
        write("in", framed(example_bytes(x=[bad])))
        with pytest.raises(TFDataError, match=r"field 'x'.*not valid tensor"):
            list(Pipeline.from_tfrecord("in").to_samples(types))


def test_steps_are_feature_lists_both_ways():
    types = {
        "ids": Field("int64", steps=True),
        "points": Field("float32", shape=(2,), steps=True),
        "runs": Field("int64_list", steps=True),
        "words": Field("text", steps=True),
    }
    samples = [
        {"ids": [1, 2], "points": np.ones((2, 2)), "runs": [[1], [2]], "words": ["a"], "name": "first"},
        {"ids": [], "points": np.ones((0, 2)), "runs": [[], [3, 4]], "words": [], "name": "second"},
    ]
    Pipeline.from_samples(samples).to_examples(types).write_tfrecord("out")
    assert features("out")[0] == {
        "name": ("bytes_list", [b"first"]),
        "ids": [("int64_list", [1]), ("int64_list", [2])],
        "points": [("float_list", [1.0, 1.0])] * 2,
        "runs": [("int64_list", [1]), ("int64_list", [2])],
        "words": [("bytes_list", [b"a"])],
    }
    assert infer_types("out") == types | {"name": Field("text")}
    first, second = Pipeline.from_tfrecord("out").to_samples(types)
    assert (first["ids"].tolist(), second["points"].shape, first["words"]) == ([1, 2], (0, 2), ["a"])
    assert [run.tolist() for run in second["runs"]] == [[], [3, 4]]
    (batch,) = Pipeline.from_tfrecord("out").to_samples("auto").select("points").batch(2)
    assert (batch["points"].shape, batch["points__length"].tolist()) == ((2, 2, 2), [2, 0])
    sequences = Pipeline.from_tfrecord("out", record_type="sequence")
    for number, plan in enumerate([sequences.to_samples(), sequences.to_samples("auto")]):
        plan.to_examples().write_tfrecord(f"copy{number}")
        assert features(f"copy{number}")[0] == features("out")[0]
        assert payloads(f"copy{number}") == payloads("out")
    with pytest.raises(TFDataError, match=r"field 'name'.*steps=True, but stored as a plain feature"):
        list(sequences.to_samples({"name": Field("text", steps=True)}))


def test_selections_and_renames_cover_feature_lists(cli):
    sequence = TFSequenceExample()
    sequence.add_int64("n", 1)
    sequence.add_int64_steps("a", [[1]])
    sequence.add_float_steps("b", [[0.5]])
    write("in", framed(sequence.serialize()))
    cli("convert", "in", "-o", "out", "--rename", "c=a", "--select", "c")
    assert features("out") == [{"c": [("int64_list", [1])]}]
    for selection, names in [
        (ByPrefix("b"), {"b"}),
        (ByExampleF(list), {"n", "a", "b"}),
        (ByExampleF(lambda _: ["a"]), {"a"}),
    ]:
        plan = Pipeline.from_tfrecord("in", record_type="sequence").transform(ExampleSelections(selection))
        assert set(features(plan.write_tfrecord("out", overwrite=True).paths)[0]) == names
