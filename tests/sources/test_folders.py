import json
import re
import shlex
from pathlib import Path

import pytest

from tests.datasets import CONTAINERS, packed, picture, with_errors, write_files
from tfdata import FolderReader, Pipeline, TFDataWarning, UsageError

A, B = picture((1, 2, 3)), picture((200, 9, 9))
ROWS = [
    {"file_name": "b.jpg", "text": "007", "label": 7, "score": 0.5},
    {"file_name": "x/a.jpg", "text": "a", "label": 3, "score": 2.0},
]
TABLES = {
    "metadata.csv": "file_name,text,label,score\n"
    + "".join(",".join(map(str, row.values())) + "\n" for row in ROWS),
    "metadata.jsonl": "".join(json.dumps(row) + "\n" for row in ROWS),
}


@pytest.mark.parametrize("table", TABLES)
def test_a_described_folder_gives_what_datasets_gives(table, here):
    datasets = pytest.importorskip("datasets")
    write_files("set", {table: TABLES[table], "x/a.jpg": A, "b.jpg": B, "stray.jpg": A})
    theirs = datasets.load_dataset(
        "imagefolder", data_dir=str(here / "set"), cache_dir="cache", split="train"
    )
    expected = [
        row | {"image": Path(row["image"]["path"]).read_bytes()}
        for row in theirs.cast_column("image", datasets.Image(decode=False))
    ]
    reader = FolderReader("set")
    assert [dict(sample) for sample in reader] == [
        row | {"__key__": key} for row, key in zip(expected, ("b", "x/a"))
    ]
    assert reader.notes == {"files without a row in the metadata left out": 1} and reader.classes == {}


@pytest.mark.parametrize("container", CONTAINERS)
def test_described_archives_and_urls(container, here, cli):
    path = packed(
        container, {"metadata.csv": TABLES["metadata.csv"].encode(), "x/a.jpg": A, "b.jpg": B}, here
    )
    assert [(sample["image"], sample["label"]) for sample in FolderReader(path)] == [(B, 7), (A, 3)]
    cli("convert", path, "--from", "folder", "--type", "label=text", "-o", "out")
    assert [row["label"] for row in Pipeline.from_tfrecord("out").to_samples("auto")] == ["7", "3"]


def test_several_files_in_a_row_and_rows_that_lack_theirs(here):
    rows = [
        {"input_file_name": "a.png", "frames_file_names": ["a.png", "b.png"]},
        {"input_file_name": "gone.png"},
        {"input_file_name": "../outside.png"},
        {"other": 1},
    ]
    write_files(".", {"outside.png": A})
    write_files("set", {"metadata.jsonl": "\n".join(map(json.dumps, rows)) + "\n{", "a.png": A, "b.png": B})
    (sample,), errors = with_errors(lambda skip: FolderReader("set", on_error=skip))
    assert (sample["input"], sample["frames"]) == (A, [A, B])
    assert len(errors) == 4 and all("metadata.jsonl" in str(error) for error in errors)


@pytest.mark.parametrize(
    ("labels", "expected"), [(None, [0, 1, 1]), (("dog", "cat"), [0, 1, 1]), ((5, 6), [6, 5])]
)
def test_class_folders_keep_their_labels_unless_the_metadata_has_others(labels, expected, here):
    rows = [{"file_name": name, "text": name} for name in ("dog/b.jpg", "cat/a.jpg")]
    rows = [row | {"label": label} for row, label in zip(rows, labels)] if labels else rows
    write_files("set", {"cat/a.jpg": A, "dog/b.jpg": B, "dog/c.jpg": B})
    write_files("set", {"metadata.jsonl": "\n".join(map(json.dumps, rows))})
    samples = list(FolderReader("set"))
    assert [sample["label"] for sample in samples] == expected and samples[0]["text"] == "cat/a.jpg"
    with Pipeline.from_folder("set", metadata=False).run() as run:
        assert sorted(next(run)) == ["__key__", "image", "label"]
        assert run.notes["of those may hold labels: 'metadata.jsonl'"] == 1
        state = run.state()
    if len(expected) == 3:
        assert [sample.key for sample in Pipeline.from_folder("set").run(state=state)] == ["dog/b", "dog/c"]


SIDE_FILES = {
    "val_annotations.txt": "a.jpg\tn1\t0\t9\nb.jpg\tn2\t1\t9\n",
    "labels.csv": "Image Name;label\nimages/a.jpg;n1\nimages/b.jpg;n2\n",
    "train labels.csv": "id,label\na,n1\nb,n2\n",
    "list.txt": "a.jpg n1\nb.jpg n2\n",
    "meta/metadata.jsonl": '{"label": "n1", "path": "a.jpg"}\n{"label": "n2", "path": "b.jpg"}\n',
}


