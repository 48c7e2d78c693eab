"""Columns: a value for each slot of a table, held without a Python object for each where that can be done."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdata.core.origin import Origin

Ordinals: TypeAlias = NDArray[np.int64]
Offset: TypeAlias = int | NDArray[np.object_]
"""What a pass of a `repeat` adds to `Origin.file`: for all slots, or for each. It outgrows an int64."""


class Column(Protocol):
    """A list, an array on the host or a GPU with a row for each slot, or a `CompactColumn`."""

    def __len__(self) -> int: ...
    def __getitem__(self, slots: Any, /) -> Any: ...
    def __iter__(self) -> Iterator[Any]: ...


class CompactColumn(Sequence[Any]):
    """A column that makes a value only when it is asked for. Its slices have no step."""

    __slots__ = ()

    @abstractmethod
    def part(self, start: int, stop: int) -> Self: ...

    def take(self, slots: Ordinals) -> Column:
        return taken(list(self), slots)

    def join(self, columns: Sequence[Any]) -> Column | None:
        """`columns`, of which this is one, together. `None` if they are too unlike."""
        return None

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    def __getitem__(self, slots: Any) -> Any:
        chosen = range(len(self))[slots]
        if isinstance(chosen, int):
            return next(iter(self.part(chosen, chosen + 1)))
        if len(chosen) == len(self):
            return self
        return self.part(chosen.start, max(chosen.start, chosen.stop))


def taken(column: Column, slots: Ordinals) -> Column:
    if isinstance(column, np.ndarray):
        return column.take(slots, axis=0)
    if isinstance(column, CompactColumn):
        return column.take(slots)
    return list(map(column.__getitem__, slots.tolist()))


def joined(columns: Sequence[Column]) -> Column:
    first = columns[0]
    if len(columns) == 1:
        return first
    if set(map(type, columns)) == {np.ndarray} and are_alike(columns):
        return np.concatenate(columns)  # type: ignore[arg-type]
    first = next((column for column in columns if type(column) is Nullable), first)
    whole = first.join(columns) if isinstance(first, CompactColumn) else None
    return list(chain.from_iterable(columns)) if whole is None else whole


def are_alike(columns: Sequence[Any]) -> bool:
    """Whether they are of one type and, if they hold arrays, have one dtype and one shape of row."""
    if Nullable in (kinds := set(map(type, columns))):
        omits = {column.omits for column in columns if type(column) is Nullable}
        return len(omits) == 1 and are_alike([Nullable.around(column).values for column in columns])
    if len(kinds) > 1:
        return False
    arrays = [column.values for column in columns] if type(columns[0]) is Ragged else columns
    return not hasattr(arrays[0], "dtype") or len({(each.dtype, each.shape[1:]) for each in arrays}) == 1


def offset_at(offset: Offset, slots: slice | Ordinals) -> Offset:
    return offset if isinstance(offset, int) else offset[slots]


def each_offset(offset: Offset, length: int) -> list[int]:
    return [offset] * length if isinstance(offset, int) else offset.tolist()


def joined_offset(pieces: Sequence[Any]) -> Offset:
    """Of tables or of `Origins`."""
    first: Offset = pieces[0].offset
    if all(isinstance(piece.offset, int) and piece.offset == first for piece in pieces):
        return first
    return np.concatenate([np.full(len(piece), piece.offset, object) for piece in pieces])


def bounds_of(lengths: NDArray[Any]) -> Ordinals:
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds


@dataclass(frozen=True, slots=True, eq=False)
class Grouped(CompactColumn):
    """Row i is made of `values[bounds[i]:bounds[i + 1]]`, as in Arrow's large lists."""

    values: Any
    bounds: Ordinals

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def lengths(self) -> Ordinals:
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def held(self) -> Any:
        return self.values[int(self.bounds[0]) : int(self.bounds[-1])]

    def _with(self, values: Column, bounds: Ordinals) -> Self:
        return type(self)(values, bounds)

    def part(self, start: int, stop: int) -> Self:
        return self._with(self.values, self.bounds[start : stop + 1])

    def take(self, slots: Ordinals) -> Self:
        lengths = self.bounds[slots + 1] - self.bounds[slots]
        bounds = bounds_of(lengths)
        places = np.repeat(self.bounds[slots] - bounds[:-1], lengths) + np.arange(bounds[-1])
        return self._with(taken(self.values, places), bounds)

    def join(self, columns: Sequence[Any]) -> Self | None:
        if not are_alike(columns):
            return None
        lengths = np.concatenate([column.lengths for column in columns])
        return self._with(joined([column.held for column in columns]), bounds_of(lengths))


