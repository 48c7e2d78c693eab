"""Which JPEGs the GPU decodes, and what its kernels need for that. `jpeg.cuh` says how they work."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import bounds_of
from tfdata.core.random import mix
from tfdata.kernels.cuda.schedule import BLOCK_THREADS, JPEG_SCRATCH, OFFSET_BITS, VERDICTS, Array, Kernel
from tfdata.kernels.decode import DecodeImage, Mode

MODES: tuple[Mode, ...] = ("RGB", "BGR", "GRAY")

_SIDES = range(16, 16_384 + 1)
_LONGEST_FILE = 1 << 27
"""The kernels count its bits in an int."""
_MOST_PIXELS_PER_BYTE = 256
"""A block takes two bits at least, so a file that claims more is not whole."""
_BASELINE = 0xC0
_SAMPLINGS = (b"\x11\x11\x11", b"\x22\x11\x11", b"\x11", b"\x21\x11\x11", b"\x12\x11\x11")

# As in `jpeg.cuh`.
_TILE_BYTES, _PIECE_BYTES, _SECTION_PIECES, _DECODING_BYTES = 4096, 124, 240, 11_776
_JOB = "Pqqq qqqq qqqq qPP PPPPPPPP"
_KERNELS = {
    name: Kernel(module, name, _JOB)
    for module, names in {
        "jpeg_stream": ("read_headers", "count_bytes", "place_tiles", "unstuff"),
        "jpeg_codes": ("guess_states", "confirm_states", "number_blocks", "find_blocks", "sum_levels"),
        "jpeg_pixels": ("transform", "colour"),
    }.items()
    for name in names
}
_PIXELS_PER_THREAD = 8


class Jpeg(NamedTuple):
    file: int
    """Its address, which is also its offset among the uploads."""
    length: int
    image_height: int
    image_width: int
    luma_sampling: int
    components: int
    has_restarts: int
    top: int
    left: int
    height: int
    width: int
    mode: int
    target: int
    program: int


def jpeg_row(decode: DecodeImage, file: Array, target: int, program: int) -> tuple[int, ...]:
    """The fields of a `Jpeg`."""
    (_, height, width, _, frame), mode, _, _, *window = decode
    assert frame is not None
    image = height, width, frame.sampling[0], frame.components, frame.restarts > 0
    return file.address, file.shape[0], *image, *window, MODES.index(mode), target, program


def is_for_the_gpu(decode: DecodeImage, length: int, cpu_fraction: float) -> bool:
    header, mode, dtype, eighths, top, left, _, _ = decode
    frame = header.jpeg
    if frame is None or mode not in MODES or dtype.itemsize != 1 or eighths != 8 or length > _LONGEST_FILE:
        return False
    if cpu_fraction and (mix(top << 48 | left << 32 | length) >> 11) / 2**53 < cpu_fraction:
        return False
    is_plain = frame.marker == _BASELINE and frame.sampling in _SAMPLINGS
    fits = header.height in _SIDES and header.width in _SIDES
    may_be_whole = frame.ends_properly and header.height * header.width <= _MOST_PIXELS_PER_BYTE * length
    return is_plain and fits and frame.single_scan and may_be_whole


def decoding_work(jpegs: NDArray[np.int64]) -> tuple[NDArray[np.int64], int, list[tuple[Kernel, int]]]:
    """For rows of `Jpeg`: the jobs, the size of their scratch memory, and each kernel with its threads."""
    each: Any = Jpeg(*jpegs.T)
    wide, tall = np.divmod(each.luma_sampling, 16)
    top, rows, units_down = _units(each.top, each.height, each.image_height, tall)
    left, columns, units_across = _units(each.left, each.width, each.image_width, wide)
    unit_blocks, units = wide * tall + each.components - 1, units_down * units_across
    intervals, wanted_units = np.where(each.has_restarts, units, 1), (top + rows) * units_across
    tiles, pieces = each.length // _TILE_BYTES + 1, each.length // _PIECE_BYTES + 1
    scratch = [
        np.full(len(jpegs), _DECODING_BYTES),
        8 * tiles,
        _PIECE_BYTES * pieces + 8,
        4 * intervals,
        8 * pieces,
        8 * wanted_units * unit_blocks,
        8 * pieces,
        64 * rows * columns * wide * tall * each.components,
    ]
    bounds = bounds_of((np.column_stack(scratch).ravel() + 15) & -16)
    jobs = np.column_stack(
        [
            *(each.file, each.length, units * unit_blocks, intervals),
            *(each.top, each.left, each.height, each.width, top, left, rows, columns),
            *(each.mode, each.target, (VERDICTS << OFFSET_BITS) + np.arange(len(jpegs))),
            (JPEG_SCRATCH << OFFSET_BITS) + bounds[:-1].reshape(len(jpegs), -1),
        ]
    )
    threads = {
        **dict.fromkeys(("count_bytes", "unstuff"), tiles.max() * BLOCK_THREADS),
        "guess_states": -(-pieces.max() // _SECTION_PIECES) * BLOCK_THREADS,
        "find_blocks": pieces.max(),
        "transform": (rows * columns * unit_blocks).max(),
        "colour": (each.height * each.width).max() // _PIXELS_PER_THREAD + 1,
    }
    return jobs, int(bounds[-1]), [(kernel, int(threads.get(name, 1))) for name, kernel in _KERNELS.items()]


def _units(start: Any, length: Any, whole: Any, blocks: Any) -> tuple[Any, Any, Any]:
    """Along one axis: the first unit that a window needs, how many it needs, and how many there are."""
    # Chroma that is interpolated reaches two pixels further.
    reach, side = 2 * (blocks - 1), 8 * blocks
    first = np.maximum(start - reach, 0) // side
    return first, -(-np.minimum(start + length + reach, whole) // side) - first, -(-whole // side)
