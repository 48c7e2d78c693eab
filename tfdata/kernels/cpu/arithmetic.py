"""Element-wise arithmetic with rounding and saturation."""

from functools import lru_cache
from typing import Any

import numpy as np
from numba import carray
from numpy.typing import NDArray

from tfdata.kernels.arrays import Combine, Store
from tfdata.kernels.cpu.copying import copy_into
from tfdata.kernels.cpu.levels import save_levels
from tfdata.kernels.cpu.lines import (
    F32,
    ITEM_SIZES,
    KINDS,
    U8,
    Frames,
    Line,
    fast,
    frames_of,
    inlined,
    load,
    store_row,
    with_dense_rows,
)
from tfdata.kernels.cpu.machine import clamp, pointer
from tfdata.kernels.program import FLOAT32, LEVELS, UINT8

Array = NDArray[Any]
_LONGEST_LINE = 2048


@lru_cache(maxsize=64)
def coefficients(scale: tuple[float, ...], offset: tuple[float, ...]) -> NDArray[np.float32]:
    return np.array([scale, offset], np.float32)


def run_store(primitive: Store, source: Array, out: Array | None) -> Array:
    shape, dtype = primitive.output(source.shape, source.dtype)
    if primitive.planar and source.shape[-1] not in (1, 3):
        return np.moveaxis(run_store(primitive._replace(planar=False), source, None), -1, -3)
    out = np.empty(shape, dtype) if out is None else out
    if not out.size:
        return out
    scale, offset, _, to_unit, planar = primitive
    is_flat = len(scale) == 1 and not planar and source.flags.c_contiguous
    if is_flat and source.dtype == UINT8 and dtype == FLOAT32 and not to_unit:
        _bytes_to_floats(source.ctypes.data, out.ctypes.data, out.size, float(scale[0]), float(offset[0]))
        return out
    if source.dtype not in KINDS:
        source = source.astype(np.float32)
    if source.ndim not in (3, 4) or (source.flags.c_contiguous and not planar):
        source = source.reshape(1, -1, len(scale))
    source = with_dense_rows(source)
    planes = source.shape[-1] if planar else 1
    affine = coefficients(scale, offset)
    _store(frames_of(source), affine, to_unit, planes, out.ctypes.data, KINDS[dtype])
    return out


@fast
def _bytes_to_floats(source: int, out: int, size: int, scale: float, offset: float) -> None:
    pixels, results = carray(pointer(source), size, np.uint8), carray(pointer(out), size, np.float32)
    for i in range(size):
        results[i] = np.float32(pixels[i]) * np.float32(scale) + np.float32(offset)


@fast
def tiled(affine: NDArray[np.float32], length: int) -> NDArray[np.float32]:
    """The rows of `affine`, repeated up to `length`."""
    result = np.empty((2, length), np.float32)
    phase = 0
    for i in range(length):
        result[0, i], result[1, i] = affine[0, phase], affine[1, phase]
        phase = 0 if phase + 1 == affine.shape[1] else phase + 1
    return result


