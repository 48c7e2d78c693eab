"""What some ranks have left of an epoch, and its order for another number of ranks."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.random import Random, stage_key
from tfdata.formats.source import Source
from tfdata.order.arrange import Arrangement, Chain, Ordering, Shuffle, flattened, is_global, shuffled
from tfdata.order.orders import START, Around, Order, Places, Position, Range, Ranges, Tables, dropping

ALL = -1
_RECORD_BITS = 40


class Deal(NamedTuple):
    """One sharding of a run, which another has replaced."""

    world_size: int
    even: bool
    by: str
    seeds: list[int]
    """One for all the ranks, or one for each."""
    used: dict[str, list[int]]
    """For each pass of a source that was begun, how many records each rank used. Empty if they used all."""


@dataclass(frozen=True)
class Leftovers:
    places: Places
    """In the order of the files."""

    @classmethod
    def of(cls, source: Source, rests: Sequence[Places]) -> "Leftovers":
        keys = np.sort(np.concatenate([np.empty(0, np.int64), *(_keys(r.files, r.records) for r in rests)]))
        return cls(Places(source, keys >> _RECORD_BITS, keys & (1 << _RECORD_BITS) - 1))

    def dealt(
        self, rank: int, ranks: int, stages: Sequence[Ordering | Chain], seed: int, epoch: int
    ) -> Arrangement:
        """One rank's share, shuffled as `stages` shuffle. The seed has no say in who gets a record."""
        places, total = self.places, len(self.places)
        shuffles = [stage for stage in flattened(stages) if isinstance(stage, Shuffle)]
        keyed = [(each, stage_key(seed, epoch, "leftovers", nth)) for nth, each in enumerate(shuffles)]
        bounds = rank * total // ranks, (rank + 1) * total // ranks
        if any(is_global(places, each) for each in shuffles):
            share = places.permuted(Random(stage_key(0, epoch, "deal"))).cut(*bounds)
            order: Order = share.permuted(Random(keyed[0][1]))
        else:
            # The files are still read from front to back, past the few records of the open windows.
            share = places.cut(*bounds)
            covering = _covering(share, max((each.buffer_size or 0 for each in shuffles), default=0))
            order = _Among(shuffled(covering, keyed), _keys(share.files, share.records))
        return Arrangement(order, total // ranks, -(-total // ranks))


def _keys(files: Ordinals, records: Ordinals) -> Ordinals:
    return files << _RECORD_BITS | records


def _covering(places: Places, widest_gap: int) -> Ranges:
    files, records = places.files, places.records
    breaks = np.flatnonzero((np.diff(files) != 0) | (np.diff(records) > widest_gap + 1)) + 1
    firsts = [0, *breaks.tolist()] if len(places) else []
    return Ranges(
        places.source,
        [
            Range(int(files[first]), int(records[first]), int(records[stop - 1]) + 1)
            for first, stop in zip(firsts, [*firsts[1:], len(places)])
        ],
    )


@dataclass(frozen=True)
class _Among(Around):
    keys: Ordinals
    """Of the records that it keeps, sorted."""

    def tables(self, position: Position = START) -> Tables:
        checkpoint, skip = position[0] or START
        return dropping(self._from((checkpoint, skip)), position[1])

    def _from(self, start: Position) -> Tables:
        with closing(self.inner.tables(start)) as tables:
            for table, position in tables:
                found = _keys(table.files, table.records)
                nearest = self.keys[self.keys.searchsorted(found).clip(max=len(self.keys) - 1)]
                if len(slots := np.flatnonzero(nearest == found)):
                    yield table if len(slots) == len(table) else table.take(slots), (list(position), 0)
