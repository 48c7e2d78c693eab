"""Separable resampling, which absorbs the crops, flips and normalisation that follow it."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.arrays import Store, View
from tfdata.kernels.decode import DecodeImage
from tfdata.kernels.program import UINT8, DType, Shape, merges

Filter = Literal[
    "round_prefer_ceil", "round_prefer_floor", "floor", "ceil", "tent", "cubic", "lanczos", "gaussian"
]

RADII: dict[str, float] = {"tent": 1.0, "cubic": 2.0, "lanczos": 3.0, "gaussian": 1.0}
"""The filters that weigh taps. The others pick one pixel."""
WEIGHT_BITS = 22
"""The binary places of a weight in fixed point. Pillow has as many, and sums of bytes then fit in int32."""


class Axis(NamedTuple):
    """Output index i lies at input position c = (i * step + start) / divisor; pixel centres are integers.

    Compute c in float64 and in just this way. The three are mostly whole numbers, so ties are then exact.
    """

    length: int
    step: float
    start: float
    divisor: float
    stretch: float = 1.0
    """How much the filter is widened, to antialias."""

    @classmethod
    def fitting(cls, source: int, length: int, antialias: bool) -> "Axis":
        """`length` pixels that cover the same extent as `source` pixels."""
        stretch = source / length if antialias and source > length else 1.0
        return cls(length, 2 * source, source - length, 2 * length, stretch)

    def part(self, first: int, step: int, length: int) -> "Axis":
        """The output indices `first`, `first + step` and so on."""
        return Axis(length, self.step * step, self.start + first * self.step, self.divisor, self.stretch)

    def picked(self, filter: str, source: int) -> NDArray[np.int64]:
        """The indices that a filter which picks one pixel takes from `source` pixels."""
        positions = (np.arange(self.length) * float(self.step) + self.start) / self.divisor
        if filter in ("floor", "round_prefer_ceil"):
            picked = np.floor(positions if filter == "floor" else positions + 0.5)
        else:
            picked = np.ceil(positions if filter == "ceil" else positions - 0.5)
        return np.minimum(np.maximum(picked, 0), source - 1).astype(np.int64)


class Resample(NamedTuple):
    """(H, W, C) or (frames, H, W, C) to another height and width, one axis at a time.

    The first four filters pick the pixel floor(c + 0.5), ceil(c - 0.5), floor(c) or ceil(c), clamped to the
    axis. They copy any dtype. The others take the dtypes of `LEVELS`, with any number of channels. With R as
    the stretch times 2 for "cubic", 3 for "lanczos" and otherwise 1, they weigh ceil(2 * R) taps j from
    ceil(c - R). For u = |j - c| / stretch:

    - "tent": max(0, 1 - u)
    - "cubic": (a + 2)u³ - (a + 3)u² + 1 up to 1, then a(u³ - 5u² + 8u - 4) up to 2, then 0
    - "lanczos": sinc(u) * sinc(u / 3) up to 3, then 0
    - "gaussian": exp(-4u²)

    A tap outside the input reads the edge pixel, or weighs 0 if `exclude_outside`. Weights are divided by
    their sum. Nothing is rounded between the axes. The result is rounded to the input's dtype, and only then
    goes through `store`, so that merging changes no value.

    `first_pass` asks for Pillow's arithmetic instead, where uint8 is weighed; it changes nothing elsewhere.
    That axis is done first, and rounded to uint8. Weights are rounded to 22 binary places, their
    sums are exact, and halves round up.
    """

    rows: Axis
    columns: Axis
    filter: Filter
    cubic_a: float = -0.5
    exclude_outside: bool = False
    store: Store | None = None
    first_pass: Literal["across", "down"] | None = None

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        shape = (*shape[:-3], self.rows.length, self.columns.length, shape[-1])
        return (shape, dtype) if self.store is None else self.store.output(shape, dtype)

    def is_fixed_point(self, dtype: DType) -> bool:
        return self.first_pass is not None and dtype == UINT8 and self.filter in RADII

    def narrowed(self, height: int, width: int) -> tuple["Resample", tuple[int, int, int, int]]:
        """This for only the window that it reads of an input, and that window's top, left, height, width."""
        rows, top, height = _reach(self.rows, self.filter, height)
        columns, left, width = _reach(self.columns, self.filter, width)
        return Resample(rows, columns, *self[2:]), (top, left, height, width)


@merges(Resample, Store)
def _store_while_resampling(primitives: list[Any], store: Store, shape: Shape) -> bool:
    if primitives[-1].store is not None:
        return False
    primitives[-1] = Resample._make((*primitives[-1][:5], store, primitives[-1].first_pass))
    return True


@merges(Resample, View)
def _resample_only_the_view(primitives: list[Any], view: View, shape: Shape) -> bool:
    old: Resample = primitives[-1]
    lengths, axes, starts, steps, fill = view
    if fill is not None or 0 in lengths or (old.store is not None and old.store.planar):
        return False
    if axes not in ((0, 1, 2), (0, 1, 2, 3)) or lengths[-1] != shape[-1] or steps[-1] != 1:
        return False
    if len(axes) == 4 and (lengths[0] != shape[0] or steps[0] != 1):
        return False
    rows = old.rows.part(starts[-3], steps[-3], lengths[-3])
    columns = old.columns.part(starts[-2], steps[-2], lengths[-2])
    new = Resample(rows, columns, *old[2:])
    if lengths != shape and len(primitives) == 2 and type(decode := primitives[0]) is DecodeImage:
        new, window = new.narrowed(decode.height, decode.width)
        primitives[0] = decode.narrowed(*window)
    primitives[-1] = new
    return True


def _reach(axis: Axis, filter: str, source: int) -> tuple[Axis, int, int]:
    """The first index and the count of the pixels that `axis` reads, and the axis relative to them."""
    ends = axis.start / axis.divisor, ((axis.length - 1) * axis.step + axis.start) / axis.divisor
    radius = RADII.get(filter, 1.0) * axis.stretch + 1
    first = min(max(0, math.floor(min(ends) - radius)), source - 1)
    last = max(min(source - 1, math.ceil(max(ends) + radius)), first)
    return axis._replace(start=axis.start - first * axis.divisor), first, last - first + 1
