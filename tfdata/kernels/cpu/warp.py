"""Warps, a row at a time: first where each pixel comes from, then the pixels."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdata.core.jit import compiled
from tfdata.kernels.arrays import Store
from tfdata.kernels.cpu.arithmetic import run_store
from tfdata.kernels.cpu.lines import KINDS, Line, fast, inlined, save, with_dense_rows
from tfdata.kernels.cpu.machine import address_of, keep_alive, random_bits, read, write
from tfdata.kernels.cpu.vectors import HAS_WIDE_REGISTERS, Vector, interleaved, joined, vectorised
from tfdata.kernels.program import FLOAT32, UINT8
from tfdata.kernels.warp import Warp

Array = NDArray[Any]
Positions: TypeAlias = NDArray[np.float64]
_Mapping: TypeAlias = tuple[int, NDArray[np.float64], np.uint64]
_Frame: TypeAlias = tuple[int, int, int, int, int]
"""Address, height, width, and the bytes between rows and between pixels."""

_AFFINE, _FISH_EYE, _LENS, _JITTER, _PERSPECTIVE = range(5)
_MAPPINGS = {
    "affine": _AFFINE,
    "fish_eye": _FISH_EYE,
    "lens": _LENS,
    "jitter": _JITTER,
    "perspective": _PERSPECTIVE,
}
_LANES = 16
_DOUBLES = 8 if HAS_WIDE_REGISTERS else 4
_WHOLE = np.float64(1.5 * 2**52)
"""Floats near this are 1 apart, so adding it to a whole one adds that number to its bits."""
_TO_FLOAT = Store((1.0,), (0.0,), FLOAT32)


def warp(primitive: Warp, source: Array, out: Array | None) -> Array:
    out = np.empty(*primitive.output(source.shape, source.dtype)) if out is None else out
    if not out.size:
        return out
    mapping = _MAPPINGS[primitive.mapping], np.array(primitive.parameters, float), np.uint64(primitive.key)
    height, width, channels = source.shape[-3:]
    source = with_dense_rows(source)
    as_bytes = source.dtype == UINT8 and channels == 3 and min(height, width) > 1 and source.strides[-3] > 1
    if primitive.linear and not as_bytes and source.dtype != FLOAT32:
        source = run_store(_TO_FLOAT, source, None)
    fill = np.full(channels, primitive.fill, np.float32 if primitive.linear else source.dtype)
    for pixels, target in zip(source, out) if source.ndim == 4 else [(source, out)]:
        frame = pixels.ctypes.data, height, width, pixels.strides[0], channels * pixels.itemsize
        result = target.ctypes.data, primitive.height, primitive.width, 0, channels * out.itemsize
        if not primitive.linear:
            _copy_nearest(mapping, frame, fill.ctypes.data, result)
        else:
            _weigh(mapping, frame, as_bytes, fill, result, KINDS[out.dtype])
    return out


# Without fused multiply-adds, so that a position on the border of two pixels falls alike on every machine.
@compiled(error_model="numpy", fastmath=False)
def _locate(
    mapping: _Mapping, height: int, width: int, y: int, xs: Positions, ys: Positions
) -> tuple[float, float]:
    """Fill `xs` and `ys` with the source positions of row `y`, less the shift that this returns.

    Rows come in order. Those of an affine map differ only by their shift.
    """
    kind, parameters, key = mapping
    if kind == _AFFINE:
        for x in range(xs.size if y == 0 else 0):
            xs[x], ys[x] = parameters[0] * x, parameters[3] * x
        return parameters[1] * y + parameters[2], parameters[4] * y + parameters[5]
    if kind == _PERSPECTIVE:
        a, b, c, d, e, f, g, h, i = parameters
        for x in range(xs.size):
            depth = g * x + (h * y + i)
            xs[x], ys[x] = (a * x + (b * y + c)) / depth, (d * x + (e * y + f)) / depth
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
            right = int(np.int64((bits >> half) * size >> half))
            down = int(np.int64((bits & np.uint64(0xFFFFFFFF)) * size >> half))
            xs[x], ys[x] = min(max(x + right - back, 0), width - 1), min(max(y + down - back, 0), height - 1)
    return 0.0, 0.0


@inlined
def _arctan_over(square: float) -> float:
    """atan(r) / r for r² = `square`, by a series that vectorises as `atan` does not."""
    # Halving the angle twice leaves t = tan(atan(r) / 4), below 0.42, and eight terms an error under 1e-7.
    once = 1 + math.sqrt(1 + square)
    ratio = 1 / (once + math.sqrt(once * once + square))
    s = square * ratio * ratio
    series = 1 / 9 - s * (1 / 11 - s * (1 / 13 - s * (1 / 15)))
    return 4 * ratio * (1 - s * (1 / 3 - s * (1 / 5 - s * (1 / 7 - s * series))))


def _positions(xs: Vector, ys: Vector, left: Vector, top: Vector) -> Iterator[tuple[Vector, Vector]]:
    """The next positions, a register at a time: the compiler would pack wider comparisons at some cost."""
    for at in range(0, 8 * _LANES, 8 * _DOUBLES):
        yield (xs + at).load(np.float64, _DOUBLES) + left, (ys + at).load(np.float64, _DOUBLES) + top


def _if_inside(x: Vector, y: Vector, height: Vector, width: Vector, inside: Vector, outside: Any) -> Vector:
    outside = inside.like(outside)
    for position, length in ((x + 0.5, width), (y + 0.5, height)):
        inside = position.where(">=", 0, position.where("<", _double(length), inside, outside), outside)
    return inside


def _address(column: Vector, row: Vector, source: Vector, row_bytes: Vector, pixel: Vector) -> Vector:
    """For whole floats. Only AVX-512 can convert and multiply vectors of 64-bit integers."""
    offset = row * _double(row_bytes) + column * _double(pixel) + _WHOLE
    return offset.view(np.int64) + (source - _WHOLE.view(np.int64))


def _nearest_address(x: Vector, y: Vector, source: Vector, row_bytes: Vector, pixel: Vector) -> Vector:
    return _address((x + 0.5).floor(), (y + 0.5).floor(), source, row_bytes, pixel)


def _double(number: Vector) -> Vector:
    return number.astype(np.float64)


@vectorised
def _nearest_places(
    xs: Vector,
    ys: Vector,
    left: Vector,
    top: Vector,
    source: Vector,
    height: Vector,
    width: Vector,
    row_bytes: Vector,
    pixel: Vector,
    fill: Vector,
    target: Vector,
) -> None:
    """Store the addresses of the next pixels."""
    for n, (x, y) in enumerate(_positions(xs, ys, left, top)):
        places = _nearest_address(x, y, source, row_bytes, pixel)
        (target + 8 * _DOUBLES * n).store(_if_inside(x, y, height, width, places, fill))


@vectorised
def _copy_inner_colours(
    xs: Vector, ys: Vector, left: Vector, top: Vector, source: Vector, row_bytes: Vector, target: Vector
) -> None:
    """Copy the next pixels of three bytes as words, so one more byte is read after each and written."""
    for n, (x, y) in enumerate(_positions(xs, ys, left, top)):
        places = _nearest_address(x, y, source, row_bytes, source.like(3))
        for lane in range(_DOUBLES):
            (target + 3 * (n * _DOUBLES + lane)).store(places.lane(lane).load(np.uint32))


@inlined
def _is_inner(x: float, y: float, height: int, width: int) -> bool:
    """Whether the nearest pixel is in the image, and is not the last of its row."""
    return 0 <= x + 0.5 < width - 1 and 0 <= y + 0.5 < height


@fast
def _copy_nearest(mapping: _Mapping, source: _Frame, fill: int, out: _Frame) -> None:
    address, height, width, row_bytes, pixel = source
    n = out[2]
    xs, ys, spare = np.zeros(n + _LANES), np.zeros(n + _LANES), np.zeros(_LANES)
    places, is_straight = address_of(spare), mapping[0] == _AFFINE and pixel == 3
    for y in range(out[1]):
        left, top = _locate(mapping, height, width, y, xs[:n], ys)
        for x in range(0, n, _LANES):
            target, last = out[0] + (y * n + x) * pixel, x + _LANES - 1
            across, down = address_of(xs) + 8 * x, address_of(ys) + 8 * x
            # On a straight line, what lies between two inner pixels is inner too.
            if (
                is_straight
                and last + 1 < n
                and _is_inner(xs[x] + left, ys[x] + top, height, width)
                and _is_inner(xs[last] + left, ys[last] + top, height, width)
            ):
                _copy_inner_colours(across, down, left, top, address, row_bytes, target)
            else:
                _nearest_places(
                    across, down, left, top, address, height, width, row_bytes, pixel, fill, places
                )
                _copy_from(places, min(_LANES, n - x), pixel, target)
    keep_alive((xs, ys, spare))


@inlined
def _copy_from(places: int, n: int, pixel: int, target: int) -> None:
    # Pixels of three bytes are written as a word, whose last byte the next pixel overwrites.
    done = n - 1 if pixel == 3 else 0
    for x in range(done):
        place = read(places + 8 * x, np.int64)
        write(target + 3 * x, np.uint32(read(place, np.uint16) | read(place + 2, np.uint8) << 16))
    for part in range(0, pixel - 3, 4):
        for x in range(done, n):
            place = read(places + 8 * x, np.int64)
            write(target + x * pixel + part, np.uint32(read(place + part, np.uint32)))
    for part in range(pixel - pixel % 4, pixel):
        for x in range(done, n):
            place = read(places + 8 * x, np.int64)
            write(target + x * pixel + part, np.uint8(read(place + part, np.uint8)))


@vectorised
def _split(
    xs: Vector,
    ys: Vector,
    left: Vector,
    top: Vector,
    source: Vector,
    height: Vector,
    width: Vector,
    row_bytes: Vector,
    pixel: Vector,
    places: Vector,
    weights: Vector,
) -> None:
    """Store the address of the first of each next position's four pixels, and the later pixels' weights.

    First come the weights of those to the right, negative if the position is outside, then of those below.
    """
    rights, downs = [], []
    for n, (x, y) in enumerate(_positions(xs, ys, left, top)):
        across, down = x.clip(0, _double(width - 1)), y.clip(0, _double(height - 1))
        column = across.floor().at_most(_double((width - 2).clip(0, width)))
        row = down.floor().at_most(_double((height - 2).clip(0, height)))
        (places + 8 * _DOUBLES * n).store(_address(column, row, source, row_bytes, pixel))
        rights.append(_if_inside(x, y, height, width, across - column, -1).astype(np.float32))
        downs.append((down - row).astype(np.float32))
    weights.store(joined(rights + downs))


def _mixed(corners: list[Vector], weights: Vector, fill: Vector) -> Vector:
    (a, b, c, d), right, down = (
        corners,
        weights.load(np.float32, _LANES),
        (weights + 4 * _LANES).load(np.float32, _LANES),
    )
    upper, lower = a + (b - a) * right, c + (d - c) * right
    return right.where("<", 0, fill.load(np.float32), upper + (lower - upper) * down)


@vectorised
def _mix_colour_bytes(uppers: Vector, lowers: Vector, weights: Vector, fill: Vector, target: Vector) -> None:
    """Each of `uppers` is eight bytes that start with two pixels, and each of `lowers` ends with two."""
    words = [row.load(np.int32, 2 * _LANES) for row in (uppers, lowers)]
    halves = [[row.pick(range(half, 2 * _LANES, 2)) for half in range(2)] for row in words]

    def byte(row: int, index: int) -> Vector:
        return (halves[row][index // 4] >> 8 * (index % 4) & 255).astype(np.float32)

    channels = [
        _mixed([byte(0, k), byte(0, k + 3), byte(1, k + 2), byte(1, k + 5)], weights, fill + 4 * k)
        for k in range(3)
    ]
    # A float from 2 ** 23 up has the nearest whole number in its lowest bits.
    target.store(interleaved([(each + 2.0**23).view(np.int32).astype(np.uint8) for each in channels]))


@vectorised
def _mix_floats(
    places: Vector,
    channel: Vector,
    beside: Vector,
    below: Vector,
    weights: Vector,
    fill: Vector,
    target: Vector,
) -> None:
    corners = channel, channel + beside, channel + below, channel + below + beside
    target.store(
        _mixed(
            [corner.gather(places.load(np.int64, _LANES), np.float32) for corner in corners],
            weights,
            fill + channel,
        )
    )


@fast
def _weigh(mapping: _Mapping, source: _Frame, as_bytes: bool, fill: Line, out: _Frame, out_kind: int) -> None:
    address, height, width, row_bytes, pixel = source
    n, channels = out[2], fill.size
    xs, ys, spare = np.zeros(n + _LANES), np.zeros(n + _LANES), np.zeros((3, n + _LANES))
    line = np.empty(n * channels, np.float32)
    places, weights, work = address_of(spare[0]), address_of(spare[1]), address_of(spare[2])
    beside, below = pixel if width > 1 else 0, row_bytes if height > 1 else 0
    for y in range(out[1]):
        left, top = _locate(mapping, height, width, y, xs[:n], ys)
        for at in range(0, 8 * n, 8 * _LANES):
            across, down = address_of(xs) + at, address_of(ys) + at
            _split(
                across, down, left, top, address, height, width, row_bytes, pixel, places + at, weights + at
            )
        target = out[0] + y * n * out[4]
        if as_bytes:
            for x in range(n):
                # The spare bytes lie towards the other row, and so inside the image.
                place = read(places + 8 * x, np.int64)
                upper, lower = read(place, np.int64), read(place + below - 2, np.int64)
                write(places + 8 * x, upper)
                write(work + 8 * x, lower)
            for x in range(0, n, _LANES):
                # The last step may not fit in the row.
                place = target + 3 * x if x + _LANES <= n else places
                _mix_colour_bytes(places + 8 * x, work + 8 * x, weights + 8 * x, address_of(fill), place)
            for i in range(n % _LANES * 3):
                write(target + n // _LANES * _LANES * 3 + i, np.uint8(read(places + i, np.uint8)))
            continue
        for k in range(channels):
            for x in range(0, n, _LANES):
                _mix_floats(
                    places + 8 * x, 4 * k, beside, below, weights + 8 * x, address_of(fill), work + 4 * x
                )
            for x in range(n):
                write(address_of(line) + 4 * (x * channels + k), read(work + 4 * x, np.float32))
        save(target, out_kind, line)
    keep_alive((xs, ys, spare))
