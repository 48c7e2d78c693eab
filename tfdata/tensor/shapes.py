"""Copying and rearranging elements."""

import copy
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, shown
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import EntryInfo, Sample
from tfdata.kernels import arrays
from tfdata.operators.base import Operator
from tfdata.operators.trace import Trace
from tfdata.tensor.base import (
    Axes,
    TensorOperator,
    check_axes,
    check_integers,
    find_axes,
    forget_channels,
    refuse_annotated,
)


@tagged("Copy")
@dataclass(frozen=True)
class Copy(TensorOperator):
    """An independent copy of the entry, which need not be an array. Name it with `out`."""

    def apply(self, sample: Sample, random: Random) -> None:
        value, info = sample[self.key], sample.info_of(self.key)
        dtype = getattr(value, "dtype", None)
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            super().apply(sample, random)
            return
        sample[self._target] = bytes(value) if isinstance(value, memoryview) else copy.deepcopy(value)
        sample.set_info(self._target, EntryInfo(field=info.field, ragged_axis=info.ragged_axis))

    def lower(self, trace: Trace, random: Random) -> None:
        trace.add(arrays.View.window((0,) * len(trace.shape), trace.shape))


@tagged("Nop")
@dataclass(frozen=True)
class Nop(Operator):
    """Changes nothing. With `out`, the same value gets a second name."""

    starts_step = True

    @property
    def has_kernel(self) -> bool:  # type: ignore[override]
        # A second name needs the finished value, so it cannot sit inside a fused step.
        return self._target != self.key

    def apply(self, sample: Sample, random: Random) -> None:
        if self._target != self.key:
            sample[self._target] = sample[self.key]
            sample.set_info(self._target, sample.info_of(self.key))
            sample.describe(self._target, annotation=None)


@tagged("Transpose")
@dataclass(frozen=True)
class Transpose(TensorOperator):
    """Puts the axes in the order `axes`, such as (2, 0, 1) or "CHW". By default it reverses them."""

    axes: Axes | None = None

    _axes: ClassVar[tuple[int, ...] | str | None]

    def check(self) -> None:
        self.keep("_axes", check_axes(self.axes))

    def lower(self, trace: Trace, random: Random) -> None:
        count, old = len(trace.shape), trace.layout
        axes = tuple(range(count))[::-1] if self._axes is None else find_axes(self._axes, trace)
        if len(axes) != count:
            raise TFDataError(f"axes {self.axes!r} must name every axis of the shape {trace.shape}")
        layout = old and "".join([old[axis] for axis in axes])
        if old is None or layout is None or layout.replace("C", "") != old.replace("C", ""):
            refuse_annotated(trace)
        trace.add(arrays.View.transposing(trace.shape, axes))
        trace.set_layout(layout)
        if trace.ragged_axis is not None:
            trace.ragged_axis = axes.index(trace.ragged_axis % count)


@tagged("Reshape")
@dataclass(frozen=True)
class Reshape(TensorOperator):
    """The same elements, in row-major order, in `shape`. One length may be -1, for whatever is left.

    `layout` names the new axes, a letter each.
    """

    shape: int | tuple[int, ...]
    layout: str | None = None

    _shape: ClassVar[tuple[int, ...]]

    def check(self) -> None:
        shape = () if self.shape == () else check_integers("shape", self.shape)
        if min(shape, default=0) < -1 or shape.count(-1) > 1 or (-1 in shape and 0 in shape):
            raise UsageError(f"shape must be lengths, of which one may be -1, not {shown(self.shape)}")
        layout = self.layout
        if layout is not None and not (
            isinstance(layout, str) and len(set(layout)) == len(layout) == len(shape)
        ):
            raise UsageError(
                f"layout must be a letter for each of the {len(shape)} axes, not {shown(layout)}"
            )
        self.keep("_shape", shape)

    def lower(self, trace: Trace, random: Random) -> None:
        refuse_annotated(trace)
        size, given = math.prod(trace.shape), self._shape
        shape = tuple([size // -math.prod(given) if length < 0 else length for length in given])
        if math.prod(shape) != size:
            raise TFDataError(f"the {size:,} elements of the shape {trace.shape} do not fill {given}")
        if dict(zip(trace.layout or "", trace.shape)).get("C") != dict(zip(self.layout or "", shape)).get(
            "C"
        ):
            forget_channels(trace)
        trace.add(arrays.Reshape(shape))
        trace.set_layout(self.layout)
        trace.ragged_axis = given.index(-1) if trace.ragged_axis is not None and -1 in given else None


@tagged("SequenceRearrange")
@dataclass(frozen=True)
class SequenceRearrange(TensorOperator):
    """Frame i of the result is frame `new_order[i]`. Frames may repeat or be left out.

    The frames are the axis F of the entry's layout, or the first axis if it has no layout.
    """

    new_order: tuple[int, ...]

    _order: ClassVar[tuple[int, ...]]

    def check(self) -> None:
        self.keep("_order", check_integers("new_order", self.new_order))
        if min(self._order) < 0:
            raise UsageError(f"new_order must count frames from 0, not {shown(self.new_order)}")

    def lower(self, trace: Trace, random: Random) -> None:
        axis = (trace.layout or "F").find("F")
        if axis < 0 or not trace.shape:
            raise TFDataError(f"expected a sequence of frames, found {trace.layout or 'one number'}")
        if max(self._order) >= trace.shape[axis]:
            raise TFDataError(
                f"new_order asks for frame {max(self._order)}, but there are {trace.shape[axis]}"
            )
        refuse_annotated(trace)
        trace.add(arrays.Take(self._order, axis))
        if trace.ragged_axis == axis:
            trace.ragged_axis = None
