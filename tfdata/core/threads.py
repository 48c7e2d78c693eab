"""Threads that keep the order, hold a bounded amount of work, and stop when their consumer does."""

import atexit
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from tfdata.core.channel import Channel
from tfdata.core.readers import close_if_closable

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


class _Worker(threading.local):
    abandoned: threading.Event | None = None
    """On a pool's thread, it is set once nobody waits for the results."""


this_worker = _Worker()


def _unweighed(item: object) -> int:
    return 0


def ordered_map(
    function: Callable[[T], R],
    items: Iterator[T],
    workers: int,
    ahead: int,
    bytes_of: Callable[[T], int] = _unweighed,
    stop: threading.Event | None = None,
) -> Generator[R, None, None]:
    """`map` on `workers` threads, with at most `ahead` items under way. With no workers, on this thread.

    Once `stop` is set, it ends without waiting for a result.
    """
    pool = _Pool(function, workers) if workers else None
    pending: deque[tuple[Future[R], int]] = deque()

    def first_result() -> R:
        future = pending.popleft()[0]
        while stop is not None and not _is_done(future, _POLL_SECONDS):
            if stop.is_set():
                raise _Stopped
        return future.result()

    try:
        if pool is None:
            yield from map(function, items)
            return
        while True:
            try:
                item = next(items)
            except StopIteration:
                break
            except Exception as error:
                # What came before the failure is still delivered before it.
                pending.append((Future(), 0))
                pending[-1][0].set_exception(error)
                break
            excess = max(bytes_of(item) - ORDINARY_BYTES, 0)
            while excess and pending and excess + sum(held for _, held in pending) > EXCESS_BYTES:
                yield first_result()
            pending.append((pool.submit(item), excess))
            del item
            if len(pending) >= ahead or pending[0][0].done():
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
            pool.close()
        close_if_closable(items)


class _Stopped(Exception):
    pass


def _is_done(future: "Future[Any]", seconds: float) -> bool:
    try:
        future.exception(seconds)
    except TimeoutError:
        return False
    return True


class _Pool(Generic[T, R]):
    """Unlike those of a `ThreadPoolExecutor`, its threads cannot keep the program from ending."""

    def __init__(self, function: Callable[[T], R], size: int) -> None:
        self._function = function
        self._size = size
        self._process = os.getpid()
        self._jobs: SimpleQueue[tuple[Future[R], T] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._closed = threading.Event()
        _pools.add(self)

    def submit(self, item: T) -> "Future[R]":
        future: Future[R] = Future()
        if self._closed.is_set():  # The program is ending.
            return future
        self._jobs.put((future, item))
        if len(self._threads) < self._size:
            name = f"{_THREAD_NAME}_{len(self._threads)}"
            thread = threading.Thread(target=self._work, name=name, daemon=True)
            thread.start()
            self._threads.append(thread)
        return future

    def _work(self) -> None:
        this_worker.abandoned = self._closed
        while self._do(self._jobs.get()):
            pass

    def _do(self, job: "tuple[Future[R], T] | None") -> bool:
        """A function of its own, so that an idle thread holds neither an item nor a result."""
        if job is None:
            return False
        try:
            job[0].set_result(self._function(job[1]))
        except BaseException as error:
            job[0].set_exception(error)
        return True

    def close(self, seconds: float = _GRACE_SECONDS) -> None:
        """Drop the jobs that have not begun, and wait this long for the others."""
        if os.getpid() != self._process:  # A fork has no threads to end.
            return
        if not self._closed.is_set():
            self._closed.set()
            with suppress(Empty):
                while True:
                    self._jobs.get_nowait()
            for _ in range(self._size):
                self._jobs.put(None)
        # The garbage collector may close an abandoned run from any thread, and none can wait for itself.
        if threading.current_thread() not in self._threads:
            deadline = time.monotonic() + seconds
            for thread in self._threads:
                thread.join(max(deadline - time.monotonic(), 0))


_pools: WeakSet[_Pool[Any, Any]] = WeakSet()
_interrupted = threading.Event()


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
    items: Iterator[T], depth: int, stop: threading.Event, bytes_of: Callable[[T], int] = _unweighed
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

    thread = threading.Thread(target=produce, name=f"{_THREAD_NAME}-prefetch", daemon=True)
    thread.start()
    has_ended = False
    try:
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
            if thread is not threading.current_thread():
                # A thread deep in a slow read ends by itself when that returns.
                thread.join(_GRACE_SECONDS + 5 * _POLL_SECONDS)
