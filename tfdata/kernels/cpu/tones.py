"""Tables, colour matrices and small convolutions."""

from collections.abc import Iterable
from operator import mul
from typing import Any

import numpy as np
from numba import carray
from numpy.typing import NDArray

from tfdata.kernels.arrays import Store
from tfdata.kernels.cpu.arithmetic import run_store
from tfdata.kernels.cpu.levels import Rows, read_levels, row_address, rows_of, write_levels
from tfdata.kernels.cpu.lines import F16, Line, fast, inlined, load, save, with_dense_rows
from tfdata.kernels.cpu.machine import address_of, clamp, pointer, read, write
from tfdata.kernels.program import FLOAT16, FLOAT32, LEVELS, UINT8, DType
from tfdata.kernels.tones import AutoLevels, ColourMatrix, Lookup, Smooth, truncation

Array = NDArray[Any]


def look_up(primitive: Lookup, source: Array, out: Array | None) -> Array:
    table = np.frombuffer(primitive.table, UINT8)
    if source.dtype == UINT8:
        return look_up_bytes(table, source, out)
    exact, whole = _as_levels(source, FLOAT32), _as_levels(source, UINT8)
    slopes = np.frombuffer(primitive.slopes, np.int8)
    return _from_levels(table[whole] + (exact - whole) * slopes[whole], source.dtype, out)


def look_up_bytes(tables: NDArray[np.uint8], source: Array, out: Array | None) -> Array:
    """For any dtype of one byte. There is one table, or one for each of three channels."""
    out = np.empty(source.shape, source.dtype) if out is None else out
    source, tables = with_dense_rows(source), np.array(tables, ndmin=2)
    _look_up(rows_of(source), rows_of(out), source.shape[-2] * source.shape[-1], tables)
    return out


