"""The files that libsndfile reads, each with what its format needs to come out whole."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from tfdata.audio.files import chunks, mp3, ogg, wav
from tfdata.audio.files.recording import AudioHeader, Recording
from tfdata.core.errors import TFDataError
from tfdata.core.notes import note

_NIST_LENGTH = re.compile(rb"sample_count -i (\d{1,18})")
_UNKNOWN_LENGTH = 2**62
_BAD_FILE = 7
"""libsndfile's own words for this error say that the file does not exist."""
_BLOCK_VALUES = 2**18
_SEEKABLE = re.compile(r"PCM_|FLOAT|DOUBLE|[UA]LAW|(IMA|MS)_ADPCM|ALAC|VORBIS|OPUS")
_LONGEST_VORBIS_BLOCK = 8192
_SHORT_MP3_BYTES = 2**17
_EARLY_VORBIS_PAGE = "Granule position is nonsensical"
_WRONG_FLAC_LENGTH = "FLAC files of another length than their header states"


class _Bytes(io.BytesIO):
    def seek(self, offset: int, whence: int = 0, /) -> int:
        # A damaged header can ask for any offset, and an exception cannot pass through libsndfile.
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return super().seek(0, io.SEEK_END)


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after each read, which fails at the end of a FLAC of unknown length.
        return False


