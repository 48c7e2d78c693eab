"""What every listed source gets from being a source, and the hash split."""

import json
import os
import pickle
import shutil

import pytest

from tests.datasets import packed, with_errors, write_files, zip_bytes
from tests.helpers import numbered_tar, tar_bytes, visible_files, write
from tfdata import Pipeline, TFDataError, TFRecordReader, UsageError
from tfdata.transform import SampleF

SOURCES = {
    "folder": lambda: Pipeline.from_folder("shapes"),
    "compressed folder": lambda: Pipeline.from_folder(shutil.make_archive("shapes", "gztar", ".", "shapes")),
    "manifest": lambda: Pipeline.from_manifest("shapes.csv", file_columns="path", types={"corners": "int64"}),
    "manifest of cells": lambda: Pipeline.from_manifest("shapes.csv", key_column="path"),
    "coco": lambda: Pipeline.from_coco("scenes/instances.json"),
    "librispeech": lambda: Pipeline.from_librispeech("whistling"),
    "zip": lambda: Pipeline.from_zip(
        write("s.zip", zip_bytes({f"{n}.{e}": e for n in range(7) for e in "ab"}))
    ),
    "split": lambda: Pipeline.from_folder("shapes").split({"train": 0.7, "val": 0.3})["train"],
    "split tar": lambda: Pipeline.from_tar("shapes.tar").split({"train": 0.7, "val": 0.3})["val"],
}


@pytest.fixture
def data(here, testdata):
    shutil.copytree(testdata, here, dirs_exist_ok=True)


def keys(records):
    return [record.key for record in records]


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_shards_shuffles_resumes_and_converts(name, data):
    source = SOURCES[name]()
    plain = keys(source)
    assert len(source) == len(set(plain)) > 3 and source[2].key == plain[2]
    assert keys(pickle.loads(pickle.dumps(source))) == plain
    assert [key for rank in range(3) for key in keys(source.shard(rank, 3))] == plain

    shuffled = keys(source.shuffle(5).run(epoch=2))
    assert shuffled != plain and sorted(shuffled) == sorted(plain)
    with source.shuffle(5).run(epoch=2, workers=2) as run:
        next(run), next(run)
        state = json.loads(json.dumps(run.state()))
    source = SOURCES[name]()
    assert keys(source.shuffle(5).run(state=state)) == shuffled[2:]

    for workers in (0, 2):
        report = source.write_tfrecord(
            f"out{workers}/x", shard_size=source._source.parts[0].sizes().sum() // 2, workers=workers
        )
    assert len(report.paths) > 1 and keys(TFRecordReader("out2/x*")) == plain
    assert visible_files("out0") == visible_files("out2")


def test_members_of_a_compressed_archive_reach_worker_processes(tmp_path):
    files = {f"{n % 2}/{n}.jpg": b"%d" % n for n in range(5)}
    source = Pipeline.from_folder(packed("tar.gz", files, tmp_path)).transform(SampleF(dict))
    assert list(source.run(workers=1, processes=True)) == list(source)


@pytest.mark.parametrize(
    ("name", "changed"),
    [("folder", "shapes/circle/0.jpg"), ("manifest", "shapes/circle/0.jpg"), ("coco", "scenes/images/1.jpg")],
)
def test_a_conversion_does_not_resume_over_a_changed_file(name, changed, data):
    SOURCES[name]().write_tfrecord("out/x", shards=2)
    assert SOURCES[name]().write_tfrecord("out/x", shards=2, resume=True).resumed == 2
    os.utime(changed, (1, 1))
    with pytest.raises(UsageError, match="inputs changed"):
        SOURCES[name]().write_tfrecord("out/x", shards=2, resume=True)


def test_a_state_does_not_fit_other_labels(data):
    with Pipeline.from_folder("shapes").run() as run:
        state = run.state()
    with pytest.raises(UsageError):
        Pipeline.from_folder("shapes", classes=["triangle", "square", "circle"]).run(state=state)


