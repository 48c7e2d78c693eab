"""RandAugment, TrivialAugment and AutoAugment: operations drawn from a set, at strengths on a scale."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from tfdata.core.errors import UsageError, check_choice, check_count
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.image import tones
from tfdata.image.colour import ColourAugmentation
from tfdata.image.learned_policies import POLICIES
from tfdata.image.projections import WARP_INTERPOLATIONS, about, project
from tfdata.kernels.tones import Lookup
from tfdata.operators.parameters import Bounds, Parameter, Scalar, check_number, check_numbers
from tfdata.operators.trace import Trace

Amount = Callable[[float], float] | None
"""What an operation is given at a strength from 0 to 1, if it takes anything."""

_SIGNED = {"ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"}
_FACTORS = {"Brightness": tones.brighten, "Color": tones.saturate}
_FACTORS |= {"Contrast": tones.change_contrast, "Sharpness": tones.sharpen}
_SIGNED |= set(_FACTORS)
_TIMM_SCALE, _TIMM_CHANCE, _TIMM_JITTER, _TIMM_FILL = 10, 0.5, 0.5, 128


class _Scale(NamedTuple):
    """The operations that a policy draws from."""

    amounts: dict[str, Amount]
    shift: Callable[[float, int], float]
    """The pixels that a picture moves, for an amount and the length of its side."""


def _amounts(
    shear: float, shift: float, degrees: float, factor: float, **others: Amount
) -> dict[str, Amount]:
    """The first four are the amounts at full strength."""
    most = {"ShearX": shear, "ShearY": shear, "TranslateX": shift, "TranslateY": shift, "Rotate": degrees}
    most |= dict.fromkeys(_FACTORS, factor)
    return {name: float(each).__mul__ for name, each in most.items()} | others | _UNGRADED


def _whole(number: float) -> int:
    """Towards 0, forgiving binary fractions."""
    return int(round(number, 6))


def _falling_threshold(strength: float) -> float:
    return round(255 * (1 - strength), 6)


_UNGRADED: dict[str, Amount] = {"AutoContrast": None, "Equalize": None}
_USUAL = _amounts(0.3, 150 / 331, 30, 0.9, Posterize=lambda s: round(8 - 4 * s), Solarize=_falling_threshold)
_WIDE = _amounts(0.99, 32, 135, 0.99, Posterize=lambda s: round(8 - 6 * s), Solarize=_falling_threshold)
_INCREASING = _amounts(
    0.3,
    0.45,
    30,
    0.9,
    Posterize=lambda s: 4 - int(4 * s),
    Solarize=lambda s: 256 - int(256 * s),
    SolarizeAdd=lambda s: int(110 * s),
    Invert=None,
)
_RAND = _Scale({"Identity": None} | _USUAL, lambda amount, side: _whole(amount * side))
_AUTO = _RAND._replace(amounts=_USUAL | {"Invert": None})
_TRIVIAL = _Scale({"Identity": None} | _WIDE, lambda amount, side: _whole(amount))
_TIMM = _Scale(_INCREASING, lambda amount, side: -amount * side)


@lru_cache(maxsize=128)
def _lifting_shadows(lift: int) -> Lookup:
    return Lookup(bytes(range(lift, 128 + lift)) + bytes(range(128, 256)), b"\1" * 256)


_COLOURS: dict[str, Callable[..., None]] = {
    "Identity": lambda trace: None,
    "AutoContrast": tones.stretch,
    "Equalize": tones.equalize,
    "Invert": tones.invert,
    "Posterize": tones.posterize,
    "Solarize": tones.solarize,
    "SolarizeAdd": lambda trace, lift: trace.add(_lifting_shadows(lift)),
}


@dataclass(frozen=True)
class _Policy(ColourAugmentation):
    interpolation: Any = field(default="nearest", kw_only=True)
    fill: Any = field(default=0, kw_only=True)

    always_draws = True
    geometry = "moves"
    _warping: ClassVar[tuple[str, tuple[float, ...]]]

    def check(self) -> None:
        self._check_warping(self.interpolation, self.fill)

    def _check_warping(self, interpolation: str, fill: Any) -> None:
        check_choice("interpolation", interpolation, WARP_INTERPOLATIONS)
        self.keep("_warping", (interpolation, check_numbers("fill", fill)))

    def operate(self, trace: Trace, scale: _Scale, name: str, strength: float, random: Random) -> None:
        if (amount_at := scale.amounts[name]) is None:
            _COLOURS[name](trace)
            return
        amount = amount_at(-strength if name in _SIGNED and random.flag() else strength)
        if name in _COLOURS:
            _COLOURS[name](trace, amount)
        elif name in _FACTORS:
            _FACTORS[name](trace, 1 + amount)
        else:
            project(trace, _matrix(name, amount, scale, *trace.shape[-3:-1]), *self._warping)


def _matrix(name: str, amount: float, scale: _Scale, height: int, width: int) -> list[float]:
    if name == "Rotate":
        cos, sin = math.cos(math.radians(amount)), math.sin(math.radians(amount))
        return about((width / 2, height / 2), (cos, -sin, sin, cos))
    if name == "TranslateX":
        return [1, 0, -scale.shift(amount, width), 0, 1, 0]
    if name == "TranslateY":
        return [1, 0, 0, 0, 1, -scale.shift(amount, height)]
    return [1, amount, 0, 0, 1, 0] if name == "ShearX" else [1, 0, 0, amount, 1, 0]


@tagged("RandAugment")
@dataclass(frozen=True)
class RandAugment(_Policy):
    """`num_ops` operations, each drawn from 14, at a `magnitude` from 0 to `num_magnitude_bins` - 1.

    With `style="timm"` it is timm's "rand-m9-mstd0.5-inc1" instead. That has 15 operations, which all grow
    stronger with the magnitude, on a scale from 0 to 10. Each is applied half of the time, with normal noise
    of `magnitude_std` on its magnitude.

    `interpolation` and `fill` are for shears, shifts and turns: by default "nearest" and 0, and for timm's
    style "linear" and 128. Boxes, masks and keypoints follow those.
    """

    num_ops: int = 2
    magnitude: Scalar = 9
    num_magnitude_bins: int = 31
    _: KW_ONLY
    style: str = "torchvision"
    magnitude_std: float | None = None
    interpolation: str | None = None
    fill: float | tuple[float, ...] | None = None

    _magnitude: ClassVar[Parameter]
    _names: ClassVar[tuple[str, ...]]

    def check(self) -> None:
        check_choice("style", self.style, ("torchvision", "timm"))
        check_count("num_ops", self.num_ops, 0)
        check_count("num_magnitude_bins", self.num_magnitude_bins, 2)
        is_timms = self.style == "timm"
        if self.magnitude_std is not None:
            check_number("magnitude_std", self.magnitude_std, 0)
        if self.num_magnitude_bins != 31 if is_timms else self.magnitude_std is not None:
            unused = "num_magnitude_bins" if is_timms else "magnitude_std"
            raise UsageError(f"style={self.style!r} has no use for {unused}")
        bounds = Bounds(0, _TIMM_SCALE) if is_timms else Bounds(0, self.num_magnitude_bins - 1, integer=True)
        if self.magnitude is None:
            raise UsageError("magnitude cannot be None")
        self.keep("_magnitude", Parameter("magnitude", self.magnitude, bounds))
        self.keep("_names", tuple((_TIMM if is_timms else _RAND).amounts))
        self.keep("always_draws", self.num_ops > 0)
        interpolation = self.interpolation or ("linear" if is_timms else "nearest")
        self._check_warping(interpolation, _TIMM_FILL * is_timms if self.fill is None else self.fill)

    def lower(self, trace: Trace, random: Random) -> None:
        for _ in range(self.num_ops):
            name, magnitude = random.choice(self._names), self._magnitude.value(trace.sample, random)
            if self.style == "torchvision":
                self.operate(trace, _RAND, name, magnitude / (self.num_magnitude_bins - 1), random)
            elif random.flag(_TIMM_CHANCE):
                jitter = _TIMM_JITTER if self.magnitude_std is None else self.magnitude_std
                strength = min(max(random.normal(magnitude, jitter) / _TIMM_SCALE, 0), 1)
                self.operate(trace, _TIMM, name, strength, random)


@tagged("TrivialAugment")
@dataclass(frozen=True)
class TrivialAugment(_Policy):
    """One of `RandAugment`'s operations, at one of `num_magnitude_bins` strengths on a wider scale.

    It is torchvision's `TrivialAugmentWide`. `interpolation` and `fill` are for shears, shifts and turns.
    """

    num_magnitude_bins: int = 31

    def check(self) -> None:
        super().check()
        check_count("num_magnitude_bins", self.num_magnitude_bins, 2)

    def lower(self, trace: Trace, random: Random) -> None:
        name, steps = random.choice(tuple(_TRIVIAL.amounts)), self.num_magnitude_bins - 1
        self.operate(trace, _TRIVIAL, name, random.integer(0, steps) / steps, random)


@tagged("AutoAugment")
@dataclass(frozen=True)
class AutoAugment(_Policy):
    """One of the 25 pairs of operations that a search found for `policy`: "imagenet", "cifar10" or "svhn".

    `interpolation` and `fill` are for shears, shifts and turns.
    """

    policy: str = "imagenet"

    def check(self) -> None:
        super().check()
        check_choice("policy", self.policy, POLICIES)

    def lower(self, trace: Trace, random: Random) -> None:
        for name, chance, strength in random.choice(POLICIES[self.policy]):
            if random.flag(chance):
                self.operate(trace, _AUTO, name, strength, random)
