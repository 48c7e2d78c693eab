"""inspect, head, verify and index."""

import base64
import gzip
import json
import os
from pathlib import Path

import pytest
from tfrecord.tools.tfrecord2idx import create_index

from tests.helpers import example_bytes, framed, numbered_tar, write, write_tar

RECORDS = framed(
    example_bytes(x=[1, 2, 3], b=[b"\xff\xd8\xff\xe0"], f=[float("nan")]), example_bytes(x=[4], b=[b"hi"])
)


def test_inspect_gives_counts_types_lengths_and_sizes(cli):
    found = json.loads(cli("inspect", write("in", gzip.compress(RECORDS)), "--json").out)
    assert (found["format"], found["records"], found["features"]["f"]["records"]) == ("tfrecord", 2, 1)
    x, b = found["features"]["x"], found["features"]["b"]
    assert (x["types"], x["length"]) == ({"int64": 2}, {"min": 1, "mean": 2, "max": 3, "total": 4})
    assert (b["size"]["total"], b["contents"]) == (6, {"JPEG": 1, "text": 1})
    assert cli("inspect", "in").out.splitlines()[-1].split() == ["x", "int64", "2", "1", "to", "3"]
    assert cli("inspect", "in", "--limit", 1).out.startswith("the first 1 ")


def test_inspect_reads_every_real_file(cli, public_data):
    paths = [*sorted((public_data / "tfrecord").iterdir()), *sorted((public_data / "tar").iterdir())]
    counts = [json.loads(cli("inspect", path, "--json").out)["records"] for path in paths]
    assert counts == [4, 4, 424, 4500, 7, 1, 90, 10, 10, 21]


def test_head_shows_values_briefly_or_as_strict_json(cli):
    assert "<JPEG, 4 B>" in cli("head", write("in", RECORDS + b"damage that is never reached"), "-n", 1).out
    first, second = map(json.loads, cli("head", "in", "-n", 2, "--json").out.splitlines())
    assert base64.b64decode(first.pop("b")[0]["base64"]) == b"\xff\xd8\xff\xe0"
    assert (first, second) == ({"f": ["nan"], "x": [1, 2, 3]}, {"b": ["hi"], "x": [4]})


@pytest.mark.parametrize("command", ["head", "inspect"])
def test_a_files_text_cannot_act_on_the_terminal(cli, command):
    assert "\x1b" not in cli(command, write_tar("\x1b.tar", [("a\x1b[2J.\x1b[31m", b"\x1b[0m")])).out


@pytest.mark.parametrize("command", ["head", "inspect", "verify", "index"])
def test_a_wrong_or_missing_file_is_one_line(cli, command):
    assert cli(command, "absent", status=1).err == "error: absent: cannot read: no such file\n"
    assert "not a TFRecord" in cli(command, write("photo", b"\xff\xd8\xff" + bytes(600)), status=1).err


def test_verify_lists_every_damaged_record(cli):
    assert cli("verify", write("in", RECORDS)).out.startswith("ok: 2 records")
    found = json.loads(
        cli("verify", write("in", RECORDS.replace(b"hi", b"ho") + RECORDS[:-1]), "--json", status=1).out
    )
    assert [problem["record"] for problem in found["problems"]] == [1, 3] and not found["ok"]


@pytest.mark.parametrize(
    "tamper, message",
    [
        (lambda a, b: write(a, Path(b).read_bytes()), "not the records that the manifest lists"),
        (lambda a, b: write(a, b""), "lists 2 records, but there are 0"),
        (lambda a, b: os.remove(b), "missing"),
        (lambda a, b: write(f".tfdata/t/{a}.index", b"0 1\n"), "stale"),
    ],
)
def test_verify_compares_shards_with_their_manifest_and_indexes(cli, tamper, message):
    cli("convert", numbered_tar("in.tar", range(4)), "-o", "t", "--shards", 2, "--index")
    assert "2 compared with a manifest" in cli("verify", "t-*").out
    tamper("t-00000-of-00002", "t-00001-of-00002")
    assert message in cli("verify", "t-00000-of-00002", status=1).out


def test_index_writes_what_the_tfrecord_package_writes(cli):
    create_index(write("in", RECORDS), "theirs")
    path = cli("index", "in").out.strip()
    cli("index", "in", "-o", "ours")
    assert Path(path).read_bytes() == Path("ours").read_bytes() == Path("theirs").read_bytes()
    write("in", RECORDS * 2)
    assert "--overwrite" in cli("index", "in", status=1).err
    cli("index", "in", "--overwrite")
    assert len(Path(path).read_text().splitlines()) == 4


def test_index_refuses_compressed_files_and_never_replaces_its_input(cli):
    assert "compressed" in cli("index", write("packed", gzip.compress(RECORDS)), status=2).err
    cli("index", write("in", RECORDS), "-o", "in", "--overwrite", status=2)
    assert Path("in").read_bytes() == RECORDS
