"""Parameters that are fixed, drawn for each sample, or read from it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError, UsageError, shown
from tfdata.core.identity import tagged
from tfdata.core.random import Random


def check_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a float, if it is a finite number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise UsageError(f"{name} must be a finite number, not {shown(value)}")
    if not low <= float(value) <= high:
        raise UsageError(f"{name} must be {Bounds(low, high)}, not {value!r}")
    return float(value)


def check_numbers(name: str, values: Any) -> tuple[float, ...]:
    """One number or several, as a tuple."""
    several = isinstance(values, tuple | list | range) or (isinstance(values, np.ndarray) and values.ndim > 0)
    if several and not len(values):
        raise UsageError(f"{name} is empty")
    return tuple([check_number(name, value) for value in (values if several else [values])])


def on_host(value: Any) -> NDArray[Any]:
    """A small entry as a NumPy array, also if it is on a GPU."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return np.asarray(value)
    return np.asarray(value.tolist() if hasattr(value, "tolist") else value)


class Distribution:
    """A source of one number for each sample."""

    def draw(self, random: Random) -> float:
        raise NotImplementedError

    def draw_integer(self, random: Random) -> int:
        return round(self.draw(random))

    def extremes(self) -> tuple[float, ...]:
        """Values that a parameter must allow if it is to take this distribution."""
        raise NotImplementedError


@tagged("Uniform")
@dataclass(frozen=True)
class Uniform(Distribution):
    """Evenly from `low` up to `high`. For a parameter that is a whole number, both ends are included."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if check_number("low", self.low) > check_number("high", self.high):
            raise UsageError(f"a range goes from low to high, not from {self.low} to {self.high}")

    def draw(self, random: Random) -> float:
        return random.uniform(self.low, self.high)

    def draw_integer(self, random: Random) -> int:
        return random.integer(round(self.low), round(self.high))

    def extremes(self) -> tuple[float, ...]:
        return self.low, self.high


@tagged("LogUniform")
@dataclass(frozen=True)
class LogUniform(Distribution):
    """From `low` up to `high`, evenly in the logarithm, so that halving is as likely as doubling."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not 0 < check_number("low", self.low) <= check_number("high", self.high):
            raise UsageError(f"LogUniform needs 0 < low <= high, not {self.low} and {self.high}")

    def draw(self, random: Random) -> float:
        return math.exp(random.uniform(math.log(self.low), math.log(self.high)))

    def extremes(self) -> tuple[float, ...]:
        return self.low, self.high


@tagged("Normal")
@dataclass(frozen=True)
class Normal(Distribution):
    """A bell curve. A draw beyond what the parameter allows is moved to that limit."""

    mean: float = 0.0
    std: float = 1.0

    def __post_init__(self) -> None:
        check_number("mean", self.mean)
        check_number("std", self.std, low=0)

    def draw(self, random: Random) -> float:
        return random.normal(self.mean, self.std)

    def extremes(self) -> tuple[float, ...]:
        return (self.mean,)


