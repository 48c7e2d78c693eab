import gzip
import json
import shutil

import pytest

from tests.datasets import picture, write_coco, write_files, zip_bytes
from tests.helpers import tar_bytes, visible_files, write
from tfdata import Pipeline, TFDataWarning, TFRecordReader, layouts


@pytest.fixture(autouse=True)
def data(here, testdata):
    shutil.copytree(testdata, here, dirs_exist_ok=True)


def archive(folder, format):
    return shutil.make_archive("packed", format, ".", folder)


def dataset():
    layouts.write_tfds(Pipeline.from_folder("shapes"), "set")
    return "set"


PAIRS = {f"d/{n}.{extension}": b"1" for n in range(3) for extension in ("jpg", "png")}
SOURCES = {
    "class folders": (lambda: "shapes", "folder", 12),
    "a zip of class folders": (lambda: archive("shapes", "zip"), "folder", 12),
    "a zip of samples": (lambda: write("z", zip_bytes({"a.jpg": b"1", "a.cls": b"1"})), "zip", 1),
    "a zip of images with masks": (lambda: write("z", zip_bytes(PAIRS)), "zip", 3),
    "a tar of tars": (lambda: write("t", tar_bytes([("a.tar", tar_bytes([("1.jpg", b"1")]))])), "folder", 1),
    "a tar of audio": (lambda: "tunes.tar", "tar", 8),
    "a folder at a URL": (lambda: write_files("memory://recognised", {"a/1.jpg": b"1"}), "folder", 1),
    "CSV": (lambda: "shapes.csv", "manifest", 12),
    "compressed TSV": (lambda: write("m.TSV.gz", gzip.compress(b"a\tb\nx\ty\n")), "manifest", 1),
    "JSON Lines": (lambda: write("m.json", b'{"images": [1]}\n{"images": [2]}\n'), "manifest", 2),
    "a list": (lambda: write("l.txt", b"shapes/circle/0.jpg 1\n"), "manifest", 1),
    "COCO": (lambda: "scenes/instances.json", "coco", 6),
    "LibriSpeech": (lambda: "whistling", "librispeech", 4),
    "LibriSpeech as .tar.gz": (lambda: archive("whistling", "gztar"), "librispeech", 4),
    "TFDS": (dataset, "tfds", 12),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_command_recognises_the_source(name, cli):
    make, kind, count = SOURCES[name]
    source = make()
    described = json.loads(cli("inspect", source, "--json").out)
    assert (described["format"], described["records"]) == (kind, count) and described["bytes"] > 0
    assert json.loads(cli("verify", source, "--json").out)["records"] == count
    assert list(json.loads(cli("head", source, "-n", 1, "--json").out)) != []
    assert json.loads(cli("convert", source, "-o", "out/x", "--json").out)["written"] == count


def test_from_overrides_and_flags_must_fit(cli):
    packed = archive("shapes", "tar")
    assert "jpg" in json.loads(cli("head", packed, "-n", 1, "--json").out)
    assert "label" in json.loads(cli("head", packed, "-n", 1, "--json", "--from", "folder").out)
    write("odd.data", b"x:y\n1:2\n")
    assert "pass --from" in cli("head", "odd.data", status=1).err
    assert json.loads(cli("head", "odd.data", "--from", "csv", "--separator", ":", "--json").out) == {
        "x": "1",
        "y": "2",
    }
    assert "--images is for a coco source" in cli("head", "shapes.csv", "--images", "x", status=2).err
    assert "needs a COCO source" in cli("convert", "shapes", "--layout", "detection", "-o", "x", status=2).err
    assert "'scenes/instances.json'" in cli("head", "scenes", status=2).err
    write_files("papers", {"README.md": b"", "_SUCCESS": b""})
    assert "no data files" in cli("head", "papers", status=2).err


def test_a_source_supplies_its_types_and_its_classes(cli, here):
    cli("convert", "shapes", "-o", "out/a")
    cli("convert", "scenes/instances.json", "-o", "out/b")
    assert TFRecordReader("out/a").read().get_int64("label") == 0
    assert len(TFRecordReader("out/b").read().get_float_list("boxes")) == 8
    assert (here / "out/classes-a.txt").read_text() == "circle\nsquare\ntriangle\n"
    assert (here / "out/label_map-b.pbtxt").read_text().count("item") == 3


def test_flags_find_columns_in_any_case(cli):
    write("m.csv", b"File,Class ID,Other\ncircle/0.jpg,007,x\n")
    flags = (
        "--file-column",
        "image=file",
        "--root",
        "shapes",
        "--rename",
        "label=Class Id",
        "--type",
        "label=int64",
    )
    cli("convert", "m.csv", *flags, "--select", "image,label,OTHER", "-o", "out")
    example = TFRecordReader("out").read()
    assert list(example) == ["OTHER", "image", "label"] and example.get_int64("label") == 7


@pytest.mark.parametrize(
    ("output", "val"),
    [
        ("o/d", "o/d-val"),
        ("o/d.tfrecord.gz", "o/d-val.tfrecord.gz"),
        ("o/", "o/val"),
        ("o/{split}/x", "o/val/x"),
    ],
)
def test_each_split_gets_an_output(output, val, cli):
    reports = json.loads(
        cli("convert", "shapes.tar", "--split", "train=75%,val=25%", "-o", output, "--json").out
    )["splits"]
    expected = Pipeline.from_tar("shapes.tar").split({"train": 0.75, "val": 0.25})["val"]
    assert reports["val"]["paths"] == [val] and reports["train"]["written"] == 24 - len(expected)
    assert [example.key for example in TFRecordReader(val)] == [sample.key for sample in expected]


def test_a_dry_run_shows_what_would_be_written_and_writes_nothing(cli, here):
    before = sorted(here.rglob("*"))
    for flags in (
        ["shapes", "--layout", "imagenet"],
        ["shapes.csv", "--type", "corners=int64", "--layout", "tfds"],
    ):
        shown = json.loads(
            cli("convert", *flags, "-o", "out/x", "--dry-run", "--json", "--on-error", "skip").out
        )
        assert sorted(here.rglob("*")) == before and shown["outputs"][0]["records"] == 12
        cli("convert", *flags, "-o", "out/x")
        assert shown["features"] == json.loads(cli("inspect", "out/x", "--json").out)["features"]
        shutil.rmtree("out")
    assert (
        "corners  float32"
        in cli("convert", "shapes.csv", "--type", "corners=float32", "-o", "x", "--dry-run").out
    )


def test_check_media_lists_its_rejects(cli, here):
    whole, sound = picture(size=(200, 200)), (here / "whistling/1/10/1-10-0000.flac").read_bytes()
    files = {
        "good.jpg": whole,
        "cut.jpg": whole[:-300],
        "page.jpg": b"<html>",
        "good.flac": sound,
        "cut.flac": sound[:3000],
    }
    write_files(".", files | {"m.csv": "\n".join(["file", *files, "gone.jpg"])})
    command = "convert", "m.csv", "--file-column", "file", "--check-media", "-o", "out/x"
    assert "key 'cut'" in cli(*command, status=1).err
    report = json.loads(cli(*command, "--on-error", "skip", "--json").out)
    rejects = list(map(json.loads, (here / report["rejects"]).read_text().splitlines()))
    assert [example.get_bytes("file") for example in TFRecordReader("out/x*")] == [whole, sound]
    for reject, reason in zip(
        rejects, ["cut short", "not a JPEG", "cut short", "does not exist"], strict=True
    ):
        assert reason in reject["reason"] and (reject["file"], reject["field"]) == ("m.csv", "file")
    assert [reject["record"] for reject in rejects] == [1, 2, 4, 5]

    write("m.csv", b"file\ngood.jpg\n")
    cli(*command, "--on-error", "skip", "--overwrite")
    assert list(visible_files("out")) == ["x"]
    assert (
        "no list of rejects"
        in cli(*command, "--on-error", "skip", "--rejects", "m.csv", "--overwrite", status=1).err
    )


def test_check_media_looks_inside_tars_and_records(cli):
    write("t.tar", tar_bytes([("a.jpg", picture()), ("a.raw", b"\xff\xfb\0"), ("b.jpg", b"")]))
    cli("convert", "t.tar", "-o", "all")
    for source in ("t.tar", "all"):
        printed = cli(
            "convert", source, "--check-media", "--on-error", "skip", "-o", "x", "--overwrite", "--json"
        )
        assert [(error["key"], error["field"]) for error in json.loads(printed.out)["errors"]] == [
            ("b", "jpg")
        ]


@pytest.mark.filterwarnings("ignore:.*no records were written")
def test_the_error_limit_covers_all_splits_together(cli):
    write("m.csv", b"file\n" + b"".join(b"%d.jpg\n" % n for n in range(8)))
    command = "convert", "m.csv", "--file-column", "file", "--split", "a=0.5,b=0.5", "--on-error", "skip"
    assert "over the limit" in cli(*command, "--max-errors", 7, "-o", "x", status=1).err


def test_librispeech_is_recognised_with_notes_beside_it(cli):
    chapter = [("corpus/1/2/1-2-0.flac", b"1"), ("corpus/1/2/1-2.trans.txt", b"1-2-0 YES\n")]
    write("c.tar.gz", gzip.compress(tar_bytes([("corpus/README.md", b"x"), *chapter])))
    write("pairs.tar", tar_bytes([("1/2/1-2-0.flac", b"1"), ("1/2/1-2-0.txt", b"YES")]))
    assert json.loads(cli("head", "c.tar.gz", "--json").out)["text"] == "YES"
    assert json.loads(cli("head", "pairs.tar", "--json").out)["txt"] == "YES"


def test_decimal_commas(cli):
    write("m.csv", b"a;w\nx;1,5\n")
    cli("convert", "m.csv", "--type", "w=float32", "--decimal", ",", "-o", "out")
    assert next(TFRecordReader("out")).get_float("w") == 1.5


@pytest.mark.filterwarnings("always::tfdata.TFDataWarning")
def test_labels_that_disagree_with_a_neighbours_are_pointed_out(cli):
    cli("convert", "shapes", "-o", "out/train")
    shutil.rmtree("shapes/circle")
    assert (
        "warning" not in cli("convert", "shapes", "--classes", "out/classes-train.txt", "-o", "out/val").err
    )
    assert (
        "classes-train.txt: this has 'square' as 1, and the new output as 0"
        in cli("convert", "shapes", "-o", "out/test").err
    )
    assert (
        "classes-test.txt: this is not from this conversion"
        in cli("convert", "shapes.tar", "-o", "out/test", "--overwrite").err
    )


def test_label_maps_that_a_trainer_would_misread_are_pointed_out():
    coco = Pipeline.from_coco(write_coco("d", []))
    layouts.write_detection(coco, "out/train")
    with pytest.warns(TFDataWarning, match="'cat' as 3, and the new output as 1"):
        layouts.write_detection(coco, "out/val", classes={1: "cat"})
    with pytest.warns(TFDataWarning, match="'fox' has the id 0"):
        layouts.write_detection(coco, "out/test", classes={0: "fox"})


@pytest.mark.filterwarnings("always::tfdata.TFDataWarning")
def test_the_splits_of_two_conversions_do_not_mix_unnoticed(cli):
    cli("convert", "shapes", "--split", "train=0.5,val=0.5", "-o", "out/")
    before, again = visible_files("out"), ["convert", "shapes", "--split", "test=0.5,train=0.5", "-o", "out/"]
    assert "out/train: the output exists" in cli(*again, status=1).err and visible_files("out") == before
    assert "out/val: this split stays from an earlier conversion" in cli(*again, "--overwrite").err
