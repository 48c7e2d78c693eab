"""Readers: iterators of records that are also context managers."""

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import Any, Generic, Self, TypeVar

from tfdata.core.errors import TFDataError
from tfdata.core.example import TFExample
from tfdata.core.origin import Origin
from tfdata.core.policy import ErrorTally, Skip
from tfdata.core.sample import Sample

T = TypeVar("T")


class Reader(ABC, Generic[T]):
    """Yields records lazily. A subclass implements `read`, and `close` if it holds anything."""

    @abstractmethod
    def read(self) -> T | None:
        """The next record, or `None` at the end."""

    def close(self) -> None:
        """Release files and threads. Closing a wrapper closes what it wraps."""

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        record = self.read()
        if record is None:
            raise StopIteration
        return record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class SampleReader(Reader[Sample]):
    """Yields `Sample`s. Wherever one is expected, any iterable of dicts will do.

    A reader is an iterator and a context manager. One of your own needs only `read`.
    """


class TFExampleReader(Reader[TFExample]):
    """Yields `TFExample`s. Wherever one is expected, any iterable of them will do."""


class _LastPulled(threading.local):
    """What a reader last gave this thread: the only way to see what a user's generator has pulled."""

    origin: Origin | None = None
    info: Any = None


last_pulled = _LastPulled()


class OutcomeReader(Reader[T]):
    """A reader over outcomes: records, errors in place of records, and `None` for records filtered out.

    Errors travel as values so that they keep their place in the order, and so that reading can go on
    after one has been raised.
    """

    def __init__(self, outcomes: Iterator[Any], on_error: Skip | None) -> None:
        self._outcomes = outcomes
        self._tally = ErrorTally(on_error)
        self._notes: Counter[str] = Counter()

    @property
    def notes(self) -> Counter[str]:
        """Counts of what was left out or corrected without being an error."""
        return self._notes

    @property
    def skipped(self) -> int:
        """How many records `on_error` has skipped."""
        return self._tally.count

    def read(self) -> T | None:
        return next(self, None)

    def __next__(self) -> T:
        while True:
            outcome = next(self._outcomes)
            if isinstance(outcome, Sample):
                last_pulled.origin, last_pulled.info = outcome.origin, outcome.info
            elif isinstance(outcome, TFExample):
                last_pulled.origin, last_pulled.info = outcome.origin, None
            elif isinstance(outcome, TFDataError):
                self._tally.handle(outcome)
                continue
            elif outcome is None:
                continue
            return outcome  # type: ignore[no-any-return]

    def close(self) -> None:
        outcomes, self._outcomes = self._outcomes, iter(())
        close_if_closable(outcomes)


def close_if_closable(iterator: object) -> None:
    close = getattr(iterator, "close", None)
    if close is not None:
        close()
