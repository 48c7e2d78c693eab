"""The colour operators of Pillow and torchvision. Formulas are in levels p from 0 to 255."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations
from typing import Any, ClassVar

from tfdata.core.errors import UsageError, check_choice
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.image.base import hold_channels_last
from tfdata.image.colour import ColourAugmentation, scale_levels, twist
from tfdata.kernels.arrays import Take
from tfdata.kernels.tones import LUMA, AutoLevels, ColourMatrix, Lookup, Smooth, truncation
from tfdata.operators.parameters import Bounds, Parameter, Scalar, around, scalar
from tfdata.operators.trace import Trace

_NEIGHBOURS = (13**-0.5,) * 3
"""With 4/13 more for the middle, each of the eight pixels around it weighs a fifth as much as it does."""
_RISING, _FALLING = b"\x01", b"\xff"


def equalize(trace: Trace) -> None:
    trace.add(AutoLevels("equalize"))


def stretch(trace: Trace) -> None:
    trace.add(AutoLevels("stretch"))


def invert(trace: Trace) -> None:
    scale_levels(trace, -1.0, 255.0)
    hold_channels_last(trace)


def solarize(trace: Trace, threshold: float) -> None:
    trace.add(_solarizing(math.ceil(threshold)))


@lru_cache(maxsize=257)
def _solarizing(first: int) -> Lookup:
    table = bytes(range(first)) + bytes(range(255 - first, -1, -1))
    return Lookup(table, (_RISING * first).ljust(256, _FALLING))


def posterize(trace: Trace, bits: int) -> None:
    trace.add(_posterizing(bits))


@lru_cache(maxsize=9)
def _posterizing(bits: int) -> Lookup:
    return Lookup(bytes(level >> 8 - bits << 8 - bits for level in range(256)))


def brighten(trace: Trace, factor: float) -> None:
    scale_levels(trace, factor, truncation(trace.dtype))
    hold_channels_last(trace)


def change_contrast(trace: Trace, factor: float) -> None:
    trace.add(AutoLevels("contrast", factor, _shares(trace)))


def saturate(trace: Trace, factor: float) -> None:
    if trace.shape[-1] == 3:
        r, g, b = (share * (1 - factor) for share in _shares(trace))
        cut = truncation(trace.dtype)
        trace.add(ColourMatrix(((r + factor, g, b, cut), (r, g + factor, b, cut), (r, g, b + factor, cut))))


def turn_hue(trace: Trace, turns: float) -> None:
    if trace.shape[-1] == 3:
        twist(trace, 1.0, 0.0, 360 * turns, 1.0)


def sharpen(trace: Trace, factor: float) -> None:
    trace.add(Smooth(_NEIGHBOURS, _NEIGHBOURS, 4 / 13, factor))


def _shares(trace: Trace) -> tuple[float, ...]:
    return LUMA[::-1] if trace.bgr else LUMA


@tagged("Equalize")
@dataclass(frozen=True)
class Equalize(ColourAugmentation):
    """Spreads each channel's levels so that all are about equally common. Any dtype gets 256 levels."""

    def lower(self, trace: Trace, random: Random) -> None:
        equalize(trace)


@tagged("AutoContrast")
@dataclass(frozen=True)
class AutoContrast(ColourAugmentation):
    """Stretches each channel, so that its lowest level is black and its highest white."""

    def lower(self, trace: Trace, random: Random) -> None:
        stretch(trace)


@tagged("Invert")
@dataclass(frozen=True)
class Invert(ColourAugmentation):
    """The negative: each level p becomes 255 - p."""

    def lower(self, trace: Trace, random: Random) -> None:
        invert(trace)


