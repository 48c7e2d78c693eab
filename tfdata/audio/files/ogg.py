"""The pages of an Ogg file."""

import zlib
from collections.abc import Iterator

from tfdata.core.errors import TFDataError

MAGIC = b"OggS"
_HEADER_BYTES = 27
_BEGINS_STREAM = 2
_UNSUPPORTED = {b"Speex": "Speex", b"\x7fFLAC": "FLAC", b"\x80theora": "Theora video", b"fishead": "Skeleton"}
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def _pages(data: bytes) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(data) and MAGIC.startswith(data[start : start + 4]):
        table = start + _HEADER_BYTES
        segments = sum(data[table - 1 : table])
        stop = table + segments + sum(data[table : table + segments])
        if stop > len(data):
            raise TFDataError("the Ogg file is cut short: its last page is incomplete")
        yield start, stop
        start = stop


def check(data: bytes) -> None:
    """libsndfile takes a cut file for a short one, and stops at the end of the first of several streams."""
    streams = sum(bool(data[start + 5] & _BEGINS_STREAM) for start, _ in _pages(data))
    packet = _HEADER_BYTES + data[_HEADER_BYTES - 1]
    for signature, codec in _UNSUPPORTED.items():
        if data.startswith(signature, packet):
            raise TFDataError(f"the Ogg file holds {codec}; only Vorbis and Opus are supported")
    if streams > 1:
        raise TFDataError(f"the Ogg file holds {streams} streams, joined or interleaved; split it first")


def with_fixed_serial(data: bytes) -> bytes:
    """libsndfile numbers each stream from the clock, so that no two runs would write the same bytes."""
    pages = []
    for start, stop in _pages(data):
        page = bytearray(data[start:stop])
        page[14:18], page[22:26] = b"tfda", bytes(4)
        # Ogg's checksum is zlib's with every bit order reversed, and without the two inversions.
        mirrored = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
        page[22:26] = mirrored.to_bytes(4, "big").translate(_REVERSED_BITS)
        pages.append(page)
    return b"".join(pages)