@fast
def _look_up(source: Rows, out: Rows, length: int, tables: NDArray[np.uint8]) -> None:
    first, second, third = tables[0], tables[len(tables) // 2], tables[len(tables) - 1]
    for row in range(source[2]):
        old = carray(pointer(row_address(source, row)), length, np.uint8)
        new = carray(pointer(row_address(out, row)), length, np.uint8)
        if len(tables) == 1:
            # One load and one store serve eight bytes, and those are what limits a byte at a time.
            for at in range(0, length - 7, 8):
                word, result = read(address_of(old) + at, np.int64), np.int64(0)
                for shift in range(0, 64, 8):
                    result |= np.int64(first[word >> shift & 255]) << shift
                write(address_of(new) + at, result)
            for i in range(length - length % 8, length):
                new[i] = first[old[i]]
        else:
            for x in range(length // 3):
                red, green, blue = first[old[3 * x]], second[old[3 * x + 1]], third[old[3 * x + 2]]
                new[3 * x], new[3 * x + 1], new[3 * x + 2] = red, green, blue


def _as_levels(source: Array, dtype: DType) -> Array:
    gain, bias = LEVELS[source.dtype]
    return run_store(Store((gain,), (bias,), dtype), source, None)


def _from_levels(levels: Array, dtype: DType, out: Array | None) -> Array:
    gain, bias = LEVELS[dtype]
    return run_store(Store((1 / gain,), (-bias / gain,), dtype, dtype.kind == "f"), levels, out)


def auto_levels(primitive: AutoLevels, source: Array, out: Array | None) -> Array:
    out = np.empty(source.shape, source.dtype) if out is None else out
    source = with_dense_rows(source)
    frames: Iterable[tuple[Array, Array]] = zip(source, out) if source.ndim == 4 else [(source, out)]
    for frame, target in frames:
        if primitive.function != "equalize":
            run_store(_regrading(primitive, frame), frame, target)
        elif frame.dtype == UINT8:
            _equalize(frame, target)
        else:
            _from_levels(_equalize(_as_levels(frame, UINT8), None), frame.dtype, target)
    return out


def _regrading(primitive: AutoLevels, frame: Array) -> Store:
    dtype, (gain, bias) = frame.dtype, LEVELS[frame.dtype]
    if primitive.function == "contrast":
        import cv2

        # OpenCV adds up no float16.
        sums = cv2.sumElems(frame.astype(np.float32) if dtype == FLOAT16 else frame)[: frame.shape[-1]]
        means = [total * len(sums) / frame.size for total in sums]
        grey = sum(map(mul, means, primitive.shares)) if len(means) == 3 else means[0]
        pairs = [(primitive.factor, grey * (1 - primitive.factor))]
    else:
        # Down the rows first, NumPy works on whole vectors and not on three values at a time.
        lows, highs = frame.min(0).min(0).tolist(), frame.max(0).max(0).tolist()
        black, span = -bias / gain, 255 / gain
        pairs = [
            (span / (high - low), black - low * span / (high - low)) if high > low else (1.0, 0.0)
            for low, high in zip(lows, highs)
        ]
    scales, offsets = zip(*[(scale, offset + truncation(dtype)) for scale, offset in pairs])
    return Store(scales, offsets, dtype, dtype.kind == "f")


def _equalize(frame: Array, out: Array | None) -> Array:
    tables = np.empty((frame.shape[-1], 256), np.uint8)
    _equalizing_tables(rows_of(frame), frame.shape[-2], tables)
    return look_up_bytes(tables, frame, out)


@fast
def _equalizing_tables(source: Rows, width: int, tables: NDArray[np.uint8]) -> None:
    channels = len(tables)
    counts = np.zeros((3, 256), np.int64)
    for row in range(source[2]):
        levels = carray(pointer(row_address(source, row)), width * channels, np.uint8)
        for x in range(width):
            counts[0, levels[channels * x]] += 1
            if channels == 3:
                counts[1, levels[3 * x + 1]] += 1
                counts[2, levels[3 * x + 2]] += 1
    for channel in range(channels):
        highest = 255
        while not counts[channel, highest]:
            highest -= 1
        step = (source[2] * width - counts[channel, highest]) // 255
        below = step // 2
        for level in range(256):
            tables[channel, level] = min(below // step, 255) if step else level
            below += counts[channel, level]


def colour_matrix(primitive: ColourMatrix, source: Array, out: Array | None) -> Array:
    out = np.empty(*primitive.output(source.shape, source.dtype)) if out is None else out
    source = with_dense_rows(source)
    _colour_matrix(rows_of(source), rows_of(out), source.shape[-2], np.array(primitive.rows, np.float32))
    return out


@fast
def _colour_matrix(source: Rows, out: Rows, width: int, rows: NDArray[np.float32]) -> None:
    line, mixed = np.empty(3 * width, np.float32), np.empty(len(rows) * width, np.float32)
    first, second, third = _four(rows[0]), _four(rows[len(rows) // 2]), _four(rows[len(rows) - 1])
    for row in range(source[2]):
        read_levels(source, row, line)
        if len(rows) == 1:
            for x in range(width):
                mixed[x] = _weighed(first, line[3 * x], line[3 * x + 1], line[3 * x + 2])
        else:
            for x in range(width):
                r, g, b = line[3 * x], line[3 * x + 1], line[3 * x + 2]
                mixed[3 * x] = _weighed(first, r, g, b)
                mixed[3 * x + 1] = _weighed(second, r, g, b)
                mixed[3 * x + 2] = _weighed(third, r, g, b)
        write_levels(out, row, mixed)


@inlined
def _four(row: Line) -> tuple[Any, Any, Any, Any]:
    """As plain numbers, which no store to a line can change."""
    return row[0], row[1], row[2], row[3]


@inlined
def _weighed(row: tuple[Any, Any, Any, Any], r: Any, g: Any, b: Any) -> Any:
    return row[3] + row[0] * r + row[1] * g + row[2] * b


def smooth(primitive: Smooth, source: Array, out: Array | None) -> Array:
    rows, columns, centre, detail = primitive
    out = np.empty(source.shape, source.dtype) if out is None else out
    source = with_dense_rows(source)
    weights = np.array(rows, np.float32), np.array(columns, np.float32), np.float32(centre)
    sharpening = detail is not None, np.float32(detail or 0)
    _smooth(rows_of(source), rows_of(out), source.shape[-2], source.shape[-1], *weights, *sharpening)
    return out


@fast
def _mirrored(index: int, length: int) -> int:
    period = max(2 * length - 2, 1)
    index = abs(index) % period
    return min(index, period - index) if length > 1 else 0


@fast
def _smooth(
    source: Rows,
    out: Rows,
    width: int,
    channels: int,
    down: Line,
    across: Line,
    centre: Any,
    sharpens: bool,
    detail: Any,
) -> None:
    kind, height, length = source[1], source[3], width * channels
    above, beside = down.size // 2, across.size // 2
    margin = beside * channels
    # Each row is converted once, and stays until the window has passed it.
    ring, padded = np.empty((down.size, length), np.float32), np.empty(length + 2 * margin, np.float32)
    columns, line = padded[margin : margin + length], np.empty(length, np.float32)
    for row in range(source[2]):
        y = row % height
        for tap in range(0 if y == 0 else down.size - 1, down.size):
            address = row_address(source, row - y + _mirrored(y + tap - above, height))
            load(address, kind, ring[(y + tap) % down.size], np.float32(1), np.float32(0))
        own = ring[(y + above) % down.size]
        for tap in range(down.size):
            _add_weighed(columns, ring[(y + tap) % down.size], down[tap], tap == 0)
        for x in range(beside):
            left, right = _mirrored(x - beside, width), _mirrored(width + x, width)
            for c in range(channels):
                padded[x * channels + c] = columns[left * channels + c]
                padded[margin + length + x * channels + c] = columns[right * channels + c]
        _add_weighed(line, own, centre, True)
        for tap in range(across.size):
            _add_weighed(line, padded[tap * channels :], across[tap], False)
        if sharpens:
            _add_detail(line, own, detail, kind >= F16, margin if above <= y < height - above else length)
        save(row_address(out, row), kind, line)


@fast
def _add_weighed(total: Line, line: Line, weight: Any, is_first: bool) -> None:
    if is_first:
        for i in range(total.size):
            total[i] = line[i] * weight
    else:
        for i in range(total.size):
            total[i] += line[i] * weight


@fast
def _add_detail(line: Line, own: Line, detail: Any, is_float: bool, kept: int) -> None:
    """`kept` values at each end stay as they were."""
    for i in range(line.size):
        soft = line[i] if is_float else np.rint(line[i])
        sharp = soft + detail * (own[i] - soft)
        line[i] = clamp(sharp, 0, 1) if is_float else sharp
    for i in range(min(kept, line.size)):
        line[i], line[line.size - 1 - i] = own[i], own[line.size - 1 - i]
