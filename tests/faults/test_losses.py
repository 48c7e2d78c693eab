"""Ordinary accidents that must not end well with records missing or mixed."""

import gzip
import io
import json
import os
import random
import shutil
import struct
import subprocess
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.engines.inputs import Interrupted, finished_output, interrupt_at, noisy_tar
from tests.helpers import Pipe, example_bytes, framed, numbered_tar, tar_bytes, visible_files, write
from tfdata import (
    CocoReader,
    FolderReader,
    ManifestReader,
    Pipeline,
    Skip,
    StorageError,
    TarReader,
    TFDataError,
    TFDataWarning,
    TFRecordReader,
    TFRecordWriter,
    ZipReader,
    layouts,
)
from tfdata.transform import SampleF

pytestmark = pytest.mark.usefixtures("here")


def numbered(count):
    return Pipeline.from_samples([{"__key__": f"{n:04}", "cls": b"%04d" % n} for n in range(count)])


EMPTY_CONVERSIONS = {
    "file": lambda **options: numbered(0).write_tfrecord("out/train", **options),
    "shards": lambda **options: numbered(0).write_tfrecord("out/train", shards=3, **options),
    "compressed": lambda **options: numbered(0).write_tar("out/train", compression="gzip", **options),
    "generator": lambda **options: Pipeline.from_samples(iter([])).write_tfrecord("out/train", **options),
    "filter": lambda **options: numbered(5).filter(lambda _: False).write_tfrecord("out/train", **options),
}


@pytest.mark.parametrize("kind", [*EMPTY_CONVERSIONS, "writer"])
@pytest.mark.parametrize("has_sidecars", [True, False])
def test_no_records_never_replace_an_output(kind, has_sidecars):
    numbered(9).write_tfrecord("out/train", shards=2)
    has_sidecars or shutil.rmtree("out/.tfdata")
    before = finished_output("out")
    with pytest.raises(StorageError, match="out/train: there are no records to write, so the earlier output"):
        EMPTY_CONVERSIONS.get(kind, lambda **options: TFRecordWriter("out/train", **options).close())(
            overwrite=True
        )
    assert finished_output("out") == before


@pytest.mark.parametrize("kind", EMPTY_CONVERSIONS)
def test_a_conversion_of_no_records_says_so_and_may_replace_another(kind):
    for _ in range(2):
        with pytest.warns(TFDataWarning, match="no records were written"):
            assert EMPTY_CONVERSIONS[kind](overwrite=True).written == 0


@pytest.mark.filterwarnings("default::tfdata.TFDataWarning")
def test_the_command_line_keeps_the_output_of_an_emptied_source(cli):
    cli("convert", numbered_tar("in.tar", range(9)), "-o", "out/", "--split", "a=0.5,b=0.5")
    before = visible_files("out")
    write("in.tar", tar_bytes([]))
    said = cli("convert", "in.tar", "-o", "out/", "--split", "a=0.5,b=0.5", "--overwrite", status=1).err
    assert "the earlier output is kept" in said and visible_files("out") == before
    assert "warning: new: no records were written" in cli("convert", "in.tar", "-o", "new").err


def refuse_all(sample):
    raise ValueError("none is good")


@pytest.mark.parametrize(
    "ending",
    [
        lambda plan, skip: list(plan.run(on_error=skip)),
        lambda plan, skip: list(plan.shuffle().batch(4).run(on_error=skip)),
        lambda plan, skip: list(plan.pipe(iter).run(on_error=skip, workers=0)),
        lambda plan, skip: plan.write_tfrecord("out/train", shards=2, on_error=skip),
        lambda plan, skip: plan.take(9).write_tar("out/train", on_error=skip),
        lambda plan, skip: plan.write_tfrecord(io.BytesIO(), on_error=skip),
    ],
    ids=["records", "batches", "pipe", "shards", "stream", "open file"],
)
def test_a_run_or_a_conversion_that_skips_every_record_fails(ending):
    with pytest.raises(TFDataError, match=r"none is good \(every record was skipped, 6 in all\)"):
        ending(numbered(6).transform(SampleF(refuse_all)), Skip())
    assert not list(Path().glob("out/*"))


