"""The box mean of bytes, in 16-bit sums, of which a vector holds twice as many as of floats."""

from typing import Any

import numpy as np
from numba import carray
from numpy.typing import NDArray

from tfdata.kernels.cpu.levels import Rows, row_address
from tfdata.kernels.cpu.lines import fast, inlined
from tfdata.kernels.cpu.machine import pointer

BYTE_BOX_SIZES = (3, 7, 9, 11, 13, 15)
"""The sum of a larger box does not fit, and OpenCV has a quicker loop for 5."""

Sums = NDArray[np.uint16]


@fast
def blur_bytes(source: Rows, out: Rows, width: int, channels: int, size: int) -> None:
    height, length, reach, area = source[3], width * channels, size // 2, size * size
    margin = reach * channels
    padded, partial = np.empty(length + 2 * margin, np.uint16), np.empty(length, np.uint16)
    columns = padded[margin : margin + length]
    # Dividing by the area is multiplying by its inverse. With these many bits that is exact for every sum.
    shift = int(np.log2(area))
    division = np.uint16(area // 2), np.uint16((area - 1 + (1 << (16 + shift))) // area), np.uint16(shift)
    for row in range(source[2]):
        y = row % height
        if y == 0:
            for i in range(length):
                columns[i] = 0
            for tap in range(-reach, reach + 1):
                new = _bytes(source, row + min(max(tap, 0), height - 1), length)
                for i in range(length):
                    columns[i] += new[i]
        else:
            new, old = (
                _bytes(source, row + min(reach, height - 1 - y), length),
                _bytes(source, row - min(reach + 1, y), length),
            )
            for i in range(length):
                columns[i] += np.uint16(new[i]) - np.uint16(old[i])
        for i in range(margin):
            padded[margin - 1 - i] = padded[margin - 1 - i + channels]
            padded[margin + length + i] = padded[margin + length + i - channels]
        for step in range(channels, margin, channels):
            left, right = padded[margin - step :], padded[margin + step :]
            if step == channels:
                for i in range(length):
                    partial[i] = columns[i] + left[i] + right[i]
            else:
                for i in range(length):
                    partial[i] += left[i] + right[i]
        inner = columns if reach == 1 else partial
        _finish(padded, inner, padded[2 * margin :], division, _bytes(out, row, length))


@inlined
def _bytes(image: Rows, row: int, length: int) -> Any:
    return carray(pointer(row_address(image, row)), length, np.uint8)


@fast
def _finish(left: Sums, inner: Sums, right: Sums, division: tuple[Any, Any, Any], out: Any) -> None:
    half, inverse, shift = division
    for i in range(out.size):
        # The casts and the mask tell the compiler how narrow the lanes may be.
        total = np.uint16(left[i] + inner[i] + right[i] + half)
        out[i] = np.uint16(total * inverse >> 16) >> (shift & 15)
