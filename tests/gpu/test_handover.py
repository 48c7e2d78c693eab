"""What only a real GPU can show: DLPack, streams and memory."""

import gc
import os
import threading

import numpy as np
import psutil
import pytest

from tests.gpu.comparing import fetched
from tests.image.files import encoded
from tests.operators.case import picture
from tests.oracles import in_new_process
from tfdata import Pipeline, image

pytestmark = pytest.mark.usefixtures("real_gpu")
BUSY_CYCLES = 40_000_000


def plan_of(batches, size=16):
    files = [encoded(picture(150 + 9 * n, 300 - 7 * n, seed=n)) for n in range(20)]
    samples = [{"image": files[n % len(files)], "cls": n} for n in range(batches * size)]
    return Pipeline.from_samples(samples).transform(image.Decode(), image.RandomResizedCrop(96)).batch(size)


def run_of(plan, workers=2):
    return plan.run(epoch=0, device="cuda", workers=workers)


def used_bytes():
    import cupy

    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch was built without CUDA")
    return torch


def test_torch_and_jax_share_the_memory(torch, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    with run_of(plan_of(3)) as run:
        for array in (batch["image"] for batch in run):
            tensor, jax_array = torch.from_dlpack(array), jax.dlpack.from_dlpack(array)
            assert tensor.data_ptr() == jax_array.unsafe_buffer_pointer() == array.data.ptr
            np.testing.assert_array_equal(tensor.cpu().numpy(), array.get())
            np.testing.assert_array_equal(jax_array, array.get())


@pytest.mark.parametrize("side_stream", [False, True])
def test_a_dropped_batch_is_not_overwritten_under_queued_kernels(torch, side_stream):
    plan, copies = plan_of(40), []
    with torch.cuda.stream(torch.cuda.Stream() if side_stream else None), run_of(plan) as run:
        for batch in run:
            tensor = torch.from_dlpack(batch["image"])
            torch.cuda._sleep(BUSY_CYCLES)
            copies.append(tensor.clone())
    torch.cuda.synchronize()
    with run_of(plan) as run:
        for copy, batch in zip(copies, run, strict=True):
            np.testing.assert_array_equal(copy.cpu().numpy(), fetched(batch)["image"])


def test_the_torch_dataset_gives_cuda_tensors(torch):
    from tfdata.integrations.torch import IterableDataset

    loader = torch.utils.data.DataLoader(IterableDataset(plan_of(3), device="cuda"), batch_size=None)
    assert [(batch["image"].device.type, batch["cls"].device.type) for batch in loader] == [
        ("cuda", "cuda")
    ] * 3


def test_cupy_arrays_may_be_the_input():
    import cupy

    pixels = picture()
    plan = Pipeline.from_samples([{"image": cupy.asarray(pixels)[::2]}] * 2).transform(image.Flip(1)).batch(2)
    with run_of(plan) as run:
        np.testing.assert_array_equal(next(run)["image"].get(), [pixels[::2, ::-1]] * 2)


def test_memory_is_flat_over_2000_batches():
    with run_of(plan_of(2200, size=64), workers=8) as run:
        megabytes = [used_bytes() >> 20 for _ in run][199::200]
    print(f"GPU memory in MB after each 200 batches: {megabytes}")
    # The pools grow in a few steps, whenever more work than before happens to be in flight. A leak grows in
    # every stretch: by 7 MB if it is a fiftieth of each batch.
    assert np.median(np.diff(megabytes)) < 5
    assert megabytes[-1] - megabytes[0] < 96


def test_leaving_early_100_times_leaves_nothing_behind(real_gpu):
    def after_leaving(times):
        for _ in range(times):
            with run_of(plan, workers=4) as run:
                next(run)
        gc.collect()
        real_gpu.users.release_if_unused()
        return np.array([used_bytes() >> 20, threading.active_count(), psutil.Process(os.getpid()).num_fds()])

    plan = plan_of(30)
    before = after_leaving(10)
    assert (after_leaving(100) - before <= [16, 4, 2]).all()


def test_a_program_ends_that_leaves_a_run_open():
    code = """
        from tests.gpu.test_handover import plan_of, run_of
        run = run_of(plan_of(400), workers=4)
        result = sum(len(next(run)["cls"]) for _ in range(200))
    """
    assert in_new_process(code) == 3200
