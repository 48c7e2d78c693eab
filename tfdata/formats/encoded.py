"""What an output format offers: records as the bytes that a shard holds."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from operator import itemgetter
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Column, CompactColumn, Ordinals
from tfdata.core.origin import Origin
from tfdata.core.schema import Contents, FeatureTally

Encoded: TypeAlias = tuple[bytes | list[bytes], Contents, str | None, Origin | None]
"""A record ready to write: its bytes, in pieces if it is large; its features; a key that must not recur; and
its origin, if it may yet be refused for its kinds."""


class RecordFormat(Protocol):
    name: str
    header: bytes
    trailer: bytes
    is_light: bool
    """Whether encoding is slight work that holds the GIL."""
    has_checksums: bool
    """Whether the last four bytes of each record are its checksum."""

    def encode(self, record: Any) -> Encoded: ...

    def options(self) -> dict[str, Any]:
        """What affects the bytes, by the names that a conversion's signature has for it."""


class EncodedRun(CompactColumn):
    """Many records that are ready to write, with no object for each."""

    __slots__ = ()

    def sizes(self) -> Ordinals:
        raise NotImplementedError

    def count_in(self, tally: FeatureTally) -> None:
        raise NotImplementedError

    def spilled(self) -> tuple[Any, Callable[[bytes], "EncodedRun"]]:
        """Its bytes, and a function that makes it again of them, and holds little itself."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True, eq=False)
class Framed(EncodedRun):
    """Record i is `data[bounds[i]:bounds[i + 1]]`."""

    data: NDArray[np.uint8]
    bounds: Ordinals
    contents: Contents
    """Of a record that has all the features."""
    absent: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    origins: Column | None = None

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[Encoded]:
        bounds = self.bounds.tolist()
        records = map(bytes, map(self.data.data.__getitem__, map(slice, bounds, bounds[1:])))
        return zip(records, self._each_ones_contents(), repeat(None), self.origins or repeat(None))

    def _each_ones_contents(self) -> Iterator[Contents]:
        if not self.absent:
            return repeat(self.contents)
        patterns = list(zip(*(absent.tolist() for absent in self.absent.values())))
        contents = {}
        for pattern in set(patterns):
            lacks = {name for name, is_absent in zip(self.absent, pattern) if is_absent}
            contents[pattern] = replace(
                self.contents,
                names=tuple(name for name in self.contents.names or () if name not in lacks),
                guesses={name: guess for name, guess in self.contents.guesses.items() if name not in lacks},
            )
        return map(contents.__getitem__, patterns)

    @property
    def held(self) -> Any:
        return self.data[self.bounds[0] : self.bounds[-1]].data

    def sizes(self) -> Ordinals:
        return self.bounds[1:] - self.bounds[:-1]

    def last_words(self) -> bytes:
        """The last four bytes of each record."""
        everywhere = np.ndarray((len(self.data) - 3,), "<u4", self.data, strides=(1,))
        return everywhere[self.bounds[1:] - 4].tobytes()

    def part(self, start: int, stop: int) -> "Framed":
        absent = {name: each[start:stop] for name, each in self.absent.items()}
        origins = self.origins and self.origins[start:stop]
        return Framed(self.data, self.bounds[start : stop + 1], self.contents, absent, origins)

    def count_in(self, tally: FeatureTally) -> None:
        tally.add(self.contents, len(self))
        tally.counts.subtract({name: int(absent.sum()) for name, absent in self.absent.items()})

    def spilled(self) -> tuple[Any, Callable[[bytes], "Framed"]]:
        bounds, contents, absent = self.bounds - self.bounds[0], self.contents, self.absent
        return self.held, lambda data: Framed(np.frombuffer(data, np.uint8), bounds, contents, absent)


Records: TypeAlias = Sequence[Encoded] | EncodedRun


def encoded_size(record: Encoded) -> int:
    data = record[0]
    return len(data) if isinstance(data, bytes) else sum(map(len, data))


def encoded_sizes(records: Records) -> Ordinals:
    if isinstance(records, EncodedRun):
        return records.sizes()
    return np.fromiter(map(encoded_size, records), np.int64, len(records))


def count_features(records: Records, tally: FeatureTally) -> None:
    if isinstance(records, EncodedRun):
        records.count_in(tally)
        return
    for contents, count in Counter(map(itemgetter(1), records)).items():
        tally.add(contents, count)
