"""Separable resampling in one pass: a band of rows at a time goes down, across and out, within the cache.

Between the two axes a band is transposed, so that a tap across is one multiplication for all its rows.
"""

import itertools
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numba import carray
from numpy.typing import NDArray

from tfdata.kernels.arrays import Store
from tfdata.kernels.cpu.arithmetic import coefficients, run_store
from tfdata.kernels.cpu.lines import ITEM_SIZES, KINDS, U8, Frames, fast, frames_of, save, with_dense_rows
from tfdata.kernels.cpu.machine import address_of, keep_alive, pointer, read, write
from tfdata.kernels.cpu.taps import PlainAxis, PlainFilter, find_taps, plain_axis, plain_filter
from tfdata.kernels.cpu.vectors import HAS_WIDE_REGISTERS, Total, Vector, joined, transposed, vectorised
from tfdata.kernels.program import FLOAT32, UINT8
from tfdata.kernels.resample import RADII, Axis, Resample

Array = NDArray[Any]

_BAND = 16
"""The rows in a band, and the lanes of a vector."""
_VECTOR_BYTES = 4 * _BAND
_STRIP = 4 * _BAND
"""The values of a source row that are weighed at once."""
_AS_FLOAT = Store((1.0,), (0.0,), FLOAT32)

_picked = lru_cache(maxsize=64)(Axis.picked)


def resample(primitive: Resample, source: Array, out: Array | None) -> Array:
    rows, columns, filter, _, _, store, first_pass = primitive
    if store is not None and (filter not in RADII or source.dtype != UINT8 or store.clamp or first_pass):
        return run_store(store, resample(primitive._replace(store=None), source, None), out)
    out = np.empty(*primitive.output(source.shape, source.dtype)) if out is None else out
    if not out.size:
        return out
    if filter not in RADII:
        height, width = source.shape[-3:-1]
        return _pick(
            with_dense_rows(source), _picked(rows, filter, height), _picked(columns, filter, width), out
        )
    if primitive.is_fixed_point(source.dtype):
        from tfdata.kernels.cpu.fixed_point import resample_bytes

        return resample_bytes(primitive, source, out)
    source = _weighable(source)
    scale, offset, _, _, planar = store or _AS_FLOAT
    _resample(
        frames_of(source),
        plain_axis(rows),
        plain_axis(columns),
        plain_filter(primitive),
        (store is not None, coefficients(scale, offset), planar),
        out.ctypes.data,
        KINDS[out.dtype],
    )
    return out


def _weighable(source: Array) -> Array:
    """`source` as uint8 or float32, in dense rows from each of which a whole strip can be read."""
    if source.dtype != UINT8 and source.dtype != FLOAT32:
        source = run_store(_AS_FLOAT, source, None)
    *_, width, channels = source.shape
    if width * channels >= _STRIP:
        return with_dense_rows(source)
    padded = np.zeros((*source.shape[:-2], _STRIP, channels), source.dtype)[..., :width, :]
    padded[...] = source
    return padded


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
    roomy, offsets = 0, np.empty(columns.size, np.int64)
    for x in range(columns.size):
        offsets[x] = columns[x] * pixel
    while pixel <= 4 and roomy * pixel + 4 <= length and offsets[roomy] + 4 <= width * pixel:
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
            write(end + x * pixel, np.uint32(read(start + offsets[x], np.uint32)))
        for x in range(roomy, columns.size):
            for i in range(pixel):
                write(end + x * pixel + i, np.uint8(read(start + offsets[x] + i, np.uint8)))


