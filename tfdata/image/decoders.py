"""From bytes to pixels."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, check_choice, check_count
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import Sample
from tfdata.image import moves
from tfdata.image.base import MAX_PIXELS, Size, check_dtype, check_sides, check_size
from tfdata.image.windows import Range, check_range, inception_window, nearest
from tfdata.kernels.arrays import View
from tfdata.kernels.decode import DecodeImage, Mode, upright_view
from tfdata.kernels.headers import Encoded, ImageHeader, read_header
from tfdata.kernels.program import UINT8, UINT16, DType
from tfdata.kernels.resample import Axis, Resample
from tfdata.operators.annotations import compare_annotations, rename_image
from tfdata.operators.base import Decoder
from tfdata.operators.parameters import Entry
from tfdata.operators.trace import Trace, encoded_bytes

_SCANNED_SIZES = ("largest", "commonest")


def checked_header(data: Encoded, max_pixels: int = MAX_PIXELS) -> ImageHeader:
    header = read_header(data)
    if header.height * header.width > max_pixels:
        raise TFDataError(
            f"the header claims {header.height:,} × {header.width:,} pixels, over max_pixels={max_pixels:,}"
        )
    return header


@dataclass(frozen=True)
class _ImageDecoder(Decoder):
    def open(self, sample: Sample) -> Trace:
        trace = super().open(sample)
        if self.key != self._target:
            rename_image(sample, self.key, self._target)
        return trace


@tagged("Decode")
@dataclass(frozen=True)
class Decode(_ImageDecoder):
    """Decodes JPEG, PNG, WebP, BMP, TIFF, GIF or PPM, told apart by content. Alpha is dropped.

    The result is an array of (height, width, channels), or with its channels first.

    - `mode`: "RGB" or "BGR" give 3 channels. "GRAY" gives the luma, and "INDEX" a mask's palette indices or
      stored values, in 1 channel.
    - `layout`: "HWC" or "CHW". `dtype`: "uint8", or "uint16" to keep a 16-bit file's depth.
    - `exif`: whether to turn the image upright.
    - `max_size`: a (height, width) box. A larger image shrinks to the most eighths of its size that fit,
      which a JPEG decoder does quickly. "largest" and "commonest" take the box from a scan of the dataset's
      headers.
    - `enlarge`: whether a smaller image grows towards that box, up to twice its size.
    - `max_pixels`: a file that claims more is refused before any memory is set aside.
    """

    mode: Mode = "RGB"
    layout: str = field(default="HWC", kw_only=True)
    dtype: Any = field(default="uint8", kw_only=True)
    exif: bool = field(default=True, kw_only=True)
    max_size: Size | str | None = field(default=None, kw_only=True)
    enlarge: bool = field(default=False, kw_only=True)
    max_pixels: int = field(default=MAX_PIXELS, kw_only=True)

    _dtype: ClassVar[DType]
    _box: ClassVar[tuple[int, int] | None]

    def check(self) -> None:
        check_choice("mode", self.mode, ("RGB", "BGR", "GRAY", "INDEX"))
        check_choice("layout", self.layout, ("HWC", "CHW"))
        check_choice("exif", self.exif, (True, False))
        check_choice("enlarge", self.enlarge, (True, False))
        check_count("max_pixels", self.max_pixels)
        self.keep("_dtype", check_dtype(self.dtype, (UINT8, UINT16)))
        if isinstance(self.max_size, str):
            check_choice("max_size, if not a size,", self.max_size, _SCANNED_SIZES)
        elif self.enlarge and self.max_size is None:
            raise UsageError("enlarge needs a max_size to grow towards")
        has_box = self.max_size is not None and not self.needs_scan
        self.keep("_box", check_size("max_size", self.max_size) if has_box else None)
        if self.max_size is not None and self.geometry == "stays":
            self.keep("geometry", "scales")

    @property
    def needs_scan(self) -> bool:
        return isinstance(self.max_size, str)

    def after_scan(self, samples: Iterable[Mapping[str, Any]]) -> Self:
        """This decoder, with the box that the headers of `samples` give."""
        heights: Counter[int] = Counter()
        widths: Counter[int] = Counter()
        for sample in samples:
            try:
                height, width = self._size(
                    checked_header(encoded_bytes(sample[self.key], self.key), self.max_pixels)
                )
            except (TFDataError, KeyError):
                # The run itself will meet this record, and report it under its own policy.
                continue
            heights[height] += 1
            widths[width] += 1
        if self.max_size == "largest":
            return replace(self, max_size=(max(heights, default=1), max(widths, default=1)))
        height, width = (max(seen, key=lambda n: (seen[n], n), default=1) for seen in (heights, widths))
        return replace(self, max_size=(height, width))

    def _size(self, header: ImageHeader) -> tuple[int, int]:
        return header.upright_size if self.exif else (header.height, header.width)

    def lower(self, trace: Trace, random: Random) -> None:
        header = checked_header(trace.source, self.max_pixels)
        size = self._size(header)
        compare_annotations(trace.sample, trace.name, size)
        eighths = 8 if self.max_size is None else self._eighths(*size)
        if eighths < 8 and header.jpeg and self.mode != "INDEX" and not self.is_crop:
            self._decode(trace, header, eighths)
            rows, columns = (Axis.fitting(old, new, False) for old, new in zip(size, trace.shape))
            moves.follow(trace, size, Resample(rows, columns, "tent"))
        else:
            self._decode(trace, header, 8)
            self.crop(trace, random)
            size = trace.shape[0], trace.shape[1]
        if self.max_size is not None:
            moves.resize(trace, *self._fitted(*size), "nearest" if self.mode == "INDEX" else "triangular")

    is_crop: ClassVar[bool] = False

    def crop(self, trace: Trace, random: Random) -> None:
        pass

    def _decode(self, trace: Trace, header: ImageHeader, eighths: int) -> None:
        height, width = -(-header.height * eighths // 8), -(-header.width * eighths // 8)
        trace.add(DecodeImage(header, self.mode, self._dtype, eighths, 0, 0, height, width))
        trace.layout, trace.held, trace.bgr = self.layout, "HWC", self.mode == "BGR"
        if header.orientation > 1 and self.exif:
            trace.add(upright_view(trace.shape, header.orientation))

    def _eighths(self, height: int, width: int) -> int:
        if self._box is None:
            raise UsageError(f"max_size={self.max_size!r} needs a Pipeline, or a call of after_scan(samples)")
        return max(1, min(16 if self.enlarge else 8, 8 * self._box[0] // height, 8 * self._box[1] // width))

    def _fitted(self, height: int, width: int) -> tuple[int, int]:
        eighths = self._eighths(height, width)
        assert self._box is not None
        scale = min(eighths / 8, self._box[0] / height, self._box[1] / width)
        if scale == eighths / 8:
            return -(-height * eighths // 8), -(-width * eighths // 8)
        return max(1, nearest(height * scale)), max(1, nearest(width * scale))


@tagged("DecodeRandomCrop")
@dataclass(frozen=True, kw_only=True)
class DecodeRandomCrop(Decode):
    """Decodes a random window, which is not resized.

    Its share of the area is drawn from `area_fraction`, and its width / height from `aspect`, up to
    `attempts` times until it fits. `window_fraction` names an entry with (x, y, width, height), as fractions
    of the image, to use instead. The other options are those of `Decode`.
    """

    area_fraction: float | Range = (0.08, 1.0)
    aspect: float | Range = (0.8, 1.25)
    attempts: int = 10
    window_fraction: Entry | None = None

    is_crop = True
    geometry = "moves"
    _ranges: ClassVar[tuple[Range, Range]]

    def check(self) -> None:
        super().check()
        check_count("attempts", self.attempts)
        self.keep(
            "_ranges",
            (check_range("area_fraction", self.area_fraction, 1), check_range("aspect", self.aspect)),
        )
        if not isinstance(self.window_fraction, Entry | None):
            raise UsageError(f'window_fraction must be an Entry("name"), not {self.window_fraction!r}')

    @property
    def is_random(self) -> bool:
        return self.window_fraction is None

    def crop(self, trace: Trace, random: Random) -> None:
        height, width, _ = trace.shape
        if self.window_fraction is None:
            moves.crop(trace, *inception_window(height, width, *self._ranges, self.attempts, random))
            return
        x, y, w, h = self.window_fraction.numbers(trace.sample, 4)
        moves.crop_overlap(
            trace, nearest(y * height), nearest(x * width), nearest(h * height), nearest(w * width)
        )


@tagged("DecodeSlice")
@dataclass(frozen=True, kw_only=True)
class DecodeSlice(DecodeRandomCrop):
    """`DecodeRandomCrop` with a wider `aspect` and more `attempts`."""

    aspect: float | Range = (3 / 4, 4 / 3)
    attempts: int = 100


@tagged("DecodeRaw")
@dataclass(frozen=True)
class DecodeRaw(_ImageDecoder):
    """Takes the bytes as little-endian pixels of `size` and `channels`, stored in `layout`.

    Each of the height, width and channels may be an `Entry`. The number of bytes must fit exactly.
    """

    size: int | tuple[int | Entry, int | Entry]
    channels: int | Entry = 3
    layout: str = "HWC"
    dtype: Any = "uint8"

    _lengths: ClassVar[tuple[Any, ...]]
    _dtype: ClassVar[DType]

    def check(self) -> None:
        check_choice("layout", self.layout, ("HWC", "CHW"))
        self.keep("_dtype", check_dtype(self.dtype))
        size = check_sides("size", self.size)
        if not isinstance(self.channels, Entry):
            check_count("channels", self.channels)
        self.keep("_lengths", (*size, self.channels))

    def lower(self, trace: Trace, random: Random) -> None:
        sample = trace.sample
        h, w, c = (int(n.numbers(sample, 1)[0]) if isinstance(n, Entry) else n for n in self._lengths)
        if min(h, w, c) < 1 or len(trace.source) != h * w * c * self._dtype.itemsize:
            raise TFDataError(
                f"{h} × {w} × {c} of {self._dtype} is {h * w * c * self._dtype.itemsize:,} bytes, "
                f"but there are {len(trace.source):,}"
            )
        pixels = np.frombuffer(trace.source, self._dtype).reshape(
            (h, w, c) if self.layout == "HWC" else (c, h, w)
        )
        trace = Trace(sample, trace.name, pixels)
        trace.set_layout(self.layout)
        trace.add(View.window((0, 0, 0), trace.shape))
        compare_annotations(sample, trace.name, (h, w))