def test_a_small_share_that_is_all_bad_warns_and_a_large_one_fails():
    def rank(count):
        return list(numbered(count).shard(1, 2).transform(SampleF(refuse_all)).run(on_error=Skip()))

    with pytest.warns(TFDataWarning, match="this rank or worker has no good record"):
        assert rank(2) == []
    with pytest.raises(TFDataError, match="every record was skipped, 50 in all"):
        rank(100)


@pytest.mark.filterwarnings("ignore:.*no records were written")
def test_the_splits_of_a_tfds_folder_are_replaced_together():
    def lengths():
        return [len(Pipeline.from_tfds("set", split)) for split in "ab"]

    layouts.write_tfds({"a": numbered(5), "b": numbered(4)}, "set")
    with pytest.raises(Interrupted):
        layouts.write_tfds(
            {"a": numbered(1), "b": numbered(3)}, "set", overwrite=True, progress=interrupt_at(3)
        )
    assert lengths() == [5, 4]
    layouts.write_tfds({"a": numbered(1), "b": numbered(0)}, "set", overwrite=True)
    assert lengths() == [1, 0]


def test_a_run_that_has_had_a_good_record_does_not_fail():
    plan = numbered(6).transform(SampleF(lambda each: refuse_all(each) if each.key > "0000" else each))
    assert list(plan.filter(lambda _: False).run(on_error=Skip())) == []
    assert list(plan.batch(2, last_batch="drop").run(on_error=Skip())) == []
    with plan.run(on_error=Skip()) as run:
        next(run)
        assert list(plan.run(state=run.state(), on_error=Skip())) == []


