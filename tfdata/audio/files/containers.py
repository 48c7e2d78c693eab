"""The outer structure of MP4, Matroska and ADTS files, whose cuts and holes FFmpeg would pass over."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tfdata.audio.files import mp3
from tfdata.core.errors import TFDataError

_MP4_TRACK = re.compile(rb"hdlr\0{8}(soun|vide)")
_MATROSKA_TRACK = re.compile(rb"\x86[\x83-\x9f]([AV])_[A-Z]")
_MATROSKA_HEAD_BYTES = 1 << 16
_EBML, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_ADTS_FRAME = re.compile(rb"\xff[\xf0\xf1\xf8\xf9]")
_ADTS_HEADER_BYTES = 7
JOINED = "these are several files joined together; split them first"


class Container(NamedTuple):
    name: str
    demuxer: str
    """FFmpeg's name for it."""
    signature: re.Pattern[bytes]
    is_only_sound: Callable[[bytes], bool]
    """Whether a file is surely neither a film nor a picture, nor other data that starts alike."""
    check: Callable[[bytes], None]


def container_of(data: bytes) -> Container | None:
    return next((each for each in _CONTAINERS if each.signature.match(data)), None)


def _boxes(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The name, start and stop of each outermost box of an MP4 file."""
    start = 0
    while start + 8 <= len(data) and (name := data[start + 4 : start + 8]).isalnum():
        size = int.from_bytes(data[start : start + 4], "big")
        if size == 1:
            size = int.from_bytes(data[start + 8 : start + 16], "big")
        stop = start + max(size, 8) if size else len(data)
        yield name, start, stop
        start = stop


def _mp4_is_only_sound(data: bytes) -> bool:
    if data[8:12] in (b"M4A ", b"M4B "):
        return True
    movies = (_MP4_TRACK.findall(data, start, stop) for name, start, stop in _boxes(data) if name == b"moov")
    return set(next(movies, ())) == {b"soun"}


def _check_mp4(data: bytes) -> None:
    boxes = list(_boxes(data))
    if sum(name == b"moov" for name, _, _ in boxes) > 1:
        raise TFDataError(JOINED)
    stops = {name: stop for name, _, stop in boxes}
    if b"moov" not in stops or any(stops.get(name, 0) > len(data) for name in (b"moov", b"moof", b"mdat")):
        raise TFDataError("the MP4 or M4A file is cut short, or has no tracks")


def _matroska_is_only_sound(data: bytes) -> bool:
    head = data[:_MATROSKA_HEAD_BYTES].partition(_CLUSTER)[0]
    return set(_MATROSKA_TRACK.findall(head)) == {b"A"}


def _check_matroska(data: bytes) -> None:
    """Goes over each element, and into those that hold the blocks. A recorder leaves their size open."""
    position, end = 0, len(data)
    while position < end:
        # The leading zeros of a name or a size say how many more bytes it has.
        size_at = position + 9 - data[position].bit_length()
        body = size_at + 9 - data[size_at].bit_length() if size_at < end else end + 1
        if size_at - position > 4 or body - size_at > 8:
            raise TFDataError(f"the WebM or Matroska file is damaged: no element starts at byte {position:,}")
        name, open_size = data[position:size_at], (1 << 7 * (body - size_at)) - 1
        size = int.from_bytes(data[size_at:body], "big") & open_size
        stop = body if size == open_size else body + size
        if stop > end:
            raise TFDataError("the WebM or Matroska file is damaged or cut short")
        if name == _EBML and position:
            raise TFDataError(JOINED)
        if name == _SEGMENT and size != open_size:
            end = stop
        position = body if name in (_SEGMENT, _CLUSTER) else stop
    if data.startswith(_EBML, end):
        raise TFDataError(JOINED)


def _adts_size(data: bytes, position: int) -> int:
    """Of the frame that starts there, or 0."""
    size = int.from_bytes(data[position + 3 : position + 6], "big") >> 5 & 0x1FFF
    return size if size > _ADTS_HEADER_BYTES and _ADTS_FRAME.match(data, position) else 0


def _adts_is_only_sound(data: bytes) -> bool:
    return bool((first := _adts_size(data, 0)) and _adts_size(data, first))


def _check_adts(data: bytes) -> None:
    position = 0
    while size := _adts_size(data, position):
        if position + size > len(data):
            raise TFDataError("the AAC file is cut short: its last frame is incomplete")
        position = mp3.after_tags(data, position + size)
    if position < len(data) and not data.startswith(b"APETAGEX", position):
        raise TFDataError(f"the AAC file is damaged or cut short: no frame starts at byte {position:,}")


_CONTAINERS = (
    Container("M4A", "mov", re.compile(rb"....ftyp", re.DOTALL), _mp4_is_only_sound, _check_mp4),
    Container("WebM", "matroska", re.compile(_EBML), _matroska_is_only_sound, _check_matroska),
    Container("AAC", "aac", _ADTS_FRAME, _adts_is_only_sound, _check_adts),
)
