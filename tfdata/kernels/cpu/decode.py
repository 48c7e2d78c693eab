"""Decoding: JPEG by libjpeg-turbo, and the other formats by Pillow."""

from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError
from tfdata.kernels.decode import DecodeImage
from tfdata.kernels.headers import Encoded, JpegFrame, open_with_pillow
from tfdata.kernels.program import UINT16

Array = NDArray[Any]

_BEYOND_THE_LAST_ROW = "extraneous bytes before marker 0xd9"
_HARMLESS = (_BEYOND_THE_LAST_ROW, "unknown JFIF revision", "Invalid SOS parameters", "bad ICC marker")
_CONTEXT_ROWS = 4
"""Chroma is interpolated from the rows below, so a few more than the window's must be decoded."""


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
    header, mode, _, eighths, top, _, height, _ = primitive
    if mode == "INDEX" and frame.components != 1:
        raise TFDataError("a colour JPEG has no palette indices")
    colours = "GRAY" if mode == "INDEX" else mode
    rows, columns = -(-header.height * eighths // 8), -(-header.width * eighths // 8)
    size = {"min_height": rows, "min_width": columns} if eighths < 8 else {}
    needed = top + height + _CONTEXT_ROWS
    if needed < rows and not size and frame.single_scan and frame.ends_properly and not frame.restarts:
        # With a lower height in its header, the decoder stops there and takes the rest for stray bytes.
        data, rows = bytearray(data), needed
        data[frame.height_offset : frame.height_offset + 2] = rows.to_bytes(2, "big")
    pixels = np.empty((rows, columns, 1 if colours == "GRAY" else 3), np.uint8)
    try:
        try:
            simplejpeg.decode_jpeg(data, colours, buffer=pixels, **size)
        except ValueError as error:
            # Only the first warning is reported, and this one comes after the last row is written.
            if _BEYOND_THE_LAST_ROW not in str(error) or not frame.single_scan or frame.restarts:
                return _decode_odd_jpeg(primitive, frame, data, error)
    except OSError as error:
        raise TFDataError(f"the JPEG is damaged or cut short: {error}") from error
    return pixels


def _decode_odd_jpeg(primitive: DecodeImage, frame: JpegFrame, data: Encoded, error: ValueError) -> Array:
    raise TFDataError(f"the JPEG is damaged or cut short: {error}") from error


def _decode_other(primitive: DecodeImage, data: Encoded) -> Array:
    with open_with_pillow(data, primitive.header.format) as image:
        pixels = np.asarray(image.convert("L" if primitive.mode == "GRAY" else "RGB"))
    return pixels.reshape(*pixels.shape[:2], -1)
