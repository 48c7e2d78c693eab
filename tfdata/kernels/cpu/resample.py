"""Separable resampling in one pass: a few rows at a time go down, across and out, all within the cache."""

import math
from typing import Any, TypeAlias

import numpy as np
from numba import carray
from numpy.typing import NDArray

from tfdata.kernels.arrays import Store
from tfdata.kernels.cpu.arithmetic import coefficients, run_store, tiled
from tfdata.kernels.cpu.lines import (
    ITEM_SIZES,
    KINDS,
    U8,
    Frames,
    Line,
    fast,
    frames_of,
    load,
    save,
    store_row,
    with_dense_rows,
)
from tfdata.kernels.cpu.machine import clamp, pointer, weigh_pixels
from tfdata.kernels.program import UINT8
from tfdata.kernels.resample import RADII, Resample

Array = NDArray[Any]
_Axis: TypeAlias = tuple[int, float, float, float, float]
_Filter: TypeAlias = tuple[int, float, float, bool]

_TENT, _CUBIC, _LANCZOS, _GAUSSIAN = range(4)
_SHAPES = {"tent": _TENT, "cubic": _CUBIC, "lanczos": _LANCZOS, "gaussian": _GAUSSIAN}
_BLOCK = 4
"""The lines that `weigh_pixels` fills at once."""
_UNCHANGED = Store((1.0,), (0.0,), UINT8)


def resample(primitive: Resample, source: Array, out: Array | None) -> Array:
    rows, columns, filter, cubic_a, exclude_outside, store = primitive
    if store is not None and (filter not in RADII or source.dtype != UINT8 or source.shape[-1] not in (1, 3)):
        return run_store(store, resample(primitive._replace(store=None), source, None), out)
    out = np.empty(*primitive.output(source.shape, source.dtype)) if out is None else out
    if not out.size:
        return out
    source = with_dense_rows(source)
    if filter not in RADII:
        return _pick(
            source, rows.picked(filter, source.shape[-3]), columns.picked(filter, source.shape[-2]), out
        )
    scale, offset, _, to_unit, planar = store or _UNCHANGED
    _resample(
        frames_of(source),
        (rows[0], float(rows[1]), float(rows[2]), float(rows[3]), float(rows[4])),
        (columns[0], float(columns[1]), float(columns[2]), float(columns[3]), float(columns[4])),
        (_SHAPES[filter], RADII[filter], float(cubic_a), bool(exclude_outside)),
        coefficients(scale, offset),
        to_unit,
        0 if store is None else source.shape[-1] if planar else 1,
        out.ctypes.data,
        KINDS[out.dtype],
    )
    return out


def _pick(source: Array, rows: NDArray[np.int64], columns: NDArray[np.int64], out: Array) -> Array:
    pixel = source.shape[-1] * source.itemsize
    for frame, target in zip(source, out) if source.ndim == 4 else [(source, out)]:
        _gather(frame.ctypes.data, frame.strides[0], frame.shape[1], pixel, rows, columns, target.ctypes.data)
    return out


