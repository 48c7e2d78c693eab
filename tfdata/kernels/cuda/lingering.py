"""Keeping what is costly to make for a while after its last user has left, as another epoch may follow."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tfdata.core.waiting import Latch, start_thread


class Lingering:
    """Calls `release` once nobody has been a user for `seconds`."""

    def __init__(self, seconds: float, release: Callable[[], None]) -> None:
        self._seconds = seconds
        self._release = release
        self._users: set[int] = set()
        self._wanted_again = Latch()
        self._lock = threading.RLock()
        self.is_released = True

    def join(self, user: object) -> None:
        with self._lock:
            self._users.add(id(user))
            self._wanted_again.set()
            self.is_released = False

    def leave(self, user: object) -> None:
        with self._lock:
            if id(user) not in self._users:
                return
            self._users.remove(id(user))
            # A run that is left open closes as the interpreter ends, when no thread can start.
            if not self._users and not sys.is_finalizing():
                self._wanted_again = Latch()
                with suppress(RuntimeError):
                    start_thread("tfdata-idle", partial(self._release_later, self._wanted_again))

    def _release_later(self, wanted_again: Latch) -> None:
        if not wanted_again.wait(self._seconds):
            self.release_if_unused()

    def release_if_unused(self) -> None:
        with self._lock:
            if not self._users:
                self.is_released = True
                self._release()
