"""A stream slot by slot, for the batching that looks at each record."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from tfdata.core.columns import each_offset
from tfdata.core.errors import TFDataError
from tfdata.core.step import failure
from tfdata.core.table import Outcome, Table
from tfdata.runtime.stream import Mark, Stream

T = TypeVar("T")


class Slot(NamedTuple):
    outcome: Outcome
    file: int
    record: int
    offset: int
    after: Mark

    def looked_at(self, look: Callable[[Outcome], T]) -> T | TFDataError | None:
        """What `look` finds in its record, or else the error or `None` that stands for that."""
        if self.outcome is None or isinstance(self.outcome, TFDataError):
            return self.outcome
        try:
            return look(self.outcome)
        except Exception as error:
            return failure(error, self.outcome, "batch")


def slots_of(stream: Stream) -> Iterator[Slot]:
    for chunk in stream:
        table = chunk.table
        offsets = each_offset(table.offset, len(table))
        for slots, place in enumerate(
            zip(table.rows(), table.files.tolist(), table.records.tolist(), offsets), 1
        ):
            yield Slot(*place, chunk.mark(slots))


def table_of(slots: Sequence[Slot]) -> Table:
    outcomes, files, records, offsets, _ = zip(*slots)
    offset = offsets[0] if len(set(offsets)) == 1 else np.array(offsets, object)
    return Table(list(outcomes), np.array(files, np.int64), np.array(records, np.int64), offset)
