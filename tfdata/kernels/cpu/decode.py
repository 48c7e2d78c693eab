"""Decoding: JPEG by libjpeg-turbo, 16-bit colour by OpenCV, and the rest by Pillow."""

from contextlib import suppress
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError
from tfdata.core.notes import note
from tfdata.kernels.cpu.arrays import view
from tfdata.kernels.cpu.backend import evaluate
from tfdata.kernels.decode import DecodeImage, upright_view
from tfdata.kernels.headers import (
    END_OF_JPEG,
    Encoded,
    JpegFrame,
    has_deep_colour,
    jpeg_segments,
    open_with_pillow,
)
from tfdata.kernels.program import UINT16
from tfdata.kernels.resample import Axis, Resample

Array = NDArray[Any]

_BEYOND_THE_LAST_ROW = "extraneous bytes before marker 0xd9"
_CONTEXT_ROWS = 4
"""Chroma is interpolated from the rows below, so a few more than the window's must be decoded."""
_WORTH_ITS_TABLES = 8000
"""The bytes from which the decoder of windows makes up for the time that it takes to set up."""
_JFIF, _ADOBE, _COMMENT = 0xE0, 0xEE, 0xFE


def decode_image(primitive: DecodeImage, source: Encoded, out: Array | None) -> Array:
    header, mode, dtype, _, top, left, height, width = primitive
    pixels = _decode_jpeg(primitive, header.jpeg, source) if header.jpeg else _decode_other(primitive, source)
    if pixels.shape[:2] != (height, width):
        pixels = pixels[top : top + height, left : left + width]
    if pixels.shape[:2] != (height, width):
        raise TFDataError(f"the {header.format} is not of the size that its header gives")
    if pixels.dtype == dtype:
        return pixels
    if dtype == UINT16:
        return pixels.astype(np.uint16) * np.uint16(1 if mode == "INDEX" else 257)
    if mode == "INDEX" and pixels.max() > 255:
        raise TFDataError(f'the indices reach {pixels.max()}; decode them with dtype="uint16"')
    return (pixels if mode == "INDEX" else (pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)


def _decode_jpeg(primitive: DecodeImage, frame: JpegFrame, data: Encoded) -> Array:
    if primitive.mode == "INDEX" and frame.components != 1:
        raise TFDataError("a colour JPEG has no palette indices")
    if frame.precision != 8:
        raise TFDataError(f"only JPEGs of 8 bits can be decoded, and this has {frame.precision}")
    if len(data) >= _WORTH_ITS_TABLES and frame.single_scan and primitive.eighths == 8:
        from tfdata.kernels.cpu.jpeg import DECODER, decode_window

        if not DECODER.is_ready():
            # libjpeg reads further, so only where it finds no fault are the two sure to agree.
            with suppress(ValueError):
                return _decode_strictly(primitive, frame, data, stop_early=False, forgives=False)
            DECODER.wait()
        if (window := decode_window(primitive, data)) is not None:
            return window
    try:
        return _decode_strictly(primitive, frame, data, stop_early=frame.ends_properly)
    except ValueError:
        pass
    # The decoder reports only its first complaint, so a harmless one must be removed to hear of the next.
    try:
        return _decode_strictly(primitive, frame, _tidied(data, frame), stop_early=False)
    except ValueError as error:
        if "subsampling" in str(error):
            return _decode_odd_sampling(primitive, data)
        raise TFDataError(f"the JPEG is damaged or cut short: {error}") from error


def _decode_strictly(
    primitive: DecodeImage, frame: JpegFrame, data: Encoded, stop_early: bool, forgives: bool = True
) -> Array:
    header, mode, _, eighths, top, _, height, _ = primitive
    colours = "CMYK" if frame.components == 4 else "GRAY" if mode == "INDEX" else mode
    rows, columns = -(-header.height * eighths // 8), -(-header.width * eighths // 8)
    size = {"min_height": rows, "min_width": columns} if eighths < 8 else {}
    needed = top + height + _CONTEXT_ROWS
    if stop_early and needed < rows and not size and frame.single_scan and not frame.restarts:
        # With a lower height in its header, the decoder stops there and takes the rest for stray bytes.
        data, rows = bytearray(data), needed
        data[frame.height_offset : frame.height_offset + 2] = rows.to_bytes(2, "big")
    pixels = np.empty((rows, columns, {"GRAY": 1, "CMYK": 4}.get(colours, 3)), np.uint8)
    try:
        simplejpeg.decode_jpeg(data, colours, buffer=pixels, **size)
    except ValueError as error:
        if not forgives or _BEYOND_THE_LAST_ROW not in str(error):
            raise
        # In a single scan, this complaint comes after the last row is written.
        if not frame.single_scan:
            simplejpeg.decode_jpeg(data, colours, buffer=pixels, strict=False, **size)
    return _from_inks(pixels, mode) if colours == "CMYK" else pixels


def _decode_odd_sampling(primitive: DecodeImage, data: Encoded) -> Array:
    """simplejpeg takes only the sampling factors that have a name, and Pillow any."""
    pixels = _decode_other(primitive, data)
    if primitive.eighths == 8:
        return pixels
    rows, columns = (Axis.fitting(n, -(-n * primitive.eighths // 8), True) for n in pixels.shape[:2])
    shrunk: Array = evaluate(pixels, [Resample(rows, columns, "tent")])
    return shrunk


def _from_inks(inks: Array, mode: str) -> Array:
    """JPEGs store CMYK inverted, so a colour is its channel times the last one."""
    import cv2

    *colours, black = cv2.split(inks)
    rgb = cv2.merge([cv2.multiply(colour, black, scale=1 / 255) for colour in colours])
    conversion = cv2.COLOR_RGB2GRAY if mode == "GRAY" else cv2.COLOR_RGB2BGR
    return np.atleast_3d(rgb if mode == "RGB" else cv2.cvtColor(rgb, conversion))


def _tidied(data: Encoded, frame: JpegFrame) -> bytes:
    """The JPEG without the flaws that cost no pixels: stray bytes, bad metadata and a missing end marker."""
    pieces = [b"\xff\xd8"]
    for marker, start, end in jpeg_segments(data):
        segment = bytes(data[start:end])
        if marker == _JFIF and segment[4:9] == b"JFIF\0":
            pieces.append(segment[:9] + b"\x01\x01" + segment[11:])
        elif marker == _ADOBE or not _JFIF <= marker <= _COMMENT:
            pieces.append(segment)
    if not frame.single_scan:
        return b"".join([*pieces, data[end:]])
    # Some cameras leave zeros where a sequential scan should say that it holds all 64 coefficients.
    return b"".join([*pieces[:-1], pieces[-1][:-3], b"\x00\x3f\x00", data[end:], END_OF_JPEG])


def loaded_by_pillow(data: Encoded, kind: str) -> Any:
    image = open_with_pillow(data, kind)
    try:
        image.load()
    except MemoryError:
        raise
    except Exception as error:
        raise TFDataError(f"the {kind} is damaged or cut short: {error}") from error
    return image


def _decode_other(primitive: DecodeImage, data: Encoded) -> Array:
    header, mode = primitive.header, primitive.mode
    if mode != "INDEX" and has_deep_colour(data, header.format):
        pixels = _decode_deep_colour(data, header.format, mode)
    else:
        with loaded_by_pillow(data, header.format) as image:
            pixels = np.atleast_3d(_pillow_pixels(image, header.format, mode))
            note(
                "images with several frames, of which only the first was decoded",
                getattr(image, "is_animated", 0),
            )
    if header.format == "TIFF" and header.orientation > 1:
        # Both libraries turn a TIFF upright unasked. 6 and 8 undo each other, and the rest themselves.
        undoing = {6: 8, 8: 6}.get(header.orientation, header.orientation)
        pixels = view(upright_view(pixels.shape, undoing), pixels, None)
    if pixels.shape[2] == 1 and mode in ("RGB", "BGR"):
        return np.repeat(pixels, 3, axis=2)
    return pixels[..., ::-1] if mode == "BGR" else pixels


def _pillow_pixels(image: Any, kind: str, mode: str) -> Array:
    """RGB, or one channel; uint8 or uint16."""
    if image.mode.startswith("I;16") or (image.mode == "I" and (kind == "PPM" or mode == "INDEX")):
        values = np.asarray(image)
        if values.min() < 0 or values.max() > 65535:
            raise TFDataError(f"the values go from {values.min()} to {values.max()}, beyond uint16")
        return values.astype(np.uint16)
    if image.mode in ("I", "F"):
        raise TFDataError(f"this {kind} holds signed or 32-bit numbers, which have no black and white")
    if mode == "INDEX":
        if image.mode not in ("1", "L", "P", "LA", "PA"):
            raise TFDataError(f'this {kind} is {image.mode} and has no palette indices; use mode="RGB"')
        return np.asarray(image.getchannel(0)).astype(np.uint8)
    image.info.pop("transparency", None)
    wanted = "L" if mode == "GRAY" else "RGB"
    return np.asarray(image if image.mode == wanted else image.convert(wanted))


def _decode_deep_colour(data: Encoded, kind: str, mode: str) -> Array:
    """Pillow would keep only the high byte."""
    import cv2

    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None or pixels.dtype != UINT16:
        raise TFDataError(f"the {kind} is damaged or cut short")
    return np.atleast_3d(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY if mode == "GRAY" else cv2.COLOR_BGR2RGB))
