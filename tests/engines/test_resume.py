"""Conversions that are interrupted: by a signal, at every step of the way, and by a full disk."""

import errno
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.engines.inputs import (
    Interrupted,
    finished_output,
    interrupt_at,
    noisy_tar,
    numbers_in,
    write_inputs,
)
from tests.helpers import example_bytes, framed, visible_files, write
from tfdata import Pipeline, Skip, StorageError, TFDataError, TFRecordReader, UsageError
from tfdata.transform import SampleF

# Forked before any thread starts, each conversion is a real process that needs no time to load.
CONVERTER = """
import os, sys
from tfdata.cli import run
import fsspec.implementations.local
for line in sys.stdin:
    if (child := os.fork()) == 0:
        os._exit(run(line.split()))
    print(child, flush=True)
    sys.stdin.readline()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_sigkill_at_random_moments(here, cli):
    inputs = write_inputs(here / "in", files=4, each=60, size=20_000)
    flags = [inputs, "--shards", "6", "--shuffle", "--index", "--type", "cls=int64"]
    cli("convert", *flags, "-o", "whole/train")
    cli("convert", *flags, "--seed", "1", "-o", "old/train")
    wanted, old = finished_output("whole"), finished_output("old")
    assert sorted(numbers_in(visible_files("whole"))) == list(range(240))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", CONVERTER], text=True, **pipes) as converter:

        def killed(extra):
            """A random time after a random number of shards, so that load cannot bunch the moments up."""
            print("convert", *flags, *extra, file=converter.stdin, flush=True)
            child, finished = psutil.Process(int(converter.stdout.readline())), draws.randint(0, 6)
            awaited = Path("out/.tfdata/train", f"work/{finished - 1}.json" if finished else "lock")
            while not awaited.exists() and child.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.0002)
            time.sleep(draws.uniform(0, 0.006))
            child.kill()
            print(file=converter.stdin, flush=True)
            status = int(converter.stdout.readline())
            assert status in (0, -signal.SIGKILL)
            return status != 0

        draws, kept = random.Random(8), []
        while len(kept) < 20:
            shutil.rmtree("out", ignore_errors=True)
            replaces = len(kept) % 3 == 2
            shutil.copytree("old", "out") if replaces else os.mkdir("out")
            extra = ["-o", "out/train", *["--overwrite"] * replaces]
            if not killed(extra):
                continue
            for name, data in visible_files("out").items():
                assert data in (wanted[name], old[name] if replaces else None)
            kept.append(json.loads(cli("convert", *flags, *extra, "--resume", "--json").out)["resumed"])
            assert finished_output("out") == wanted
    assert len(set(kept)) >= 3


@pytest.mark.parametrize(("before", "after"), [(None, 3), (3, 3), (2, 3), (4, 3), (None, None)])
def test_a_crash_at_any_step_can_be_resumed(here, monkeypatch, before, after):
    """A copy of the output, taken just before each rename and removal, is what a crash there would leave."""
    pipeline = Pipeline.from_tar(write_inputs(here / "in", each=5))
    options = {"shards": after, "index": True, "overwrite": before is not None, "workers": 0}
    os.mkdir("out")
    if before:
        pipeline.shuffle().write_tfrecord("out/train", shards=before, index=True)
    old, crashes = visible_files("out"), []

    def copying_first(change):
        def changed(*paths):
            crashes.append(shutil.copytree("out", f"crash{len(crashes)}"))
            change(*paths)

        return changed

    with monkeypatch.context() as patches:
        patches.setattr(os, "replace", copying_first(os.replace))
        patches.setattr(os, "remove", copying_first(os.remove))
        pipeline.write_tfrecord("out/train", **options)
    wanted = finished_output("out")
    assert len(crashes) > 12
    for crash in crashes:
        with suppress(StorageError):  # A set that readers accept is all of the old one, or all of the new.
            TFRecordReader(f"{crash}/train*")
            assert visible_files(crash) in (old, visible_files("out"))
        if Path(crash, ".tfdata/train/manifest.json").exists():
            assert visible_files(crash) in (old, visible_files("out"))
        pipeline.write_tfrecord(f"{crash}/train", resume=True, **options)
        assert finished_output(crash) == wanted


def refuse_sevens(sample):
    if int(sample["cls"]) % 7 == 0:
        raise ValueError("a seven")
    return sample


def test_resuming_does_only_what_is_missing_and_reports_on_all(here):
    pipeline = Pipeline.from_tar(write_inputs(here / "in")).transform(SampleF(refuse_sevens))
    pipeline = pipeline.filter(lambda sample: int(sample["cls"]) % 5)
    whole = pipeline.write_tfrecord("whole/train", shards=6, on_error=Skip())
    with pytest.raises(Interrupted):
        pipeline.write_tfrecord("out/train", shards=6, on_error=Skip(), progress=interrupt_at(70))
    assert len(visible_files("out")) == 3
    assert not (here / "out/.tfdata/train/manifest.json").exists()
    with pytest.raises(StorageError, match=r"it is unfinished: pass resume=True"):
        pipeline.write_tfrecord("out/train", shards=6)
    (here / "out/train-00001-of-00006").write_bytes(b"cut")
    inodes, steps = {path.name: path.stat().st_ino for path in here.glob("out/train-*")}, []
    report = pipeline.write_tfrecord(
        "out/train", shards=6, on_error=Skip(), resume=True, progress=steps.append
    )
    assert finished_output("out") == finished_output("whole")
    assert [(here / "out" / name).stat().st_ino == inode for name, inode in sorted(inodes.items())] == [
        True,
        False,
        True,
    ]
    assert (report.resumed, report.stats["load"].records_in, steps[0], steps[-1]) == (
        2,
        80,
        (40, 120),
        (120, 120),
    )
    assert (report.read, report.records, report.filtered, report.skipped) == (
        120,
        whole.records,
        whole.filtered,
        18,
    )
    assert sorted(map(str, report.errors)) == sorted(map(str, whole.errors))
    with pytest.raises(TFDataError, match="a seven"):
        pipeline.write_tfrecord("out/train", shards=6, resume=True)


def labelled(offset):
    return SampleF(lambda sample: {**sample, "cls": int(sample["cls"]) + offset})


@pytest.mark.parametrize(
    "change",
    [{"shards": 5}, {"seed": 1}, {"compression": "gzip"}, {"index": True}, {"offset": 2}, "edited", "added"],
    ids=str,
)
def test_resuming_is_refused_after_a_change(here, change):
    def convert(offset=1, **options):
        pipeline = Pipeline.from_tar("in/*.tar").transform(labelled(offset))
        return pipeline.write_tfrecord("out/train", **{"shards": 4} | options)

    write_inputs(here / "in")
    with pytest.raises(Interrupted):
        convert(progress=interrupt_at(70))
    left = finished_output("out")
    if isinstance(change, str):
        (here / ("in/0.tar" if change == "edited" else "in/9.tar")).write_bytes(noisy_tar(range(1, 41)))
    options = {} if isinstance(change, str) else change
    with pytest.raises(UsageError, match=f"cannot resume: the {'options' if options else 'inputs'} changed"):
        convert(resume=True, **options)
    assert finished_output("out") == left
    convert(overwrite=True, **options)
    assert len(list(TFRecordReader("out/train-*"))) == (160 if change == "added" else 120)


class Offset:
    def __init__(self, amount):
        self.amount = amount

    def __call__(self, sample):
        return {**sample, "cls": int(sample["cls"]) + self.amount}

    def add(self, sample):
        return self(sample)


def from_arguments(offset, resume):
    arguments = SimpleNamespace(offset=offset, resume=resume)
    return lambda sample: {**sample, "cls": int(sample["cls"]) + arguments.offset}


def from_a_class(offset, resume):
    class Settings:
        OFFSET, RESUME = offset, resume

    return lambda sample: {
        name: int(value) + Settings.OFFSET for name, value in sample.items() if name == "cls"
    }


@pytest.mark.parametrize(
    "function",
    [from_arguments, from_a_class, lambda offset, _: Offset(offset), lambda offset, _: Offset(offset).add],
    ids=["arguments", "class", "callable", "method"],
)
def test_resuming_checks_the_attributes_that_a_function_reads_and_no_others(here, function):
    def convert(offset, resume, **options):
        pipeline = Pipeline.from_tar("in/*.tar").transform(SampleF(function(offset, resume)))
        return pipeline.write_tfrecord("out/train", shards=4, resume=resume, **options)

    write_inputs(here / "in")
    with pytest.raises(Interrupted):
        convert(1, False, progress=interrupt_at(70))
    with pytest.raises(UsageError, match="cannot resume: the options changed"):
        convert(2, True)
    assert convert(1, True).resumed
    assert numbers_in(visible_files("out")) == list(range(1, 121))


def refuse_all(sample):
    raise ValueError("none is good")


@pytest.mark.parametrize("options", [{}, {"shards": 3}, {"shard_size": 4000}], ids=str)
@pytest.mark.parametrize("streamed", [False, True])
def test_an_overwrite_that_skips_every_record_keeps_the_earlier_output(here, options, streamed):
    pipeline = Pipeline.from_tar(write_inputs(here / "in", each=5))
    pipeline.write_tfrecord("out/train", shards=2)
    before, failing = finished_output("out"), pipeline.transform(SampleF(refuse_all))
    failing = failing.take(15) if streamed else failing
    with pytest.raises(TFDataError, match=r"none is good.*the earlier output is kept"):
        failing.write_tfrecord("out/train", overwrite=True, on_error=Skip(), **options)
    assert finished_output("out") == before
    assert pipeline.write_tfrecord("out/train", shards=2, resume=True).resumed == 2


@pytest.mark.parametrize("stop", range(8))
def test_a_failed_overwrite_never_mixes_the_splits_of_two_conversions(here, cli, monkeypatch, stop):
    def convert(shares, output, *flags, status=0):
        cli("convert", "in/*.tar", "--split", shares, "--shards", 2, "-o", output, *flags, status=status)

    def failing(source, target):
        if str(target).endswith((".shard", "-of-00002")) and next(renames) == stop:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        replace(source, target)

    write_inputs(here / "in")
    convert("train=0.8,val=0.2", "out/")
    convert("train=0.3,val=0.7", "whole/")
    old, new = visible_files("out"), visible_files("whole")
    renames, replace = itertools.count(), os.replace
    with monkeypatch.context() as patches:
        patches.setattr(os, "replace", failing)
        convert("train=0.3,val=0.7", "out/", "--overwrite", status=1)
    left = visible_files("out")
    assert left == old if stop < 4 else left.items() < new.items()
    convert("train=0.3,val=0.7", "out/", "--overwrite", "--resume")
    assert finished_output("out") == finished_output("whole")


@pytest.mark.parametrize("room", [100, 30_000, 46_500])
def test_a_full_disk_is_named_and_can_be_resumed_from(here, cli, monkeypatch, room):
    flags = ["convert", write_inputs(here / "in"), "--shards", "6", "--on-error", "skip"]
    cli(*flags, "-o", "whole/train")
    writev = os.writev

    def filling(descriptor, pieces):
        nonlocal room
        if (room := room - sum(map(len, pieces))) < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return writev(descriptor, pieces)

    with monkeypatch.context() as patches:
        patches.setattr(os, "writev", filling)
        [message] = cli(*flags, "-o", "out/train", status=1).err.splitlines()
    assert "cannot write: No space left on device" in message
    assert ("--resume" in message) == bool(visible_files("out"))
    assert not list(here.glob("out/**/*.tmp"))
    cli(*flags, "-o", "out/train", "--resume")
    assert finished_output("out") == finished_output("whole")


def test_a_second_conversion_is_refused_while_the_first_runs(here):
    inputs, refusals = write_inputs(here / "in"), []

    def start_another(reached):
        if reached.done > 50 and not refusals:
            command = [sys.executable, "-m", "tfdata", "convert", inputs, "-o", "out/train", "--overwrite"]
            refusals.append(subprocess.run(command, capture_output=True, text=True))
            Pipeline.from_tar(inputs).write_tfrecord("out/other")

    Pipeline.from_tar(inputs).write_tfrecord("out/train", shards=4, progress=start_another)
    assert (refusals[0].returncode, refusals[0].stderr) == (
        1,
        "error: out/train: another conversion is writing here\n",
    )
    assert numbers_in(visible_files("out")) == list(range(120)) * 2


def test_a_shard_that_vanishes_is_never_listed_in_a_manifest(here):
    def remove_first(reached):
        (here / "out/train-00000-of-00004").unlink(missing_ok=True)

    with pytest.raises(StorageError, match="train-00000-of-00004: this shard was removed"):
        Pipeline.from_tar(write_inputs(here / "in")).write_tfrecord(
            "out/train", shards=4, progress=remove_first
        )
    assert not (here / "out/.tfdata/train/manifest.json").exists()


def test_a_conversion_left_by_the_first_release_is_resumed(here):
    """These files are as version 1 wrote them. They must never be edited to make this test pass."""
    os.utime(write("in", framed(*(example_bytes(cls=[n]) for n in range(4)))), ns=(10**18, 10**18))
    os.makedirs("out/.tfdata/train/work")
    write("out/train-00000-of-00002", framed(example_bytes(cls=[3]), example_bytes(cls=[0])))
    write(
        "out/.tfdata/train/conversion.json",
        b'{"count": 2, "signature": {"inputs": "89c59c4047c39dee", "options": "ce9131dab25e85ee"}, '
        b'"staged": false, "earlier": [], "version": 1, "state": "writing"}',
    )
    write(
        "out/.tfdata/train/work/0.json",
        b'{"version": 1, "shard": {"name": "train-00000-of-00002", "records": 2, "bytes": 64, '
        b'"checksum": 1475930844}, "read": 2, "filtered": 0, "errors": [], "field_sets": [[["cls"], 2]], '
        b'"notes": {}}',
    )
    report = Pipeline.from_tfrecord("in").shuffle().write_tfrecord("out/train", shards=2, seed=1, resume=True)
    assert (report.resumed, report.written) == (1, 4)
    assert sorted(numbers_in(visible_files("out"))) == [0, 1, 2, 3]


def test_what_cannot_be_resumed_says_why(here):
    with pytest.raises(UsageError, match="cannot be resumed: the source can be read only once"):
        Pipeline.from_samples(iter([{"a": b""}])).write_tfrecord("out", resume=True)
    samples = Pipeline.from_samples([{"a": b""}])
    samples.write_tfrecord("out")
    with pytest.raises(UsageError, match="written without a record of its inputs"):
        samples.write_tfrecord("out", resume=True)
