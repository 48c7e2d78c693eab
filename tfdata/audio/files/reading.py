"""From the bytes of an audio file to its header and its samples."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from tfdata.audio.base import MAX_VALUES
from tfdata.audio.files import mp3, ogg, wav
from tfdata.audio.files.containers import JOINED, container_of
from tfdata.audio.files.ffmpeg import FfmpegRecording
from tfdata.audio.files.recording import AudioHeader, Recording
from tfdata.audio.files.signatures import check_format, start_of_audio
from tfdata.core.errors import TFDataError

_WRONG_SIZE = re.compile(r"(?:SSND|data|Data Size|Riff size|riff) *: (\d+) \(should be (\d+)\)")
_NIST_LENGTH = re.compile(rb"sample_count -i (\d{1,18})")
_FLAC_OPENING = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_UNKNOWN_LENGTH = 2**62
_BLOCK_VALUES = 2**18
_SEEKABLE = re.compile(r"PCM_|FLOAT|DOUBLE|[UA]LAW|(IMA|MS)_ADPCM|ALAC|VORBIS|OPUS")
_LONGEST_VORBIS_BLOCK = 8192
_SURVEYS_KEPT = 64
_LENGTHS_KEPT = 2**16


class _Survey(NamedTuple):
    """What a pass over the whole of a file has found, besides that nothing is wrong with it."""

    frames: mp3.Frames | None = None
    last_page: int = 0
    """The samples in it, for Vorbis."""


_surveys: dict[tuple[int, int], _Survey] = {}
_lengths: dict[tuple[int, int], int] = {}


def open_audio(data: bytes, for_segment: bool = False) -> Recording:
    """A file in an unsupported format is a `TFDataError`.

    Checking a long file takes longer than decoding a segment of it, so `for_segment` remembers the check.
    """
    body = data[start_of_audio(data) :]
    if not for_segment or wav.is_wav(body):
        survey = _surveyed(body)
    else:
        # Bytes keep their hash, so this is free for rows that share them, and it keeps no file alive.
        key = len(data), hash(data)
        survey = _surveys[key] = _surveys.get(key) or _surveyed(body)
        for old in list(_surveys)[:-_SURVEYS_KEPT]:
            _surveys.pop(old, None)
    container = container_of(body)
    return _SndfileRecording(body, survey) if container is None else FfmpegRecording(body, container)


def counted_length(data: bytes) -> int:
    """The samples in each channel of a file that does not state them. It is decoded only the first time."""
    key = len(data), hash(data)
    if (length := _lengths.get(key)) is None:
        with open_audio(data, for_segment=True) as file:
            length = len(file.read(MAX_VALUES // file.header.channels))
        if len(_lengths) < _LENGTHS_KEPT:
            _lengths[key] = length
    return length


def _surveyed(data: bytes) -> _Survey:
    if _is_joined(data):
        raise TFDataError(JOINED)
    if container := container_of(data):
        container.check(data)
    elif not wav.is_wav(data):
        check_format(data)
    if data.startswith(ogg.MAGIC):
        ogg.check(data)
        return _Survey(last_page=ogg.samples_in_last_page(data))
    return _Survey(mp3.frames_of(data))


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after each read, which fails at the end of a FLAC of unknown length.
        return False


class _SndfileRecording(Recording):
    def __init__(self, data: bytes, survey: _Survey) -> None:
        self._data, self._survey = data, survey
        self._pcm: NDArray[np.int16] | None = None
        self._stream: Any = None
        self._is_exact = True
        if wav.is_wav(data):
            self._open_wav(data, wav.parse(data))
        else:
            self._open_other(data, survey.frames)
        self.exact_length = self.header.samples if self._is_exact else None

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def _open_wav(self, data: bytes, found: wav.Wav) -> None:
        if (found.codec, found.bits, found.frame_bytes) == (wav.PCM, 16, 2 * found.channels):
            samples = found.size // found.frame_bytes
            self.header = AudioHeader("WAV", found.sample_rate, found.channels, samples)
            values = np.frombuffer(data, "<i2", samples * found.channels, found.start)
            self._pcm = values.reshape(samples, found.channels)
            return
        try:
            self._open(wav.with_true_sizes(data, found) if found.is_streamed else data)
        except TFDataError as error:
            if found.codec in wav.SUPPORTED:
                raise
            raise TFDataError(f"the WAV holds {found.codec_name}, which is not supported") from error

    def _open_other(self, data: bytes, frames: mp3.Frames | None) -> None:
        if frames is not None and not frames.states_length:
            self._open(mp3.lengthened(data, frames))
            self.header = self.header._replace(samples=len(frames.places) * frames.samples_each)
            self._is_exact = False
            return
        self._open(data)
        # libsndfile shortens these formats to what is there, and says so only in its log.
        sizes = _WRONG_SIZE.findall(self._stream.extra_info)
        if self.header.format == "NIST":
            sizes = [(declared, self.header.samples) for declared in _NIST_LENGTH.findall(data, 0, 1024)]
        if any(int(present) + 1 < int(declared) < wav.PLACEHOLDER for declared, present in sizes):
            raise TFDataError(f"the {self.header.format} file is cut short")

    def _open(self, data: bytes) -> None:
        try:
            stream = self._stream = _Stream(_Bytes(data))
        except soundfile.LibsndfileError as error:
            raise TFDataError(f"the audio is damaged or cut short: {error.error_string}") from error
        name = stream.subtype.title() if stream.format == "OGG" else stream.format.replace("WAVEX", "WAV")
        samples = stream.frames if stream.frames < _UNKNOWN_LENGTH else None
        self.header = AudioHeader(name, stream.samplerate, stream.channels, samples)
        # Only an MP3 file can state the length of its MPEG frames; otherwise libsndfile estimates it.
        self._is_exact = not stream.subtype.startswith("MPEG") or (name, stream.subtype) == (
            "MP3",
            "MPEG_LAYER_III",
        )

    def read(self, limit: int) -> NDArray[Any]:
        if self._pcm is not None:
            return self._pcm
        with self._translated_errors():
            return self._read_to_end(limit) if self.exact_length is None else self._next(self.exact_length)

    def read_segment(self, start: int, count: int) -> NDArray[Any]:
        if self._pcm is not None:
            return self._pcm[start : start + count]
        if (length := self.exact_length) is not None and (count := min(count, length - start)) <= 0:
            return np.empty((0, self.header.channels), np.float32)
        with self._translated_errors():
            if (position := self._seek_before(start, start + count)) is None:
                return self._whole()[start : start + count].copy()
            wanted = start + count - position
            samples = self._read_to_end(wanted)[:wanted] if length is None else self._next(wanted)
        return samples[start - position :]

    def _seek_before(self, start: int, stop: int) -> int | None:
        """Go to `start` or a little before it, and say where. `None` if the file does not allow that."""
        stream, frames = self._stream, self._survey.frames
        if frames is not None:
            if (found := mp3.excerpt(self._data, frames, start, stop)) is None:
                return None
            stream.close()
            self._stream = _Stream(_Bytes(found[0]))
            return found[1]
        if self.exact_length is None or not _SEEKABLE.match(stream.subtype):
            return None
        if stream.subtype == "VORBIS":  # libsndfile lands on a wrong sample in the last page.
            start = max(0, min(start, self.exact_length - self._survey.last_page - _LONGEST_VORBIS_BLOCK))
        return int(stream.seek(start)) if start else 0

    def _whole(self) -> NDArray[Any]:
        limit = MAX_VALUES // self.header.channels
        if (self.header.samples or 0) > limit or len(samples := self.read(limit)) > limit:
            raise TFDataError(f"this {self.header.format} file cannot seek, and is too long to decode whole")
        return samples

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except soundfile.LibsndfileError as error:
            reason = f"the {self.header.format} file is damaged or cut short: {error.error_string}"
            raise TFDataError(reason) from error

    def _next(self, count: int) -> NDArray[Any]:
        name = self.header.format
        samples: NDArray[Any] = self._stream.read(count, "float32", always_2d=True)
        if len(samples) < count:
            raise TFDataError(
                f"the {name} file is damaged or cut short: it gave {len(samples):,} of {count:,} samples"
            )
        if self._stream.subtype in ("FLOAT", "DOUBLE") and not np.isfinite(samples).all():
            raise TFDataError(f"the {name} file holds NaN or infinite samples")
        return samples

    def _read_to_end(self, limit: int) -> NDArray[Any]:
        blocks: list[NDArray[Any]] = []
        size = _BLOCK_VALUES // self.header.channels
        while not blocks or (len(blocks[-1]) == size and len(blocks) * size <= limit):
            blocks.append(self._stream.read(size, "float32", always_2d=True))
        return np.concatenate(blocks)


class _Bytes(io.BytesIO):
    def seek(self, offset: int, whence: int = 0, /) -> int:
        # A damaged header can ask for any offset, and an exception cannot pass through libsndfile.
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return super().seek(0, io.SEEK_END)


def _is_joined(data: bytes) -> bool:
    """Whether a second WAV or FLAC follows the first, which is all that libsndfile would read."""
    if wav.is_wav(data):
        end = 8 + int.from_bytes(data[4:8], "little")
        return wav.is_wav(data[end : end + 12])
    return data.startswith(b"fLaC") and _FLAC_OPENING.search(data, 4) is not None