@dataclass(frozen=True, slots=True, eq=False)
class Ragged(Grouped):
    """Its values are an array, and so is each row."""

    @classmethod
    def of(cls, rows: list[Any]) -> "Ragged | None":
        """`None` unless they are all arrays of one dtype that differ at most in their first axis."""
        if set(map(type, rows)) != {np.ndarray} or not all(row.ndim for row in rows):
            return None
        if len({(row.dtype, row.shape[1:]) for row in rows}) > 1:
            return None
        return cls(np.concatenate(rows), bounds_of(np.fromiter(map(len, rows), np.int64, len(rows))))

    def __iter__(self) -> Iterator[NDArray[Any]]:
        # Copies, so that a row that is kept does not keep the others.
        return (self.values[start:stop].copy() for start, stop in pairwise(self.bounds.tolist()))


@dataclass(frozen=True, slots=True, eq=False)
class Nullable(Grouped):
    """Each row is one of its values, or a null. With `omits`, a sample has no entry for a null."""

    omits: bool = False

    @classmethod
    def of(cls, values: Column, present: NDArray[np.bool_], omits: bool = False) -> Column:
        """`values` are those of the `present` rows."""
        return values if len(values) == len(present) else cls(values, bounds_of(present), omits)

    @classmethod
    def around(cls, column: Column) -> "Nullable":
        return column if type(column) is cls else cls(column, np.arange(len(column) + 1))

    @property
    def present(self) -> NDArray[np.bool_]:
        return self.bounds[1:] > self.bounds[:-1]

    def spread(self, values: Iterable[Any]) -> list[Any]:
        """`values` in the present rows, and `None` in the others."""
        upcoming = iter(values).__next__
        return [upcoming() if is_present else None for is_present in self.present.tolist()]

    def __iter__(self) -> Iterator[Any]:
        held = self.held
        return iter(self.spread(held.tolist() if isinstance(held, np.ndarray) and held.ndim == 1 else held))

    def _with(self, values: Column, bounds: Ordinals) -> Self:
        return replace(self, values=values, bounds=bounds)

    def join(self, columns: Sequence[Any]) -> "Nullable | None":
        wrapped = [
            each if type(each) is Nullable else self._with(each, np.arange(len(each) + 1)) for each in columns
        ]
        return Grouped.join(self, wrapped)


class FileList(NamedTuple):
    """What origins say of each part of a source."""

    names: Sequence[str]
    numbers: Ordinals | None = None
    """Each one's `Origin.file`, if that is not its position."""


@dataclass(frozen=True, slots=True, eq=False)
class Origins(CompactColumn):
    """The origins of records that come straight from a source. `offset` is added to each `Origin.file`."""

    parts: Ordinals
    records: Ordinals
    files: FileList
    offset: Offset = 0

    def __len__(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[Origin]:
        (names, numbers), offsets, new = self.files, each_offset(self.offset, len(self)), tuple.__new__
        parts = self.parts.tolist()
        files = parts if numbers is None else numbers[self.parts].tolist()
        return (
            new(Origin, (offset + file, record, 0, names[part]))
            for part, file, record, offset in zip(parts, files, self.records.tolist(), offsets)
        )

    def part(self, start: int, stop: int) -> "Origins":
        return self.take(slice(start, stop))

    def take(self, slots: slice | Ordinals) -> "Origins":
        return Origins(self.parts[slots], self.records[slots], self.files, offset_at(self.offset, slots))

    def join(self, columns: Sequence[Any]) -> "Origins | None":
        if any(type(column) is not Origins or column.files is not self.files for column in columns):
            return None
        parts = np.concatenate([column.parts for column in columns])
        records = np.concatenate([column.records for column in columns])
        return Origins(parts, records, self.files, joined_offset(columns))

    def __reduce__(self) -> tuple[Any, ...]:
        # A source may have far more parts than a table has records.
        (names, numbers), parts = self.files, self.parts
        if len(names) > len(parts):
            used, parts = np.unique(parts, return_inverse=True)
            names, numbers = list(taken(names, used)), used if numbers is None else numbers[used]
        return Origins, (parts, self.records, FileList(names, numbers), self.offset)


class Row:
    """Row `index` of `rows`, standing in a sample for that array until `batch` collates it."""

    __slots__ = ("index", "rows")

    def __init__(self, rows: Any, index: int) -> None:
        self.rows = rows
        self.index = index

    def value(self) -> Any:
        return self.rows[self.index]


def is_on_gpu(value: Any) -> bool:
    return hasattr(type(value), "__cuda_array_interface__")