@fast
def _gather(
    address: int,
    row_bytes: int,
    width: int,
    pixel: int,
    rows: NDArray[np.int64],
    columns: NDArray[np.int64],
    out: int,
) -> None:
    length = columns.size * pixel
    # Pixels of up to 4 bytes move as one word, except where that would pass the end of either row.
    roomy = 0
    while pixel <= 4 and roomy * pixel + 4 <= length and columns[roomy] * pixel + 4 <= width * pixel:
        roomy += 1
    for y in range(rows.size):
        start, end = address + rows[y] * row_bytes, out + y * length
        target = carray(pointer(end), length, np.uint8)
        if y and rows[y] == rows[y - 1]:
            above = carray(pointer(end - length), length, np.uint8)
            for i in range(length):
                target[i] = above[i]
            continue
        for x in range(roomy):
            word = carray(pointer(start + columns[x] * pixel), 1, np.uint32)[0]
            carray(pointer(end + x * pixel), 1, np.uint32)[0] = word
        for x in range(roomy, columns.size):
            source = carray(pointer(start + columns[x] * pixel), pixel, np.uint8)
            for i in range(pixel):
                target[x * pixel + i] = source[i]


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
def _taps(axis: _Axis, filter: _Filter, source: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """For each output index, its first tap and its weights, all inside the input."""
    length, step, start, divisor, stretch = axis
    shape, radius, a, exclude_outside = filter
    count = math.ceil(2 * radius * stretch)
    kept = min(count, source)
    firsts, weights = np.empty(length, np.int64), np.empty((length, kept), np.float32)
    sums = np.empty(kept, np.float64)
    for i in range(length):
        centre = (i * step + start) / divisor
        first = math.ceil(centre - radius * stretch)
        firsts[i] = min(max(first, 0), source - kept)
        for tap in range(kept):
            sums[tap] = 0.0
        total = 0.0
        for j in range(first, first + count):
            if 0 <= j < source or not exclude_outside:
                weight = _weight(abs(j - centre) / stretch, shape, a)
                sums[min(max(j, 0), source - 1) - firsts[i]] += weight
                total += weight
        if total == 0:
            sums[0 if centre < 0 else kept - 1] = total = 1.0
        for tap in range(kept):
            weights[i, tap] = sums[tap] / total
    return firsts, weights


@fast
def _weigh_rows(address: int, kind: int, row_bytes: int, weights: Line, line: Line, scratch: Line) -> None:
    """Fill `line` with the weighted sum of the rows from `address` down."""
    n, taps = line.size, weights.size
    if kind != U8:
        load(address, kind, line, weights[0], np.float32(0))
        for tap in range(1, taps):
            if weights[tap] != 0:
                load(address + tap * row_bytes, kind, scratch, weights[tap], np.float32(0))
                for i in range(n):
                    line[i] += scratch[i]
        return
    while taps > 1 and weights[taps - 1] == 0:
        taps -= 1
    for tap in range(0, taps, 2):
        paired = tap + 1 < taps
        upper = carray(pointer(address + tap * row_bytes), n, np.uint8)
        lower = carray(pointer(address + (tap + paired) * row_bytes), n, np.uint8)
        a, b = weights[tap], weights[tap + 1] if paired else np.float32(0)
        if tap == 0:
            for i in range(n):
                line[i] = np.float32(upper[i]) * a + np.float32(lower[i]) * b
        else:
            for i in range(n):
                line[i] = line[i] + np.float32(upper[i]) * a + np.float32(lower[i]) * b


@fast
def _resample(
    source: Frames,
    rows: _Axis,
    columns: _Axis,
    filter: _Filter,
    affine: NDArray[np.float32],
    to_unit: bool,
    planes: int,
    out: int,
    out_kind: int,
) -> None:
    """`planes` is 0 where there is no store; with one, the source is uint8."""
    address, kind, frames, source_height, source_width, channels, frame_bytes, row_bytes = source
    tops, row_weights = _taps(rows, filter, source_height)
    lefts, column_weights = _taps(columns, filter, source_width)
    height, width, taps = rows[0], columns[0], column_weights.shape[1]
    left = min(lefts[0], lefts[width - 1])
    span, length = (max(lefts[0], lefts[width - 1]) + taps - left) * channels, width * channels
    pitch = (max(span, length) + 31) // 16 * 16
    lines = np.zeros((2 * _BLOCK + 1, pitch), np.float32)
    scratch, wide, narrow = (
        lines[2 * _BLOCK],
        np.int64(lines.ctypes.data),
        np.int64(lines[_BLOCK].ctypes.data),
    )
    weights = np.int64(column_weights.ctypes.data)
    affine = tiled(affine, length)
    out_row = length * ITEM_SIZES[out_kind] // max(planes, 1)
    for frame in range(frames):
        corner = address + frame * frame_bytes + left * channels * ITEM_SIZES[kind]
        for top in range(0, height, _BLOCK):
            block = min(_BLOCK, height - top)
            for k in range(block):
                start = corner + tops[top + k] * row_bytes
                _weigh_rows(start, kind, row_bytes, row_weights[top + k], lines[k][:span], scratch[:span])
            for x in range(width):
                pixels = wide + (lefts[x] - left) * channels * 4
                weigh_pixels(
                    narrow + x * channels * 4, pixels, weights + x * taps * 4, taps, channels * 4, pitch * 4
                )
            for k in range(block):
                line = lines[_BLOCK + k][:length]
                target = out + (frame * max(planes, 1) * height + top + k) * out_row
                if planes == 0:
                    save(target, out_kind, line)
                    continue
                for i in range(length):
                    line[i] = np.rint(clamp(line[i], 0, 255))
                store_row(line, affine, to_unit, planes, scratch, target, out_kind, height * out_row)
