"""Which pixels a filter weighs for each index of a resampled axis, and by how much."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.cpu.lines import fast
from tfdata.kernels.resample import RADII, Axis, Resample

PlainAxis: TypeAlias = tuple[int, float, float, float, float]
PlainFilter: TypeAlias = tuple[int, float, float, bool]
"""Its shape, radius and `cubic_a`, and whether taps outside the input are left out."""

_TENT, _CUBIC, _LANCZOS, _GAUSSIAN = range(4)
_SHAPES = {"tent": _TENT, "cubic": _CUBIC, "lanczos": _LANCZOS, "gaussian": _GAUSSIAN}


def plain_axis(axis: Axis) -> PlainAxis:
    """With the same types whatever numbers it holds, so that a kernel is compiled once."""
    return axis[0], float(axis[1]), float(axis[2]), float(axis[3]), float(axis[4])


def plain_filter(primitive: Resample) -> PlainFilter:
    filter = primitive.filter
    return _SHAPES[filter], RADII[filter], float(primitive.cubic_a), bool(primitive.exclude_outside)


@fast
def _weight(u: float, shape: int, a: float) -> float:
    if shape == _TENT:
        return max(0.0, 1.0 - u)
    if shape == _CUBIC:
        if u <= 1:
            return ((a + 2) * u - (a + 3)) * u * u + 1
        return a * (((u - 5) * u + 8) * u - 4) if u < 2 else 0.0
    if shape == _GAUSSIAN:
        return math.exp(-4 * u * u)
    if u < 1e-9 or u >= 3:
        return 1.0 if u < 3 else 0.0
    return 3 * math.sin(math.pi * u) * math.sin(math.pi * u / 3) / (math.pi * u) ** 2


@fast
def find_taps(
    axis: PlainAxis, filter: PlainFilter, source: int, dtype: Any
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """For each output index, its first tap and its weights, all inside the input."""
    length, step, start, divisor, stretch = axis
    shape, radius, a, exclude_outside = filter
    count = math.ceil(2 * radius * stretch)
    kept = min(count, source)
    firsts, weights = np.empty(length, np.int64), np.empty((length, kept), dtype)
    sums, shrink = np.empty(kept, np.float64), 1 / stretch
    for i in range(length):
        centre = (i * step + start) / divisor
        first = math.ceil(centre - radius * stretch)
        firsts[i] = min(max(first, 0), source - kept)
        for tap in range(kept):
            sums[tap] = 0.0
        total = 0.0
        for j in range(first, first + count):
            if 0 <= j < source or not exclude_outside:
                weight = _weight(abs(j - centre) * shrink, shape, a)
                sums[min(max(j, 0), source - 1) - firsts[i]] += weight
                total += weight
        if total == 0:
            sums[0 if centre < 0 else kept - 1] = total = 1.0
        for tap in range(kept):
            weights[i, tap] = sums[tap] * (1 / total)
    return firsts, weights
