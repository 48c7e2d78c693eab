"""What needs no GPU: explanations, errors, and the reading that feeds one."""

import pickle
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

from tfdata import Pipeline, Skip, image
from tfdata.core.borrowed import Borrowed, address_of
from tfdata.core.columns import bounds_of
from tfdata.core.errors import StorageError, UsageError
from tfdata.core.samples import Samples
from tfdata.core.sizes import sizes_of
from tfdata.formats.tfrecord import part
from tfdata.formats.tfrecord.reader import tfrecord_source
from tfdata.kernels.cuda.memory import Pool, size_class
from tfdata.runtime.cuda.shared_memory import SharedMemory
from tfdata.selection import ByKey
from tfdata.transform import Rename, SampleF, SampleSelections


def explained(plan, capsys):
    plan.explain(device="cuda:1")
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[1:]]


def test_explain_shows_each_transfer(capsys):
    chain = image.Decode(key="jpg"), image.Resize(8), SampleF(dict), image.Flip(), Rename("x", "image")
    plan = Pipeline.from_samples([]).transform(*chain, SampleSelections(ByKey("x")), image.Flip(key="x"))
    assert explained(plan.batch(4).transform(SampleF(dict)), capsys) == [
        "cuda:1 copy to the GPU: 'jpg'",
        "cuda:1 fused: Decode + Resize",
        "cpu helper processes do the host's part of that, with 3 workers or more, after 2,048 records",
        "cuda:1 copy to the host",
        "cpu SampleF",
        "cuda:1 copy to the GPU: 'image'",
        "cuda:1 Flip",
        "cpu Rename",
        "cpu SampleSelections",
        "cuda:1 Flip (2)",
        "caller batch 4 (last batch: partial)",
        "cuda:1 copy to the host (2), on whole batches",
        "caller SampleF (2), on whole batches",
        "cuda:1 copy to the GPU, on whole batches",
    ]


def test_a_missing_extra_is_named():
    code = (
        "import sys, tfdata as t; sys.modules['cupy'] = None; t.Pipeline.from_samples([]).run(device='cuda')"
    )
    message = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stderr.splitlines()[-1]
    assert "UsageError" in message and "install tfdata's 'gpu' extra" in message


def test_a_missing_gpu_is_an_error_and_not_a_fall_back():
    with pytest.raises(UsageError, match=r"'gpu' extra|no usable NVIDIA GPU|there is no cuda:99"):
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


@pytest.mark.parametrize("record_bytes", [300_000, 1_500_000])
@pytest.mark.filterwarnings("ignore:.*the manifest lists")
def test_a_mapped_file_gives_the_same_records(tmp_path, monkeypatch, record_bytes):
    monkeypatch.setattr(part, "_MAPPED_BYTES", 1 << 20)
    draws, path = np.random.default_rng(0), tmp_path / "data"
    Pipeline.from_samples(
        [{"x": draws.bytes(record_bytes + n)} for n in range(9)]
    ).to_examples().write_tfrecord(path)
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


@pytest.mark.skipif(sys.platform != "linux", reason="helpers run on Linux only")
def test_values_pass_through_shared_memory_but_a_users_classes_do_not():
    ours = SharedMemory()
    theirs = SharedMemory(ours.path)
    for count in (0, 3, 2500):
        values = [
            [memoryview(b"%d" % n), {"big": bytes([n % 7]) * (n % 500 * 150)}][n % 2] for n in range(count)
        ]
        pickled = ours.dump(values)
        assert pickled.load(theirs.view(pickled.bounds[-1])) == values
    files = [bytes([n % 7]) * (n % 500 * 150) for n in range(2500)]
    whole = b"".join(files)
    borrowed = Borrowed(address_of(whole) + bounds_of(lengths := sizes_of(files))[:-1], lengths, whole)
    shared = ours.dump(Samples({"a": files, "n": np.arange(2500), "b": borrowed}, 2500))
    loaded = shared.load(theirs.view(shared.bounds[-1]))
    assert list(loaded) == [{"a": file, "n": n, "b": file} for n, file in enumerate(files)]
    assert shared.bounds[-1] - shared.bounds[0] < 30_000
    with pytest.raises(pickle.PicklingError):
        ours.dump([{"label": Fraction(1, 3)}])
