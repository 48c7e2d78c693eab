"""Inputs for conversions, and a reading of their outputs that does not use tfdata."""

import random
import struct
from pathlib import Path

from tfrecord import example_pb2

from tests.helpers import framed, tar_bytes


def noisy_tar(numbers, size=300):
    """Samples whose `cls` is their number, with about `size` bytes that no other sample has."""
    members = []
    for number in numbers:
        draws = random.Random(number)
        data = draws.randbytes(draws.randint(size // 2, size * 3 // 2))
        members += (f"{number:05d}.bin", data), (f"{number:05d}.cls", b"%d" % number)
    return tar_bytes(members)


def write_inputs(folder, files=3, each=40, size=300):
    """Returns the pattern of the tars."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in range(files):
        (folder / f"{file}.tar").write_bytes(noisy_tar(range(file * each, (file + 1) * each), size))
    return f"{folder}/*.tar"


def examples_in(shards):
    """`shards` maps names to the bytes of TFRecord files. Every checksum is checked."""
    examples = []
    for name in sorted(shards):
        data, offset = shards[name], 0
        while offset < len(data):
            end = offset + 16 + struct.unpack_from("<Q", data, offset)[0]
            payload = data[offset + 12 : end - 4]
            assert framed(payload) == data[offset:end]
            examples.append(example_pb2.Example.FromString(payload).features.feature)
            offset = end
    return examples


def numbers_in(shards):
    labels = (example["cls"] for example in examples_in(shards))
    return [int((label.int64_list.value or label.bytes_list.value)[0]) for label in labels]


def finished_output(folder):
    """The shards and their sidecars, but for the journal, which also tells how the conversion went."""
    names = (name for name in all_files(Path(folder)) if not name.endswith("conversion.json"))
    return {name: Path(folder, name).read_bytes() for name in names}


def all_files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


class Interrupted(Exception):
    pass


def interrupt_at(count):
    def progress(reached):
        if reached.done >= count:
            raise Interrupted

    return progress
