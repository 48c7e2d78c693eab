import json
import os
import pty
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from tfrecord.reader import tfrecord_loader

from tests.helpers import example_bytes, framed, numbered_tar, tar_bytes, visible_files, write, write_tar

COMMAND = [sys.executable, "-m", "tfdata"]


def records(*paths, **options):
    loaded = (record for path in paths for record in tfrecord_loader(str(path), None, **options))
    return [
        {name: value if isinstance(value, bytes) else value.tolist() for name, value in r.items()}
        for r in loaded
    ]


def test_types_renames_and_selections(cli):
    write_tar(
        "in.tar", [("a.jpg", b"J"), ("a.cls", b"486\n"), ("a.txt", b"t"), ("b.png", b"P"), ("b.cls", b"7")]
    )
    flags = ["--type", "cls=INT64", "--rename", "image=jpg,png", "--select", "image", "--select", "cls"]
    printed = cli("convert", "in.tar", "-o", "out", *flags)
    assert records("out") == [{"image": b"J", "cls": [486]}, {"image": b"P", "cls": [7]}]
    assert printed.out == "" and printed.err.startswith("read 2, wrote 2, skipped 0")


def test_a_name_that_no_record_has_is_reported(cli):
    printed = cli(
        "convert", numbered_tar("in.tar", range(2)), "-o", "out", "--type", "clss=int64", "--rename", "x=y"
    )
    assert "2 of 2 records lack 'clss'" in printed.err and "lack 'x'" in printed.err


def test_shuffled_indexed_shards_with_nothing_else_under_their_prefix(cli):
    numbered_tar("in.tar", range(50))
    printed = cli("convert", "in.tar", "-o", "out/t", "--shards", 2, "--shuffle", "--index", "--json")
    paths = json.loads(printed.out)["paths"]
    assert (
        paths == sorted(map(str, Path().glob("out/t*"))) == ["out/t-00000-of-00002", "out/t-00001-of-00002"]
    )
    labels = [int(record["cls"]) for record in records(*paths)]
    assert labels != sorted(labels) == list(range(50))
    assert len(list(Path("out/.tfdata/t").glob("*.index"))) == 2


def test_resharding_keeps_every_payload_whatever_it_holds(cli):
    data = framed(b"\xff not a message", b"", example_bytes(b=[1], a=[2]))
    cli("convert", write("in", data), "-o", "out/t", "--shard-size", "1B")
    assert len(visible_files("out")) == 3 and b"".join(visible_files("out").values()) == data


def test_a_tfrecords_features_can_be_retyped(cli):
    write("in", framed(example_bytes(cls=[b"12"], x=[0.5], y=[1])))
    cli(
        "convert",
        "in",
        "-o",
        "out.gz",
        "--type",
        "label=int64",
        "--rename",
        "label=cls",
        "--select",
        "label,x",
    )
    assert records("out.gz", compression_type="gzip") == [{"label": [12], "x": [0.5]}]


def test_back_to_a_tar(cli):
    cli("convert", numbered_tar("in.tar", [5], size=3), "-o", "mid", "--type", "cls=int64")
    cli("convert", "mid", "-o", "out.tar.gz")
    with tarfile.open("out.tar.gz", "r:gz") as archive:
        assert {m.name: archive.extractfile(m).read() for m in archive} == {
            "00005.bin": bytes(3),
            "00005.cls": b"5",
        }


def test_existing_output_is_replaced_only_with_overwrite(cli):
    write("out", b"precious")
    assert "--overwrite" in cli("convert", numbered_tar("in.tar", [1]), "-o", "out", status=1).err
    assert Path("out").read_bytes() == b"precious"
    cli("convert", "in.tar", "-o", "out", "--overwrite")
    assert len(records("out")) == 1


def test_a_bad_record_fails_in_one_line_or_is_skipped_and_listed(cli):
    write_tar("in.tar", [("a.cls", b"1"), ("b\x1b[2J\n.cls", b"cat")])
    arguments = "convert", "in.tar", "-o", "out", "--type", "cls=int64"
    [line] = cli(*arguments, status=1).err.splitlines()
    assert line.startswith("error: in.tar, record 1, key 'b\\x1b[2J\\n', field 'cls'") and os.listdir() == [
        "in.tar"
    ]
    cli(*arguments, "--on-error", "skip", "--max-errors", 0, status=1)
    assert "wrote 1, skipped 1" in cli(*arguments, "--on-error", "skip").err


@pytest.mark.parametrize(
    "flags",
    [
        ["--type", "cls"],
        ["--type", "cls=integer"],
        ["--shards", "2", "--shard-size", "1MB"],
        ["--shard-size", "big"],
        ["--nope"],
        ["-o", "out.tar.zst"],
    ],
)
def test_a_wrong_call_is_one_line_and_status_2(cli, flags):
    assert (
        len(cli("convert", numbered_tar("in.tar", [1]), "-o", "out", *flags, status=2).err.splitlines()) == 1
    )


def test_from_stdin_to_stdout(here):
    data = tar_bytes([("0.a", b"1"), ("1.a", b"2"), ("0.b", b"3")], mode="w:gz")
    command = [*COMMAND, "convert", "-", "-o", "-"]
    failed = subprocess.run(command, input=data, capture_output=True)
    assert failed.returncode == 1 and b"--spool" in failed.stderr and b"Traceback" not in failed.stderr
    done = subprocess.run([*command, "--spool"], input=data, capture_output=True, check=True)
    assert records(write("out", done.stdout)) == [
        {"__key__": b"0", "a": b"1", "b": b"3"},
        {"__key__": b"1", "a": b"2"},
    ]


def test_a_terminal_gets_a_progress_bar(here):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "convert", numbered_tar("in.tar", range(9)), "-o", "out"]
    subprocess.run(command, stderr=theirs, check=True, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    while b"wrote 9" not in shown:
        shown += os.read(ours, 1 << 16)
    os.close(ours)
    assert b"converting" in shown and b"9 records" in shown


def test_a_reader_that_leaves_causes_no_traceback(here):
    command = [*COMMAND, "convert", numbered_tar("in.tar", range(99), 50_000), "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)
