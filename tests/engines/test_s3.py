"""Conversions from and to a real S3 server."""

import json
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

from tests.engines import sources
from tests.engines.inputs import finished_output, noisy_tar, numbers_in, write_inputs
from tests.helpers import visible_files
from tests.servers.s3 import BUCKET, aim_at, cutting_relay
from tfdata import (
    Pipeline,
    Skip,
    StorageError,
    TarReader,
    TFDataWarning,
    TFRecordReader,
    TFRecordWriter,
    UsageError,
)
from tfdata.storage import files, lock, uploads
from tfdata.storage.inputs import input_file

SIDECARS = [".tfdata/train/conversion.json", ".tfdata/train/manifest.json"]
MEGABYTE = random.Random(0).randbytes(1 << 20)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(files, "PART_BYTES", 5 << 20)


def test_cut_connections_lose_and_repeat_nothing(bucket, here, monkeypatch, cli):
    local = write_inputs(here / "in", files=3, each=30, size=30_000)
    remote = bucket.put_folder(here / "in", "in")
    with cutting_relay(bucket.endpoint, down=300_000) as relay:
        aim_at(relay.url, monkeypatch)
        for name, flags in (
            ("one", []),
            ("cut", ["--shards", 4]),
            ("mixed", ["--shard-size", "1MB", "--shuffle"]),
        ):
            cli("convert", local, "-o", f"{name}/train", *flags)
            cli(
                "convert",
                f"{remote}/{{0..2}}.tar" if flags else f"{remote}/*.tar",
                "-o",
                f"{bucket.url}/{name}/train",
                *flags,
            )
            assert bucket.visible_files(name) == visible_files(name)
            assert sorted(numbers_in(bucket.visible_files(name))) == list(range(90))
        assert "90" in cli("verify", f"{bucket.url}/mixed/train-*").out
    assert relay.cuts >= 6


def test_every_source_and_layout(bucket, here, cli, testdata):
    local = sources.copy_of(testdata, here / "in")
    remote = bucket.put_folder(local, "in")
    for kind in sources.COMMANDS:
        cli(*sources.arguments(kind, local), "-o", f"{kind}/data")
        cli(*sources.arguments(kind, remote), "-o", f"{bucket.url}/{kind}/data")
        names = [name for name in bucket.names(kind) if not name.endswith("conversion.json")]
        assert {name: bucket.get(f"{kind}/{name}") for name in names} == finished_output(kind) != {}
    read = [
        [dict(sample) for sample in Pipeline.from_tfds(f"{place}/tfds/data", "val")]
        for place in (here, bucket.url)
    ]
    assert read[0] == read[1] != []


def test_a_signed_url_is_read_without_credentials(bucket):
    bucket.put("a b+c.tar", noisy_tar(range(3)))
    url = bucket.client.generate_presigned_url(
        "get_object", {"Bucket": BUCKET, "Key": f"{bucket.prefix}/a b+c.tar"}
    )
    assert sorted(sample["cls"] for sample in Pipeline.from_tar(url).shuffle()) == [b"0", b"1", b"2"]


def test_an_object_larger_than_any_connection_carries_is_read(bucket, monkeypatch):
    url = bucket.put("data", MEGABYTE * 3)
    with cutting_relay(bucket.endpoint, down=500_000) as relay:
        aim_at(relay.url, monkeypatch)
        assert input_file(url).read_bytes() == MEGABYTE * 3
    assert relay.cuts >= 6


@pytest.mark.parametrize("replacement", [MEGABYTE[::-1], b"short"], ids=["other", "shorter"])
def test_an_object_that_is_replaced_mid_read_is_an_error(bucket, replacement):
    with input_file(bucket.put("data", MEGABYTE)).open() as handle:
        assert handle.read_at(0, 1000) == MEGABYTE[:1000]
        bucket.put("data", replacement)
        with pytest.raises(StorageError, match="changed while it was in use"):
            handle.read_at(900_000, 1000)


def test_an_upload_appears_whole_or_not_at_all(bucket, small_parts):
    with suppress(ZeroDivisionError), TFRecordWriter(f"{bucket.url}/out/train") as writer:
        writer.write_all([MEGABYTE] * 12)
        assert bucket.unfinished_uploads() and not bucket.visible_files("out")
        1 / 0  # noqa: B018
    assert bucket.names("out") == bucket.unfinished_uploads() == []
    with TFRecordWriter(f"{bucket.url}/out/train") as writer:
        writer.write_all([MEGABYTE] * 12)
    assert list(TFRecordReader(f"{bucket.url}/out/train", record_type="raw")) == [MEGABYTE] * 12
    assert bucket.names("out") == [*SIDECARS, "train"]


