"""Taking turns at scarce things, in the order of asking."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")


class Turns(Generic[T]):
    """A semaphore lets newcomers pass. Batches leave in order, so one that is passed stalls them all."""

    def __init__(self, things: Iterable[T]) -> None:
        # The things stay here and only their holders change, so that Ctrl-C cannot lose one.
        self._things = list(things)
        self._holders: list[SimpleQueue[T] | None] = [None] * len(self._things)
        self._waiting: deque[SimpleQueue[T]] = deque()
        self._lock = threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[T]:
        mine: SimpleQueue[T] = SimpleQueue()
        try:
            with self._lock:
                self._waiting.append(mine)
                self._serve_the_next()
            yield mine.get()
        finally:
            with self._lock:
                if mine in self._holders:
                    self._holders[self._holders.index(mine)] = None
                    self._serve_the_next()
                elif mine in self._waiting:
                    self._waiting.remove(mine)

    def _serve_the_next(self) -> None:
        if self._waiting and None in self._holders:
            free = self._holders.index(None)
            self._holders[free] = served = self._waiting.popleft()
            served.put(self._things[free])
