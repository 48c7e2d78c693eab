"""The one write loop: a stream of encoded records into a shard, or into a writer that cuts its own."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from tfdata.core.errors import TFDataError
from tfdata.core.origin import Origin
from tfdata.core.table import Table
from tfdata.formats.encoded import Records
from tfdata.runtime.stream import Tally


class Destination(Protocol):
    def add_all(self, records: Records) -> Iterable[tuple[int, TFDataError]]:
        """Write the records, and give the position of each that it refuses, with the reason."""


def store(
    tables: Iterator[Table],
    destination: Destination,
    names: Sequence[str],
    tally: Tally,
    skipped: Callable[[TFDataError], object],
    advance: Callable[[int], object],
) -> tuple[int, int]:
    """Returns how many records of the input were dealt with, and how many of those were filtered out.

    `names` are those of the source's parts. `skipped` is told of each error that the policy lets pass.
    """
    read = filtered = 0

    def skip(error: TFDataError) -> None:
        tally.errors.handle(error)
        skipped(error)

    for table in tables:
        started, gaps = time.perf_counter(), table.gaps()
        errors = {slot: error for slot, error in gaps.items() if error is not None}
        filtered += len(gaps) - len(errors)
        refusals = list(destination.add_all(table.without_gaps()))  # type: ignore[arg-type]
        slots = [slot for slot in range(len(table)) if slot not in gaps] if refusals else []
        for position, refusal in refusals:
            file, record = int(table.files[slots[position]]), int(table.records[slots[position]])
            errors[slots[position]] = refusal.at(Origin(file, record, 0, names[file]) if names else None)
        for slot in sorted(errors):
            skip(errors[slot])
        count = inputs_of(table)
        read += count
        tally.stats.add("store", started, len(table) - len(gaps), len(table) - len(gaps))
        del table  # It may be large, and the next is being made meanwhile.
        advance(count)
    return read, filtered


def inputs_of(table: Table) -> int:
    """How many records the slots of `table` were made of."""
    return len(table) if table.parents is None else int(table.parents[-1] - table.parents[0]) + 1
