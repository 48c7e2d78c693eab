"""Decoding a window of an ordinary JPEG, to the very pixels that libjpeg-turbo gives.

No small wheel offers libjpeg's region decoding. Here the blocks around the window are only stepped over, and
those below it are not read. Whatever is unusual or looks damaged is declined, and left to libjpeg to judge.
"""

from typing import Any, TypeAlias

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from tfdata.core.aside import CompiledAside
from tfdata.kernels.cpu.jpeg import huffman
from tfdata.kernels.cpu.jpeg.huffman import build_codes, build_shortcuts, read_block, skip_block, unstuff
from tfdata.kernels.cpu.jpeg.samples import LANES, OUT_OF_REACH, inverse_dct, write_pixels
from tfdata.kernels.cpu.lines import fast
from tfdata.kernels.cpu.machine import address_of, keep_alive
from tfdata.kernels.decode import DecodeImage
from tfdata.kernels.headers import Encoded, jpeg_segments, read_header
from tfdata.kernels.program import UINT8

Array = NDArray[Any]
_Component: TypeAlias = tuple[int, int, int]
"""Where its quantisation table starts in the file, and the numbers of its DC and AC tables."""
_Window: TypeAlias = tuple[int, int, int, int]

_HUFFMAN_TABLES, _QUANTISATION_TABLES, _RESTART_INTERVAL, _ADOBE = 0xC4, 0xDB, 0xDD, 0xEE
_LUMA_BLOCKS = {b"\x11\x11\x11": (1, 1), b"\x21\x11\x11": (1, 2), b"\x22\x11\x11": (2, 2)}
"""By the frame's sampling factors: the blocks down and across in a unit, beside one of each chroma."""


def decode_window(primitive: DecodeImage, data: Encoded) -> Array | None:
    """The window as uint8, or `None` if this file is declined."""
    header, mode, _, eighths = primitive[:4]
    frame = header.jpeg
    if frame is None or not frame.single_scan or eighths < 8 or primitive.width < LANES:
        return None
    blocks = _LUMA_BLOCKS.get(frame.sampling) if frame.components != 1 else (1, 1)
    if blocks is None:
        return None
    try:
        tables = _find_tables(data, frame.height_offset + 5, frame.components)
    except (KeyError, IndexError):
        return None
    if tables is None:
        return None
    out = np.empty(primitive.output((), primitive.dtype)[0], np.uint8)
    source = np.frombuffer(memoryview(data).toreadonly(), np.uint8)
    layout = header.height, header.width, frame.components, *blocks
    return out if _decode(source, *tables, layout, primitive[4:], mode == "BGR", out) else None


