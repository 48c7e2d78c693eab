"""The frames of an MP3 file.

libsndfile never reads past the length that it expects. That comes from a Xing header, which covers only the
first of several joined files, or else from the size of the file and of its first frame, which is too short
for many files of variable bit rate.
"""

from functools import lru_cache
from typing import NamedTuple

_MPEG_1 = 3
_RATES = {_MPEG_1: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_KILOBITS_1 = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_KILOBITS_2 = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_SMALL_FRAME = 96
_MAX_TAG = 2**28 - 1


class _Frame(NamedTuple):
    size: int
    samples: int


@lru_cache(maxsize=1024)
def _frame(header: bytes) -> _Frame | None:
    """What the first three bytes of a Layer III frame say."""
    if len(header) < 3 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return None
    version, bit_rate, rate = header[1] >> 3 & 3, header[2] >> 4, header[2] >> 2 & 3
    if version not in _RATES or bit_rate in (0, 15) or rate == 3:
        return None
    samples, kilobits = (1152, _KILOBITS_1) if version == _MPEG_1 else (576, _KILOBITS_2)
    padding = header[2] >> 1 & 1
    return _Frame(samples * 125 * kilobits[bit_rate - 1] // _RATES[version][rate] + padding, samples)


def after_tags(data: bytes, position: int = 0) -> int:
    """Where the ID3 tags that start at `position` end."""
    while position + 10 <= len(data):
        if data.startswith(b"ID3", position):
            size = sum(
                byte << shift for byte, shift in zip(data[position + 6 : position + 10], (21, 14, 7, 0))
            )
            position += 10 + size + (10 if data[position + 5] & 0x10 else 0)
        elif data.startswith(b"TAG", position):
            position += 128
        else:
            break
    return position


def starts_at(data: bytes, position: int) -> bool:
    """Whether two frames follow each other there."""
    first = _frame(data[position : position + 3])
    return first is not None and _frame(data[position + first.size : position + first.size + 3]) is not None


def _count_frames(data: bytes, position: int) -> tuple[int, int]:
    """The number of whole frames from `position` on, and of the bytes after them."""
    count = 0
    while (frame := _frame(data[position : position + 3])) and position + frame.size <= len(data):
        count, position = count + 1, after_tags(data, position + frame.size)
    return count, max(0, len(data) - position)


def _declared_frames(frame: bytes) -> int | None:
    for name in (b"Xing", b"Info"):
        start = frame.find(name, 13, 42)
        if start > 0 and int.from_bytes(frame[start + 4 : start + 8], "big") & 1:
            return int.from_bytes(frame[start + 8 : start + 12], "big")
    return None


def without_declared_length(data: bytes) -> tuple[bytes, int] | None:
    """If the file does not state its whole length: one that libsndfile reads to the end, and that length."""
    start = after_tags(data)
    first = _frame(data[start : start + 3])
    if first is None:
        return None
    count, unread = _count_frames(data, start)
    declared = _declared_frames(data[start : start + first.size])
    if declared is not None:
        # The header's own frame should not be in its count, but some encoders include it.
        if count <= declared + 1 and (count, unread) != (declared, 0):
            return None
        start, count = after_tags(data, start + first.size), count - 1
        first = _frame(data[start : start + 3]) or first
    # An empty tag at the end makes the file seem long enough.
    missing = (count + 1 + unread // _SMALL_FRAME) * (first.size + 1) - (len(data) - start)
    size = min(max(missing, 0), _MAX_TAG)
    tag = b"ID3\x03\x00\x00" + bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0))
    return b"".join([memoryview(data)[start:], tag, bytes(size)]), count * first.samples
