"""SpecAugment's masks."""

from dataclasses import dataclass, field
from typing import ClassVar

from tfdata.audio.base import WAVEFORMS, SpectrogramOperator, axis_of, name_axes
from tfdata.core.errors import check_choice
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.kernels.audio import Blank
from tfdata.operators.base import Augmentation
from tfdata.operators.parameters import Scalar, check_number, scalar
from tfdata.operators.trace import Trace

_MAX_MASKS = 1000


@dataclass(frozen=True)
class _Mask(SpectrogramOperator, Augmentation):
    max_width: Scalar = scalar(low=0, integer=True)
    count: Scalar = scalar(1, low=0, high=_MAX_MASKS, integer=True)
    max_fraction: Scalar = scalar(1.0, low=0, high=1, kw_only=True)
    fill: float | str = field(default="mean", kw_only=True)

    always_draws = True
    axis_name: ClassVar[str]

    def check(self) -> None:
        if isinstance(self.fill, str):
            check_choice("fill, if not a number,", self.fill, ["mean"])
        else:
            check_number("fill", self.fill)

    def lower(self, trace: Trace, random: Random) -> None:
        max_width, count, max_fraction = self.draw(trace.sample, random)
        axis = axis_of(trace, self.axis_name)
        length = trace.shape[axis]
        widest = min(max_width, int(max_fraction * length))
        spans = []
        for _ in range(count):
            width = random.integer(0, widest)
            start = random.integer(0, length - width)
            spans.append((start, start + width))
        trace.add(Blank(axis, tuple(spans), None if isinstance(self.fill, str) else float(self.fill)))


@tagged("TimeMask")
@dataclass(frozen=True)
class TimeMask(_Mask):
    """Covers `count` random stretches of a spectrogram's frames, or of a waveform's samples, with `fill`.

    Each is from 0 to `max_width` long, and at most `max_fraction` of the clip. They may overlap. `fill` is a
    number, or "mean" for the clip's mean: 0 would be the loudest value of a spectrogram in decibels.
    """

    max_width: Scalar = scalar(100, low=0, integer=True)

    axis_name = "T"

    def check_layout(self, trace: Trace) -> None:
        if trace.layout is None and len(trace.shape) == 1:
            name_axes(trace, "T")
        if trace.layout not in WAVEFORMS:
            super().check_layout(trace)


@tagged("FrequencyMask")
@dataclass(frozen=True)
class FrequencyMask(_Mask):
    """Covers `count` random bands of a spectrogram's bins. The parameters are those of `TimeMask`."""

    max_width: Scalar = scalar(27, low=0, integer=True)

    axis_name = "F"
