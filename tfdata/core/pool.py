"""Threads that take calls from a queue."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from tfdata.core.waiting import Latch, Promise, start_thread

R = TypeVar("R")

_Job = tuple[Promise[R], tuple[object, ...]]


class _Worker(threading.local):
    abandoned: Latch | None = None
    """On a pool's thread, it is set once nobody waits for the results."""


this_worker = _Worker()


class Pool(Generic[R]):
    """Calls one function on up to `size` threads, which cannot keep the program from ending."""

    def __init__(self, name: str, function: Callable[..., R], size: int) -> None:
        self._name = name
        self._function = function
        self._size = size
        self._process = os.getpid()
        self._jobs: SimpleQueue[_Job[R] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._closed = Latch()

    def submit(self, *arguments: object) -> Promise[R]:
        promise: Promise[R] = Promise()
        if self._closed.is_set():  # The program is ending.
            return promise
        # The thread comes first, so that one that an interrupt has left out of the list has no job.
        if len(self._threads) < self._size:
            self._threads.append(start_thread(f"{self._name}_{len(self._threads)}", self._work))
        self._jobs.put((promise, arguments))
        return promise

    def _work(self) -> None:
        this_worker.abandoned = self._closed
        while self._do(self._jobs.get()):
            pass

    def _do(self, job: _Job[R] | None) -> bool:
        """A function of its own, so that an idle thread holds neither an item nor a result."""
        if job is None:
            return False
        job[0].keep(self._function, *job[1])
        return True

    def close(self, seconds: float = math.inf) -> None:
        """Drop the jobs that have not begun, and wait this long for the others."""
        # Neither a fork nor an interpreter that is being torn down has threads to end.
        if os.getpid() != self._process or sys.is_finalizing():
            return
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
                thread.join(None if seconds == math.inf else max(deadline - time.monotonic(), 0))