@tagged("Solarize")
@dataclass(frozen=True)
class Solarize(ColourAugmentation):
    """Inverts the levels from `threshold` up, which is from 0 to 256 whatever the dtype."""

    threshold: Scalar = scalar(128, low=0, high=256)

    def check(self) -> None:
        highest = self.threshold[1] if isinstance(self.threshold, tuple) else self._parameters[0].fixed
        if 0 < (highest or 0) < 1 or self.threshold == (0, 1):
            raise UsageError(
                f"threshold is a level from 0 to 255, for floats too; multiply {self.threshold} by 255"
            )

    def lower(self, trace: Trace, random: Random) -> None:
        solarize(trace, *self.draw(trace.sample, random))


@tagged("Posterize")
@dataclass(frozen=True)
class Posterize(ColourAugmentation):
    """Keeps the highest `bits` of the 8 of each level."""

    bits: Scalar = scalar(low=0, high=8, integer=True)

    def lower(self, trace: Trace, random: Random) -> None:
        posterize(trace, *self.draw(trace.sample, random))


@tagged("Sharpness")
@dataclass(frozen=True)
class Sharpness(ColourAugmentation):
    """A `factor` of 0 smooths over 3 × 3 pixels, 1 changes nothing, and more sharpens. The rim stays."""

    factor: Scalar = scalar(low=0)

    def lower(self, trace: Trace, random: Random) -> None:
        sharpen(trace, *self.draw(trace.sample, random))


@tagged("Grayscale")
@dataclass(frozen=True)
class Grayscale(ColourAugmentation):
    """Makes the picture grey, as 0.299 red + 0.587 green + 0.114 blue.

    It has as many channels as before, or `num_output_channels`.
    """

    num_output_channels: int | None = None

    def check(self) -> None:
        check_choice("num_output_channels", self.num_output_channels, (None, 1, 3))

    def lower(self, trace: Trace, random: Random) -> None:
        channels = self.num_output_channels or trace.shape[-1]
        if trace.shape[-1] == 3:
            trace.add(ColourMatrix(((*_shares(trace), 0.0),) * channels))
        elif channels == 3:
            trace.add(Take((0, 0, 0), len(trace.shape) - 1))
            trace.layout = trace.layout if "C" in str(trace.layout) else trace.held
        trace.bgr = trace.bgr and channels == 3
        if trace.normalization is not None:
            gains, biases = trace.normalization
            trace.normalization = gains[:1], biases[:1]


@tagged("ColorJitter")
@dataclass(frozen=True)
class ColorJitter(ColourAugmentation):
    """Changes the brightness, contrast, saturation and hue, in a random order.

    The first three are factors, which blend with black, with the image's mean grey, and with each pixel's
    grey. One number b stands for the range from 1 - b to 1 + b. `hue` is a share of the colour wheel, and h
    stands for the range from -h to h. A pair, a distribution or an `Entry` gives the factor or the share
    itself.

    >>> jitter = image.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8)
    """

    brightness: Scalar | None = None
    contrast: Scalar | None = None
    saturation: Scalar | None = None
    hue: Scalar | None = None

    _orders: ClassVar[list[tuple[tuple[Callable[[Trace, Any], None], Parameter], ...]]]

    def check(self) -> None:
        effects = []
        for name, effect, neutral, bounds in (
            ("brightness", brighten, 1, Bounds(0)),
            ("contrast", change_contrast, 1, Bounds(0)),
            ("saturation", saturate, 1, Bounds(0)),
            ("hue", turn_hue, 0, Bounds(-0.5, 0.5)),
        ):
            given = around(name, getattr(self, name), neutral, low=0 if neutral else -math.inf)
            if given is not None and (amount := Parameter(name, given, bounds)).fixed != neutral:
                effects.append((effect, amount))
        self.keep("_orders", list(permutations(effects)))
        self.keep("always_draws", len(effects) > 1 or any(amount.is_random for _, amount in effects))

    def lower(self, trace: Trace, random: Random) -> None:
        for effect, amount in random.choice(self._orders) if len(self._orders) > 1 else self._orders[0]:
            effect(trace, amount.value(trace.sample, random))
