"""From pixels to bytes."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError, UsageError, as_error, check_choice, check_count
from tfdata.core.fields import FeatureType, Field
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import KEY, EntryInfo, Sample, copy_of
from tfdata.image import moves
from tfdata.image.base import ImageOperator
from tfdata.image.conversion import Convert
from tfdata.image.decoders import Decode, checked_header
from tfdata.image.resizing import Resize
from tfdata.image.windows import nearest
from tfdata.kernels.cpu.backend import evaluate
from tfdata.kernels.headers import ORIENTATION_TAG, Encoded, ImageHeader, has_deep_colour, image_format
from tfdata.kernels.program import UINT8, UINT16
from tfdata.operators.trace import Trace, evaluate_traces

DEFAULT_QUALITY = 90
_LONGEST_SIDES = {"JPEG": 65_500, "PNG": 1_000_000, "WEBP": 16_383}
_LOSSLESS_WEBP = 101
"""OpenCV takes a quality above 100 for lossless."""
_CONVERSIONS = {dtype: Convert(dtype) for dtype in (UINT8, UINT16)}
# In the encoder's own order: OpenCV would swap the channels on its thread pool, which competes with ours.
_JPEG_DECODERS = {False: Decode("BGR", exif=False), True: Decode("GRAY", exif=False)}


@tagged("Encode")
@dataclass(frozen=True)
class Encode(ImageOperator):
    """Encodes an image as "jpeg", "png" or "webp" bytes, and a sequence as a list of them.

    `quality` goes from 1 to 100 and is 90 by default. PNG has none, and nor has WebP with `lossless`.
    `subsampling` is that of a JPEG's colour: "420", "422" or "444". Pixels are first converted to uint8,
    which undoes `Normalize`; only PNG keeps uint16.
    """

    format: str = "jpeg"
    quality: int | None = None
    lossless: bool = field(default=False, kw_only=True)
    subsampling: str = field(default="420", kw_only=True)

    host_only = True
    channels = (1, 3, 4)

    @property
    def _kind(self) -> str:
        return self.format.upper().replace("JPG", "JPEG")

    def check(self) -> None:
        check_choice("format", str(self.format).lower(), ("jpeg", "jpg", "png", "webp"))
        check_choice("lossless", self.lossless, (False,) if self._kind == "JPEG" else (False, True))
        check_choice("subsampling", self.subsampling, ("420", "422", "444"))
        _check_quality(self.quality)
        if self.quality is not None and (self.lossless or self._kind == "PNG"):
            raise UsageError("a lossless format has no quality")

    def lower(self, trace: Trace, random: Random) -> None:
        kind = self._kind
        if trace.annotation is not None and kind != "PNG" and not self.lossless:
            raise UsageError('a lossy format would change the values of a mask; use format="png"')
        _CONVERSIONS[UINT16 if kind == "PNG" and trace.dtype == UINT16 else UINT8].lower(trace, random)
        trace.hold("FHWC"[-len(trace.shape) :])
        pixels = evaluate(trace.source, trace.primitives)
        quality = _LOSSLESS_WEBP if self.lossless else self.quality
        is_sequence = pixels.ndim == 4
        files = [
            _encoded(frame, kind, quality, trace.bgr, self.subsampling)
            for frame in (pixels if is_sequence else [pixels])
        ]
        trace.sample[trace.name] = files if is_sequence else files[0]
        stored = Field(FeatureType.BYTES_LIST if is_sequence else FeatureType.BYTES)
        trace.sample.set_info(trace.name, EntryInfo(stored))


@tagged("Reencode")
@dataclass(frozen=True)
class Reencode:
    """Makes every encoded image in a sample smaller. Each keeps its entry, format and EXIF orientation.

    - `size`: an image whose shorter side is longer shrinks until it is not, keeping its aspect ratio.
    - `quality`: of JPEG and lossy WebP, from 1 to 100. It is 90 for those that only `size` changes.

    An image that neither applies to keeps its bytes. A lossless one with a single channel or at most 256
    colours may be a mask, so its values are never mixed. Declared annotations follow their image, and all
    other entries stay as they are.
    """

    size: int | None = None
    quality: int | None = None

    def __post_init__(self) -> None:
        if self.size is None and self.quality is None:
            raise UsageError("give a size, a quality or both", stage="Reencode")
        if self.size is not None:
            check_count("size", self.size)
        _check_quality(self.quality)

    def transform_sample(self, sample: Mapping[str, Any]) -> Sample:
        result = copy_of(sample)
        for name, value in sample.items():
            try:
                if name != KEY and _is_image(value):
                    self._follow(result, name, checked_header(value))
                    result[name] = self._reencoded(value)
                elif isinstance(value, list) and any(map(_is_image, value)):
                    result[name] = [self._reencoded(each) if _is_image(each) else each for each in value]
            except Exception as error:
                raise as_error(error).at(field=name)  # noqa: B904
        return evaluate_traces(result)

    def _shrunk(self, height: int, width: int) -> tuple[int, int]:
        short = min(height, width)
        side = min(self.size or short, short)
        return nearest(height * side / short), nearest(width * side / short)

    def _follow(self, sample: Sample, name: str, header: ImageHeader) -> None:
        """Move the annotations of the entry `name`, by resizing a stand-in that is never computed."""
        stand_in = Trace(sample, name, np.broadcast_to(np.uint8(0), (*header.upright_size, 1)))
        moves.resize(stand_in, *self._shrunk(*header.upright_size), "nearest")

    def _reencoded(self, data: Encoded) -> Encoded:
        header = checked_header(data)
        size = self._shrunk(header.height, header.width)
        is_lossy = header.format == "JPEG" or (header.format == "WEBP" and _is_lossy_webp(data))
        if size == (header.height, header.width) and not (is_lossy and self.quality):
            return data
        if header.jpeg is None:
            return _reencoded_by_pillow(data, header, size, (self.quality or DEFAULT_QUALITY) * is_lossy)
        pixels = Resize(size)(_JPEG_DECODERS[header.jpeg.components == 1](data), layout="HWC")
        jpeg = _encoded(pixels, "JPEG", self.quality, bgr=True)
        if header.orientation == 1:
            return jpeg
        exif = _exif(header.orientation)
        return jpeg[:2] + b"\xff\xe1" + (len(exif) + 2).to_bytes(2, "big") + exif + jpeg[2:]


def _check_quality(quality: int | None) -> None:
    if quality is not None and check_count("quality", quality) > 100:
        raise UsageError(f"quality must be from 1 to 100, not {quality}")


def _is_image(value: Any) -> bool:
    return isinstance(value, bytes | bytearray | memoryview) and image_format(value) is not None


def _is_lossy_webp(data: Encoded) -> bool:
    position = 12
    while position < len(data) and data[position : position + 4] not in (b"VP8 ", b"VP8L"):
        position += 8 + (int.from_bytes(data[position + 4 : position + 8], "little") + 1) // 2 * 2
    return bool(data[position : position + 4] == b"VP8 ")


def _exif(orientation: int) -> bytes:
    from PIL import Image

    exif = Image.Exif()
    exif[ORIENTATION_TAG] = orientation
    return exif.tobytes()


def _encoded(
    pixels: NDArray[Any], kind: str, quality: int | None, bgr: bool = False, subsampling: str = "420"
) -> bytes:
    """(H, W, C) as a file. Unlike Pillow's, OpenCV's encoders release the GIL."""
    height, width, channels = pixels.shape
    if max(height, width) > _LONGEST_SIDES[kind]:
        raise TFDataError(
            f"a side of a {kind} is at most {_LONGEST_SIDES[kind]:,}, not {max(height, width):,}"
        )
    if kind == "JPEG" and channels == 4:
        raise TFDataError('a JPEG cannot hold a fourth channel; use format="png"')
    import cv2

    if channels > 1 and not bgr:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if channels == 3 else cv2.COLOR_RGBA2BGRA)
    quality, sampling = (
        quality or DEFAULT_QUALITY,
        getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{subsampling}"),
    )
    options = {
        "JPEG": (cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling),
        "PNG": (),
        "WEBP": (cv2.IMWRITE_WEBP_QUALITY, quality),
    }
    done, data = cv2.imencode(f".{kind.lower()}", pixels, options[kind])
    if not done:
        raise TFDataError(f"a {kind} of {height} × {width} could not be written")
    return bytes(data)


def _reencoded_by_pillow(data: Encoded, header: ImageHeader, size: tuple[int, int], quality: int) -> bytes:
    """Pillow carries over palettes, alpha and depth. A `quality` of 0 is lossless."""
    from PIL import Image

    from tfdata.kernels.cpu.decode import loaded_by_pillow

    kind, orientation = header.format, header.orientation
    with loaded_by_pillow(data, kind) as image:
        if getattr(image, "is_animated", False) or has_deep_colour(data, kind):
            raise TFDataError(f"re-encoding would lose this {kind}'s later frames or its 16-bit colour")
        is_mask = not quality and (len(image.getbands()) == 1 or image.getcolors(256) is not None)
        if kind == "TIFF":
            # Pillow has turned it upright.
            size, orientation = size[::-1] if orientation > 4 else size, 1
        image = image.resize(size[::-1], Image.Resampling.NEAREST if is_mask else Image.Resampling.BILINEAR)
    is_plain = orientation == 1 and image.mode in ("L", "RGB") and "transparency" not in image.info
    if is_plain and kind in _LONGEST_SIDES:
        return _encoded(np.atleast_3d(image), kind, quality or _LOSSLESS_WEBP)
    options: dict[str, Any] = {"optimize": False}
    if kind == "WEBP":
        options = {"quality": quality} if quality else {"lossless": True, "exact": True}
    file = io.BytesIO()
    image.save(file, kind, exif=_exif(orientation) if orientation > 1 else b"", **options)
    return file.getvalue()
