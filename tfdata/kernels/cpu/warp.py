"""Warps, a row at a time: first where each pixel comes from, then the pixels."""

import math
from typing import Any, TypeAlias

import numpy as np
from numba import carray
from numpy.typing import NDArray

from tfdata.core.jit import compiled
from tfdata.kernels.arrays import Store
from tfdata.kernels.cpu.arithmetic import run_store
from tfdata.kernels.cpu.lines import ITEM_SIZES, KINDS, Line, fast, inlined, save, with_dense_rows
from tfdata.kernels.cpu.machine import pointer, random_bits
from tfdata.kernels.program import FLOAT32, UINT8
from tfdata.kernels.warp import Warp

Array = NDArray[Any]
Positions: TypeAlias = NDArray[np.float64]
_Mapping: TypeAlias = tuple[int, NDArray[np.float64], np.uint64]
_Frame: TypeAlias = tuple[int, int, int, int, int]
"""Address, height, width, and the bytes between rows and between pixels."""

_AFFINE, _FISH_EYE, _LENS, _JITTER = range(4)
_MAPPINGS = {"affine": _AFFINE, "fish_eye": _FISH_EYE, "lens": _LENS, "jitter": _JITTER}
_TO_FLOAT = Store((1.0,), (0.0,), FLOAT32)


def warp(primitive: Warp, source: Array, out: Array | None) -> Array:
    out = np.empty(*primitive.output(source.shape, source.dtype)) if out is None else out
    if not out.size:
        return out
    mapping = _MAPPINGS[primitive.mapping], np.array(primitive.parameters, float), np.uint64(primitive.key)
    height, width, channels = source.shape[-3:]
    as_bytes = source.dtype == UINT8 and channels in (1, 3) and min(height, width) > 1
    if primitive.linear and not as_bytes and source.dtype != FLOAT32:
        source = run_store(_TO_FLOAT, source, None)
    source = with_dense_rows(source)
    fill = np.full(channels, primitive.fill, np.float32 if primitive.linear else source.dtype)
    for pixels, target in zip(source, out) if source.ndim == 4 else [(source, out)]:
        frame = pixels.ctypes.data, height, width, pixels.strides[0], channels * pixels.itemsize
        result = target.ctypes.data, primitive.height, primitive.width, 0, channels * out.itemsize
        if not primitive.linear:
            _copy_nearest(mapping, frame, fill.ctypes.data, result)
        elif as_bytes:
            _weigh_bytes(mapping, frame, fill, result)
        else:
            _weigh_floats(mapping, frame, fill, result, KINDS[out.dtype])
    return out


