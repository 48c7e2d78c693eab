import csv
import datetime
import decimal
import gzip
import io
import json
import os
import tracemalloc
import unicodedata
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.datasets import with_errors, write_files, zip_bytes
from tests.helpers import Pipe, write
from tfdata import (
    FeatureType,
    Field,
    ManifestReader,
    Pipeline,
    StorageError,
    TFDataError,
    TFDataWarning,
    TFRecordReader,
    UsageError,
)
from tfdata.formats.manifest import table
from tfdata.formats.manifest.dialect import Dialect

CLEAN = 'name,label,caption\na,007,"one, two"\nb c,2,"line\nbreak"\nd,,é\n'
SAMPLES = [
    {"name": "a", "label": "007", "caption": "one, two"},
    {"name": "b c", "label": "2", "caption": "line\nbreak"},
    {"name": "d", "caption": "é"},
]
HEADER, ROWS = CLEAN.split("\n", 1)


def read(text, name="m.csv", **options):
    return list(ManifestReader(write(name, text.encode() if isinstance(text, str) else text), **options))


def separated(separator):
    return CLEAN.replace(",", separator).replace(f"one{separator}", "one,")


AS_SAVED = {
    "clean, with 007, a blank cell and a quoted newline": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n").replace("line\r", "line"),
    "CR": CLEAN.replace("\n", "\r").replace("line\r", "line\n"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": separated(";"),
    "tabs": separated("\t"),
    "bars": separated("|"),
    "Excel's separator line": "sep=;\n" + separated(";"),
    "blank rows": f'\n{HEADER}\n\n  \n{ROWS},,\n"","",""\n\n',
    "a title": f"Export of May\n{CLEAN}",
    "a title and a gap": f"Export, May\n\n{CLEAN}",
    "a padded title": f"Export,,\nby,someone,\n,,\n{CLEAN}",
    "spaces in the header": f" name , label,caption \n{ROWS}",
    "another case in the header": f"NAME,Label,Caption\n{ROWS}",
    "spaces around cells": separated(" , "),
    "a separator at the end": CLEAN.replace("\n", ",\n").replace("line,", "line"),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_file_as_people_save_it_gives_the_clean_samples(name, here):
    assert read(AS_SAVED[name]) == SAMPLES
    assert [row.get("Label") for row in read(AS_SAVED[name], types={"Label": "int64"})] == [7, 2, None]


AMBIGUOUS = {
    "a.jpg,0\nb.jpg,1\n": r"row 1: \['a.jpg', '0'\] looks like data.*columns=",
    "caption\na cat, sitting\na dog, running\n": "row 1: this row has 1 names, but rows below have 2",
    "a,b;c\nx,y;z\n": "the separator could be any of ',', ';'",
    "My list\n\npath\na.jpg\nb.jpg\n": r"row 1: the header could be \['My list'\] or \['path'\]",
    "a,A,a\nx,y,z\n": "several columns are called 'a'",
    "a,b\n1,2\n1,2,3\n4,5\n": "row 3: expected 2 cells, found 3; a cell that holds ',' needs quotes",
    "a,b\n1,2\n\n1\n": "row 4: expected 2 cells, found 1",
    'a,b\n1,"open\n2,x\n': "row 2: the quote that opens cell 2 does not close",
    'a\tb\n1\t"open\n2\tshut"\n3\tx\n': "row 2: quotes join 2 lines that each look like a row.*quotes=False",
    "a,b\n1,é\n".encode("latin-1"): "row 2: this is not UTF-8 text",
    "a,b\n1,2\n".encode("utf-16"): "UTF-16 text; save it as UTF-8",
    "version https://git-lfs.github.com/spec/v1\n": "Git LFS pointer",
    "": "no rows",
}


@pytest.mark.parametrize(("text", "message"), AMBIGUOUS.items())
def test_an_ambiguous_file_gets_a_message_with_the_cause(text, message, here):
    with pytest.raises(TFDataError, match=rf"^m\.csv\b.*{message}"):
        read(text)


def test_options_settle_what_is_ambiguous(here):
    assert read("a.jpg,0\n", columns=["Path", "n"]) == [{"Path": "a.jpg", "n": "0"}]
    assert read("x\nid,2020\na,1\n", header_row=2) == [{"id": "a", "2020": "1"}]
    assert read("a,a\n1,2\n", header_row=1, columns=["a", "b"]) == [{"a": "1", "b": "2"}]
    assert read("a,b;c\nx,y;z\n", separator=";") == [{"a,b": "x,y", "c": "z"}]
    assert read('a\tb\n1\t"open\n2\tshut"\n', quotes=False) == [
        {"a": "1", "b": '"open'},
        {"a": "2", "b": 'shut"'},
    ]
    with pytest.raises(UsageError, match="no column 'lable'; the columns are 'name', 'label', 'caption'"):
        read(CLEAN, types={"lable": "int64"})
    with pytest.raises(UsageError, match="'file_column' is not among the options"):
        read(CLEAN, file_column="name")


def test_tables_that_only_look_odd(here):
    assert read(",x,X\n0,a,b\n") == [{"column_1": "0", "x": "a", "X": "b"}]
    assert read('a\tb\n1\t"Well," she said\n2\t5" wide\n') == [
        {"a": "1", "b": '"Well," she said'},
        {"a": "2", "b": '5" wide'},
    ]
    assert read("a;b\nx;1,5\ny;2,5\n") == [{"a": "x", "b": "1,5"}, {"a": "y", "b": "2,5"}]
    assert read("text\nonly\n") == [{"text": "only"}]
    assert read(f"a,b\n1,{'x' * 200_000}\n")[0]["b"] == "x" * 200_000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n-,kg\nx,1\ny,2\n", "row 2 has no numbers"),
        ("Export,May\npath,label\na.jpg,cat\nb.jpg,dog\n", "row 2 has no numbers or file names.*header_row"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "row 4 looks like a total"),
    ],
)
def test_rows_of_units_and_totals_are_pointed_out(text, message, here):
    with pytest.warns(TFDataWarning, match=message):
        assert len(read(text)) == 3