@pytest.mark.parametrize("kind", ["S3Upload", "ObjectUpload"])
@pytest.mark.parametrize("size", [5 << 20, 11_000_000])
def test_parts_join_up_however_they_were_written(bucket, small_parts, monkeypatch, kind, size):
    """Google's store gets the second kind, which asks only for what fsspec promises."""
    monkeypatch.setattr(files, "S3Upload", getattr(uploads, kind))
    data = random.Random(1).randbytes(size)
    with files.pending_file(f"{bucket.url}/data") as file:
        file.write([data[:7], b"", data[7:10_900_000]])
        file.write([data[10_900_000:]])
        assert bucket.client.list_objects_v2(Bucket=BUCKET, Prefix=f"{bucket.prefix}/data")["KeyCount"] == 0
    assert bucket.get("data") == data


def test_an_upload_that_keeps_being_cut_leaves_nothing(bucket, monkeypatch):
    with cutting_relay(bucket.endpoint, up=300_000) as relay:
        aim_at(relay.url, monkeypatch)
        monkeypatch.setattr("s3fs.S3FileSystem.retries", 2)
        from fsspec.config import conf

        conf["s3"]["config_kwargs"] = {"retries": {"max_attempts": 0}}
        with (
            pytest.raises(StorageError, match="train: cannot write"),
            TFRecordWriter(f"{bucket.url}/out/train") as writer,
        ):
            writer.write(MEGABYTE)
    assert bucket.names("out") == []


def test_overwriting_indexes_and_empty_shards(bucket, here):
    pipeline, output = Pipeline.from_tar(write_inputs(here / "in", 1, 3)), f"{bucket.url}/out/train"
    pipeline.write_tfrecord(output, shards=2, compression="gzip")
    with pytest.raises(StorageError, match="the output exists"):
        pipeline.write_tfrecord(output, shards=2)
    with pytest.raises(UsageError, match="this input is also the output"):
        Pipeline.from_tfrecord(f"{output}-*").write_tfrecord(output, shards=3, overwrite=True)
    for place in (output, "out/train"):
        pipeline.write_tfrecord(place, shards=4, index=True, overwrite=True)
    names = [name for name in bucket.names("out") if "conversion" not in name]
    assert len(names) == 4 + 4 + 1
    assert {name: bucket.get(f"out/{name}") for name in names} == {
        name: (here / "out" / name).read_bytes() for name in names
    }
    shuffled = Pipeline.from_tfrecord(f"{output}-*").shuffle()
    assert sorted(example.get_bytes("cls") for example in shuffled) == [b"0", b"1", b"2"]


KILLED = """
import os, signal, sys
from tfdata import Pipeline
from tfdata.storage import files
files.PART_BYTES = 5 << 20
def die(reached):
    if reached.done >= 27:
        os.kill(os.getpid(), signal.SIGKILL)
Pipeline.from_tar(sys.argv[1]).write_tfrecord(sys.argv[2], shards=2, workers=0, progress=die)
"""


def test_a_killed_conversion_is_resumed_at_once(bucket, here, small_parts):
    (here / "in.tar").write_bytes(noisy_tar(range(28), 1_200_000))
    Pipeline.from_tar("in.tar").write_tfrecord("whole/train", shards=2)
    output = f"{bucket.url}/out/train"
    assert subprocess.run([sys.executable, "-c", KILLED, "in.tar", output]).returncode == -signal.SIGKILL
    assert list(bucket.visible_files("out")) == ["train-00000-of-00002"]
    assert bucket.unfinished_uploads()
    assert Pipeline.from_tar("in.tar").write_tfrecord(output, shards=2, resume=True).resumed == 1
    assert bucket.visible_files("out") == visible_files("whole")
    assert bucket.names("out") == [*SIDECARS, *visible_files("whole")]
    assert bucket.unfinished_uploads() == []


LEFT_OPEN = """
import sys, tfdata
writer = tfdata.TFRecordWriter(sys.argv[1])
for _ in range(20):
    writer.write(bytes(1 << 20))
"""


