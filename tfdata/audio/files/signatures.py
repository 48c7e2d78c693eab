"""Telling audio formats apart by their first bytes."""

import re

from tfdata.audio.files import mp3
from tfdata.audio.files.containers import container_of
from tfdata.core.errors import TFDataError
from tfdata.formats.signatures import what_it_looks_like

_CONTAINERS = re.compile(
    rb"(RIFF|RIFX|RF64)....WAVE|riff\x2e\x91|fLaC|OggS|FORM....AIF[FC]|\.snd\0|caff\0|NIST_1A", re.DOTALL
)
_MPEG_FRAME = re.compile(rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xfd]")
_UNSUPPORTED = {
    rb"ADIF": "AAC in ADIF",
    rb"\x30\x26\xb2\x75": "WMA",
    rb"#!AMR": "AMR",
    rb"wvpk": "WavPack",
    rb"MAC ": "Monkey's Audio",
    rb"\x0b\x77": "AC-3",
    rb"ajkg|NIST_1A.*shorten": "Shorten",
    rb"MThd": "MIDI",
}
_HOLDERS_OF_MP3 = (b"RIFF", b"FLV\x01", b"\0\0\x01\xba", b"\x30\x26\xb2\x75", b"\x93NUMPY", b"\x1f\x8b\x08")
"""AVI, Flash and MPEG films, ASF, NumPy arrays and gzip, whose own bytes must not pass for stray ones."""
_NOT_ZERO = re.compile(rb"[^\0]")


def after_padded_tags(data: bytes) -> int:
    """Where any ID3 tags end, with the padding that some taggers leave out of their size."""
    position = 0
    while data.startswith(b"ID3", position) and position + 10 <= len(data):
        position = _after_zeros(data, mp3.after_tags(data, position))
    return position


def _after_zeros(data: bytes, position: int) -> int:
    found = _NOT_ZERO.search(data, position)
    return found.start() if found else len(data)


def start_of_audio(data: bytes) -> int:
    """After any tags, and after the stray bytes that an MP3 file may start with."""
    start = after_padded_tags(data)
    if _CONTAINERS.match(data, start) or data.startswith(_HOLDERS_OF_MP3, start):
        return start
    # The mark of an AAC frame is so short that part of an MP3 frame may start with it.
    if (container := container_of(data[start : start + 8])) and (
        container.name != "AAC" or container.is_only_sound(data[start:])
    ):
        return start
    if what_it_looks_like(data[:512]):
        return start
    first = mp3.first_frame(data, _after_zeros(data, start))
    return start if first is None else first


def looks_like_audio(data: bytes) -> bool:
    """Whether the bytes start as a supported format does, which other data hardly ever will by chance.

    A film does not count, though its sound can be decoded.
    """
    start = start_of_audio(data)
    if container := container_of(data[start : start + 8]):
        return container.is_only_sound(data[start:])
    return bool(_CONTAINERS.match(data, start)) or mp3.starts_at(data, start)


def may_hold_floats(data: bytes) -> bool:
    """Whether the file is a WAV, an AIFF or the like, whose samples are not compressed as a rule."""
    start = after_padded_tags(data)
    return bool(_CONTAINERS.match(data, start)) and not data.startswith((b"fLaC", b"OggS"), start)


def check_format(data: bytes) -> None:
    for pattern, name in _UNSUPPORTED.items():
        if re.match(pattern, data[:1024], re.DOTALL):
            raise TFDataError(f"this is {name}, which is not supported; convert it to FLAC, WAV, Ogg or MP3")
    if not _CONTAINERS.match(data) and not _MPEG_FRAME.match(data):
        found = what_it_looks_like(data[:512]) if data else ": it is empty"
        raise TFDataError(f"this is not WAV, FLAC, Ogg, Opus, MP3 or another supported audio format{found}")
