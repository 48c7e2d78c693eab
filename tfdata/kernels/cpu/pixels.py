"""Colour maps, blur and stamps, a row at a time."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.arrays import Store
from tfdata.kernels.cpu.arithmetic import run_store
from tfdata.kernels.cpu.box import BYTE_BOX_SIZES, blur_bytes
from tfdata.kernels.cpu.levels import Rows, read_levels, row_address, rows_of, write_levels
from tfdata.kernels.cpu.lines import Line, fast, inlined, load, save, with_dense_rows
from tfdata.kernels.cpu.machine import clamp, random_bits
from tfdata.kernels.cpu.tones import look_up_bytes
from tfdata.kernels.pixels import BoxBlur, PixelMap, Scatter
from tfdata.kernels.program import FLOAT16, FLOAT32, INT8, LEVELS, UINT8

Array = NDArray[Any]

_UNIT_STEPS = np.arange(256) / 255


def pixel_map(primitive: PixelMap, source: Array, out: Array | None) -> Array:
    function, parameters, key = primitive
    out = np.empty(source.shape, source.dtype) if out is None else out
    source = with_dense_rows(source)
    if function == "gamma":
        return _gamma(parameters[0], source, out)
    width, channels = source.shape[-2:]
    images, numbers = (rows_of(source), rows_of(out)), np.array(parameters, np.float32)
    if function == "hsv":
        _hsv(*images, width, numbers)
    elif function == "vignette":
        _vignette(*images, width, channels, float(parameters[0]))
    elif function == "fog":
        _fog(*images, width, channels, _fog_bands(parameters[0]))
    else:
        _salt_pepper(*images, width, channels, numbers, np.uint64(key))
    return out


def _gamma(gamma: float, source: Array, out: Array) -> Array:
    if source.itemsize == 1:
        table = np.rint(255 * _UNIT_STEPS**gamma).astype(UINT8)
        if source.dtype == INT8:
            table = np.roll(table ^ 0x80, 128)
        return look_up_bytes(table, source, out)
    white = 255 / LEVELS[source.dtype][0]
    unit = run_store(
        Store((1 / white,), (0.0,), FLOAT32, True), source, out if out.dtype == FLOAT32 else None
    )
    np.power(unit, np.float32(gamma), out=unit)
    return out if unit is out else run_store(Store((white,), (0.0,), out.dtype), unit, out)


@fast
def _hsv(source: Rows, out: Rows, width: int, parameters: Line) -> None:
    line = np.empty(3 * width, np.float32)
    turn, factor = np.float32(parameters[0] / 60 % 6), parameters[1]
    alpha, beta = parameters[2], parameters[3]
    for row in range(source[2]):
        read_levels(source, row, line)
        _twist_line(line, turn, factor, alpha, beta)
        write_levels(out, row, line)


@fast
def _twist_line(line: Line, turn: Any, factor: Any, alpha: Any, beta: Any) -> None:
    """`turn` and the hue count sixths of the colour wheel."""
    for x in range(line.size // 3):
        r, g, b = clamp(line[3 * x], 0, 255), clamp(line[3 * x + 1], 0, 255), clamp(line[3 * x + 2], 0, 255)
        value = _larger(_larger(r, g), b)
        chroma = value - _smaller(_smaller(r, g), b)
        lean = g - b if r == value else b - r if g == value else r - g
        primary = np.float32(0) if r == value else np.float32(2) if g == value else np.float32(4)
        hue = primary + turn + lean / _larger(chroma, np.float32(1e-30))
        hue = hue - np.float32(6) if hue > np.float32(6) else hue
        top, depth = alpha * value + beta, alpha * _smaller(chroma * factor, value)
        line[3 * x] = top - depth * _absence(hue, 0)
        line[3 * x + 1] = top - depth * _absence(hue, 2)
        line[3 * x + 2] = top - depth * _absence(hue, 4)


@inlined
def _absence(hue: Any, primary: float) -> Any:
    """0 within a sixth of the wheel from a channel's own hue, rising to 1 at two sixths."""
    distance = abs(hue - np.float32(primary))
    return clamp(_smaller(distance, np.float32(6) - distance) - np.float32(1), 0, 1)


# Unlike `max` and `min`, which mind NaN, each of these is one vector instruction.
@inlined
def _larger(a: Any, b: Any) -> Any:
    return a if a > b else b


@inlined
def _smaller(a: Any, b: Any) -> Any:
    return a if a < b else b


