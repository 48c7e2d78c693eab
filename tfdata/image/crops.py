"""Flips and crops."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError, UsageError, check_choice, check_count, shown
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.image import moves
from tfdata.image.annotations import Boxes
from tfdata.image.base import (
    ImageAugmentation,
    ImageOperator,
    Size,
    check_result_size,
    check_size,
    fill_values,
)
from tfdata.image.windows import Range, check_range, inception_window, rounded_down
from tfdata.operators.annotations import compare_annotations, followers
from tfdata.operators.parameters import FLAG, Entry, Flag, Scalar, check_number, check_numbers, effect, scalar
from tfdata.operators.trace import Trace

DRIFT = (0.01, 0.99)
_SSD_ROUNDS = 1000


@tagged("Flip")
@dataclass(frozen=True)
class Flip(ImageAugmentation):
    """Mirrors left to right with probability `horizontal`, and top to bottom with probability `vertical`.

    With neither given, `horizontal` is 0.5.
    """

    horizontal: Flag | None = effect(0, 0.5, FLAG)
    vertical: Flag | None = effect(0, 0, FLAG)

    reuses_program = True
    channels = None
    any_dtype = True
    geometry = "moves"

    def check(self) -> None:
        if self.horizontal is None and self.vertical is None and self.p not in (0, 1):
            raise UsageError(f"p alone would flip half as often as it says; write horizontal={self.p!r}")

    def lower(self, trace: Trace, random: Random) -> None:
        moves.flip(trace, *self.draw(trace.sample, random))


@tagged("CropRoi")
@dataclass(frozen=True)
class CropRoi(ImageOperator):
    """The part of the region `roi` that lies in the image. It is four whole numbers, or an `Entry` of them.

    `format` is "xywh", or "ltrb", whose right column and bottom row are included.
    """

    roi: tuple[int, int, int, int] | Entry
    format: str = "xywh"

    channels = None
    any_dtype = True
    geometry = "moves"

    def check(self) -> None:
        check_choice("format", self.format, ("xywh", "ltrb"))
        if not isinstance(self.roi, Entry):
            roi = check_numbers("roi", self.roi)
            if len(roi) != 4 or any(number % 1 for number in roi) or min(self._window(*roi)[2:]) < 1:
                raise UsageError(
                    f"roi must be four whole numbers, {self.format}, with an area; not {shown(self.roi)}"
                )

    def _window(self, x: float, y: float, third: float, fourth: float) -> tuple[int, int, int, int]:
        width, height = (third, fourth) if self.format == "xywh" else (third - x + 1, fourth - y + 1)
        return round(y), round(x), round(height), round(width)

    def lower(self, trace: Trace, random: Random) -> None:
        roi = self.roi.numbers(trace.sample, 4) if isinstance(self.roi, Entry) else self.roi
        moves.crop_overlap(trace, *self._window(*roi))


@tagged("Crop")
@dataclass(frozen=True)
class Crop(ImageAugmentation):
    """Keeps a fraction of the height and of the width. With neither given, each is from 0.55 to 0.95.

    `x_fraction` and `y_fraction` place the window, from 0 (left, top) to 1 (right, bottom).
    """

    height_fraction: Scalar | None = effect(1, (0.55, 0.95), low=0, high=1)
    width_fraction: Scalar | None = effect(1, (0.55, 0.95), low=0, high=1)
    x_fraction: Scalar = scalar(DRIFT, low=0, high=1)
    y_fraction: Scalar = scalar(DRIFT, low=0, high=1)

    channels = None
    any_dtype = True
    geometry = "moves"

    def lower(self, trace: Trace, random: Random) -> None:
        tall, wide, x, y = self.draw(trace.sample, random)
        height, width = trace.shape[-3:-1]
        _crop_by_drift(trace, rounded_down(tall * height) or 1, rounded_down(wide * width) or 1, x, y)


@tagged("CropFixed")
@dataclass(frozen=True)
class CropFixed(ImageOperator):
    """A window of `size`, placed by `x_fraction` and `y_fraction` of the free space, or at pixel `x`, `y`.

    By default it is centred. A window that leaves the image is an error, unless `fill` gives the level (0 to
    255, or one for each channel) to pad with.
    """

    size: Size
    x_fraction: Scalar | None = scalar(None, low=0, high=1)
    y_fraction: Scalar | None = scalar(None, low=0, high=1)
    _: KW_ONLY
    x: Scalar | None = scalar(None, integer=True)
    y: Scalar | None = scalar(None, integer=True)
    fill: float | tuple[float, ...] | None = None

    channels = None
    any_dtype = True
    geometry = "moves"
    _size: ClassVar[tuple[int, int]]
    _fill: ClassVar[tuple[float, ...] | None]

    def check(self) -> None:
        self.keep("_size", check_size("size", self.size))
        self.keep("_fill", None if self.fill is None else check_numbers("fill", self.fill))
        for axis in "xy":
            if getattr(self, axis) is not None and getattr(self, f"{axis}_fraction") is not None:
                raise UsageError(f"give {axis} or {axis}_fraction, not both")

    def lower(self, trace: Trace, random: Random) -> None:
        x_fraction, y_fraction, left, top = self.draw(trace.sample, random)
        (height, width), (rows, columns) = self._size, trace.shape[-3:-1]
        if left is None:
            left = round((0.5 if x_fraction is None else x_fraction) * (columns - width))
        if top is None:
            top = round((0.5 if y_fraction is None else y_fraction) * (rows - height))
        if 0 <= top <= rows - height and 0 <= left <= columns - width:
            moves.crop(trace, top, left, height, width)
        elif self._fill is None:
            raise TFDataError(
                f"a window of {height} × {width} at x={left}, y={top} leaves the {rows} × {columns} image; "
                "resize it first, or pass fill=0 to pad"
            )
        else:
            check_result_size(height, width)
            moves.crop(trace, top, left, height, width, fill_values(self._fill, trace))


@tagged("CenterCrop")
@dataclass(frozen=True)
class CenterCrop(ImageOperator):
    """The middle `size` of the image. A smaller one is an error, unless `fill` gives a level to pad with."""

    size: Size
    _: KW_ONLY
    fill: float | tuple[float, ...] | None = None

    channels = None
    any_dtype = True
    geometry = "moves"
    _crop: ClassVar[CropFixed]

    def check(self) -> None:
        self.keep("_crop", self.part(CropFixed, self.size, fill=self.fill))

    def lower(self, trace: Trace, random: Random) -> None:
        self._crop.lower(trace, random)


@tagged("RandomCrop")
@dataclass(frozen=True)
class RandomCrop(ImageAugmentation):
    """A window with `area_fraction` of the area and a width / height of `aspect`, placed as in `Crop`.

    Both are drawn up to `attempts` times, until it fits. Failing that, it is the largest centred window
    whose shape is within those that were asked for.
    """

    area_fraction: Scalar = scalar((0.08, 0.99), low=0, high=1)
    aspect: Scalar = scalar((3 / 4, 4 / 3), low=1e-6)
    x_fraction: Scalar = scalar(DRIFT, low=0, high=1)
    y_fraction: Scalar = scalar(DRIFT, low=0, high=1)
    attempts: int = 20

    channels = None
    any_dtype = True
    geometry = "moves"

    def check(self) -> None:
        check_count("attempts", self.attempts)

    def lower(self, trace: Trace, random: Random) -> None:
        rows, columns = trace.shape[-3:-1]
        aspects = list(self.aspect) if isinstance(self.aspect, tuple) else []
        for _ in range(self.attempts):
            area, aspect, x, y = self.draw(trace.sample, random)
            width, height = (
                rounded_down(math.sqrt(area * rows * columns * ratio)) or 1 for ratio in (aspect, 1 / aspect)
            )
            if width <= columns and height <= rows:
                _crop_by_drift(trace, height, width, x, y)
                return
            aspects.append(aspect)
        height, width = (
            min(rows, rounded_down(columns / min(aspects))),
            min(columns, rounded_down(rows * max(aspects))),
        )
        _crop_by_drift(trace, height or 1, width or 1, 0.5, 0.5)


@tagged("RandomResizedCrop")
@dataclass(frozen=True)
class RandomResizedCrop(ImageOperator):
    """A random window, resized to `size`: the usual augmentation for classification.

    Its share of the area is drawn from `area_fraction`, and its width / height from `aspect` (evenly in the
    logarithm), up to `attempts` times until it fits.
    """

    size: Size
    area_fraction: float | Range = (0.08, 1.0)
    aspect: float | Range = (3 / 4, 4 / 3)
    attempts: int = 10
    interpolation: str = "triangular"

    always_draws = True
    geometry = "moves"
    channels = None
    any_dtype = True
    _size: ClassVar[tuple[int, int]]
    _ranges: ClassVar[tuple[Range, Range]]

    def check(self) -> None:
        self.keep("_size", check_size("size", self.size))
        self.keep(
            "_ranges",
            (check_range("area_fraction", self.area_fraction, 1), check_range("aspect", self.aspect)),
        )
        check_count("attempts", self.attempts)
        check_choice("interpolation", self.interpolation, moves.INTERPOLATIONS)

    def lower(self, trace: Trace, random: Random) -> None:
        shape = trace.shape
        moves.crop(trace, *inception_window(shape[-3], shape[-2], *self._ranges, self.attempts, random))
        moves.resize(trace, *self._size, self.interpolation)


@tagged("SsdRandomCrop")
@dataclass(frozen=True)
class SsdRandomCrop(ImageAugmentation):
    """The crop of the SSD detector, for an image with `Boxes`.

    It chooses one of `thresholds`, where `None` means no crop, and a window whose sides are `side_fraction`
    of the image's and whose relative width / height is within `aspect`. The window stands if it holds the
    centre of a box, and its IoU with every box (any box, if `all_boxes` is false) reaches the threshold;
    otherwise it chooses again. Boxes whose centres lie outside are dropped. An image with no boxes is left
    whole.
    """

    thresholds: tuple[float | None, ...] = (None, 0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
    side_fraction: float | Range = (0.3, 1.0)
    aspect: float | Range = (0.5, 2.0)
    attempts: int = 20
    all_boxes: bool = True

    always_draws = True
    geometry = "moves"
    channels = None
    any_dtype = True
    _ranges: ClassVar[tuple[Range, Range]]

    def check(self) -> None:
        if not isinstance(self.thresholds, tuple) or not self.thresholds:
            raise UsageError(f"thresholds must be a list of numbers and None, not {shown(self.thresholds)}")
        for threshold in self.thresholds:
            check_number("thresholds", 0 if threshold is None else threshold, 0, 1)
        self.keep(
            "_ranges",
            (check_range("side_fraction", self.side_fraction, 1), check_range("aspect", self.aspect)),
        )
        check_count("attempts", self.attempts)
        check_choice("all_boxes", self.all_boxes, (True, False))

    def lower(self, trace: Trace, random: Random) -> None:
        sample, size = trace.sample, (trace.shape[-3], trace.shape[-2])
        declared = [(name, each) for name, each in followers(trace) if isinstance(each, Boxes)]
        if not declared:
            raise UsageError("there are no boxes to crop around; put image.Boxes(...) before this operator")
        compare_annotations(sample, trace.key, size)
        corners = [boxes.corners(sample[name], size) for name, boxes in declared]
        window = self._choose(np.concatenate(corners), size, random)
        if window is None:
            return
        for (name, boxes), each in zip(declared, corners):
            boxes.keep_rows(sample, name, _centres_inside(each, window))
        (left, top), (right, bottom) = window.tolist()
        moves.crop(trace, top, left, bottom - top, right - left)

    def _choose(self, corners: NDArray[Any], size: tuple[int, int], random: Random) -> NDArray[Any] | None:
        (sides, (narrowest, widest)), areas = self._ranges, (corners[:, 1] - corners[:, 0]).prod(axis=1)
        for _ in range(_SSD_ROUNDS if len(corners) else 0):
            threshold = random.choice(self.thresholds)
            if threshold is None:
                break
            for _ in range(self.attempts):
                w, h = random.uniform(*sides), random.uniform(*sides)
                if narrowest <= w / h <= widest:
                    break
            else:
                continue
            left, top = int(random.uniform(0, 1 - w) * size[1]), int(random.uniform(0, 1 - h) * size[0])
            width, height = int(w * size[1]) or 1, int(h * size[0]) or 1
            window = np.array([[left, top], [left + width, top + height]])
            shared = np.diff(np.clip(corners, window[0], window[1]), axis=1).prod(axis=(1, 2))
            overlaps = shared / (areas + width * height - shared)
            if (overlaps.min() if self.all_boxes else overlaps.max()) >= threshold and _centres_inside(
                corners, window
            ).any():
                return window
        return None


def _centres_inside(corners: NDArray[Any], window: NDArray[Any]) -> NDArray[np.bool_]:
    centres = corners.mean(axis=1)
    inside: NDArray[np.bool_] = ((centres >= window[0]) & (centres <= window[1])).all(axis=1)
    return inside


def _crop_by_drift(trace: Trace, height: int, width: int, x: float, y: float) -> None:
    rows, columns = trace.shape[-3:-1]
    moves.crop(trace, rounded_down(y * (rows - height)), rounded_down(x * (columns - width)), height, width)
