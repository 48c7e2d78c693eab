"""Operators that put a random number in the sample, for later stages to read with `Entry`."""

from dataclasses import dataclass, field

import numpy as np

from tfdata.core.errors import UsageError
from tfdata.core.fields import FeatureType, Field
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import EntryInfo, Sample
from tfdata.operators.base import Operator
from tfdata.operators.parameters import check_number

_ONE_FLOAT = EntryInfo(field=Field(FeatureType.FLOAT32))
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class _Draw(Operator):
    key: str = field(default="random", kw_only=True)

    always_draws = True
    has_kernel = False

    def number(self, random: Random) -> np.float32:
        raise NotImplementedError

    def apply(self, sample: Sample, random: Random) -> None:
        sample[self._target] = self.number(random)
        sample.set_info(self._target, _ONE_FLOAT)


@tagged("UniformDistribution")
@dataclass(frozen=True)
class UniformDistribution(_Draw):
    """Writes one float32 from [low, high) to the entry `out`, or else `key`."""

    low: float = -1.0
    high: float = 1.0

    def check(self) -> None:
        low, high = (check_number(name, getattr(self, name), -_LARGEST, _LARGEST) for name in ("low", "high"))
        if np.float32(low) >= np.float32(high):
            raise UsageError(f"low must be below high, not {self.low!r} and {self.high!r}")

    def number(self, random: Random) -> np.float32:
        # Rounding to float32 must not reach `high`.
        last: np.float32 = np.nextafter(np.float32(self.high), np.float32(self.low))
        return min(np.float32(random.uniform(self.low, self.high)), last)


@tagged("NormalDistribution")
@dataclass(frozen=True)
class NormalDistribution(_Draw):
    """Writes one float32 from a bell curve to the entry `out`, or else `key`."""

    mean: float = 0.0
    std: float = 1.0

    def check(self) -> None:
        check_number("mean", self.mean)
        check_number("std", self.std, low=0)

    def number(self, random: Random) -> np.float32:
        return np.float32(random.normal(self.mean, self.std))
