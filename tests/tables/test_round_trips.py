"""Tables through TFRecord, Parquet and JSON Lines, and back."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.oracles import with_tensorflow
from tests.tables.arrow import assert_same, comparable, features, pa, payloads, tables
from tfdata import Field, Pipeline, TFDataError, TFRecordWriter, TFSequenceExample, infer_types
from tfdata.cli import run
from tfdata.transform import SamplesToTFExample

parquet = pytest.importorskip("pyarrow.parquet")


@settings(max_examples=150)
@given(table=tables(), shards=st.integers(1, 3))
def test_a_table_survives_tfrecord(either_way, table, shards):
    rows = Pipeline.from_table(table)
    assert_same(rows.to_arrow().read_all(), table)
    report = rows.write_tfrecord("out", shards=shards, overwrite=True)
    assert_same(Pipeline.from_tfrecord(report.paths).to_arrow().read_all(), table)
    assert payloads(report.paths) == [example.serialize() for example in SamplesToTFExample(rows)]


@settings(max_examples=100)
@given(tables().filter(lambda table: "view" not in str(table.schema)))
def test_a_table_keeps_its_types_from_one_format_to_another_also_through_a_function(table):
    parquet.write_table(table, "in.parquet")
    stored = parquet.read_table("in.parquet")
    rows = Pipeline.from_manifest("in.parquet")
    for plan in (rows, rows.filter(lambda _: True), rows.shuffle(1), Pipeline.from_table(stored).map(dict)):
        plan.write_parquet("out.parquet", overwrite=True)
        assert_same(parquet.read_table("out.parquet"), stored)
    rows.shuffle().write_parquet("out.parquet", overwrite=True)
    found, wanted = parquet.read_table("out.parquet").to_pylist(), stored.to_pylist()
    assert sorted(map(repr, found)) == sorted(map(repr, wanted))


def flat(value):
    """The leaves of a value as features hold them."""
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in flat(item)]
    return [] if value is None else [value.encode() if isinstance(value, str) else value]


PARSE_WITH_THE_SPEC = """
def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, tf.SparseTensor):
        value = tf.RaggedTensor.from_sparse(value)
    if isinstance(value, tf.RaggedTensor | tf.Tensor):
        return plain(value.to_list() if isinstance(value, tf.RaggedTensor) else value.numpy().tolist())
    if isinstance(value, list):
        return list(map(plain, value))
    return repr(value) if isinstance(value, float) else value

result = []
for path in arguments:
    exec(open(path + ".py").read(), printed := {})
    records = list(tf.data.TFRecordDataset(path, "GZIP" * path.endswith(".gz")).as_numpy_iterator())
    if "features" in printed:
        result.append(plain(tf.io.parse_example(records, printed["features"])))
    else:
        specs = printed["context_features"], printed["sequence_features"]
        context, steps, _ = tf.io.parse_sequence_example(records, *specs)
        result.append(plain(context | steps))
