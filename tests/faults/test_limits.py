"""Memory that must not grow with large files, large claims or many bad records."""

import gzip
import json
import os
import struct
import tarfile
import tracemalloc
from pathlib import Path

import pytest
import zstandard
from tfrecord.writer import TFRecordWriter as TheirWriter

from tests.engines.inputs import all_files
from tests.helpers import framed, tar_bytes, write
from tests.oracles import in_new_process
from tfdata import Pipeline, Skip, TarReader, TFRecordReader

pytestmark = pytest.mark.usefixtures("here")
needs_linux = pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="it reads Linux's /proc")

COMMAND = """
import re, tfdata.cli
assert tfdata.cli.run(arguments) == 0
result = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
"""
SIZES = [2000] * 500 + [40_000_000] * 24 + [2000, 40_000_000] * 8


def peak_megabytes(*arguments):
    return in_new_process(COMMAND, *arguments)


def with_holes(path, pieces):
    """Each piece is bytes, or a number of zeros that take no room on the disk."""
    with open(path, "wb") as file:
        for piece in pieces:
            file.write(piece) if isinstance(piece, bytes) else file.seek(piece, os.SEEK_CUR)
        file.truncate()
    return path


def tar_header(name, size):
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf()


@needs_linux
@pytest.mark.parametrize(
    "command",
    [
        "verify in",
        "convert in -o out",
        "convert in -o out --shuffle --shards 3 --workers 16",
        "convert list.csv --file-column path -o out --split a=0.5,b=0.5",
        "convert in.tar -o out --shuffle",
        "convert in --layout tfds --type image=bytes --dry-run",
    ],
)
def test_large_files_among_small_ones_stay_under_400_megabytes(command):
    os.makedirs("in/a")
    sizes = SIZES[490:] if "tfds" in command else SIZES
    paths = [f"in/a/{n:04}.jpg" for n in range(len(sizes))]
    # Links, so that the system caches the zeros of one large file only.
    originals = {size: with_holes(f"zeros{size}", [size]) for size in set(sizes)}
    for path, size in zip(paths, sizes):
        os.link(originals[size], path)
    write("list.csv", "\n".join(["path", *paths]).encode())
    members = ((tar_header(path, size), size + -size % 512) for path, size in zip(paths, SIZES))
    with_holes("in.tar", [*(piece for member in members for piece in member), 1024])
    # Zeros take no room once they are compressed.
    flags = ["--compression", "gzip"] if "-o" in command else ["-o", "set"] * ("tfds" in command)
    assert peak_megabytes(*command.split(), *flags) < 400


