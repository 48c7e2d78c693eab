"""Ctrl-C at each moment at which Python can raise it, one moment after another."""

import dis
import itertools
import sys
import threading
import time
from functools import partial

import pytest

from tests.helpers import numbered_tar
from tests.oracles import in_new_process
from tfdata import Channel, Pipeline
from tfdata.kernels.cuda.turns import Turns
from tfdata.storage import files
from tfdata.transform import SampleF

PATIENCE_SECONDS = 30


def is_in_fsspec(frame):
    """Some of its methods catch everything."""
    while frame is not None and "/fsspec/" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None


def interrupt_at(moment, work):
    """Whether `work` lasted until that moment. It may end in no error but the interrupt."""
    moments, raised_in, was_dropped = itertools.count(), [], []

    def interrupt(frame, event, _):
        # Python handles signals as a function starts or resumes, and after a call into C.
        starts = event == "call" and frame.f_code.co_code[frame.f_lasti] == dis.opmap["RESUME"]
        if (starts or event == "c_return") and not is_in_fsspec(frame) and next(moments) == moment:
            raised_in.append(frame.f_code)
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        # Python drops whatever is raised in a finalizer.
        patch.setattr(sys, "unraisablehook", lambda dropped: was_dropped.append(dropped.exc_type))
        try:
            sys.setprofile(interrupt)
            work()
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
    assert not raised_in or KeyboardInterrupt in was_dropped, f"swallowed in {raised_in}"
    return bool(raised_in)


def moments_of(attempt):
    """How many there are. `attempt` gets one after another, and says whether it lasted until then."""
    return next(moment for moment in itertools.count() if not attempt(moment))


def started(work):
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def slowly(record):
    time.sleep(0.001)
    return record


def run_from_a_list():
    list(Pipeline.from_samples([{"a": 1}] * 2).transform(SampleF(slowly)).batch(1).run(workers=2))


def run_with_a_thread_ahead():
    list(Pipeline.from_tar("in.tar").transform(SampleF(slowly)).batch(1).run(workers=2))


def upload_in_parts():
    files.write_file("memory://interrupted/file", bytes(25))


def call_a_store_many_times_at_once():
    files.for_each(slowly, range(3), "s3://bucket")


# In a process of its own, since an interrupt may leave any library in any state.
@pytest.mark.parametrize(
    "work", [run_from_a_list, run_with_a_thread_ahead, upload_in_parts, call_a_store_many_times_at_once]
)
def test_an_interrupt_is_never_lost_or_made_another_error(here, work):
    numbered_tar("in.tar", range(2))
    code = f"""
        from tests.faults import test_interrupts as test
        result = test.sweep(test.{work.__name__})
    """
    assert in_new_process(code) > 50


def sweep(work):
    files.PART_BYTES = 10
    work()
    return moments_of(partial(interrupt_at, work=work))


@pytest.mark.parametrize("reads", [False, True])
def test_the_other_end_of_a_channel_goes_on_after_an_interrupt(reads):
    def attempt(moment):
        channel = Channel(capacity=1)

        def read():
            while channel.read() != "end":
                time.sleep(0.001)

        def write():
            channel.write_all(map(slowly, [1, 2, 3, "end"]))

        other = started(write if reads else read)
        lasted = interrupt_at(moment, channel.read if reads else partial(channel.write_all, [1, 2, 3]))
        # From a third thread, as this one could take a lock that it had left held.
        for thread in (other, started(read if reads else partial(channel.write, "end"))):
            thread.join(PATIENCE_SECONDS)
            assert not thread.is_alive()
        return lasted

    assert moments_of(attempt) > 5


def test_a_turn_that_is_interrupted_is_passed_on():
    def attempt(moment):
        turns, taken = Turns(["decoder"]), []

        def take():
            with turns.turn() as thing:
                taken.append(thing)
                sys.setprofile(None)  # No code can guard the start of its own clean-up.

        lasted = interrupt_at(moment, take)
        taken.clear()
        started(take).join(PATIENCE_SECONDS)
        assert taken == ["decoder"]
        return lasted

    assert moments_of(attempt) > 5
