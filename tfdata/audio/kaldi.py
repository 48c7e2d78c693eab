"""Kaldi's filter bank features."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from tfdata.audio import weights
from tfdata.audio.base import MAX_RATE, WaveformOperator, as_mono, check_result_size, name_axes
from tfdata.audio.spectra import MAX_FILTERS, MAX_NFFT, check_count_up_to
from tfdata.core.errors import TFDataError, UsageError, check_choice
from tfdata.core.identity import tagged
from tfdata.core.notes import note
from tfdata.core.random import Random
from tfdata.kernels.arrays import Combine
from tfdata.kernels.audio import Decibels, FrameFilter, Project, Spectrum
from tfdata.operators.parameters import check_number
from tfdata.operators.trace import Trace

_USUAL_RATE = 16_000
_NATURAL_LOG = Decibels(multiplier=math.log(10), reference=1.0, cutoff=math.log(np.finfo(np.float32).eps))
_SWITCHES = ("snip_edges", "remove_dc_offset", "round_to_power_of_two", "use_power", "use_log_fbank")


@tagged("KaldiFbank")
@dataclass(frozen=True)
class KaldiFbank(WaveformOperator):
    """Kaldi's log-mel filter bank of one channel, as float32 (frames, nfilter).

    The options have the names and the defaults that they have in kaldi-native-fbank, but there is no dither.

    - `snip_edges`: whether only whole frames count. Otherwise the clip is mirrored at its ends, and L
      samples give L / shift frames, rounded.
    - `low_freq`, `high_freq`: the range in Hz. A `high_freq` of 0 or less counts from half the rate.
    - `window_type`: "povey", "hanning", "hamming", "blackman", "sine", "rectangular", or a periodic "hann".
    - `scale`: what the samples are multiplied by. Kaldi reads 16-bit values, where full scale is 32768.
    - `dither`: the standard deviation of Gaussian noise that is added to the scaled samples.
    - `sample_rate`: the rate that the audio must have. One that is unknown is taken for this, or for 16 kHz.

    >>> audio.KaldiFbank(80)(np.zeros(16_000, np.float32)).shape
    (98, 80)
    """

    nfilter: int = 80
    _: KW_ONLY
    frame_length_ms: float = 25.0
    frame_shift_ms: float = 10.0
    snip_edges: bool = True
    low_freq: float = 20.0
    high_freq: float = 0.0
    window_type: str = "povey"
    preemph_coeff: float = 0.97
    remove_dc_offset: bool = True
    round_to_power_of_two: bool = True
    use_power: bool = True
    use_log_fbank: bool = True
    scale: float = 32768.0
    dither: float = 0.0
    sample_rate: float | None = None

    def check(self) -> None:
        check_count_up_to("nfilter", self.nfilter, MAX_FILTERS)
        check_number("frame_length_ms", self.frame_length_ms, 1e-3, 1e6)
        check_number("frame_shift_ms", self.frame_shift_ms, 1e-3, 1e6)
        check_number("low_freq", self.low_freq, 0)
        if 0 < check_number("high_freq", self.high_freq) <= self.low_freq:
            raise UsageError(f"high_freq must be above low_freq, or at most 0; not {self.high_freq}")
        check_choice("window_type", self.window_type, weights.KALDI_WINDOWS)
        check_number("preemph_coeff", self.preemph_coeff, 0, 1)
        for name in _SWITCHES:
            check_choice(name, getattr(self, name), (True, False))
        check_number("scale", self.scale, 1e-6, 2**31)
        check_number("dither", self.dither, 0, 2**31)
        if self.sample_rate is not None:
            check_number("sample_rate", self.sample_rate, 1, MAX_RATE)

    @property
    def is_random(self) -> bool:
        return bool(self.dither)

    def lower(self, trace: Trace, random: Random) -> None:
        as_mono(trace)
        rate = trace.sample_rate = self._rate(trace)
        spectrum = self._spectrum(trace.shape[0], rate)
        low, high = self.low_freq, self.high_freq if self.high_freq > 0 else rate / 2 + self.high_freq
        if not low < high <= rate / 2:
            raise TFDataError(
                f"the filters go from {low:g} to {high:g} Hz, but the audio ends at {rate / 2:g}"
            )
        check_result_size(max(spectrum.frames, self.nfilter) * max(spectrum.nfft // 2 + 1, self.nfilter))
        filters = weights.kaldi_mel_filters(self.nfilter, spectrum.nfft, rate, low, high)
        note("clips with a KaldiFbank filter too narrow to hold a bin", int(not filters.spans[:, 1].all()))
        if self.dither:
            noise = random.numpy().standard_normal(trace.shape, np.float32)
            trace.add(Combine("add", noise * np.float32(self.dither / self.scale)))
        trace.add(spectrum)
        trace.add(Project(filters, 1))
        if self.use_log_fbank:
            trace.add(_NATURAL_LOG)
        name_axes(trace, "TF")

    def _rate(self, trace: Trace) -> float:
        rate = trace.sample_rate or self.sample_rate
        if self.sample_rate not in (None, rate):
            raise TFDataError(
                f"sample_rate is {self.sample_rate:g}, but the audio's is {rate:g}; Resample it"
            )
        note("clips of unknown rate that KaldiFbank took for 16 kHz", int(rate is None))
        return rate or _USUAL_RATE

    def _spectrum(self, samples: int, rate: float) -> Spectrum:
        length = _samples_in("frame_length_ms", self.frame_length_ms, rate, least=2)
        step = _samples_in("frame_shift_ms", self.frame_shift_ms, rate, least=1)
        start, least = (0, length) if self.snip_edges else (step // 2 - length // 2, step - step // 2)
        if samples < least:
            raise TFDataError(f"the clip has {samples} samples, fewer than the {least} that give one frame")
        return Spectrum(
            weights.kaldi_window(self.window_type, length, self.scale),
            nfft=1 << (length - 1).bit_length() if self.round_to_power_of_two else length,
            step=step,
            start=start,
            frames=(samples - least) // step + 1,
            padding="symmetric",
            power=2 if self.use_power else 1,
            time_first=True,
            frame_filter=FrameFilter(bool(self.remove_dc_offset), float(self.preemph_coeff)),
        )


def _samples_in(name: str, milliseconds: float, rate: float, least: int) -> int:
    # kaldi-native-fbank truncates this product in float32, and another rounding can differ by a sample.
    samples = int(np.float32(rate) * np.float32(0.001) * np.float32(milliseconds))
    if not least <= samples <= MAX_NFFT:
        raise TFDataError(
            f"{name}={milliseconds:g} is {samples:,} samples at {rate:g} Hz; not {least} to {MAX_NFFT:,}"
        )
    return samples
