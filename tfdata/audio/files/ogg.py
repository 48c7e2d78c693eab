"""The pages of an Ogg file."""

import zlib
from collections.abc import Iterator

from tfdata.core.errors import TFDataError

MAGIC = b"OggS"
_HEADER_BYTES = 27
_BEGINS_STREAM, _ENDS_STREAM = 2, 4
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
    """libsndfile takes a cut or damaged file for a short one, and reads only the first of several streams."""
    pages = list(_pages(data))
    streams = sum(bool(data[start + 5] & _BEGINS_STREAM) for start, _ in pages)
    packet = _HEADER_BYTES + data[_HEADER_BYTES - 1]
    for signature, codec in _UNSUPPORTED.items():
        if data.startswith(signature, packet):
            raise TFDataError(f"the Ogg file holds {codec}; only Vorbis and Opus are supported")
    if streams > 1:
        raise TFDataError(f"the Ogg file holds {streams} streams, joined or interleaved; split it first")
    for start, stop in pages:
        if data[start + 22 : start + 26] != _checksum(data[start:stop]):
            raise TFDataError(f"the Ogg file is damaged: the page at byte {start:,} fails its checksum")
    if stop < len(data) and not data[start + 5] & _ENDS_STREAM:
        raise TFDataError(f"the Ogg file is damaged: no page starts at byte {stop:,}")


def samples_in_last_page(data: bytes) -> int:
    """Of a Vorbis file. A page states how many samples end in it or before, or -1 if none ends in it."""
    stated = (
        int.from_bytes(data[start + 6 : start + 14], "little", signed=True) for start, _ in _pages(data)
    )
    *_, before, last = [0, 0, *sorted({count for count in stated if count > 0})]
    return last - before


def _checksum(page: bytes | bytearray) -> bytes:
    """Ogg's is zlib's with every bit order reversed, and without the two inversions."""
    blanked = b"".join([page[:22], bytes(4), page[26:]])
    mirrored = zlib.crc32(blanked.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return mirrored.to_bytes(4, "big").translate(_REVERSED_BITS)


def with_fixed_serial(data: bytes) -> bytes:
    """libsndfile numbers each stream from the clock, so that no two runs would write the same bytes."""
    pages = []
    for start, stop in _pages(data):
        page = bytearray(data[start:stop])
        page[14:18] = b"tfda"
        page[22:26] = _checksum(page)
        pages.append(page)
    return b"".join(pages)