def test_gzip_expands_a_little_at_a_time():
    write("in", gzip.compress(framed(*[bytes(100_000)] * 800)))
    tracemalloc.start()
    count = sum(1 for _ in TFRecordReader("in", record_type="raw"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 800 and peak < 20e6


def test_long_rows_are_read_a_few_at_a_time():
    write("rows.jsonl", b"".join(b'{"text": "%s"}\n' % (b"a" * 1_000_000) for _ in range(100)))
    pipeline = Pipeline.from_manifest("rows.jsonl")
    for plan in (pipeline, pipeline.shuffle()):
        tracemalloc.start()
        count = sum(1 for _ in plan.run(workers=2))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert count == 100 and peak < 50e6


def oversized(kind, size):
    """A good record, one of `size` zeros, and another good one."""
    if kind == "tar":
        return [
            tar_bytes([("a.bin", b"1")])[:1024],
            tar_header("b.bin", size),
            size,
            tar_bytes([("c.bin", b"3")]),
        ]
    length = struct.pack("<Q", size)
    return [framed(b"1"), length + TheirWriter.masked_crc(length), size + 4, framed(b"3")]


def compressed(pieces):
    """Frames of zstd may be joined, so that one of zeros can be used many times."""
    zeros = zstandard.compress(bytes(1 << 24))
    return b"".join(
        zstandard.compress(piece)
        if isinstance(piece, bytes)
        else zeros * (piece >> 24) + zstandard.compress(bytes(piece % (1 << 24)))
        for piece in pieces
    )


READERS = {
    "tar": lambda source, **options: (each["bin"] for each in TarReader(source, **options)),
    "tfrecord": lambda source, **options: TFRecordReader(source, record_type="raw", **options),
    "shuffled tar": lambda source, **options: sorted(
        each["bin"] for each in Pipeline.from_tar(source).shuffle().run(**options)
    ),
    "shuffled tfrecord": lambda source, **options: sorted(
        Pipeline.from_tfrecord(source, record_type="raw").shuffle().run(**options)
    ),
}


@needs_linux
@pytest.mark.parametrize(
    ("reader", "form"),
    [*((reader, "plain") for reader in READERS), ("tar", "zstd"), ("tfrecord", "zstd"), ("tar", "pipe")],
)
def test_a_record_over_the_limit_is_refused_unread(reader, form):
    size = 8 << 30 if form == "plain" else 2 << 30
    pieces = oversized(reader.split()[-1], size)
    with_holes("in", pieces) if form == "plain" else write("in", compressed(pieces))
    code = f"""
        import resource
        from tests.helpers import Pipe
        from tests.faults.test_limits import READERS, Skip
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
        source, skip = Pipe(open("in", "rb").read()) if {form == "pipe"} else "in", Skip()
        result = list(READERS[{reader!r}](source, on_error=skip)), list(map(str, skip.errors))
    """
    records, [error] = in_new_process(code)
    assert records == [b"1", b"3"]
    assert "record 1" in error and error.endswith(f"has {size:,} bytes; the limit is 2 GiB")


@needs_linux
def test_many_skipped_records_take_no_memory_and_are_all_listed():
    def convert(count, *flags):
        return peak_megabytes("convert", f"{count}.tfrecord", "-o", f"{count}/out", "--shards", 2, *flags)

    bad = framed(b"bad")[:-1] + b"?"
    for count in (2000, 120_000):
        write(f"{count}.tfrecord", framed(b"") + bad * count)
    assert convert(120_000, "--on-error", "skip") < convert(2000, "--on-error", "skip") + 40
    assert os.path.getsize("120000/.tfdata/out/conversion.json") < 2000
    rejects = Path("120000/rejects-out.jsonl").read_bytes()
    assert [json.loads(line)["record"] for line in rejects.splitlines()] == [*range(1, 120_001)]
    os.remove("120000/out-00001-of-00002")
    convert(120_000, "--on-error", "skip", "--resume")
    assert Path("120000/rejects-out.jsonl").read_bytes() == rejects


def test_a_shard_whose_list_of_skipped_records_is_gone_is_written_again():
    def convert(**options):
        return Pipeline.from_tfrecord("in").write_tfrecord("out/a", shards=2, on_error=Skip(), **options)

    write("in", framed(b"", b"\xff", b"", b"\xff"))
    convert()
    os.remove("out/.tfdata/a/a-00001-of-00002.skipped.gz")
    report = convert(resume=True)
    assert (report.resumed, [error.record for error in report.errors]) == (1, [1, 3])
    write("in", framed(b"", b""))
    convert(overwrite=True)
    assert all_files(Path("out/.tfdata/a")) == ["conversion.json", "manifest.json"]


@pytest.mark.parametrize(
    "pattern",
    [
        "{a,b}" * 2000,
        "{1..1}" * 2000,
        "{0..%s}" % ("9" * 5000),
        "*/" * 2000,
        "{0..999999999999}",
        "{" + "," * 50_000,
    ],
    ids=["choices", "ranges", "digits", "folders", "count", "unclosed"],
)
def test_an_absurd_pattern_gets_one_line(here, capsys, pattern):
    from tfdata.cli import run

    assert run(["head", pattern]) in (1, 2)
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and len(line) < 1200
