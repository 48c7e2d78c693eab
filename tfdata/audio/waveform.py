"""Filtering, scaling and adding noise to waveforms."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.audio.base import WaveformOperator, multiply, on_host
from tfdata.core.errors import TFDataError, check_choice
from tfdata.core.identity import tagged
from tfdata.core.notes import note
from tfdata.core.random import Random
from tfdata.kernels.audio import Border, Mix, Preemphasis
from tfdata.operators.base import Augmentation, check_name, other_array
from tfdata.operators.parameters import Scalar, scalar
from tfdata.operators.trace import Trace


@tagged("PreemphasisFilter")
@dataclass(frozen=True)
class PreemphasisFilter(WaveformOperator, Augmentation):
    """y[t] = x[t] - coeff * x[t - 1] in each channel.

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

    The noise is white and Gaussian, unless `noise` names an entry that holds a waveform. That is read from a
    random place, and repeats if it is shorter than the clip. It has the clip's rate, and its channels or one.
    """

    snr_db: Scalar = scalar((10.0, 30.0), low=-100, high=200)
    noise: str | None = None

    always_draws = True

    def check(self) -> None:
        if self.noise is not None:
            check_name("noise", self.noise)
        self.keep("starts_step", self.noise is not None)

    def lower(self, trace: Trace, random: Random) -> None:
        (snr_db,) = self.draw(trace.sample, random)
        if self.noise is None:
            noise = random.numpy().standard_normal(trace.shape, np.float32)
        else:
            noise = _stretch_of(self.noise, trace, random)
        power = float(np.square(noise).mean(dtype=np.float64))
        if not math.isfinite(power):
            raise TFDataError("the noise holds NaN or infinite samples", field=self.noise)
        if power:
            trace.add(Mix(noise, 10 ** (-snr_db / 20) / math.sqrt(power)))
        else:
            note("clips left without noise, as their stretch of it was silent")


def _stretch_of(name: str, trace: Trace, random: Random) -> NDArray[np.float32]:
    recording: NDArray[Any] = on_host(other_array(trace.sample, name))
    rate = trace.sample.info_of(name).sample_rate
    if rate and trace.sample_rate and rate != trace.sample_rate:
        raise TFDataError(f"the noise is at {rate:g} Hz, but the audio at {trace.sample_rate:g}", field=name)
    length, channels = trace.shape[0], math.prod(trace.shape[1:])
    if not recording.size or not recording.ndim or recording.shape[1:] not in ((), (1,), (channels,)):
        raise TFDataError(
            f"noise of shape {recording.shape} does not suit audio of {trace.shape}", field=name
        )
    spare = len(recording) - length
    start = random.integer(0, spare if spare >= 0 else len(recording) - 1)
    recording = recording.reshape(len(recording), -1)
    if spare < 0:
        recording = np.tile(recording, (math.ceil((start + length) / len(recording)), 1))
    stretch = np.broadcast_to(recording[start : start + length], (length, channels))
    return stretch.astype(np.float32, order="C").reshape(trace.shape)
