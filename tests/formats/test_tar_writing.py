import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from tfdata import Pipeline, Skip, TarReader, TarWriter, TFDataError

pytestmark = pytest.mark.usefixtures("here")


def members(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_tarfile_reads_each_kind_of_entry(compression):
    key = "é/" + "k" * 150
    with TarWriter("out.tar", compression=compression) as writer:
        writer.write(
            {
                "__key__": key,
                "bin": b"\0",
                "txt": "ü",
                "json": {"a": [1]},
                "npy": np.eye(2),
                "m": [b"0", b"1"],
            }
        )
    found = {name.removeprefix(key + "."): data for name, data in members("out.tar").items()}
    assert np.array_equal(np.load(io.BytesIO(found.pop("npy"))), np.eye(2))
    assert json.loads(found.pop("json")) == {"a": [1]}
    assert found == {"bin": b"\0", "txt": "ü".encode(), "m.0": b"0", "m.1": b"1"}


def test_samples_without_keys_stay_apart():
    with TarWriter("out.tar") as writer:
        writer.write_all({"cls": n} for n in range(3))
    assert [sample["cls"] for sample in TarReader("out.tar")] == [b"0", b"1", b"2"]


@pytest.mark.parametrize("key", ["../up", "/root", "a//b", ".hidden", "a.b", "", "nul\0"])
def test_keys_that_would_escape_or_not_read_back_are_refused(key):
    with pytest.raises(TFDataError, match="key"), TarWriter("out.tar") as writer:
        writer.write({"__key__": key, "txt": "x"})
    assert not list(Path().iterdir())


def test_two_samples_with_one_key_do_not_merge():
    samples = [{"__key__": "a", "x": b"1"}, {"__key__": "a", "y": b"2"}]
    for source in (samples, iter(samples)):
        report = Pipeline.from_samples(source).write_tar("out.tar", on_error=Skip(), overwrite=True)
        assert members("out.tar") == {"a.x": b"1"}
        assert "merge" in report.errors[0].reason


def test_a_tar_survives_the_way_through_tfrecord(testdata):
    Pipeline.from_tar(testdata / "shapes.tar").to_examples({"cls": "int64"}).write_tfrecord("mid")
    Pipeline.from_tfrecord("mid").write_tar("out.tar")
    assert members("out.tar") == members(testdata / "shapes.tar")