def _find_tables(data: Encoded, components_at: int, count: int) -> tuple[int, int, Any, Any] | None:
    """The start of the scan, the restart interval, where each Huffman table starts, and three components."""
    quantisation, codes, interval = {}, {}, 0
    for marker, start, end in jpeg_segments(data):
        at = start + 4
        if marker == _QUANTISATION_TABLES:
            while at < end and data[at] < 4:
                quantisation[data[at]], at = at + 1, at + 65
        elif marker == _HUFFMAN_TABLES:
            while at < end and (symbols := sum(data[at + 1 : at + 17])) <= 256:
                codes[data[at]], at = at + 1, at + 17 + symbols
        elif marker == _RESTART_INTERVAL:
            interval, at = data[at] << 8 | data[at + 1], at + 2
        elif marker == _ADOBE and count == 3 and data[at + 11] != 1:
            return None
        else:
            continue
        if marker != _ADOBE and at != end:
            return None
    frame, scan = bytes(data[components_at : components_at + 3 * count]), bytes(data[start + 5 : end - 3])
    if frame[::3] != scan[::2] or frame[::3] == b"RGB" or len(scan) != 2 * count or end >= len(data):
        return None
    components = [
        (quantisation[table], pair >> 4, 2 + (pair & 15)) for table, pair in zip(frame[2::3], scan[1::2])
    ]
    if any(pair & 0xEE or pair >> 4 not in codes or 16 + (pair & 15) not in codes for pair in scan[1::2]):
        return None
    return (
        end,
        interval,
        tuple([codes.get(name, 0) for name in (0, 1, 16, 17)]),
        tuple(components * (3 // count)),
    )


@fast
def _decode(
    data: Array,
    scan: int,
    interval: int,
    table_starts: tuple[int, int, int, int],
    components: tuple[_Component, _Component, _Component],
    layout: tuple[int, int, int, int, int],
    window: _Window,
    bgr: bool,
    out: Array,
) -> bool:
    height, width, count, down, across = layout
    units_down, units_across = -(-height // (8 * down)), -(-width // (8 * across))
    units = units_down * units_across
    interval = interval or units
    stream, starts = (
        np.empty(data.size - scan + huffman.SLACK, np.uint8),
        np.empty(-(-units // interval) + 1, np.int64),
    )
    if not unstuff(data[scan:], stream, starts):
        return False
    tables = np.empty((4, huffman.TABLE_BYTES), np.uint8)
    for n in range(4):
        if table_starts[n] and not build_codes(data[table_starts[n] :], n < 2, tables[n]):
            return False
        if table_starts[n] and n >= 2:
            build_shortcuts(tables[n])
    quantisers = np.empty((3, 64), np.int16)
    for n in range(3):
        for k in range(64):
            quantisers[n, huffman.ZIGZAG[k]] = data[components[n][0] + k]

    # Chroma that is interpolated reaches two pixels further.
    top, left, rows, columns = window
    first_row = max(top - 2 * (down - 1), 0) // (8 * down)
    last_row = min(top + rows - 1 + 2 * (down - 1), height - 1) // (8 * down)
    first_column = max(left - 2 * (across - 1), 0) // (8 * across)
    last_column = min(left + columns - 1 + 2 * (across - 1), width - 1) // (8 * across)
    kept = min(count, out.shape[2])
    pitch = (last_column + 1 - first_column) * 8 * across
    planes = np.empty((kept, (last_row + 1 - first_row) * 8 * down, pitch), np.uint8)
    grid = units_across, interval, first_row, last_row, first_column, last_column
    if not _read_units(stream, starts, tables, quantisers, components, layout, grid, planes):
        return False
    write_pixels(planes, (first_row * 8 * down, first_column * 8 * across), layout, window, bgr, out)
    return True


@fast
def _read_units(
    stream: Array,
    starts: Array,
    tables: Array,
    quantisers: Array,
    components: tuple[_Component, _Component, _Component],
    layout: tuple[int, int, int, int, int],
    grid: tuple[int, int, int, int, int, int],
    planes: Array,
) -> bool:
    """Fill `planes` with the samples of the units in `grid`. Says whether the data was sound up to there."""
    _, _, count, down, across = layout
    units_across, interval, first_row, last_row, first_column, last_column = grid
    first, last = first_row * units_across + first_column, last_row * units_across + last_column
    block, levels, reach = np.zeros(64, np.int16), np.zeros(3, np.int64), np.zeros(8, np.uint32)
    base, table, pitch = address_of(stream), address_of(tables), planes.shape[2]
    for part in range(first // interval, last // interval + 1):
        reader, end = huffman.start_reading(base + starts[part]), base + starts[part + 1]
        levels[0] = levels[1] = levels[2] = 0
        row, column = divmod(part * interval, units_across)
        for _ in range(min(interval, last + 1 - part * interval)):
            inside = row >= first_row and first_column <= column <= last_column
            for number in range(down * across + count - 1):
                n = max(number + 1 - down * across, 0)
                _, dc, ac = components[n]
                reader, change = huffman.read_difference(reader, table + dc * huffman.TABLE_BYTES)
                levels[n] += change
                if not inside or n >= len(planes):
                    reader = skip_block(reader, table + ac * huffman.TABLE_BYTES)
                    continue
                block[0] = levels[n]
                reader = read_block(reader, table + ac * huffman.TABLE_BYTES, address_of(block))
                y, x = row - first_row, column - first_column
                if n == 0:
                    y, x = y * down + (number >> 1), x * across + (number & 1)
                target = address_of(planes) + (n * planes.shape[1] + 8 * y) * pitch + 8 * x
                inverse_dct(
                    address_of(block), address_of(quantisers) + 128 * n, target, pitch, address_of(reach)
                )
            if huffman.bits_before(reader, end) < 0:
                return False
            row, column = (row, column + 1) if column + 1 < units_across else (row + 1, 0)
        if (part + 1) * interval <= last + 1 and huffman.bits_before(reader, end) > 7:
            return False
    keep_alive(block)
    for lane in range(8):  # noqa: SIM110
        if reach[lane] >= OUT_OF_REACH:
            return False
    return True


def compile_decoder() -> None:
    file = simplejpeg.encode_jpeg(np.zeros((LANES, LANES, 3), np.uint8))
    decode_window(DecodeImage(read_header(file), "RGB", UINT8, 8, 0, 0, LANES, LANES), file)


DECODER = CompiledAside(compile_decoder, _decode)
