"""Programs of primitives, and the back ends that run them.

Every primitive takes one array and gives one. It never changes its input. Arithmetic is in float32, and
storing to an integer type rounds halves to even, then saturates. NaN is stored as the type's lowest value.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from tfdata.core.step import BatchRows

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]

UINT8, INT8, UINT16 = np.dtype("uint8"), np.dtype("int8"), np.dtype("uint16")
FLOAT16, FLOAT32 = np.dtype("float16"), np.dtype("float32")

LEVELS: dict[DType, tuple[float, float]] = {
    UINT8: (1.0, 0.0),
    INT8: (1.0, 128.0),
    UINT16: (1 / 257, 0.0),
    FLOAT16: (255.0, 0.0),
    FLOAT32: (255.0, 0.0),
}
"""(gain, bias) such that a pixel's level, from 0 for black to 255 for white, is value * gain + bias."""


class Primitive(Protocol):
    def output(self, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
        """The shape and dtype of the result, given those of the input."""


class Intermediate:
    """An array that programs read, and that is computed only once: `primitives` applied to `source`."""

    __slots__ = ("dtype", "primitives", "shape", "source")

    def __init__(self, source: Any, primitives: list[Any], shape: Shape, dtype: DType) -> None:
        self.source, self.primitives, self.shape, self.dtype = source, primitives, shape, dtype


class Program(NamedTuple):
    """How to compute one entry of one sample: apply `primitives` in turn to `source`."""

    source: Any
    """An array, on the host or the device and with any strides; an `Intermediate`; or bytes to decode."""
    primitives: list[Any]
    shape: Shape
    dtype: DType
    entry: str
    row: int | None
    """The sample's position in its chunk, or `None` if the result cannot be a row of a batch as it is."""


class Backend(Protocol):
    """Runs programs on one device. It is called from many threads at once."""

    place: str
    whole_batches: bool

    def run(self, programs: Sequence[Program], batch: BatchRows | None) -> list[Any]:
        """Each program's result, or the exception that it met. With a `batch`, a result may be a `Row`.

        A result shares no memory with its source, unless the program has no primitives.
        """

    def close(self) -> None: ...


MergeRule: TypeAlias = Callable[[list[Any], Any, Shape], bool]
_Rule = TypeVar("_Rule", bound=MergeRule)
_MERGE_RULES: dict[tuple[type, type], MergeRule] = {}


def merges(earlier: type, later: type) -> Callable[[_Rule], _Rule]:
    """Register `rule(primitives, new, shape)` for a `later` that comes straight after an `earlier`.

    `shape` is that of the array between the two. The rule either edits the list so that it does the work
    of `new` too, and returns true, or leaves it alone.
    """

    def register(rule: _Rule) -> _Rule:
        _MERGE_RULES[earlier, later] = rule
        return rule

    return register


def extend(primitives: list[Any], new: Any, shape: Shape) -> None:
    """Add `new` to `primitives`, whose result has `shape`, merging it with the last where a rule allows."""
    rule = _MERGE_RULES.get((type(primitives[-1]), type(new))) if primitives else None
    if rule is None or not rule(primitives, new, shape):
        primitives.append(new)