class SndfileRecording(Recording):
    _stream: Any = None

    def __init__(self, data: bytes) -> None:
        if chunks.has_sizes(data):
            data = chunks.with_one_header(data)
            data = chunks.with_true_size(data, chunks.extent_of(data))
        self._open(data)
        stated = _NIST_LENGTH.search(data, 0, 1024) if self.header.format == "NIST" else None
        if stated and int(stated[1]) > self._stream.frames + 1:
            raise TFDataError("the NIST file is cut short")

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def _load(self, data: bytes) -> None:
        self.close()
        try:
            self._stream = _Stream(_Bytes(data))
        except soundfile.LibsndfileError as error:
            reason = "no frame of it can be decoded" if error.code == _BAD_FILE else error.error_string
            raise TFDataError(f"the audio is damaged or cut short: {reason}") from error

    def _open(self, data: bytes) -> None:
        self._load(data)
        stream = self._stream
        name = stream.subtype.title() if stream.format == "OGG" else stream.format.replace("WAVEX", "WAV")
        # Only an MP3 file can state the length of its MPEG frames; otherwise libsndfile estimates it.
        is_estimate = stream.subtype.startswith("MPEG") and (name, stream.subtype) != (
            "MP3",
            "MPEG_LAYER_III",
        )
        self.exact_length = None if is_estimate or stream.frames >= _UNKNOWN_LENGTH else stream.frames
        self.header = AudioHeader(name, stream.samplerate, stream.channels, self.exact_length)

    def read(self, limit: int) -> NDArray[Any]:
        with self._translated_errors():
            return self._up_to(limit + 1) if self.exact_length is None else self._next(self.exact_length)

    def read_segment(self, start: int, count: int) -> NDArray[Any]:
        if (length := self.exact_length) is not None and (count := min(count, length - start)) <= 0:
            return np.empty((0, self.header.channels), np.float32)
        with self._translated_errors():
            for _ in self._blocks(start - self._seek_before(start, start + count)):
                pass
            return self._up_to(count) if length is None else self._next(count)

    def _seek_before(self, start: int, stop: int) -> int:
        """Go to `start`, or to an earlier sample if the file does not allow that, and say where."""
        can_seek = self.exact_length is not None and _SEEKABLE.match(self._stream.subtype)
        return int(self._stream.seek(start)) if start and can_seek else 0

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

    def _blocks(self, count: int) -> Iterator[NDArray[Any]]:
        """The next `count` samples, or as many of them as there are."""
        while count > 0:
            wanted = min(count, _BLOCK_VALUES // self.header.channels)
            yield (block := self._stream.read(wanted, "float32", always_2d=True))
            count = count - wanted if len(block) == wanted else 0

    def _up_to(self, count: int) -> NDArray[Any]:
        return np.concatenate([np.empty((0, self.header.channels), np.float32), *self._blocks(count)])


class WavRecording(SndfileRecording):
    """16-bit PCM needs no decoder."""

    _pcm: NDArray[np.int16] | None = None

    def __init__(self, data: bytes) -> None:
        form, extent = wav.format_of(data), chunks.extent_of(data)
        if (form.codec, form.bits, form.frame_bytes) == (wav.PCM, 16, 2 * form.channels):
            samples = self.exact_length = extent.size // form.frame_bytes
            self.header = AudioHeader("WAV", form.sample_rate, form.channels, samples)
            values = np.frombuffer(data, "<i2", samples * form.channels, extent.start)
            self._pcm = values.reshape(samples, form.channels)
            return
        try:
            self._open(chunks.with_true_size(data, extent))
        except TFDataError as error:
            if form.codec in wav.SUPPORTED:
                raise
            raise TFDataError(f"the WAV holds {form.codec_name}, which is not supported") from error

    def read(self, limit: int) -> NDArray[Any]:
        return super().read(limit) if self._pcm is None else self._pcm

    def read_segment(self, start: int, count: int) -> NDArray[Any]:
        return super().read_segment(start, count) if self._pcm is None else self._pcm[start : start + count]


class Mp3Recording(SndfileRecording):
    def __init__(self, data: bytes, frames: mp3.Frames) -> None:
        self._data, self._frames = data, frames
        for each in frames.notes:
            note(each)
        # A long file is not copied for the sake of a segment, and a short one is not opened twice.
        self._is_long = len(data) > _SHORT_MP3_BYTES
        self._open(mp3.excerpt(data, frames, 0, 0)[0] if self._is_long else mp3.whole(data, frames))
        if not frames.states_length:
            self.header = self.header._replace(samples=len(frames.places) * frames.samples_each)
            self.exact_length = None

    def read(self, limit: int) -> NDArray[Any]:
        if self._is_long:
            self._load(mp3.whole(self._data, self._frames))
        return super().read(limit)

    def _seek_before(self, start: int, stop: int) -> int:
        excerpt, position = mp3.excerpt(self._data, self._frames, start, stop)
        self._load(excerpt)
        return position


class OggRecording(SndfileRecording):
    """One stream. A cut by stream copy starts with a lead-in, which is kept, as FFmpeg keeps it."""

    def __init__(self, data: bytes, link: ogg.Link) -> None:
        data, self._last_page = data[link.start : link.stop], link.last_page
        try:
            self._open(data)
            has_lead_in = link.starts_early or _EARLY_VORBIS_PAGE in self._stream.extra_info
        except TFDataError:
            has_lead_in = True
        if not has_lead_in and link.most_padding is not None:
            with self._translated_errors(), _Stream(_Bytes(ogg.delayed(data))) as counted:
                has_lead_in = counted.frames > self._stream.frames + link.most_padding
        if has_lead_in:
            self._open(ogg.delayed(data))
            note("Ogg files of another length than their pages state")

    def read(self, limit: int) -> NDArray[Any]:
        with self._translated_errors():
            self._seek_before(0, 0)
        return super().read(limit)

    def _seek_before(self, start: int, stop: int) -> int:
        if self.exact_length is None:
            return 0
        if self._stream.subtype == "VORBIS":  # libsndfile lands on a wrong sample in the last page.
            start = max(0, min(start, self.exact_length - self._last_page - _LONGEST_VORBIS_BLOCK))
        elif not start and self.exact_length:
            # Only a seek drops the encoder's delay from an Opus stream whose time does not start at 0.
            return int(self._stream.seek(0))
        return super()._seek_before(start, stop)


class FlacRecording(SndfileRecording):
    """A file that was cut or joined by stream copy keeps the header of another, so its frames decide."""

    def __init__(self, data: bytes, is_as_stated: bool) -> None:
        self._stated = stated_flac_length(data)
        self._open(data if is_as_stated else _without_length(data)[: mp3.before_tags(data)])

    def read(self, limit: int) -> NDArray[Any]:
        samples = super().read(limit)
        if self._stated and not len(samples):
            raise TFDataError("the FLAC file is cut short: it ends before its samples")
        note(_WRONG_FLAC_LENGTH, self._stated not in (0, len(samples)))
        return samples

    def read_segment(self, start: int, count: int) -> NDArray[Any]:
        note(_WRONG_FLAC_LENGTH, self._stated not in (0, self.exact_length))
        return super().read_segment(start, count)


class UncheckedFlacRecording(SndfileRecording):
    """For reading whole, which shows at no cost whether the header is right."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._open(_without_length(data))

    def read(self, limit: int) -> NDArray[Any]:
        with suppress(TFDataError, soundfile.LibsndfileError):
            samples = self._next(stated_flac_length(self._data))
            if _has_ended(self._stream):
                return samples
        with FlacRecording(self._data, flac_is_as_stated(self._data)) as file:
            return file.read(limit)


def stated_flac_length(data: bytes) -> int:
    return int.from_bytes(data[21:26], "big") % 2**36


def _without_length(data: bytes) -> bytes:
    return b"".join([data[:21], bytes(byte & 0xF0 for byte in data[21:22]), bytes(4), memoryview(data)[26:]])


def flac_is_as_stated(data: bytes) -> bool:
    """Whether the frames, which are numbered, run from sample 0 to the last that the header states."""
    if not (stated := stated_flac_length(data)) or _starts_over(data):
        return False
    with suppress(soundfile.LibsndfileError), _Stream(_Bytes(_without_length(data))) as stream:
        stream.seek(0)
        stream.seek(stated - 1)
        return len(stream.read(1)) == 1 and _has_ended(stream)
    return False


def _starts_over(data: bytes) -> bool:
    """Whether the header of the first frame comes again, as in files that were joined by stream copy."""
    position, is_last = 4, False
    while not is_last and position < len(data):
        is_last = data[position] >= 0x80
        position += 4 + int.from_bytes(data[position + 1 : position + 4], "big")
    return data.find(data[position : position + 6], position + 1) > 0


def _has_ended(stream: _Stream) -> bool:
    try:
        return not len(stream.read(1))
    except soundfile.LibsndfileError:  # Tags may follow the last frame.
        return True
