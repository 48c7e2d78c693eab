"""Tables as files: folders and text as sources, the sinks' promises, and the commands."""

import csv
import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.datasets import write_files
from tests.helpers import example_bytes, framed, visible_files, write
from tests.tables.arrow import features, pa
from tfdata import ManifestReader, Pipeline, Skip, StorageError, TFDataError, TFDataWarning, UsageError

parquet = pytest.importorskip("pyarrow.parquet")

ROWS = [{"n": n, "text": f"r{n}" * (n % 7), "kind": "ab"[n % 2]} for n in range(3000)]


def numbers():
    table = pa.Table.from_pylist(ROWS)
    return Pipeline.from_table(table.set_column(2, "kind", table["kind"].dictionary_encode()))


def read(format, paths):
    if format == "parquet":
        return [row for path in paths for row in parquet.read_table(path).to_pylist()]
    return [json.loads(line) for path in paths for line in Path(path).read_text().splitlines()]


def test_a_hive_folder_gives_the_rows_of_pyarrows_dataset_reader(cli):
    table = pa.table(
        {"x": [1, 2, 3, 4], "year": [2023, 2024, 2024, None], "place": ["a b/c", "007", None, "é"]}
    )
    parquet.write_to_dataset(table, "run=1", ["year", "place"])
    write_files(
        "run=1", {"_SUCCESS": b"", ".part.crc": b"x", "README.md": b"x", "_temporary/0/part.parquet": b""}
    )
    wanted = [{n: v for n, v in row.items() if v is not None} for row in table.to_pylist()]
    for paths in ("run=1", "run=1/", "run=1/year*/*/*.parquet"):
        assert sorted(Pipeline.from_manifest(paths), key=lambda row: row["x"]) == wanted
    assert ManifestReader("run=1", types={"year": "text"}).read()["year"] == "2023"
    parquet.write_to_dataset(pa.table({"x": [1, 2], "zip": ["007", "7"]}), "zips", ["zip"])
    assert [row["zip"] for row in ManifestReader("zips")] == ["007", "7"]
    cli("convert", "run=1", "-o", "out.parquet", "--shuffle")
    assert parquet.read_table("out.parquet").sort_by("x") == table
    write_files("run=1", {"_delta_log/0.json": b"{}"})
    assert "Delta Lake" in cli("head", "run=1", status=2).err


def test_files_whose_schemas_differ_are_unified_and_markers_are_left_out(cli):
    os.mkdir("t")
    parquet.write_table(pa.table({"n": pa.array([1], pa.int8()), "x": [1], "late": [None]}), "t/a.parquet")
    parquet.write_table(pa.table({"n": [2**40], "x": [0.1], "late": [[1]], "new": ["b"]}), "t/b.parquet")
    write("t/_SUCCESS", b"")
    cli("convert", "t/*", "-o", "out.parquet")
    assert parquet.read_table("out.parquet").to_pydict() == {
        "n": [1, 2**40],
        "x": [1.0, 0.1],
        "late": [None, [1]],
        "new": [None, "b"],
    }


def test_the_command_line_flattens_a_list_of_images(cli):
    images = [[{"bytes": b"\xff", "path": None}] * 2, []]
    parquet.write_table(pa.table({"images": images, "turns": [[{"role": "user"}], []]}), "in.parquet")
    cli("convert", "in.parquet", "-o", "out")
    assert features("out")[0] == {
        "images/bytes": ("bytes_list", [b"\xff"] * 2),
        "turns": ("bytes_list", [b'[{"role": "user"}]']),
    }
    assert Pipeline.from_tfrecord("out").to_arrow().read_all() == parquet.read_table("in.parquet")


@pytest.mark.parametrize(
    "lines",
    [
        ["One line."],
        ["Call me Ishmael.", "Some years ago, never mind how long.", "  indented "],
        ["Yes, he said", "No, she said"],
        ['"Quoted," he said.', "[laughs] Well."],
        ["[Chapter 1]", "cat", "dog"],
    ],
)
def test_a_txt_has_a_record_on_each_line(lines):
    write("in.txt", ("\ufeff" + "\r\n\r\n".join(lines)).encode())
    with ManifestReader("in.txt") as reader:
        assert [row["text"] for row in reader] == lines
        assert reader.notes["blank lines left out"] == len(lines) - 1


@pytest.mark.parametrize(
    "text", ["name,tag\na,b\n", "name\ttag\na\tb\n", "A title\n\nname;tag\na;b\n", "name, tag\na, 1\n"]
)
def test_a_txt_that_is_a_table_stays_one(text):
    write("in.txt", text.encode())
    assert list(ManifestReader("in.txt").read()) == ["name", "tag"]
    assert ManifestReader("in.txt", format="lines").read() == {"text": text.splitlines()[0]}


