"""Getting JPEGs and PNGs past the flaws that cost no pixels, without hiding those that do."""

import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError
from tfdata.core.notes import note
from tfdata.kernels.decode import SEVERAL_FRAMES
from tfdata.kernels.headers import (
    END_OF_IMAGE,
    END_OF_JPEG,
    END_OF_PNG,
    START_OF_SCAN,
    Encoded,
    ImageHeader,
    JpegFrame,
    jpeg_segments,
    later_jpeg_segments,
    png_chunks,
)

_JFIF, _ADOBE, _COMMENT = 0xE0, 0xEE, 0xFE
_PROGRESSIVE = 0xC2
_RESTART = re.compile(rb"(\xff[\xd0-\xd7])")
_FILLER = bytes(range(0x95, 0x15, -7))
"""Any bytes do that hold no marker, and are unlike the zeros that libjpeg makes up when data runs out."""
_SPARE_INTERVALS = b"".join(bytes([0xFF, marker]) + _FILLER for marker in range(0xD0, 0xD8))
_BLANK_END = bytes(16)
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
"""By colour type."""
_ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
"""The first row and column of each pass of an interlaced PNG, and its steps down and across."""


def bare_png(data: Encoded) -> Encoded:
    """The first picture with a proper end, and no metadata whose size or checksum a library objects to."""
    whole, chunks = memoryview(data), list(png_chunks(data))
    note(SEVERAL_FRAMES, any(name == b"fdAT" for name, _, _ in chunks))
    kept = [whole[start:end] for name, start, end in chunks if name in _PIXEL_CHUNKS]
    if whole[8 + sum(map(len, kept)) :] == END_OF_PNG:
        return data
    is_cut = len(kept[-1]) < 12 + int.from_bytes(kept[-1][:4], "big")
    # After a cut chunk, the end would be taken for the rest of it.
    return b"".join([whole[:8], *kept, b"" if is_cut else END_OF_PNG])


def check_png_rows(data: Encoded, image: Any) -> None:
    """Pillow heeds no checksum after the last row, and leaves blank the rows that the data does not reach."""
    whole = memoryview(data)
    chunks = [whole[start:end] for name, start, end in png_chunks(data) if name == b"IDAT"]
    width, height, bits, colour, interlaced = struct.unpack_from(">IIBB2xB", data, 16)
    ends_filled = not interlaced and any(image.crop((0, height - 1, width, height)).tobytes())
    if ends_filled and all(isal_zlib.crc32(each[4:-4]).to_bytes(4, "big") == each[-4:] for each in chunks):
        return
    size = 0
    for top, left, down, across in _ADAM7 if interlaced else [(0, 0, 1, 1)]:
        if columns := len(range(left, width, across)):
            size += len(range(top, height, down)) * (1 + -(-columns * bits * _PNG_CHANNELS[colour] // 8))
    stream = b"".join(each[8 : 8 + int.from_bytes(each[:4], "big")] for each in chunks)
    try:
        # With room to spare, the inflater goes on to the checksum.
        found = len(isal_zlib.decompressobj().decompress(stream, size + 64))
    except isal_zlib.error as error:  # type: ignore[misc]
        raise TFDataError(f"the PNG is damaged: {error}") from error
    if found < size:
        raise TFDataError("the PNG is damaged or cut short: its data ends before its pixels do")


def tidied_jpeg(data: Encoded, frame: JpegFrame) -> bytes:
    """The JPEG without stray bytes in its header, bad metadata, or a missing end marker."""
    pieces = [b"\xff\xd8"]
    for marker, start, end in jpeg_segments(data):
        if end < start + (10 if marker == START_OF_SCAN else 4) and not _JFIF <= marker <= _COMMENT:
            raise ValueError(f"the segment at byte {start} is too short")
        segment = bytes(data[start : max(end, start + 4)])
        if marker == _JFIF and segment[4:9] == b"JFIF\0":
            pieces.append(segment[:9] + b"\x01\x01" + segment[11:])
        elif marker == _ADOBE or not _JFIF <= marker <= _COMMENT:
            pieces.append(segment)
    if frame.single_scan:
        # Some cameras leave zeros where a sequential scan should say that it holds all 64 coefficients.
        pieces[-1] = pieces[-1][:-3] + b"\x00\x3f\x00"
    later, rest = list(later_jpeg_segments(data, end)), bytes(data[end:])
    if later and later[-1][0] == END_OF_IMAGE:
        return b"".join([*pieces, data[end : later[-1][2]]])
    scans = [pieces[-1], *(bytes(data[a:b]) for marker, a, b in later if marker == START_OF_SCAN)]
    if not _are_all(scans, frame):
        return b"".join([*pieces, rest])
    # A download that broke off may leave zeros up to the full size, and libjpeg would make pixels of them.
    return b"".join([*pieces, rest.rstrip(b"\0") + b"\0" if rest.endswith(_BLANK_END) else rest, END_OF_JPEG])


def _are_all(scans: list[bytes], frame: JpegFrame) -> bool:
    """Whether these headers of scans cover the last bit of every coefficient, so that none can follow."""
    if frame.marker > _PROGRESSIVE:
        # Arithmetic codes may stop anywhere, so only the end marker says that they are whole.
        return False
    covered = set()
    for scan in scans:
        first, last, bits = scan[-3:].rjust(3) if frame.marker == _PROGRESSIVE else (0, 63, 0)
        if not bits & 15:
            covered |= {(component, k) for component in scan[5:-3:2] for k in range(first, last + 1)}
    return len(covered) == 64 * frame.components


def has_every_restart(data: Encoded, header: ImageHeader, frame: JpegFrame) -> bool:
    """Whether the one scan of a JPEG has as many intervals as its pixels need."""
    factors = frame.sampling if frame.components > 1 else b"\x11"
    unit_width, unit_height = 8 * max(n >> 4 for n in factors), 8 * max(n & 15 for n in factors)
    units = -(-header.width // unit_width) * -(-header.height // unit_height)
    *_, (_, _, start) = jpeg_segments(data)
    _, end, _ = next(later_jpeg_segments(data, start), (0, len(data), 0))
    return (len(_RESTART.findall(data, start, end)) + 1) * frame.restarts >= units


def decoded_despite_padding(jpeg: bytes, decode: Callable[[bytes, int], NDArray[Any]]) -> NDArray[Any]:
    """The pixels of a JPEG of which libjpeg's first complaint says nothing, or a ValueError if some are lost.

    `decode` ignores complaints, and leaves the level that it is given where it writes nothing. It runs again
    with more bytes after every run of data. Those change the pixels only if a run was too short.
    """
    *_, (marker, _, position) = jpeg_segments(jpeg)
    pieces = [jpeg[:position]]
    for following, start, end in later_jpeg_segments(jpeg, position):
        if marker == START_OF_SCAN:
            parts = _RESTART.split(jpeg[position:start])
            if any(restart[1] != 0xD0 + n % 8 for n, restart in enumerate(parts[1::2])):
                raise ValueError("a restart marker is missing")
            parts[::2] = [run.rstrip(b"\xff") + _FILLER for run in parts[::2]]
            pieces += [*parts, _SPARE_INTERVALS]
        pieces.append(jpeg[start:end])
        marker, position = following, end
    if marker != END_OF_IMAGE:
        raise ValueError("its last scans are missing")
    pixels = decode(jpeg, 0)
    if not np.array_equal(pixels, decode(b"".join(pieces), 255)):
        raise ValueError("its data ends before its pixels do")
    return pixels
