"""Which JPEGs go to the engines, and what is asked of them."""

from typing import NamedTuple

from tfdata.core.random import mix
from tfdata.kernels.decode import DecodeImage, Mode

MODES: tuple[Mode, ...] = ("RGB", "BGR", "GRAY")
OUTPUTS = (*MODES, "PLANES")
"""Planes are Y, Cb and Cr as they are stored, each in as much room as Y needs."""
PLANES = OUTPUTS.index("PLANES")

_SIDES = range(16, 16_384 + 1)
_LONGEST_FILE = 1 << 30
_BASELINE = 0xC0
_FULL_CHROMA = (b"\x11", b"\x11\x11\x11")
_SAMPLINGS = (*_FULL_CHROMA, b"\x21\x11\x11", b"\x12\x11\x11", b"\x22\x11\x11")


class Region(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class EngineJob(NamedTuple):
    file: int
    """Its address, which is also its offset among the uploads."""
    length: int
    region_top: int
    region_left: int
    region_height: int
    region_width: int
    region_target: int
    output: int
    pixels: int
    """How many the engine has to decode, which are those of all the rows down to the region's last."""
    # The rest is for the CPU, should it have to step in.
    program: int
    mode: int
    top: int
    left: int
    height: int
    width: int
    target: int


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


def planes_needed(decode: DecodeImage) -> Region | None:
    """The region whose planes the window is coloured from, if its chroma is subsampled.

    nvJPEG's own interpolation reads past the edges, where an earlier image has left its chroma.
    """
    header, mode, _, _, top, left, height, width = decode
    assert header.jpeg is not None
    if header.jpeg.sampling in _FULL_CHROMA or mode == "GRAY":
        return None
    y, x = (max(0, first - 1) // 2 * 2 for first in (top, left))
    bottom, right = ((end + 2) // 2 * 2 for end in (top + height, left + width))
    return Region(y, x, min(bottom, header.height) - y, min(right, header.width) - x)


def rows_needed(decode: DecodeImage, region: Region) -> int:
    return min(max(region.top + region.height, _SIDES.start), decode.header.height)
