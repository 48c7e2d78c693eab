"""Cropping and flipping volumes."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from tfdata.core.errors import TFDataError, UsageError, check_choice, shown
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import Sample
from tfdata.kernels.arrays import View
from tfdata.kernels.program import Shape
from tfdata.operators.base import Augmentation
from tfdata.operators.parameters import FLAG, Entry, Flag, effect
from tfdata.operators.trace import Trace
from tfdata.tensor.base import TensorOperator, check_integers, refuse_annotated
from tfdata.tensor.slices import overlap

Region: TypeAlias = tuple[int, int, int, int, int, int] | Entry


@dataclass(frozen=True)
class _VoxelOperator(TensorOperator):
    may_take_batches = False  # No argument names an axis, so the batch's would pass for the depth.

    def assumed_layout(self, value: Any) -> str | None:
        return "N" + _guess_layout(value.shape[1:]) if getattr(value, "ndim", 0) == 5 else None


@tagged("SliceVoxel")
@dataclass(frozen=True)
class SliceVoxel(_VoxelOperator):
    """The part of the region `roi` that lies in a volume, whose layout is "DHWC", "CDHW" or "DHW".

    `roi` is six whole numbers, or an `Entry` of them. `format` is "xyzwhd", or "ltfrbb" (left, top, front,
    right, bottom, back), whose far ends are included.
    """

    roi: Region
    format: str = "xyzwhd"

    def check(self) -> None:
        _check_region(self.roi, self.format)

    def lower(self, trace: Trace, random: Random) -> None:
        _crop(trace, self.roi, self.format)


@tagged("FlipVoxel")
@dataclass(frozen=True)
class FlipVoxel(_VoxelOperator, Augmentation):
    """Reverses a volume's width, height and depth, with the probabilities `horizontal`, `vertical`, `depth`.

    With none given, `horizontal` is 0.5. With a `roi`, as for `SliceVoxel`, the result is that region alone.
    """

    horizontal: Flag | None = effect(0, 0.5, FLAG)
    vertical: Flag | None = effect(0, 0, FLAG)
    depth: Flag | None = effect(0, 0, FLAG)
    roi: Region | None = None
    format: str = "xyzwhd"

    def check(self) -> None:
        check_choice("format", self.format, _FORMATS)
        if self.roi is not None:
            _check_region(self.roi, self.format)
        if (self.horizontal, self.vertical, self.depth) == (None, None, None) and self.p not in (0, 1):
            raise UsageError(f"p alone would flip half as often as it says; write horizontal={self.p!r}")

    def open(self, sample: Sample) -> Trace:
        # Here and not in `lower`, so that `p` cannot leave some results uncropped.
        trace = super().open(sample)
        refuse_annotated(trace)
        if self.roi is not None:
            _crop(trace, self.roi, self.format)
        return trace

    def lower(self, trace: Trace, random: Random) -> None:
        flips = dict(zip(_xyz_axes(trace), self.draw(trace.sample, random)))
        trace.add(
            View.flipping(trace.shape, tuple([flips.get(axis, False) for axis in range(len(trace.shape))]))
        )


_FORMATS = ("xyzwhd", "ltfrbb")


def _check_region(roi: Any, format: str) -> None:
    check_choice("format", format, _FORMATS)
    if not isinstance(roi, Entry):
        numbers = check_integers("roi", roi)
        if len(numbers) != 6 or min(_lengths(numbers, format)) < 1:
            raise UsageError(f"roi must be six whole numbers, {format}, with a volume; not {shown(roi)}")


def _lengths(roi: tuple[int, ...], format: str) -> tuple[int, ...]:
    return roi[3:] if format == "xyzwhd" else tuple([far - near + 1 for near, far in zip(roi[:3], roi[3:])])


def _crop(trace: Trace, roi: Region, format: str) -> None:
    refuse_annotated(trace)
    numbers = tuple(map(round, roi.numbers(trace.sample, 6) if isinstance(roi, Entry) else roi))
    starts, shape = [0] * len(trace.shape), list(trace.shape)
    for axis, start, length in zip(_xyz_axes(trace), numbers, _lengths(numbers, format)):
        starts[axis], shape[axis] = start, max(length, 0)
    window = overlap(tuple(starts), tuple(shape), trace.shape)
    if 0 in window.shape:
        raise TFDataError(f"the region {numbers}, as {format}, misses the volume of shape {trace.shape}")
    trace.add(window)


def _xyz_axes(trace: Trace) -> tuple[int, ...]:
    # The frames of a sequence serve as its depth.
    layout = (trace.layout or _guess_layout(trace.shape)).replace("F", "D")
    if sorted(layout.replace("C", "")) != ["D", "H", "W"]:
        raise TFDataError(f"the layout is {trace.layout!r}, but a volume's is 'DHWC', 'CDHW' or 'DHW'")
    return tuple(map(layout.index, "WHD"))


def _guess_layout(shape: Shape) -> str:
    """The layout of a volume that declares none. Channels last wins where both would fit."""
    if len(shape) == 3:
        return "DHW"
    if len(shape) == 4:
        for counts in ((1, 3), (2, 4)):
            if shape[-1] in counts or shape[0] in counts:
                return "DHWC" if shape[-1] in counts else "CDHW"
    raise TFDataError(
        f"the shape {shape} is not that of a volume; if it is one, declare its layout, "
        'as in sample.describe(key, layout="CDHW") or operator(array, layout="NCDHW")'
    )
