"""Finding and cutting the silence at the ends of a waveform."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.audio.base import MAX_VALUES, WaveformOperator, compute_now
from tfdata.core.errors import TFDataError, UsageError, check_count
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import NO_INFO, Sample
from tfdata.kernels.arrays import View
from tfdata.operators.parameters import Scalar, check_number, scalar
from tfdata.operators.trace import Trace


@dataclass(frozen=True)
class _SilenceDetector(WaveformOperator):
    cutoff_db: Scalar = scalar(-60.0, low=-1000, high=1000)
    reference_power: Scalar | None = scalar(None, low=0)
    window_length: int = 2048
    reset_interval: int | None = 8192

    def check(self) -> None:
        check_number("window_length", check_count("window_length", self.window_length), 1, MAX_VALUES)
        if self.reset_interval not in (None, -1):
            check_count("reset_interval", self.reset_interval)

    def region(self, trace: Trace, random: Random) -> tuple[int, int]:
        cutoff_db, reference = self.draw(trace.sample, random)
        if cutoff_db > 0 and not reference:
            raise UsageError(f"cutoff_db counts down from the clip's maximum; did you mean {-cutoff_db:g}?")
        power = self._moving_power(compute_now(trace))
        peak = power.max()
        if not np.isfinite(peak):
            raise TFDataError("the audio holds NaN or infinite samples")
        threshold = (reference or peak) * 10 ** (cutoff_db / 10)
        if not peak or peak < threshold:
            return 0, 0
        loud = power >= threshold
        begin = max(0, int(loud.argmax()) - self.window_length + 1)
        return begin, len(loud) - int(loud[::-1].argmax()) - begin

    def _moving_power(self, samples: NDArray[Any]) -> NDArray[np.float64]:
        """The mean square of the window that ends at each sample, over all channels."""
        channels = samples.reshape(len(samples), -1)
        length, window = len(samples), self.window_length
        interval = max(self.reset_interval, window) if self.reset_interval not in (None, -1) else length
        power = np.empty(length)
        for start in range(0, length, interval):
            before = min(start, window)
            part = channels[start - before : start + interval].astype(np.float64)
            sums = np.einsum("tc,tc->t", part, part).cumsum()
            sums[window:] -= sums[:-window].copy()
            np.divide(sums[before:], window * channels.shape[1], out=power[start : start + interval])
        return power


@tagged("NonsilentRegion")
@dataclass(frozen=True)
class NonsilentRegion(_SilenceDetector):
    """Finds where the sound is, and leaves the waveform as it is.

    The entry `out` gets the int64 pair (begin, length), which is (0, 0) for silence. `<out>_begin` and
    `<out>_length` get one each, for `tensor.Slice`.

    Sound is where the mean square of the last `window_length` samples comes within `cutoff_db` of
    `reference_power`, or by default of its own maximum. The running sum starts afresh every `reset_interval`
    samples, which only limits rounding.
    """

    out: str | None = field(default="region", kw_only=True)

    host_only = True

    def apply(self, sample: Sample, random: Random) -> None:
        begin, length = self.region(self.open(sample), random)
        name = self._target
        found = {name: np.array([begin, length], np.int64), f"{name}_begin": begin, f"{name}_length": length}
        sample.update(found)
        sample.info = {**sample.info, **dict.fromkeys(found, NO_INFO)}


@tagged("Trim")
@dataclass(frozen=True)
class Trim(_SilenceDetector):
    """Keeps the region that `NonsilentRegion` finds, with the same parameters. Pure silence is an error."""

    def lower(self, trace: Trace, random: Random) -> None:
        begin, length = self.region(trace, random)
        if not length:
            raise TFDataError("the clip is silent, so trimming would leave no samples")
        trace.add(View.window((begin, 0)[: len(trace.shape)], (length, *trace.shape[1:])))
