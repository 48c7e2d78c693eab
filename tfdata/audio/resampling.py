"""Changing a waveform's rate or speed."""

import math
from bisect import bisect
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfdata.audio.base import MAX_RATE, WaveformOperator, check_result_size, compute_now, rate_of, restart
from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.operators.base import Augmentation
from tfdata.operators.parameters import Scalar, check_number, scalar
from tfdata.operators.trace import Trace

# soxr's quickest recipe is left out: it has no low-pass filter.
_RECIPES, _QUALITY_STEPS = ("LQ", "MQ", "HQ", "VHQ"), (25, 50, 90)
_MAX_RATIO = 1000


@tagged("Resample")
@dataclass(frozen=True)
class Resample(WaveformOperator, Augmentation):
    """Band-limited resampling to `sample_rate`. L samples become ceil(L * sample_rate / in_rate / speed).

    - `speed`: how many times as fast, and as high, the result sounds when played at `sample_rate`, which by
      default stays as it is. `Resample(speed=Choice([0.9, 1.0, 1.1]))` is speed perturbation.
    - `quality`: from 0 to 100. The filter gets steeper at 25, 50 and 90.
    - `in_rate`: the input's rate, in place of the one that the sample carries.
    """

    sample_rate: Scalar | None = scalar(None, low=1, high=MAX_RATE)
    quality: float = 50
    speed: Scalar | None = scalar(None, low=0.01, high=100, kw_only=True)
    in_rate: Scalar | None = scalar(None, low=1, high=MAX_RATE, kw_only=True)

    def check(self) -> None:
        if self.sample_rate is None and self.speed is None:
            raise UsageError("give a sample_rate or a speed")
        check_number("quality", self.quality, 0, 100)

    def lower(self, trace: Trace, random: Random) -> None:
        rate, speed, in_rate = self.draw(trace.sample, random)
        if rate is None:
            known = in_rate or trace.sample_rate
            resample(trace, speed, 1, self.quality)
            trace.sample_rate = known
        else:
            resample(trace, rate_of(trace, in_rate, "in_rate") * (speed or 1), rate, self.quality)


def resample(trace: Trace, old_rate: float, new_rate: float, quality: float) -> None:
    trace.sample_rate = int(new_rate) if new_rate % 1 == 0 else new_rate
    if old_rate != new_rate:
        restart(trace, resampled(compute_now(trace), old_rate, new_rate, quality))


def resampled_length(samples: int, old_rate: float, new_rate: float) -> int:
    # The margin keeps a speed such as 0.9, which no float holds exactly, from adding a sample.
    return math.ceil(samples * new_rate / old_rate * (1 - 1e-14))


def resampled(
    samples: NDArray[np.float32], old_rate: float, new_rate: float, quality: float = 50
) -> NDArray[np.float32]:
    if old_rate == new_rate:
        return samples
    import soxr

    if not 1 / _MAX_RATIO <= new_rate / old_rate <= _MAX_RATIO:
        raise TFDataError(f"{old_rate:g} Hz and {new_rate:g} Hz are over {_MAX_RATIO:,} times apart")
    length = resampled_length(len(samples), old_rate, new_rate)
    if new_rate > old_rate:
        check_result_size(length * math.prod(samples.shape[1:]))
    # soxr rounds the length to the nearest; with more silence to read, it reaches the ceiling.
    silence = np.zeros((math.ceil(old_rate / new_rate), *samples.shape[1:]), np.float32)
    padded, recipe = np.concatenate([samples, silence]), _RECIPES[bisect(_QUALITY_STEPS, quality)]
    return np.ascontiguousarray(soxr.resample(padded, old_rate, new_rate, recipe)[:length])
