"""A bounded queue between threads."""

from collections import deque
from collections.abc import Iterable
from typing import TypeVar

from tfdata.core.errors import UsageError, check_count
from tfdata.core.readers import Reader
from tfdata.core.waiting import Monitor

T = TypeVar("T")


class ChannelClosedError(UsageError):
    pass


class Channel(Reader[T]):
    """A reader and a writer in one, safe for any number of threads on each side.

    `write` waits while `capacity` records are queued, and `read` while none is. After `close`, readers get
    what is queued and then the end, and writers get an error. `fail(error)` ends it with `error` instead,
    as does an exception that leaves a `with` block, so that a dead producer never looks like a clean end.

    >>> with Channel() as channel:
    ...     channel.write_all([{"n": 1}, {"n": 2}])
    >>> list(channel)
    [{'n': 1}, {'n': 2}]
    """

    def __init__(self, capacity: int = 64) -> None:
        self._capacity = check_count("capacity", capacity)
        self._records: deque[T] = deque()
        self._monitor = Monitor()
        self._closed = False
        self._error: BaseException | None = None

    def write(self, record: T) -> None:
        """Queue a record, once there is room for it."""
        if record is None:
            raise UsageError("None cannot be written: it is how read() reports the end")
        while True:
            with self._monitor.lock:
                if self._closed:
                    raise ChannelClosedError("the channel is closed")
                if self._has_room():
                    self._monitor.wake()
                    self._records.append(record)
                    return
            self._monitor.wait_for(lambda: self._closed or self._has_room())

    def _has_room(self) -> bool:
        return len(self._records) < self._capacity

    def write_all(self, records: Iterable[T]) -> None:
        """Queue each of the records in turn."""
        for record in records:
            self.write(record)

    def read(self) -> T | None:
        while True:
            with self._monitor.lock:
                if self._records:
                    self._monitor.wake()
                    return self._records.popleft()
                if self._error is not None:
                    raise self._error
                if self._closed:
                    return None
            self._monitor.wait_for(lambda: self._closed or self._records)

    def close(self) -> None:
        """End the stream. Readers still get what is queued."""
        self.fail(None)

    def fail(self, error: BaseException | None) -> None:
        """End the stream with `error`, which readers get after what is queued."""
        with self._monitor.lock:
            if not self._closed:
                self._monitor.wake()
                self._closed, self._error = True, error

    def __exit__(self, *exception: object) -> None:
        self.fail(exception[1] if isinstance(exception[1], BaseException) else None)
