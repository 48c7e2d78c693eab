"""Samples that are held as a column for each entry."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain
from typing import Any, TypeAlias

import numpy as np

from tfdata.core.columns import (
    Column,
    CompactColumn,
    Nullable,
    Ordinals,
    Row,
    are_alike,
    is_on_gpu,
    joined,
    taken,
)
from tfdata.core.errors import TFDataError
from tfdata.core.fields import Field, Found
from tfdata.core.origin import Origin
from tfdata.core.sample import NO_INFO, EntryInfo, Info, Sample, make_sample
from tfdata.core.sizes import sizes_of

Gaps: TypeAlias = Mapping[int, TFDataError | None]
"""The slots that hold no record: each has an error, or `None` if its record was filtered out."""

_MADE_AT_ONCE = 256
"""More objects at once would outgrow the cache, and wake the garbage collector."""
_PYTHON_NUMBERS = np.dtype(np.int64), np.dtype(np.float64), np.dtype(bool)


@dataclass(slots=True, eq=False)
class Samples(CompactColumn):
    """Samples with the same entries, but for nulls. A column has a value for every slot, a dummy in a gap."""

    entries: dict[str, Column]
    length: int
    origins: Column | None = None
    """`None` for the items of a source that have yet to be loaded."""
    info: Info | list[Info] = field(default_factory=dict)
    """One for all the samples, or one for each."""
    gaps: Gaps = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Sequence[Any]) -> "Samples | None":
        """`None` unless `rows` are all samples, with the same entries."""
        if set(map(type, rows)) != {Sample} or set(map(len, rows)) != {len(rows[0])}:
            return None
        try:
            entries: dict[str, Column] = {name: [row[name] for row in rows] for name in rows[0]}
        except KeyError:
            return None
        return cls(entries, len(rows), [row.origin for row in rows], [row.info for row in rows])

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        starts = range(0, self.length, _MADE_AT_ONCE)
        return chain.from_iterable(self[start : start + _MADE_AT_ONCE].rows() for start in starts)

    def rows(self) -> list[Any]:
        """The samples, with errors and `None` in the gaps."""
        rows: list[Any] = [Sample() for _ in range(self.length)]
        for name in self.entries:
            for row, value in zip(rows, self.values(name)):
                row[name] = value
            if self.may_lack(name):
                for slot in np.flatnonzero(~Nullable.around(self.entries[name]).present).tolist():
                    del rows[slot][name]
        if self.origins is not None:
            for row, origin, info in zip(rows, self.origins, self.infos()):
                row.origin, row.info = origin, info
        elif self.info:
            for row, info in zip(rows, self.infos()):
                row.info = info
        for slot, gap in self.gaps.items():
            rows[slot] = gap
        return rows

    def may_lack(self, name: str) -> bool:
        """Whether this column has nulls, for which a sample has no entry."""
        column = self.entries.get(name)
        return (
            type(column) is Nullable and column.omits and column.bounds[-1] - column.bounds[0] < self.length
        )

    def records(self) -> "Samples":
        """Without the gaps."""
        if not self.gaps:
            return self
        kept = self.take(np.delete(np.arange(self.length), list(self.gaps)))
        assert type(kept) is Samples
        return kept

    def infos(self) -> list[Info]:
        return self.info if isinstance(self.info, list) else [self.info] * self.length

    def distinct_infos(self) -> list[Info]:
        return (
            list({id(info): info for info in self.info}.values())
            if isinstance(self.info, list)
            else [self.info]
        )

    def info_of(self, name: str) -> EntryInfo:
        """As the first sample has it."""
        return (self.info[0] if isinstance(self.info, list) else self.info).get(name, NO_INFO)

    def values(self, name: str) -> list[Any]:
        """The entry `name` as each sample holds it."""
        column = self.entries[name]
        return column if type(column) is list else values_of(column, self.info_of(name).field)

    def sizes(self) -> Ordinals:
        """About how many bytes each sample holds."""
        return sum(map(sizes_of, self.entries.values()), np.zeros(self.length, np.int64))

    def edited(self, edit: Callable[[Sample], Sample]) -> "Samples":
        """After a function that moves or leaves out entries, and looks at no value."""
        results = {
            id(info): edit(make_sample(self.entries, Origin(), info)) for info in self.distinct_infos()
        }
        first = next(iter(results.values()))
        info = first.info if len(results) == 1 else [results[id(info)].info for info in self.infos()]
        return Samples(dict(first), self.length, self.origins, info, self.gaps)

    def part(self, start: int, stop: int) -> "Samples":
        return Samples(
            {name: column[start:stop] for name, column in self.entries.items()},
            stop - start,
            None if self.origins is None else self.origins[start:stop],
            self.info[start:stop] if isinstance(self.info, list) else self.info,
            {slot - start: gap for slot, gap in self.gaps.items() if start <= slot < stop},
        )

    def take(self, slots: Ordinals) -> Column:
        if any(map(is_on_gpu, self.entries.values())):
            return taken(self.rows(), slots)
        holes = np.flatnonzero(np.isin(slots, list(self.gaps))).tolist() if self.gaps else ()
        return Samples(
            {name: taken(column, slots) for name, column in self.entries.items()},
            len(slots),
            None if self.origins is None else taken(self.origins, slots),
            list(taken(self.info, slots)) if isinstance(self.info, list) else self.info,
            {hole: self.gaps[int(slots[hole])] for hole in holes},
        )

    def join(self, columns: Sequence[Any]) -> "Samples | None":
        if not have_same_columns(columns) or any(map(is_on_gpu, self.entries.values())):
            return None
        *starts, length = accumulate(map(len, columns), initial=0)
        return Samples(
            {name: joined([each.entries[name] for each in columns]) for name in self.entries},
            length,
            None if self.origins is None else joined([each.origins for each in columns]),
            joined_info(columns),
            {start + slot: gap for each, start in zip(columns, starts) for slot, gap in each.gaps.items()},
        )


def values_of(column: Column, declared: Field | None) -> list[Any]:
    """The rows of a column as samples hold them."""
    if type(column) is Nullable:
        return column.spread(values_of(column.held, declared))
    if is_on_gpu(column):
        return list(map(partial(Row, column), range(len(column))))
    if not isinstance(column, np.ndarray):
        return list(column)
    if column.ndim > 1:
        return [row.copy() for row in column]  # So that a sample that is kept does not keep the others.
    if declared is None or (isinstance(declared, Found) and declared.dtype is not None):
        is_plain = column.dtype in _PYTHON_NUMBERS
    else:
        is_plain = declared.dtype is None
    values: list[Any] = column.tolist() if is_plain else list(column)
    return values


def have_same_columns(pieces: Sequence[Any]) -> bool:
    """Whether these are all `Samples`, with alike columns under the same names."""
    first = pieces[0]
    if set(map(type, pieces)) != {Samples}:
        return False
    return len(pieces) == 1 or (
        all(piece.entries.keys() == first.entries.keys() for piece in pieces)
        and len({piece.origins is None for piece in pieces}) == 1
        and all(are_alike([piece.entries[name] for piece in pieces]) for name in first.entries)
    )


def joined_info(pieces: Sequence[Samples]) -> Info | list[Info]:
    first = pieces[0].info
    if not isinstance(first, list) and all(_is_same(piece.info, first) for piece in pieces):
        return first
    return list(chain.from_iterable(piece.infos() for piece in pieces))


def _is_same(info: Info | list[Info], other: Info) -> bool:
    # By identity, since a field's default may be an array, which `==` cannot decide on.
    return info is other or (
        not isinstance(info, list)
        and len(info) == len(other)
        and all(known is other.get(name) for name, known in info.items())
    )
