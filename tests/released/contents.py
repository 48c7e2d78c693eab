"""What a folder of shards holds, read without tfdata."""

import gzip
import io
import struct
import tarfile
from hashlib import sha256
from pathlib import Path

from tfrecord import example_pb2

_FROM_A_CODEC = ("image", "image/encoded", "image/key/sha256")
"""Another version of a codec may write other bytes."""


def contents(folder):
    """For each shard, a short digest of each record in order."""
    shards = (path for path in sorted(Path(folder).rglob("data*")) if path.is_file())
    return {
        path.name: [sha256(record).hexdigest()[:8] for record in _records(path)]
        for path in shards
        if ".tfdata" not in path.parts and path.suffix != ".json"
    }


def _records(path):
    data = path.read_bytes()
    data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    if path.suffix == ".tar":
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            yield from (member.name.encode() + archive.extractfile(member).read() for member in archive)
        return
    while data:
        (length,) = struct.unpack_from("<Q", data)
        example, data = example_pb2.Example.FromString(data[12 : 12 + length]), data[16 + length :]
        features = sorted(example.features.feature.items())
        yield b"".join(
            name.encode() + feature.SerializeToString() * (name not in _FROM_A_CODEC)
            for name, feature in features
        )
