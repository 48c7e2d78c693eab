"""Decoding: JPEG by libjpeg-turbo, TIFF in `tiff.py`, 16-bit colour by OpenCV, and the rest by Pillow."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError
from tfdata.core.notes import note
from tfdata.kernels.cpu.backend import evaluate
from tfdata.kernels.cpu.flaws import (
    bare_png,
    check_png_rows,
    decoded_despite_padding,
    has_every_restart,
    tidied_jpeg,
)
from tfdata.kernels.cpu.pillow import loaded
from tfdata.kernels.cpu.tiff import check_pillow_keeps, decode_tiff
from tfdata.kernels.decode import SEVERAL_FRAMES, DecodeImage
from tfdata.kernels.headers import LOSSLESS, Encoded, JpegFrame, has_deep_colour, png_chunks, top_level
from tfdata.kernels.program import UINT8, UINT16
from tfdata.kernels.resample import Axis, Resample

Array = NDArray[Any]

_PADDING = "extraneous bytes before marker"
_BEFORE_THE_END = f"{_PADDING} 0xd9"
_CONTEXT_ROWS = 4
"""Chroma is interpolated from the rows below, so a few more than the window's must be decoded."""
_WORTH_ITS_TABLES = 8000
"""The bytes from which the decoder of windows makes up for the time that it takes to set up."""
_HIERARCHICAL = (0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF)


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
    if frame.marker in _HIERARCHICAL:
        raise TFDataError("hierarchical JPEGs cannot be decoded")
    if frame.components not in (1, 3, 4):
        raise TFDataError(f"this JPEG has {frame.components} components, which make no one picture")
    if len(data) >= _WORTH_ITS_TABLES and frame.single_scan and primitive.eighths == 8:
        from tfdata.kernels.cpu.jpeg import DECODER, decode_window

        if not DECODER.is_ready():
            # libjpeg reads further, so only where it finds no fault are the two sure to agree.
            with suppress(ValueError):
                return _decode_strictly(primitive, frame, data, stop_early=False, forgives=False)
            DECODER.wait()
        if (window := decode_window(primitive, data)) is not None:
            return window
    if frame.marker != LOSSLESS:
        with suppress(ValueError):
            return _decode_strictly(primitive, frame, data, stop_early=frame.ends_properly)
    try:
        # The decoder reports only its first complaint, so a harmless one must be removed to hear of the next.
        return _decode_tidied(primitive, frame, tidied_jpeg(data, frame))
    except ValueError as error:
        raise TFDataError(f"the JPEG is damaged or cut short: {error}") from error


def _decode_tidied(primitive: DecodeImage, frame: JpegFrame, data: bytes) -> Array:
    try:
        if frame.marker != LOSSLESS:
            return _decode_strictly(primitive, frame, data, stop_early=False)
    except ValueError as error:
        if _PADDING in str(error):
            pixels = decoded_despite_padding(data, partial(_decode_leniently, primitive, frame))
            note("JPEGs with stray bytes among their pixels' data, which were taken for padding")
            return pixels
        if "subsampling" not in str(error):
            raise
    return decoded_despite_padding(data, partial(_decode_by_pillow, primitive))


def _decode_strictly(
    primitive: DecodeImage, frame: JpegFrame, data: Encoded, stop_early: bool, forgives: bool = True
) -> Array:
    colours, (rows, columns, channels), size = _request(primitive, frame)
    needed = primitive.top + primitive.height + _CONTEXT_ROWS
    if stop_early and needed < rows and not size and frame.single_scan and not frame.restarts:
        # With a lower height in its header, the decoder stops there and takes the rest for stray bytes.
        data, rows = bytearray(data), needed
        data[frame.height_offset : frame.height_offset + 2] = rows.to_bytes(2, "big")
    pixels = np.empty((rows, columns, channels), np.uint8)
    try:
        simplejpeg.decode_jpeg(data, colours, buffer=pixels, **size)
    except ValueError as error:
        # In a single scan that reaches its last interval, this complaint comes after the last row.
        if not (forgives and frame.single_scan and _BEFORE_THE_END in str(error)):
            raise
        if frame.restarts and not has_every_restart(data, primitive.header, frame):
            raise
    return _from_inks(pixels, primitive.mode) if colours == "CMYK" else pixels