def test_a_writer_that_is_left_open_lets_the_program_end(bucket):
    output = f"{bucket.url}/out/train"
    done = subprocess.run([sys.executable, "-c", LEFT_OPEN, output], capture_output=True, timeout=60)
    assert done.returncode == 0 and b"never closed" in done.stderr
    assert bucket.visible_files("out") == {}
    with TFRecordWriter(output) as writer:
        writer.write(b"again")
    assert list(bucket.visible_files("out")) == ["train"]
    assert bucket.unfinished_uploads() == []


def test_resuming_knows_an_object_by_its_version(bucket):
    url, output = bucket.put("in/0.tar", noisy_tar(range(4))), f"{bucket.url}/out/train"
    Pipeline.from_tar(f"{bucket.url}/in/*").write_tfrecord(output, shards=2)
    assert Pipeline.from_tar(url).write_tfrecord(output, shards=2, resume=True).resumed == 2
    bucket.put("in/0.tar", noisy_tar(range(1, 5)))
    with pytest.raises(UsageError, match="the inputs changed"):
        Pipeline.from_tar(url).write_tfrecord(output, shards=2, resume=True)


class TestTheLease:
    OTHER = f"out/.tfdata/train/{'0' * 32}.lease"

    @pytest.fixture(autouse=True)
    def quick(self, monkeypatch):
        monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.1)

    def test_a_second_writer_is_refused(self, bucket):
        with TFRecordWriter(f"{bucket.url}/out/train") as writer:
            with pytest.raises(StorageError, match="out/train: another conversion is writing here"):
                TFRecordWriter(f"{bucket.url}/out/train", overwrite=True)
            writer.write(b"first")
        assert bucket.names("out") == [*SIDECARS, "train"]

    def test_one_that_another_machine_renews_is_respected(self, bucket):
        done = threading.Event()

        def renew():
            while not done.wait(0.05):
                bucket.put(self.OTHER, json.dumps({"renewals": time.time()}).encode())

        bucket.put(self.OTHER, b"{}")
        (other := threading.Thread(target=renew)).start()
        try:
            with pytest.raises(StorageError, match="another conversion is writing here"):
                TFRecordWriter(f"{bucket.url}/out/train")
        finally:
            done.set()
            other.join()
        assert bucket.names("out") == [self.OTHER.removeprefix("out/")]

    def test_a_silent_one_is_taken_over(self, bucket, monkeypatch):
        monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.01)
        monkeypatch.setattr(lock, "EXPIRY_SECONDS", 1)
        bucket.put(self.OTHER, b"{}")
        with pytest.warns(TFDataWarning, match="gone silent"):
            TFRecordWriter(f"{bucket.url}/out/train").close()
        assert bucket.names("out") == [*SIDECARS, "train"]

    def test_a_writer_that_was_taken_over_publishes_nothing(self, bucket, monkeypatch):
        monkeypatch.setattr(lock, "RENEWAL_SECONDS", 600)
        writer = TFRecordWriter(f"{bucket.url}/out/train", shard_size=100)
        [lease] = [name for name in bucket.names("out") if name.endswith(".lease")]
        bucket.client.delete_object(Bucket=BUCKET, Key=f"{bucket.prefix}/out/{lease}")
        monkeypatch.setattr(lock, "EXPIRY_SECONDS", 0)
        with pytest.raises(StorageError, match="has taken this output over"):
            writer.close()
        assert bucket.visible_files("out") == {}


def test_a_vanished_file_can_be_skipped_but_bad_credentials_cannot(bucket, testdata):
    from fsspec.config import conf

    pipeline = Pipeline.from_folder(bucket.put_folder(testdata / "shapes", "in"))
    bucket.client.delete_object(Bucket=BUCKET, Key=f"{bucket.prefix}/in/square/1.jpg")
    assert len(list(pipeline.run(on_error=Skip()))) == 11
    conf["s3"]["secret"] = "expired"
    with pytest.raises(StorageError, match="signature"):
        list(pipeline.run(on_error=Skip()))


def test_wrong_places_are_named(bucket):
    bucket.put("in/0.tar", noisy_tar(range(2)))
    for path, message in (
        ("in", "this is a folder"),
        ("in/1.tar", "no such file"),
        ("in/*.zip", "no file matches"),
    ):
        with pytest.raises(StorageError, match=message):
            list(TarReader(f"{bucket.url}/{path}"))
    with pytest.raises(UsageError, match="this is a bucket"):
        TFRecordWriter(f"s3://{BUCKET}")
    from fsspec.config import conf

    conf["s3"]["secret"] = "mistyped"
    with pytest.raises(StorageError, match=r"out/train: cannot write: .*signature"):
        TFRecordWriter(f"{bucket.url}/out/train")
