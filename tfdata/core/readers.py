"""Readers: iterators of records that are also context managers."""

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any, Generic, Self, TypeVar

from tfdata.core.errors import TFDataError
from tfdata.core.example import TFExample, as_example
from tfdata.core.origin import Origin
from tfdata.core.policy import ErrorTally, Skip
from tfdata.core.sample import Sample, make_sample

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
    """Yields `Sample`s. Wherever one is expected, any iterable of dicts will do."""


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


class Adopted(Iterator[Any]):
    """Gives every record of a user's iterable an origin of its own.

    A record without one inherits the last origin that the iterable pulled from a reader, with the next
    child ordinal. If it pulled none, its position is its origin.
    """

    def __init__(self, records: Iterable[Any]) -> None:
        self._records = iter(records)
        self._position = -1
        self._parent: Origin | None = None
        self._parent_info: Any = None
        self._previous: Origin | None = None
        self._paths: dict[int, str | None] = {}
        self._new_ordinals: dict[tuple[int, str | None], int] = {}

    def __next__(self) -> Any:
        last_pulled.origin = None
        record = next(self._records)
        self._position += 1
        if last_pulled.origin is not None:
            self._parent, self._parent_info = last_pulled.origin, last_pulled.info
        origin = getattr(record, "origin", None)
        if origin is None or origin == Origin():
            origin = self._parent or Origin(0, self._position)
        if self._paths.setdefault(origin.file, origin.path) != origin.path:
            origin = origin._replace(file=self._renumbered(origin))
        previous = self._previous
        if previous is not None and origin[:2] == previous[:2] and origin.child <= previous.child:
            origin = origin._replace(child=previous.child + 1)
        self._previous = origin
        return with_origin(record, origin, self._parent_info)

    def _renumbered(self, origin: Origin) -> int:
        """Every reader calls its first file 0, and the records of chained readers must not draw alike."""
        place = origin.file, origin.path
        if place not in self._new_ordinals:
            self._new_ordinals[place] = next(n for n in count(len(self._paths)) if n not in self._paths)
            self._paths[self._new_ordinals[place]] = origin.path
        return self._new_ordinals[place]

    def close(self) -> None:
        close_if_closable(self._records)


def with_origin(record: Any, origin: Origin, info: Any = None) -> Any:
    """A user's record as one of ours, or an error in its place. The user's object is left as it is."""
    if isinstance(record, Mapping):
        return make_sample(record, origin, getattr(record, "info", None) or info or {})
    if isinstance(record, bytes):
        return record
    try:
        example = as_example(record)
    except TFDataError:
        return TFDataError(f"a record must be a dict or a TFExample, not {type(record).__name__}").at(origin)
    example = example.copy()
    example.origin = origin
    return example


def adopt(records: Iterable[Any]) -> Iterator[Any]:
    """`records` as an iterator of outcomes."""
    return records if isinstance(records, OutcomeReader) else Adopted(records)
