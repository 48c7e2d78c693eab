"""The frames of an MP3 file.

libsndfile never reads past the length that it expects. That comes from a Xing header, which covers only the
first of several joined files, or else from the size of the file and of its first frame, which is too short
for many files of variable bit rate. Its seeking gives wrong samples where frames borrow bits from earlier
ones, so a segment is read from an excerpt of the file instead. It gives up at some stray bytes, so it is
handed only the frames.
"""

import re
from array import array
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from tfdata.core.errors import TFDataError

_MPEG_1 = 3
_RATES = {_MPEG_1: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_KILOBITS_1 = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_KILOBITS_2 = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_HEADER = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xeb]")
_OTHER_TAG = re.compile(rb"APETAGEX|LYRICSBEGIN")
_FRAMES_TO_BE_SURE = 4
_MOST_STRAY_BEFORE, _MOST_STRAY_BETWEEN = 2**16, 2**10
"""The bytes that libsndfile's decoder would pass over."""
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
    form: tuple[int, bool]
    """The rate, and whether there is only one channel."""


@lru_cache(maxsize=4096)
def _frame(header: bytes) -> _Frame | None:
    """What the first four bytes of a Layer III frame say."""
    if len(header) < 4 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return None
    version, bit_rate, rate = header[1] >> 3 & 3, header[2] >> 4, header[2] >> 2 & 3
    if version not in _RATES or bit_rate in (0, 15) or rate == 3:
        return None
    samples, kilobits = (1152, _KILOBITS_1) if version == _MPEG_1 else (576, _KILOBITS_2)
    padding, hertz = header[2] >> 1 & 1, _RATES[version][rate]
    size = samples * 125 * kilobits[bit_rate - 1] // hertz + padding
    return _Frame(size, samples, (hertz, header[3] >> 6 == 3))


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


def before_tags(data: bytes) -> int:
    """Where the APE and ID3v1 tags at the end start."""
    end = len(data) - 128 * (data[-128:-125] == b"TAG")
    if end >= 32 and data.startswith(b"APETAGEX", end - 32):
        has_header = data[end - 9] >> 7
        end -= int.from_bytes(data[end - 20 : end - 16], "little") + 32 * has_header
    return max(end, 0)


def starts_at(data: bytes, position: int) -> bool:
    """Whether two frames follow each other there."""
    first = _frame(data[position : position + 4])
    return first is not None and _frame(data[position + first.size : position + first.size + 4]) is not None


def first_frame(data: bytes, position: int) -> int | None:
    """Where the frames start, at `position` or after stray bytes."""
    if starts_at(data, position) or _stated_frames(data, position) is not None:
        return position
    return _next_frame(data, position, position + _MOST_STRAY_BEFORE)


def _next_frame(data: bytes, start: int, stop: int) -> int | None:
    return next(
        (each.start() for each in _HEADER.finditer(data, start, stop) if _is_sure(data, each.start())), None
    )


def _is_sure(data: bytes, position: int) -> bool:
    """Whether more frames of one form follow each other there than other data has by chance."""
    forms = set()
    for _ in range(_FRAMES_TO_BE_SURE):
        frame = _frame(header := data[position : position + 4])
        # A repeating pattern, such as pixels of one colour, has its "header" inside the frame too.
        if frame is None or header in data[position + 1 : position + frame.size]:
            return False
        forms.add(frame.form)
        position += frame.size
    return len(forms) == 1


class Frames(NamedTuple):
    """The whole frames of a file. A Xing header that is wrong about the length is left out."""

    places: "array[int]"
    runs: list[slice]
    """The stretches of the file that they fill."""
    samples_each: int
    states_length: bool
    notes: list[str]


def _xing_header(frame: bytes) -> tuple[int, int]:
    """Where its fields start, and the flags that say which it has. Both are 0 if there is none."""
    for name in (b"Xing", b"Info"):
        if (start := frame.find(name, 13, 42)) > 0:
            return start + 8, int.from_bytes(frame[start + 4 : start + 8], "big")
    return 0, 0


def _stated_frames(data: bytes, place: int) -> int | None:
    """How many frames follow the one at `place`, if that has a Xing header to say so."""
    head = data[place : place + 64]
    fields, flags = _xing_header(head)
    return int.from_bytes(head[fields : fields + 4], "big") if flags & 1 and _frame(head[:4]) else None