@fast
def _vignette(source: Rows, out: Rows, width: int, channels: int, intensity: float) -> None:
    height = source[3]
    rate = -intensity / (4 * max(width // 2, height // 2, 1) ** 2)
    line, across = np.empty(width * channels, np.float32), np.empty(width * channels, np.float32)
    for i in range(across.size):
        across[i] = math.exp(rate * (i // channels - width // 2) ** 2)
    for row in range(source[2]):
        down = np.float32(math.exp(rate * (row % height - height // 2) ** 2))
        read_levels(source, row, line)
        for i in range(line.size):
            line[i] *= across[i] * down
        write_levels(out, row, line)


def _fog_bands(f: float) -> NDArray[np.float32]:
    """The gain and the three offsets of dark pixels, of light ones, and of the rest."""
    dark = 1.5 + f**2, 126 * f, 130 * f, 134 * f
    light = 1.5 + f, 3 * f, 7 * f, 11 * f
    return np.array([dark, light, (1.5 + f**1.5, 20 + 96 * f, 20 + 100 * f, 104 * f)], np.float32)


@fast
def _fog(source: Rows, out: Rows, width: int, channels: int, table: NDArray[np.float32]) -> None:
    line = np.empty(width * channels, np.float32)
    gains, reds = (table[0, 0], table[1, 0], table[2, 0]), (table[0, 1], table[1, 1], table[2, 1])
    greens, blues = (table[0, 2], table[1, 2], table[2, 2]), (table[0, 3], table[1, 3], table[2, 3])
    for row in range(source[2]):
        read_levels(source, row, line)
        if channels == 1:
            for x in range(width):
                total = np.rint(line[x]) * np.float32(3)
                line[x] = line[x] * _of_band(total, gains) + _of_band(total, reds)
        else:
            for x in range(width):
                r, g, b = line[3 * x], line[3 * x + 1], line[3 * x + 2]
                total = np.rint(r) + np.rint(g) + np.rint(b)
                gain = _of_band(total, gains)
                line[3 * x] = r * gain + _of_band(total, reds)
                line[3 * x + 1] = g * gain + _of_band(total, greens)
                line[3 * x + 2] = b * gain + _of_band(total, blues)
        write_levels(out, row, line)


@inlined
def _of_band(total: Any, values: tuple[Any, Any, Any]) -> Any:
    """The value for the band of a pixel whose three levels add up to `total`."""
    dark, light, rest = values
    is_light = (total >= np.float32(3 * 170)) & (total < np.float32(3 * 240))
    return dark if total < np.float32(3 * 86) else light if is_light else rest


@fast
def _salt_pepper(source: Rows, out: Rows, width: int, channels: int, parameters: Line, key: Any) -> None:
    _, kind, rows, height, _, _, gain, bias = source
    salt_below, noise_below = np.int32(parameters[0]), np.int32(parameters[1])
    salt, pepper = np.float32((parameters[2] - bias) / gain), np.float32((parameters[3] - bias) / gain)
    line, draws = np.empty(width * channels, np.float32), np.empty(width, np.int32)
    for row in range(rows):
        first = row % height * width
        for x in range(width):
            draws[x] = random_bits(key, first + x) >> np.uint64(40)
        load(row_address(source, row), kind, line, np.float32(1), np.float32(0))
        if channels == 1:
            for x in range(width):
                kept, noise = line[x], salt if draws[x] < salt_below else pepper
                line[x] = noise if draws[x] < noise_below else kept
        else:
            for x in range(width):
                r, g, b = line[3 * x], line[3 * x + 1], line[3 * x + 2]
                is_noise, noise = draws[x] < noise_below, salt if draws[x] < salt_below else pepper
                line[3 * x] = noise if is_noise else r
                line[3 * x + 1] = noise if is_noise else g
                line[3 * x + 2] = noise if is_noise else b
        save(row_address(out, row), kind, line)


def box_blur(primitive: BoxBlur, source: Array, out: Array | None) -> Array:
    if source.dtype in (INT8, FLOAT16):
        # OpenCV filters neither.
        dtype, offset = (UINT8, 128.0) if source.dtype == INT8 else (FLOAT32, 0.0)
        blurred = box_blur(primitive, run_store(Store((1.0,), (offset,), dtype), source, None), None)
        return run_store(Store((1.0,), (-offset,), source.dtype), blurred, out)
    out = np.empty(source.shape, source.dtype) if out is None else out
    source = with_dense_rows(source)
    if source.dtype == UINT8 and primitive.size in BYTE_BOX_SIZES:
        blur_bytes(rows_of(source), rows_of(out), source.shape[-2], source.shape[-1], primitive.size)
        return out
    import cv2

    for frame, target in zip(source, out) if source.ndim == 4 else [(source, out)]:
        cv2.blur(frame, (primitive.size, primitive.size), target, borderType=cv2.BORDER_REPLICATE)
    return out


def scatter(primitive: Scatter, source: Array, out: Array | None) -> Array:
    count, key, height, width, pattern, colour = primitive
    out = np.empty(source.shape, source.dtype) if out is None else out
    source = with_dense_rows(source)
    stamp = np.frombuffer(pattern or b"\1" * (height * width), UINT8).reshape(height, width)
    layer = np.zeros(source.shape[-3:-1], np.uint16)
    _stamp(layer, stamp, 1 if pattern is None else 0xFFFF, count, np.uint64(key))
    _add_layer(rows_of(source), rows_of(out), layer, np.array(colour, np.float32))
    return out


@fast
def _stamp(layer: NDArray[np.uint16], stamp: NDArray[np.uint8], ceiling: int, count: int, key: Any) -> None:
    (height, width), half = layer.shape, np.uint64(32)
    for n in range(count):
        bits = random_bits(key, n)
        left = np.int64((bits >> half) * np.uint64(width) >> half)
        top = np.int64((bits & np.uint64(0xFFFFFFFF)) * np.uint64(height) >> half)
        if left + stamp.shape[1] < width and top + stamp.shape[0] < height:
            for x in range(stamp.shape[1]):
                for y in range(stamp.shape[0]):
                    layer[top + y, left + x] = min(layer[top + y, left + x] + stamp[y, x], ceiling)


@fast
def _add_layer(source: Rows, out: Rows, layer: NDArray[np.uint16], colour: Line) -> None:
    height, width = layer.shape
    line = np.empty(width * colour.size, np.float32)
    red, green, blue = colour[0], colour[colour.size // 2], colour[colour.size - 1]
    for row in range(source[2]):
        read_levels(source, row, line)
        amounts = layer[row % height]
        if colour.size == 1:
            for x in range(width):
                line[x] += np.float32(amounts[x]) * red
        else:
            for x in range(width):
                amount = np.float32(amounts[x])
                line[3 * x] += amount * red
                line[3 * x + 1] += amount * green
                line[3 * x + 2] += amount * blue
        write_levels(out, row, line)
