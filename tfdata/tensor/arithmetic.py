"""Arithmetic on arrays. Any real dtype goes in, float32 comes out, and nothing is clamped."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfdata.core.errors import TFDataError, UsageError, shown
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.kernels.arrays import Combine, Standardize, Store
from tfdata.kernels.program import FLOAT32, Shape
from tfdata.kernels.requirements import broadcasts
from tfdata.operators.base import check_other, other_array
from tfdata.operators.parameters import Scalar, scalar
from tfdata.operators.trace import Trace
from tfdata.tensor.base import Axes, TensorOperator, check_axes, find_axes


@tagged("TensorMulScalar")
@dataclass(frozen=True)
class TensorMulScalar(TensorOperator):
    """Multiplies every element by `factor`, and gives float32."""

    factor: Scalar = scalar(1.0)

    def lower(self, trace: Trace, random: Random) -> None:
        (factor,) = self.draw(trace.sample, random)
        trace.add(Store((factor,), (0.0,), FLOAT32))
        trace.normalization = None


@tagged("TensorAddTensor")
@dataclass(frozen=True)
class TensorAddTensor(TensorOperator):
    """Adds the entry `other`: one number, or an array that broadcasts to this one's shape."""

    other: str

    starts_step = True

    def check(self) -> None:
        check_other(self, self.other)

    def lower(self, trace: Trace, random: Random) -> None:
        other = other_array(trace.sample, self.other)
        if not broadcasts(other.shape, trace.shape):
            raise TFDataError(
                f"the shape {other.shape} does not broadcast to {trace.shape}", field=self.other
            )
        trace.add(Combine("add", other))
        trace.normalization = None


@tagged("Normalize")
@dataclass(frozen=True)
class Normalize(TensorOperator):
    """Standardises the array to scale * (value - mean) / std + shift, as float32.

    A `mean` or `std` that is not given is computed for each sample, over `axes` (by default all). The
    computed `std` divides by the count, and where it is 0 the result is `shift`. A given one is a number,
    an array with the shape of the other axes, or an array that broadcasts to the input.
    """

    axes: Axes | None = None
    mean: ArrayLike | None = None
    std: ArrayLike | None = None
    scale: Scalar = scalar(1.0)
    shift: Scalar = scalar(0.0)

    _axes: ClassVar[tuple[int, ...] | str | None]
    _mean: ClassVar[NDArray[np.float32] | None]
    _std: ClassVar[NDArray[np.float32] | None]

    def check(self) -> None:
        self.keep("_axes", check_axes(self.axes))
        self.keep("_mean", _check_array("mean", self.mean))
        self.keep("_std", _check_array("std", self.std))
        if self._std is not None and self._std.min() <= 0:
            raise UsageError(f"std must be above 0, not {shown(self.std)}")

    def lower(self, trace: Trace, random: Random) -> None:
        shape = trace.shape
        axes = tuple(range(len(shape)) if self._axes is None else sorted(find_axes(self._axes, trace)))
        mean, std = _aligned("mean", self._mean, shape, axes), _aligned("std", self._std, shape, axes)
        trace.add(Standardize(axes, mean, std, *self.draw(trace.sample, random)))
        trace.normalization = None


def _check_array(name: str, given: Any) -> NDArray[np.float32] | None:
    if given is None:
        return None
    try:
        array = np.array(given)
    except ValueError:  # The nested lists differ in length.
        array = np.array([])
    if array.dtype.kind not in "iuf" or not array.size or not np.isfinite(array).all():
        raise UsageError(f"{name} must be a finite number or an array of them, not {shown(given)}")
    return array.astype(np.float32)


def _aligned(name: str, given: NDArray[np.float32] | None, shape: Shape, axes: tuple[int, ...]) -> Any:
    """`given` with its axes where they broadcast to `shape`."""
    if given is None:
        return None
    kept = tuple([length for axis, length in enumerate(shape) if axis not in axes])
    if given.shape == kept:
        return np.expand_dims(given, axes)
    if not broadcasts(given.shape, shape):
        raise TFDataError(f"{name} has the shape {given.shape}, which is not {kept} and does not fit {shape}")
    return given