def test_a_json_array_is_a_source(cli):
    rows = [{"n": n, "text": "é]},\n", "tags": [n] * n} for n in range(5)]
    write("in.json", json.dumps(rows, indent=2, ensure_ascii=False).encode())
    write("in.json.gz", gzip.compress(json.dumps(rows).encode()))
    for name in ("in.json", "in.json.gz"):
        cli("convert", name, "-o", "out.jsonl", "--overwrite")
        assert read("jsonl", ["out.jsonl"]) == rows
    assert sorted(row["n"] for row in Pipeline.from_manifest("in.json").shuffle()) == list(range(5))
    write("in.json", b'[{"n": 1}, 2]')
    assert "row 2" in cli("head", "in.json", status=1).err
    write("in.json", b'[{"n": 1}, {"n"')
    assert "in.json, offset 15: not valid JSON" in cli("head", "in.json", status=1).err


def test_a_column_that_is_not_selected_cannot_fail(cli):
    rows = [{"n": n, "mixed": "a" if n else 1, "large": 1e300} for n in range(20)]
    write("in.jsonl", "\n".join(map(json.dumps, rows)).encode())
    assert "field 'mixed'" in cli("convert", "in.jsonl", "-o", "out", status=2).err
    halves = "--split", "a=.5,b=.5", "--split-by", "n"
    cli("convert", "in.jsonl", "-o", "out", "--rename", "m=n", "--select", "m", *halves)
    assert (
        len(features(["out-a", "out-b"]))
        == 20
        == len(list(Pipeline.from_manifest("in.jsonl").drop("mixed", "large")))
    )
    cli("convert", "in.jsonl", "-o", "out.csv", "--select", "n")
    assert Path("out.csv").read_text().split() == ["n", *map(str, range(20))]


def test_a_selection_after_a_split_leaves_files_unread(testdata):
    splits = Pipeline.from_folder(testdata / "shapes").split({"a": 0.5, "b": 0.5})
    assert sum(len(list(split.select("label"))) for split in splits.values()) == 12


def test_rows_with_few_names_in_common_take_no_square_of_memory():
    write("in.jsonl", "".join(f'{{"c{n}": {n}}}\n' for n in range(6000)).encode())
    assert [row[f"c{n}"] for n, row in enumerate(Pipeline.from_manifest("in.jsonl"))] == list(range(6000))


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_the_bytes_do_not_depend_on_the_workers(format, monkeypatch):
    monkeypatch.setattr("tfdata.sinks.parquet.ROW_GROUP_BYTES", 9000)
    outputs = []
    for plan, options in [
        (numbers(), {"workers": 0}),
        (numbers().map(dict), {"workers": 3}),
        (numbers().map(dict), {"workers": 1, "processes": True}),
        (numbers().unique("n"), {}),
    ]:
        report = getattr(plan, f"write_{format}")("out", shards=3, overwrite=True, **options)
        assert read(format, report.paths) == ROWS and report.records == [1000] * 3
        outputs.append([Path(path).read_bytes() for path in report.paths])
    assert outputs == outputs[:1] * 4
    assert format != "parquet" or parquet.read_metadata(report.paths[0]).num_row_groups > 1


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_an_interrupted_conversion_leaves_whole_files_and_resumes(format, monkeypatch, cli):
    monkeypatch.setattr("tfdata.formats.settling.SETTLING_RECORDS", 100)

    def work(row):
        if row["n"] == 2500 and not os.path.exists("mended"):
            raise ValueError("not yet")
        return row | {"late": 0.5 if row["n"] < 1000 else 1}

    write_it = getattr(numbers().map(work), f"write_{format}")
    with pytest.raises(TFDataError, match="not yet"):
        write_it("out/data", shards=3)
    assert read(format, [f"out/{name}" for name in visible_files("out")])[-1]["n"] == 1999
    assert "missing" in cli("head", "out", status=1).err
    write("mended", b"")
    report = write_it("out/data", shards=3, resume=True)
    assert report.resumed == 2 and [row["n"] for row in read(format, report.paths)] == list(range(3000))
    assert format != "parquet" or len({parquet.read_schema(path) for path in report.paths}) == 1
    cli("verify", "out/data")
    with pytest.raises(StorageError, match="exists"):
        write_it("out/data", shards=3)


