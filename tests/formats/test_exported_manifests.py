"""Manifests as other tools export them: printed lists, ids for paths, no header, and joined files."""

import csv
import io
import json
import os
import re
import shlex
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from tests.datasets import with_errors, write_files, zip_bytes
from tests.helpers import write
from tfdata import FeatureType, Field, ManifestReader, Pipeline, TFDataError, TFDataWarning, TFRecordReader
from tfdata.formats.root import root_of
from tfdata.storage.inputs import input_file


def read(text, name="m.csv", **options):
    return list(ManifestReader(write(name, text.encode()), **options))


def cell_as(kind, cell):
    csv.writer(text := io.StringIO()).writerows([("n", "x"), ("a", cell)])
    return read(text.getvalue(), types={"x": kind})[0]["x"]


ARRAYS = [
    np.array([3, 10, -7]),
    np.arange(200),
    np.array([2**63 - 1, 0]),
    np.array([], np.int64),
    np.array([True, False]),
    np.array([[1, 20], [3, 4]], np.int16),
    np.array([1.0, 0.5], np.float32),
    np.array([1e-5, 1e9, np.nan, -np.inf]),
    np.arange(24.0).reshape(2, 3, 4) / 4,
]


@pytest.mark.parametrize(
    "printed",
    [str, repr, lambda a: str(list(a)), lambda a: str(tuple(a)), lambda a: str(a.tolist())],
    ids=["str", "repr", "list", "tuple", "tolist"],
)
def test_an_array_reads_back_however_it_was_printed(printed, here):
    for array in ARRAYS:
        kind, dtype = ("float32_list", "f4") if array.dtype.kind == "f" else ("int64_list", "i8")
        np.testing.assert_array_equal(cell_as(kind, printed(array)), array.astype(dtype).ravel())
    shaped = Field(FeatureType.BYTES, shape=(2, 3, 4), dtype="float64")
    np.testing.assert_array_equal(cell_as(shaped, printed(ARRAYS[-1])), ARRAYS[-1])
    for words in (["a", "b"], ["it's", 'a "b"', "c, d]", "\\\n\t\x00é", "...", ""] * 9, []):
        assert cell_as("text_list", printed(np.array(words, object))) == words
    assert cell_as("text_list", printed(np.array(["a b", "c"]))) == ["a b", "c"]
    assert cell_as("bytes_list", printed(np.array([b"\xff", b"c"]))) == [b"\xff", b"c"]


def test_lists_that_pandas_and_datasets_write(here):
    pandas, datasets = pytest.importorskip("pandas"), pytest.importorskip("datasets")
    columns = {
        "ids": [list(range(90)), []],
        "scores": [[1.0, 1e-5], [0.25]],
        "words": [["it's", "a b"] * 20, ["c"]],
        "boxes": [[[1, 2], [3, 4]], [[5, 6]]],
    }
    pandas.DataFrame(columns).to_csv("pandas.tsv", sep="\t", index=False)
    datasets.Dataset.from_dict(columns).to_csv("datasets.csv")
    boxes = Field(FeatureType.INT64_LIST, shape=(None, 2))
    types = {"ids": "int64_list", "scores": "float32_list", "words": "text_list", "boxes": boxes}
    columns["scores"][0][1] = float(np.float32(1e-5))
    for name in ("pandas.tsv", "datasets.csv"):
        rows = list(ManifestReader(name, types=types))
        assert {each: [np.asarray(row[each]).tolist() for row in rows] for each in columns} == columns


@pytest.mark.parametrize(
    "cell",
    ["{1,2}", "WrappedArray(1, 2)", "c(1, 2)", "[1.0,2.0]", "tensor([1., 2.], device='cuda:0')", "[1, 2,]"],
)
def test_lists_of_databases_spark_r_and_torch(cell, here):
    assert cell_as("int64_list", cell).tolist() == [1, 2]


def test_single_values_stay_single(here):
    assert cell_as("float32", repr(np.float32(1.5))) == 1.5
    for text in ("(laughs)", "(it's late)", "(1)", "{name}", "list(s) of things"):
        assert cell_as("text_list", text) == [text]