def test_a_bad_row_takes_no_other_with_it(here):
    write("m.csv", b'a,b\n1,"x\ny"\n2,"open\n3,z\nx,z\n5,z\n')
    samples, errors = with_errors(lambda skip: ManifestReader("m.csv", types={"a": "int64"}, on_error=skip))
    assert [sample["a"] for sample in samples] == [1, 3, 5]
    assert [(error.row, error.field) for error in errors] == [(4, None), (6, "a")]


@given(
    st.lists(st.tuples(*[st.text('ab ,;\t"\r\né', max_size=6)] * 3), max_size=8),
    st.sampled_from(",;"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    st.integers(1, 40),
)
def test_rows_read_as_the_csv_module_wrote_them(rows, separator, quoting, scanned):
    rows = [("k", *(cell if quoting == csv.QUOTE_ALL else cell.strip() for cell in row)) for row in rows]
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows([tuple("wxyz"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "_SCAN_BYTES", scanned)
        patch.setattr(table, "MAX_ROW_BYTES", 64)
        found = list(ManifestReader(io.BytesIO(text.getvalue().encode()), separator=separator, header_row=1))
    assert found == [{name: cell for name, cell in zip("wxyz", row) if cell} for row in rows]


def test_a_row_past_the_limit_is_refused(here, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROW_BYTES", 100)
    with pytest.raises(TFDataError, match="row 2: this row is over the limit"):
        read(f"a\n{'x' * 200}\n")


def test_declared_types(here):
    types = {
        "n": "int64",
        "x": "float32",
        "flag": "int64",
        "ids": "int64_list",
        "tags": "text_list",
        "grid": Field(FeatureType.BYTES, shape=(2, 1), dtype="float64"),
        "gap": Field(FeatureType.INT64, default=-1),
    }
    (row,) = read('n,x,flag,ids,tags,grid,gap\n-12.0,1e-1,TRUE,1 2,"[""a""]",0.1 0.2,\n', types=types)
    assert row.pop("ids").tolist() == [1, 2] and row.pop("grid").tolist() == [[0.1], [0.2]]
    assert row == {"n": -12, "x": float(np.float32(0.1)), "flag": 1, "tags": ["a"], "gap": -1}
    for cell, message in {
        "1,5": "decimal point",
        "1 000": "thousands",
        "n/a": "not a number",
        "1.5": "whole",
    }.items():
        with pytest.raises(TFDataError, match=f"row 2, field 'n'.*{message}"):
            read(f"n;m\n{cell};0\n", types={"n": "int64"})


MANIFESTS = {
    "m.csv": "path,label\nclips\\a b.wav,0\n\n./clips/gone.wav,1\n../up.wav,2\n",
    "m.tsv": "path\tlabel\nclips\\a b.wav\t0\n\n./clips/gone.wav\t1\n../up.wav\t2\n",
    "m.jsonl": '\n{"path": "clips\\\\a b.wav", "label": 0}\n\n{"path": "./clips/gone.wav"}\n'
    '{"path": "../up.wav", "label": 2}',
    "m.txt": "\nclips\\a b.wav 0\n\n./clips/gone.wav 1\n../up.wav\t2 \n",
}


@pytest.mark.parametrize("name", MANIFESTS)
@pytest.mark.parametrize("place", ["", "memory://"])
def test_paths_are_relative_to_the_manifest_and_a_missing_file_names_its_row(name, place, tmp_path):
    text = "\ufeff" + MANIFESTS[name].replace("\n", "\r\n")
    folder = write_files(
        f"{place}{tmp_path}", {f"set/{name}": text, "set/clips/a b.wav": b"a", "up.wav": b"up"}
    )
    options = {"file_columns": "path", "types": {"label": "int64"}}
    samples, (error,) = with_errors(
        lambda skip: ManifestReader(f"{folder}/set/{name}", on_error=skip, **options)
    )
    assert samples == [
        {"__key__": "clips/a b", "path": b"a", "label": 0},
        {"__key__": "../up", "path": b"up", "label": 2},
    ]
    assert (
        (error.row, error.field) == (4, "path") and error.file.endswith(name) and "gone.wav" in error.reason
    )


def test_roots_keys_and_entry_names(here):
    decomposed = unicodedata.normalize("NFD", "é.jpg")
    write_files("files", {decomposed: b"e"})
    write("files.zip", zip_bytes({f"files/{decomposed}": b"e"}))
    for root in ("files", "files.zip"):
        found = read("Id,Path\n07,é.jpg\n8,\n", root=root, file_columns={"image": "path"}, key_column="id")
        assert found == [
            {"__key__": "07", "image": b"e", "id": "07", "path": "é.jpg"},
            {"__key__": "8", "id": "8"},
        ]
    with pytest.raises(UsageError, match="would replace this column"):
        read("image,path\nx,y\n", file_columns={"image": "path"})


def test_cells_that_are_no_files_are_bad_records(here):
    os.mkfifo("pipe")
    write("m.csv", b"path\n.\npipe\na\0b\nreference://x\nsimplecache::memory://x\n" + b"x" * 5000)
    samples, errors = with_errors(lambda skip: ManifestReader("m.csv", file_columns="path", on_error=skip))
    assert not samples and [error.row for error in errors] == [2, 3, 4, 5, 6, 7]
    assert "nor the URL of a store" in errors[3].reason and "nor the URL of a store" in errors[4].reason


def test_a_list_loads_its_files_unasked(here):
    write_files(".", {"a 1.jpg": b"1", "b.wav": b"2"})
    assert read("a 1.jpg 5\n", "l.txt") == [{"__key__": "a 1", "image": b"1", "label": 5}]
    assert read("b.wav dog bark\n", "l") == [{"__key__": "b", "audio": b"2", "label": "dog bark"}]
    with pytest.raises(TFDataError, match=r"row 2, key 'b', field 'label': 'x' is not a number"):
        read("b.wav 1\nb.wav x\n", "l.txt")


def test_json_supplies_types_from_all_its_rows(here):
    rows = [
        {"n": 1, "x": 1, "id": "007", "ids": [], "on": True, "meta": {"a": [1]}, "gap": None},
        {"n": 2**63 - 1, "x": 0.5, "id": "", "ids": [1, 2], "on": False, "meta": "m", "gap": ["t"]},
    ]
    write("m.jsonl.gz", gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    Pipeline.from_manifest("m.jsonl.gz").write_tfrecord("out")
    first, second = TFRecordReader("out")
    assert (first.get_float("x"), first.get_bytes("id"), first.get_int64_list("ids")) == (1, b"007", [])
    assert (first.get_int64("on"), first.get_bytes("meta"), "gap" in first) == (1, b'{"a": [1]}', False)
    assert (second.get_int64("n"), second.get_bytes("id"), second.get_bytes("meta")) == (
        2**63 - 1,
        b"",
        b'"m"',
    )


def test_json_that_disagrees_with_itself(here):
    mixed = '{"n": 1}\n{"n": "007"}\n'
    with pytest.raises(
        UsageError, match=r"field 'n': this column holds whole numbers \(row 1\) and text \(row 2\)"
    ):
        read(mixed, "m.jsonl")
    assert read(mixed, "m.jsonl", types={"n": "text"}) == [{"n": "1"}, {"n": "007"}]
    write_files(".", {"a.jsonl": '{"n": 1}', "b.jsonl": '{"n": 1.5}', "c.jsonl": '{"n": "x"}'})
    assert [type(row["n"]) for row in ManifestReader("{a,b}.jsonl")] == [float, float]
    with pytest.raises(UsageError, match=r"c\.jsonl.*TEXT here, but INT64 before"):
        ManifestReader("{a,c}.jsonl")
    for text, message in {
        '[{"n": 1}]': "JSON array",
        '{"n": 1}\n{"n": ': "row 2",
        "{}\n" + "[" * 10**5: "row 2",
    }.items():
        with pytest.raises(TFDataError, match=message):
            read(text, "m.jsonl")


def test_a_manifest_may_come_through_a_pipe():
    assert list(ManifestReader(Pipe(CLEAN.encode()))) == SAMPLES


def test_parquet(here):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    count = 2500
    columns = {
        "n": pa.array(range(count), pa.int16()),
        "x": [0.5, None] * (count // 2),
        "kind": pa.array(["a", "b"] * (count // 2)).dictionary_encode(),
        "image": [{"bytes": b"\xff", "path": None}] * count,
        "tags": [["t"]] * count,
        "day": [datetime.date(2020, 1, 2)] * count,
        "price": [decimal.Decimal("1.10")] * count,
        "objects": [[{"id": 1}]] * count,
    }
    parquet.write_table(pa.table(columns), "m.data", row_group_size=1100)
    rows = Pipeline.from_manifest("m.data")
    found = list(rows)
    assert [row["n"] for row in found] == list(range(count))
    assert found[0]["x"] == 0.5
    assert found[-1] == {
        "n": count - 1,
        "kind": "b",
        "image/bytes": b"\xff",
        "tags": ["t"],
        "day": "2020-01-02",
        "price": "1.10",
        "objects": [{"id": 1}],
    }
    assert list(rows.shard(1, 3)) == found[833:1666]
    assert all(row == found[row["n"]] for row in rows.shuffle().take(200))
    with pytest.raises(TFDataError, match=r"cut\.parquet: not Parquet, or damaged"):
        read((here / "m.data").read_bytes()[:-9], "cut.parquet")


def test_a_row_costs_tens_of_bytes_however_long_it_is(here):
    write("m.csv", b"n,text\n" + b"".join(b"%d,%s\n" % (n, b"x" * 300) for n in range(20_000)))
    tracemalloc.start()
    try:
        rows = Pipeline.from_manifest("m.csv")
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(rows) == 20_000 and held < 40 * 20_000


def test_decimal_commas(here):
    text, types = (
        "n;x;xs\n1.000;1,5;0,5 2\n7;-1.234,25;3\n",
        {"n": "int64", "x": "float32", "xs": "float32_list"},
    )
    found = [(row["n"], row["x"], row["xs"].tolist()) for row in read(text, types=types, decimal=",")]
    assert found == [(1000, 1.5, [0.5, 2]), (7, -1234.25, [3])]
    assert read("n;xs\n1.000;1,5\n", types={"n": "int64"}, decimal=".")[0]["n"] == 1
    for name, kind in [("n", "int64"), ("x", "float32"), ("x", "float32_list")]:
        with pytest.raises(TFDataError, match=r'row 2.*decimal=","'):
            read(text, types={name: kind})
    with pytest.raises(TFDataError, match=r"'1\.5' has a decimal point"):
        read("n;x\na;1.5\n", types={"x": "float32"}, decimal=",")


def test_an_id_that_a_spreadsheet_has_rounded_is_refused(here):
    with pytest.raises(TFDataError, match=r"row 2.*lost digits"):
        read("id,x\n1.23457E+17,a\n", types={"id": "int64"})


@pytest.mark.parametrize("heading", ["path label\n", "# made in May\n# like a.jpg 0\n"])
def test_a_list_may_have_a_heading(heading, here):
    write_files(".", {"a.jpg": b"a"})
    assert read(f"{heading}a.jpg 4\n", "l.txt") == [{"__key__": "a", "image": b"a", "label": 4}]


def test_paths_typed_on_windows(here):
    write_files("photos", {"Cats/a.JPG": b"a"})
    text = "path\nC:\\Users\\me\\photos\\Cats\\a.JPG\n"
    assert read(text, file_columns="path", root="photos")[0]["path"] == b"a"
    with pytest.raises(TFDataError, match=r"row 2.*on a Windows drive.*--root"):
        read(text, file_columns="path")
    with pytest.raises(TFDataError, match=r"row 2.*Cats/a\.JPG' does: the letter case differs"):
        read("path\ncats\\a.jpg\n", file_columns="path", root="photos")


def test_a_manifest_or_its_archive_that_has_changed_is_refused(here):
    write("m.csv", b"path\na.jpg\n")
    write("z.zip", zip_bytes({"a.jpg": b"a"}))
    plain, loaded = (
        Pipeline.from_manifest("m.csv"),
        Pipeline.from_manifest("m.csv", file_columns="path", root="z.zip"),
    )
    write("z.zip", zip_bytes({"0.jpg": b"0", "a.jpg": b"a"}))
    with pytest.raises(StorageError, match=r"z\.zip.*has changed"):
        list(loaded)
    write("m.csv", b"path\nother.jpg\n")
    with pytest.raises(StorageError, match=r"m\.csv.*has changed"):
        list(plain)


CELLS = st.sampled_from(["1", "-07", "2.5", "1e3", "x", "", '"a,b"', '"a\nb"', '"3"']) | st.text(
    '1a" ,\t\n', max_size=3
)


@given(
    st.lists(st.tuples(CELLS, CELLS), max_size=3),
    st.sampled_from(",\t"),
    st.booleans(),
    st.sampled_from(["text", "int64", "float32"]),
)
def test_rows_read_in_bulk_are_those_read_one_by_one(rows, separator, quotes, kind):
    data = "".join(separator.join(row) + "\n" for row in [("a", "b"), *rows]).encode()

    def outcomes():
        options = {"separator": separator, "quotes": quotes, "header_row": 1, "types": {"b": kind}}
        with warnings.catch_warnings(action="ignore"):
            source = Pipeline.from_manifest(io.BytesIO(data), format="csv", **options)._source
        return list(map(repr, source.outcomes()))

    in_bulk = outcomes()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dialect, "tidy_cells", lambda *_: None)
        patch.setattr("tfdata.formats.manifest.cells.plain_column", lambda *_: None)
        assert in_bulk == outcomes()


def test_columns_written_in_bulk_hold_the_rows_values(here):
    rows = [(n * 10**15 - 7, n / 4, f"é{n}") for n in range(-10, 10)]
    write("m.csv", ("n,x,t\n" + "".join(f"{n},{x},{t}\n" for n, x, t in rows)).encode())
    Pipeline.from_manifest("m.csv", types={"n": "int64", "x": "float32"}).write_tfrecord("out")
    found = [(e.get_int64("n"), e.get_float("x"), e.get_bytes("t").decode()) for e in TFRecordReader("out")]
    assert found == rows
