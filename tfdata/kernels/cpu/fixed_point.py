"""Resampling bytes as Pillow does: one axis after the other, with weights in fixed point.

To go across, a band of rows is transposed, so that both passes weigh whole vectors of bytes.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.cpu.lines import fast, with_dense_rows
from tfdata.kernels.cpu.machine import address_of, keep_alive
from tfdata.kernels.cpu.taps import PlainAxis, PlainFilter, find_taps, plain_axis, plain_filter
from tfdata.kernels.cpu.vectors import Total, Vector, joined, vectorised
from tfdata.kernels.resample import WEIGHT_BITS, Resample

Bytes: TypeAlias = NDArray[np.uint8]
_Rows: TypeAlias = tuple[int, int, int, int]
"""Address, height, the bytes in a row, and the bytes between rows. It has room for `_LANES` of each."""

_SQUARE = 16
"""The side of a square of bytes that is transposed in registers."""
_LANES = 2 * _SQUARE
"""The bytes that are weighed at once, and the rows in a band."""


def resample_bytes(primitive: Resample, source: Bytes, out: Bytes) -> Bytes:
    primitive, (top, left, height, width) = primitive.narrowed(*source.shape[-3:-1])
    source = with_dense_rows(source[..., top : top + height, left : left + width, :])
    rows, columns, filter = plain_axis(primitive.rows), plain_axis(primitive.columns), plain_filter(primitive)
    is_across_first, channels = primitive.first_pass == "across", source.shape[-1]
    between = _roomy((height, columns[0], channels) if is_across_first else (rows[0], width, channels))
    for frame, target in zip(source, out) if source.ndim == 4 else [(source, out)]:
        pixels, result = (each if _has_room(each) else _roomy(each.shape) for each in (frame, target))
        if pixels is not frame:
            pixels[...] = frame
        if is_across_first:
            _across(_rows_of(pixels), columns, filter, channels, _rows_of(between))
            _down(_rows_of(between), rows, filter, _rows_of(result))
        else:
            _down(_rows_of(pixels), rows, filter, _rows_of(between))
            _across(_rows_of(between), columns, filter, channels, _rows_of(result))
        if result is not target:
            target[...] = result
    return out


def _has_room(image: Bytes) -> bool:
    return bool(min(image.shape[0], image.shape[1] * image.shape[2]) >= _LANES)


def _roomy(shape: tuple[int, ...]) -> Bytes:
    """An unset image, in memory from which whole vectors and bands can be read however small it is."""
    height, width, channels = shape
    least_width = -(-_LANES // channels)
    return np.empty((max(height, _LANES), max(width, least_width), channels), np.uint8)[:height, :width]


def _rows_of(image: Bytes) -> _Rows:
    height, width, channels = image.shape
    return image.ctypes.data, height, width * channels, image.strides[0]


@fast
def _whole_taps(axis: PlainAxis, filter: PlainFilter, source: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
    firsts, weights = find_taps(axis, filter, source, np.float64)
    whole = np.empty(weights.shape, np.int32)
    for i in range(weights.shape[0]):
        for tap in range(weights.shape[1]):
            scaled = weights[i, tap] * (1 << WEIGHT_BITS)
            whole[i, tap] = int(scaled + (0.5 if scaled > 0 else -0.5))
    return firsts, whole


@vectorised
def _weigh(source: Vector, step: Vector, weights: Vector, taps: Vector, target: Vector) -> None:
    """Store the weighted sum of `taps` vectors of bytes that are `step` apart."""

    def product(place: Vector, weight: Vector) -> Vector:
        return place.load(np.uint8, _LANES).astype(np.int32) * weight.load(np.int32)

    total = Total(product(source, weights) + (1 << WEIGHT_BITS - 1))
    with (taps - 1).times() as turn:
        total.add(product(source + step * (turn + 1), weights + turn * 4 + 4))
    target.store((total.value >> WEIGHT_BITS).clip(0, 255).astype(np.uint8))


@vectorised
def _transpose_two(
    source: Vector,
    source_pitch: Vector,
    source_gap: Vector,
    target: Vector,
    target_pitch: Vector,
    target_gap: Vector,
) -> None:
    """Transpose two squares, of which the second lies a gap after the first."""
    half, lanes = _SQUARE // 2, np.arange(_LANES)
    places = [source + source_pitch * n for n in range(_SQUARE)]
    rows = [
        joined([each.load(np.uint8, _SQUARE) for each in (place, place + source_gap)]) for place in places
    ]
    # Zipping two rows within each square is one instruction, and four rounds of it swap rows and columns.
    zipped = lanes // _SQUARE * _SQUARE + lanes % _SQUARE // 2 + lanes % 2 * _LANES
    for _ in range(4):
        rows = [rows[n].pick(zipped + side, rows[n + half]) for n in range(half) for side in (0, half)]
    for n, row in enumerate(rows):
        (target + target_pitch * n).store(row.pick(lanes[:_SQUARE]))
        (target + target_pitch * n + target_gap).store(row.pick(lanes[_SQUARE:]))


@fast
def _start(step: int, length: int, size: int) -> int:
    """Where a piece of `size` starts. The last overlaps the one before, so that it stays within `length`."""
    return max(min(step, length - size), 0)


@fast
def _down(source: _Rows, axis: PlainAxis, filter: PlainFilter, out: _Rows) -> None:
    address, height, length, pitch = source
    tops, weights = _whole_taps(axis, filter, height)
    taps = weights.shape[1]
    for y in range(out[1]):
        row, own, target = address + tops[y] * pitch, address_of(weights) + y * taps * 4, out[0] + y * out[3]
        for step in range(0, length, _LANES):
            x = _start(step, length, _LANES)
            _weigh(row + x, pitch, own, taps, target + x)
    keep_alive(weights)


@fast
def _across(source: _Rows, axis: PlainAxis, filter: PlainFilter, channels: int, out: _Rows) -> None:
    address, height, length, pitch = source
    out_address, _, out_length, out_pitch = out
    lefts, weights = _whole_taps(axis, filter, length // channels)
    taps, pixel = weights.shape[1], channels * _LANES
    memory = np.empty((length + out_length + 2 * _SQUARE + 1) * _LANES, np.uint8)
    band = (address_of(memory) + _LANES - 1) & -_LANES
    weighed = band + (length + _SQUARE) * _LANES
    for rows in range(0, height, _LANES):
        top = _start(rows, height, _LANES)
        for step in range(0, length, _SQUARE):
            x = _start(step, length, _SQUARE)
            _transpose_two(
                address + top * pitch + x, pitch, _SQUARE * pitch, band + x * _LANES, _LANES, _SQUARE
            )
        for x in range(lefts.size):
            first, own = band + lefts[x] * pixel, address_of(weights) + x * taps * 4
            for channel in range(0, pixel, _LANES):
                _weigh(first + channel, pixel, own, taps, weighed + x * pixel + channel)
        for step in range(0, out_length, _SQUARE):
            x = _start(step, out_length, _SQUARE)
            target = out_address + top * out_pitch + x
            _transpose_two(weighed + x * _LANES, _LANES, _SQUARE, target, out_pitch, _SQUARE * out_pitch)
    keep_alive((memory, weights))
