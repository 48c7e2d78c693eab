"""Primitives that regrade an image: tables, colour matrices and small convolutions.

They take (H, W, C) or (frames, H, W, C) with a dtype of `LEVELS`. All but `Smooth` take 1 or 3 channels, have
their formulas in levels p from 0 to 255, and clamp the result to that range.
"""

from typing import Literal, NamedTuple

from tfdata.kernels.program import UINT8, DType, Shape

LUMA = 0.299, 0.587, 0.114
"""The share of red, green and blue in a colour's grey."""


def truncation(dtype: DType) -> float:
    """Added before rounding, it drops a byte's fraction as Pillow and torchvision do."""
    return -0.499 if dtype == UINT8 else 0.0


class Lookup(NamedTuple):
    """table[r] + (p - r) * slopes[r], where r is the nearest whole level to p.

    `table` has 256 bytes. `slopes` has 256 signed ones, with which a finer dtype keeps its finer steps.
    """

    table: bytes
    slopes: bytes = bytes(256)

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, dtype


class AutoLevels(NamedTuple):
    """A table that follows from the levels of each frame. By `function`:

    - "stretch": each channel's lowest level becomes 0 and its highest 255, unless they are equal.
    - "contrast": m + factor * (p - m), where m is the sum of each channel's mean times its `shares`.
    - "equalize": for each channel, with levels rounded, step = (the pixels below the highest level) // 255,
      and p becomes (step // 2 + the pixels below p) // step. With a step of 0, p is only rounded.

    The first two drop the fraction of a uint8, and do not round it.
    """

    function: Literal["stretch", "contrast", "equalize"]
    factor: float = 1.0
    shares: tuple[float, ...] = LUMA
    """Three numbers. One channel counts in full."""

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, dtype


class ColourMatrix(NamedTuple):
    """Of three channels, one or three new ones. With its row (a, b, c, d), each is a*p0 + b*p1 + c*p2 + d."""

    rows: tuple[tuple[float, ...], ...]

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return (*shape[:-1], len(self.rows)), dtype


class Smooth(NamedTuple):
    """A separable convolution of the stored values v, for any number of channels.

    s is `centre` * v, plus the sum of the values around v, each times `rows` at its row and `columns` at its
    column. Both have an odd length, of up to 255. Past an edge the image is mirrored about its last pixel.
    For an integer dtype, s is rounded.

    The result is s. With a `detail` it is s + detail * (v - s), clamped between black and white, and a pixel
    whose taps leave the image stays as it is.
    """

    rows: tuple[float, ...]
    columns: tuple[float, ...]
    centre: float = 0.0
    detail: float | None = None

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, dtype
