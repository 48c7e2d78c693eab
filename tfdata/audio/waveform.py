"""Filtering, scaling, and adding noise and reverberation to waveforms."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.audio.base import WaveformOperator, multiply, on_host
from tfdata.audio.corpora import checked_corpus, drawn_from
from tfdata.core.corpus import GivesCorpus
from tfdata.core.errors import TFDataError, check_choice
from tfdata.core.identity import tagged
from tfdata.core.notes import note
from tfdata.core.random import Random
from tfdata.kernels.audio import Border, Convolve, Mix, Preemphasis
from tfdata.operators.base import Augmentation, other_array
from tfdata.operators.parameters import Scalar, scalar
from tfdata.operators.trace import Trace


@tagged("PreemphasisFilter")
@dataclass(frozen=True)
class PreemphasisFilter(WaveformOperator, Augmentation):
    """Boosts the high frequencies: y[t] = x[t] - coeff * x[t - 1] in each channel.

    `border` says what x[-1] is: x[0] for "clamp", x[1] for "reflect", or "zero".
    """

    coeff: Scalar = scalar(0.97)
    border: Border = "clamp"

    def check(self) -> None:
        check_choice("border", self.border, ("zero", "clamp", "reflect"))

    def lower(self, trace: Trace, random: Random) -> None:
        (coeff,) = self.draw(trace.sample, random)
        border: Border = "clamp" if self.border == "reflect" and trace.shape[0] == 1 else self.border
        trace.add(Preemphasis(coeff, border))


@tagged("Gain")
@dataclass(frozen=True)
class Gain(WaveformOperator, Augmentation):
    """Multiplies the waveform by 10 ** (gain_db / 20). Nothing is clipped."""

    gain_db: Scalar = scalar((-6.0, 6.0), low=-200, high=200)

    def lower(self, trace: Trace, random: Random) -> None:
        (gain_db,) = self.draw(trace.sample, random)
        multiply(trace, 10 ** (gain_db / 20))


@tagged("AddNoise")
@dataclass(frozen=True)
class AddNoise(WaveformOperator, Augmentation):
    """Adds noise whose power, over the whole clip, is `snr_db` below the clip's. Silence stays silent.

    The noise is white and Gaussian, unless `noise` gives a recording. That is read from a random place, and
    repeats if it is shorter than the clip.

    - A `Pipeline` of audio files or waveforms: each clip draws one of its records. That is resampled to the
      clip's rate. Unless it has the clip's channels, its first one serves for all.
    - The name of an entry that holds a waveform, with the clip's rate, and its channels or one.
    """

    snr_db: Scalar = scalar((10.0, 30.0), low=-100, high=200)
    noise: str | GivesCorpus | None = None

    always_draws = True

    def check(self) -> None:
        if not isinstance(self.noise, str | None):
            self.keep("noise", checked_corpus("noise", self.noise, "a Pipeline or the name of an entry"))
        self.keep("starts_step", isinstance(self.noise, str))

    def lower(self, trace: Trace, random: Random) -> None:
        (snr_db,) = self.draw(trace.sample, random)
        if self.noise is None:
            noise = random.numpy().standard_normal(trace.shape, np.float32)
        elif isinstance(self.noise, str):
            noise = _stretch_of_entry(self.noise, trace, random)
        else:
            with drawn_from(self.noise.__corpus__(), "noise", trace, random) as drawn:
                noise = _stretch(drawn.stretch, drawn.length, trace, random)
        power = float(np.square(noise).mean(dtype=np.float64))
        if not math.isfinite(power):
            entry = self.noise if isinstance(self.noise, str) else None
            raise TFDataError("the noise holds NaN or infinite samples", field=entry)
        if power:
            trace.add(Mix(noise, 10 ** (-snr_db / 20) / math.sqrt(power)))
        else:
            note("clips left without noise, as their stretch of it was silent")


def _stretch_of_entry(name: str, trace: Trace, random: Random) -> NDArray[np.float32]:
    recording: NDArray[Any] = on_host(other_array(trace.sample, name))
    rate = trace.sample.info_of(name).sample_rate
    if rate and trace.sample_rate and rate != trace.sample_rate:
        raise TFDataError(f"the noise is at {rate:g} Hz, but the audio at {trace.sample_rate:g}", field=name)
    channels = math.prod(trace.shape[1:])
    if not recording.size or not recording.ndim or recording.shape[1:] not in ((), (1,), (channels,)):
        raise TFDataError(
            f"noise of shape {recording.shape} does not suit audio of {trace.shape}", field=name
        )
    columns = recording.reshape(len(recording), -1)
    return _stretch(lambda start, count: columns[start : start + count], len(columns), trace, random)


def _stretch(
    read: Callable[[int, int], NDArray[Any]], available: int, trace: Trace, random: Random
) -> NDArray[np.float32]:
    """Noise of the clip's shape. `read(start, count)` gives (count, channels or 1) of the recording."""
    length, channels = trace.shape[0], math.prod(trace.shape[1:])
    if available >= length:
        stretch = read(random.integer(0, available - length), length)
    else:
        start = random.integer(0, available - 1)
        stretch = np.tile(read(0, available), (math.ceil((start + length) / available), 1))[start:][:length]
    return np.broadcast_to(stretch, (length, channels)).astype(np.float32, order="C").reshape(trace.shape)


@tagged("Reverb")
@dataclass(frozen=True)
class Reverb(WaveformOperator, Augmentation):
    """Convolves the clip with a room impulse response, drawn from the `Pipeline` `rirs`. The shape stays.

    The records are audio files or waveforms. The response is resampled to the clip's rate. Unless it has the
    clip's channels, its first one serves for all. A silent response is an error.

    - `align`: whether the result is moved earlier by the delay of the response's peak, so that words stay
      where they were.
    - `normalize`: whether the result is scaled to the power that the clip had.
    """

    rirs: GivesCorpus
    align: bool = field(default=True, kw_only=True)
    normalize: bool = field(default=True, kw_only=True)

    always_draws = True

    def check(self) -> None:
        self.keep("rirs", checked_corpus("rirs", self.rirs))
        check_choice("align", self.align, (True, False))
        check_choice("normalize", self.normalize, (True, False))

    def lower(self, trace: Trace, random: Random) -> None:
        with drawn_from(self.rirs.__corpus__(), "rirs", trace, random) as drawn:
            response, lead = drawn.with_ringing()
            if not response.any():
                raise TFDataError("the impulse response is silent")
        start = int(np.abs(response).argmax()) // response.shape[1] if self.align else lead
        # Later taps reach only beyond the clip's end. More taps for each second would add up to more gain.
        impulse = response[: start + trace.shape[0]] * np.float32(1 / drawn.ratio)
        trace.add(Convolve(impulse, start, bool(self.normalize)))
