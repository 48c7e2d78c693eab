"""What image operators share: layouts, dtypes and checks of sizes."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, check_count, listed, shown
from tfdata.core.sample import Sample
from tfdata.kernels.program import LEVELS, DType
from tfdata.kernels.requirements import check_has_levels
from tfdata.operators.base import Augmentation, Operator
from tfdata.operators.parameters import Entry
from tfdata.operators.trace import Trace, as_array

Size: TypeAlias = int | tuple[int, int]
"""(height, width), or one number for both."""

CHANNELS_LAST = {"HW": "HWC", "HWC": "HWC", "CHW": "HWC", "FHW": "FHWC", "FHWC": "FHWC", "FCHW": "FHWC"}
_PILLOW_CONVERSIONS = {"1": "L"} | dict.fromkeys(("P", "PA", "CMYK", "YCbCr", "HSV", "LAB", "RGBX"), "RGB")
UNIT_RANGE = ((255.0,), (0.0,))
"""The `normalization` of floats that are known to go from 0 to 1."""
MAX_PIXELS = 2**28
"""The most pixels that a result may have, and by default a file: 16,384 × 16,384."""


@dataclass(frozen=True)
class ImageOperator(Operator):
    """An operator on an image or a sequence of frames, which `lower` sees with the channels last."""

    channels: ClassVar[tuple[int, ...] | None] = (1, 2, 3, 4)
    """The numbers of channels that it takes, or `None` for any."""
    any_dtype: ClassVar[bool] = False
    """Whether it also takes dtypes that have no levels, such as the int32 of a label map."""

    def open(self, sample: Sample) -> Trace:
        return self.opened(picture_trace(sample, self.key, self._target))

    def opened(self, trace: Trace) -> Trace:
        """`trace` with its channels last, if it is an image that this takes."""
        if trace.held != "HWC":
            hold_channels_last(trace)
        if self.channels is not None and trace.shape[-1] not in self.channels:
            wanted = "1 to 4" if len(self.channels) == 4 else " or ".join(map(str, self.channels))
            advice = f"; the layout was taken to be {trace.layout}" * (trace.shape[-1] > 4)
            raise TFDataError(f"expected {wanted} channels, found {trace.shape[-1]}{advice}")
        if not self.any_dtype:
            check_has_levels(trace.dtype)
        if 0 in trace.shape:
            raise TFDataError(f"the image is empty: its shape is {trace.shape}")
        return trace

    def take_in(self, sample: Sample, key: str) -> None:
        super().take_in(sample, key)
        if _is_pillows(pixels := sample.get(key)):
            pixels = sample[key] = _colours_of(pixels)
        is_undeclared = sample.info_of(key).normalization is None
        # A black picture says nothing of its range.
        if (
            isinstance(pixels, np.ndarray)
            and pixels.dtype.kind == "f"
            and pixels.size
            and is_undeclared
            and 0 <= pixels.min() < pixels.max() <= 1
        ):
            sample.describe(key, normalization=UNIT_RANGE)

    def assumed_layout(self, value: Any) -> str | None:
        return "N" + guess_layout(value.shape[1:]) if getattr(value, "ndim", 0) in (4, 5) else None


@dataclass(frozen=True)
class ImageAugmentation(ImageOperator, Augmentation):
    """An image operator that is applied with probability `p`."""


@dataclass(frozen=True)
class GeometricAugmentation(ImageAugmentation):
    """An augmentation that moves pixels by `moves`, so that boxes, masks and keypoints follow."""

    channels: ClassVar[tuple[int, ...] | None] = None
    any_dtype = True
    geometry = "moves"


def picture_trace(sample: Sample, key: str, out: str) -> Trace:
    """As `Trace.of`, and for Pillow's images too."""
    if type(value := sample[key]) is Trace or not _is_pillows(value):
        return Trace.of(sample, key, out)
    trace = Trace(sample, out, _colours_of(value), sample.info_of(key))
    trace.key = key
    return trace


def size_of(sample: Sample, name: str) -> tuple[int, int] | None:
    """The height and width of the entry `name`, if that is a decoded image."""
    image: Any = sample.get(name)
    shape = (image.height, image.width) if _is_pillows(image) else getattr(image, "shape", ())
    if len(shape) < 2:
        return None
    layout = (image.held if type(image) is Trace else sample.info_of(name).layout) or guess_layout(shape)
    return shape[layout.index("H")], shape[layout.index("W")]


