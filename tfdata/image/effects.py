"""Blur, noise and weather. None of them moves boxes, masks or keypoints."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

from tfdata.core.errors import TFDataError, UsageError, shown
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.image.base import ImageAugmentation, Size, check_size
from tfdata.image.colour import ColourAugmentation, in_channel_order
from tfdata.kernels.arrays import View
from tfdata.kernels.pixels import BoxBlur, PixelMap, Scatter
from tfdata.kernels.resample import Axis, Resample
from tfdata.kernels.tones import Smooth
from tfdata.kernels.warp import Warp
from tfdata.operators.parameters import Bounds, Choice, Entry, Parameter, Scalar, Uniform, effect, scalar
from tfdata.operators.trace import Trace

_MAX_KERNEL = 255
_FELT_SIGMAS = 5
"""Past so many, a bell curve adds less than a millionth."""
_NOISE_STEPS = 2**24
_FLAKE = bytes(
    [0, 50, 75, 50, 0, 40, 80, 120, 80, 40, 75, 120, 255, 120, 75, 40, 80, 120, 80, 40, 0, 50, 75, 50, 0]
)
_RAIN_COLOUR = (196, 226, 255)


@tagged("Vignette")
@dataclass(frozen=True)
class Vignette(ColourAugmentation):
    """Darkens towards the corners. The ends of the longer axis keep exp(-intensity / 4) of their level."""

    intensity: Scalar = scalar((0.8, 1.2), low=0)

    def lower(self, trace: Trace, random: Random) -> None:
        trace.add(PixelMap("vignette", tuple(self.draw(trace.sample, random))))


@tagged("Blur")
@dataclass(frozen=True)
class Blur(ImageAugmentation):
    """The mean of the `kernel_size` × `kernel_size` pixels around each, with the edges repeated.

    The size is odd. A range draws evenly from its odd numbers; another distribution's even draw goes up by 1.
    """

    kernel_size: Scalar = scalar((3, 9), low=1, high=_MAX_KERNEL, integer=True)

    def check(self) -> None:
        size = Uniform(*self.kernel_size) if isinstance(self.kernel_size, tuple) else self.kernel_size
        fixed = self._parameters[0].fixed
        listed = size.values if isinstance(size, Choice) else () if fixed is None else (fixed,)
        if any(each % 2 == 0 for each in listed):
            raise UsageError(f"kernel_size must be odd, not {shown(self.kernel_size)}")
        if isinstance(size, Uniform) and fixed is None:
            odd = Choice(list(range(round(size.low) | 1, round(size.high) + 1, 2)))
            self.keep("_parameters", (Parameter("kernel_size", odd, Bounds(integer=True)),))

    def lower(self, trace: Trace, random: Random) -> None:
        (size,) = self.draw(trace.sample, random)
        if size % 2 == 0 and isinstance(self.kernel_size, Entry):
            raise TFDataError(f"as kernel_size it must be odd, not {size}", field=self.kernel_size.name)
        if size > 1:
            trace.add(BoxBlur(int(size) | 1))


@tagged("GaussianBlur")
@dataclass(frozen=True)
class GaussianBlur(ImageAugmentation):
    """Blurs by a bell curve of `sigma` pixels, with the picture mirrored past its edges.

    The curve is cut off at `kernel_size`, which is odd: one number, or (height, width). By default it reaches
    three times `sigma` each way.
    """

    sigma: Scalar = scalar((0.1, 2.0), low=1e-3, high=_MAX_KERNEL // 6)
    kernel_size: Size | None = field(default=None, kw_only=True)

    channels = None
    _size: ClassVar[tuple[int, int] | None]

    def check(self) -> None:
        self.keep("_size", None if self.kernel_size is None else check_size("kernel_size", self.kernel_size))
        if any(size % 2 == 0 or size > _MAX_KERNEL for size in self._size or ()):
            raise UsageError(
                f"kernel_size must be odd and at most {_MAX_KERNEL}, not {shown(self.kernel_size)}"
            )

    def lower(self, trace: Trace, random: Random) -> None:
        (sigma,) = self.draw(trace.sample, random)
        rows, columns = self._size or (2 * math.ceil(3 * sigma) + 1,) * 2
        down = _bell(sigma, rows)
        trace.add(Smooth(down, down if columns == rows else _bell(sigma, columns)))


def _bell(sigma: float, size: int) -> tuple[float, ...]:
    reach = min(size // 2, math.ceil(_FELT_SIGMAS * sigma))
    heights = [math.exp(-0.5 * (tap / sigma) ** 2) for tap in range(-reach, reach + 1)]
    total = sum(heights)
    return tuple([height / total for height in heights])


@tagged("Jitter")
@dataclass(frozen=True)
class Jitter(ImageAugmentation):
    """Each pixel becomes a random one of the `kernel_size` × `kernel_size` around it."""

    kernel_size: Scalar = scalar((2, 5), low=1, high=_MAX_KERNEL, integer=True)

    always_draws = True
    any_dtype = True

    def lower(self, trace: Trace, random: Random) -> None:
        size = tuple(self.draw(trace.sample, random))
        trace.add(Warp("jitter", size, trace.shape[-3], trace.shape[-2], False, key=random.bits()))


@tagged("Pixelate")
@dataclass(frozen=True)
class Pixelate(ImageAugmentation):
    """Shrinks each side by `percentage`, linearly, and grows it back in blocks."""

    percentage: Scalar = scalar(50, low=0, high=100)

    def lower(self, trace: Trace, random: Random) -> None:
        (percentage,) = self.draw(trace.sample, random)
        whole = trace.shape[-3:-1]
        small = [int(length * (100 - percentage) / 100) or 1 for length in whole]
        for filter, old, new in (("tent", whole, small), ("round_prefer_ceil", small, whole)):
            rows, columns = Axis.fitting(old[0], new[0], False), Axis.fitting(old[1], new[1], False)
            trace.add(Resample(rows, columns, filter))  # type: ignore[arg-type]


@tagged("SnpNoise")
@dataclass(frozen=True)
class SnpNoise(ColourAugmentation):
    """Salt and pepper: a share `noise_prob` of the pixels is replaced, and `salt_prob` of those by salt.

    `salt_val` and `pepper_val` go from 0 (black) to 1 (white). By default half the noise is white and half
    black. With nothing given, `pepper_val` is from 0 to 0.5 and the others from 0.1 to 1.
    """

    noise_prob: Scalar | None = effect((0.1, 1), (0.1, 1), low=0, high=1)
    salt_prob: Scalar | None = effect(0.5, (0.1, 1), low=0, high=1)
    salt_val: Scalar | None = effect(1, (0.1, 1), low=0, high=1)
    pepper_val: Scalar | None = effect(0, (0, 0.5), low=0, high=1)

    always_draws = True

    def lower(self, trace: Trace, random: Random) -> None:
        noise, salt_share, salt, pepper = self.draw(trace.sample, random)
        limits = round(noise * salt_share * _NOISE_STEPS), round(noise * _NOISE_STEPS)
        levels = 255 * salt, 255 * pepper
        if trace.dtype.itemsize == 1:
            levels = math.floor(levels[0]), math.floor(levels[1])
        trace.add(PixelMap("salt_pepper", (*limits, *levels), random.bits()))


@tagged("Fog")
@dataclass(frozen=True)
class Fog(ColourAugmentation):
    """Brightens, and lays a pale haze over dark pixels.

    An `amount` of 0 changes nothing, but any other multiplies the levels by at least 1.5.
    """

    amount: Scalar = scalar((0.2, 0.8), low=0, high=1)

    def lower(self, trace: Trace, random: Random) -> None:
        (amount,) = self.draw(trace.sample, random)
        if amount:
            _reverse_channels_if_bgr(trace)
            trace.add(PixelMap("fog", (amount,)))
            _reverse_channels_if_bgr(trace)


@tagged("Snow")
@dataclass(frozen=True)
class Snow(ColourAugmentation):
    """Adds white flakes of 5 × 5 pixels: `amount` of them for every 100 of height × width × channels."""

    amount: Scalar = scalar((0.1, 0.8), low=0, high=10)

    always_draws = True

    def lower(self, trace: Trace, random: Random) -> None:
        (amount,) = self.draw(trace.sample, random)
        count = int(amount * math.prod(trace.shape[-3:]) / 100)
        trace.add(Scatter(count, random.bits(), 5, 5, _FLAKE, (1.0,) * trace.shape[-1]))


@tagged("Rain")
@dataclass(frozen=True)
class Rain(ColourAugmentation):
    """Adds pale blue streaks of `height` × `width` pixels: `amount` of them for every 250 values.

    A streak adds `opacity` / 5 of the colour (196, 226, 255), however many others cross it.
    """

    amount: Scalar = scalar((0.15, 0.95), low=0, high=10)
    width: Scalar = scalar((1, 2), low=1, high=_MAX_KERNEL, integer=True)
    height: Scalar = scalar((15, 17), low=1, high=_MAX_KERNEL, integer=True)
    opacity: Scalar = scalar((0.2, 0.3), low=0, high=5)

    always_draws = True

    def lower(self, trace: Trace, random: Random) -> None:
        amount, width, height, opacity = self.draw(trace.sample, random)
        count = int(amount * math.prod(trace.shape[-3:]) / 250)
        colour = tuple([opacity * level // 5 for level in in_channel_order(trace, _RAIN_COLOUR)])
        trace.add(Scatter(count, random.bits(), height, width, None, colour))


def _reverse_channels_if_bgr(trace: Trace) -> None:
    if trace.bgr:
        trace.add(View.flipping(trace.shape, (False,) * (len(trace.shape) - 1) + (True,)))
