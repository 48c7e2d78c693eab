"""A segment of a recording as a file of its own, which is cut when its record is loaded."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from tfdata.audio.base import MAX_VALUES, full_scale
from tfdata.audio.coding import Encode
from tfdata.audio.files.excerpts import marked
from tfdata.audio.files.reading import counted_length, open_audio
from tfdata.audio.files.recording import AudioHeader, Recording
from tfdata.audio.files.signatures import may_hold_floats
from tfdata.core.errors import TFDataError, shown
from tfdata.core.fields import FeatureType, Field
from tfdata.core.notes import note
from tfdata.formats.listed import Deferred
from tfdata.formats.media import may_be_audio
from tfdata.formats.shared_files import SharedFile

TIMES = dict.fromkeys(("offset", "duration"), Field(FeatureType.FLOAT32))
_OVERSHOOT_SECONDS = 0.5
"""Kaldi and Lhotse both let a segment end this long after its recording."""
_ROUNDING_SECONDS = 0.01
_LONGEST_SECONDS = 1e9
_SPEECH_BYTES_A_SECOND = 32_000
_MOST_FLAC_CHANNELS = 8
_UNCOMPRESSED = ("WAV", "WAVEX", "RF64", "W64", "AIFF", "NIST", "AU", "CAF")
_WHOLE_NUMBERS = ("PCM_S8", "PCM_U8", "PCM_16", "PCM_24", "ULAW", "ALAW")
_READ_WHOLE_BYTES = 1 << 20


def seconds_in(value: Any, name: str) -> float:
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool) and 0 <= (seconds := float(value)) <= _LONGEST_SECONDS:
            return seconds
    raise TFDataError(f"{shown(value)} is not a number of seconds", field=name)


@dataclass
class Segment(Deferred):
    """`offset` is `None` where a row gives only a duration, which is then often the file's own, rounded."""

    file: Deferred
    offset: float | None
    duration: float | None
    channels: Sequence[int] | None = None
    must_be_wav: bool = False
    file_name = None

    def size(self) -> int:
        """A guess, since only the file knows its rate."""
        return min(self.file.size(), math.ceil((self.duration or _LONGEST_SECONDS) * _SPEECH_BYTES_A_SECOND))

    def stamp(self) -> object:
        return self.file.stamp()

    def times(self) -> dict[str, Any]:
        duration = _Remainder(self.file, self.offset or 0) if self.duration is None else self.duration
        return {"offset": self.offset or 0.0, "duration": duration}

    def load(self) -> bytes:
        if not self.offset and self.duration is None and self.channels is None:
            return bytes(self.file.load())
        with _errors_naming(self.file):
            with _opened_in_place(self.file) as recording, suppress(soundfile.LibsndfileError):
                if recording is not None:
                    return self._cut(recording, self.file.load, holds_floats=False)
            data = self.file.load()
            with open_audio(data, for_segment=True) as recording:
                return self._cut(recording, lambda: data, may_hold_floats(data))

    def _cut(self, recording: Recording, whole: Callable[[], bytes], holds_floats: bool) -> bytes:
        format, rate, channels, length = recording.header
        kept = list(range(channels) if self.channels is None else self.channels)
        if not all(0 <= channel < channels for channel in kept):
            raise TFDataError(f"there is no channel {max(kept)}: the file has {channels}, counted from 0")
        if not self.offset and kept == list(range(channels)) and length and self._lasts(length / rate):
            return whole()
        start, limit = round((self.offset or 0) * rate), MAX_VALUES // channels
        count = None if self.duration is None else round(self.duration * rate)
        if count == 0 or (count or (length or 0) - start) > limit:
            raise TFDataError(f"a segment has 1 to {limit:,} samples, not {self.duration} s at {rate} Hz")
        samples = recording.read_segment(start, count or limit)
        missing = count - len(samples) if count else 0
        if not len(samples) or missing > _OVERSHOOT_SECONDS * rate:
            end = (start + len(samples)) / rate if len(samples) else length and length / rate
            span = f"from {start / rate:.3f} s" + (f" to {(start + count) / rate:.3f} s" if count else "")
            raise TFDataError(
                f"the segment {span} passes the recording's end" + f", at {end or 0:.3f} s" * bool(end)
            )
        note("segments cut at the end of their recording, by at most 0.5 s", missing > 0)
        values = samples[:, kept].astype(np.float32) / np.float32(full_scale(samples.dtype))
        as_wav = self.must_be_wav or format in _UNCOMPRESSED
        return marked(_encoded(values, rate, as_wav, holds_floats), self.offset or 0)

    def _lasts(self, seconds: float) -> bool:
        slack = _OVERSHOOT_SECONDS if self.offset is None else _ROUNDING_SECONDS
        return self.duration is None or -slack <= self.duration - seconds <= slack


