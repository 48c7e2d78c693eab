"""Changing brightness and colour. Formulas are in levels p from 0 to 255, whatever the dtype."""

from dataclasses import dataclass
from typing import ClassVar

from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import Sample
from tfdata.image.base import ImageAugmentation, guess_layout
from tfdata.image.conversion import check_unit_range
from tfdata.kernels.arrays import Combine, Store, View
from tfdata.kernels.pixels import PixelMap
from tfdata.kernels.program import LEVELS, DType
from tfdata.operators.base import check_other, other_array
from tfdata.operators.parameters import Scalar, effect, scalar
from tfdata.operators.trace import Trace

_GAINS = (0.1, 1.95)


@dataclass(frozen=True)
class ColourAugmentation(ImageAugmentation):
    """An operator that clamps its result between black and white, and so must come before `Normalize`."""

    channels: ClassVar[tuple[int, ...]] = (1, 3)

    def open(self, sample: Sample) -> Trace:
        trace = super().open(sample)
        _check_has_not_been_normalized(trace.normalization, trace.dtype)
        check_unit_range(trace)
        return trace


@tagged("Brightness")
@dataclass(frozen=True)
class Brightness(ColourAugmentation):
    """Scales and shifts each level p to alpha * p + beta.

    With neither given, `alpha` is from 0.1 to 1.95 and `beta` from 0 to 25.
    """

    alpha: Scalar | None = effect(1, _GAINS)
    beta: Scalar | None = effect(0, (0, 25))

    def lower(self, trace: Trace, random: Random) -> None:
        scale_levels(trace, *self.draw(trace.sample, random))


@tagged("Contrast")
@dataclass(frozen=True)
class Contrast(ColourAugmentation):
    """Moves each level p away from `center`, to (p - center) * factor + center.

    `factor` is from 0.1 to 1.95 by default. `center` is 128, or from 60 to 90 if neither is given.
    """

    factor: Scalar | None = effect(_GAINS, _GAINS)
    center: Scalar | None = effect(128, (60, 90), low=0, high=255)

    def lower(self, trace: Trace, random: Random) -> None:
        factor, center = self.draw(trace.sample, random)
        scale_levels(trace, factor, center * (1 - factor))


@tagged("Exposure")
@dataclass(frozen=True)
class Exposure(ColourAugmentation):
    """Multiplies each level by 2 ** factor, so `factor` counts photographic stops."""

    factor: Scalar = scalar((0.15, 0.95), low=-32, high=32)

    def lower(self, trace: Trace, random: Random) -> None:
        (factor,) = self.draw(trace.sample, random)
        scale_levels(trace, 2.0**factor, 0.0)


@tagged("Gamma")
@dataclass(frozen=True)
class Gamma(ColourAugmentation):
    """Makes each level p into 255 * (p / 255) ** gamma. A `gamma` above 1 darkens."""

    gamma: Scalar = scalar((0.3, 7), low=0.001, high=1000)

    def lower(self, trace: Trace, random: Random) -> None:
        trace.add(PixelMap("gamma", tuple(self.draw(trace.sample, random))))


@tagged("ColorTemp")
@dataclass(frozen=True)
class ColorTemp(ColourAugmentation):
    """Adds `adjustment` to red and takes it from blue, so that above 0 is warmer."""

    adjustment: Scalar = scalar((-99, 99), low=-255, high=255, integer=True)

    channels = (3,)

    def lower(self, trace: Trace, random: Random) -> None:
        (adjustment,) = self.draw(trace.sample, random)
        scale_levels(trace, 1.0, *in_channel_order(trace, (adjustment, 0, -adjustment)))


@tagged("Hue")
@dataclass(frozen=True)
class Hue(ColourAugmentation):
    """Turns the hue by `hue` degrees: 120 makes red green."""

    hue: Scalar = scalar((-359, 359))

    channels = (3,)

    def lower(self, trace: Trace, random: Random) -> None:
        (hue,) = self.draw(trace.sample, random)
        twist(trace, 1.0, 0.0, hue, 1.0)


@tagged("Saturation")
@dataclass(frozen=True)
class Saturation(ColourAugmentation):
    """Multiplies the saturation of HSV by `factor`. At 0 each pixel is as grey as its brightest channel."""

    factor: Scalar = scalar((0.5, 1.5), low=0)

    channels = (3,)

    def lower(self, trace: Trace, random: Random) -> None:
        twist(trace, 1.0, 0.0, 0.0, *self.draw(trace.sample, random))