def _decode_leniently(primitive: DecodeImage, frame: JpegFrame, data: Encoded, blank: int) -> Array:
    """What the decoder does not reach keeps the level `blank`."""
    colours, shape, size = _request(primitive, frame)
    pixels = np.full(shape, blank, np.uint8)
    simplejpeg.decode_jpeg(data, colours, buffer=pixels, strict=False, **size)
    return _from_inks(pixels, primitive.mode) if colours == "CMYK" else pixels


def _request(primitive: DecodeImage, frame: JpegFrame) -> tuple[str, tuple[int, int, int], dict[str, Any]]:
    """The colour space to ask simplejpeg for, the shape of its result, and the options that scale it."""
    header, mode, _, eighths = primitive[:4]
    colours = "CMYK" if frame.components == 4 else "GRAY" if mode == "INDEX" else mode
    rows, columns = -(-header.height * eighths // 8), -(-header.width * eighths // 8)
    size = {"min_height": rows, "min_width": columns} if eighths < 8 else {}
    return colours, (rows, columns, {"GRAY": 1, "CMYK": 4}.get(colours, 3)), size


def _decode_by_pillow(primitive: DecodeImage, data: Encoded, blank: int) -> Array:
    """simplejpeg takes only the sampling factors that have a name, and cannot scale a lossless file."""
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


def loaded_by_pillow(data: Encoded, kind: str) -> Any:
    """A Pillow image to save again, with its metadata if Pillow can read that."""
    if kind == "TIFF":
        check_pillow_keeps(data)
    elif kind == "PNG":
        try:
            return loaded(data, kind)
        except TFDataError:
            if any(name == b"fdAT" for name, _, _ in png_chunks(data)):
                raise
        data = bare_png(data)
    return loaded(data, kind)


def _decode_other(primitive: DecodeImage, data: Encoded) -> Array:
    kind, mode = primitive.header.format, primitive.mode
    if kind == "PNG":
        data = bare_png(data)
    if kind == "TIFF":
        pixels = decode_tiff(data, mode == "INDEX")
    elif mode != "INDEX" and has_deep_colour(data, kind):
        pixels = _decode_deep_colour(data, kind)
    else:
        with loaded(data, kind) as image:
            if kind == "PNG":
                check_png_rows(data, image)
            pixels = np.atleast_3d(_pillow_pixels(image, data, kind, mode))
            note(SEVERAL_FRAMES, getattr(image, "is_animated", 0))
    if pixels.dtype not in (UINT8, UINT16):
        if pixels.min() < 0 or pixels.max() > 65535:
            raise TFDataError(f"the values go from {pixels.min()} to {pixels.max()}, beyond uint16")
        pixels = pixels.astype(np.uint16)
    if pixels.shape[2] == 1:
        return np.concatenate([pixels] * 3, axis=2) if mode in ("RGB", "BGR") else pixels
    return _luma(pixels) if mode == "GRAY" else pixels[..., ::-1] if mode == "BGR" else pixels


def _pillow_pixels(image: Any, data: Encoded, kind: str, mode: str) -> Array:
    """RGB, or one channel."""
    is_deep = image.mode.startswith("I")
    if mode == "INDEX":
        if not is_deep and image.mode not in ("1", "L", "P", "LA", "PA"):
            raise TFDataError(f'this {kind} is {image.mode} and has no palette indices; use mode="RGB"')
        values = np.asarray(image if is_deep else image.getchannel(0))
        if image.mode == "1":
            return values.astype(np.uint8)
        # Pillow stretches grey to the range of 8 or 16 bits.
        top, full = top_level(data, kind), 65535 if is_deep else 255
        return values if top is None or top == full else np.rint(values / full * top)
    if is_deep:
        return np.asarray(image)
    image.info.pop("transparency", None)
    wanted = "L" if mode == "GRAY" else "RGB"
    return np.asarray(image if image.mode == wanted else image.convert(wanted))


def _decode_deep_colour(data: Encoded, kind: str) -> Array:
    """Pillow would keep only the high byte."""
    import cv2

    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None or pixels.dtype != UINT16:
        raise TFDataError(f"the {kind} is damaged or cut short")
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))


def _luma(rgb: Array) -> Array:
    if rgb.dtype == UINT8:
        from PIL import Image

        return np.atleast_3d(np.asarray(Image.fromarray(rgb).convert("L")))
    import cv2

    return np.atleast_3d(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
