"""Which decoder gets a JPEG, and what is asked of it."""

from typing import Literal, NamedTuple, Protocol

from tfdata.core.random import mix
from tfdata.kernels.cuda.schedule import BLOCK_THREADS, Array, Kernel
from tfdata.kernels.decode import DecodeImage, Mode

MODES: tuple[Mode, ...] = ("RGB", "BGR", "GRAY")
OUTPUTS = (*MODES, "PLANES")
"""Planes are Y, Cb and Cr as they are stored, each in as much room as Y needs."""
PLANES = OUTPUTS.index("PLANES")
NOT_FOR_THE_ENGINES = -1

_SIDES = range(16, 16_384 + 1)
_LONGEST_FILE = 1 << 30
_BASELINE = 0xC0
_FULL_CHROMA = (b"\x11", b"\x11\x11\x11")
_SAMPLINGS = (*_FULL_CHROMA, b"\x21\x11\x11", b"\x12\x11\x11", b"\x22\x11\x11")
_BLOCK_BYTES = 128

_VET = Kernel("jpeg", "vet", "PqqqP Pqqqq")
_TRANSFORM = Kernel("blocks", "transform", "PP qq qqq")
_COLOUR = Kernel("blocks", "colour", "PP qq qqqq qq")


class Shares(NamedTuple):
    """The fractions of plain JPEGs that the CPU and our kernels decode. Any engines get the rest."""

    cpu: float
    kernels: float
    has_engines: bool


class DecodingScheduler(Protocol):
    def launch_first(self, stage: int, kernel: Kernel, threads: int, *fields: float) -> None: ...
    def next_verdict(self) -> int: ...
    def scratch(self, size: int) -> int: ...


class Region(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class JpegJob(NamedTuple):
    file: int
    """Its address, which is also its offset among the uploads."""
    length: int
    region_top: int
    region_left: int
    region_height: int
    region_width: int
    region_target: int
    output: int
    # The rest is for the CPU, should it have to step in.
    program: int
    mode: int
    top: int
    left: int
    height: int
    width: int
    target: int


def decoder_of(decode: DecodeImage, length: int, shares: Shares) -> Literal["cpu", "kernels", "engines"]:
    """The decoders may round differently, so the choice depends on only the file and the window."""
    header, mode, dtype, eighths, top, left, _, _ = decode
    frame = header.jpeg
    if frame is None or mode not in MODES or dtype.itemsize != 1 or eighths != 8 or length > _LONGEST_FILE:
        return "cpu"
    is_plain = frame.marker == _BASELINE and frame.sampling in _SAMPLINGS
    fits = header.height in _SIDES and header.width in _SIDES
    lot = (mix(top << 48 | left << 32 | length) >> 11) / 2**53
    if not (is_plain and fits and frame.single_scan and frame.ends_properly) or lot < shares.cpu:
        return "cpu"
    if lot < shares.cpu + shares.kernels and frame.components == 3 and mode != "GRAY" and not frame.restarts:
        return "kernels"
    return "engines" if shares.has_engines else "cpu"


def plan_decoding(
    decode: DecodeImage, decoder: str, file: Array, out: Array, program: int, scheduler: DecodingScheduler
) -> JpegJob:
    header, mode, _, _, top, left, height, width = decode
    assert header.jpeg is not None
    region = window = Region(top, left, height, width)
    target, output, sampling = out.address, MODES.index(mode), header.jpeg.sampling[0]
    kept: tuple[int, ...] = (0,) * 5
    if decoder == "kernels":
        region, output = (
            _planes_needed(decode, 8 * (sampling & 15), 8 * (sampling >> 4)),
            NOT_FOR_THE_ENGINES,
        )
        target = _coloured(scheduler, decode, region, sampling, out)
        kept = _transformed(scheduler, region, sampling, target)
    elif _engines_must_give_planes(decode):
        region, output = _planes_needed(decode), PLANES
        target = _coloured(scheduler, decode, region, sampling, out)
    source, rows = (file.address, file.shape[0]), (header.jpeg.height_offset, _rows_needed(decode, region))
    scheduler.launch_first(0, _VET, BLOCK_THREADS, *source, *rows, scheduler.next_verdict(), *kept)
    on_cpu = program, MODES.index(mode), *window, out.address
    return JpegJob(*source, *region, target, output, *on_cpu)


def _transformed(scheduler: DecodingScheduler, region: Region, sampling: int, planes: int) -> tuple[int, ...]:
    """Make `planes` from coefficients. Gives where those go, and which of the file's units they are."""
    wide, tall = divmod(sampling, 16)
    rows, columns = -(-region.height // (8 * tall)), -(-region.width // (8 * wide))
    blocks = rows * columns * (wide * tall + 2)
    coefficients = scheduler.scratch(blocks * _BLOCK_BYTES)
    job = coefficients, planes, blocks, columns, region.height, region.width, sampling
    scheduler.launch_first(1, _TRANSFORM, blocks, *job)
    return coefficients, region.top // (8 * tall), region.left // (8 * wide), rows, columns


def _coloured(
    scheduler: DecodingScheduler, decode: DecodeImage, region: Region, sampling: int, out: Array
) -> int:
    """Make `out` from the planes of `region`. Gives where those go."""
    planes = scheduler.scratch(3 * region.height * region.width)
    window = decode.top - region.top, decode.left - region.left, decode.height, decode.width
    job = planes, out.address, region.height, region.width, *window, sampling, decode.mode == "BGR"
    scheduler.launch_first(2, _COLOUR, decode.height * decode.width, *job)
    return planes


def _engines_must_give_planes(decode: DecodeImage) -> bool:
    """nvJPEG's own interpolation of chroma reads past the edges, where an earlier image has left its own."""
    assert decode.header.jpeg is not None
    return decode.header.jpeg.sampling not in _FULL_CHROMA and decode.mode != "GRAY"


def _planes_needed(decode: DecodeImage, down: int = 2, across: int = 2) -> Region:
    """The region that the window is coloured from. Its corner lies on a grid with these steps."""
    header, _, _, _, top, left, height, width = decode
    y, x = max(0, top - 1) // down * down, max(0, left - 1) // across * across
    bottom, right = ((end + 2) // 2 * 2 for end in (top + height, left + width))
    return Region(y, x, min(bottom, header.height) - y, min(right, header.width) - x)


def _rows_needed(decode: DecodeImage, region: Region) -> int:
    return min(max(region.top + region.height, _SIDES.start), decode.header.height)
