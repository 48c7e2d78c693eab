"""From the bytes of an audio file to its header and its samples."""

import re
from collections.abc import Callable
from functools import partial

from tfdata.audio.base import MAX_VALUES
from tfdata.audio.files import mp3, ogg, sndfile, wav
from tfdata.audio.files.chain import ChainRecording
from tfdata.audio.files.containers import JOINED, container_of
from tfdata.audio.files.ffmpeg import FfmpegRecording
from tfdata.audio.files.recording import Recording
from tfdata.audio.files.signatures import after_padded_tags, check_format, start_of_audio
from tfdata.core.errors import TFDataError

_FLAC_OPENING = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_OPENERS_KEPT = 64
_LENGTHS_KEPT = 2**16

_Opener = Callable[[bytes], Recording]
"""Holds what a pass over the whole of a file has found, but not the file."""

_openers: dict[tuple[int, int], _Opener] = {}
_lengths: dict[tuple[int, int], int] = {}


def open_audio(data: bytes, for_segment: bool = False, *, unchecked_samples: int = 0) -> Recording:
    """A file in an unsupported format is a `TFDataError`.

    Checking a long file takes longer than decoding a segment of it, so `for_segment` remembers the check.
    For a caller that will `read` it whole, a FLAC file that states up to `unchecked_samples` opens sooner,
    with no length in its header.
    """
    start = start_of_audio(data)
    body = data[start:]
    if not for_segment or wav.is_wav(body):
        return _checked(body, start > after_padded_tags(data), unchecked_samples)(body)
    # Bytes keep their hash, so this is free for rows that share them, and it keeps no file alive.
    key = len(data), hash(data)
    opener = _openers[key] = _openers.get(key) or _checked(body, start > after_padded_tags(data), 0)
    for old in list(_openers)[:-_OPENERS_KEPT]:
        _openers.pop(old, None)
    return opener(body)


def counted_length(data: bytes) -> int:
    """The samples in each channel of a file that does not state them. It is decoded only the first time."""
    key = len(data), hash(data)
    if (length := _lengths.get(key)) is None:
        with open_audio(data, for_segment=True) as file:
            length = len(file.read(MAX_VALUES // file.header.channels))
        if len(_lengths) < _LENGTHS_KEPT:
            _lengths[key] = length
    return length


def _checked(data: bytes, after_stray_bytes: bool, unchecked_samples: int) -> _Opener:
    if _is_joined(data):
        raise TFDataError(JOINED)
    if wav.is_wav(data):
        return sndfile.WavRecording
    if container := container_of(data):
        container.check(data)
        return partial(FfmpegRecording, container=container)
    check_format(data)
    if data.startswith(b"fLaC"):
        if 0 < sndfile.stated_flac_length(data) <= unchecked_samples:
            return sndfile.UncheckedFlacRecording
        return partial(sndfile.FlacRecording, is_as_stated=sndfile.flac_is_as_stated(data))
    if data.startswith(ogg.MAGIC):
        links = [partial(sndfile.OggRecording, link=link) for link in ogg.links_of(data)]
        return links[0] if len(links) == 1 else partial(ChainRecording, links=links)
    frames = mp3.frames_of(data, after_stray_bytes)
    return sndfile.SndfileRecording if frames is None else partial(sndfile.Mp3Recording, frames=frames)


def _is_joined(data: bytes) -> bool:
    """Whether a second WAV or FLAC follows the first, which is all that libsndfile would read."""
    if wav.is_wav(data):
        end = 8 + int.from_bytes(data[4:8], "little")
        return wav.is_wav(data[end : end + 12])
    return data.startswith(b"fLaC") and _FLAC_OPENING.search(data, 4) is not None