@pytest.mark.parametrize("name", SIDE_FILES)
def test_labels_in_a_side_file_are_refused_with_a_command_that_works(name, cli):
    write_files("my set", {"images/a.jpg": A, "images/b.jpg": B, name: SIDE_FILES[name]})
    advice = re.search(r"as in: tfdata (.*); or pass", cli("convert", "my set", "-o", "x", status=2).err)[1]
    cli(*shlex.split(advice))
    rows = Pipeline.from_tfrecord("OUTPUT").to_samples("auto")
    assert [(row["image"], row["label"]) for row in rows] == [(A, "n1"), (B, "n2")]
    with pytest.warns(TFDataWarning, match=f"no label, since .*{name}"):
        assert [sorted(sample) for sample in FolderReader("my set")] == [["__key__", "image"]] * 2


@pytest.mark.parametrize(
    "others",
    [
        {"md5sum.txt": "0f  a.jpg"},
        {"files.txt": "a.jpg\nb.jpg"},
        {"a.txt": "1 cat on a mat"},
        {"README.txt": "see a.jpg, too"},
    ],
)
def test_other_files_beside_a_flat_folder_change_nothing(others, here):
    assert [
        sample["label"] for sample in FolderReader(write_files("set", {"a.jpg": A, "b.jpg": B} | others))
    ] == [0, 0]


def test_class_folders_with_boxes_beside_their_images_stay_classes(here):
    files = {"cat/a.jpg": A, "cat/a.txt": "0 0.5 0.5 0.1 0.1", "dog/b.jpg": B, "dog/b.xml": "<annotation>"}
    assert [sample["label"] for sample in FolderReader(write_files("set", files))] == [0, 1]


@pytest.mark.parametrize("container", CONTAINERS)
def test_files_are_paired_by_stem(container, here):
    (here / "one").mkdir(), (here / "two").mkdir()
    images = packed(container, {"a.b.jpg": A, "a.jpg": B, "x/a.JPG": A, "Thumbs.db": b"1"}, here / "one")
    masks = packed(
        container, {"a.b.png": b"1", "a.png": b"2", "x/a.png": b"3", "notes.txt": b"4"}, here / "two"
    )
    run = Pipeline.from_folders(photo=images, mask=masks).run()
    assert [tuple(sample.values()) for sample in run] == [("a", B, b"2"), ("a.b", A, b"1"), ("x/a", A, b"3")]
    assert sorted(what.rpartition("/")[2][-10:] for what in run.notes) == ["Thumbs.db'", "notes.txt'"]


def test_a_file_without_its_partner_or_with_two_is_a_bad_record(here):
    write_files("i", dict.fromkeys(["a.jpg", "b.jpg", "d.jpg", "d.png"], A))
    write_files("m", dict.fromkeys(["a.txt", "c.txt", "d.txt"], "words"))
    samples, errors = with_errors(lambda skip: Pipeline.from_folders(image="i", text="m").run(on_error=skip))
    assert len(samples) == 1 and [(error.key, error.field) for error in errors] == [
        ("b", "text"),
        ("c", "image"),
        ("d", None),
    ]


def test_patterns_for_masks_with_a_suffix(cli):
    write_files(".", {"images/a.jpg": A, "masks/a_mask.png": B, "masks/a_colour.png": A})
    assert "mask='masks/*_mask.png'" in cli("head", "image=images", "mask=masks", status=2).err
    cli("convert", "image=images", "mask=masks/*_mask.png", "-o", "out")
    assert [row["mask"] for row in Pipeline.from_tfrecord("out").to_samples("auto")] == [B]
    with pytest.raises(UsageError, match="read it with from_folders"):
        Pipeline.from_folder(".")


@pytest.mark.parametrize(
    "table",
    [
        "file_name,label\na.jpg,5",
        "file_name\ncat/a.jpg\ncat/a.jpg",
        "file_name_then,x\n1,2",
        "file_name,image\ncat/a.jpg,1",
    ],
)
def test_class_folders_are_whole_without_a_table_that_does_not_fit_them(table, here):
    reader = FolderReader(write_files("set", {"cat/a.jpg": A, "dog/b.jpg": B, "metadata.csv": table}))
    assert [list(sample.values()) for sample in reader] == [["cat/a", A, 0], ["dog/b", B, 1]]
    assert "of those may hold labels: 'metadata.csv'" in reader.notes
