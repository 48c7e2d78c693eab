"""Functions that hang, workers that crash, forks, and a terminal with no room."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.helpers import numbered_tar
from tests.oracles import in_new_process
from tfdata import Pipeline, Skip, StorageError
from tfdata.transform import SampleF

HANGING = """
import ctypes, os, signal, subprocess, sys, time, tfdata
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with it ignored.
how, source, ending = sys.argv[1:]

def hang(sample):
    helper = subprocess.Popen(["sleep", "600"]).pid if how == "processes" else os.getpid()
    print(os.getpid(), helper, flush=True)
    # In a process, it holds the GIL too.
    ctypes.PyDLL(None).sleep(600) if how == "processes" else time.sleep(600)

plan = tfdata.Pipeline.from_tar("in.tar") if source == "tar" else tfdata.Pipeline.from_samples([{"a": b""}])
plan = plan.transform(tfdata.transform.SampleF(hang))
options = {"workers": 2, "processes": how == "processes"}
plan.write_tfrecord("out", **options) if ending == "file" else list(plan.batch(2).run(**options))
"""
PATIENCE_SECONDS = 30


@pytest.mark.parametrize(
    ("case", "sent"),
    [
        ("threads tar file", signal.SIGINT),
        ("threads list batches", signal.SIGINT),
        ("processes tar batches", signal.SIGINT),
        ("processes tar file", signal.SIGTERM),
        ("processes list batches", signal.SIGKILL),
    ],
)
def test_one_signal_ends_a_function_that_hangs_and_leaves_no_child(here, case, sent):
    numbered_tar("in.tar", [0])
    with subprocess.Popen([sys.executable, "-c", HANGING, *case.split()], stdout=subprocess.PIPE) as parent:
        hanging = [psutil.Process(int(number)) for number in parent.stdout.readline().split()]
        try:
            parent.send_signal(sent)
            assert parent.wait(PATIENCE_SECONDS) == -sent
            for _ in range(PATIENCE_SECONDS * 10):
                alive = [each for each in psutil.wait_procs(hanging, 0.1)[1] if not is_zombie(each)]
                if not alive:
                    break
            assert alive == [] and not os.path.exists("out")
        finally:
            parent.kill()
            for each in hanging:
                with suppress(psutil.NoSuchProcess):
                    each.kill()


def test_leaving_a_loop_early_stops_the_calls_and_lets_the_one_in_hand_end(here):
    numbered_tar("in.tar", range(900))
    code = """
        import atexit, os, time
        calls, result = [], None
        # Registered before tfdata's, so that it runs after.
        atexit.register(lambda: os._exit(0 if 0 < calls.count("began") == calls.count("ended") <= 2 else 1))
        import tfdata
        def slow(sample):
            if int(sample["cls"]) >= 300:
                calls.append("began"), time.sleep(3), calls.append("ended")
            return sample
        plan = tfdata.Pipeline.from_tar("in.tar")
        with plan.transform(tfdata.transform.SampleF(slow)).run(workers=2) as run:
            while not calls:
                next(run), time.sleep(0.005)
        sys.stdout.reconfigure(line_buffering=True)
    """
    assert in_new_process(code) is None


def is_zombie(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_worker_that_crashes_names_the_records_that_it_held(here, shuffled):
    def crash(sample):
        return os.kill(os.getpid(), signal.SIGKILL) if sample.key == "00070" else sample

    plan = Pipeline.from_tar(numbered_tar("in.tar", range(100))).transform(SampleF(crash))
    with pytest.raises(
        StorageError, match=r"status -9 \(Killed\); it held records? \d.* of in\.tar .*'00070'"
    ):
        list((plan.shuffle() if shuffled else plan).run(processes=True, workers=2, on_error=Skip()))


FORKING = """
import os, signal, tfdata
{opening}
if {started}:
    next(reader)
if os.fork() == 0:
    signal.alarm(30)
    try:
        {leave}(10 if sum(1 for _ in reader) else 0)
    except tfdata.UsageError as error:
        {leave}(20 if "forked" in str(error) else 0)
result = os.waitstatus_to_exitcode(os.wait()[1]), sum(1 for _ in reader)
"""


@pytest.mark.parametrize(
    ("options", "started", "status"),
    [
        ("workers=2", True, 20),
        ("workers=2, processes=True", True, 20),
        ("workers=0", True, 10),
        ("", False, 10),
    ],
)
def test_a_fork_cannot_go_on_with_a_run_that_has_threads_and_leaves_it_whole(here, options, started, status):
    numbered_tar("in.tar", range(2000), 5000)
    plan = "tfdata.Pipeline.from_tar('in.tar').transform(tfdata.transform.SampleF(dict))"
    code = FORKING.format(opening=f"reader = {plan}.run({options})", started=started, leave="sys.exit")
    assert in_new_process(code) == (status, 2000 - started)


def test_a_fork_cannot_go_on_with_a_download(here, site):
    with open(numbered_tar("in.tar", range(200), 50_000), "rb") as file:
        opening = f"reader = tfdata.TarReader({site.put('in.tar', file.read())!r})"
    # As multiprocessing leaves, since aiohttp would otherwise close the connections of the parent.
    assert in_new_process(FORKING.format(opening=opening, started=True, leave="os._exit")) == (20, 199)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize("buffering", ["", "1"])
@pytest.mark.parametrize("command", ["head {}", "inspect {} --json", "convert {} -o -", "--help"])
def test_a_full_stdout_gets_one_line(testdata, command, buffering):
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            [sys.executable, "-m", "tfdata", *command.format(testdata / "shapes.tar").split()],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": buffering},
        )
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and line.startswith("error: ") and line.endswith("No space left on device")