"""


def as_tensorflow_gives(value):
    if isinstance(value, list):
        return list(map(as_tensorflow_gives, value))
    return repr(value) if isinstance(value, float) else value.encode() if isinstance(value, str) else value


def parsed_by_tensorflow(cli, paths):
    for path in paths:
        Path(f"{path}.py").write_text(cli("schema", path).out)
    return with_tensorflow(PARSE_WITH_THE_SPEC, *paths)


def test_tensorflow_parses_any_table_with_the_spec_that_schema_prints(cli):
    drawn = []

    @settings(max_examples=40)
    @given(tables())
    def draw(table):
        drawn.append(table)

    draw()
    nested = {"grid": [[[1, 2], [], [3]], [], None], "boxes": [[{"at": [0.5, 1.0], "is": "cat"}], [], None]}
    boxes = pa.list_(pa.struct([("at", pa.list_(pa.float32(), 2)), ("is", pa.string())]))
    drawn.append(pa.table(nested, pa.schema([("grid", pa.list_(pa.list_(pa.int64()))), ("boxes", boxes)])))
    paths = [f"table{number}" for number in range(len(drawn))]
    for path, table in zip(paths, drawn):
        Pipeline.from_table(table).write_tfrecord(path)
    *others, last = parsed_by_tensorflow(cli, paths)
    assert last == {
        "grid": [[[1, 2], [], [3]], [], []],
        "boxes/at": [[["0.5", "1.0"]], [], []],
        "boxes/is": [[b"cat"], [], []],
    }
    compared = 0
    for table, parsed in zip(drawn, others):
        for name, column in zip(table.column_names, table.columns):
            if not any(
                word in str(column.type) for word in ("struct", "map", "time", "date", "dur", "decim")
            ):
                compared += 1
                wanted = [as_tensorflow_gives(flat(row)) for row in column.to_pylist()]
                assert list(map(flat, parsed[name])) == list(map(flat, wanted)), column.type
    assert compared > 20


def test_the_printed_types_read_the_file(cli):
    columns = {"n": np.arange(3, dtype="int8"), 'a "b"\n': np.ones((3, 2, 2), "float32")}
    Pipeline.from_table(columns).write_tfrecord("out")
    exec(json.loads(cli("schema", "out", "--json").out)["python"], printed := {})
    (batch,) = Pipeline.from_tfrecord("out").to_samples(printed["types"]).batch(3)
    for name, column in columns.items():
        np.testing.assert_array_equal(batch[name], column, strict=True)
    compile(cli("schema", "out").out, "printed", "exec")


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_every_public_file_survives(public_data, cli, either_way, format):
    paths = sorted((public_data / "tfrecord").iterdir())
    for path in paths:
        cli("convert", path, "-o", f"{path.name}.{format}")
        cli("convert", f"{path.name}.{format}", "-o", f"{path.name}.back")
        assert features(f"{path.name}.back") == features(path), path.name
        cli("diff", path, f"{path.name}.{format}")
    assert len(paths) >= 6


def test_tensorflow_parses_the_public_files_with_the_printed_spec(public_data, cli):
    paths = [shutil.copy(path, ".") for path in sorted((public_data / "tfrecord").iterdir())]
    for path, parsed in zip(paths, parsed_by_tensorflow(cli, paths)):
        first = features(path)[0]
        for name, stored in first.items():
            values = [step[1] for step in stored] if isinstance(stored, list) else stored[1]
            assert flat(parsed[name][0])[: len(flat(values))] == flat(as_tensorflow_gives(flat(values)))


KINDS = {
    "int64": st.integers(-(2**63), 2**63 - 1),
    "float": st.floats(width=32),
    "bytes": st.binary(max_size=9),
}


@st.composite
def sequences(draw):
    """Each name has one kind, and is a feature or a feature list throughout."""
    forms = st.tuples(st.sampled_from(list(KINDS)), st.booleans())
    named = draw(st.dictionaries(st.sampled_from(["a", "B", "é/x"]), forms, min_size=1))
    examples = [TFSequenceExample() for _ in range(draw(st.integers(1, 6)))]
    for name, (kind, has_steps) in named.items():
        lists = st.lists(KINDS[kind], min_size=draw(st.integers(0, 1)), max_size=draw(st.integers(1, 3)))
        # A kind can be told only of a feature that has a value somewhere.
        values = [[[draw(KINDS[kind])]] if has_steps else [draw(KINDS[kind])]]
        values += [
            draw(st.none() | (st.lists(lists, max_size=3) if has_steps else lists)) for _ in examples[1:]
        ]
        for example, value in zip(examples, values):
            if value is not None:
                getattr(example, f"add_{kind}_{'steps' if has_steps else 'list'}")(name, value)
    return examples


@given(examples=sequences(), format=st.sampled_from(["parquet", "jsonl"]))
def test_any_examples_survive_in_the_file_alone(either_way, examples, format):
    with TFRecordWriter("in", overwrite=True) as writer:
        writer.write_all(examples)
    assert run(["convert", "in", "-o", f"table.{format}", "--overwrite"]) == 0
    assert (
        run(["convert", shutil.copy(f"table.{format}", f"copy.{format}"), "-o", "back", "--overwrite"]) == 0
    )
    assert features("back") == features("in")


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_arrays_json_and_lists_that_are_always_empty_survive(cli, format):
    types = {
        "raw": Field("bytes", dtype="uint16", shape=(None, 2)),
        "tensor": Field("bytes", encoding="tensor"),
        "points": Field("float32", shape=(2, None)),
        "none": "int64_list",
    }
    samples = [
        {"raw": np.ones((n, 2), "uint16"), "tensor": np.eye(n), "points": np.ones((2, n)), "none": []}
        | {"npy": np.arange(n, dtype="int8"), "json": {"n": n} if n else [None]}
        for n in range(3)
    ]
    Pipeline.from_samples(samples).to_examples(types).write_tfrecord("in")
    cli("convert", "in", "-o", f"table.{format}")
    cli("convert", f"table.{format}", "-o", "back")
    assert payloads("back") == payloads("in")
    for found, wanted in zip(Pipeline.from_tfrecord("in").to_samples("auto"), samples, strict=True):
        assert found["json"] == wanted["json"]
        for name in ("raw", "tensor", "npy"):
            np.testing.assert_array_equal(found[name], wanted[name], strict=True)


def test_json_lines_are_strict_json_with_the_values_of_the_table(cli):
    rows = [
        {"id": 2**63 + 1, "x": 0.1 + 0.2, "ok": True, "meta": {"a": 1, "tags": ["t"]}, "grid": [[1], []]},
        {"id": None, "x": 123456789.0, "ok": False, "meta": None, "grid": []},
    ]
    schema = pa.Table.from_pylist([row | {"id": 0} for row in rows]).schema.set(
        0, pa.field("id", pa.uint64())
    )
    parquet.write_table(table := pa.Table.from_pylist(rows, schema), "in.parquet")
    cli("convert", "in.parquet", "-o", "out.jsonl")
    Pipeline.from_table(table).write_jsonl("direct.jsonl")
    for name in ("out.jsonl", "direct.jsonl"):
        assert list(map(json.loads, Path(name).read_text().splitlines())) == rows
    cli("convert", "out.jsonl", "-o", "back.parquet", "--select", "x,ok,meta,grid")
    assert parquet.read_table("back.parquet").to_pylist() == table.drop_columns("id").to_pylist()
    odd = [{"x": float("nan"), "y": np.float32(0.1), "data": b"\xff"}]
    Pipeline.from_samples(odd).write_jsonl("odd.jsonl")
    assert json.loads(Path("odd.jsonl").read_text(), parse_constant=pytest.fail)["y"] == 0.1
    assert comparable(Pipeline.from_manifest("odd.jsonl").to_arrow().read_all().to_pylist()) == [
        {"x": "NaN", "y": 0.1, "data": b"\xff"}
    ]


def test_a_line_that_could_not_be_read_back_is_refused():
    with pytest.raises(TFDataError, match=r"record 0, field 'large'.*over 16 MiB"):
        Pipeline.from_samples([{"small": 1, "large": bytes(13 << 20)}]).write_jsonl("out.jsonl")


def test_types_and_classes_follow_a_resharding_and_a_rename(cli, testdata):
    cli("convert", testdata / "shapes", "-o", "first", "--shards", 2)
    cli("convert", "first", "-o", "second", "--shards", 3)
    cli("convert", "second", "-o", "third", "--rename", "picture=image")
    assert infer_types("second") == {
        "__key__": Field("text"),
        "image": Field("bytes"),
        "label": Field("int64"),
    }
    stored = json.loads(Path(".tfdata/third/manifest.json").read_text())
    assert stored["types"]["picture"] == {"type": "bytes"}
    assert Pipeline.from_tfrecord("third").classes == {0: "circle", 1: "square", 2: "triangle"}
    Pipeline.from_folder(testdata / "shapes").map(lambda s: s | {"label": 2 - s["label"]}).write_tfrecord(
        "other"
    )
    assert Pipeline.from_tfrecord("other").classes == {}


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_keys_that_are_no_text_or_are_absent_survive(cli, format):
    Pipeline.from_samples([{"__key__": b"\xff", "n": b"1"}, {"n": b"2"}]).write_tfrecord("in")
    cli("convert", "in", "-o", f"table.{format}")
    cli("convert", f"table.{format}", "-o", "back")
    assert payloads("back") == payloads("in")
