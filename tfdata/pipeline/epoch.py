"""One epoch of a plan: the order of its first segment, and how many rows or batches every rank must give."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfdata.core.errors import UsageError
from tfdata.formats.source import Source
from tfdata.order.arrange import Slice, Take, arrange
from tfdata.order.orders import Order
from tfdata.pipeline.planner import Segment
from tfdata.stream.batching import Batch


@dataclass(frozen=True)
class Epoch:
    order: Order
    rotation: int
    """What is added to the rank."""
    padded_segment: int
    """The segment whose output `steps` counts."""
    steps: int | None
    """The number of batches, or of records where there are no batches, if it is fixed beforehand."""


def lay_out(source: Source, segments: Sequence[Segment], seed: int, epoch: int) -> Epoch:
    padded = next((number for number, segment in enumerate(segments) if segment.batch), len(segments) - 1)
    batch, first = segments[padded].batch, segments[0]
    even = any(shard.even for shard in first.shards)
    if any(shard.even for segment in segments[1:] for shard in segment.shards):
        raise UsageError(
            "shard(even=True) must come before any pipe or batch, and before a take of filtered records"
        )
    if even and any(segment.filters for segment in segments[padded + 1 :]):
        raise UsageError("a filter of whole batches would undo shard(even=True); filter before batch()")
    fills = batch is not None and batch.last_batch == "fill" and bool(first.shards)
    counted = even or fills or (batch is not None and batch.last_batch == "drop" and not source.one_shot)
    rotation = epoch if batch is not None and not batch.stick_to_shard else 0
    ordering, fixed = list(first.ordering), even or fills
    if batch is not None and batch.shard_size is not None:
        fixed = even or batch.last_batch == "fill"
        slices = sum(isinstance(stage, Slice) for stage in ordering)
        ordering.insert(len(ordering) - slices, Take(batch.shard_size, padded=fixed))
    arrangement = arrange(source, ordering, seed, epoch, counted, rotation)
    lengths = (arrangement.shortest, arrangement.longest) if fixed else (None, None)
    limits = [segment.row_limit for segment in segments[: padded + 1] if segment.row_limit is not None]
    shortest, longest = (None if length is None else min([length, *limits]) for length in lengths)
    return Epoch(arrangement.order, rotation, padded, _steps(batch, shortest, longest))


def _steps(batch: Batch | None, shortest: int | None, longest: int | None) -> int | None:
    if batch is None or shortest is None or longest is None:
        return longest
    return shortest // batch.size if batch.last_batch == "drop" else -(-longest // batch.size)
