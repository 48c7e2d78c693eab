"""Adding a border."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tfdata.core.errors import UsageError, check_choice, check_count, shown
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.image import moves
from tfdata.image.base import GeometricAugmentation, check_result_size, fill_values
from tfdata.kernels.arrays import Take
from tfdata.operators.annotations import Move, move_followers
from tfdata.operators.parameters import check_numbers
from tfdata.operators.trace import Trace


@tagged("Pad")
@dataclass(frozen=True)
class Pad(GeometricAugmentation):
    """Adds `padding` pixels: one number, (left and right, top and bottom), or (left, top, right, bottom).

    By `padding_mode` they have the level `fill` ("constant"), repeat the last pixel ("edge"), or mirror the
    picture about its last pixel ("reflect") or about its edge ("symmetric"). Masks get the same kind of
    border. To pad up to a size, use `CenterCrop` or `CropFixed` with a `fill`.
    """

    padding: int | tuple[int, ...]
    fill: float | tuple[float, ...] = 0
    padding_mode: str = "constant"

    _sides: ClassVar[tuple[int, ...]]
    _fill: ClassVar[tuple[float, ...]]

    def check(self) -> None:
        sides = self.padding if isinstance(self.padding, tuple) else (self.padding,)
        if len(sides) not in (1, 2, 4):
            raise UsageError(f"padding must be one, two or four numbers, not {shown(self.padding)}")
        self.keep("_sides", tuple([check_count("padding", side, 0) for side in sides]) * (4 // len(sides)))
        self.keep("_fill", check_numbers("fill", self.fill))
        check_choice("padding_mode", self.padding_mode, ("constant", "edge", "reflect", "symmetric"))
        if any(self._fill) and self.padding_mode != "constant":
            raise UsageError(f"padding_mode={self.padding_mode!r} has no use for a fill")

    def lower(self, trace: Trace, random: Random) -> None:
        (left, top, right, bottom), old = self._sides, (trace.shape[-3], trace.shape[-2])
        new = top + old[0] + bottom, left + old[1] + right
        check_result_size(*new)
        if self.padding_mode == "constant":
            moves.crop(trace, -top, -left, *new, fill_values(self._fill, trace))
            return
        borders = [
            Take(tuple(np.pad(range(length), sides, self.padding_mode).tolist()), axis)  # type: ignore[call-overload]
            for axis, length, sides in zip((-3, -2), old, ((top, bottom), (left, right)))
        ]
        for indices, axis in borders:
            trace.add(Take(indices, len(trace.shape) + axis))
        move_followers(trace, old, lambda: Move(old, new, (1, 0, left, 0, 1, top), borders))
