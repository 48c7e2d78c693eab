"""The pages of an Ogg file."""

import re
import zlib
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tfdata.audio.files.mp3 import before_tags
from tfdata.core.errors import TFDataError

MAGIC = b"OggS"
_HEADER_BYTES = 27
_BEGINS_STREAM, _ENDS_STREAM = 2, 4
_UNSUPPORTED = {b"Speex": "Speex", b"\x7fFLAC": "FLAC", b"\x80theora": "Theora video", b"fishead": "Skeleton"}
_FFMPEG_VORBIS = re.compile(rb"\x03vorbis....(Lavf|ffmpeg)", re.DOTALL)
_DELAY = 2**24
"""More samples than a page can hold."""
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Link(NamedTuple):
    """One of the streams that follow each other in a file."""

    start: int
    stop: int
    last_page: int
    """The most samples in it, for Vorbis."""
    starts_early: bool
    """Whether a page ends before time 0."""
    most_padding: int | None
    """Set where a lead-in would pass for padding: in Vorbis that FFmpeg has put in a single page."""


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


def links_of(data: bytes) -> list[Link]:
    """libsndfile takes a cut or damaged file for a short one, and reads only the first of several streams."""
    pages = list(_pages(data))
    firsts = [
        number for number, (start, _) in enumerate(pages) if not number or data[start + 5] & _BEGINS_STREAM
    ]
    for start, _ in (pages[number] for number in firsts):
        for signature, codec in _UNSUPPORTED.items():
            if data.startswith(signature, start + _HEADER_BYTES + data[start + _HEADER_BYTES - 1]):
                raise TFDataError(f"the Ogg file holds {codec}; only Vorbis and Opus are supported")
    for start, stop in pages:
        if data[start + 22 : start + 26] != _checksum(data[start:stop]):
            raise TFDataError(f"the Ogg file is damaged: the page at byte {start:,} fails its checksum")
    if stop < len(data) and (data.find(MAGIC, stop) > 0 or not _may_end(data, start, stop)):
        raise TFDataError(f"the Ogg file is damaged: no page starts at byte {stop:,}")
    return [_link(data, pages[first:after]) for first, after in pairwise([*firsts, len(pages)])]


def _may_end(data: bytes, start: int, stop: int) -> bool:
    """FFmpeg's segments do not mark their last page."""
    return bool(data[start + 5] & _ENDS_STREAM) or before_tags(data) == stop


def _link(data: bytes, pages: list[tuple[int, int]]) -> Link:
    start, stop = pages[0][0], pages[-1][1]
    if len({data[each + 14 : each + 18] for each, _ in pages}) > 1:
        raise TFDataError("the Ogg file holds several streams side by side; only one is supported")
    stated = {_time_of(data, each) for each, _ in pages}
    times, most_padding = sorted(time for time in stated if time > 0), None
    if len(times) == 1 and _FFMPEG_VORBIS.search(data, start, start + 256):
        # The first packet has the length of the longer blocks, and each packet gives at most half of one.
        most = 2 ** (sum(data[start + 56 : start + 57]) >> 4) // 2
        most_padding = most if (_packets_in(data, pages[-1][0]) - 2) * most > times[0] else None
    last_page = times[-1] - times[-2] if len(times) > 1 else _DELAY
    return Link(start, stop, last_page, min(stated) < -1, most_padding)


def _packets_in(data: bytes, page: int) -> int:
    """Those that end in it."""
    table = page + _HEADER_BYTES
    return data[table - 1] - data.count(255, table, table + data[table - 1])


def _time_of(data: bytes, page: int) -> int:
    """A page states how many samples end in it or before, or -1 if none ends in it."""
    return int.from_bytes(data[page + 6 : page + 14], "little", signed=True)


def delayed(data: bytes) -> bytes:
    """The stream as if it had been joined late, so that libsndfile counts the samples in its first page.

    After a cut by stream copy that page states more or fewer than it holds.
    """
    pages, packets = [], 0
    headers = 2 if data.startswith(b"OpusHead", _HEADER_BYTES + 1) else 3
    for start, stop in _pages(data):
        page = bytearray(data[start:stop])
        earlier, packets = packets, packets + _packets_in(data, start)
        if packets > max(earlier, headers) and abs(time := _time_of(data, start)) < 2**62:
            page[6:14] = (time + _DELAY).to_bytes(8, "little", signed=True)
            if earlier <= headers:
                page[5] &= ~_ENDS_STREAM
            page[22:26] = _checksum(page)
        pages.append(page)
    return b"".join(pages)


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
