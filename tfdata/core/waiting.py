"""Ways for one thread to wait for another that are safe from Ctrl-C.

The standard library's `Condition`, `Event` and `Future` take and release their lock in Python code. An
interrupt in between becomes a `RuntimeError`, or leaves the lock held and the other thread stuck. These hold
a lock only in a plain `with`, and sleep on a `SimpleQueue`, both of which are written in C.
"""

import threading
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

R = TypeVar("R")


class Monitor:
    """Guards some state, and lets threads wait for it to change."""

    def __init__(self) -> None:
        # Reentrant, since the garbage collector may close a run on a thread that holds it.
        self.lock = threading.RLock()
        self._bells: set[SimpleQueue[None]] = set()

    def wake(self) -> None:
        """Call it with the lock held and before the change, so that an interrupt leaves no change unseen."""
        for bell in self._bells.copy():
            bell.put(None)

    def wait_for(self, is_met: Callable[[], object], seconds: float | None = None) -> bool:
        """Call it without the lock. It gives up once nothing has changed for `seconds`."""
        bell: SimpleQueue[None] = SimpleQueue()
        try:
            self._bells.add(bell)
            while True:
                with self.lock:
                    if is_met():
                        return True
                bell.get(timeout=seconds)
        except Empty:
            return False
        finally:
            self._bells.discard(bell)


class Latch:
    """An event that stays set."""

    def __init__(self) -> None:
        self._monitor = Monitor()
        self._is_set = False
        self._followers: list[weakref.ref[Latch]] = []

    def follower(self) -> "Latch":
        """A latch that is set with this one, but may also be set alone."""
        follower = Latch()
        with self._monitor.lock:
            self._followers = [each for each in self._followers if each() is not None] + [
                weakref.ref(follower)
            ]
            follower._is_set = self._is_set
        return follower

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        with self._monitor.lock:
            self._monitor.wake()
            self._is_set = True
            for each in self._followers:
                if (follower := each()) is not None:
                    follower.set()

    def wait(self, seconds: float | None = None) -> bool:
        return self._is_set or self._monitor.wait_for(self.is_set, seconds)


class Promise(Generic[R]):
    """What a call on another thread will return or raise."""

    _value: R

    def __init__(self) -> None:
        self.done = Latch()
        self._error: BaseException | None = None

    def keep(self, function: Callable[..., R], *arguments: object) -> None:
        try:
            self._value = function(*arguments)
        except BaseException as error:
            self._error = error
        self.done.set()

    def fail(self, error: Exception) -> None:
        self._error = error
        self.done.set()

    def result(self) -> R:
        self.done.wait()
        if self._error is not None:
            raise self._error
        return self._value


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    """A thread that cannot keep the program from ending."""
    thread = threading.Thread(target=work, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        # `start` waits on an `Event`, which may have made this error of an interrupt.
        if isinstance(error.__context__, KeyboardInterrupt | SystemExit):
            raise error.__context__ from None
        raise
    return thread
