"""Test files, made without tfdata."""

import io
import struct
import sys
import tarfile
from pathlib import Path

# Or the package would import torch, which takes seconds in each process that a test starts.
sys.modules.setdefault("tfrecord.torch", None)

from tfrecord import example_pb2  # noqa: E402
from tfrecord.writer import TFRecordWriter  # noqa: E402


def tar_bytes(members, format=tarfile.PAX_FORMAT, mode="w"):
    """`members` are (name, bytes) pairs or `TarInfo`s."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode, format=format) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size = len(member[1])
                archive.addfile(info, io.BytesIO(member[1]))
    return stream.getvalue()


def write(path, data):
    Path(path).write_bytes(data)
    return str(path)


def write_tar(path, members, **options):
    return write(path, tar_bytes(members, **options))


def numbered_tar(path, numbers, size=0):
    """Samples whose `cls` is their number."""
    members = [
        (f"{n:05d}.{name}", data)
        for n in numbers
        for name, data in (("cls", b"%d" % n), ("bin", bytes(size)))
    ]
    return write_tar(path, members)


def framed(*payloads):
    def frame(payload):
        length = struct.pack("<Q", len(payload))
        return length + TFRecordWriter.masked_crc(length) + payload + TFRecordWriter.masked_crc(payload)

    return b"".join(map(frame, payloads))


def example_bytes(**features):
    """Each feature is a list of ints, floats or bytes."""
    example = example_pb2.Example()
    for name, values in features.items():
        kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
        getattr(example.features.feature[name], kind).value.extend(values)
    return example.SerializeToString()


def numbered_records(folder, counts):
    """A TFRecord file for each count, whose `id`s run on from file to file."""
    paths, first = [], 0
    for number, count in enumerate(counts):
        records = framed(*(example_bytes(id=[n]) for n in range(first, first + count)))
        paths.append(write(Path(folder) / f"part{number}.tfrecord", records))
        first += count
    return paths


def visible_files(folder):
    """The bytes of each file in `folder` that is not hidden."""
    return {
        path.name: path.read_bytes()
        for path in sorted(Path(folder).iterdir())
        if path.is_file() and path.name[0] != "."
    }


class Pipe(io.RawIOBase):
    """A stream that cannot seek."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._data.readinto(buffer)
