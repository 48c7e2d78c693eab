"""Which JPEGs go to the engines, and what is asked of them."""

from typing import Any, NamedTuple

from tfdata.core.random import mix
from tfdata.kernels.arrays import View
from tfdata.kernels.decode import DecodeImage, Mode

MODES: tuple[Mode, ...] = ("RGB", "BGR", "GRAY")

_SIDES = range(16, 16_384 + 1)
_LONGEST_FILE = 1 << 30
_BASELINE = 0xC0
_FULL_CHROMA = (b"\x11", b"\x11\x11\x11")
_SAMPLINGS = (*_FULL_CHROMA, b"\x21\x11\x11", b"\x12\x11\x11", b"\x22\x11\x11")
_MARGIN = 4


class EngineJob(NamedTuple):
    file: int
    """An offset among the uploads."""
    length: int
    top: int
    left: int
    height: int
    width: int
    target: int
    mode: int
    program: int
    height_offset: int
    """Where in the file its height stands."""
    rows: int
    """How many of its rows the window needs."""


def goes_to_engines(decode: DecodeImage, length: int, cpu_fraction: float) -> bool:
    """The decoders may round differently, so the choice depends on only the file and the window."""
    header, mode, dtype, eighths, top, left, _, _ = decode
    frame = header.jpeg
    if frame is None or mode not in MODES or dtype.itemsize != 1 or eighths != 8 or length > _LONGEST_FILE:
        return False
    is_plain = frame.marker == _BASELINE and frame.sampling in _SAMPLINGS
    fits = header.height in _SIDES and header.width in _SIDES
    is_whole = frame.single_scan and frame.ends_properly
    return is_plain and fits and is_whole and mix(top << 48 | left << 32 | length) >= cpu_fraction * 2**64


def with_margin(decode: DecodeImage) -> list[Any]:
    """Primitives for the same pixels, which keep away from the edges of the region.

    There the engines interpolate subsampled chroma from whatever an earlier image left in their buffers.
    """
    header, mode, _, _, top, left, height, width = decode
    assert header.jpeg is not None
    if header.jpeg.sampling in _FULL_CHROMA or mode == "GRAY" or (height, width) == header[1:3]:
        return [decode]
    y, x = max(0, top - _MARGIN) & -2, max(0, left - _MARGIN) & -2
    bottom, right = (
        min(header.height, top + height + _MARGIN & -2),
        min(header.width, left + width + _MARGIN & -2),
    )
    wider = DecodeImage(*decode[:4], y, x, bottom - y, right - x)
    return [wider, View.window((top - y, left - x, 0), (height, width, 3))]


def engine_job(decode: DecodeImage, program: int, file: int, length: int, target: int) -> EngineJob:
    header, mode, _, _, top, left, height, width = decode
    assert header.jpeg is not None
    rows = min(max(top + height + _MARGIN, _SIDES.start), header.height)
    window = top, left, height, width
    return EngineJob(
        file, length, *window, target, MODES.index(mode), program, header.jpeg.height_offset, rows
    )
