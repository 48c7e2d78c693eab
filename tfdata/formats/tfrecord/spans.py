"""Framed records as offsets into the blocks that were read, so that a shuffle makes no object for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from tfdata.core.borrowed import address_of, view_of
from tfdata.core.columns import Column, CompactColumn, Ordinals, bounds_of
from tfdata.core.errors import TFDataError

Buffer: TypeAlias = bytes | memoryview


class Buffers(list[Buffer]):
    """All the pieces of a shuffle's window share one such list, which never changes."""

    @cached_property
    def addresses(self) -> Ordinals:
        return np.fromiter(map(address_of, self), np.int64, len(self))


@dataclass(frozen=True, slots=True, eq=False)
class Spans(CompactColumn):
    """Records that lie next to each other in one buffer, as in Arrow's large binaries."""

    buffer: Buffer
    bounds: Ordinals

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[memoryview]:
        bounds = self.bounds.tolist()
        return map(memoryview(self.buffer).__getitem__, map(slice, bounds, bounds[1:]))

    def sizes(self) -> Ordinals:
        return self.bounds[1:] - self.bounds[:-1]

    def part(self, start: int, stop: int) -> "Spans":
        return Spans(self.buffer, self.bounds[start : stop + 1])

    def scattered(self) -> "Scattered":
        return Scattered(
            Buffers([self.buffer]), np.zeros(len(self), np.int64), self.bounds[:-1], self.bounds[1:]
        )

    def take(self, slots: Ordinals) -> "Scattered":
        return self.scattered().take(slots)

    def join(self, columns: Sequence[Any]) -> "Scattered | None":
        return _joined(columns)


@dataclass(frozen=True, slots=True, eq=False)
class Scattered(CompactColumn):
    """Record i is `buffers[owners[i]][starts[i]:stops[i]]`."""

    buffers: Buffers
    owners: Ordinals
    starts: Ordinals
    stops: Ordinals

    def __len__(self) -> int:
        return len(self.owners)

    def __iter__(self) -> Iterator[memoryview]:
        owners = self.owners.tolist()
        views = {owner: memoryview(self.buffers[owner]) for owner in set(owners)}
        slices = map(slice, self.starts.tolist(), self.stops.tolist())
        return map(memoryview.__getitem__, map(views.__getitem__, owners), slices)

    def sizes(self) -> Ordinals:
        return self.stops - self.starts

    def part(self, start: int, stop: int) -> "Scattered":
        return Scattered(
            self.buffers, self.owners[start:stop], self.starts[start:stop], self.stops[start:stop]
        )

    def take(self, slots: Ordinals) -> "Scattered":
        return Scattered(self.buffers, self.owners[slots], self.starts[slots], self.stops[slots])

    def join(self, columns: Sequence[Any]) -> "Scattered | None":
        return _joined(columns)

    def together(self) -> Spans:
        from tfdata.formats.tfrecord.framing_kernel import copy_together

        bounds = bounds_of(self.sizes())
        return Spans(copy_together(self.buffers.addresses[self.owners] + self.starts, bounds), bounds)

    def in_place(self) -> tuple[Buffer, Ordinals, Ordinals]:
        """A view across all its buffers, and its starts and stops in that. Nothing else in it may be read."""
        bases = self.buffers.addresses[self.owners]
        lowest = int(bases.min())
        starts, stops = bases - lowest + self.starts, bases - lowest + self.stops
        return view_of(lowest, int(stops.max()), self.buffers), starts, stops


def _joined(columns: Sequence[Any]) -> Scattered | None:
    if not set(map(type, columns)) <= {Spans, Scattered}:
        return None
    pieces = [column.scattered() if type(column) is Spans else column for column in columns]
    lists = {id(piece.buffers): piece.buffers for piece in pieces}
    buffers, owners = pieces[0].buffers, [piece.owners for piece in pieces]
    if len(lists) > 1:
        # Each buffer is listed once, or the list would grow with every join.
        distinct = {id(buffer): buffer for each in lists.values() for buffer in each}
        numbers, buffers = dict(zip(distinct, count())), Buffers(distinct.values())
        new = {key: np.array([numbers[id(buffer)] for buffer in each]) for key, each in lists.items()}
        owners = [new[id(piece.buffers)][piece.owners] for piece in pieces]
    return Scattered(
        buffers,
        np.concatenate(owners),
        np.concatenate([piece.starts for piece in pieces]),
        np.concatenate([piece.stops for piece in pieces]),
    )


def together(items: Column) -> Spans:
    """A TFRecord's items in one buffer. An error among them becomes an empty record, which is never valid."""
    if isinstance(items, Spans | Scattered):
        return items if isinstance(items, Spans) else items.together()
    records = [b"" if isinstance(item, TFDataError) else item for item in items]
    return Spans(b"".join(records), bounds_of(np.fromiter(map(len, records), np.int64, len(records))))