@tagged("ColorTwist")
@dataclass(frozen=True)
class ColorTwist(ColourAugmentation):
    """`Hue` and `Saturation`, then `Brightness`, in one pass with no rounding between them.

    With none given, `alpha` is from 0.1 to 1.95, `beta` from 0.1 to 25, `hue` from 5 to 170 and `saturation`
    from 0.1 to 0.4.
    """

    alpha: Scalar | None = effect(1, _GAINS)
    beta: Scalar | None = effect(0, (0.1, 25))
    hue: Scalar | None = effect(0, (5, 170))
    saturation: Scalar | None = effect(1, (0.1, 0.4), low=0)

    channels = (3,)

    def lower(self, trace: Trace, random: Random) -> None:
        twist(trace, *self.draw(trace.sample, random))


@dataclass(frozen=True)
class _Pair(ColourAugmentation):
    other: str

    starts_step = True

    def check(self) -> None:
        check_other(self, self.other)

    def second_image(self, trace: Trace) -> object:
        """The entry `other`, with its axes in the order of the trace's."""
        # Element by element, any order of the axes will do, and this one needs no transposing.
        trace.hold(trace.layout)
        other, info = other_array(trace.sample, self.other), trace.sample.info_of(self.other)
        _check_has_not_been_normalized(info.normalization, other.dtype)
        if info.bgr != trace.bgr:
            raise UsageError(f"one of {self.key!r} and {self.other!r} is BGR, and the other is not")
        layout = info.layout or (trace.layout if other.shape == trace.shape else guess_layout(other.shape))
        assert layout is not None and trace.layout is not None
        if sorted(layout) == sorted(trace.layout):
            other = other.transpose(tuple(map(layout.index, trace.layout)))
        if (other.shape, other.dtype) != (trace.shape, trace.dtype):
            raise TFDataError(
                f"it is {other.dtype} of shape {other.shape}, but {self.key!r} is {trace.dtype} of shape "
                f"{trace.shape}; resize or convert one of them",
                field=self.other,
            )
        return other


@tagged("Blend")
@dataclass(frozen=True)
class Blend(_Pair):
    """Blends the image p with the image q in the entry `other`, as ratio * p + (1 - ratio) * q.

    The two have one shape and dtype.
    """

    ratio: Scalar = scalar((0.1, 0.9), low=0, high=1)

    def lower(self, trace: Trace, random: Random) -> None:
        trace.add(Combine("blend", self.second_image(trace), *self.draw(trace.sample, random)))


@tagged("Phase")
@dataclass(frozen=True)
class Phase(_Pair):
    """The angle atan2(p, q) of this image p and the image q in the entry `other`. A right angle is white."""

    def lower(self, trace: Trace, random: Random) -> None:
        trace.add(Combine("phase", self.second_image(trace)))


def in_channel_order(trace: Trace, rgb: tuple[float, ...]) -> tuple[float, ...]:
    """Values for red, green and blue in the order of this image's channels. Grey takes the first."""
    return rgb[:1] if trace.shape[-1] == 1 else rgb[::-1] if trace.bgr else rgb


def _check_has_not_been_normalized(normalization: tuple[tuple[float, ...], ...] | None, dtype: DType) -> None:
    if normalization is not None and tuple(map(set, normalization)) != tuple(
        {n} for n in LEVELS.get(dtype, ())
    ):
        raise UsageError("the image is normalised, so it has no black and white; put Normalize after this")


def scale_levels(trace: Trace, factor: float, *shifts: float) -> None:
    """Make each level p, from 0 to 255, into factor * p + shift. Give one shift, or one a channel."""
    if len(shifts) == 1 and [type(each) for each in trace.primitives] == [View]:
        # Planar input can stay so, since every channel is treated alike.
        trace.hold(trace.layout)
    gain, bias = LEVELS[trace.dtype]
    offsets = tuple([(shift + (factor - 1) * bias) / gain for shift in shifts])
    trace.add(Store((factor,) * len(offsets), offsets, trace.dtype, trace.dtype.kind == "f"))


def twist(trace: Trace, alpha: float, beta: float, hue: float, saturation: float) -> None:
    # Exchanging red and blue mirrors the colour wheel.
    degrees = -hue if trace.bgr else hue
    trace.add(PixelMap("hsv", (degrees % 360, saturation, alpha, beta)))