@dataclass
class _Remainder(Deferred):
    """The seconds from `offset` to the end of the file."""

    file: Deferred
    offset: float
    file_name = None

    def load(self) -> float:
        with _errors_naming(self.file):
            with _opened_in_place(self.file) as recording:
                if recording is not None and recording.exact_length:
                    return recording.exact_length / recording.header.sample_rate - self.offset
            with open_audio(data := self.file.load(), for_segment=True) as recording:
                length = recording.exact_length or counted_length(data)
                return length / recording.header.sample_rate - self.offset


@contextmanager
def _errors_naming(file: Deferred) -> Iterator[None]:
    try:
        yield
    except TFDataError as error:
        if file.file_name is not None and file.file_name not in error.reason:
            error.reason = f"{file.file_name!r}: {error.reason}"
        raise


class _InPlace(Recording):
    """A long file on a local disk, of which only the segment is read."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.header = AudioHeader(stream.format, stream.samplerate, stream.channels, stream.frames)
        self.exact_length = stream.frames

    def read_segment(self, start: int, count: int) -> NDArray[Any]:
        self._stream.seek(min(start, self._stream.frames))
        return self._stream.read(count, "float32", always_2d=True)  # type: ignore[no-any-return]


@contextmanager
def _opened_in_place(file: Deferred) -> Iterator[Recording | None]:
    """`None` unless seeking gives the very samples that decoding the whole file would."""
    stored = file.as_file() if file.size() > _READ_WHOLE_BYTES else None
    if stored is None or not stored.is_local:
        yield None
        return
    with stored.open():  # Leaving it finds out whether the file has changed meanwhile.
        stream = None
        with suppress(soundfile.LibsndfileError):  # Reading it whole will say what is wrong.
            stream = soundfile.SoundFile(stored.location)
        if stream is None:
            yield None
            return
        with stream:
            is_exact = stream.format in ("FLAC", *_UNCOMPRESSED) and stream.subtype in _WHOLE_NUMBERS
            yield _InPlace(stream) if is_exact and 0 < stream.frames < 2**62 else None


def _encoded(samples: NDArray[np.float32], rate: int, as_wav: bool, holds_floats: bool) -> bytes:
    """In the fewest bits that lose nothing. What was lossy already gets 16."""
    fitting = (bits for bits in (16, 24) if _are_whole(samples * np.float32(2 ** (bits - 1)), bits))
    bits = next(fitting, 32 if holds_floats else 16)
    is_flac = not as_wav and bits < 32 and samples.shape[1] <= _MOST_FLAC_CHANNELS
    return Encode("flac" if is_flac else "wav", bits=bits).encoded_file(samples, rate)


def _are_whole(values: NDArray[Any], bits: int) -> bool:
    most = 2 ** (bits - 1)
    return -most <= values.min() and values.max() < most and np.array_equal(values, np.rint(values))


class Sharing:
    """Lets the segments of one block that lie in one recording share a read of it."""

    def __init__(self, find: Callable[[str], Deferred]) -> None:
        self._find = find
        self._first: dict[str, Segment] = {}

    def segment(
        self, path: str, offset: float | None, duration: float | None, channels: Sequence[int] | None = None
    ) -> Segment:
        if (first := self._first.get(path)) is None:
            return self._first.setdefault(path, Segment(self._find(path), offset, duration, channels))
        if not isinstance(first.file, SharedFile):
            first.file = SharedFile(first.file)
        return Segment(first.file, offset, duration, channels)


def names_audio(file: Any) -> bool:
    return isinstance(file, Deferred) and may_be_audio(file.file_name or "")
