"""From a JPEG's coefficients to pixels. Every rounding is where libjpeg has it, so the results are equal."""

from functools import reduce
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.cpu.lines import fast
from tfdata.kernels.cpu.machine import address_of
from tfdata.kernels.cpu.vectors import Vector, interleaved, joined, transposed, vectorised

Array = NDArray[Any]

_FRACTION_BITS, _SPARE_BITS = 13, 2
_COSINES = np.sqrt(2) * np.cos(np.arange(8) * np.pi / 16)
_TRANSPOSED = np.arange(64).reshape(8, 8).T.ravel()
OUT_OF_REACH = 1 << 15
LANES = 16
"""The pixels that are converted at once, and so the narrowest window."""


def _fixed(value: float, bits: int = _FRACTION_BITS) -> int:
    return round(float(value) * (1 << bits))


def _eight_points(x: list[Vector], bias: int, shift: int) -> list[Vector]:
    """The inverse DCT of Loeffler, Ligtenberg and Moschytz, with twelve multiplications."""
    _, c1, c2, c3, _, c5, c6, c7 = _COSINES
    shared = (x[2] + x[6]) * _fixed(c6)
    wide, narrow = shared + x[2] * _fixed(c2 - c6), shared - x[6] * _fixed(c2 + c6)
    total, difference = (((pair << _FRACTION_BITS) + bias) for pair in (x[0] + x[4], x[0] - x[4]))
    even = [total + wide, difference + narrow, difference - narrow, total - wide]
    shared = (x[1] + x[3] + x[5] + x[7]) * _fixed(c3)
    with_1, with_3 = shared - (x[1] + x[5]) * _fixed(c3 - c5), shared - (x[3] + x[7]) * _fixed(c3 + c5)
    outer, inner = (x[1] + x[7]) * _fixed(c3 - c7), (x[3] + x[5]) * _fixed(c1 + c3)
    odd = [
        x[1] * _fixed(c1 + c3 - c5 - c7) + with_1 - outer,
        x[3] * _fixed(c1 + c3 + c5 - c7) + with_3 - inner,
        x[5] * _fixed(c1 + c3 - c5 + c7) + with_1 - inner,
        x[7] * _fixed(c3 + c5 - c1 - c7) + with_3 - outer,
    ]
    return [(a + b) >> shift for a, b in zip(even, odd)] + [(a - b) >> shift for a, b in zip(even, odd)][::-1]


def _eighths(vector: Vector) -> list[Vector]:
    return [vector.pick(range(start, start + 8)) for start in range(0, 64, 8)]


@vectorised
def inverse_dct(block: Vector, quantisers: Vector, target: Vector, pitch: Vector, reach: Vector) -> None:
    """Write 8 × 8 samples from the 64 int16s at `block`, and set those to 0.

    The eight uint32s at `reach` grow to `OUT_OF_REACH` if libjpeg-turbo's sums of 16 bits may overflow, which
    only damage makes them do.
    """
    coefficients = block.load(np.int16, 64)
    block.store(coefficients.like(0))
    rows = [row.astype(np.int32) for row in _eighths(coefficients * quantisers.load(np.int16, 64))]
    shift = _FRACTION_BITS - _SPARE_BITS
    rows = _eight_points(rows, 1 << shift - 1, shift)
    reach.store(reduce(or_, [row + OUT_OF_REACH // 2 for row in rows], reach.load(np.int32, 8)))
    columns = transposed(rows)
    shift = _FRACTION_BITS + _SPARE_BITS + 3
    samples = joined(_eight_points(columns, 257 << shift - 1, shift)).clip(0, 255).astype(np.uint8)
    for y, row in enumerate(_eighths(samples.pick(_TRANSPOSED))):
        (target + pitch * y).store(row)


@vectorised
def _to_colours(luma: Vector, blue: Vector, red: Vector, bgr: Vector, target: Vector) -> None:
    """Write `LANES` pixels."""
    y, cb, cr = (plane.load(np.uint8, LANES).astype(np.int32) for plane in (luma, blue, red))
    y, cb, cr = (y << 16) + (1 << 15), cb - 128, cr - 128
    r, b = y + cr * _fixed(1.402, 16), y + cb * _fixed(1.772, 16)
    g = y - cb * _fixed(0.34414, 16) - cr * _fixed(0.71414, 16)
    channels = bgr.where("!=", 0, b, r), g, bgr.where("!=", 0, r, b)
    target.store(interleaved([(channel >> 16).clip(0, 255).astype(np.uint8) for channel in channels]))


@fast
def _widen(near: Array, far: Array, first: int, last: int, is_tall: bool, sums: Array, out: Array) -> None:
    """Interpolate the chroma from `first` to `last` to twice the width. Past either, the edge is repeated."""
    count = last + 1 - first
    near, far, middle = near[first:], far[first:], sums[1:]
    for x in range(count):
        middle[x] = 3 * near[x] + far[x]
    sums[0], sums[count + 1] = sums[1], sums[count]
    even, odd = (8, 7) if is_tall else (4, 8)
    for x in range(count):
        out[2 * x] = np.uint16(3 * sums[x + 1] + sums[x] + even) >> 4
        out[2 * x + 1] = np.uint16(3 * sums[x + 1] + sums[x + 2] + odd) >> 4


@fast
def write_pixels(
    planes: Array,
    corner: tuple[int, int],
    layout: tuple[int, int, int, int, int],
    window: tuple[int, int, int, int],
    bgr: bool,
    out: Array,
) -> None:
    """Fill `out` with the window, from planes whose first sample is the pixel `corner`."""
    (height, width, _, down, across), (top, left, rows, columns) = layout, window
    top, left, height, width = top - corner[0], left - corner[1], height - corner[0], width - corner[1]
    first, last = max(left // 2 - 1, 0), min((left + columns) // 2, (width - 1) // 2)
    lines, sums = np.empty((2, columns + 8), np.uint8), np.empty(columns + 8, np.uint16)
    for y in range(rows):
        row = top + y
        luma, target = planes[0, row, left:], out[y].reshape(-1)
        if out.shape[2] == 1:
            for x in range(columns):
                target[x] = luma[x]
            continue
        if len(planes) == 1:
            for x in range(columns):
                target[3 * x] = target[3 * x + 1] = target[3 * x + 2] = luma[x]
            continue
        if across == 1:
            blue, red = planes[1, row, left:], planes[2, row, left:]
        else:
            near = row // down
            far = near if down == 1 else min(max(near + 2 * (row & 1) - 1, 0), (height - 1) // 2)
            for n in range(2):
                _widen(planes[n + 1, near], planes[n + 1, far], first, last, down == 2, sums, lines[n])
            blue, red = lines[0, left - 2 * first :], lines[1, left - 2 * first :]
        for step in range(0, columns, LANES):
            # The last step overlaps the one before, so that nothing past the row is touched.
            x = min(step, columns - LANES)
            _to_colours(
                address_of(luma) + x,
                address_of(blue) + x,
                address_of(red) + x,
                np.int64(bgr),
                address_of(target) + 3 * x,
            )
