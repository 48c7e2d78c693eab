"""Records parsed straight into columns, with no Python object per record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError
from tfdata.formats.source import Ordinals


@dataclass(frozen=True)
class Ragged:
    """Row i is `values[bounds[i]:bounds[i + 1]]`."""

    values: NDArray[Any]
    bounds: Ordinals

    def __getitem__(self, rows: slice) -> "Ragged":
        return Ragged(self.values, self.bounds[rows.start : rows.stop + 1])

    @property
    def held(self) -> NDArray[Any]:
        return self.values[self.bounds[0] : self.bounds[-1]]


@dataclass
class Columns:
    """Each column is an array, a `Ragged` or a list."""

    columns: dict[str, Any]
    slots: Sequence[int]
    """The slot in its chunk of each row."""
    errors: list[tuple[int, TFDataError]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, rows: slice) -> "Columns":
        rows = slice(*rows.indices(len(self))[:2])
        return Columns({name: column[rows] for name, column in self.columns.items()}, self.slots[rows])

    def runs(self) -> Iterator[tuple[Any, Sequence[int]]]:
        row = 0
        for earlier_errors, (slot, error) in enumerate(self.errors):
            run, row = self[row : slot - earlier_errors], slot - earlier_errors
            yield run, run.slots
            yield error, [slot]
        run = self[row:] if row else self
        yield run, run.slots


def joined(pieces: Sequence[Any]) -> Any:
    """One column, from the same column of several `Columns`."""
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], list):
        return list(chain.from_iterable(pieces))
    if not isinstance(pieces[0], Ragged):
        return np.concatenate(pieces)
    lengths = np.concatenate([[0], *(np.diff(piece.bounds) for piece in pieces)])
    return Ragged(np.concatenate([piece.held for piece in pieces]), np.cumsum(lengths))
