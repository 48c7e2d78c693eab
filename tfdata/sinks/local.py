"""The engine that runs units on this machine's cores."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from tfdata.core.errors import StorageError, TFDataError
from tfdata.core.origin import Origin
from tfdata.core.threads import prefetch
from tfdata.formats.source import Block, Source
from tfdata.sinks.conversion import Conversion, Observer
from tfdata.sinks.record_writer import repeated_key
from tfdata.sinks.shard import ShardFile, ShardTarget
from tfdata.sinks.skip_list import SkipList
from tfdata.sinks.units import Receipt
from tfdata.stream.chunks import Result, count_gone
from tfdata.stream.workers import PREFETCHED, Tally, Workers


@dataclass(frozen=True)
class LocalEngine:
    workers: int
    processes: bool = False

    def started(self, source: Source) -> AbstractContextManager[Source]:
        return nullcontext(source)

    def run(
        self, conversion: Conversion, targets: Mapping[int, ShardTarget], observer: Observer
    ) -> dict[int, Receipt]:
        units, source = conversion.units, conversion.units.order.source
        ahead = self.workers and not any(part.thread_bound for part in source.parts)
        receipts = {}
        with closing(Workers(conversion.recipe, self.workers, self.processes)) as workers:
            # Neighbours share one pass, so a compressed input is not expanded again for every shard.
            for _, neighbours in groupby(enumerate(sorted(targets)), lambda pair: pair[1] - pair[0]):
                numbers, stop = [number for _, number in neighbours], threading.Event()
                span = units.span(numbers[0], numbers[-1] + 1)
                results = workers.results(span, Tally(observer.stats), stop=stop)
                with closing(
                    prefetch(results, PREFETCHED, stop, Result.input_bytes) if ahead else results
                ) as stream:
                    writer = _UnitWriter(stream, source, observer)
                    for number in numbers:
                        is_last = number == numbers[-1]
                        receipts[number] = writer.write(targets[number], units.length(number), is_last)
        return receipts


class _UnitWriter:
    """Cuts one stream of results into shards."""

    def __init__(self, results: Iterator[Result], source: Source, observer: Observer) -> None:
        self._results = results
        self._source = source
        self._observer = observer
        self._rest: tuple[list[Any], Block] | None = None

    def write(self, target: ShardTarget, length: int | None, is_last: bool) -> Receipt:
        receipt = Receipt()
        with closing(target.open()) as file, closing(SkipList(target.skip_list_location)) as skipped:
            # The last unit reads to the end, where a file that has changed since the count is found out.
            while is_last or receipt.read != length:
                if self._rest is None:
                    if (result := next(self._results, None)) is None:
                        break
                    self._rest = result.outcomes, result.chunk.block
                    receipt.notes.update(result.notes)
                    del result
                (outcomes, places), self._rest = self._rest, None
                if length is not None and not is_last and (room := length - receipt.read) < len(outcomes):
                    outcomes, self._rest = outcomes[:room], (outcomes[room:], places[room:])
                self._put(file, skipped, outcomes, places, receipt)
                del outcomes  # They may be large, and the next are being made meanwhile.
            if length not in (None, receipt.read):
                reason = f"expected {length:,} records for this shard, and found {receipt.read:,}"
                raise StorageError(f"{reason}; the input has changed since it was counted", file=target.name)
            self._observer.confirm()
            skipped.finish()
            receipt.shard, receipt.field_sets, receipt.skipped = file.finish(), file.field_sets, skipped.count
        target.write_receipt(receipt.to_json())
        return receipt

    def _put(
        self, file: ShardFile, skipped: SkipList, outcomes: list[Any], places: Block, receipt: Receipt
    ) -> None:
        started, records = time.perf_counter(), outcomes
        if count_gone(outcomes) or (outcomes and outcomes[0][2] is not None):
            records = []
            for slot, outcome in enumerate(outcomes):
                if isinstance(outcome, tuple) and outcome[2] is not None and not file.claim_key(outcome[2]):
                    number, record = int(places.files[slot]), int(places.records[slot])
                    outcome = repeated_key(outcome[2]).at(
                        Origin(number, record, 0, self._source.parts[number].name)
                    )
                if outcome is None:
                    receipt.filtered += 1
                elif isinstance(outcome, TFDataError):
                    self._observer.errors.handle(outcome)
                    skipped.add(outcome.to_json())
                else:
                    records.append(outcome)
        file.write(records)
        receipt.read += len(outcomes)
        self._observer.stats.add("store", started, len(records), len(records))
        self._observer.advance(len(outcomes))