def _weighing_down(dtype: Any) -> Callable[..., None]:
    @vectorised
    def weigh(source: Vector, row_bytes: Vector, weights: Vector, taps: Vector, target: Vector) -> None:
        """Store the weighted sum of `taps` strips, each a row below the last."""

        def products(row: Vector, weight: Vector) -> list[Vector]:
            step = _BAND * np.dtype(dtype).itemsize
            values = [(row + n * step).load(dtype, _BAND) for n in range(_STRIP // _BAND)]
            return [each.astype(np.float32) * weight.load(np.float32) for each in values]

        totals = [Total(product) for product in products(source, weights)]
        with (taps - 1).times() as turn:
            for total, product in zip(
                totals, products(source + row_bytes * (turn + 1), weights + turn * 4 + 4)
            ):
                total.add(product)
        for n, total in enumerate(totals):
            (target + n * _VECTOR_BYTES).store(total.value)

    return weigh


def _weighing_across(count: int) -> Callable[..., None]:
    @vectorised
    def weigh(
        source: Vector, step: Vector, weights: Vector, taps: Vector, target: Vector, apart: Vector
    ) -> None:
        """For `count` channels, store the weighted sum of `taps` vectors that are `step` bytes apart."""

        def products(pixel: Vector, weight: Vector) -> list[Vector]:
            values = [(pixel + n * _VECTOR_BYTES).load(np.float32, _BAND) for n in range(count)]
            return [each * weight.load(np.float32) for each in values]

        totals = [Total(product) for product in products(source, weights)]
        with (taps - 1).times() as turn:
            for total, product in zip(totals, products(source + step * (turn + 1), weights + turn * 4 + 4)):
                total.add(product)
        for n, total in enumerate(totals):
            (target + apart * n).store(total.value)

    return weigh


_bytes_down, _floats_down = _weighing_down(np.uint8), _weighing_down(np.float32)
_one_across, _three_across = _weighing_across(1), _weighing_across(3)


@vectorised
def _transpose(source: Vector, source_pitch: Vector, target: Vector, target_pitch: Vector) -> None:
    if HAS_WIDE_REGISTERS:
        rows = [(source + source_pitch * n).load(np.float32, _BAND) for n in range(_BAND)]
        for n, column in enumerate(transposed(rows)):
            (target + target_pitch * n).store(column)
        return
    # The square would not fit in the registers. Loading fours into place leaves only shuffles within fours.
    zipped, paired = np.array([0, 8, 1, 9, 4, 12, 5, 13]), np.array([0, 1, 8, 9, 4, 5, 12, 13])
    for left, top in itertools.product(range(0, _BAND, 4), range(0, _BAND, 8)):
        fours = [(source + source_pitch * (top + n) + 4 * left).load(np.float32, 4) for n in range(8)]
        a, b, c, d = (joined(fours[n::4]) for n in range(4))
        for n, (half, part) in enumerate(itertools.product((0, 2), (0, 2))):
            column = a.pick(zipped + half, b).pick(paired + part, c.pick(zipped + half, d))
            (target + target_pitch * (left + n) + 4 * top).store(column)


@vectorised
def _round_and_scale(place: Vector, scale: Vector, offset: Vector) -> None:
    place.store(place.load(np.float32, _BAND).rounded_to_byte() * scale + offset)


@fast
def _aligned(array: Array) -> Any:
    """The first address in `array` at which a vector lies within one cache line."""
    return (address_of(array) + _VECTOR_BYTES - 1) & -_VECTOR_BYTES


@fast
def _resample(
    source: Frames,
    rows: PlainAxis,
    columns: PlainAxis,
    filter: PlainFilter,
    store: tuple[bool, NDArray[np.float32], bool],
    out: int,
    out_kind: int,
) -> None:
    """`store` is whether there is one, its scales and offsets, and whether it is planar."""
    address, kind, frames, source_height, source_width, channels, frame_bytes, row_bytes = source
    tops, row_weights = find_taps(rows, filter, source_height, np.float32)
    lefts, column_weights = find_taps(columns, filter, source_width, np.float32)
    height, width, row_taps, taps = rows[0], columns[0], row_weights.shape[1], column_weights.shape[1]
    end = max((max(lefts[0], lefts[width - 1]) + taps) * channels, _STRIP)
    start = min(min(lefts[0], lefts[width - 1]) * channels, end - _STRIP)
    stores, affine, planar = store
    planes, padded = channels if planar else 1, -(-width // _BAND) * _BAND
    pitch = (padded * channels + _BAND) * 4

    # A tile that holds a strip or a square of pixels, the transposed band, and the finished rows.
    tile_vectors = max(_STRIP, _BAND * channels)
    memory = np.zeros((tile_vectors + end - start + 1) * _VECTOR_BYTES + _BAND * pitch, np.uint8)
    tile = _aligned(memory)
    band = tile + tile_vectors * _VECTOR_BYTES
    lines = band + (end - start) * _VECTOR_BYTES
    pixel_bytes = channels * _VECTOR_BYTES
    per_pixel, per_channel = (
        (_VECTOR_BYTES, _BAND * _VECTOR_BYTES) if planar else (pixel_bytes, _VECTOR_BYTES)
    )
    for frame in range(frames):
        for top in range(0, height, _BAND):
            count = min(_BAND, height - top)
            for step in range(start, end, _STRIP):
                # The last strip overlaps the one before, so that nothing past the row is read.
                first = min(step, end - _STRIP)
                corner = address + frame * frame_bytes + first * ITEM_SIZES[kind]
                for k in range(count):
                    row = corner + read(address_of(tops) + (top + k) * 8, np.int64) * row_bytes
                    weights, target = (
                        address_of(row_weights) + (top + k) * row_taps * 4,
                        tile + k * _STRIP * 4,
                    )
                    # With a constant number of taps, the commonest, their loop is compiled away.
                    if kind == U8 and row_taps == 2:
                        _bytes_down(row, row_bytes, weights, 2, target)
                    elif kind == U8:
                        _bytes_down(row, row_bytes, weights, row_taps, target)
                    else:
                        _floats_down(row, row_bytes, weights, row_taps, target)
                for n in range(0, _STRIP, _BAND):
                    _transpose(
                        tile + n * 4, _STRIP * 4, band + (first - start + n) * _VECTOR_BYTES, _VECTOR_BYTES
                    )
            for left in range(0, width, _BAND):
                for k in range(min(_BAND, width - left)):
                    pixels = (
                        band
                        + (read(address_of(lefts) + (left + k) * 8, np.int64) * channels - start)
                        * _VECTOR_BYTES
                    )
                    weights, target = address_of(column_weights) + (left + k) * taps * 4, tile + k * per_pixel
                    if channels == 3 and taps == 2:
                        _three_across(pixels, pixel_bytes, weights, 2, target, per_channel)
                    elif channels == 3:
                        _three_across(pixels, pixel_bytes, weights, taps, target, per_channel)
                    else:
                        for c in range(channels):
                            _one_across(
                                pixels + c * _VECTOR_BYTES,
                                pixel_bytes,
                                weights,
                                taps,
                                target + c * per_channel,
                                0,
                            )
                for c in range(channels):
                    scale, offset = affine[0, c % affine.shape[1]], affine[1, c % affine.shape[1]]
                    for k in range(_BAND if stores else 0):
                        _round_and_scale(tile + k * per_pixel + c * per_channel, scale, offset)
                for c in range(channels):
                    place = c * padded + left if planar else left * channels + c * _BAND
                    _transpose(tile + c * _BAND * _VECTOR_BYTES, _VECTOR_BYTES, lines + place * 4, pitch)
            length = width * channels // planes
            for plane in range(planes):
                for k in range(count):
                    line = carray(pointer(lines + k * pitch + plane * padded * 4), length, np.float32)
                    save(
                        out + ((frame * planes + plane) * height + top + k) * length * ITEM_SIZES[out_kind],
                        out_kind,
                        line,
                    )
    keep_alive((memory, tops, lefts, row_weights, column_weights))