READERS = {
    "reader": lambda paths: list(TFRecordReader(paths)),
    "pipeline": lambda paths: list(iter(Pipeline.from_tfrecord(paths))),
    "shuffled": lambda paths: list(iter(Pipeline.from_tfrecord(paths).shuffle())),
    "length": lambda paths: len(Pipeline.from_tfrecord(paths)),
    "rank": lambda paths: list(iter(Pipeline.from_tfrecord(paths).shard(0, 2))),
    "conversion": lambda paths: Pipeline.from_tfrecord(paths).write_tfrecord("copy"),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("kept", [0, 0.4])
@pytest.mark.parametrize("template", [None, "part{index}"])
def test_a_shard_cut_between_records_is_noticed_by_its_manifest(reader, kept, template):
    paths = numbered(100).write_tfrecord("out/train", shards=4, name_template=template).paths
    os.truncate(paths[1], int(os.path.getsize(paths[1]) * kept))
    with pytest.warns(TFDataWarning, match=f"{paths[1]}: the manifest lists .* 25 records, but .* cut short"):
        READERS[reader](paths if kept else "out/*")


@pytest.mark.parametrize("read", [TarReader, ZipReader, lambda path: Pipeline.from_tar(path).shuffle()])
def test_a_tar_is_compared_with_its_manifest(read):
    numbered(20).write_tar("out/train.tar")
    numbered_tar("out/train.tar", range(5))
    with pytest.warns(TFDataWarning, match="the manifest lists"):
        assert len(list(read("out/train.tar"))) == 5


def test_a_file_with_an_index_and_no_manifest_is_compared_with_that(cli):
    records = [framed(example_bytes(cls=[n])) for n in range(4)]
    cli("index", write("data", b"".join(records)))
    shutil.copy(".tfdata/data/data.index", "given")
    for path, options in (("data", {}), ("other", {"index": "given"})):
        with pytest.warns(TFDataWarning, match="the index .* lists 128 bytes, but the file has 96"):
            list(TFRecordReader(write(path, b"".join(records[:3])), **options))


def test_a_tfds_shard_is_compared_with_its_folders_lengths(cli):
    [report] = layouts.write_tfds(numbered(10), "set", shards=2).values()
    shutil.rmtree("set/1.0.0/.tfdata")
    os.truncate(report.paths[0], report.bytes // 10)
    for plan in (Pipeline.from_tfds("set"), Pipeline.from_tfds("set").shuffle()):
        with pytest.warns(TFDataWarning, match=r"dataset_info\.json lists 5 records, but the file has 1"):
            list(iter(plan))
    assert "lists 5 records" in cli("verify", "set", status=1).out


def test_an_output_that_was_written_anew_is_no_loss():
    numbered(9).write_tfrecord("train")
    pipeline = Pipeline.from_tfrecord("train")
    assert sum(1 for _ in pipeline) == 9
    numbered(4).write_tfrecord("train", overwrite=True)
    assert sum(1 for _ in pipeline) == 4


def test_a_manifest_that_cannot_be_read_does_not_stop_a_reader():
    numbered(9).write_tfrecord("train")
    write(".tfdata/train/manifest.json", b"{")
    with pytest.warns(TFDataWarning, match="without a check of their size"):
        assert len(list(TFRecordReader("train"))) == 9


def test_a_pattern_notices_a_deleted_shard_whatever_the_names():
    numbered(12).write_tfrecord("out/train", shards=4, name_template="part{index}")
    os.remove("out/part2")
    assert len(list(TFRecordReader("out/part[01]"))) == 6
    with pytest.warns(TFDataWarning, match="lists shards that are missing: 'part2'"):
        TFRecordReader("out/part*")


@pytest.mark.parametrize("template", ["{name}-{index:03d}.tfrecord", "part{index}"])
@pytest.mark.parametrize("history", ["none", "deleted", "failed overwrite"])
def test_a_pattern_refuses_an_unfinished_set_whatever_the_names(cli, template, history):
    def convert(**options):
        plan = Pipeline.from_tar("in.tar")
        return plan.write_tfrecord("out/train", shards=4, name_template=template, workers=0, **options)

    numbered_tar("in.tar", range(2000), 3000)
    if history == "deleted":
        list(map(os.remove, convert().paths))
    numbered(3).write_tfrecord("out/other")
    with pytest.raises(Interrupted):
        convert(progress=interrupt_at(1100))
    if history == "failed overwrite":
        with pytest.raises(Interrupted):
            convert(progress=interrupt_at(1), overwrite=True)
    left = sorted(map(str, Path("out").glob("[pt]*")))
    for pattern in ("out/[pt]*", "{" + ",".join(left) + "}"):
        with pytest.raises(StorageError, match=r"the conversion into .*out/train is unfinished"):
            TFRecordReader(pattern)
    assert "is unfinished" in cli("verify", *left, status=1).out
    assert (len(list(TFRecordReader(left))), len(list(TFRecordReader("out/o*")))) == (1000, 3)
    convert(resume=True, overwrite=True)
    assert "ok: 2,000 records" in cli("verify", "out/[pt]*").out


@pytest.mark.filterwarnings("default::tfdata.TFDataWarning")
def test_an_unfinished_set_is_not_forgotten_under_another_template(cli):
    def convert(template, **options):
        return numbered(2000).write_tfrecord(
            "out/train", shards=4, name_template=template, workers=0, **options
        )

    with pytest.raises(Interrupted):
        convert("{name}_{index}", progress=interrupt_at(1100))
    assert "warning: the conversion into" in cli("convert", "out/train_0", "out/train_1", "-o", "copy").err
    with pytest.raises(StorageError, match="the output exists"):
        convert("{name}.{index}")
    with pytest.raises(Interrupted):
        convert("{name}.{index}", overwrite=True, progress=interrupt_at(1))
    with pytest.raises(StorageError, match="is unfinished"):
        TFRecordReader("out/*")
    convert("{name}.{index}", overwrite=True)
    assert list(visible_files("out")) == [f"train.{n}" for n in range(4)]


def test_an_interrupted_overwrite_leaves_the_earlier_set_readable():
    options = {"shards": 4, "name_template": "part{index}", "overwrite": True, "workers": 0}
    numbered(8).write_tfrecord("out/train", **options)
    with pytest.raises(Interrupted):
        numbered(2000).write_tfrecord("out/train", progress=interrupt_at(1100), **options)
    assert len(list(TFRecordReader("out/part*"))) == 8


def test_resuming_with_other_types_is_refused(cli):
    numbered(8).write_tfrecord("in")
    os.remove(
        json.loads(cli("convert", "in", "-o", "out", "--shards", 2, "--type", "cls=int64", "--json").out)[
            "paths"
        ][1]
    )
    said = cli("convert", "in", "-o", "out", "--shards", 2, "--type", "cls=float32", "--resume", status=2).err
    assert "the options changed" in said


def versions(kind):
    """Two files of the same size and layout, whose records all differ."""

    def version(mark):
        values = [mark + random.Random(n).randbytes(8000).hex().encode() for n in range(600)]
        if kind == "tfrecord":
            return framed(*(example_bytes(data=[value]) for value in values))
        if kind == "csv":
            return b"\n".join([b"data", *values])
        archive = tar_bytes((f"c/{n:04}.jpg", value) for n, value in enumerate(values))
        return gzip.compress(archive, 0) if kind == "tar.gz" else archive

    return version(b"old"), version(b"new")


def overwrite_in_place(path, data):
    with open(path, "r+b") as file:
        file.write(data)


SOURCES = {
    "tar": (Pipeline.from_tar, TarReader),
    "tar.gz": (Pipeline.from_tar, TarReader),
    "tfrecord": (Pipeline.from_tfrecord, TFRecordReader),
    "classes.tar": (Pipeline.from_folder, FolderReader),
    "csv": (Pipeline.from_manifest, ManifestReader),
}


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("shards", [None, 6])
def test_an_input_overwritten_in_place_is_an_error_before_its_bytes_are_published(kind, shards):
    def overwrite(reached):
        if reached.done and pending:
            overwrite_in_place(path, pending.pop())

    old, *pending = versions(kind)
    os.utime(path := write(f"in.{kind}", old), (1, 1))
    with pytest.raises(StorageError, match=f"{path}.*the file has changed"):
        SOURCES[kind][0](path).write_tfrecord(
            "out/a", shards=shards, workers=0, progress=overwrite, on_error=Skip()
        )
    for name in Path().glob("out/a*"):
        assert b"new" not in b"".join(raw[:60] for raw in TFRecordReader([name], record_type="raw"))


@pytest.mark.parametrize("kind", SOURCES)
def test_a_plain_reader_notices_an_overwrite_too(kind):
    old, new = versions(kind)
    os.utime(path := write(f"in.{kind}", old), (1, 1))
    with SOURCES[kind][1](path, on_error=Skip()) as reader:
        next(reader)
        overwrite_in_place(path, new)
        with pytest.raises(StorageError, match="the file has changed"):
            list(reader)


@pytest.mark.parametrize("kind", ["tar", "tfrecord"])
def test_a_file_that_is_replaced_by_a_rename_is_read_to_its_end(kind):
    old, new = versions(kind)
    with SOURCES[kind][1](write("in", old)) as reader:
        next(reader)
        os.replace(write("next", new), "in")
        assert len(list(reader)) == 599


@pytest.mark.parametrize("opened", [lambda data: write("in.tar", data), Pipe], ids=["file", "pipe"])
@pytest.mark.parametrize("count", [70, 1000])
@pytest.mark.parametrize("hole", [False, True])
def test_a_tar_with_a_stretch_of_zeros_warns(opened, count, hole):
    whole = tar_bytes((f"{n:04}.cls", b"1") for n in range(count))
    start, stop = count * 512, count * 1024 - 2048 if hole else len(whole)
    with pytest.warns(TFDataWarning, match=f"bytes from offset {start:,} on are zeros"):
        list(TarReader(opened(whole[:start] + bytes(stop - start) + whole[stop:])))


@pytest.mark.parametrize(
    ("name", "row"), [("a.csv", "%d,word\n"), ("a.tsv", "%d\tword\n"), ("a.txt", "a.jpg %d\n")]
)
@pytest.mark.parametrize("extra", [0, 4])
def test_a_manifest_that_ends_in_zeros_has_a_bad_row(name, row, extra):
    text = ("" if name == "a.txt" else row.replace("%d", "number")) + "".join(row % n for n in range(500))
    write("a.jpg", b"1")
    with pytest.raises(TFDataError, match="zero bytes; if a download"):
        list(ManifestReader(write(name, (text + (row % 500)[:extra]).encode() + bytes(5000))))


def test_verify_fails_a_tar_that_ends_in_zeros(cli):
    whole = noisy_tar(range(100))
    write("in.tar", whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    assert "are zeros" in cli("verify", "in.tar", status=1).out


@pytest.mark.skipif(not shutil.which("tar"), reason="tar is not installed")
@pytest.mark.parametrize("blocking", [1, 20, 40, 64, 126, 128, 200, 2048])
def test_what_tar_itself_pads_with_is_no_loss(blocking):
    write("a.cls", b"1")
    archive = subprocess.check_output(["tar", "-b", str(blocking), "-cf", "-", "a.cls"])
    assert len(list(TarReader(write("in.tar", archive)))) == 1
    assert len(list(TarReader(write("joined.tar", noisy_tar([1]) + archive + noisy_tar([2]))))) == 3


def coco_with(segmentation, size):
    image = {"id": 1, "file_name": write("a.jpg", b"1"), "height": size[0], "width": size[1]}
    found = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 2, 2], "segmentation": segmentation}
    document = {"images": [image], "annotations": [found], "categories": [{"id": 1, "name": "a"}]}
    return CocoReader(write("coco.json", json.dumps(document).encode()), masks=True)


@given(st.integers(0, 2**32), st.integers(1, 90), st.integers(1, 90))
def test_run_lengths_are_those_of_pycocotools_and_any_cut_is_a_bad_record(seed, height, width):
    encode = pytest.importorskip("pycocotools.mask").encode
    draws = np.random.default_rng(seed)
    flips = draws.random(height * width) < draws.choice([0.002, 0.05, 0.6])
    mask = (np.cumsum(flips) % 2).astype(np.uint8).reshape(width, height).T
    text = encode(np.asfortranarray(mask))["counts"].decode()
    [png] = coco_with({"size": [height, width], "counts": text}, mask.shape).read()["masks"]
    assert np.array_equal(Image.open(io.BytesIO(png)), mask)
    for damaged in (text[: draws.integers(len(text))], text + "5", text + "é", "o" * 99 + text):
        with pytest.raises(TFDataError, match=r"key 'a', field 'masks'.*runs") as caught:
            coco_with({"size": [height, width], "counts": damaged}, mask.shape).read()
        assert caught.value.skippable


@pytest.mark.parametrize("prefix", ["../photos/", "../../a/./", "/photos/../"])
def test_members_named_from_outside_their_folder_are_read(prefix):
    members = [(f"{prefix}{name}", name.encode()) for name in ("cat/a.jpg", "dog/b.jpg", ".hidden/c.jpg")]
    with zipfile.ZipFile("in.zip", "w") as archive:
        for member in members:
            archive.writestr(*member)
    assert [sample["jpg"] for sample in ZipReader("in.zip")] == [b"cat/a.jpg", b"dog/b.jpg"]
    for path in ("in.zip", write("in.tar", tar_bytes(members))):
        assert [(each.key, each["label"]) for each in FolderReader(path)] == [("cat/a", 0), ("dog/b", 1)]
    manifest = write("list.csv", b"path\n../photos/dog/b.jpg")
    if prefix == "../photos/":
        assert ManifestReader(manifest, file_columns="path", root="in.zip").read()["path"] == b"dog/b.jpg"


def zip_named(name, extra=b""):
    """A zip of one member with these bytes for a name, and without the flag for UTF-8."""
    member = zipfile.ZipInfo("x" * len(name))
    member.extra = extra
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(member, b"text")
    return write("in.zip", file.getvalue().replace(b"x" * len(name), name))


def test_names_without_the_utf8_flag():
    [name] = zipfile.ZipFile(path := zip_named("café.txt".encode("cp437"))).namelist()
    manifest = write("list.csv", f"path\n{name}".encode())
    assert ManifestReader(manifest, file_columns="path", root=path).read()["path"] == b"text"
    assert ZipReader(path).read().key == ZipReader(zip_named("café.txt".encode())).read().key == "café"
    stored, unicode = "猫.txt".encode("shift_jis"), "猫.txt".encode()
    extra = struct.pack("<HHBI", 0x7075, 5 + len(unicode), 1, zlib.crc32(stored)) + unicode
    assert ZipReader(zip_named(stored, extra)).read().key == "猫"
