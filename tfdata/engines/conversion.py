"""A conversion from start to finish, whichever engine runs its units."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from tfdata.core.errors import TFDataError
from tfdata.core.policy import ErrorTally
from tfdata.engines.report import Progress, Report, missing_features
from tfdata.engines.units import Receipt, Units
from tfdata.formats.output.shard import ShardTarget
from tfdata.formats.output.shard_set import ShardSet
from tfdata.stream.stats import Stats
from tfdata.stream.workers import Recipe


@dataclass(frozen=True)
class Conversion:
    units: Units
    recipe: Recipe
    """Its last step encodes each record for writing."""
    workers: int
    processes: bool = False


@dataclass
class Observer:
    """Where an engine says what it has met."""

    errors: ErrorTally
    advance: Callable[[int], None]
    """Takes a number of input records that have been dealt with."""
    stats: Stats = field(default_factory=Stats)


class Engine(Protocol):
    def __call__(
        self, conversion: Conversion, targets: Mapping[int, ShardTarget], observer: Observer
    ) -> dict[int, Receipt]:
        """Write the shard and the receipt of each unit in `targets`."""


def convert(
    conversion: Conversion,
    output: ShardSet,
    signature: dict[str, str] | None,
    resume: bool,
    errors: ErrorTally,
    progress: Callable[[Progress], object] | None,
    engine: Engine,
) -> Report:
    units, kept = conversion.units, {}
    if resume and signature is not None:
        kept = {
            number: Receipt.from_json(stored)
            for number, stored in output.resume(len(units), signature).items()
        }
    else:
        output.begin(len(units), signature)
    for receipt in kept.values():
        for stored in receipt.errors:
            errors.handle(TFDataError(**stored))
    done, total = sum(receipt.read for receipt in kept.values()), None

    def advance(count: int) -> None:
        nonlocal done, total
        done += count
        if progress is not None:
            total = total or units.total()
            progress(Progress(done, total))

    observer = Observer(errors, advance)
    targets = {number: output.target(number) for number in range(len(units)) if number not in kept}
    finished = kept | (engine(conversion, targets, observer) if targets else {})
    receipts = [finished[number] for number in range(len(units))]
    paths = output.publish(
        [receipt.shard for receipt in receipts], [receipt.to_json() for receipt in receipts]
    )
    field_sets: Counter[tuple[str, ...]] = Counter()
    notes: Counter[str] = Counter()
    for receipt in receipts:
        field_sets.update(receipt.field_sets)
        notes.update(receipt.notes)
    features, missing = missing_features(field_sets)
    return Report(
        paths=paths,
        records=[receipt.shard.records for receipt in receipts],
        bytes=sum(receipt.shard.bytes for receipt in receipts),
        read=sum(receipt.read for receipt in receipts),
        filtered=sum(receipt.filtered for receipt in receipts),
        skipped=errors.count,
        errors=errors.errors,
        features=features,
        missing=missing,
        notes=dict(notes),
        stats=observer.stats,
        resumed=len(kept),
    )
