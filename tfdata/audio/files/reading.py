"""From the bytes of an audio file to its header and its samples."""

import io
import re
from typing import Any, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from tfdata.audio.files import mp3, ogg, wav
from tfdata.core.errors import TFDataError
from tfdata.formats.signatures import what_it_looks_like

_SUPPORTED = re.compile(
    rb"(RIFF|RIFX|RF64)....WAVE|riff\x2e\x91|fLaC|OggS|FORM....AIF[FC]|\.snd|caff\0|NIST_1A"
    rb"|\xff[\xe2-\xe7\xf2-\xf7\xfa-\xfd]",
    re.DOTALL,
)
_UNSUPPORTED = {
    rb"....ftyp": "MP4 or M4A (AAC or ALAC)",
    rb"\xff[\xf0\xf1\xf8\xf9]|ADIF": "AAC",
    rb"\x1a\x45\xdf\xa3": "WebM or Matroska",
    rb"\x30\x26\xb2\x75": "WMA",
    rb"#!AMR": "AMR",
    rb"wvpk": "WavPack",
    rb"MAC ": "Monkey's Audio",
    rb"\x0b\x77": "AC-3",
    rb"ajkg|NIST_1A.*shorten": "Shorten",
    rb"MThd": "MIDI",
}
_LEADING_ZEROS = re.compile(rb"\0*")
_WRONG_SIZE = re.compile(r"(?:SSND|Data Size|Riff size|riff) *: (\d+) \(should be (\d+)\)")
_NIST_LENGTH = re.compile(rb"sample_count -i (\d{1,18})")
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


def looks_like_audio(data: bytes) -> bool:
    """Whether the bytes start as a supported format does."""
    return bool(_SUPPORTED.match(data, _start(data)))


def _start(data: bytes) -> int:
    if not data.startswith(b"ID3"):
        return 0
    # Some taggers leave padding that the tag's size does not count.
    padding = _LEADING_ZEROS.match(data, mp3.after_tags(data))
    assert padding is not None
    return padding.end()


class AudioFile:
    """An open file. One that is damaged, cut short or in an unsupported format is a `TFDataError`."""

    header: AudioHeader

    def __init__(self, data: bytes) -> None:
        self._pcm: NDArray[np.int16] | None = None
        self._stream: Any = None
        self._is_exact = True
        data = data[_start(data) :]
        if wav.is_wav(data):
            self._open_wav(data, wav.parse(data))
        else:
            _check_format(data)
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
        if self._stream.subtype in ("MPEG_LAYER_I", "MPEG_LAYER_II"):
            self._is_exact = False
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


def _check_format(data: bytes) -> None:
    for pattern, name in _UNSUPPORTED.items():
        if re.match(pattern, data[:1024], re.DOTALL):
            raise TFDataError(f"this is {name}, which is not supported; convert it to FLAC, WAV, Ogg or MP3")
    if not _SUPPORTED.match(data):
        found = what_it_looks_like(data[:512]) if data else ": it is empty"
        raise TFDataError(f"this is not WAV, FLAC, Ogg, Opus, MP3 or another supported audio format{found}")
