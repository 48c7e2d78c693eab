import gc
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import psutil
import pytest

from tests.helpers import numbered_tar
from tests.oracles import in_new_process
from tfdata import Pipeline
from tfdata.transform import SampleF


@pytest.fixture
def large(here):
    return Pipeline.from_tar([numbered_tar(f"{n}.tar", range(150), 50_000) for n in range(4)])


def held_before_and_after(batched):
    """The threads, descriptors and bytes."""
    tars = Pipeline.from_tar([numbered_tar(f"{n}.tar", range(40), 200_000) for n in range(4)])
    pipeline = tars.shuffle(8).transform(SampleF(dict))
    pipeline = pipeline.batch(4) if batched else pipeline

    def leave_early(times):
        for epoch in range(times):
            for _ in pipeline.run(epoch=epoch, workers=3):
                break
        return threading.active_count(), psutil.Process().num_fds(), tracemalloc.get_traced_memory()[0]

    # Without the collector: leaving the loop must be enough.
    gc.disable()
    tracemalloc.start()
    return leave_early(3), leave_early(100)


# In a process of its own, since what earlier tests have left would count too.
@pytest.mark.parametrize("batched", [False, True])
def test_leaving_a_loop_early_100_times_leaks_nothing(here, batched):
    code = f"from tests.pipeline import test_shutdown as test; result = test.held_before_and_after({batched})"
    before, after = in_new_process(code)
    assert after[0] <= before[0] and after[1] <= before[1] and after[2] < before[2] + 5e6


def test_worker_processes_end_with_their_run(large):
    before = set(psutil.Process().children())
    with large.transform(SampleF(dict)).run(processes=True, workers=2) as run:
        next(run)
        assert len(set(psutil.Process().children()) - before) == 2
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("batched", [False, True])
def test_a_slow_consumer_holds_the_workers_back(large, batched):
    worked = []
    pipeline = Pipeline.from_tar(["0.tar"] * 40).transform(SampleF(lambda sample: worked.append(1) or sample))
    with (pipeline.batch(4) if batched else pipeline).run(workers=2) as run:
        next(run)
        settled = -1
        while settled != (settled := len(worked)):
            time.sleep(0.3)
        assert settled < 500


def test_ctrl_c_ends_a_run_that_would_never_finish(here):
    script = """
import signal, time, tfdata
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with it ignored.
slow = tfdata.transform.SampleF(lambda sample: time.sleep(0.01) or sample)
endless = tfdata.Pipeline.from_samples([{"a": 1}] * 10**7).transform(slow)
for number, _ in enumerate(endless.filter(lambda sample: sample.origin.record < 1).batch(1)):
    print("started", flush=True)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        try:
            assert child.stdout.readline() == b"started\n"
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == -signal.SIGINT, child.stderr.read().decode()
        finally:
            child.kill()
