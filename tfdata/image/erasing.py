"""Erasing a random rectangle."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

from tfdata.core.errors import TFDataError, UsageError, check_count
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import Sample
from tfdata.image.base import ImageAugmentation, picture_trace
from tfdata.image.windows import Range, check_range
from tfdata.kernels.patches import Erase
from tfdata.kernels.program import LEVELS
from tfdata.operators.parameters import Flag, check_numbers
from tfdata.operators.trace import Trace

_NOISE_LEVELS = 127.5, 64.0
"""The mean and the deviation of the noise in an image of integers."""


@tagged("RandomErasing")
@dataclass(frozen=True)
class RandomErasing(ImageAugmentation):
    """With probability `p`, which is 0.5 by default, overwrites a rectangle. It may come after `Normalize`.

    Its share of the area is drawn from `area_fraction`, and its width / height from `aspect` (evenly in the
    logarithm), up to `attempts` times until it fits. Boxes, masks and keypoints stay as they are.

    `value` is stored as it is, so after `Normalize` 0 is the mean colour. It is one number, one for each
    channel, or "random": standard normal noise in floats, and in integers noise of 64 levels around mid grey.
    """

    area_fraction: float | Range = (0.02, 0.33)
    aspect: float | Range = (1 / 3.3, 1 / 0.3)
    value: float | tuple[float, ...] | str = 0
    attempts: int = 10
    p: Flag = field(default=0.5, kw_only=True)

    channels = None
    always_draws = True
    _ranges: ClassVar[tuple[Range, Range]]
    _fill: ClassVar[tuple[float, ...] | None]

    def check(self) -> None:
        area = check_range("area_fraction", self.area_fraction, 1)
        self.keep("_ranges", (area, check_range("aspect", self.aspect)))
        check_count("attempts", self.attempts)
        if isinstance(self.value, str) and self.value != "random":
            raise UsageError(f'value must be numbers or "random", not {self.value!r}')
        self.keep("_fill", None if self.value == "random" else check_numbers("value", self.value))

    def open(self, sample: Sample) -> Trace:
        trace = picture_trace(sample, self.key, self._target)
        # What `Normalize` has made planar stays so, which spares two passes.
        is_planar = trace.held in ("CHW", "FCHW") and trace.dtype in LEVELS and 0 not in trace.shape
        return trace if is_planar else self.opened(trace)

    def lower(self, trace: Trace, random: Random) -> None:
        planar = trace.held in ("CHW", "FCHW")
        rows, columns, channels = (*trace.shape[-2:], trace.shape[-3]) if planar else trace.shape[-3:]
        fill, noise = self._fill or (0.0,), float(self._fill is None)
        if len(fill) not in (1, channels):
            raise TFDataError(f"value has {len(fill)} numbers, but the image has {channels} channels")
        if noise and trace.dtype.kind != "f":
            (gain, bias), (mean, deviation) = LEVELS[trace.dtype], _NOISE_LEVELS
            fill, noise = ((mean - bias) / gain,), deviation / gain
        area, (narrowest, widest) = self._ranges
        for _ in range(self.attempts):
            pixels = random.uniform(*area) * rows * columns
            ratio = narrowest * (widest / narrowest) ** random.uniform()
            height, width = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
            if height < rows and width < columns:
                top, left = random.integer(0, rows - height), random.integer(0, columns - width)
                trace.add(Erase(top, left, height, width, fill, noise, random.bits(), planar))
                return
