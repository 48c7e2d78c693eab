"""Primitives for arrays with any number of axes."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

from tfdata.kernels.program import FLOAT32, DType, Shape, extend, merges


class View(NamedTuple):
    """A strided copy, of any dtype: crops, flips, transposes and pads.

    Index i of output axis k is index `starts[k] + i * steps[k]` of input axis `axes[k]`.
    """

    shape: Shape
    axes: tuple[int, ...]
    starts: tuple[int, ...]
    steps: tuple[int, ...]
    """Each 1 or -1."""
    fill: tuple[float, ...] | None = None
    """What stands outside the input: one value, or one for each index of the output's last axis.

    `None` promises that the view stays inside. With a fill, every step is 1 and the axes are in order.
    """

    @classmethod
    def window(cls, starts: tuple[int, ...], shape: Shape, fill: tuple[float, ...] | None = None) -> "View":
        return cls(shape, tuple(range(len(shape))), starts, (1,) * len(shape), fill)

    @classmethod
    def transposing(cls, shape: Shape, axes: tuple[int, ...]) -> "View":
        """`numpy.transpose(array, axes)` of an array of `shape`."""
        return cls(tuple([shape[axis] for axis in axes]), axes, (0,) * len(axes), (1,) * len(axes))

    @staticmethod
    @lru_cache(maxsize=256)
    def flipping(shape: Shape, flips: tuple[bool, ...]) -> "View":
        starts = tuple([length - 1 if flip else 0 for length, flip in zip(shape, flips)])
        return View(shape, tuple(range(len(shape))), starts, tuple([-1 if flip else 1 for flip in flips]))

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return self.shape, dtype


class Reshape(NamedTuple):
    """The same elements, in row-major order, in another shape."""

    shape: Shape

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return self.shape, dtype


class Take(NamedTuple):
    """`numpy.take(array, indices, axis)`. The axis and the indices are in range and not negative."""

    indices: tuple[int, ...]
    axis: int

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return (*shape[: self.axis], len(self.indices), *shape[self.axis + 1 :]), dtype


class Store(NamedTuple):
    """`value * scale + offset`, stored as `dtype`. The input may have any real dtype.

    `scale` and `offset` have the same length: 1, or that of the input's last axis.
    """

    scale: tuple[float, ...]
    offset: tuple[float, ...]
    dtype: DType
    clamp: bool = False
    """Whether a float result is clamped to [0, 1]."""
    planar: bool = False
    """Whether (..., H, W, C) is written as (..., C, H, W)."""

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return ((*shape[:-3], shape[-1], shape[-3], shape[-2]) if self.planar else shape), self.dtype


class Combine(NamedTuple):
    """A function of each element a, and the element b of `other`, an array that broadcasts to the input.

    - "add": a + b. Any real dtypes give float32.
    - "blend": ratio * a + (1 - ratio) * b, and "phase": 255 * (2 / pi) * atan2(a, b). Here a, b and the
      result are levels (see `LEVELS`) of one dtype, and the result is clamped to [0, 255].
    """

    function: Literal["add", "blend", "phase"]
    other: Any
    """On the host or the device, with any strides."""
    ratio: float = 0.0

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, (FLOAT32 if self.function == "add" else dtype)


class Standardize(NamedTuple):
    """`scale * (value - mean) / std + shift`, as float32. The input may have any real dtype.

    `mean` and `std` are float32 host arrays that broadcast to the input, or `None` to compute them over
    `axes`. A computed `std` is the root of the mean of (value - mean)², whichever mean is in use. Where it
    is 0 the result is `shift`; so the mean of equal values must come out as exactly that value.
    """

    axes: tuple[int, ...]
    """Ascending, and not negative."""
    mean: Any
    std: Any
    scale: float
    shift: float

    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        return shape, FLOAT32


@merges(View, View)
def _compose_views(primitives: list[Any], new: View, shape: Shape) -> bool:
    old: View = primitives[-1]
    if old.fill is not None or new.fill is not None:
        return False
    composed = View(
        new.shape,
        tuple([old.axes[axis] for axis in new.axes]),
        tuple([old.starts[axis] + start * old.steps[axis] for axis, start in zip(new.axes, new.starts)]),
        tuple([old.steps[axis] * step for axis, step in zip(new.axes, new.steps)]),
    )
    primitives[-1] = composed
    # A crop of an image that EXIF turned upright can still narrow the decoding before it.
    if len(primitives) == 2 and hasattr(primitives[0], "header"):
        primitives.pop()
        extend(primitives, composed, primitives[0].output((), FLOAT32)[0])
    return True
