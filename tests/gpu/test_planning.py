"""What needs no GPU: explanations, errors, and the reading that feeds one."""

import subprocess
import sys

import numpy as np
import pytest

from tfdata import FeatureType, Field, Pipeline, Skip, TFExample, TFRecordWriter, image
from tfdata.core.errors import StorageError, UsageError
from tfdata.core.fields import as_fields
from tfdata.formats.tfrecord import part
from tfdata.formats.tfrecord.reader import tfrecord_source
from tfdata.kernels.cuda.memory import Pool, size_class
from tfdata.selection import ByKey
from tfdata.stream.sample_parser import SampleParser
from tfdata.transform import Rename, SampleF, SampleSelections
from tfdata.transform.decoding import ExampleDecoder
from tfdata.transform.steps import apply_to_each


def explained(plan, capsys):
    plan.explain(device="cuda:1")
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[1:]]


def test_explain_shows_each_transfer(capsys):
    chain = image.Decode(key="jpg"), image.Resize(8), SampleF(dict), image.Flip(), Rename("x", "image")
    plan = Pipeline.from_samples([]).transform(*chain, SampleSelections(ByKey("x")), image.Flip(key="x"))
    assert explained(plan.batch(4).transform(SampleF(dict)), capsys) == [
        "cuda:1 copy to the GPU: 'jpg'",
        "cuda:1 fused: Decode + Resize",
        "cuda:1 copy to the host",
        "cpu SampleF",
        "cuda:1 copy to the GPU: 'image'",
        "cuda:1 Flip",
        "cpu Rename",
        "cpu SampleSelections",
        "cuda:1 Flip (2)",
        "reader batch 4 (last batch: partial)",
        "cuda:1 copy to the GPU: any arrays of the batch that are on the host",
        "cuda:1 copy to the host, on whole batches",
        "caller SampleF, on whole batches",
        "cuda:1 copy to the GPU, on whole batches",
    ]


def test_a_missing_extra_is_named():
    code = (
        "import sys, tfdata as t; sys.modules['cupy'] = None; t.Pipeline.from_samples([]).run(device='cuda')"
    )
    message = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stderr.splitlines()[-1]
    assert "UsageError" in message and 'pip install "tfdata[gpu]"' in message


def test_a_missing_gpu_is_an_error_and_not_a_fall_back():
    with pytest.raises(UsageError, match=r"gpu extra|no usable NVIDIA GPU|there is no cuda:99"):
        Pipeline.from_samples([{}]).run(device="cuda:99", on_error=Skip())


def test_a_pool_reuses_blocks_and_makes_room_before_it_gives_up():
    class Memory:
        ptr, used = 0, 0

        def __init__(self, size):
            self.size = 0
            if Memory.used + size > 10_000:
                raise MemoryError
            self.size, Memory.used = size, Memory.used + size

        def __del__(self):
            Memory.used -= self.size

    assert all(size <= size_class(size) <= max(size + 512, 1.25 * size) for size in range(0, 10**6, 97))
    pool = Pool(Memory, "cuda:0")
    pool.give(pool.take(5000))
    pool.give(pool.take(4000))
    assert Memory.used == 5120
    held = pool.take(8000)
    assert Memory.used == held.size
    with pytest.raises(StorageError, match="cuda:0 has no room"):
        pool.take(4000)


FIELDS = {
    "jpg": FeatureType.BYTES,
    "name": FeatureType.TEXT,
    "cls": Field(FeatureType.INT64, default=-1),
    "weight": FeatureType.FLOAT32,
    "ints": FeatureType.INT64_LIST,
    "floats": FeatureType.FLOAT32_LIST,
    "parts": FeatureType.BYTES_LIST,
}


def write_examples(path, count, size, flaws=()):
    draws = np.random.default_rng(0)
    with TFRecordWriter(path) as writer:
        for n in range(count):
            example, flaw = TFExample(), dict(flaws).get(n)
            example.add_bytes("jpg", draws.bytes(size + n))
            example.add_bytes("name", b"\xff" if flaw == "not text" else f"é{n}".encode())
            if flaw != "absent":
                example.add_int64_list("cls", [n, n] if flaw == "two values" else [-n])
            example.add_float("weight", n / 3)
            example.add_int64_list("ints", list(range(n % 4)))
            example.add_float_list("floats", [0.1] * (n % 3))
            example.add_bytes_list("parts", [b"ab", b""][: n % 3])
            writer.write(example)


def described(outcome):
    if isinstance(outcome, Exception):
        return str(outcome)
    values = {name: bytes(value) if name == "jpg" else value for name, value in outcome.items()}
    return repr(values), outcome.origin, outcome.info


@pytest.mark.parametrize("flaws", [{}, {2: "absent", 5: "two values"}, {3: "not text"}])
def test_the_block_parser_gives_what_protobuf_gives(tmp_path, flaws):
    write_examples(path := tmp_path / "data", 12, 300, flaws)
    damaged = bytearray(path.read_bytes()[:-5])
    damaged[100] ^= 1
    path.write_bytes(damaged)
    source = tfrecord_source(path)
    blocks = list(source.read(0))
    block = blocks[0].join(blocks).take(np.random.default_rng(0).permutation(12))
    found = SampleParser(as_fields(FIELDS), True, "jpg")(block, source.loader())
    expected = apply_to_each(ExampleDecoder(FIELDS), source.loader()(block), "to_samples")
    assert list(map(described, found)) == list(map(described, expected))
    assert sum(isinstance(outcome, Exception) for outcome in found) == 2 + bool(flaws)


@pytest.mark.parametrize("record_bytes", [300_000, 1_500_000])
def test_a_mapped_file_gives_the_same_records(tmp_path, monkeypatch, record_bytes):
    monkeypatch.setattr(part, "_MAPPED_BYTES", 1 << 20)
    write_examples(path := tmp_path / "data", 9, record_bytes)
    path.write_bytes(path.read_bytes()[:-5])
    (file,) = tfrecord_source(path).parts
    mapped, read = (
        [item for items in method(2) for item in items] for method in (file.read_mapped, file.read)
    )
    assert mapped[:-1] == read[:-1] and len(read) == 7 and str(mapped[-1]) == str(read[-1])
    if sys.platform == "linux":
        assert str(path) in open_mappings()
        del mapped
        assert str(path) not in open_mappings()


def open_mappings():
    with open("/proc/self/maps") as mappings:
        return mappings.read()
