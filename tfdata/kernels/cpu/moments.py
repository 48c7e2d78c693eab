"""Standardising with each sample's own mean and deviation."""

import math
from typing import Any

import numpy as np
from numba import carray
from numpy.typing import NDArray

from tfdata.kernels.arrays import Standardize
from tfdata.kernels.cpu.lines import Line, fast
from tfdata.kernels.cpu.machine import pointer
from tfdata.kernels.program import FLOAT32

_LANES = 128
"""The fewest running sums to keep side by side, so that the loops over them vectorise."""


def standardize_adjacent(primitive: Standardize, source: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    """For a computed mean and deviation, over axes that lie next to each other."""
    if source.dtype != FLOAT32 or not source.flags.c_contiguous:
        np.copyto(out, source, casting="unsafe")
        source = out
    first, last = primitive.axes[0], primitive.axes[-1]
    blocks, period = math.prod(source.shape[:first]), math.prod(source.shape[last + 1 :])
    scale, shift = float(primitive.scale), float(primitive.shift)
    _standardize(source.ctypes.data, out.ctypes.data, blocks, source.size // blocks, period, scale, shift)
    return out


@fast
def _standardize(
    source: int, out: int, blocks: int, size: int, period: int, scale: float, shift: float
) -> None:
    """In each block of `size` values, those a multiple of `period` apart share their mean and deviation."""
    lanes = min(size, (_LANES + period - 1) // period * period)
    sums, means, gains = np.empty(lanes), np.empty(lanes, np.float32), np.empty(lanes, np.float32)
    for block in range(blocks):
        values = carray(pointer(source + 4 * block * size), size, np.float32)
        results = carray(pointer(out + 4 * block * size), size, np.float32)
        for i in range(lanes):
            sums[i] = 0
        for start in range(0, size, lanes):
            part = values[start : start + lanes]
            for i in range(part.size):
                sums[i] += part[i]
        _average_lanes(sums, period, size // period)
        for i in range(lanes):
            means[i], sums[i] = sums[i], 0
        for start in range(0, size, lanes):
            part = values[start : start + lanes]
            for i in range(part.size):
                sums[i] += np.float64(part[i] - means[i]) ** 2
        _average_lanes(sums, period, size // period)
        for i in range(lanes):
            gains[i] = scale / math.sqrt(sums[i]) if sums[i] != 0 else 0.0
        for start in range(0, size, lanes):
            _rescale(
                values[start : start + lanes], means, gains, np.float32(shift), results[start:], source == out
            )


@fast
def _average_lanes(sums: NDArray[np.float64], period: int, count: int) -> None:
    """Replace each sum by the total of its kind, over `count`."""
    for first in range(period):
        total = 0.0
        for i in range(first, sums.size, period):
            total += sums[i]
        for i in range(first, sums.size, period):
            sums[i] = total / count


@fast
def _rescale(values: Line, means: Line, gains: Line, shift: Any, results: Line, in_place: bool) -> None:
    # The compiler will not vectorise a loop between two arrays that overlap, even exactly.
    if in_place:
        for i in range(values.size):
            values[i] = (values[i] - means[i]) * gains[i] + shift
    else:
        for i in range(values.size):
            results[i] = (values[i] - means[i]) * gains[i] + shift
