"""The one random source. Every draw is a pure function of (seed, epoch, origin, stage, draw number).

The function is SplitMix64: draw n of the stream `key` is `mix(key + (n + 1) * GOLDEN)`. Saved states
and users' experiments depend on these exact values, and tests pin them.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tfdata.core.origin import Origin

T = TypeVar("T")

GOLDEN = 0x9E3779B97F4A7C15
MULTIPLIERS = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_CHILD_STEP = 0xD1B54A32D192ED03
_MASK = (1 << 64) - 1
_TO_UNIT = 2.0**-53


def mix(value: int) -> int:
    value &= _MASK
    value = (value ^ (value >> 30)) * MULTIPLIERS[0] & _MASK
    value = (value ^ (value >> 27)) * MULTIPLIERS[1] & _MASK
    return value ^ (value >> 31)


def mix_array(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    values = (values ^ (values >> np.uint64(30))) * np.uint64(MULTIPLIERS[0])
    values = (values ^ (values >> np.uint64(27))) * np.uint64(MULTIPLIERS[1])
    return values ^ (values >> np.uint64(31))


def first_bits(key: int, count: int) -> NDArray[np.uint64]:
    """What the first `count` calls of `Random(key).bits()` give."""
    return mix_array(np.arange(1, count + 1, dtype=np.uint64) * np.uint64(GOLDEN) + np.uint64(key))


@lru_cache(maxsize=1024)
def stage_key(seed: int, epoch: int, name: str, nth: int = 0) -> int:
    """The key of the `nth` stage called `name`, in one epoch of one run."""
    digest = blake2b(f"{seed}:{epoch}:{name}:{nth}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


@lru_cache(maxsize=8192)
def _file_key(stage: int, file: int, child: int) -> int:
    return mix(stage + file * GOLDEN + child * _CHILD_STEP)


class Random:
    """The draws of one stage for one record, as a function gets them with `random=True`.

    >>> dice = Pipeline.from_samples([{}]).map(lambda _, random: {"roll": random.integer(1, 6)}, random=True)
    >>> next(dice.run(seed=1, epoch=0)) == next(dice.run(seed=1, epoch=0))
    True
    """

    __slots__ = ("_counter", "key")

    def __init__(self, key: int) -> None:
        self.key = key
        self._counter = key

    @classmethod
    def for_record(cls, stage: int, origin: Origin) -> "Random":
        """The stream of a record, in the stage whose `stage_key` is `stage`."""
        return cls(mix(_file_key(stage, origin[0], origin[2]) + origin[1] * GOLDEN))

    def bits(self) -> int:
        """64 random bits."""
        self._counter += GOLDEN
        return mix(self._counter)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        """A float from [low, high)."""
        return low + (high - low) * ((self.bits() >> 11) * _TO_UNIT)

    def integer(self, low: int, high: int) -> int:
        """An int from `low` to `high`, both included."""
        return low + int(self.uniform() * (high - low + 1))

    def flag(self, probability: float = 0.5) -> bool:
        """True with this probability."""
        return self.uniform() < probability

    def normal(self, mean: float = 0.0, stddev: float = 1.0) -> float:
        """A float from a normal distribution."""
        radius = math.sqrt(-2.0 * math.log(1.0 - self.uniform()))
        return mean + stddev * radius * math.cos(math.tau * self.uniform())

    def choice(self, options: Sequence[T]) -> T:
        """One of `options`, each as likely as another."""
        return options[self.integer(0, len(options) - 1)]

    def permutation(self, length: int) -> NDArray[np.int64]:
        """A shuffle of 0 to `length` - 1 that, unlike NumPy's, no NumPy release can change."""
        # `mix` is one-to-one, so there are no ties for the sorting method to break.
        return np.argsort(first_bits(self.bits(), length)).astype(np.int64, copy=False)

    def numpy(self) -> np.random.Generator:
        """A NumPy generator seeded from this stream, for arrays of draws."""
        return np.random.Generator(np.random.Philox(key=self.bits()))


def descendant(origin: Origin, *lineage: int) -> Origin:
    """The origin of a record that was made from another. Each `lineage` gives one that draws apart."""
    child = origin.child
    for number in lineage:
        for shift in range(0, number.bit_length() + 1, 64):
            child = mix((child + 1) * _CHILD_STEP + ((number >> shift) + 1) * GOLDEN) >> 2
    return origin._replace(child=child)
