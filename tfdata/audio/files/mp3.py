"""The frames of an MP3 file.

libsndfile never reads past the length that it expects. That comes from a Xing header, which covers only the
first of several joined files, or else from the size of the file and of its first frame, which is too short
for many files of variable bit rate. Its seeking gives wrong samples where frames borrow bits from earlier
ones, so a segment is read from an excerpt of the file instead.
"""

from array import array
from functools import lru_cache
from typing import NamedTuple

_MPEG_1 = 3
_RATES = {_MPEG_1: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_KILOBITS_1 = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_KILOBITS_2 = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_SMALL_FRAME = 96
_MAX_TAG = 2**28 - 1
_MOST_BORROWED = 511
_MOST_DELAY = 4095 + 529
"""The samples that a Xing header can have the decoder drop: the encoder's delay, and its own."""
_SETTLING_FRAMES = 3
_FRAMES_IN_PHASE = 8
"""After this many frames the decoder's ring buffer is where it was, so that it rounds its sums alike."""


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


class Frames(NamedTuple):
    """The whole frames that follow each other from the start of a file."""

    start: int
    """Of the first. A Xing header that is wrong about the length is left out."""
    places: "array[int]"
    unread: int
    """The bytes after them."""
    samples_each: int
    states_length: bool
    are_all: bool
    """Whether the file surely has no others."""


def _xing_header(frame: bytes) -> tuple[int, int]:
    """Where its fields start, and the flags that say which it has. Both are 0 if there is none."""
    for name in (b"Xing", b"Info"):
        if (start := frame.find(name, 13, 42)) > 0:
            return start + 8, int.from_bytes(frame[start + 4 : start + 8], "big")
    return 0, 0


def frames_of(data: bytes) -> Frames | None:
    """`None` unless the file starts with a Layer III frame."""
    start = position = after_tags(data)
    if (first := _frame(data[start : start + 3])) is None:
        return None
    places = array("q")
    while (frame := _frame(data[position : position + 3])) and position + frame.size <= len(data):
        places.append(position)
        position = after_tags(data, position + frame.size)
    count, unread = len(places), max(0, len(data) - position)
    fields, flags = _xing_header(head := data[start : start + first.size])
    if flags & 1:
        declared = int.from_bytes(head[fields : fields + 4], "big")
        # The header's own frame should not be in its count, but some encoders include it.
        if count <= declared + 1 and (count, unread) != (declared, 0):
            return Frames(start, places, unread, first.samples, True, count > declared)
        start, places = after_tags(data, start + first.size), places[1:]
        first = _frame(data[start : start + 3]) or first
    return Frames(start, places, unread, first.samples, False, not unread)


def lengthened(data: bytes, frames: Frames) -> bytes:
    """For a file that does not state its whole length, one that libsndfile reads to the end."""
    return _with_room(memoryview(data)[frames.start :], len(frames.places) + frames.unread // _SMALL_FRAME)


def _with_room(data: bytes | memoryview, count: int) -> bytes:
    """An empty tag at the end makes the file seem long enough for `count` frames like its first."""
    first = _frame(bytes(data[:3]))
    missing = (count + 1) * ((first.size if first else _SMALL_FRAME) + 1) - len(data)
    size = min(max(missing, 0), _MAX_TAG)
    tag = b"ID3\x03\x00\x00" + bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0))
    return b"".join([data, tag, bytes(size)])


def excerpt(data: bytes, frames: Frames, start: int, stop: int) -> tuple[bytes, int] | None:
    """A short file that decodes to the same samples from `start` to `stop`, and how much earlier it has them.

    It keeps the first frame, which may say how many samples to drop. Silent frames follow that hold what the
    next ones borrow. `None` if the frames cannot be found, as after a hole.
    """
    places, each = frames.places, frames.samples_each
    last = (stop + _MOST_DELAY) // each + 1
    if not places or (last >= len(places) and not frames.are_all):
        return None
    last = min(last, len(places) - 1)
    audible = max(1, min(start // each, last) - _SETTLING_FRAMES)
    first, held = audible, 0
    while first > 1 and (held < _MOST_BORROWED or (first - 1) % _FRAMES_IN_PHASE):
        first -= 1
        held += len(_parts(_frame_at(data, places[first]))[2])
    if first == 1:
        audible = 1
    pieces, held = [], 0
    for place in places[first:audible]:
        pieces.append(_silenced(frame := _frame_at(data, place), held))
        held += len(_parts(frame)[2])
    pieces += [_frame_at(data, place) for place in places[audible : last + 1]]
    body = b"".join(pieces)
    short = _with_size(_frame_at(data, places[0]), len(body)) + body
    return short if frames.states_length else _with_room(short, len(pieces) + 1), (first - 1) * each


def _frame_at(data: bytes, place: int) -> bytes:
    frame = _frame(data[place : place + 3])
    assert frame is not None
    return data[place : place + frame.size]


def _is_mpeg_1(frame: bytes) -> bool:
    return frame[1] >> 3 & 3 == _MPEG_1


def _parts(frame: bytes) -> tuple[bytes, bytes, bytes]:
    """The header with any checksum, the side information, and the room for coded samples."""
    is_mono, header = frame[3] >> 6 == 3, 4 if frame[1] & 1 else 6
    side = (17 if is_mono else 32) if _is_mpeg_1(frame) else (9 if is_mono else 17)
    return frame[:header], frame[header : header + side], frame[header + side :]


def _silenced(frame: bytes, held: int) -> bytes:
    """The frame with no sound of its own. It borrows all it can of the `held` bytes, which hands them on."""
    header, side, room = _parts(frame)
    bits = 9 if _is_mpeg_1(frame) else 8
    borrowed = min(held, 2**bits - 1) << (16 - bits)
    return header + borrowed.to_bytes(2, "big").ljust(len(side), b"\0") + room


def _with_size(first: bytes, rest: int) -> bytes:
    """The decoder prints a warning if a Xing header states another size than the file has."""
    fields, flags = _xing_header(first)
    if not flags & 2:
        return first
    place = fields + 4 * (flags & 1)
    return first[:place] + (len(first) + rest).to_bytes(4, "big") + first[place + 4 :]
