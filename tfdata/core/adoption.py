"""Giving the records that a user's code makes origins of their own, so that no two share their draws."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any

from tfdata.core.batches import inherited_info
from tfdata.core.errors import TFDataError
from tfdata.core.example import as_example
from tfdata.core.origin import EPOCH_SHIFT, Origin
from tfdata.core.random import descendant
from tfdata.core.readers import OutcomeReader, close_if_closable, last_pulled
from tfdata.core.sample import Info, make_sample

_NO_ORIGIN = Origin()
_FILE_MASK = (1 << EPOCH_SHIFT) - 1
_PAGE_BITS = 9
_LAST_BIT = 7
_PASSES_KEPT = 2


class Adopted(Iterator[Any]):
    """Gives every record of a user's iterable an origin of its own.

    A record without one inherits the last origin that the iterable pulled from a reader, with the next
    child ordinal. If it pulled none, its position is its origin. An origin that comes a second time, as
    when pipelines are chained or repeated, is made a new one.
    """

    def __init__(self, records: Iterable[Any]) -> None:
        self._records = iter(records)
        self._position = -1
        self._parent: Origin | None = None
        self._parent_info: Info | None = None
        self._previous: Origin | None = None
        self._paths: dict[int, str | None] = {}
        self._new_ordinals: dict[tuple[int, str | None], int] = {}
        self._used = _UsedOrigins()

    def __next__(self) -> Any:
        last_pulled.origin = None
        record = next(self._records)
        self._position += 1
        if last_pulled.origin is not None:
            self._parent, self._parent_info = last_pulled.origin, last_pulled.info
        origin = getattr(record, "origin", None)
        if origin is None or origin == _NO_ORIGIN:
            origin = self._parent or Origin(0, self._position)
        if self._paths.setdefault(file := origin.file & _FILE_MASK, origin.path) != origin.path:
            origin = origin._replace(file=origin.file - file + self._renumbered(file, origin.path))
        previous = self._previous
        goes_on = previous is not None and origin[:2] == previous[:2]
        if goes_on and previous is not None and origin.child <= previous.child:
            origin = origin._replace(child=previous.child + 1)
        is_counting = goes_on and previous is not None and previous.child >= _LAST_BIT
        if origin.path is not None and not is_counting and not self._used.claim(origin):
            origin = descendant(origin, self._position, 0)
        self._previous = origin
        return with_origin(record, origin, self._parent_info)

    def _renumbered(self, file: int, path: str | None) -> int:
        """Every reader calls its first file 0, and the records of chained readers must not draw alike."""
        if (file, path) not in self._new_ordinals:
            self._new_ordinals[file, path] = next(n for n in count(len(self._paths)) if n not in self._paths)
            self._paths[self._new_ordinals[file, path]] = path
        return self._new_ordinals[file, path]

    def close(self) -> None:
        close_if_closable(self._records)


class _UsedOrigins:
    """A byte for each record, with a bit for each of its first children and one for all the others."""

    def __init__(self) -> None:
        self._passes: dict[int, dict[tuple[int, int], bytearray]] = {}
        self._oldest = 0

    def claim(self, origin: Origin) -> bool:
        """Whether `origin` is sure to be new."""
        epoch = origin.file >> EPOCH_SHIFT
        if epoch < self._oldest:
            return False
        pages = self._passes.setdefault(epoch, {})
        if len(self._passes) > _PASSES_KEPT:  # Or an endless `repeat` would fill the memory.
            del self._passes[min(self._passes)]
            self._oldest = min(self._passes)
        place = origin.file, origin.record >> _PAGE_BITS
        page = pages.get(place) or pages.setdefault(place, bytearray(1 << _PAGE_BITS))
        at, bit = origin.record % (1 << _PAGE_BITS), 1 << min(origin.child, _LAST_BIT)
        is_new = not page[at] & bit
        page[at] |= bit
        return is_new


def with_origin(record: Any, origin: Origin, info: Info | None = None) -> Any:
    """A user's record as one of ours, or an error in its place. The user's object is left as it is.

    `info` is that of the record that it was made from.
    """
    if isinstance(record, Mapping):
        info = getattr(record, "info", None) or info
        return make_sample(record, origin, inherited_info(info, record) if info else {})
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