def _is_pillows(value: Any) -> bool:
    return hasattr(value, "getbands")


def _colours_of(picture: Any) -> Any:
    """NumPy alone would give a palette's indices, or the values of another colour space."""
    mode = _PILLOW_CONVERSIONS.get(picture.mode)
    return as_array(picture if mode is None else picture.convert(mode), "image")


def hold_channels_last(trace: Trace) -> None:
    if trace.layout is None:
        trace.set_layout(guess_layout(trace.shape))
    if trace.layout not in CHANNELS_LAST:
        raise TFDataError(f"the layout is {trace.layout!r}, but an image's is one of {listed(CHANNELS_LAST)}")
    trace.hold(CHANNELS_LAST[trace.layout])


@lru_cache(maxsize=256)
def guess_layout(shape: tuple[int, ...]) -> str:
    """The layout of an array that declares none. Channels last wins where both would fit."""
    if len(shape) == 2:
        return "HW"
    if len(shape) in (3, 4):
        for layout, channels in (("HWC", shape[-1]), ("CHW", shape[-3])):
            if channels in (1, 3):
                return "F" * (len(shape) - 3) + layout
        if shape[-1] <= 4:
            return "F" * (len(shape) - 3) + "HWC"
    raise TFDataError(
        f"the shape {shape} is not that of an image of up to 4 channels; declare its layout, "
        'as in sample.describe(key, layout="HWC") or operator(array, layout="NHW")'
    )


def check_size(name: str, size: Any) -> tuple[int, int]:
    pair = size if isinstance(size, tuple | list) else (size, size)
    if len(pair) != 2:
        raise UsageError(f"{name} must be one number or (height, width), not {shown(size)}")
    height, width = (check_count(name, length) for length in pair)
    return height, width


def check_sides(name: str, size: Any) -> tuple[int | Entry, int | Entry]:
    """A size of which either side may be an `Entry`."""
    pair = size if isinstance(size, tuple | list) else (size, size)
    checked = check_size(name, [1 if isinstance(side, Entry) else side for side in pair])
    height, width = (side if isinstance(side, Entry) else length for side, length in zip(pair, checked))
    return height, width


def size_in(sample: Sample, size: tuple[int | Entry, int | Entry] | Entry) -> tuple[int, int]:
    """The height and width for this sample."""
    if isinstance(size, Entry):
        lengths = _lengths_in(sample, size, 2)
        return lengths[0], lengths[-1]
    height, width = (_lengths_in(sample, side, 1)[0] if isinstance(side, Entry) else side for side in size)
    return height, width


def _lengths_in(sample: Sample, entry: Entry, most: int) -> list[int]:
    numbers = entry.numbers(sample)
    if not 1 <= len(numbers) <= most or any(number < 1 or number % 1 for number in numbers):
        wanted = "one whole number" + " or two" * (most == 2)
        reason = f"as a size it must be {wanted} above 0, not {shown(sample[entry.name])}"
        raise TFDataError(reason, field=entry.name)
    return [int(number) for number in numbers]


def check_result_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise TFDataError(
            f"the result would be {height:,} × {width:,}, over the limit of {MAX_PIXELS:,} pixels"
        )


def check_dtype(dtype: Any, allowed: Any = LEVELS) -> DType:
    try:
        if dtype is not None and np.dtype(dtype) in allowed:
            found: DType = np.dtype(dtype)
            return found
    except TypeError:
        pass
    raise UsageError(f"dtype must be one of {listed(map(str, allowed))}, not {shown(dtype)}")


def fill_values(fill: tuple[float, ...], trace: Trace) -> tuple[float, ...]:
    """The values that stand in this image for the levels `fill`, which go from 0 to 255."""
    if len(fill) not in (1, trace.shape[-1]):
        raise TFDataError(f"fill has {len(fill)} values, but the image has {trace.shape[-1]} channels")
    return _stored(fill, trace.normalization or LEVELS.get(trace.dtype, (1.0, 0.0)), trace.dtype)


@lru_cache(maxsize=256)
def _stored(levels: tuple[float, ...], units: tuple[Any, Any], dtype: DType) -> tuple[float, ...]:
    gains, biases = units
    values = np.subtract(levels, biases) / gains
    if dtype.kind in "iu":
        values = np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return tuple(values.tolist())
