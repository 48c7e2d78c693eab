"""The helper processes of a GPU, as their parent sees them."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import ClassVar

import numpy as np

from tfdata.core.waiting import start_thread
from tfdata.kernels.cuda.card import Card
from tfdata.kernels.cuda.lingering import Lingering
from tfdata.kernels.cuda.schedule import Bytes
from tfdata.runtime.cuda.preparer import Answer, Preparer, Request
from tfdata.runtime.cuda.shared_memory import SharedMemory
from tfdata.runtime.processes import ProcessPool

IDLE_SECONDS = 60.0
"""They wait this long for the next epoch."""
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
"""Or importing NumPy starts a thread for each core in each helper, and they all spin for a while."""


class Helper:
    def __init__(self, card: Card) -> None:
        self.memory = SharedMemory()
        self.run: object = None
        self.is_sound = True
        self._runtime = card.runtime
        self._pinned: Bytes | None = None
        self._process = ProcessPool(partial(Preparer, self.memory.path), 1, _ONE_THREAD)

    def ask(self, request: Request) -> Answer | None:
        self.is_sound = False
        answer: Answer | None = self._process(request)
        self.run, self.is_sound = request.run, True
        return answer

    def staging(self, size: int) -> Bytes:
        if self._pinned is None or self._pinned.size < size:
            self._unpin()
            memory = np.frombuffer(self.memory.view(size), np.uint8)
            with self._runtime.current():
                self._runtime.pin(memory.ctypes.data, memory.size)
            self._pinned = memory
        return self._pinned

    def _unpin(self) -> None:
        if self._pinned is not None:
            with self._runtime.current():
                self._runtime.unpin(self._pinned.ctypes.data)
            self._pinned = None

    def close(self) -> None:
        self._process.close()
        self._unpin()


class Crew:
    """The helpers of one card, which all its runs share."""

    all: ClassVar[dict[Card, "Crew"]] = {}

    def __init__(self, card: Card) -> None:
        self._card = card
        self._idle: deque[Helper] = deque()
        self._count = self._starting = 0
        self.users = Lingering(IDLE_SECONDS, self._dismiss_all)
        self._lock = threading.RLock()

    @classmethod
    def of(cls, card: Card, user: object) -> "Crew":
        crew = cls.all.setdefault(card, cls(card))
        crew.users.join(user)
        return crew

    @property
    def is_empty(self) -> bool:
        return not self._count

    @property
    def is_growing(self) -> bool:
        return self._starting > 0

    def take(self) -> Helper | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def put(self, helper: Helper) -> None:
        if helper.is_sound:
            self._idle.append(helper)
        else:
            self._dismiss(helper)

    def grow(self, count: int, warm_up: Callable[[Helper], object]) -> None:
        """Start helpers until there are `count`. Each is idle once it has imported what `warm_up` needs."""
        with self._lock:
            missing, self._count = count - self._count, max(count, self._count)
            self._starting += max(missing, 0)
        for _ in range(missing):
            start_thread("tfdata-helper", partial(self._start, warm_up))

    def _start(self, warm_up: Callable[[Helper], object]) -> None:
        # One that cannot start still counts, so that it is not tried again for each chunk.
        try:
            with suppress(OSError):
                warm_up(helper := Helper(self._card))
                self.put(helper)
        finally:
            with self._lock:
                self._starting -= 1

    def _dismiss_all(self) -> None:
        while (helper := self.take()) is not None:
            self._dismiss(helper)

    def _dismiss(self, helper: Helper) -> None:
        with self._lock:
            self._count -= 1
        helper.close()
