"""Primitives that put something else in a part of an array: a colour, noise, other arrays or other rows."""

from typing import Any, NamedTuple

from tfdata.kernels.program import DType, Shape


class Erase(NamedTuple):
    """An image of a dtype of `LEVELS`, with `fill` + `noise` * z in a window of every frame.

    z is normally distributed. For channel c of pixel (x, y) of the window, with `bits` as draw
    (y * width + x) * C + c of `Random(key).bits()`, u = ((bits >> 40) + 1) / 2²⁴ and v = (bits & 0xFFFFFF) /
    2²⁴, it is sqrt(-2 ln u) * cos(2 pi v).
    """

    top: int
    left: int
    height: int
    width: int
    fill: tuple[float, ...]
    """Stored values, not levels: one, or one for each channel."""
    noise: float = 0.0
    key: int = 0
    planar: bool = False
    """Whether the image is (..., C, H, W), and not (..., H, W, C)."""

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, dtype


class Paste(NamedTuple):
    """The input, of any dtype, with each of `patches` from its place in `starts` on.

    A patch is an array or an `Intermediate`, with the input's dtype and number of axes. It lies inside.
    """

    patches: tuple[Any, ...]
    starts: tuple[Shape, ...]

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, dtype


class MixRows(NamedTuple):
    """Row i of a batch with a dtype of `LEVELS`, and its row `partners[i]`, as one. Nothing is clamped.

    That is ratio * own + (1 - ratio) * partner's. With a `window`, it is the partner's values within that,
    and the row's own elsewhere. A row that is its own partner stays as it is.
    """

    partners: tuple[int, ...]
    ratio: float
    window: tuple[tuple[int, int, int], tuple[int, int, int]] | None = None
    """For two of the batch's axes: the axis, the first index and the one past the last."""

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, dtype
