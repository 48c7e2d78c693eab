"""Units of work: each is a contiguous range of the input that becomes one shard."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from tfdata.core.schema import Contents, FeatureTally
from tfdata.core.sizes import runs_within
from tfdata.order.orders import CountedOrder, Order, Ranges
from tfdata.storage.naming import check_shard_count, parse_size
from tfdata.storage.sidecars import ShardEntry


@dataclass(frozen=True)
class Units:
    """Unit i is the slots from `bounds[i]` up to `bounds[i + 1]` of `order`."""

    order: Order
    bounds: list[int] | None
    """`None` where all is one unit, which spares counting."""

    def __len__(self) -> int:
        return 1 if self.bounds is None else len(self.bounds) - 1

    def span(self, first: int, stop: int) -> Order:
        """The records of the units from `first` up to `stop`."""
        if self.bounds is None:
            return self.order
        assert isinstance(self.order, CountedOrder)
        return self.order.cut(self.bounds[first], self.bounds[stop])

    def length(self, number: int) -> int | None:
        return None if self.bounds is None else self.bounds[number + 1] - self.bounds[number]

    def usual_bytes(self) -> int:
        """About how much input each has."""
        return sum(part.byte_size or 0 for part in self.order.source.parts) // len(self)

    def total(self) -> int | None:
        """The number of records, if it is known by now."""
        if self.bounds is not None:
            return self.bounds[-1]
        parts = self.order.source.parts
        if isinstance(self.order, Ranges) and any(
            parts[f].known_count() is None for f in self.order.files_used()
        ):
            return None
        return len(self.order.counted()) if isinstance(self.order, CountedOrder) else None


def plan_units(order: Order, shards: int | None, shard_size: int | str | None) -> Units:
    if shards is not None and shards > 1:
        counted = order.counted()
        return Units(counted, [number * len(counted) // shards for number in range(shards + 1)])
    if shard_size is None:
        return Units(order, None)
    limit, counted = parse_size(shard_size), order.counted()
    stops = [stop for _, stop, _ in runs_within(limit, counted.sizes())]
    check_shard_count(len(stops))
    return Units(counted, [0, *stops])


@dataclass
class Receipt:
    """What one unit did. It is stored beside the shard, so a resumed conversion reports on all of them."""

    shard: ShardEntry = field(default_factory=lambda: ShardEntry("", 0, 0))
    read: int = 0
    filtered: int = 0
    skipped: int = 0
    """The errors themselves are in the shard's `SkipList`."""
    features: FeatureTally = field(default_factory=FeatureTally)
    notes: Counter[str] = field(default_factory=Counter)

    def to_json(self) -> dict[str, Any]:
        return {
            "shard": self.shard.to_json(),
            "read": self.read,
            "filtered": self.filtered,
            "skipped": self.skipped,
            "features": self.features.to_json(),
            "notes": dict(self.notes),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Receipt":
        features = FeatureTally.from_json(stored["features"]) if "features" in stored else FeatureTally()
        for names, count in stored.get("field_sets", ()):  # Versions 1 and 2 have no types.
            features.add(Contents(tuple(names) or None), count)
        counts = stored["read"], stored["filtered"], stored["skipped"]
        return cls(ShardEntry.from_json(stored["shard"]), *counts, features, Counter(stored["notes"]))
