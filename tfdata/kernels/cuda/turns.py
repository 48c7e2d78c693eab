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
        self._free = list(things)
        self._waiting: deque[SimpleQueue[T]] = deque()
        self._lock = threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[T]:
        mine: SimpleQueue[T] = SimpleQueue()
        try:
            with self._lock:
                mine.put(self._free.pop()) if self._free else self._waiting.append(mine)
            mine.put(thing := mine.get())
            yield thing
        finally:
            with self._lock:
                if mine.empty():
                    self._waiting.remove(mine)
                elif self._waiting:
                    self._waiting.popleft().put(mine.get())
                else:
                    self._free.append(mine.get())