@fast
def _store(source: Frames, affine: Line, to_unit: bool, planes: int, out: int, out_kind: int) -> None:
    address, kind, frames, height, width, channels, frame_bytes, row_bytes = source
    # Whole vectors leave no pixels for the slow end of each loop.
    piece = min(width, max(64, _LONGEST_LINE // channels // 64 * 64))
    affine = tiled(affine, piece * channels)
    line, scratch = np.empty(piece * channels, np.float32), np.empty(piece * channels, np.float32)
    out_pixel = ITEM_SIZES[out_kind] * channels // planes
    plane_bytes = height * width * out_pixel
    is_direct = kind == U8 and not to_unit and (out_kind == F32 or (out_kind == U8 and planes == 1))
    for frame in range(frames):
        for y in range(height):
            for x in range(0, width, piece):
                length = min(piece, width - x) * channels
                start = address + frame * frame_bytes + y * row_bytes + x * channels * ITEM_SIZES[kind]
                target = out + frame * planes * plane_bytes + (y * width + x) * out_pixel
                if is_direct:
                    _store_bytes(start, length, affine, planes, target, out_kind, plane_bytes)
                else:
                    load(start, kind, line[:length], np.float32(1), np.float32(0))
                    store_row(line[:length], affine, to_unit, planes, scratch, target, out_kind, plane_bytes)


@fast
def _store_bytes(
    address: int, length: int, affine: Line, planes: int, out: int, out_kind: int, plane_bytes: int
) -> None:
    """The commonest stores, from uint8 to uint8 or float32, with no line in between."""
    pixels, scale, offset = carray(pointer(address), length, np.uint8), affine[0], affine[1]
    if out_kind == U8:
        u8 = carray(pointer(out), length, np.uint8)
        for i in range(length):
            u8[i] = _nearest_byte(np.float32(pixels[i]) * scale[i] + offset[i])
    elif planes == 1:
        f32 = carray(pointer(out), length, np.float32)
        for i in range(length):
            f32[i] = np.float32(pixels[i]) * scale[i] + offset[i]
    else:
        for plane in range(3):
            f32 = carray(pointer(out + plane * plane_bytes), length // 3, np.float32)
            channel, times, plus = pixels[plane:], scale[plane], offset[plane]
            for x in range(f32.size):
                f32[x] = np.float32(channel[3 * x]) * times + plus


@inlined
def _nearest_byte(value: Any) -> Any:
    return np.int32(np.rint(clamp(value, 0, 255)))


def run_combine(primitive: Combine, source: Array, out: Array | None) -> Array:
    out = np.empty(source.shape, source.dtype) if out is None else out
    first, second = contiguous(source), contiguous(np.broadcast_to(primitive.other, source.shape))
    addresses, (gain, bias) = (first.ctypes.data, second.ctypes.data, out.ctypes.data), LEVELS[out.dtype]
    is_blend, ratio = primitive.function == "blend", float(primitive.ratio)
    _combine(*addresses, out.size, KINDS[out.dtype], is_blend, ratio, gain, bias)
    return out


def contiguous(array: Array) -> Array:
    return array if array.flags.c_contiguous else copy_into(np.empty(array.shape, array.dtype), array)


@fast
def _combine(
    first: int,
    second: int,
    out: int,
    size: int,
    kind: int,
    is_blend: bool,
    ratio: float,
    gain: float,
    bias: float,
) -> None:
    share, rest = np.float32(ratio), np.float32(1 - ratio)
    if is_blend and kind == U8:
        p, q = carray(pointer(first), size, np.uint8), carray(pointer(second), size, np.uint8)
        u8 = carray(pointer(out), size, np.uint8)
        for i in range(size):
            u8[i] = _nearest_byte(share * np.float32(p[i]) + rest * np.float32(q[i]))
        return
    lines = np.empty((2, _LONGEST_LINE), np.float32)
    for start in range(0, size, _LONGEST_LINE):
        a, b, skipped = lines[0][: size - start], lines[1][: size - start], start * ITEM_SIZES[kind]
        load(first + skipped, kind, a, np.float32(gain), np.float32(bias))
        load(second + skipped, kind, b, np.float32(gain), np.float32(bias))
        if is_blend:
            for i in range(a.size):
                a[i] = share * a[i] + rest * b[i]
        else:
            for i in range(a.size):
                a[i] = _phase(a[i], b[i])
        save_levels(out + skipped, kind, a, gain, bias)


@inlined
def _phase(a: np.float32, b: np.float32) -> Any:
    """255 * (2 / pi) * atan2(a, b), clamped to [0, 255], by a series that vectorises as `atan2` does not."""
    small, large = (a if a < b else b), (b if a < b else a)
    # Turning by -45° where the ratio exceeds tan(22.5°) leaves five terms an error of 0.001 levels.
    turned = small > np.float32(0.41421356) * large
    t = (small - large if turned else small) / (small + large if turned else large)
    s = t * t
    series = np.float32(1 / 5) + s * (np.float32(-1 / 7) + s * np.float32(1 / 9))
    angle = t * (np.float32(1) + s * (np.float32(-1 / 3) + s * series))
    level = angle * np.float32(510 / np.pi) + np.float32(127.5 if turned else 0)
    level = np.float32(255) - level if a > b else level
    level = level if a > np.float32(0) else np.float32(0)
    return np.float32(255) if (b < np.float32(0)) & (a >= np.float32(0)) else level