# Without fused multiply-adds, so that a position on the border of two pixels falls alike on every machine.
@compiled(error_model="numpy", fastmath=False)
def _locate(mapping: _Mapping, height: int, width: int, y: int, xs: Positions, ys: Positions) -> None:
    """Fill `xs` and `ys` with the source positions of row `y`."""
    kind, parameters, key = mapping
    if kind == _AFFINE:
        a, d = parameters[0], parameters[3]
        left, top = parameters[1] * y + parameters[2], parameters[4] * y + parameters[5]
        for x in range(xs.size):
            xs[x], ys[x] = a * x + left, d * x + top
    elif kind == _FISH_EYE:
        v = 2 * y / height - 1
        for x in range(xs.size):
            u = 2 * x / width - 1
            d = math.sqrt(u * u + v * v)
            gain = (d + 1 - math.sqrt(max(1 - d * d, 0.0))) / (2 * d) if d > 0 else 0.0
            xs[x] = np.floor((1 + u * gain) * width / 2) if d <= 1 else -1.0
            ys[x] = np.floor((1 + v * gain) * height / 2)
    elif kind == _LENS:
        per_pixel, zoom, v = parameters[0] / math.hypot(width, height), parameters[1], float(y - height // 2)
        for x in range(xs.size):
            u = float(x - width // 2)
            gain = zoom * _arctan_over((u * u + v * v) * per_pixel * per_pixel)
            xs[x], ys[x] = width // 2 + gain * u, height // 2 + gain * v
    else:
        size, back, half = np.uint64(parameters[0]), (int(parameters[0]) - 1) // 2, np.uint64(32)
        for x in range(xs.size):
            bits = random_bits(key, y * width + x)
            right = np.int64((bits >> half) * size >> half)
            down = np.int64((bits & np.uint64(0xFFFFFFFF)) * size >> half)
            xs[x], ys[x] = min(max(x + right - back, 0), width - 1), min(max(y + down - back, 0), height - 1)


@inlined
def _arctan_over(square: float) -> float:
    """atan(r) / r for r² = `square`, by a series that vectorises as `atan` does not."""
    # Halving the angle twice leaves t = tan(atan(r) / 4), below 0.42, and eight terms an error under 1e-7.
    once = 1 + math.sqrt(1 + square)
    ratio = 1 / (once + math.sqrt(once * once + square))
    s = square * ratio * ratio
    series = 1 / 9 - s * (1 / 11 - s * (1 / 13 - s * (1 / 15)))
    return 4 * ratio * (1 - s * (1 / 3 - s * (1 / 5 - s * (1 / 7 - s * series))))


@inlined
def _is_inside(x: float, y: float, height: int, width: int) -> bool:
    return (x + 0.5 >= 0) & (x + 0.5 < width) & (y + 0.5 >= 0) & (y + 0.5 < height)


@inlined
def _at(address: int, dtype: Any) -> Array:
    """The memory at `address`, as an array of one element."""
    array: Array = carray(pointer(address), 1, dtype)
    return array


@fast
def _copy_nearest(mapping: _Mapping, source: _Frame, fill: int, out: _Frame) -> None:
    address, height, width, row_bytes, pixel = source
    xs, ys, places = np.empty(out[2]), np.empty(out[2]), np.empty(out[2], np.int64)
    for y in range(out[1]):
        _locate(mapping, height, width, y, xs, ys)
        for x in range(places.size):
            inside = _is_inside(xs[x], ys[x], height, width)
            column, row = np.int32(xs[x] + 0.5 if inside else 0), np.int32(ys[x] + 0.5 if inside else 0)
            places[x] = address + row * row_bytes + column * pixel if inside else fill
        target = out[0] + y * out[2] * pixel
        if pixel == 3:
            for x in range(places.size):
                pair, last = _at(places[x], np.uint16)[0], _at(places[x] + 2, np.uint8)[0]
                _at(target + 3 * x, np.uint16)[0], _at(target + 3 * x + 2, np.uint8)[0] = pair, last
            continue
        for part in range(0, pixel - 3, 4):
            for x in range(places.size):
                _at(target + x * pixel + part, np.uint32)[0] = _at(places[x] + part, np.uint32)[0]
        for part in range(pixel - pixel % 4, pixel):
            for x in range(places.size):
                _at(target + x * pixel + part, np.uint8)[0] = _at(places[x] + part, np.uint8)[0]


@fast
def _split(source: _Frame, xs: Positions, ys: Positions, corners: Array, rights: Line, downs: Line) -> None:
    """For each position, the address of the first of its four pixels, and the weights of the later ones.

    A weight in `rights` is negative where the position is outside.
    """
    address, height, width, row_bytes, pixel = source
    last_x, last_y = float(max(width - 2, 0)), float(max(height - 2, 0))
    for x in range(corners.size):
        inside = _is_inside(xs[x], ys[x], height, width)
        across, down = (xs[x] if inside & (xs[x] > 0) else 0.0), (ys[x] if inside & (ys[x] > 0) else 0.0)
        column, row = np.int32(min(across, last_x)), np.int32(min(down, last_y))
        corners[x] = address + row * row_bytes + column * pixel
        rights[x] = min(across - column, 1.0) if inside else -1.0
        downs[x] = min(down - row, 1.0)


@inlined
def _mixed(a: Any, b: Any, c: Any, d: Any, right: np.float32, down: np.float32) -> Any:
    upper, lower = a + (b - a) * right, c + (d - c) * right
    return upper + (lower - upper) * down


@inlined
def _byte(word: np.uint32, index: int) -> np.float32:
    return np.float32(np.int32(word >> 8 * index & 255))


@fast
def _weigh_bytes(mapping: _Mapping, source: _Frame, fill: Line, out: _Frame) -> None:
    """For uint8 with 1 or 3 channels. Only fetching the pixels is left unvectorised."""
    _, height, width, row_bytes, pixel = source
    n = out[2]
    xs, ys, corners = np.empty(n), np.empty(n), np.empty(n, np.int64)
    rights, downs = np.empty(n, np.float32), np.empty(n, np.float32)
    a, b, c, d = (
        np.empty(n, np.uint32),
        np.empty(n, np.uint32),
        np.empty(n, np.uint32),
        np.empty(n, np.uint32),
    )
    fills = fill[0], fill[min(1, pixel - 1)], fill[pixel - 1]
    for y in range(out[1]):
        _locate(mapping, height, width, y, xs, ys)
        _split(source, xs, ys, corners, rights, downs)
        line = carray(pointer(out[0] + y * n * pixel), n * pixel, np.uint8)
        if pixel == 1:
            for x in range(n):
                a[x], c[x] = _at(corners[x], np.uint16)[0], _at(corners[x] + row_bytes, np.uint16)[0]
            for x in range(n):
                value = _mixed(
                    _byte(a[x], 0), _byte(a[x], 1), _byte(c[x], 0), _byte(c[x], 1), rights[x], downs[x]
                )
                line[x] = np.int32(np.rint(value if rights[x] >= 0 else fills[0]))
            continue
        for x in range(n):
            # The word of the right pixel starts a byte early, so that nothing past the image is read.
            upper, lower = corners[x], corners[x] + row_bytes
            a[x], b[x] = _at(upper, np.uint32)[0], _at(upper + 2, np.uint32)[0]
            c[x], d[x] = _at(lower, np.uint32)[0], _at(lower + 2, np.uint32)[0]
        for x in range(n):
            p, q, r, s, right, down = a[x], b[x], c[x], d[x], rights[x], downs[x]
            for k in range(3):
                value = _mixed(_byte(p, k), _byte(q, k + 1), _byte(r, k), _byte(s, k + 1), right, down)
                colour = fills[0] if k == 0 else fills[1] if k == 1 else fills[2]
                line[3 * x + k] = np.int32(np.rint(value if right >= 0 else colour))


@fast
def _weigh_floats(mapping: _Mapping, source: _Frame, fill: Line, out: _Frame, out_kind: int) -> None:
    _, height, width, row_bytes, pixel = source
    n, channels = out[2], fill.size
    xs, ys, corners = np.empty(n), np.empty(n), np.empty(n, np.int64)
    rights, downs, line = np.empty(n, np.float32), np.empty(n, np.float32), np.empty(n * channels, np.float32)
    beside, below = pixel if width > 1 else 0, row_bytes if height > 1 else 0
    for y in range(out[1]):
        _locate(mapping, height, width, y, xs, ys)
        _split(source, xs, ys, corners, rights, downs)
        for k in range(channels):
            for x in range(n):
                upper, lower = corners[x] + 4 * k, corners[x] + 4 * k + below
                a, b = _at(upper, np.float32)[0], _at(upper + beside, np.float32)[0]
                c, d = _at(lower, np.float32)[0], _at(lower + beside, np.float32)[0]
                value = _mixed(a, b, c, d, rights[x], downs[x])
                line[np.uint64(x * channels + k)] = value if rights[x] >= 0 else fill[k]
        save(out[0] + y * n * channels * ITEM_SIZES[out_kind], out_kind, line)