def frames_of(data: bytes, after_stray_bytes: bool) -> Frames | None:
    """`None` unless the file starts with a Layer III frame."""
    if (first := _frame(data[:4])) is None:
        return None
    places, runs = _walk(data)
    stated, end = _stated_frames(data, 0), runs[-1].stop
    gaps = [(a.stop, b.start) for a, b in pairwise(runs) if _is_stray(data, a.stop, b.start)]
    # A file that was joined on starts with a frame that borrows nothing.
    holes = [(start, stop) for start, stop in gaps if _borrowed(_frame_at(data, stop))]
    is_as_stated = stated == len(places) - 1
    # Other containers of MP3 frames look like stray bytes before them, and then holes.
    tolerated = 0 if after_stray_bytes or stated is not None else _MOST_STRAY_BETWEEN
    for start, stop in () if is_as_stated else holes:
        if stop - start > tolerated:
            raise TFDataError(f"the MP3 file is damaged: no frame starts at byte {start:,}")
    is_cut = _frame(data[end : end + 4]) is not None
    # The header's own frame should not be in its count, but some encoders include it.
    if stated is not None and len(places) < stated + (is_cut or bool(gaps)):
        found = max(0, len(places) - 1)
        raise TFDataError(f"the MP3 file is damaged or cut short: it has {found:,} of its {stated:,} frames")
    if stated is not None and not is_as_stated:
        places, runs = places[1:], [slice(first.size, runs[0].stop), *runs[1:]]
    has_stray_end = _is_stray(data, end, len(data))
    if len(places) < (_FRAMES_TO_BE_SURE if has_stray_end and not is_as_stated else 1):
        raise TFDataError("the MP3 file is damaged or cut short, or is other data that starts as one does")
    notes = {
        "MP3 files with stray bytes or part of a frame at an end": after_stray_bytes or has_stray_end,
        "MP3 files with stray bytes between their frames": gaps,
    }
    return Frames(places, runs, first.samples, is_as_stated, [each for each in notes if notes[each]])


def _walk(data: bytes) -> tuple["array[int]", list[slice]]:
    places, runs, form = array("q"), [], None
    start: int | None = 0
    while start is not None:
        position = start
        while (frame := _frame(data[position : position + 4])) and position + frame.size <= len(data):
            if len(places) < 2:  # The first may hold a Xing header, and is then never decoded.
                form = frame.form
            elif frame.form != form:
                if _is_sure(data, position):
                    raise TFDataError(
                        "the MP3 file changes its rate or its channels: it is several files joined"
                    )
                break
            places.append(position)
            position += frame.size
        runs.append(slice(start, position))
        start = after_tags(data, position)
        if start == position or not _frame(data[start : start + 4]):
            start = _next_frame(data, start, len(data))
    return places, runs


def _is_stray(data: bytes, start: int, stop: int) -> bool:
    return after_tags(data, start) < stop and not _OTHER_TAG.search(data, start, stop)


def whole(data: bytes, frames: Frames) -> bytes:
    """A file that libsndfile reads to the end."""
    view = memoryview(data)
    return _playable(b"".join(view[run] for run in frames.runs), len(frames.places), frames.states_length)


def _playable(body: bytes, count: int, states_length: bool) -> bytes:
    """Where no length is stated, an empty tag makes the file long enough for `count` of its first frame."""
    first = _frame_at(body, 0)
    if states_length:
        return _with_size(first, len(body) - len(first)) + memoryview(body)[len(first) :]
    size = min(max((count + 1) * (len(first) + 1) - len(body), 0), _MAX_TAG)
    tag = b"ID3\x03\x00\x00" + bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0))
    return b"".join([body, tag, bytes(size)])


def excerpt(data: bytes, frames: Frames, start: int, stop: int) -> tuple[bytes, int]:
    """A short file that decodes to the same samples from `start` to `stop`, and how much earlier it has them.

    It keeps the first frame, which may say how many samples to drop. Silent frames follow that hold what the
    next ones borrow.
    """
    places, each = frames.places, frames.samples_each
    last = min((stop + _MOST_DELAY) // each + 1, len(places) - 1)
    audible = max(1, min(start // each, last) - _SETTLING_FRAMES)
    first, held = audible, 0
    while first > 1 and (held < _MOST_BORROWED or (first - 1) % _FRAMES_IN_PHASE):
        first -= 1
        held += len(_parts(_frame_at(data, places[first]))[2])
    if first == 1:
        audible = 1
    pieces, held = [_frame_at(data, places[0])], 0
    for place in places[first:audible]:
        pieces.append(_silenced(frame := _frame_at(data, place), held))
        held += len(_parts(frame)[2])
    pieces += [_frame_at(data, place) for place in places[audible : last + 1]]
    return _playable(b"".join(pieces), len(pieces), frames.states_length), (first - 1) * each


def _frame_at(data: bytes, place: int) -> bytes:
    frame = _frame(data[place : place + 4])
    assert frame is not None
    return data[place : place + frame.size]


def _is_mpeg_1(frame: bytes) -> bool:
    return frame[1] >> 3 & 3 == _MPEG_1


def _parts(frame: bytes) -> tuple[bytes, bytes, bytes]:
    """The header with any checksum, the side information, and the room for coded samples."""
    is_mono, header = frame[3] >> 6 == 3, 4 if frame[1] & 1 else 6
    side = (17 if is_mono else 32) if _is_mpeg_1(frame) else (9 if is_mono else 17)
    return frame[:header], frame[header : header + side], frame[header + side :]


def _borrowed(frame: bytes) -> int:
    """How many bytes of its coded samples lie in earlier frames."""
    return int.from_bytes(_parts(frame)[1][:2], "big") >> (7 if _is_mpeg_1(frame) else 8)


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