@pytest.mark.parametrize(
    ("kind", "cell", "message"),
    [
        ("int64_list", str(np.arange(2000)), "in place of items, which are lost.*tolist"),
        ("float32_list", repr(np.ones((50, 50))), "in place of items"),
        ("text_list", str(np.array(["a"] * 2000)), "in place of items"),
        ("text_list", repr(np.array(["a"] * 2000)), "in place of items"),
        ("int64_list", "[1, 2, … 9]", "in place of items"),
        ("int64_list", "[1 2", "does not close"),
        ("int64_list", "[1] [2]", "follows its end"),
        ("int64_list", "[1,,2]", "an item is missing"),
        ("int64_list", "[1, None]", "holds a null"),
        ("text_list", "['a', nan]", "holds a null"),
        ("float32_list", "[1,5 2,5]", "some only a space"),
        ("float32_list", "(3,[0],[1.0])", "no tuple of like items"),
        ("int64", "(5)", "not a number"),
        ("text_list", "[a, b c]", "no quotes.*as JSON"),
        ("int64_list", "[print(1)]", "'print' is not a number"),
        ("int64_list", "[" * 5000 + "1 2", "nested over"),
    ],
    ids=lambda value: value[:20],
)
def test_a_list_that_has_lost_items_or_is_unclear_is_a_bad_record(kind, cell, message, here):
    with pytest.raises(TFDataError, match=f"row 2, field 'x'.*{message}"):
        cell_as(kind, cell)


FILES = {"1.jpg": b"a", "1.2.png": b"b", "x/cat.0.JPEG": b"c", "s.nii.gz": b"d", "e": b"e", "e.wav": b"no"}
IDS = {"1": b"a", "1.2": b"b", "x/cat.0": b"c", "s": b"d", "e": b"e"}


def root_with(kind, files, folder):
    if kind == "zip":
        return write("f.zip", zip_bytes({f"top/{name}": data for name, data in files.items()}))
    written = write_files(f"memory://{folder}" if kind == "url" else "f", files)
    if kind == "tar":
        with tarfile.open(written := "f.tar", "w") as archive:
            archive.add("f")
    return written


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "url"])
def test_an_id_finds_the_one_file_that_it_fits(kind, here):
    root = root_with(kind, FILES | {"two.jpg": b"j", "two.txt": b"t", "gone.1.jpg": b"no"}, here)
    write("m.csv", "\n".join(["id", *IDS, "two", "gone", "1.jpg"]).encode())
    samples, (twice, gone) = with_errors(
        lambda skip: ManifestReader("m.csv", file_columns={"image": "id"}, root=root, on_error=skip)
    )
    assert [(sample.key, sample["image"]) for sample in samples] == [*IDS.items(), ("1", b"a")]
    assert samples[0].info_of("image").file_name.endswith("1.jpg")
    assert (twice.row, gone.row) == (7, 8) and "any of 'two.jpg', 'two.txt'" in twice.reason
    advised = json.loads(re.search(r"file_columns=(\{.*\}) ", twice.reason)[1])
    assert read("id\ntwo\n", file_columns=advised, root=root) == [
        {"__key__": "two", "image": b"j", "id": "two"}
    ]
    with pytest.raises(TFDataError):
        root_of(input_file("m.csv"), root).file("1").load()


def test_ids_may_be_numbers_and_templates_may_name_several_files(here):
    write_files(".", {"images/7.jpg": b"i", "masks/7_m.png": b"m"})
    columns = {"image": "images/{id}", "mask": "masks/{id}_m.png"}
    assert read('{"id": 7}', "m.jsonl", file_columns=columns) == [
        {"__key__": "images/7", "image": b"i", "mask": b"m", "id": 7}
    ]
    with pytest.raises(TFDataError, match=r"row 1, field 'image': 7\.5 is not a path"):
        read('{"id": 7.5}', "m.jsonl", file_columns=columns)


def test_a_folder_is_listed_once_for_ids_and_never_for_paths(here, monkeypatch):
    write_files(".", {f"{n % 9}/{n}.npy": b"x" for n in range(600)})
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    for ending, count in [(".npy", 0), ("", 9)]:
        write("m.csv", ("id\n" + "".join(f"{n % 9}/{n}{ending}\n" for n in range(600))).encode())
        assert len(list(Pipeline.from_manifest("m.csv", file_columns="id").shuffle())) == 600
        assert len(listed) == count


@pytest.mark.parametrize(
    "text",
    [
        "a bus\thttps://example.invalid/1?w=6\na dog\thttps://example.invalid/2\n",
        "a bus\ts3://bucket/1\n",
        "AB001-0001|It rained|it rained\nAB001-0002|It stopped|it stopped\n",
        "0a1b2c3d4e,cat\nffe01b2c3d,dog\n",
        "2024-05-01,rain\n2024-05-02,sun\n",
        "cats/tom.npy,cat\ndogs/rex.npy,dog\n",
    ],
)
def test_a_first_row_like_the_others_is_no_header(text, here):
    with pytest.raises(TFDataError, match=r"row 1.*looks like data.*columns="):
        read(text)
    names = list("abc"[: len(re.split("[\t|,]", text.splitlines()[0]))])
    assert len(read(text, columns=names)) == text.count("\n")