@tagged("Choice")
@dataclass(frozen=True)
class Choice(Distribution):
    """One of `values`, each as likely as another."""

    values: Sequence[float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", check_numbers("values", self.values))

    def draw(self, random: Random) -> float:
        return random.choice(self.values)

    def extremes(self) -> tuple[float, ...]:
        return tuple(self.values)


@tagged("Entry")
@dataclass(frozen=True)
class Entry:
    """The value of the sample's entry `name`."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise UsageError(f"Entry takes the name of an entry, not {shown(self.name)}")

    def numbers(self, sample: Mapping[str, Any], count: int | None = None) -> list[float]:
        """The entry's finite numbers, of which there must be `count` if that is given."""
        value = sample[self.name]
        array = on_host(value)
        if array.dtype.kind not in "biuf" or count not in (None, array.size) or not np.isfinite(array).all():
            wanted = "one finite number" if count == 1 else f"{count or 'only'} finite numbers"
            raise TFDataError(f"expected {wanted}, found {shown(value)}", field=self.name)
        numbers: list[float] = array.ravel().astype(float).tolist()
        return numbers


Scalar: TypeAlias = float | tuple[float, float] | Distribution | Entry
"""A fixed number, a uniform range, a distribution, or an entry of the sample."""
Flag: TypeAlias = float | Entry
"""The probability of yes, or an entry that holds 0 or 1."""


@dataclass(frozen=True)
class Bounds:
    low: float = -math.inf
    high: float = math.inf
    integer: bool = False
    flag: bool = False

    def allows(self, value: float) -> bool:
        return self.low <= value <= self.high and (not self.integer or value == round(value))

    def __str__(self) -> str:
        limits = [f"at least {self.low:g}"] * (self.low > -math.inf)
        limits += [f"at most {self.high:g}"] * (self.high < math.inf)
        return ", ".join(["a whole number"] * self.integer + [" and ".join(limits)] * bool(limits))


class Parameter:
    """A checked `Scalar` or `Flag`, ready to give each sample its value."""

    def __init__(self, name: str, given: Any, bounds: Bounds) -> None:
        self._name = name
        self._bounds = bounds
        self._source: Distribution | Entry | None = None
        self._chance: float | None = None
        self.fixed: Any = None
        if isinstance(given, Entry):
            self._source = given
        elif bounds.flag:
            chance = check_number(name, int(given) if isinstance(given, bool | np.bool_) else given, 0, 1)
            self.fixed, self._chance = (bool(chance), None) if chance in (0, 1) else (None, chance)
        elif isinstance(given, Distribution | tuple | list):
            self._source = given if isinstance(given, Distribution) else self._range(given)
            for extreme in self._source.extremes():
                self._checked(extreme)
            if isinstance(self._source, Uniform) and self._source.low == self._source.high:
                self.fixed, self._source = self._checked(self._source.low), None
        elif given is not None:
            self.fixed = self._checked(given)
        self.is_random = self._chance is not None or isinstance(self._source, Distribution)

    def _range(self, pair: Sequence[Any]) -> Uniform:
        if len(pair) != 2 or check_number(self._name, pair[0]) > check_number(self._name, pair[1]):
            raise UsageError(f"{self._name} as a range must be (low, high), not {shown(pair)}")
        return Uniform(*pair)

    def _checked(self, value: Any) -> float:
        number = check_number(self._name, value)
        if not self._bounds.allows(number):
            raise UsageError(f"{self._name} must be {self._bounds}, not {value!r}")
        return round(number) if self._bounds.integer else number

    def value(self, sample: Mapping[str, Any], random: Random) -> Any:
        source, bounds = self._source, self._bounds
        if source is None:
            return self.fixed if self._chance is None else random.uniform() < self._chance
        if isinstance(source, Distribution):
            drawn = source.draw_integer(random) if bounds.integer else source.draw(random)
            return drawn if bounds.low <= drawn <= bounds.high else min(max(drawn, bounds.low), bounds.high)
        (number,) = source.numbers(sample, 1)
        if not bounds.allows(number):
            raise TFDataError(f"as {self._name} it must be {bounds}, not {number:g}", field=source.name)
        return bool(number) if bounds.flag else round(number) if bounds.integer else number


def around(name: str, given: Any, centre: float, low: float = -math.inf) -> Any:
    """One number as the range that reaches so far each way from `centre`, as torchvision reads it."""
    if not isinstance(given, Real):
        return given
    reach = check_number(name, given, low=0)
    return max(centre - reach, low), centre + reach


FLAG = Bounds(0, 1, integer=True, flag=True)


def scalar(
    default: Any = dataclasses.MISSING,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    integer: bool = False,
    kw_only: Any = dataclasses.MISSING,
) -> Any:
    """A dataclass field that takes a `Scalar`. With a default of `None`, it may stay unset."""
    return dataclasses.field(
        default=default, kw_only=kw_only, metadata={"bounds": Bounds(low, high, integer)}
    )


def flag(default: Any = 0.0, *, kw_only: Any = dataclasses.MISSING) -> Any:
    """A dataclass field that takes a `Flag`."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"bounds": FLAG})


def effect(neutral: Any, usual: Any, bounds: Bounds | None = None, **limits: Any) -> Any:
    """A `Scalar` field that is `neutral` if omitted, but `usual` if all the operator's effects are."""
    metadata = {"bounds": bounds or Bounds(**limits), "neutral": neutral, "usual": usual}
    return dataclasses.field(default=None, metadata=metadata)


def parameters_of(operator: Any) -> dict[str, Parameter]:
    """The parameters of a dataclass's `scalar`, `flag` and `effect` fields, in their order."""
    fields = [field for field in dataclasses.fields(operator) if "bounds" in field.metadata]
    any_effect = any(
        getattr(operator, field.name) is not None for field in fields if "usual" in field.metadata
    )
    parameters = {}
    for field in fields:
        given = getattr(operator, field.name)
        if given is None and "usual" in field.metadata:
            given = field.metadata["neutral" if any_effect else "usual"]
        elif given is None and field.default is not None:
            raise UsageError(f"{field.name} cannot be None")
        parameters[field.name] = Parameter(field.name, given, field.metadata["bounds"])
    return parameters