def test_empty_shards_and_outputs_have_the_columns():
    report = Pipeline.from_samples([{"n": 1}]).map(dict).write_parquet("few", shards=3)
    assert [parquet.read_table(path).to_pydict() for path in report.paths] == [
        {"n": []},
        {"n": []},
        {"n": [1]},
    ]
    assert numbers().filter(lambda _: False).to_arrow().read_all().column_names == list(ROWS[0])


def test_values_settle_the_columns_and_a_late_misfit_says_what_to_declare(monkeypatch):
    monkeypatch.setattr("tfdata.formats.settling.SETTLING_RECORDS", 10)
    rows = [{"n": 1, "none": None}] * 700 + [{"n": 0.5, "none": [], "late": "a"}, {"none": [np.float32(1)]}]
    table = Pipeline.from_samples(rows).to_arrow().read_all()
    assert table.schema.types == [pa.float64(), pa.list_(pa.float32()), pa.string()]
    late = Pipeline.from_samples(rows).map(dict)
    with pytest.raises(UsageError, match=r"record 700, field 'n'.*types="):
        late.write_parquet("out")
    late.write_parquet("out", types={"n": "float32", "none": "float32_list", "late": "text"})
    assert parquet.read_table("out").to_pylist() == table.to_pylist()
    with pytest.raises(UsageError, match=r"record 1, field 'n'.*string, but earlier ones are int64"):
        Pipeline.from_samples([{"n": 1}, {"n": "a"}]).to_arrow().read_all()


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_a_value_that_no_table_holds_is_a_bad_record(format):
    rows = Pipeline.from_samples([{"x": "a"}, {"x": object()}, {"x": "\udcff"}, {"x": "b"}])
    report = getattr(rows, f"write_{format}")("out", on_error=Skip())
    assert read(format, report.paths) == [{"x": "a"}, {"x": "b"}]
    assert [(error.record, error.field) for error in report.errors] == [(1, "x"), (2, "x")]


def test_text_in_a_csv_stays_text(cli):
    formulas = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", " =1", '=HYPERLINK("a","b")']
    others = ["-5", "+1.5e3", "a=b", 'two\nlines, "quoted"']
    rows = [{"=name": text, "n": -1, "list": [0.1], "ok": True} for text in formulas + others]
    Pipeline.from_samples(rows).write_jsonl("in.jsonl")
    for name, separator in [("out.csv", ","), ("out.tsv", "\t")]:
        assert "7 cells that look like formulas" in cli("convert", "in.jsonl", "-o", name).err
        with open(name, newline="") as file:
            header, *cells = csv.reader(file, delimiter=separator)
        assert header == ["'=name", "n", "list", "ok"]
        assert cells == [[text, "-1", "[0.1]", "true"] for text in ["'" + each for each in formulas] + others]


def test_bytes_that_are_no_text_do_not_go_into_a_csv(cli, testdata):
    tar = testdata / "shapes.tar"
    assert "record 0, key '000', field 'jpg'" in cli("convert", tar, "-o", "out.csv", status=1).err
    cli("convert", tar, "-o", "out.csv.gz", "--select", "__key__,cls", "--type", "cls=int64", "--shards", 2)
    assert gzip.decompress(Path("out.csv.gz-00001-of-00002").read_bytes()).startswith(b"__key__,cls\r\n012,")
    assert "24 records" in cli("inspect", "out.csv.gz").out


@pytest.mark.parametrize(
    "name", ["out.avro", "out.JSON", "out.npz", "out.arrow.gz", "out.xlsx", "out.jsonl.zst"]
)
def test_the_ending_of_another_format_is_refused(cli, testdata, name):
    assert "does not write" in cli("convert", testdata / "shapes.tar", "-o", name, status=2).err
    assert not os.listdir()


def test_to_limit_splits_and_prefixes(cli, testdata):
    cli("convert", testdata / "shapes.tar", "-o", "v1.2/data.v1", "--limit", 7, "--shards", 2)
    for source in ("v1.2", "v1.2/data.v1"):
        cli("convert", source, "-o", "table", "--to", "parquet", "--compression", "zstd", "--overwrite")
        assert parquet.read_table("table")["__key__"].to_pylist() == [f"00{n}" for n in range(7)]
    cli("convert", "table", "-o", "part.jsonl", "--split", "a=0.5,b=0.5")
    assert len(read("jsonl", ["part-a.jsonl", "part-b.jsonl"])) == 7
    assert "jpg" in cli("convert", "v1.2", "-o", "x.parquet", "--dry-run").out
    os.remove("v1.2/data.v1-00001-of-00002")
    assert "missing" in cli("inspect", "v1.2/data.v1", status=1).err


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_through_pipes(format):
    def piped(data, *flags):
        command = [sys.executable, "-m", "tfdata", "convert", "-", "-o", "-", *flags]
        return subprocess.run(command, input=data, capture_output=True, check=True).stdout

    records = framed(example_bytes(n=[1]), example_bytes(n=[2]))
    assert piped(piped(records, "--to", format)) == records


