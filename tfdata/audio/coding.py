"""From bytes to samples, and back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tfdata.audio.base import (
    MAX_CHANNELS,
    MAX_RATE,
    MAX_VALUES,
    WAVEFORMS,
    WaveformOperator,
    compute_now,
    full_scale,
    name_axes,
    rate_of,
    restart,
    to_float,
)
from tfdata.audio.files.excerpts import is_cut_at
from tfdata.audio.files.recording import Recording
from tfdata.audio.resampling import resample
from tfdata.core.errors import TFDataError, UsageError, check_choice, check_count, shown
from tfdata.core.identity import tagged
from tfdata.core.notes import note
from tfdata.core.random import Random
from tfdata.core.sample import NO_INFO, Sample
from tfdata.kernels.program import FLOAT32
from tfdata.operators.base import Decoder
from tfdata.operators.parameters import Entry, Scalar, check_number, scalar
from tfdata.operators.trace import Trace

_OPUS_RATES = (8_000, 12_000, 16_000, 24_000, 48_000)
_MP3_RATES = (8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_RATES = {"opus": _OPUS_RATES, "mp3": _MP3_RATES, "ogg": range(1, 200_001), "flac": range(1, 655_351)}
_MOST_CHANNELS = {"wav": 1024, "flac": 8, "ogg": 255, "opus": 255, "mp3": 2}
_BITS = {"wav": (16, 24, 32), "flac": (16, 24)}
_LONGEST_SECONDS = 1e9
_MOST_UNCHECKED = 2**22
"""Beside decoding more samples than this, checking the length that a file states costs nothing."""
_ROUNDING_SECONDS = 0.01
"""Manifests round their durations, so a segment may end this long after its recording."""


@tagged("Decode")
@dataclass(frozen=True)
class Decode(Decoder):
    """Decodes WAV, FLAC, Ogg Vorbis, Opus, MP3, AIFF, AU, CAF or NIST SPHERE, told apart by content.

    With the extra `av` it also decodes AAC, M4A and WebM. The result is (samples, channels), and its rate
    travels with it for later operators to use.

    - `offset`, `duration`: a segment in seconds, by default from the start and to the end. Each may be a
      number, a range or an `Entry`. Only the segment is decoded, and one outside the recording is an error.
    - `sample_rate`: a rate to resample to, with the `quality` of `Resample`.
    - `downmix`: whether to give the mean of the channels, as (samples,).
    - `dtype`: "float32", where full scale is 1, or "int16".
    - `max_decoded_samples` (in each channel) and `max_decoded_channels`: a larger file or segment is an
      error. By default it may have 2 ** 28 samples in all its channels together.
    """

    sample_rate: float | None = None
    downmix: bool = False
    quality: float = field(default=50, kw_only=True)
    dtype: Any = field(default="float32", kw_only=True)
    max_decoded_samples: int | None = field(default=None, kw_only=True)
    max_decoded_channels: int = field(default=MAX_CHANNELS, kw_only=True)
    key: str = field(default="audio", kw_only=True)
    out: str | None = field(default="audio", kw_only=True)
    offset: Scalar | None = scalar(None, low=0, high=_LONGEST_SECONDS, kw_only=True)
    duration: Scalar | None = scalar(None, low=0, high=_LONGEST_SECONDS, kw_only=True)

    _as_pcm: ClassVar[bool]

    def check(self) -> None:
        if self.sample_rate is not None:
            check_number("sample_rate", self.sample_rate, 1, MAX_RATE)
        check_choice("downmix", self.downmix, (True, False))
        check_number("quality", self.quality, 0, 100)
        name = getattr(self.dtype, "__name__", str(self.dtype))
        check_choice("dtype", name, ("float32", "int16"))
        self.keep("_as_pcm", name == "int16")
        if self.max_decoded_samples is not None:
            check_count("max_decoded_samples", self.max_decoded_samples)
        check_count("max_decoded_channels", self.max_decoded_channels)
        if self.duration in (0, (0, 0)):
            raise UsageError("duration must be above 0, or None for the rest of the recording")

    @property
    def exact_entries(self) -> list[str]:
        """As float32, an offset of an hour would be off by several samples."""
        return [each.name for each in (self.offset, self.duration) if isinstance(each, Entry)]

    def lower(self, trace: Trace, random: Random) -> None:
        # Only decoding tells the true length of some files, so it cannot wait for a kernel.
        samples, trace.sample_rate = self._read(bytes(trace.source), *self._segment(trace.sample, random))
        restart(trace, _mean_of_channels(samples) if self.downmix else samples)
        name_axes(trace, WAVEFORMS[len(trace.shape) - 1])
        rate = self.sample_rate or trace.sample_rate
        if trace.dtype != FLOAT32:
            if self._as_pcm and rate == trace.sample_rate:
                restart(trace, trace.source.copy())
                return
            to_float(trace)
        resample(trace, trace.sample_rate, rate, self.quality)
        if self._as_pcm:
            restart(trace, _quantized(compute_now(trace), 16).astype(np.int16))

    def _segment(self, sample: Sample, random: Random) -> Sequence[Any]:
        """The cells of a CSV file and the members of a tar are text, which keeps all their digits."""
        texts = [name for name in self.exact_entries if isinstance(sample.get(name), str | bytes)]
        numbers = {name: _seconds_in(sample[name], name) for name in texts}
        return self.draw(sample.with_entries(sample | numbers) if numbers else sample, random)

    def _read(self, data: bytes, offset: float | None, duration: float | None) -> tuple[NDArray[Any], int]:
        from tfdata.audio.files.reading import open_audio

        if isinstance(self.offset, Entry) and is_cut_at(data, offset or 0):
            # The entries say where a source has cut this file from.
            offset, duration = None, None if isinstance(self.duration, Entry) else duration
        is_segment = bool(offset) or duration is not None
        unchecked = min(self.max_decoded_samples or _MOST_UNCHECKED, _MOST_UNCHECKED)
        with open_audio(data, is_segment, unchecked_samples=unchecked) as file:
            name, rate, channels, declared = file.header
            if channels > self.max_decoded_channels:
                raise TFDataError(
                    f"the file has {channels} channels, over max_decoded_channels={self.max_decoded_channels}"
                )
            limit = self.max_decoded_samples or MAX_VALUES // channels
            if is_segment:
                return _segment_of(file, offset or 0, duration, limit), rate
            if (declared or 0) > limit:
                raise TFDataError(f"the file has {declared:,} samples, over max_decoded_samples={limit:,}")
            samples = file.read(limit)
        if len(samples) > limit:
            raise TFDataError(f"the file has more samples than max_decoded_samples={limit:,}")
        if not len(samples):
            raise TFDataError(f"the {name} file has no samples")
        return samples, rate


def _seconds_in(text: str | bytes, name: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise TFDataError(f"{shown(text)} is not a number of seconds", field=name) from None


def _segment_of(file: Recording, offset: float, duration: float | None, limit: int) -> NDArray[Any]:
    rate, length = file.header.sample_rate, file.exact_length
    start, count = round(offset * rate), None if duration is None else round(duration * rate)
    if count == 0:
        raise TFDataError(f"a duration of {duration:g} s holds no sample at {rate} Hz")
    expected = count or (length or 0) - start
    if expected > limit or len(samples := file.read_segment(start, count or limit + 1)) > limit:
        raise TFDataError(f"the segment has more samples than max_decoded_samples={limit:,}")
    missing = count - len(samples) if count else 0
    if len(samples) and missing <= _ROUNDING_SECONDS * rate:
        note("segments cut at the end of their recording, by at most 10 ms", int(missing > 0))
        return samples
    length = start + len(samples) if len(samples) else length
    recording = "the recording's end" + ("" if length is None else f", at {length / rate:.3f} s")
    if not len(samples):
        raise TFDataError(f"the segment starts at {offset:.3f} s, which is not before {recording}")
    raise TFDataError(
        f"the segment from {offset:.3f} s to {offset + (duration or 0):.3f} s passes {recording}"
    )


def _mean_of_channels(samples: NDArray[Any]) -> NDArray[Any]:
    first, *others = samples.T
    if not others:
        return samples[:, 0]
    # NumPy's own mean is many times slower along so short an axis.
    total: NDArray[Any] = first.astype(np.float32)
    for channel in others:
        total += channel
    total /= np.float32(samples.shape[1] * full_scale(samples.dtype))
    return total


def _quantized(samples: NDArray[Any], bits: int) -> NDArray[np.int32]:
    note("clips clipped to full scale", int(samples.max() > 1 or samples.min() < -1))
    scale = 2 ** (bits - 1)
    values: NDArray[Any] = np.rint(np.clip(samples, -1, (scale - 1) / scale) * np.float32(scale))
    return values.astype(np.int32)


@tagged("Encode")
@dataclass(frozen=True)
class Encode(WaveformOperator):
    """The waveform as the bytes of a file. `format` is "flac", "wav", "ogg" (Vorbis), "opus" or "mp3".

    - `bits`: for FLAC and WAV, 16 (the default) or 24, which clip at full scale. A WAV of 32 holds floats.
    - `quality`: for the other formats, from 0 to 100. By default the encoder chooses.
    - `sample_rate`: the rate to record, where the sample carries none. Nothing is resampled.
    """

    format: str = "flac"
    quality: float | None = None
    bits: int | None = field(default=None, kw_only=True)
    sample_rate: int | None = field(default=None, kw_only=True)

    host_only = True
    _format: ClassVar[str]

    def check(self) -> None:
        self.keep("_format", self.format.lower() if isinstance(self.format, str) else self.format)
        check_choice("format", self._format, _MOST_CHANNELS)
        if self.bits is not None:
            check_choice(f"bits for {self._format}", self.bits, _BITS.get(self._format, [None]))
        if self.quality is not None:
            check_number("quality", self.quality, 0, 100)
            if self._format in _BITS:
                raise UsageError(f"{self._format} is lossless, so it takes bits and not quality")
        if self.sample_rate is not None:
            check_number("sample_rate", check_count("sample_rate", self.sample_rate), 1, MAX_RATE)

    def apply(self, sample: Sample, random: Random) -> None:
        trace = self.open(sample)
        sample[self._target] = self.encoded_file(compute_now(trace), self._rate(trace))
        sample.set_info(self._target, NO_INFO)

    def _rate(self, trace: Trace) -> int:
        rate = round(rate_of(trace, self.sample_rate, "sample_rate"))
        if rate != round(trace.sample_rate or rate):
            raise TFDataError(f"sample_rate is {rate}, but the audio's is {trace.sample_rate:g}; Resample it")
        allowed = _RATES.get(self._format)
        if allowed is not None and rate not in allowed:
            rates = f"up to {allowed[-1]}" if isinstance(allowed, range) else ", ".join(map(str, allowed))
            raise TFDataError(f"{self._format} holds rates of {rates} Hz, not {rate}; Resample it first")
        return rate

    def encoded_file(self, samples: NDArray[Any], rate: int) -> bytes:
        from tfdata.audio.files import writing

        most, bits = _MOST_CHANNELS[self._format], self.bits or 16
        if samples[0].size > most:
            raise TFDataError(f"{self._format} holds up to {most} channels, not {samples[0].size}")
        if not np.isfinite(samples).all():
            raise TFDataError("the audio holds NaN or infinite samples")
        if self._format not in _BITS:
            return writing.write_lossy(samples, rate, self._format, self.quality)
        if bits == 32:
            return writing.write_float_wav(samples, rate)
        return writing.write_pcm(_quantized(samples, bits), rate, self._format, bits)
