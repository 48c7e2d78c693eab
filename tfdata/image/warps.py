"""Warps: affine maps, rotations and lens distortions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tfdata.core.errors import UsageError, check_choice, shown
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.image import moves
from tfdata.image.base import GeometricAugmentation, Size, check_size, fill_values
from tfdata.kernels.warp import Warp
from tfdata.operators.parameters import Bounds, Entry, Parameter, Scalar, check_numbers, effect
from tfdata.operators.trace import Trace

_SCALE, _SHEAR, _SHIFT = (0.65, 1.35), (-0.35, 0.35), (-10, 10)
_USUAL_MATRIX = (_SCALE, _SHEAR, _SHIFT, _SHEAR, _SCALE, _SHIFT)
_QUARTER_TURNS = ((1, 0), (0, 1), (-1, 0), (0, -1))


@dataclass(frozen=True)
class Filling(GeometricAugmentation):
    """An operator that puts the level `fill` where the result has no source."""

    fill: float | tuple[float, ...] = field(default=0, kw_only=True)

    _fill: ClassVar[tuple[float, ...]]

    def check(self) -> None:
        super().check()
        self.keep("_fill", check_numbers("fill", self.fill))


@dataclass(frozen=True)
class _Warp(Filling):
    def warp(self, trace: Trace, mapping: Any, parameters: Sequence[float], linear: bool, size: Any) -> None:
        fill = fill_values(self._fill, trace)
        moves.warp(trace, Warp(mapping, tuple(map(float, parameters)), size[0], size[1], linear, fill))


@dataclass(frozen=True)
class _Affine(_Warp):
    size: Size | None = field(default=None, kw_only=True)
    interpolation: str = field(default="linear", kw_only=True)

    _size: ClassVar[tuple[int, int] | None]

    def check(self) -> None:
        super().check()
        self.keep("_size", None if self.size is None else check_size("size", self.size))
        check_choice("interpolation", self.interpolation, ("linear", "nearest"))

    def centre(self, length: int) -> float:
        raise NotImplementedError

    def warp_about_centres(self, trace: Trace, matrix: Sequence[float]) -> None:
        a, b, c, d, e, f = matrix
        source = trace.shape[-3:-1]
        size = self._size or source
        y, x, source_y, source_x = map(self.centre, (*size, *source))
        parameters = a, b, c + source_x - a * x - b * y, d, e, f + source_y - d * x - e * y
        self.warp(trace, "affine", parameters, self.interpolation == "linear", size)


@tagged("WarpAffine")
@dataclass(frozen=True)
class WarpAffine(_Affine):
    """An affine warp. `matrix` is (a, b, c, d, e, f) or its two rows, and maps the result to the source.

    The pixel that lies (u, v) from the result's centre shows what lay (au + bv + c, du + ev + f) from the
    source's, so a positive c moves the picture left. A centre is (width // 2, height // 2). Each number may
    be a range, or the whole an `Entry`. With no matrix, a and e are from 0.65 to 1.35, b and d from -0.35 to
    0.35, and c and f from -10 to 10.

    `size` is that of the result, `interpolation` is "linear" or "nearest", and `fill` is the level (0 to 255,
    or one for each channel) where there is no source.
    """

    matrix: Sequence[Scalar] | Sequence[Sequence[Scalar]] | Entry | None = None

    _numbers: ClassVar[tuple[Parameter, ...]]

    def check(self) -> None:
        super().check()
        matrix: Any = _USUAL_MATRIX if self.matrix is None else self.matrix
        if isinstance(matrix, Entry):
            self.keep("_numbers", ())
            return
        if isinstance(matrix, tuple) and all(isinstance(row, tuple) and len(row) == 3 for row in matrix):
            matrix = sum(matrix, ())
        if not isinstance(matrix, tuple) or len(matrix) != 6 or None in matrix:
            raise UsageError(f"matrix must be six numbers, or two rows of three; not {shown(self.matrix)}")
        self.keep("_numbers", tuple(Parameter("matrix", number, Bounds()) for number in matrix))
        self.keep("_has_random_part", any(number.is_random for number in self._numbers))

    def centre(self, length: int) -> float:
        return length // 2

    def lower(self, trace: Trace, random: Random) -> None:
        if isinstance(self.matrix, Entry):
            self.warp_about_centres(trace, self.matrix.numbers(trace.sample, 6))
        else:
            self.warp_about_centres(trace, [number.value(trace.sample, random) for number in self._numbers])


@tagged("Rotate")
@dataclass(frozen=True)
class Rotate(_Affine):
    """Turns the picture anticlockwise about its middle by `angle` degrees: by default, from 0 to 180.

    The result keeps the image's size unless `size` is given. `interpolation` is "linear" or "nearest", and
    `fill` is the level (0 to 255, or one for each channel) of the corners.
    """

    angle: Scalar | None = effect(0, (0, 180))

    def centre(self, length: int) -> float:
        return (length - 1) / 2

    def lower(self, trace: Trace, random: Random) -> None:
        (angle,) = self.draw(trace.sample, random)
        turns, rest = divmod(angle, 90)
        radians = math.radians(angle)
        cos, sin = (math.cos(radians), math.sin(radians)) if rest else _QUARTER_TURNS[int(turns) % 4]
        self.warp_about_centres(trace, (cos, -sin, 0, sin, cos, 0))


@tagged("FishEye")
@dataclass(frozen=True)
class FishEye(_Warp):
    """Bulges the picture into an ellipse, with `fill` around it. Masks follow; boxes and keypoints cannot."""

    def lower(self, trace: Trace, random: Random) -> None:
        self.warp(trace, "fish_eye", (), False, trace.shape[-3:-1])


@tagged("LensCorrection")
@dataclass(frozen=True)
class LensCorrection(_Warp):
    """Straightens barrel distortion by `strength`. A `zoom` above 1 makes the picture smaller.

    With neither given, they are from 0.05 to 3 and from 1 to 1.3. Masks follow; boxes and keypoints cannot.
    """

    strength: Scalar | None = effect(0, (0.05, 3), low=0)
    zoom: Scalar | None = effect(1, (1, 1.3), low=1e-6)

    def lower(self, trace: Trace, random: Random) -> None:
        self.warp(trace, "lens", self.draw(trace.sample, random), True, trace.shape[-3:-1])
