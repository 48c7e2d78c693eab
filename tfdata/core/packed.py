"""Columns of strings and of lists, in Arrow's layouts, so that an exchange with Arrow copies no value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Column, CompactColumn, Grouped, Ordinals, Ragged, bounds_of

_LONG_STRING = 64


@dataclass(frozen=True, slots=True, eq=False)
class Strings(CompactColumn):
    """Row i is the bytes `data[bounds[i]:bounds[i + 1]]` or, with `is_text`, the text that they spell."""

    data: NDArray[np.uint8]
    bounds: Ordinals
    is_text: bool = False

    @classmethod
    def of(cls, strings: Sequence[bytes], is_text: bool = False) -> "Strings":
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        return cls(np.frombuffer(b"".join(strings), np.uint8), bounds_of(lengths), is_text)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[Any]:
        held, bounds = self.held.tobytes(), (self.bounds - self.bounds[0]).tolist()
        slices = map(slice, bounds, bounds[1:])
        if self.is_text and held.isascii():
            return map(held.decode().__getitem__, slices)
        strings = map(held.__getitem__, slices)
        return map(bytes.decode, strings) if self.is_text else strings

    @property
    def held(self) -> NDArray[np.uint8]:
        return self.data[self.bounds[0] : self.bounds[-1]]

    def sizes(self) -> Ordinals:
        return self.bounds[1:] - self.bounds[:-1]

    def are_utf8(self) -> bool:
        if not self.held.size or self.held.max() < 0x80:
            return True
        try:
            str(self.held.data, "utf-8")
        except UnicodeDecodeError:
            return False
        # The whole may be valid though a character runs from one string into the next.
        return not (self.data[self.bounds[self.bounds < self.bounds[-1]]] & 0xC0 == 0x80).any()

    def part(self, start: int, stop: int) -> "Strings":
        return Strings(self.data, self.bounds[start : stop + 1], self.is_text)

    def take(self, slots: Ordinals) -> "Strings":
        starts, stops = self.bounds[slots], self.bounds[slots + 1]
        if (stops - starts).sum() > _LONG_STRING * len(slots):  # An index for each byte would be too large.
            views: Any = list(map(self.data.data.__getitem__, map(slice, starts.tolist(), stops.tolist())))
            return Strings.of(views, self.is_text)
        chosen = Ragged(self.data, self.bounds).take(slots)
        return Strings(chosen.values, chosen.bounds, self.is_text)

    def join(self, columns: Sequence[Any]) -> "Strings | None":
        if any(type(column) is not Strings or column.is_text != self.is_text for column in columns):
            return None
        lengths = np.concatenate([column.sizes() for column in columns])
        return Strings(np.concatenate([column.held for column in columns]), bounds_of(lengths), self.is_text)


@dataclass(frozen=True, slots=True, eq=False)
class Lists(Grouped):
    """Row i is a list of the rows `bounds[i]` up to `bounds[i + 1]` of another column."""

    def __iter__(self) -> Iterator[list[Any]]:
        items = plain_values(self.held)
        return (items[start:stop] for start, stop in pairwise((self.bounds - self.bounds[0]).tolist()))


def plain_values(column: Column) -> list[Any]:
    """The rows of a column, with Python's numbers in place of NumPy's."""
    return list(column.tolist() if isinstance(column, np.ndarray) and column.ndim == 1 else column)
