"""Threads that keep the order, hold a bounded amount of work, and stop when their consumer does."""

import atexit
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar
from weakref import WeakSet

from tfdata.core.channel import Channel
from tfdata.core.pool import Pool
from tfdata.core.readers import close_if_closable
from tfdata.core.waiting import Latch, Promise, start_thread

T = TypeVar("T")
R = TypeVar("R")

ORDINARY_BYTES = 8 << 20
"""Items up to this size are limited only in number, which grows with the workers."""
EXCESS_BYTES = 64 << 20
"""What the items under way may hold beyond that between them, unless one alone holds more."""

_THREAD_NAME = "tfdata"
_GRACE_SECONDS = 1.5
"""A record that takes longer after its consumer has left, as in a function that hangs, is left behind."""
_EXIT_SECONDS = 30.0
_POLL_SECONDS = 0.1


def _unweighed(item: object) -> int:
    return 0


def ordered_map(
    function: Callable[[T], R],
    items: Iterator[T],
    workers: int,
    ahead: int,
    bytes_of: Callable[[T], int] = _unweighed,
    stop: Latch | None = None,
    first_alone: bool = False,
) -> Generator[R, None, None]:
    """`map` on `workers` threads, with at most `ahead` items under way. With no workers, on this thread.

    Once `stop` is set, it ends without waiting for a result. With `first_alone`, the others do not start
    until the first result has been given.
    """
    pool = Pool(_THREAD_NAME, function, workers) if workers else None
    pending: deque[tuple[Promise[R], int]] = deque()

    def first_result() -> R:
        promise = pending.popleft()[0]
        while stop is not None and not promise.done.wait(_POLL_SECONDS):
            if stop.is_set():
                raise _Stopped
        return promise.result()

    try:
        if pool is None:
            yield from map(function, items)
            return
        _pools.add(pool)
        while True:
            try:
                item = next(items)
            except StopIteration:
                break
            except Exception as error:
                # What came before the failure is still delivered before it.
                pending.append((Promise(), 0))
                pending[-1][0].fail(error)
                break
            excess = max(bytes_of(item) - ORDINARY_BYTES, 0)
            while excess and pending and excess + sum(held for _, held in pending) > EXCESS_BYTES:
                yield first_result()
            pending.append((pool.submit(item), excess))
            del item
            if first_alone or len(pending) >= ahead or pending[0][0].done.is_set():
                first_alone = False
                yield first_result()
        while pending:
            yield first_result()
    except _Stopped:
        return
    except (KeyboardInterrupt, SystemExit):
        _interrupted.set()
        raise
    finally:
        if pool is not None:
            pool.close(_GRACE_SECONDS)
        close_if_closable(items)


class _Stopped(Exception):
    pass


_pools: WeakSet[Pool[Any]] = WeakSet()
_interrupted = Latch()


@atexit.register
def _close_pools() -> None:
    """A thread that is inside a native library while the interpreter is torn down may crash it.

    So work that was left behind is waited for, unless the user has asked for the program to end.
    """
    is_urgent = _interrupted.is_set() or isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    deadline = time.monotonic() + (5 * _POLL_SECONDS if is_urgent else _EXIT_SECONDS)
    for pool in list(_pools):
        pool.close(deadline - time.monotonic())


class _Backlog(Channel[T]):
    """Full as soon as it holds one item that is larger than ordinary."""

    def __init__(self, capacity: int, bytes_of: Callable[[T], int]) -> None:
        super().__init__(capacity)
        self._bytes_of = bytes_of

    def _has_room(self) -> bool:
        return super()._has_room() and all(self._bytes_of(item) <= ORDINARY_BYTES for item in self._records)


def prefetch(
    items: Iterator[T], depth: int, stop: Latch, bytes_of: Callable[[T], int] = _unweighed
) -> Generator[T, None, None]:
    """`items`, pulled up to `depth` ahead on another thread. Sets `stop` when the consumer leaves early."""
    channel, process = _Backlog(depth, bytes_of), os.getpid()

    def produce() -> None:
        try:
            deque(map(channel.write, items), maxlen=0)  # A loop's variable would keep each item alive.
        except BaseException as error:
            channel.fail(error)
        finally:
            close_if_closable(items)
            channel.close()

    thread, has_ended = None, False
    try:
        thread = start_thread(f"{_THREAD_NAME}-prefetch", produce)
        while (item := channel.read()) is not None:
            yield item
            del item
        has_ended = True
    except (KeyboardInterrupt, SystemExit):
        _interrupted.set()
        raise
    finally:
        # In the child of a fork there is no thread to stop, and its locks may be held for ever.
        if os.getpid() == process:
            if not has_ended:
                stop.set()
            channel.close()
            if thread is not None and thread is not threading.current_thread():
                # A thread deep in a slow read ends by itself when that returns.
                thread.join(_GRACE_SECONDS + 5 * _POLL_SECONDS)
