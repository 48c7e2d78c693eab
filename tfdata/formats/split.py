"""A stable split into train, validation and test, by a hash of each record's key."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from itertools import accumulate
from operator import eq
from typing import Any, NamedTuple

import numpy as np

from tfdata.core import values
from tfdata.core.columns import Ordinals
from tfdata.core.errors import MissingEntryError, TFDataError, UsageError
from tfdata.core.example import TFExample, feature_values
from tfdata.core.origin import Origin
from tfdata.core.sample import KEY
from tfdata.core.sizes import approximate_size, runs_within
from tfdata.formats.listed import Deferred, Listed, ListedPart
from tfdata.formats.source import READ_BYTES, Part, Source

SPLIT_NAME = re.compile(r"[A-Za-z0-9_][\w-]*", re.A)
MAX_SPLITS = 255
_FETCHED_AT_ONCE = 256


def split_source(source: Source, fractions: Mapping[str, float], by: str | None = None) -> dict[str, Source]:
    """A source for each split. The splits share the range of hashes out in the order of their names."""
    _check(fractions)
    if len(fractions) == 1:
        return dict.fromkeys(fractions, source)
    source.require_rereadable("a split")
    names = sorted(fractions)
    edges = list(accumulate(float(fractions[name]) for name in names[:-1]))
    source.check_readable(partial(eq, by))
    # Where it can be, only the key is read, so that no other column keeps a record out of its split.
    keyed = [part.selecting(partial(eq, by)) for part in source.parts] if by else source.parts
    assignments = [_Assignment(part, source.load, edges, by) for part in keyed]
    return {
        name: replace(
            source,
            description=f"{source.description}, split {names.index(name)} of {edges} by {by or KEY}",
            parts=[_Share(*pair, names.index(name)) for pair in zip(source.parts, assignments)],
            load=partial(_load, source.load),
            load_only=source.load_only and partial(_load_only, source.load_only),
            gives_columns=False,
        )
        for name in fractions
    }


def _check(fractions: Mapping[str, float]) -> None:
    if not isinstance(fractions, Mapping) or not 0 < len(fractions) <= MAX_SPLITS:
        raise UsageError(f"give 1 to {MAX_SPLITS} splits, such as {{'train': 0.9, 'val': 0.1}}")
    for name, fraction in fractions.items():
        if not isinstance(name, str) or not SPLIT_NAME.fullmatch(name):
            raise UsageError(f"a split's name is letters, digits, _ and -, not {name!r}")
        if not isinstance(fraction, int | float) or not 0 < fraction <= 1:
            raise UsageError(f"the fraction of {name!r} must be above 0 and at most 1, not {fraction!r}")
    if not math.isclose(total := sum(fractions.values()), 1, abs_tol=1e-6):
        raise UsageError(f"the fractions add up to {total:g}, not to 1")


def hash_fraction(key: bytes) -> float:
    """Users' splits depend on this exact function, and a test pins it."""
    return int.from_bytes(blake2b(key, digest_size=8).digest(), "little") / 2**64


def _load(load: Any, item: "_Numbered", origin: Origin) -> Any:
    """A record keeps its place in the whole source, for its messages and its random draws."""
    origin = origin._replace(record=item.ordinal)
    if isinstance(item.item, TFDataError):
        return item.item.at(origin)
    try:
        return load(item.item, origin)
    except TFDataError as error:
        return error.at(origin)


def _load_only(load_only: Any, keeps: Callable[[str], bool], item: "_Numbered", origin: Origin) -> Any:
    return _load(partial(load_only, keeps), item, origin)


