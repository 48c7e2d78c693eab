"""torchvision's random warps. Positions here are edges: the image's corner is (0, 0)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, check_choice, shown
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.image import moves
from tfdata.image.base import GeometricAugmentation, fill_values
from tfdata.image.warps import Filling
from tfdata.kernels.warp import Warp
from tfdata.operators.parameters import Bounds, Flag, Parameter, Scalar, around, check_numbers, scalar
from tfdata.operators.trace import Trace

WARP_INTERPOLATIONS = ("nearest", "linear", "bilinear")
"""The last two are the same."""
_STEEPEST_SHEAR = 89.0


def project(trace: Trace, matrix: Sequence[float], interpolation: str, fill: tuple[float, ...]) -> None:
    """Warp within the image's size. `matrix`, of 6 or 8 numbers, leads from the result to the source."""
    a, b, c, d, e, f, *depth = matrix
    height, width = trace.shape[-3:-1]
    outside = fill_values(fill, trace)
    if not depth and (a, b, d, e, c % 1, f % 1) == (1, 0, 0, 1, 0, 0):
        if c or f:
            moves.crop(trace, int(f), int(c), height, width, outside)
        return
    # The primitive counts from the centre of the first pixel.
    c, f = c + (a + b) / 2, f + (d + e) / 2
    if depth:
        g, h = depth
        i = 1 + (g + h) / 2
        numbers = a - g / 2, b - h / 2, c - i / 2, d - g / 2, e - h / 2, f - i / 2, g, h, i
        warp = Warp("perspective", numbers, height, width, interpolation != "nearest", outside)
    else:
        warp = Warp(
            "affine", (a, b, c - 0.5, d, e, f - 0.5), height, width, interpolation != "nearest", outside
        )
    moves.warp(trace, warp)


def about(centre: Sequence[float], linear: Sequence[float], right: float = 0, down: float = 0) -> list[float]:
    """The matrix for `project` that applies `linear` about `centre`, and then shifts the picture."""
    (x, y), (a, b, d, e) = centre, linear
    return [a, b, x - a * (x + right) - b * (y + down), d, e, y - d * (x + right) - e * (y + down)]


@dataclass(frozen=True)
class _Projection(GeometricAugmentation):
    """List it after `Filling` among the bases: stored hashes have `interpolation` before `fill`."""

    interpolation: str = field(default="nearest", kw_only=True)

    def check(self) -> None:
        check_choice("interpolation", self.interpolation, WARP_INTERPOLATIONS)


@tagged("RandomAffine")
@dataclass(frozen=True)
class RandomAffine(Filling, _Projection):
    """Shears, turns and scales the picture about `center`, which is (x, y) or else the middle, and shifts it.

    - `degrees`: clockwise, unlike `Rotate`. One number d stands for the range from -d to d.
    - `translate`: the largest shift across and down, as fractions of the width and the height.
    - `scale`: a factor, or a range of them.
    - `shear`: degrees along x, as for `degrees`; or four numbers, of which the last two are the range along
      y.

    `fill` is the level (0 to 255, or one for each channel) where there is no source.
    """

    degrees: Scalar = 0
    translate: tuple[float, float] | None = None
    scale: Scalar | None = None
    shear: Scalar | tuple[float, float, float, float] | None = None
    center: tuple[float, float] | None = field(default=None, kw_only=True)

    _amounts: ClassVar[tuple[Parameter, ...]]

    def check(self) -> None:
        super().check()
        for name in ("translate", "center"):
            if (given := getattr(self, name)) is not None and len(check_numbers(name, given)) != 2:
                raise UsageError(f"{name} must be two numbers, for x and y, not {shown(given)}")
        shifts = [around("translate", each, 0) for each in self.translate or (0, 0)]
        shear: Any = 0 if self.shear is None else self.shear
        is_twofold = isinstance(shear, tuple) and len(shear) == 4
        shears = (shear[:2], shear[2:]) if is_twofold else (around("shear", shear, 0), 0)
        amounts = (
            Parameter("degrees", around("degrees", self.degrees or 0, 0), Bounds()),
            *(Parameter("translate", each, Bounds(-1, 1)) for each in shifts),
            Parameter("scale", 1 if self.scale is None else self.scale, Bounds(1e-6)),
            *(Parameter("shear", each, Bounds(-_STEEPEST_SHEAR, _STEEPEST_SHEAR)) for each in shears),
        )
        self.keep("_amounts", amounts)
        self.keep("always_draws", any(each.is_random for each in amounts))

    def lower(self, trace: Trace, random: Random) -> None:
        degrees, right, down, scale, *shears = (each.value(trace.sample, random) for each in self._amounts)
        height, width = trace.shape[-3:-1]
        cos, sin = math.cos(math.radians(degrees)) / scale, math.sin(math.radians(degrees)) / scale
        along_x, along_y = (math.tan(math.radians(each)) for each in shears)
        # Undo the turn, then the shear along y, then that along x.
        d, e = along_y * cos - sin, along_y * sin + cos
        linear = cos + along_x * d, sin + along_x * e, d, e
        centre = self.center or (width / 2, height / 2)
        matrix = about(centre, linear, round(right * width), round(down * height))
        project(trace, matrix, self.interpolation, self._fill)


@tagged("Perspective")
@dataclass(frozen=True)
class Perspective(Filling, _Projection):
    """With probability `p`, which is 0.5 by default, shows the picture as if from another side.

    Each corner moves inwards at random, by up to `distortion_scale` of half the width and of half the height.
    `fill` is the level (0 to 255, or one for each channel) around it.
    """

    distortion_scale: Scalar = scalar(0.5, low=0, high=1)
    interpolation: str = field(default="linear", kw_only=True)
    p: Flag = field(default=0.5, kw_only=True)

    always_draws = True

    def lower(self, trace: Trace, random: Random) -> None:
        (distortion,) = self.draw(trace.sample, random)
        height, width = trace.shape[-3:-1]
        if min(height, width) < 2:
            raise TFDataError(f"an image of {height} × {width} has no four corners to move")
        across, down = int(distortion * (width // 2)), int(distortion * (height // 2))
        corners = [(0, 0), (width - 1, 0), (width - 1, height - 1), (0, height - 1)]
        moved = [(abs(x - random.integer(0, across)), abs(y - random.integer(0, down))) for x, y in corners]
        # Corners that fold the picture over, which takes a scale near 1, leave it as it is.
        if moved != corners and _is_convex(moved):
            project(trace, _homography(moved, corners), self.interpolation, self._fill)


def _is_convex(corners: list[tuple[int, int]]) -> bool:
    turns = zip(corners, corners[1:] + corners[:1], corners[2:] + corners[:2])
    return all((bx - ax) * (cy - by) > (by - ay) * (cx - bx) for (ax, ay), (bx, by), (cx, cy) in turns)


def _homography(points: list[tuple[int, int]], images: list[tuple[int, int]]) -> list[float]:
    """The eight numbers that take each of four points to its image."""
    equations = [
        row
        for (x, y), (u, v) in zip(points, images)
        for row in ((x, y, 1, 0, 0, 0, -u * x, -u * y), (0, 0, 0, x, y, 1, -v * x, -v * y))
    ]
    numbers: list[float] = np.linalg.lstsq(np.array(equations, float), np.ravel(images))[0].tolist()
    return numbers
