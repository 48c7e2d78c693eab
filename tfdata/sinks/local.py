"""The engine that runs units on this machine's cores."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from tfdata.core.errors import StorageError
from tfdata.core.table import Table
from tfdata.formats.source import Source
from tfdata.plan.job import reading
from tfdata.runtime.stream import Context, Stream, Tally
from tfdata.sinks.conversion import Conversion, Observer
from tfdata.sinks.settled import settled
from tfdata.sinks.shard import ShardTarget
from tfdata.sinks.skip_list import SkipList
from tfdata.sinks.storing import inputs_of, store
from tfdata.sinks.units import Receipt


@dataclass(frozen=True)
class LocalEngine:
    workers: int
    processes: bool = False

    def started(self, source: Source) -> AbstractContextManager[Source]:
        return nullcontext(source)

    def run(
        self, conversion: Conversion, targets: Mapping[int, ShardTarget], observer: Observer
    ) -> dict[int, Receipt]:
        units, receipts = conversion.units, {}
        options = replace(conversion.job.options, workers=self.workers, processes=self.processes)
        with closing(replace(conversion.job, options=options).over(units.order)) as work:
            # Neighbours share one pass, so a compressed input is not expanded again for every shard.
            for _, neighbours in groupby(enumerate(sorted(targets)), lambda pair: pair[1] - pair[0]):
                numbers = [number for _, number in neighbours]
                context = Context(options, Tally(observer.errors, observer.stats), options.epoch)
                encoded = reading(work, units.span(numbers[0], numbers[-1] + 1)).ahead(context, {})
                with closing(settled(encoded, targets[numbers[0]].format.settler)) as stream:
                    writer = _UnitWriter(stream, units.order.source, context.tally, observer)
                    for number in numbers:
                        is_last = number == numbers[-1]
                        receipts[number] = writer.write(targets[number], units.length(number), is_last)
        return receipts


class _UnitWriter:
    """Cuts one stream into shards."""

    def __init__(self, stream: Stream, source: Source, tally: Tally, observer: Observer) -> None:
        self._stream = stream
        self._names = source.files.names
        self._tally = tally
        self._observer = observer
        self._rest: Table | None = None

    def write(self, target: ShardTarget, length: int | None, is_last: bool) -> Receipt:
        receipt, observer = Receipt(), self._observer
        with closing(target.open()) as file, closing(SkipList(target.skip_list_location)) as skipped:
            # The last unit reads to the end, where a file that has changed since the count is found out.
            tables = self._tables(None if is_last else length, receipt)
            receipt.read, receipt.filtered = store(
                tables,
                file,
                self._names,
                self._tally,
                lambda error: skipped.add(error.to_json()),
                observer.advance,
            )
            if length not in (None, receipt.read):
                reason = f"expected {length:,} records for this shard, and found {receipt.read:,}"
                raise StorageError(f"{reason}; the input has changed since it was counted", file=target.name)
            observer.confirm()
            skipped.finish()
            receipt.shard, receipt.features, receipt.skipped = file.finish(), file.features, skipped.count
        target.write_receipt(receipt.to_json())
        return receipt

    def _tables(self, room: int | None, receipt: Receipt) -> Iterator[Table]:
        """What has been made of the next `room` records of the input."""
        while room != 0:
            if self._rest is None:
                if (chunk := next(self._stream, None)) is None:
                    return
                self._rest = chunk.table
                receipt.notes.update(chunk.notes)
                del chunk
            table, self._rest = self._rest, None
            if room is not None and room < inputs_of(table):
                parents = table.parents
                slots = room if parents is None else int(np.searchsorted(parents, parents[0] + room))
                table, self._rest = table[:slots], table[slots:]
            room = None if room is None else room - inputs_of(table)
            yield table
            del table
