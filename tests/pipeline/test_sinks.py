import gzip
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import example_bytes, framed, numbered_tar, visible_files, write, write_tar
from tests.pipeline.plans import DRAW, ID, failing_on, ids, numbered
from tfdata import Pipeline, Skip, TarReader, TFDataError, TFDataWarning, TFRecordWriter
from tfdata.transform import SamplesToTFExample

pytestmark = pytest.mark.usefixtures("here")


def ids_by_file(report):
    return [ids(Pipeline.from_tfrecord([path]).to_samples(ID)) for path in report.paths]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_written_bytes_do_not_depend_on_workers(compression):
    pipeline = numbered(300, 500).shuffle().transform(DRAW).to_examples(ID)
    for name, options in enumerate(({"workers": 0}, {"workers": 4}, {"workers": 2, "processes": True})):
        pipeline.write_tfrecord(f"{name}/out", shards=3, compression=compression, **options)
    assert visible_files("0") == visible_files("1") == visible_files("2")


@pytest.mark.parametrize("size", [10, 50_000])
def test_a_pipeline_writes_the_bytes_that_the_plain_readers_write(size):
    path = numbered_tar("in.tar", range(100), size)
    Pipeline.from_tar(path).to_examples({"cls": "int64"}).write_tfrecord("planned")
    with TFRecordWriter("plain") as writer:
        writer.write_all(SamplesToTFExample(TarReader(path), {"cls": "int64"}))
    assert Path("planned").read_bytes() == Path("plain").read_bytes()


def test_shards_are_ranges_of_the_input_planned_before_any_filter():
    pipeline = numbered(5, 7).filter(lambda sample: sample["id"] not in range(4, 9)).transform(failing_on(1))
    report = pipeline.to_examples(ID).write_tfrecord("out", shards=3, on_error=Skip())
    assert ids_by_file(report) == [[0, 2, 3], [], [9, 10, 11]]
    assert (report.read, report.written, report.filtered, report.skipped, report.records) == (
        12,
        6,
        5,
        1,
        [3, 0, 3],
    )
    assert report.bytes == sum(map(os.path.getsize, report.paths))


def test_shard_sizes_are_measured_on_the_input():
    pipeline = Pipeline.from_tar(numbered_tar("in.tar", range(7), size=999))
    assert pipeline.write_tfrecord("out", shard_size="3kB").records == [3, 3, 1]
    assert pipeline.write_tfrecord("tiny", shard_size=1).records == [1] * 7


def test_more_shards_than_records_and_no_records_at_all():
    assert ids_by_file(numbered(2).to_examples(ID).write_tfrecord("few", shards=4)) == [[], [0], [], [1]]
    for name, options in enumerate(({}, {"shards": 1}, {"shard_size": 99})):
        with pytest.warns(TFDataWarning, match="no records were written; the source gave none"):
            assert numbered(0).write_tfrecord(f"none{name}", **options).records == [0]


def test_a_compressed_input_is_resharded():
    path = write("in", gzip.compress(framed(*(example_bytes(id=[n]) for n in range(5)))))
    assert ids_by_file(Pipeline.from_tfrecord(path).write_tfrecord("out", shards=2)) == [[0, 1], [2, 3, 4]]


def test_a_one_shot_source_is_sharded_by_what_comes_out():
    pipeline = Pipeline.from_samples({"id": n} for n in range(12)).filter(lambda sample: sample["id"] > 5)
    report = pipeline.to_examples(ID).write_tfrecord("out", shards=3)
    assert (ids_by_file(report), report.read, report.filtered) == ([[6, 7], [8, 9], [10, 11]], 12, 6)


def test_an_open_file_is_a_valid_output():
    stream = io.BytesIO()
    numbered(2).to_examples(ID).write_tfrecord(stream)
    assert stream.getvalue() == framed(example_bytes(id=[0]), example_bytes(id=[1]))


@pytest.mark.parametrize("wrap", [list, iter])
def test_the_report_lists_features_that_some_or_all_records_lack(wrap):
    samples = wrap([{"a": 1, "b": 2}, {"a": 1}, {"a": 1}])
    report = Pipeline.from_samples(samples).to_examples({"c": "int64"}).write_tfrecord("out")
    assert report.missing == {"b": 2, "c": 3}
    assert "2 of 3 records lack 'b'" in str(report)


def test_sorted_classes_are_mixed_within_every_shard():
    report = numbered(100, 100, 100).shuffle().to_examples(ID).write_tfrecord("out", shards=6)
    shards = ids_by_file(report)
    assert all({n // 100 for n in shard} == {0, 1, 2} for shard in shards)
    assert sorted(n for shard in shards for n in shard) == list(range(300))


def test_progress_counts_up_to_the_total():
    seen = []
    numbered(40).write_tfrecord("out", shards=2, progress=seen.append)
    assert seen == sorted(seen) and seen[-1] == (40, 40)


@pytest.mark.parametrize("options", [{}, {"shards": 1}])
def test_a_conversion_never_replaces_its_input(options):
    [path] = numbered(3).write_tfrecord("out", **options).paths
    before = visible_files(".")
    os.symlink(path, ".link")
    for source in (path, ".link"):
        with pytest.raises(TFDataError, match="also the output"):
            Pipeline.from_tfrecord(source).write_tfrecord("out", overwrite=True, **options)
    assert visible_files(".") == before


def test_a_failed_overwrite_leaves_the_earlier_output_as_it_was():
    numbered(4).write_tfrecord("out", shards=3)
    before = visible_files(".")
    with pytest.raises(TFDataError, match="record 8"):
        numbered(9).transform(failing_on(8)).write_tfrecord("out", shards=3, overwrite=True)
    assert visible_files(".") == before and len(Pipeline.from_tfrecord("out-*")) == 4


@pytest.mark.parametrize("options", ["", "shards=3"])
def test_a_killed_conversion_leaves_only_complete_files(options):
    Pipeline.from_tar(numbered_tar("in.tar", range(90), 20_000)).write_tfrecord("whole/out", shards=3)
    script = f"""
import os, tfdata
def die(reached):
    if reached.done > 40:
        os.kill(os.getpid(), 9)
tfdata.Pipeline.from_tar("in.tar").write_tfrecord("killed/out", progress=die, workers=0, {options})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert visible_files("killed") == dict(list(visible_files("whole").items())[: bool(options)])


def test_one_bad_label_among_many_is_pinned_on_its_sample():
    path = write_tar("in.tar", [(f"{n}.cls", b"cat" if n == 70 else b"%d" % n) for n in range(100)])
    report = Pipeline.from_tar(path).to_examples({"cls": "int64"}).write_tfrecord("out", on_error=Skip())
    assert [(error.record, error.key, error.field) for error in report.errors] == [(70, "70", "cls")]
    assert [example.get_int64("cls") for example in Pipeline.from_tfrecord("out")] == [
        *range(70),
        *range(71, 100),
    ]