def test_diff(cli):
    rows = [{"n": n, "x": [0.5] * 20, "data": b"\xff" * 40} for n in range(6)]

    def written(name, rows, **options):
        types = {"x": "float32_list", "data": "bytes"}
        Pipeline.from_samples(rows).to_examples(types, infer=True).write_tfrecord(
            name, overwrite=True, **options
        )
        return name

    def differences(rows, *flags):
        return cli("diff", "a", written("b", rows), *flags, status=1).out

    assert (
        "the same: 6" in cli("diff", written("a", rows, shards=4), written("b", rows, compression="gzip")).out
    )
    assert (
        "6 in A, 5 in B" in (said := differences(rows[:5]))
        and "only in A: a-00003-of-00004, record 1" in said
    )
    assert "type of 'n': int64 in A, float32 in B" in differences(
        [row | {"n": float(row["n"])} for row in rows]
    )
    changed = [*rows[:3], rows[3] | {"x": [0.5] * 19 + [1.0], "data": b"\xff" * 39 + b"\0"}, *rows[4:]]
    assert "b, record 3" in (said := differences(changed)) and "value 19" in said and "byte 39" in said
    assert json.loads(differences(changed, "--json"))["first"][0]["b"]["features"]["x"][-1] == 1.0
    assert "another order" in differences(rows[::-1])
    cli("diff", "a", "b", "--any-order")
    assert differences([rows[0], *rows[:-1]][::-1], "--any-order").count("only in") == 2
    parquet.write_table(pa.table({"x": [0.1, float("nan")]}), "a.parquet")
    parquet.write_table(pa.table({"x": [0.1 + 1e-12, float("nan")]}), "b.parquet")
    assert "1 differs" in cli("diff", "a.parquet", "b.parquet", status=1).out


def test_a_folder_names_the_files_that_it_leaves_out():
    write_files(
        "t", {"licenses.csv": b"n\n1\n", "classes-2024.csv": b"n\n2\n", "LICENSE": b"", "classes-t.txt": b"a"}
    )
    assert len(Pipeline.from_manifest("t")) == 2
    write("t/more.json", b'[{"n": 3}]')
    with pytest.warns(TFDataWarning, match="'more.json' left out"):
        Pipeline.from_manifest("t")


def test_files_may_differ_in_their_units_and_their_categories(cli):
    os.mkdir("t")
    for name, unit in [("a", "ms"), ("b", "us")]:
        kinds = pa.array([f"{name}{n}" for n in range(100)]).cast(pa.dictionary(pa.int8(), pa.string()))
        ones = {
            "when": pa.array([1] * 100, pa.timestamp(unit)),
            "long": pa.array([1] * 100, pa.duration(unit)),
        }
        parquet.write_table(pa.table({"kind": kinds, **ones}), f"t/{name}.parquet")
    assert "field 'long'" in cli("convert", "t", "-o", "out.parquet", status=2).err
    cli("convert", "t", "-o", "out.parquet", "--select", "kind,when")
    table = parquet.read_table("out.parquet")
    assert len(set(table["kind"].to_pylist())) == 200 and table["when"].type == pa.timestamp("us")
    assert table["when"].cast(pa.int64()).to_pylist() == [1000] * 100 + [1] * 100


def test_large_numbers_in_json_lines_are_kept_or_refused():
    Pipeline.from_table({"id": np.array([2**63], "uint64")}).write_jsonl("ids.jsonl")
    assert pa.table(Pipeline.from_manifest("ids.jsonl")).to_pylist() == [{"id": 2**63}]
    write("mixed.jsonl", b'{"x": 9007199254740993}\n{"x": 1.5}\n')
    with pytest.raises(TFDataError, match="row 1, field 'x'"):
        Pipeline.from_manifest("mixed.jsonl").write_parquet("out")


@pytest.mark.parametrize(
    "text", ["id,what did you think of it\n1,good\n", "id\tno.\n1\t2\n", "name, city\nann, rome\n"]
)
def test_an_odd_header_does_not_make_a_table_prose(text):
    write("in.txt", text.encode())
    assert len(ManifestReader("in.txt").read()) == 2


def test_keys_of_several_kinds_are_all_text():
    write("in.jsonl", b'{"__key__": 7}\n{"__key__": "a"}\n')
    assert [row.key for row in ManifestReader("in.jsonl")] == ["7", "a"]
