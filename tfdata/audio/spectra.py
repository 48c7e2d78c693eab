"""Spectrograms and the features made from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from tfdata.audio import weights
from tfdata.audio.base import (
    MAX_RATE,
    MAX_VALUES,
    AudioOperator,
    SpectrogramOperator,
    WaveformOperator,
    as_mono,
    axis_of,
    check_result_size,
    name_axes,
    rate_of,
)
from tfdata.core.errors import TFDataError, UsageError, check_choice, check_count
from tfdata.core.identity import tagged
from tfdata.core.notes import note
from tfdata.core.random import Random
from tfdata.kernels.arrays import View
from tfdata.kernels.audio import Decibels, Padding, Project, Spectrum, Weights
from tfdata.operators.parameters import Scalar, check_number, check_numbers, scalar
from tfdata.operators.trace import Trace

MAX_NFFT = 2**18
MAX_FILTERS = 1024

_LAYOUTS = ("FT", "TF", "NFT", "NTF")
_WHISPER_RATE, _WHISPER_WINDOW, _WHISPER_STEP = 16_000, 400, 160
# (log10(x) + 4) / 4 is log10(x / 1e-4) / 4, so the floor of 1e-10 and the range of 8 become -1.5 and 2.
_WHISPER_LEVELS = Decibels(multiplier=0.25, reference=1e-4, cutoff=-1.5, span=2.0)


def check_count_up_to(name: str, value: int, most: int, least: int = 1) -> None:
    check_number(name, check_count(name, value, least), least, most)


@tagged("Spectrogram")
@dataclass(frozen=True)
class Spectrogram(WaveformOperator):
    """The short-time spectrum of one channel, as float32 with nfft // 2 + 1 bins.

    Each frame is abs(DFT) ** `power` (1 or 2), with no normalisation.

    - `nfft`: at least `window_length`, which is its default.
    - `window_fn`: the window's values, or "hann", "hamming" or "rectangular", which are periodic as in
      librosa and torchaudio. The default is DALI's: a Hann window taken half a sample later.
    - `center_windows`: whether frame j is centred on sample j * window_step, so that L samples give
      L // window_step + 1 frames. Otherwise it starts there, and only whole windows count.
    - `reflect_padding`: whether the signal is mirrored beyond its ends, and not 0.
    - `layout`: "FT" for (bins, frames), or "TF".
    """

    nfft: int | None = None
    window_length: int = 512
    window_step: int = 256
    window_fn: str | Sequence[float] | None = field(default=None, kw_only=True)
    power: int = field(default=2, kw_only=True)
    center_windows: bool = field(default=True, kw_only=True)
    reflect_padding: bool = field(default=True, kw_only=True)
    layout: str = field(default="FT", kw_only=True)

    _window: ClassVar[Weights]

    def check(self) -> None:
        check_count_up_to("window_length", self.window_length, MAX_NFFT)
        check_count_up_to("window_step", self.window_step, MAX_NFFT)
        if self.nfft is not None:
            check_count_up_to("nfft", self.nfft, MAX_NFFT)
            if self.nfft < self.window_length:
                raise UsageError(
                    f"nfft is {self.nfft}, but must be at least window_length, {self.window_length}"
                )
        check_choice("power", self.power, (1, 2))
        check_choice("center_windows", self.center_windows, (True, False))
        check_choice("reflect_padding", self.reflect_padding, (True, False))
        check_choice("layout", self.layout, _LAYOUTS)
        if isinstance(self.window_fn, str | None):
            check_choice("window_fn, if not numbers,", self.window_fn, (None, *weights.COSINE_WINDOWS))
            self.keep("_window", weights.window(self.window_fn, self.window_length))
            return
        values = check_numbers("window_fn", self.window_fn)
        if len(values) != self.window_length:
            raise UsageError(f"window_fn has {len(values)} values, but window_length is {self.window_length}")
        self.keep("_window", Weights(values))

    def lower(self, trace: Trace, random: Random) -> None:
        as_mono(trace)
        samples, window, step = trace.shape[0], int(self.window_length), int(self.window_step)
        if samples < window and not self.center_windows:
            raise TFDataError(
                f"the clip has {samples} samples, fewer than one window of {window}; "
                "center_windows=True pads it"
            )
        start, span = (-(window // 2), samples) if self.center_windows else (0, samples - window)
        nfft, frames, layout = int(self.nfft or window), span // step + 1, self.layout[-2:]
        check_result_size(frames * (nfft // 2 + 1))
        padding: Padding = "reflect" if self.reflect_padding else "zero"
        trace.add(Spectrum(self._window, nfft, step, start, frames, padding, int(self.power), layout == "TF"))
        name_axes(trace, layout)


@tagged("MelFilterBank")
@dataclass(frozen=True)
class MelFilterBank(SpectrogramOperator):
    """Sums a spectrogram's bins with `nfilter` triangles, evenly spaced in mel.

    - `sample_rate`: by default the rate that the audio carries.
    - `freq_low`, `freq_high`: the range in Hz, by default up to half the rate.
    - `mel_formula`: "slaney" or "htk".
    - `normalize`: whether each triangle has an area of 1, and not a height of 1.
    """

    nfilter: int = 128
    sample_rate: Scalar | None = scalar(None, low=1, high=MAX_RATE)
    freq_low: float = 0.0
    freq_high: float | None = None
    mel_formula: str = "slaney"
    normalize: bool = True

    def check(self) -> None:
        check_count_up_to("nfilter", self.nfilter, MAX_FILTERS)
        check_number("freq_low", self.freq_low, 0)
        if self.freq_high is not None and check_number("freq_high", self.freq_high) <= self.freq_low:
            raise UsageError(
                f"freq_high must be above freq_low, or None for half the rate; not {self.freq_high}"
            )
        check_choice("mel_formula", self.mel_formula, ("slaney", "htk"))
        check_choice("normalize", self.normalize, (True, False))

    def lower(self, trace: Trace, random: Random) -> None:
        (given,) = self.draw(trace.sample, random)
        rate = rate_of(trace, given, "sample_rate")
        note("clips whose own rate MelFilterBank overrode", int(rate != (trace.sample_rate or rate)))
        low, high = self.freq_low, self.freq_high or rate / 2
        if not low < high <= rate / 2:
            raise TFDataError(
                f"the filters go from {low:g} to {high:g} Hz, but the audio ends at {rate / 2:g}"
            )
        axis = axis_of(trace, "F")
        bins = trace.shape[axis]
        if bins < 2:
            raise TFDataError("a spectrogram of one bin has no frequencies to filter")
        check_result_size(self.nfilter * max(trace.shape))
        filters = weights.mel_filters(self.nfilter, bins, rate, low, high, self.mel_formula, self.normalize)
        trace.add(Project(filters, axis))


@tagged("ToDecibels")
@dataclass(frozen=True)
class ToDecibels(AudioOperator):
    """Converts each value x to decibels, as multiplier * log10(x / reference).

    The result is at least `cutoff_db`, which zero and negative values also give.

    - `multiplier`: 10 for power, and 20 for magnitude.
    - `reference`: by default the sample's maximum, or 1 if that is not positive.
    - `top_db`: if given, nothing lies more than this below the result's maximum.
    """

    cutoff_db: float = -200.0
    multiplier: float = 10.0
    reference: float | None = None
    top_db: float | None = field(default=None, kw_only=True)

    _levels: ClassVar[Decibels]

    def check(self) -> None:
        multiplier = check_number("multiplier", self.multiplier, 1e-6, 1e6)
        cutoff = check_number("cutoff_db", self.cutoff_db, -1e9, 1e9)
        reference = None if self.reference is None else check_number("reference", self.reference, 0)
        if cutoff > 0 and not reference:
            raise UsageError(f"cutoff_db is a floor under the maximum of 0 dB; did you mean {-cutoff:g}?")
        span = None if self.top_db is None else check_number("top_db", self.top_db, 0)
        self.keep("_levels", Decibels(multiplier, reference or None, cutoff, span))

    def lower(self, trace: Trace, random: Random) -> None:
        trace.add(self._levels)


@tagged("MFCC")
@dataclass(frozen=True)
class MFCC(SpectrogramOperator):
    """The first `n_mfcc` coefficients of the type II DCT along the bins of a log-mel spectrogram.

    `normalize` makes the transform orthonormal. With a `lifter`, coefficient k is multiplied by
    1 + lifter / 2 * sin(pi * (k + 1) / lifter).
    """

    n_mfcc: int = 20
    normalize: bool = True
    lifter: float = 0.0

    def check(self) -> None:
        check_count_up_to("n_mfcc", self.n_mfcc, MAX_FILTERS)
        check_choice("normalize", self.normalize, (True, False))
        check_number("lifter", self.lifter, 0)

    def lower(self, trace: Trace, random: Random) -> None:
        axis = axis_of(trace, "F")
        bins = trace.shape[axis]
        if self.n_mfcc > bins:
            raise UsageError(f"n_mfcc is {self.n_mfcc}, but there are only {bins} bins")
        check_result_size(self.n_mfcc * bins)
        trace.add(Project(weights.cosines(self.n_mfcc, bins, self.normalize, self.lifter), axis))


@tagged("WhisperLogMel")
@dataclass(frozen=True)
class WhisperLogMel(WaveformOperator):
    """Whisper's input features, (nfilter, length // 160), from one channel at 16 kHz.

    - `nfilter`: 80, or 128 from large-v3 on.
    - `length`: the clip is padded with silence or cut to this many samples, by default 30 seconds. Clips that
      were cut are counted in the run's notes. `None` keeps each clip's own length.
    """

    nfilter: int = 80
    length: int | None = 480_000

    def check(self) -> None:
        check_count_up_to("nfilter", self.nfilter, MAX_FILTERS)
        if self.length is not None:
            check_count_up_to("length", self.length, MAX_VALUES, least=_WHISPER_STEP)

    def lower(self, trace: Trace, random: Random) -> None:
        if trace.sample_rate not in (None, _WHISPER_RATE):
            raise TFDataError(
                f"Whisper takes 16 kHz, not {trace.sample_rate:g} Hz; "
                "use Decode(sample_rate=16_000, downmix=True)"
            )
        note("clips of unknown rate that WhisperLogMel took for 16 kHz", int(trace.sample_rate is None))
        as_mono(trace)
        samples = trace.shape[0]
        length = int(self.length or samples)
        if length < _WHISPER_STEP:
            raise TFDataError(f"the clip has {samples} samples, fewer than the {_WHISPER_STEP} of one frame")
        if length != samples:
            note("clips cut to WhisperLogMel's length", int(samples > length))
            trace.add(View.window((0,), (length,), (0.0,) if length > samples else None))
        size, frames, rate = _WHISPER_WINDOW, length // _WHISPER_STEP, _WHISPER_RATE
        check_result_size(frames * self.nfilter)
        window = weights.window("hann", size)
        trace.add(Spectrum(window, size, _WHISPER_STEP, -size // 2, frames, "reflect", 2, False))
        trace.add(
            Project(weights.mel_filters(self.nfilter, size // 2 + 1, rate, 0, rate / 2, "slaney", True), 0)
        )
        trace.add(_WHISPER_LEVELS)
        name_axes(trace, "FT")
        trace.sample_rate = rate
        if self.length is not None:
            trace.ragged_axis = None
