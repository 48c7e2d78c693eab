import json
import os
from pathlib import Path

import pytest
import tfrecord
from tfrecord import example_pb2
from tfrecord.reader import tfrecord_loader
from tfrecord.tools.tfrecord2idx import create_index

from tests.helpers import example_bytes, framed, visible_files
from tfdata import Pipeline, TFDataError, TFDataWarning, TFExample, TFRecordReader, TFRecordWriter

pytestmark = pytest.mark.usefixtures("here")


def write_numbers(count, output="out", **options):
    with TFRecordWriter(output, **options) as writer:
        writer.write_all(TFExample.parse(example_bytes(id=[n])) for n in range(count))
    return writer.paths


def ids(path, index=None, **options):
    return [int(record["id"][0]) for record in tfrecord_loader(str(path), index, {"id": "int"}, **options)]


def test_shards_by_count_are_contiguous_ranges():
    paths = write_numbers(10, shards=3)
    assert paths == ["out-00000-of-00003", "out-00001-of-00003", "out-00002-of-00003"]
    assert list(map(ids, paths)) == [[0, 1, 2], [3, 4, 5], [6, 7, 8, 9]]


def test_shards_by_size_with_a_name_template():
    size = len(framed(example_bytes(id=[1])))
    paths = write_numbers(5, shard_size=2 * size + 1, name_template="{name}.{index:02d}.tfrecord")
    assert {path: ids(path) for path in paths} == {
        "out.00.tfrecord": [0, 1],
        "out.01.tfrecord": [2, 3],
        "out.02.tfrecord": [4],
    }


def test_sidecars_hold_a_manifest_and_the_tfrecord_packages_index():
    paths = write_numbers(5, shards=2, index=True)
    assert sorted(map(str, Path().glob("out*"))) == paths
    manifest = json.loads(Path(".tfdata/out/manifest.json").read_text())
    assert (manifest["version"], manifest["records"]) == (2, 5)
    assert [(s["name"], s["records"], s["bytes"]) for s in manifest["shards"]] == [
        (path, count, os.path.getsize(path)) for path, count in zip(paths, (2, 3))
    ]
    create_index(paths[1], "theirs")
    assert Path(f".tfdata/out/{paths[1]}.index").read_bytes() == Path("theirs").read_bytes()
    assert ids(paths[1], f".tfdata/out/{paths[1]}.index", shard=(1, 3)) == [3]


def test_a_manifest_from_a_later_version_is_refused():
    write_numbers(2)
    manifest = Path(".tfdata/out/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 3}))
    with pytest.raises(TFDataError, match=r"version 3.*upgrade"):
        len(Pipeline.from_tfrecord("out"))


def test_files_and_examples_pass_both_ways_with_the_tfrecord_package():
    theirs = tfrecord.TFRecordWriter("theirs")
    theirs.write({"id": (7, "int"), "x": ([0.5, 1.5], "float"), "name": (b"n", "byte")})
    theirs.close()
    description = {"id": "int", "x": "float", "name": "byte"}
    [sample] = Pipeline.from_tfrecord("theirs").to_samples(description)
    assert (sample["id"].tolist(), sample["x"].tolist(), sample["name"]) == ([7], [0.5, 1.5], b"n")
    with TFRecordWriter("ours", compression="gzip") as writer:
        writer.write(example_pb2.Example.FromString(example_bytes(id=[8])))
        writer.write(TFRecordReader("theirs").read())
    assert ids("ours", compression_type="gzip") == [8, 7]


def test_a_file_has_its_name_only_once_it_is_complete():
    with TFRecordWriter("out") as writer:
        writer.write(bytes(2 << 20))
        assert visible_files(".") == {}
    assert list(visible_files(".")) == ["out"]


def test_a_failure_leaves_nothing_behind():
    with pytest.raises(ZeroDivisionError), TFRecordWriter("out", shard_size=10) as writer:
        writer.write_all(b"%f" % (1 / n) for n in (3, 2, 1, 0))
    assert os.listdir() == []


def test_an_earlier_output_goes_only_with_overwrite_and_only_after_success():
    write_numbers(6, shards=3, index=True)
    before = visible_files(".")
    with pytest.raises(TFDataError, match=r"exists.*overwrite"):
        write_numbers(4, shards=2)
    with pytest.raises(ZeroDivisionError), TFRecordWriter("out", shards=3, overwrite=True) as writer:
        writer.write_all(b"%f" % (1 / n) for n in (1, 0))
    assert visible_files(".") == before
    assert write_numbers(4, shards=2, overwrite=True) == list(visible_files("."))
    assert not list(Path(".tfdata/out").glob("*.index"))


def test_a_dict_is_pointed_to_the_converter():
    with pytest.raises(TFDataError, match="SamplesToTFExample"), TFRecordWriter("out") as writer:
        writer.write({"a": 1})


@pytest.mark.parametrize(
    "options",
    [{"shards": 0}, {"shards": 2, "shard_size": 9}, {"shard_size": "big"}, {"compression": "lz4"}]
    + [{"shards": 2, "name_template": template} for template in ("x", "../{index}", "{index.real}", "{")],
)
def test_bad_options_are_refused_before_anything_is_written(options):
    with pytest.raises(TFDataError):
        TFRecordWriter("out", **options)
    assert os.listdir() == []


def test_a_writer_that_is_never_closed_says_so():
    with pytest.warns(TFDataWarning, match="never closed"):
        TFRecordWriter("out").write(b"")
    assert os.listdir() == []


def test_a_damaged_manifest_of_another_output_does_no_harm():
    write_numbers(1, "other")
    Path(".tfdata/other/manifest.json").write_text("")
    Path("plain").write_bytes(framed(b""))
    assert len(Pipeline.from_tfrecord("plain")) == 1