def test_a_header_that_reads_like_the_rows_is_pointed_out(here):
    rows = "ham\tsee you at the station then\nspam\tyou have won a great prize\n"
    with pytest.warns(TFDataWarning, match="row 1 is taken for the header.*columns="):
        assert len(read(rows)) == 1
    assert len(read(f"kind\tWhat did the message say to you?\n{rows}")) == 2
    assert len(read("q1,top_100,f_2024\nq2,a,b\n")) == 1


@pytest.mark.parametrize(
    "again", ["id,Label\n", "\ufeffid,Label\r\n", '"ID","label"\n', '\ufeff"id",Label,\n']
)
def test_a_header_that_cat_has_repeated_is_left_out(again, here):
    write("m.csv", f"\ufeffid,Label\na,1\n{again}{again}id,2\nb,3\n{again}".encode())
    with ManifestReader("m.csv", types={"label": "int64"}) as reader:
        assert [(row["id"], row["label"]) for row in reader] == [("a", 1), ("id", 2), ("b", 3)]
        assert reader.notes["repeated headers left out"] == 3


def test_joined_files_that_do_not_fit(here):
    for first, second, message in [
        ("a,b\n1,2\n", "b,a\n4,3\n", "row 3: this row repeats the header in another order"),
        ("a,b\n1,2", "a,b\n3,4\n", "row 2: this row runs into a header"),
    ]:
        with pytest.raises(TFDataError, match=f"{message}.*as a list or a pattern"):
            read(first + second)
        write_files("parts", {"1.csv": first, "2.csv": second})
        assert list(ManifestReader("parts/*")) == [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]
    with pytest.warns(TFDataWarning, match="row 3 repeats the header, and is read as a record"):
        assert [row["word"] for row in read("word\na\nword\n\ufeffword\nb\n")] == ["a", "word", "b"]


def test_a_bom_within_joined_files_is_no_part_of_a_row(here):
    assert read("\ufeffx,1\n" * 2, columns=["a", "b"]) == [{"a": "x", "b": "1"}] * 2
    assert read('\ufeff{"a": 1}\n' * 2 + "\ufeff\n", "m.jsonl") == [{"a": 1}] * 2


@pytest.mark.parametrize(
    "texts",
    [
        ['"Open, he said', 'and shut."'],
        ['"Well," she said', "plain"],
        ['"Open and', "go on", '"Shut"'],
        ['"'],
    ],
)
@pytest.mark.parametrize("copies", [1, 2])
def test_transcripts_with_unbalanced_quotes(texts, copies, here, cli):
    write_files("wavs", {f"c{n}.wav": b"w" for n in range(len(texts))})
    write("m.csv", "".join(f"c{n}{f'|{text}' * copies}\n" for n, text in enumerate(texts)).encode())
    names = ",".join(["id", "text", "spoken"][: copies + 1])
    command = shlex.split(f"convert m.csv -o out --column-names {names} --file-column audio=id --root wavs")
    assert "--no-quotes" in cli(*command, status=1).err
    cli(*command, "--no-quotes")
    assert [record.get_bytes("text").decode() for record in TFRecordReader("out")] == texts


def test_a_tsv_whose_quotes_are_text_does_not_lose_some_in_silence(here):
    text = 'a\tb\nx\t"Well," she said\ny\t"Yes"\n'
    with pytest.warns(TFDataWarning, match="others lose their quotes.*quotes=False"):
        read(text)
    assert read(text, quotes=False)[1]["b"] == '"Yes"'
    assert read('a\tb\n"x"\t"one\n""two"" 5"\ny\t5" wide\n')[0] == {"a": "x", "b": 'one\n"two" 5'}


def test_ids_on_a_web_server_need_their_extension_named(here):
    pytest.importorskip("aiohttp")
    write_files("site", {"7.jpg": b"i"})
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="site")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        try:
            with pytest.raises(TFDataError, match=r"row 2.*cannot be searched") as caught:
                read("id\n7\n", file_columns={"image": "id"}, root=root)
            advised = json.loads(re.search(r"file_columns=(\{.*\}) ", caught.value.reason)[1])
            assert read("id\n7\n", file_columns=advised, root=root)[0]["image"] == b"i"
        finally:
            server.shutdown()
