"""A user's own records as a source."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from hashlib import blake2b
from itertools import islice
from typing import Any

import numpy as np

from tfdata.core.adoption import adopt, with_origin
from tfdata.core.columns import Ordinals
from tfdata.core.errors import UsageError, as_error
from tfdata.core.example import TFExample
from tfdata.core.origin import BRANCH_SHIFT, Origin
from tfdata.core.random import descendant
from tfdata.core.readers import last_pulled
from tfdata.core.sizes import approximate_size
from tfdata.formats.source import READ_BYTES, Part, Source

_MAX_ITEMS = 256
_MAX_WAIT_SECONDS = 0.01
_SAMPLED_RECORDS = 64


def iterable_source(records: Iterable[Any], stage: str = "from_samples") -> Source:
    if isinstance(records, Mapping | str | bytes) or not (
        isinstance(records, Iterable) or _is_sequence(records)
    ):
        advice = "; call the generator function" if callable(records) else ""
        raise UsageError(f"expected an iterable of dicts, not {type(records).__name__}{advice}")
    if hasattr(records, "to_dict") and hasattr(records, "columns"):
        raise UsageError(
            'a DataFrame iterates over its column names; use from_table, or frame.to_dict("records")'
        )
    return Source("samples", [IterablePart(records, stage)], partial(_load, stage == "pipe"))


def _is_sequence(records: Any) -> bool:
    if not hasattr(records, "__len__") or not hasattr(records, "__getitem__"):
        return False
    if isinstance(records, Iterable):
        # Some iterables, such as torch's, have both methods and refuse them.
        try:
            len(records) and records[0]  # type: ignore[arg-type,index]
        except (TypeError, NotImplementedError):
            return False
    return True


def _load(is_piped: bool, item: Any, origin: Origin) -> Any:
    """A record that came through a reader keeps the place that it had there, in this branch and this pass."""
    own = getattr(item, "origin", None)
    if own is None or not own.path:
        return with_origin(item, origin)
    if is_piped:
        # It may be of another run, and then has the same origin in every pass and every branch.
        item.origin = descendant(own, origin.file, 2) if origin.file else own
        return item
    if own.file >> BRANCH_SHIFT:
        # Its branch and its pass are those of another run, whose numbers this run uses too.
        own = descendant(own, own.file, 1)._replace(file=own.file % (1 << BRANCH_SHIFT))
    item.origin = own._replace(file=own.file + origin.file) if origin.file else own
    return item


class IterablePart(Part):
    name = "<samples>"
    thread_bound = is_in_memory = True

    def __init__(self, records: Any, stage: str) -> None:
        self._records = records
        self._stage = stage
        self._is_sequence = _is_sequence(records)
        self._used = False
        self._sizes: Ordinals | None = None

    @property
    def one_shot(self) -> bool:
        return isinstance(self._records, Iterator)

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Any]]:
        items: list[Any] = []
        size, due = 0, time.monotonic()
        try:
            for item in self._items(start, stop):
                items.append(item)
                size += approximate_size(item)
                if size >= READ_BYTES or len(items) >= _MAX_ITEMS or time.monotonic() >= due:
                    yield items
                    items, size, due = [], 0, time.monotonic() + _MAX_WAIT_SECONDS
        except Exception as error:
            # An iterator that has raised is over, and what it would have given is unknown.
            ending = as_error(error).at(
                last_pulled.origin if not self._is_sequence else None, stage=self._stage
            )
            ending.skippable = False
            items.append(ending)
        yield items

    def _items(self, start: int, stop: int | None) -> Iterator[Any]:
        if self._is_sequence:
            stop = self.count() if stop is None else min(stop, self.count())
            return (self._own_copy(ordinal) for ordinal in range(start, stop))
        if self.one_shot and self._used:
            raise UsageError("a generator or iterator can be run only once; to run again, pass a list")
        self._used = True
        return islice(adopt(self._records), start, stop)

    def _own_copy(self, ordinal: int) -> Any:
        record = self._records[ordinal]
        return with_origin(record, Origin(0, ordinal, 0, self.name))

    def sizes(self) -> Ordinals:
        if self._sizes is None:
            self._sizes = np.fromiter(map(approximate_size, self._items(0, None)), np.int64)
        return self._sizes

    def count(self) -> int:
        return len(self._records) if self._is_sequence else super().count()

    def known_count(self) -> int | None:
        return self.count() if self._is_sequence else None

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        if not self._is_sequence:
            raise UsageError("these samples cannot be addressed by position; pass a list, or shuffle(n)")
        return [self._own_copy(ordinal) for ordinal in ordinals.tolist()]

    def identity(self, thorough: bool) -> object:
        count = self.count()
        if self._is_sequence:
            sampled: Iterable[Any] = map(self._own_copy, range(0, count, count // _SAMPLED_RECORDS + 1))
        else:
            sampled = self._items(0, _SAMPLED_RECORDS)
        return [count, digest_of(sampled)]

    def stamp(self) -> object:
        return digest_of(self._items(0, None))


def digest_of(records: Iterable[Any]) -> str:
    digest = blake2b(digest_size=8)
    for record in records:
        pending = [record]
        while pending:
            value = pending.pop()
            if isinstance(value, Mapping | list | tuple):
                pending += value.items() if isinstance(value, Mapping) else value
            elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
                digest.update(value.tobytes())
            elif isinstance(value, bytes | TFExample):
                digest.update(value if isinstance(value, bytes) else value.serialize())
            elif isinstance(value, str | int | float | np.generic):
                digest.update(repr(value).encode())
    return digest.hexdigest()