class _Assignment:
    """The split of each record of one part, found in one pass that all the splits share."""

    def __init__(self, part: Part, load: Any, edges: list[float], by: str | None) -> None:
        self.part = part
        self._load = load
        self._edges = edges
        self._by = by
        self._splits: Any = None

    def ordinals(self, split: int) -> Ordinals:
        if self._splits is None:
            fractions = np.fromiter(self._fractions(), np.float64)
            self._splits = np.searchsorted(self._edges, fractions, side="right").astype(np.uint8)
        return np.flatnonzero(self._splits == split)

    def _fractions(self) -> Iterator[float]:
        part = self.part
        for ordinal, item in enumerate(item for items in part.read() for item in items):
            origin = Origin(0, ordinal, 0, part.name)
            try:
                record = item.entries if isinstance(item, Listed) else item
                if not isinstance(record, Mapping | TFDataError):
                    record = self._load(item, origin)
                yield 0.0 if isinstance(record, TFDataError) else hash_fraction(self._key(record))
            except MissingEntryError as error:
                row = item.row if isinstance(item, Listed) else None
                raise UsageError(f"cannot split by it: {error.reason}", field=self._by, row=row).at(origin)  # noqa: B904
            except TFDataError as error:
                if not error.skippable:
                    raise
                yield 0.0  # A bad record goes to one split, which reports it.

    def _key(self, record: Any) -> bytes:
        name = self._by or KEY
        if isinstance(record, bytes):
            raise UsageError('records read with record_type="raw" have no key to split by')
        if isinstance(record, TFExample):
            if self._by is None and KEY not in record:
                return record.serialize()
            return _as_key(feature_values(record.get_feature(name)))
        if name in record:
            return _as_key(record[name])
        if self._by is not None:
            raise MissingEntryError.among(name, record)
        return b"\0".join(values.as_bytes(name) + b"=" + _as_key(record[name]) for name in sorted(record))


def _as_key(value: Any) -> bytes:
    """The same for 7, "7", b"7" and [7], so that a dataset splits alike in any format."""
    if isinstance(value, Deferred):
        return _as_key(value.file_name or value.load())
    if isinstance(value, list):
        return b"\0".join(map(_as_key, value))
    if isinstance(value, np.ndarray):
        return _as_key(value.ravel().tolist())
    return values.as_bytes(value)


class _Share(Part):
    """The records of a part that belong to one split. Each item comes with its ordinal in the whole part."""

    def __init__(self, part: Part, assignment: _Assignment, split: int) -> None:
        self.is_in_memory = part.is_in_memory
        self.name = part.name
        self.file = part.file
        self.thread_bound = part.thread_bound
        self.has_listed_sizes = part.has_listed_sizes
        self._part = part
        self._assignment = assignment
        self._split = split
        self._found: Ordinals | None = None

    @property
    def _ordinals(self) -> Ordinals:
        if self._found is None:
            self._found = self._assignment.ordinals(self._split)
        return self._found

    @property
    def notes(self) -> Mapping[str, int]:  # type: ignore[override]
        return self._part.notes

    @property
    def byte_size(self) -> int | None:
        return self._part.byte_size

    def selecting(self, keeps: Callable[[str], bool]) -> Part:
        return _Share(self._part.selecting(keeps), self._assignment, self._split)

    def exactly(self, names: Collection[str] | None) -> Part:
        return _Share(self._part.exactly(names), self._assignment, self._split)

    def count(self) -> int:
        return len(self._ordinals)

    def known_count(self) -> int | None:
        # A TFRecord's count may be known from its manifest, but its keys still take a scan.
        is_listed = isinstance(self._part, ListedPart) or self._part.file is None
        is_cheap = self._found is not None or (is_listed and self._part.known_count() is not None)
        return self.count() if is_cheap else None

    def sizes(self) -> Ordinals:
        return self._part.sizes()[self._ordinals]

    def sizes_at(self, ordinals: Ordinals) -> Ordinals:
        return self._part.sizes_at(self._ordinals[ordinals])

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Any]]:
        wanted = self._ordinals[start:stop]
        if isinstance(self._part, ListedPart):
            for first in range(0, len(wanted), _FETCHED_AT_ONCE):
                ordinals = wanted[first : first + _FETCHED_AT_ONCE]
                for low, high, _ in runs_within(READ_BYTES, self._part.sizes_at(ordinals)):
                    yield self._fetch(ordinals[low:high])
        elif len(wanted):
            first = int(wanted[0])
            for items in self._part.read(first, int(wanted[-1]) + 1):
                low, high = np.searchsorted(wanted, [first, first + len(items)])
                held = list(items)
                yield [_numbered(ordinal, held[ordinal - first]) for ordinal in wanted[low:high].tolist()]
                first += len(items)

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        return self._fetch(self._ordinals[ordinals])

    def _fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        return list(map(_numbered, ordinals.tolist(), self._part.fetch(ordinals)))

    def identity(self, thorough: bool) -> object:
        return self._part.identity(thorough)

    def stamp(self) -> object:
        return self._part.stamp()


class _Numbered(NamedTuple):
    ordinal: int
    item: Any

    @property
    def nbytes(self) -> int:
        return approximate_size(self.item)


def _numbered(ordinal: int, item: Any) -> _Numbered:
    return _Numbered(ordinal, bytes(item) if isinstance(item, memoryview) else item)
