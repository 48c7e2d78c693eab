"""A conversion from start to finish, whichever engine runs its units."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Protocol

from tfdata.core.errors import StorageError
from tfdata.core.policy import ErrorTally
from tfdata.core.schema import FeatureTally
from tfdata.core.stats import Stats
from tfdata.formats.source import Source
from tfdata.plan.job import Job
from tfdata.sinks.report import Progress, Report
from tfdata.sinks.shard import ShardTarget
from tfdata.sinks.shard_set import ShardSet
from tfdata.sinks.skip_list import read_skip_list
from tfdata.sinks.units import Receipt, Units


@dataclass(frozen=True)
class Conversion:
    units: Units
    job: Job
    """Its last step encodes each record for writing."""


@dataclass
class Observer:
    """Where an engine says what it has met."""

    errors: ErrorTally
    advance: Callable[[int], None]
    """Takes a number of input records that have been dealt with."""
    confirm: Callable[[], object] = bool
    """Raises if the output is no longer this conversion's. Called just before each shard is committed."""
    stats: Stats = field(default_factory=Stats)
    part_notes: dict[int, Mapping[str, int]] = field(default_factory=dict)
    """Of the parts that only another process has read, by ordinal."""
    retried: int = 0


class Engine(Protocol):
    def started(self, source: Source) -> AbstractContextManager[Source]:
        """Get ready, and give `source` in the form in which to plan its units."""

    def run(
        self, conversion: Conversion, targets: Mapping[int, ShardTarget], observer: Observer
    ) -> dict[int, Receipt]:
        """Write the shard and the receipt of each unit in `targets`."""


def convert(
    conversion: Conversion,
    output: ShardSet,
    kept: Mapping[int, Receipt],
    errors: ErrorTally,
    progress: Callable[[Progress], object] | None,
    engine: Engine,
) -> Report:
    """Run the units that are not among those `kept` from before, and publish all."""
    units = conversion.units
    with_skips = [number for number, receipt in kept.items() if receipt.skipped]
    for location in map(output.skip_lists().__getitem__, with_skips) if with_skips else ():
        for skipped in read_skip_list(location):
            errors.handle(skipped)
    done, total = 0, None

    def advance(count: int) -> None:
        nonlocal done, total
        done += count
        if progress is not None:
            total = total or units.total()
            progress(Progress(done, total))

    advance(sum(receipt.read for receipt in kept.values()))
    observer = Observer(errors, advance, output.confirm_lock)
    size = units.usual_bytes()
    targets = {number: output.target(number, size) for number in range(len(units)) if number not in kept}
    try:
        finished = {**kept, **(engine.run(conversion, targets, observer) if targets else {})}
        receipts = [finished[number] for number in range(len(units))]
        shards = [each.shard for each in receipts]
        features = FeatureTally.of_all(each.features for each in receipts)
        paths = output.publish(shards, features, errors, [each.to_json() for each in receipts])
    except StorageError as error:
        with suppress(StorageError):
            if error.reason.startswith("cannot ") and output.has_finished_shards():
                error.reason += "; the finished shards are kept, and resume=True (--resume) goes on from them"
        raise
    return report_on(paths, receipts, observer, len(kept))


def report_on(paths: list[str], receipts: Sequence[Receipt], observer: Observer, resumed: int = 0) -> Report:
    features = FeatureTally.of_all(receipt.features for receipt in receipts)
    notes = sum(map(Counter, observer.part_notes.values()), Counter[str]())
    for receipt in receipts:
        notes.update(receipt.notes)
    return Report(
        paths=paths,
        records=[receipt.shard.records for receipt in receipts],
        bytes=sum(receipt.shard.bytes for receipt in receipts),
        read=sum(receipt.read for receipt in receipts),
        filtered=sum(receipt.filtered for receipt in receipts),
        skipped=observer.errors.count,
        errors=observer.errors.errors,
        features=features.names,
        missing=features.missing,
        notes=dict(notes),
        stats=observer.stats,
        resumed=resumed,
        retried=observer.retried,
    )
