"""The loops of `pack`. Importing this loads Numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Ordinals, Ragged
from tfdata.core.jit import compiled
from tfdata.formats.tfrecord.framing_kernel import copy_bytes


@compiled(stands_alone=True)
def _fit(sizes: Ordinals, rooms: Ordinals, rows: Ordinals) -> None:
    for record in range(len(sizes)):
        row = key = 0
        while key < sizes.shape[1]:
            if sizes[record, key] > rooms[row, key]:
                row, key = row + 1, 0
            else:
                key += 1
        for key in range(sizes.shape[1]):
            rooms[row, key] -= sizes[record, key]
        rows[record] = row


def first_rows(sizes: list[Ordinals], lengths: list[int]) -> Ordinals:
    """The first row with room for each record, given its size for each key. None is longer than a row."""
    rows = np.empty(len(sizes[0]), np.int64)
    _fit(np.stack(sizes, axis=1), np.tile(np.array(lengths, np.int64), (len(rows), 1)), rows)
    return rows


@compiled(stands_alone=True)
def _lay_out(
    source: int,
    target: int,
    step_bytes: int,
    bounds: Ordinals,
    rows: Ordinals,
    segments: NDArray[np.int32],
    positions: NDArray[np.int32],
) -> None:
    used, counts = np.zeros(len(segments), np.int64), np.zeros(len(segments), np.int64)
    for piece in range(len(rows)):
        row, size = rows[piece], bounds[piece + 1] - bounds[piece]
        first = used[row]
        used[row] += size
        counts[row] += 1
        place = row * segments.shape[1] + first
        copy_bytes(target + place * step_bytes, source + bounds[piece] * step_bytes, size * step_bytes)
        own_segments, own_positions = (
            segments[row, first : first + size],
            positions[row, first : first + size],
        )
        for step in range(size):
            own_segments[step], own_positions[step] = counts[row], step


def laid_out(pieces: Ragged, rows: Ordinals, length: int) -> tuple[NDArray[Any], ...]:
    """The values, segments and positions of rows of `length`, which must have room for their `pieces`."""
    source, shape = np.ascontiguousarray(pieces.values), (int(rows.max()) + 1, length)
    values = np.zeros((*shape, *source.shape[1:]), source.dtype)
    segments, positions = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
    bounds = np.array(pieces.bounds, np.int64)
    _lay_out(source.ctypes.data, values.ctypes.data, values[0, 0].nbytes, bounds, rows, segments, positions)
    return values, segments, positions


def compile_packing() -> None:
    bounds = np.arange(2)
    laid_out(Ragged(bounds, bounds), first_rows([bounds[1:]], [1]), 1)
