"""The engine that runs each unit as a Ray task. The task is the local engine with one unit to do."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from tfdata.core.errors import TFDataError
from tfdata.core.policy import ErrorTally, Skip
from tfdata.core.stats import Stats
from tfdata.formats.source import Part, Source
from tfdata.order.orders import Order, Places, Ranges
from tfdata.order.survey import survey, waits_for_each_record
from tfdata.sinks.cluster import connected
from tfdata.sinks.conversion import Conversion, Observer
from tfdata.sinks.local import LocalEngine
from tfdata.sinks.shard import ShardTarget
from tfdata.sinks.shipping import Beacon, Environment, Shipment, detached, put, received
from tfdata.sinks.skip_list import read_skip_list
from tfdata.sinks.tasks import Tasks
from tfdata.sinks.units import Receipt, Units

_THREADS_FOR_SMALL_FILES = 8


class RayEngine:
    def __init__(self, address: str | None, workers: int | None) -> None:
        self._address = address
        self._workers = workers
        self._tasks = Tasks(workers)

    @contextmanager
    def started(self, source: Source) -> Iterator[Source]:
        with connected(self._address, self._workers):
            yield scanned_by(self._tasks, source)

    def run(
        self, conversion: Conversion, targets: Mapping[int, ShardTarget], observer: Observer
    ) -> dict[int, Receipt]:
        units, policy = conversion.units, observer.errors.policy
        scan_shared_parts(units, list(targets))
        source, skip = units.order.source, policy and Skip(policy.limit)
        shipment = Shipment.of(source, conversion.job)
        beacon = Beacon(next(iter(targets.values())).work)

        def arguments_of(number: int) -> tuple[object, ...]:
            order = detached(units.span(number, number + 1))
            return shipment, beacon, order, units.length(number), targets[number], skip

        outcomes: dict[int, _Outcome] = {}
        unreported = deque(sorted(targets))
        finished = self._tasks.each(_write_unit, sorted(targets), arguments_of, lambda n: targets[n].name)
        try:
            with closing(finished):
                for number, outcome in finished:
                    outcomes[number] = outcome
                    observer.confirm()
                    observer.stats.merge(outcome.stats)
                    observer.advance(outcome.receipt.read)
                    for file, notes in outcome.part_notes.items():
                        if not source.parts[file].notes:
                            observer.part_notes[file] = notes
                    # Skipped records are reported in the input's order, as they are locally.
                    while unreported and unreported[0] in outcomes:
                        first = unreported.popleft()
                        for error in outcomes[first].take_errors(targets[first]):
                            observer.errors.handle(error)
        finally:
            beacon.remove()
        observer.retried = self._tasks.retried
        return {number: outcome.receipt for number, outcome in outcomes.items()}


def scanned_by(tasks: Tasks, source: Source) -> Source:
    """`source`, with a Ray task for each file that has to be scanned."""
    parts, environment = list(source.parts), Environment()
    scanned: set[int] = set()

    def scan_parts(files: Sequence[int]) -> None:
        wanted = sorted(set(files) - scanned)
        finished = tasks.each(
            _scan, wanted, lambda file: (environment, [put(parts[file])]), lambda f: parts[f].name
        )
        with closing(finished):
            for file, part in finished:
                parts[file] = part
                scanned.add(file)

    return replace(source, parts=parts, scan_parts=scan_parts)


def _scan(environment: Environment, references: list[object]) -> Part:
    environment.adopt()
    part: Part = received(references)[0]
    part.sizes()
    return part


def scan_shared_parts(units: Units, numbers: Sequence[int]) -> None:
    """A manifest gives a file's count but not its offsets, which every task would then seek for itself."""
    files = []
    if isinstance(units.order, Places):
        files = units.order.files_used()
    elif isinstance(units.order, Ranges) and len(units) > 1:
        spans = (units.span(number, number + 1) for number in numbers)
        firsts = (span.ranges[0] for span in spans if isinstance(span, Ranges) and span.ranges)
        entered = Counter(first.file for first in firsts if first.start)
        files = [file for file, count in entered.items() if count > 1]
    survey(units.order.source, files, sizes=True)


def threads_for(order: Order) -> int:
    """A task has one CPU, so threads serve only to wait for storage."""
    if order.source.slow_to_load:
        return _THREADS_FOR_SMALL_FILES
    return int(isinstance(order, Places) and waits_for_each_record(order.source))


class _Outcome(NamedTuple):
    receipt: Receipt
    errors: list[TFDataError]
    """The first ones, with their causes. The shard's list has them all."""
    stats: Stats
    part_notes: dict[int, Mapping[str, int]]

    def take_errors(self, target: ShardTarget) -> Iterator[TFDataError]:
        yield from self.errors
        if self.receipt.skipped > len(self.errors):
            yield from islice(read_skip_list(target.skip_list_location), len(self.errors), None)
        self.errors.clear()


def _write_unit(
    shipment: Shipment,
    beacon: Beacon,
    order: Order,
    length: int | None,
    target: ShardTarget,
    skip: Skip | None,
) -> _Outcome:
    order, job = shipment.open(order)
    # A task may outlive its driver. The next conversion then removes the beacon.
    confirm = partial(beacon.check, target.location)
    confirm()
    observer = Observer(ErrorTally(skip and Skip(skip.limit)), lambda _: None, confirm)
    conversion = Conversion(Units(order, None if length is None else [0, length]), job)
    receipts = LocalEngine(threads_for(order)).run(conversion, {0: target}, observer)
    # A shuffle's parts have all been scanned, so the driver has their notes.
    files = () if isinstance(order, Places) else order.files_used()
    notes = {file: order.source.parts[file].notes for file in files if order.source.parts[file].notes}
    return _Outcome(receipts[0], observer.errors.errors, observer.stats, notes)
