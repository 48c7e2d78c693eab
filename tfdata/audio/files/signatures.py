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
_NOT_ZERO = re.compile(rb"[^\0]")


def start_of_audio(data: bytes) -> int:
    """Where any ID3 tags end, with the padding that some taggers leave out of their size."""
    if not data.startswith(b"ID3"):
        return 0
    found = _NOT_ZERO.search(data, mp3.after_tags(data))
    return found.start() if found else len(data)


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
    start = start_of_audio(data)
    return bool(_CONTAINERS.match(data, start)) and not data.startswith((b"fLaC", b"OggS"), start)


def check_format(data: bytes) -> None:
    for pattern, name in _UNSUPPORTED.items():
        if re.match(pattern, data[:1024], re.DOTALL):
            raise TFDataError(f"this is {name}, which is not supported; convert it to FLAC, WAV, Ogg or MP3")
    if not _CONTAINERS.match(data) and not _MPEG_FRAME.match(data):
        found = what_it_looks_like(data[:512]) if data else ": it is empty"
        raise TFDataError(f"this is not WAV, FLAC, Ogg, Opus, MP3 or another supported audio format{found}")
