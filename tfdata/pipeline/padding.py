"""Where the rows come from that fill up a rank's epoch."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfdata.core.errors import TFDataError, UsageError
from tfdata.formats.source import Block, Source
from tfdata.order.orders import Order
from tfdata.stream.chunks import Chunk, Result
from tfdata.stream.workers import Tally, Workers


@dataclass(frozen=True)
class Padding:
    """Gives pieces of one row. Bad records are passed over: they count for the rank that owns them."""

    source: Source
    workers: Workers
    shard_order: Callable[[int], Order]
    """The order of the shard that lies this many ranks further on."""
    ranks: int
    sticks_to_shard: bool
    is_addressable: bool

    def reading_on(self) -> Iterator[Any]:
        """Rows from the start of this shard or of the next ones, for ever."""
        self.source.require_rereadable("padding with other records")
        shift, fruitless = int(not self.sticks_to_shard), 0
        while fruitless < self.ranks:
            fruitless += 1
            with closing(self.workers.results(self.shard_order(shift), Tally())) as results:
                for row in (row for result in results for row in _rows(result)):
                    fruitless = 0
                    yield row
            shift += bool(fruitless) or not self.sticks_to_shard
        raise UsageError("there is nothing to pad with: every record was filtered out or skipped")

    def record_at(self, place: list[int] | None) -> Any:
        if place is not None and self.is_addressable:
            files, records = np.array([place], np.int64).T
            for row in _rows(self.workers.inline(self.source)(Chunk(Block(None, files, records), []))):
                return row
        return next(self.reading_on())


def _rows(result: Result) -> Iterator[Any]:
    for run, _ in result.runs():
        if not isinstance(run, TFDataError):
            yield from (run[row : row + 1] for row in range(len(run)))
