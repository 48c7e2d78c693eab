"""Chains that other libraries offer as one operator. They run no faster than the chain written out."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from tfdata.core.errors import UsageError, check_choice
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.image import moves
from tfdata.image.base import ImageOperator, Size, check_sides, check_size, size_in
from tfdata.image.conversion import Normalize, Numbers
from tfdata.image.crops import DRIFT, Crop, CropFixed, CropRoi, RandomCrop
from tfdata.image.resizing import Resize
from tfdata.operators.parameters import Entry, Flag, Scalar, flag
from tfdata.operators.trace import Trace


@tagged("CropResize")
@dataclass(frozen=True)
class CropResize(ImageOperator):
    """`RandomCrop`, then `Resize` to `size`."""

    size: Size
    area_fraction: Scalar = (0.08, 0.99)
    aspect: Scalar = (3 / 4, 4 / 3)
    x_fraction: Scalar = DRIFT
    y_fraction: Scalar = DRIFT
    attempts: int = 20
    interpolation: str = "triangular"

    channels = None
    any_dtype = True
    geometry = "moves"
    _size: ClassVar[tuple[int, int]]
    _crop: ClassVar[RandomCrop]

    def check(self) -> None:
        self.keep("_size", check_size("size", self.size))
        check_choice("interpolation", self.interpolation, moves.INTERPOLATIONS)
        window = self.area_fraction, self.aspect, self.x_fraction, self.y_fraction, self.attempts
        self.keep("_crop", self.part(RandomCrop, *window))

    def lower(self, trace: Trace, random: Random) -> None:
        self._crop.lower(trace, random)
        moves.resize(trace, *self._size, self.interpolation)


@tagged("ResizeCropMirror")
@dataclass(frozen=True)
class ResizeCropMirror(ImageOperator):
    """Crops first, then resizes to `size`, then mirrors left to right with probability `mirror`.

    The window is that of `Crop`, or else `roi`, which is (x, y, width, height) in pixels. `size` may be an
    `Entry` that holds each image's own, or a pair with one for the height or the width.
    """

    size: int | tuple[int | Entry, int | Entry] | Entry
    height_fraction: Scalar | None = None
    width_fraction: Scalar | None = None
    x_fraction: Scalar = DRIFT
    y_fraction: Scalar = DRIFT
    _: KW_ONLY
    roi: tuple[int, int, int, int] | Entry | None = None
    mirror: Flag = flag()
    interpolation: str = "triangular"

    channels = None
    any_dtype = True
    geometry = "moves"
    _size: ClassVar[tuple[int | Entry, int | Entry] | Entry]
    _crop: ClassVar[Crop | CropRoi]

    def check(self) -> None:
        self.keep("_size", self.size if isinstance(self.size, Entry) else check_sides("size", self.size))
        check_choice("interpolation", self.interpolation, moves.INTERPOLATIONS)
        window = self.height_fraction, self.width_fraction, self.x_fraction, self.y_fraction
        if self.roi is None:
            self.keep("_crop", self.part(Crop, *window))
        elif window == (None, None, DRIFT, DRIFT):
            self.keep("_crop", self.part(CropRoi, self.roi))
        else:
            raise UsageError(
                "roi leaves no use for height_fraction, width_fraction, x_fraction or y_fraction"
            )

    def lower(self, trace: Trace, random: Random) -> None:
        self._crop.lower(trace, random)
        moves.resize(trace, *size_in(trace.sample, self._size), self.interpolation)
        moves.flip(trace, self.draw(trace.sample, random)[0], False)


@tagged("CropMirrorNormalize")
@dataclass(frozen=True)
class CropMirrorNormalize(ImageOperator):
    """`CropFixed` if there is a `size`, a left-right flip with probability `mirror`, then `Normalize`."""

    size: Size | None = None
    mean: float | Numbers | Entry = 0.0
    std: float | Numbers | Entry = 1.0
    _: KW_ONLY
    x_fraction: Scalar = 0.5
    y_fraction: Scalar = 0.5
    fill: float | Numbers | None = None
    mirror: Flag = flag()
    layout: str | None = None
    dtype: Any = "float32"

    channels = None
    geometry = "moves"
    _crop: ClassVar[CropFixed | None]
    _normalize: ClassVar[Normalize]

    def check(self) -> None:
        place = self.x_fraction, self.y_fraction
        if self.size is None and (*place, self.fill) != (0.5, 0.5, None):
            raise UsageError("x_fraction, y_fraction and fill need a size to crop to")
        self.keep(
            "_crop", None if self.size is None else self.part(CropFixed, self.size, *place, fill=self.fill)
        )
        self.keep("_normalize", self.part(Normalize, self.mean, self.std, self.layout, self.dtype))

    def lower(self, trace: Trace, random: Random) -> None:
        if self._crop is not None:
            self._crop.lower(trace, random)
        moves.flip(trace, self.draw(trace.sample, random)[0], False)
        self._normalize.lower(trace, random)


@tagged("ResizeMirrorNormalize")
@dataclass(frozen=True)
class ResizeMirrorNormalize(Resize):
    """`Resize`, then a left-right flip with probability `mirror`, then `Normalize`."""

    mean: float | Numbers | Entry = 0.0
    std: float | Numbers | Entry = 1.0
    _: KW_ONLY
    mirror: Flag = flag()
    layout: str | None = None
    dtype: Any = "float32"

    any_dtype = False
    geometry = "moves"
    _normalize: ClassVar[Normalize]

    def check(self) -> None:
        super().check()
        self.keep("_normalize", self.part(Normalize, self.mean, self.std, self.layout, self.dtype))

    def lower(self, trace: Trace, random: Random) -> None:
        *sides, mirror = self.draw(trace.sample, random)
        self.resize(trace, *sides)
        moves.flip(trace, mirror, False)
        self._normalize.lower(trace, random)
