"""A window of an array."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, check_choice, shown
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import Sample
from tfdata.kernels.arrays import View
from tfdata.kernels.program import Shape
from tfdata.operators.parameters import Bounds, Distribution, Entry, Parameter, check_numbers
from tfdata.operators.trace import Trace
from tfdata.tensor.base import Axes, TensorOperator, check_axes, find_axes, forget_channels, refuse_annotated

PerAxis: TypeAlias = float | Distribution | Entry | tuple[float | Distribution | Entry | None, ...]

MAX_PADDED_ELEMENTS = 2**31
"""A padded window past this is taken for a damaged entry."""


@tagged("Slice")
@dataclass(frozen=True)
class Slice(TensorOperator):
    """The window that starts at index `anchor` and has the lengths `shape`.

    - `anchor`, `shape`: for each of `axes` a whole number, a distribution or an `Entry`; or one `Entry` that
      holds them all. Without an anchor the window starts at 0, and without a length it runs to the end.
    - `anchor_fraction`: instead of `anchor`, from 0 (the window starts with the axis) to 1 (it ends with it).
    - `axes`: by default the first ones. The others are kept whole.
    - `policy`, for a window that leaves the array: "error"; "pad", with `fill` (one value, or one for each
      index of the last axis); or "trim_to_shape", which gives the overlap.
    """

    anchor: PerAxis | None = None
    shape: PerAxis | None = None
    axes: Axes | None = None
    policy: str = "error"
    fill: float | tuple[float, ...] = 0
    anchor_fraction: PerAxis | None = field(default=None, kw_only=True)

    _anchor: ClassVar["_AxisValues"]
    _shape: ClassVar["_AxisValues"]
    _axes: ClassVar[tuple[int, ...] | str | None]
    _fill: ClassVar[tuple[float, ...]]

    def check(self) -> None:
        if self.anchor_fraction is None:
            self.keep("_anchor", _AxisValues("anchor", self.anchor, Bounds(integer=True)))
        elif self.anchor is None:
            self.keep("_anchor", _AxisValues("anchor_fraction", self.anchor_fraction, Bounds(0, 1)))
        else:
            raise UsageError("give anchor or anchor_fraction, not both")
        self.keep("_shape", _AxisValues("shape", self.shape, Bounds(0, integer=True)))
        self.keep("_axes", check_axes(self.axes))
        self.keep("_fill", check_numbers("fill", self.fill))
        check_choice("policy", self.policy, ("error", "pad", "trim_to_shape"))
        if self.shape is None and self.anchor is None:
            raise UsageError("give an anchor or a shape")
        counts = {len(self._anchor.parameters), len(self._shape.parameters), len(self._axes or ())} - {0}
        if len(counts) > 1:
            raise UsageError(f"{self._anchor.name}, shape and axes must have one value for each sliced axis")

    @property
    def is_random(self) -> bool:
        return any(each.is_random for each in self._anchor.parameters + self._shape.parameters)

    def lower(self, trace: Trace, random: Random) -> None:
        refuse_annotated(trace)
        old = trace.shape
        anchors, lengths = self._anchor.values(trace.sample, random), self._shape.values(trace.sample, random)
        axes = find_axes(self._axes or tuple(range(max(len(anchors), len(lengths)))), trace)
        if not {len(anchors), len(lengths)} <= {0, len(axes)}:
            raise TFDataError(
                f"the anchor {anchors} and the shape {lengths} do not both fit {len(axes)} axes"
            )
        starts, shape = [0] * len(old), list(old)
        for n, axis in enumerate(axes):
            anchor, length = (anchors[n] if anchors else None) or 0, lengths[n] if lengths else None
            if self.anchor_fraction is not None:
                anchor = 0 if length is None else round(anchor * (old[axis] - length))
            starts[axis], shape[axis] = anchor, max(old[axis] - anchor, 0) if length is None else length
            if axis == trace.ragged_axis and self._shape.is_fixed(n) and self.policy != "trim_to_shape":
                trace.ragged_axis = None
        channel = (trace.layout or "").find("C")
        if channel >= 0 and (starts[channel], shape[channel]) != (0, old[channel]):
            forget_channels(trace)
        trace.add(self._window(tuple(starts), tuple(shape), trace))

    def _window(self, starts: Shape, shape: Shape, trace: Trace) -> View:
        if all(0 <= start <= limit - length for start, length, limit in zip(starts, shape, trace.shape)):
            return View.window(starts, shape)
        if self.policy == "trim_to_shape":
            return overlap(starts, shape, trace.shape)
        if self.policy == "error":
            raise TFDataError(
                f"the window of shape {shape} at {starts} leaves the array of shape {trace.shape}; "
                'policy="pad" or "trim_to_shape" allows that'
            )
        if math.prod(shape) > MAX_PADDED_ELEMENTS:
            raise TFDataError(f"the shape {shape} is over the limit of {MAX_PADDED_ELEMENTS:,} elements")
        if len(self._fill) not in (1, shape[-1]):
            raise TFDataError(f"fill has {len(self._fill)} values, but the last axis has {shape[-1]}")
        if trace.dtype.kind != "f" and not all(_fits(value, trace.dtype) for value in self._fill):
            raise TFDataError(f"fill is {shown(self.fill)}, which {trace.dtype} cannot hold")
        # An anchor far outside reads as little as one just outside, and fits a device's integers.
        near = [min(max(start, -length), limit) for start, length, limit in zip(starts, shape, trace.shape)]
        return View.window(tuple(near), shape, self._fill)


class _AxisValues:
    """An argument with a value for each sliced axis. `None` among them is left unset."""

    def __init__(self, name: str, given: Any, bounds: Bounds) -> None:
        self.name = name
        self._bounds = bounds
        self._entry = given if isinstance(given, Entry) else None
        each = given if isinstance(given, tuple) else () if given is None or self._entry else (given,)
        self.parameters = [Parameter(name, value, bounds) for value in each]

    def is_fixed(self, n: int) -> bool:
        return bool(self.parameters) and self.parameters[n].fixed is not None

    def values(self, sample: Sample, random: Random) -> list[Any]:
        if self._entry is None:
            return [parameter.value(sample, random) for parameter in self.parameters]
        numbers = self._entry.numbers(sample)
        if not numbers or not all(map(self._bounds.allows, numbers)):
            reason = f"as {self.name} each value must be {self._bounds}, not {shown(numbers)}"
            raise TFDataError(reason, field=self._entry.name)
        return [round(number) for number in numbers] if self._bounds.integer else numbers


def overlap(starts: Shape, shape: Shape, limits: Shape) -> View:
    """The part of a window that lies in an array of the shape `limits`. It may be empty."""
    lows = [min(max(start, 0), limit) for start, limit in zip(starts, limits)]
    highs = [min(max(start + length, 0), limit) for start, length, limit in zip(starts, shape, limits)]
    return View.window(tuple(lows), tuple([high - low for low, high in zip(lows, highs)]))


def _fits(value: float, dtype: np.dtype[Any]) -> bool:
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return value % 1 == 0 and low <= value <= high
