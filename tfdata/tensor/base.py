"""What tensor operators share: naming axes, and keeping out of the way of annotations."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from tfdata.core.errors import TFDataError, UsageError, shown
from tfdata.core.sample import Sample
from tfdata.operators.annotations import refuse_followers
from tfdata.operators.base import Operator
from tfdata.operators.parameters import check_numbers
from tfdata.operators.trace import Trace

Axes: TypeAlias = int | tuple[int, ...] | str
"""Axes of one sample: their numbers, negative from the end, or their letters in the entry's layout."""


@dataclass(frozen=True)
class TensorOperator(Operator):
    """An operator on an array, whose axes `lower` sees in the order of its layout."""

    may_take_batches = True

    def open(self, sample: Sample) -> Trace:
        trace = super().open(sample)
        if trace.name != trace.key:
            # A second copy of some boxes would drop the rows of their fields a second time.
            trace.annotation = None
        return trace


def refuse_annotated(trace: Trace) -> None:
    """For an operator that moves elements, where the entry is an image that boxes or masks describe."""
    declarations = (info.annotation for info in trace.sample.info.values())
    if any(each is not None and each.image == trace.name for each in declarations):
        refuse_followers(trace)


def forget_channels(trace: Trace) -> None:
    """Drop what is known of an image's channels one by one, now that they may be others."""
    trace.bgr = False
    if trace.normalization is not None and len(trace.normalization[0]) > 1:
        trace.normalization = None


def check_integers(name: str, values: Any) -> tuple[int, ...]:
    """One whole number or several, as a tuple."""
    numbers = check_numbers(name, values)
    if any(number % 1 for number in numbers):
        raise UsageError(f"{name} must be whole numbers, not {shown(values)}")
    return tuple(map(int, numbers))


def check_axes(axes: Any) -> tuple[int, ...] | str | None:
    """`axes` as numbers or letters, or `None` where there are none."""
    if axes is None or axes in ((), ""):
        return None
    checked = axes if isinstance(axes, str) else check_integers("axes", axes)
    if len(set(checked)) < len(checked):
        raise UsageError(f"axes names an axis twice: {shown(axes)}")
    return checked


def find_axes(axes: tuple[int, ...] | str, trace: Trace) -> tuple[int, ...]:
    """The axes' numbers in this array, from 0."""
    if axes == "T" and trace.layout is None and trace.ragged_axis is not None:
        # Features read back from an Example say which axis is time by leaving its length open.
        return (trace.ragged_axis,)
    if isinstance(axes, str):
        if trace.layout is None or not set(axes) <= set(trace.layout):
            known = "no layout; number them" if trace.layout is None else f"the layout {trace.layout!r}"
            raise TFDataError(f"axes is {axes!r}, but the entry has {known}")
        return tuple(map(trace.layout.index, axes))
    count = len(trace.shape)
    found = tuple([axis % count for axis in axes if -count <= axis < count])
    if len(set(found)) < len(axes):
        raise TFDataError(f"axes {axes} are not distinct axes of the shape {trace.shape}")
    return found