def split_keys(source, fractions, **options):
    return {name: keys(part) for name, part in source.split(fractions, **options).items()}


def named(numbers):
    return Pipeline.from_samples([{"__key__": f"{n:05d}", "group": n % 50} for n in numbers])


FRACTIONS = {"train": 0.8, "val": 0.1, "test": 0.1}


def test_a_split_gives_each_record_once_in_about_the_right_shares():
    found = split_keys(named(range(3000)), FRACTIONS)
    assert sorted(key for part in found.values() for key in part) == keys(named(range(3000)))
    assert [len(part) / 3000 for part in found.values()] == pytest.approx([0.8, 0.1, 0.1], abs=0.02)


def test_a_record_keeps_its_split(here):
    first = split_keys(named(range(60)), FRACTIONS)
    # Users' splits must stay the same from one release to the next.
    assert first["val"] == ["00000", "00042", "00047", "00052"]
    more = split_keys(named(range(99, -1, -1)), dict(reversed(FRACTIONS.items())))
    assert all(set(first[name]) <= set(more[name]) for name in FRACTIONS)
    assert split_keys(named(range(60)), {"train": 0.9, "val": 0.1})["val"] == first["val"]
    tar = Pipeline.from_tar(numbered_tar("n.tar", range(60)))
    tar.write_tfrecord("n", shards=3)
    assert split_keys(tar, FRACTIONS) == split_keys(Pipeline.from_tfrecord("n-*"), FRACTIONS) == first


def test_a_group_stays_together():
    groups = [
        {sample["group"] for sample in part}
        for part in named(range(500)).split(FRACTIONS, by="group").values()
    ]
    assert all(groups) and sum(map(len, groups)) == 50


def test_rows_without_a_key_go_by_their_content(here):
    def validation(numbers):
        write("m.csv", b"a,b\n" + b"".join(b"%d,x\n" % n for n in numbers))
        return {row["a"] for row in Pipeline.from_manifest("m.csv").split(FRACTIONS)["val"]}

    assert validation(range(100)) == validation(range(99, -1, -1)) != set()


def test_a_bad_record_is_met_once_and_keeps_its_place(here):
    write_files(".", {"m.csv": "path,n\n" + "".join(f"{n}.jpg,{n}\n" for n in range(9)) + "9.jpg,x\n"})
    write_files(".", {f"{n}.jpg": b"x" for n in range(10) if n != 6})
    parts = Pipeline.from_manifest("m.csv", file_columns="path", types={"n": "int64"}).split(
        {"a": 0.5, "b": 0.5}
    )
    samples, errors = with_errors(
        lambda skip: (s for part in parts.values() for s in part.run(on_error=skip))
    )
    assert sorted((error.record, error.row) for error in errors) == [(6, 8), (9, 11)]
    assert len(samples) == 8 and all(sample.origin.record == sample["n"] for sample in samples)
    write("cut.tar", tar_bytes([(f"{n}.bin", bytes(600)) for n in range(9)])[:7000])
    parts = Pipeline.from_tar("cut.tar").split({"a": 0.5, "b": 0.5})
    samples, errors = with_errors(
        lambda skip: (s for part in parts.values() for s in part.run(on_error=skip))
    )
    assert (len(samples), len(errors)) == (4, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: named([1]).split({"a": 0.5, "b": 0.4}), "add up to 0.9"),
        (lambda: named([1]).split({"a": 90, "b": 10}), "at most 1"),
        (lambda: named([1]).split({"../a": 1}), "letters, digits"),
        (lambda: named([1]).take(1).split(FRACTIONS), "before the other stages"),
        (lambda: Pipeline.from_samples(iter([])).split(FRACTIONS), "more than once"),
        (lambda: list(named([1]).split(FRACTIONS, by="x")["val"].run()), "field 'x': cannot split by it"),
    ],
)
def test_wrong_splits(call, message):
    with pytest.raises(TFDataError, match=message):
        call()
