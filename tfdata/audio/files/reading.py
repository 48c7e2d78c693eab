"""From the bytes of an audio file to its header and its samples."""

import io
import re
from typing import Any, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from tfdata.audio.files import mp3, ogg, wav
from tfdata.audio.files.signatures import check_format, start_of_audio
from tfdata.core.errors import TFDataError

_WRONG_SIZE = re.compile(r"(?:SSND|data|Data Size|Riff size|riff) *: (\d+) \(should be (\d+)\)")
_NIST_LENGTH = re.compile(rb"sample_count -i (\d{1,18})")
_FLAC_OPENING = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_UNKNOWN_LENGTH = 2**62
_BLOCK_VALUES = 2**18


class AudioHeader(NamedTuple):
    format: str
    sample_rate: int
    channels: int
    samples: int | None
    """In each channel. `None` where only decoding can tell."""


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after each read, which fails at the end of a FLAC of unknown length.
        return False


class AudioFile:
    """An open file. One that is damaged, cut short or in an unsupported format is a `TFDataError`."""

    header: AudioHeader

    def __init__(self, data: bytes) -> None:
        self._pcm: NDArray[np.int16] | None = None
        self._stream: Any = None
        self._is_exact = True
        data = data[start_of_audio(data) :]
        if _is_joined(data):
            raise TFDataError("these are several files joined together; split them first")
        if wav.is_wav(data):
            self._open_wav(data, wav.parse(data))
        else:
            check_format(data)
            self._open_other(data)

    def __enter__(self) -> "AudioFile":
        return self

    def __exit__(self, *_: object) -> None:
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

    def _open_other(self, data: bytes) -> None:
        if data.startswith(ogg.MAGIC):
            ogg.check(data)
        elif lengthened := mp3.without_declared_length(data):
            self._open(lengthened[0])
            self.header, self._is_exact = self.header._replace(samples=lengthened[1]), False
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
        """(samples, channels) as float32, or as a read-only view of the bytes if those hold int16.

        Where the length is not known beforehand, this stops soon after `limit` samples.
        """
        if self._pcm is not None:
            return self._pcm
        name, _, _, expected = self.header
        try:
            if expected is None or not self._is_exact:
                return self._read_to_end(limit)
            samples: NDArray[Any] = self._stream.read(expected, "float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise TFDataError(f"the {name} file is damaged or cut short: {error.error_string}") from error
        if len(samples) < expected:
            raise TFDataError(
                f"the {name} file is damaged or cut short: it gave {len(samples):,} of {expected:,} samples"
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
