"""The stages that decide which records are visited and in what order: shard, shuffle, take and skip."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from tfdata.core.errors import UsageError, check_choice, check_count
from tfdata.core.identity import Setting, tagged
from tfdata.core.random import Random, stage_key
from tfdata.formats.source import Source
from tfdata.order.chain import chained
from tfdata.order.orders import First, Interleaved, Order, Range, Ranges, Strided, Windows
from tfdata.order.skip import SkipFirst

BALANCE_TOLERANCE = 0.05
_TURNS_PER_WINDOW = 4


@tagged("Shard")
@dataclass(frozen=True)
class Shard:
    rank: int
    world_size: int
    even: bool = False
    by: Literal["auto", "file", "record"] = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "world_size", check_count("world_size", self.world_size))
        object.__setattr__(self, "rank", check_count("rank", self.rank, minimum=0))
        check_choice("by", self.by, ("auto", "file", "record"))
        if self.rank >= self.world_size:
            raise UsageError(f"rank must be below world_size, but {self.rank} >= {self.world_size}")

    def settings(self) -> dict[str, Setting]:
        return {
            "rank": Setting(self.rank),
            "world_size": Setting(self.world_size),
            "even": Setting(self.even, False),
            "by": Setting(self.by, "auto"),
        }


@tagged("Shuffle")
@dataclass(frozen=True)
class Shuffle:
    buffer_size: int | None = None
    interleave: int = 16

    def __post_init__(self) -> None:
        check_count("interleave", self.interleave)
        if self.buffer_size is not None:
            check_count("buffer_size", self.buffer_size)

    def settings(self) -> dict[str, Setting]:
        return {"buffer_size": Setting(self.buffer_size, None), "interleave": Setting(self.interleave, 16)}


@tagged("Take")
@dataclass(frozen=True)
class Take:
    count: int
    padded: bool = False
    """Whether padding will bring a shorter rank up to `count`."""
    if_fewer: Callable[[int], None] | None = None
    """It is told how many records there are, once those prove fewer than `count`."""

    def __post_init__(self) -> None:
        check_count("count", self.count, minimum=0)

    def settings(self) -> dict[str, Setting]:
        return {"count": Setting(self.count), "padded": Setting(self.padded, False)}


@tagged("Slice")
@dataclass(frozen=True)
class Slice:
    """Part `index` of a rank's records, for one of `count` loader processes, cut between batches."""

    index: int
    count: int
    batch_size: int = 1

    def settings(self) -> dict[str, Setting]:
        return {
            "index": Setting(self.index),
            "count": Setting(self.count),
            "batch_size": Setting(self.batch_size, 1),
        }


class Link(NamedTuple):
    """The parts from `first` up to `stop`, which were a source of their own, and their ordering."""

    first: int
    stop: int
    slow_to_load: bool
    stages: "Sequence[Ordering | Chain]"


@dataclass(frozen=True)
class Chain:
    """The first ordering of a `concat`."""

    links: Sequence[Link]


Ordering: TypeAlias = Shard | Shuffle | Take | SkipFirst | Slice


def flattened(stages: Sequence[Ordering | Chain]) -> Iterator[Ordering]:
    for stage in stages:
        if isinstance(stage, Chain):
            yield from flattened([each for link in stage.links for each in link.stages])
        else:
            yield stage


def with_shard(stages: Sequence[Ordering | Chain], shard: Shard) -> list[Ordering | Chain]:
    """With `shard` in place of each that they have."""
    return [
        Chain([link._replace(stages=with_shard(link.stages, shard)) for link in stage.links])
        if isinstance(stage, Chain)
        else shard
        if isinstance(stage, Shard)
        else stage
        for stage in stages
    ]


@dataclass(frozen=True)
class Arrangement:
    order: Order
    shortest: int | None = None
    longest: int | None = None
    """The fewest and the most records that any rank has, if the shards were counted."""


def arrange(
    source: Source,
    stages: Sequence[Ordering | Chain],
    seed: int,
    epoch: int,
    counted: bool = False,
    rotation: int = 0,
    files: range | None = None,
) -> Arrangement:
    """The order that `stages` make. `counted` has every shard counted; `rotation` is added to each rank."""
    files = range(len(source.parts)) if files is None else files
    order: Order = Ranges(source, [Range(file, 0, None) for file in files])
    extremes: tuple[int, int] | None = None
    pending: list[tuple[Shuffle, int]] = []
    shuffles = 0
    for stage in stages:
        if isinstance(stage, Chain):
            orders = []
            for first, stop, is_slow, own in stage.links:
                alone = replace(source, slow_to_load=is_slow)
                orders.append(arrange(alone, own, seed, epoch, False, rotation, files[first:stop]).order)
            order = chained(source, orders)
        elif isinstance(stage, SkipFirst):
            order, pending = stage.of(shuffled(order, pending)), []
            extremes = extremes and (max(extremes[0] - stage.count, 0), max(extremes[1] - stage.count, 0))
        elif isinstance(stage, Shuffle):
            pending.append((stage, stage_key(seed, epoch, "shuffle", shuffles)))
            shuffles += 1
        elif isinstance(stage, Take):
            order, pending = First(shuffled(order, pending), stage.count, stage.if_fewer), []
            extremes = extremes and (min(extremes[0], stage.count), min(extremes[1], stage.count))
            extremes = (stage.count, stage.count) if stage.padded else extremes
        elif isinstance(stage, Slice):
            if pending and is_global(order, pending[0][0]):
                order, pending = shuffled(order, pending), []
            elif pending:
                order = _dealt(order, pending[0][0], epoch)
            order, extremes = _sliced(order, stage, extremes)
        else:
            if pending and stage.world_size > 1:
                order = _dealt(order, pending[0][0], epoch, stage.world_size, stage.by == "file")
            order, extremes = _sharded(order, stage, counted, rotation, extremes)
    return Arrangement(shuffled(order, pending), *(extremes or (None, None)))


def is_global(order: Order, shuffle: Shuffle) -> bool:
    # Where items are only file names, a buffer would give a worse shuffle for no less work.
    return shuffle.buffer_size is None or (order.source.slow_to_load and not order.source.one_shot)


def _dealt(order: Order, shuffle: Shuffle, epoch: int, ranks: int = 1, by_file: bool = False) -> Order:
    """Mixes the records between ranks anew each epoch.

    The seed plays no part, so ranks that were given different seeds still share the records out exactly.
    """
    random = Random(stage_key(0, epoch, "deal"))
    if is_global(order, shuffle) and not by_file:
        order.source.require_rereadable("a global shuffle")
        return order.counted().places().permuted(random)
    if not isinstance(order, Ranges):
        return order
    order = _ranges_permuted(order, random)
    if by_file or len(order.ranges) >= ranks or order.source.one_shot:
        return order
    # There are too few files to deal, so the ranks' ranges start somewhere else instead.
    whole = order.counted()
    first = random.integer(0, len(whole))
    return Ranges(order.source, [*whole.cut(first, len(whole)).ranges, *whole.cut(0, first).ranges])


def _ranges_permuted(order: Ranges, random: Random) -> Ranges:
    return Ranges(order.source, [order.ranges[i] for i in random.permutation(len(order.ranges))])


def shuffled(order: Order, shuffles: Sequence[tuple[Shuffle, int]]) -> Order:
    for shuffle, key in shuffles:
        if shuffle.buffer_size is None or is_global(order, shuffle):
            order.source.require_rereadable("a global shuffle")
            order = order.counted().places().permuted(Random(key))
            continue
        if isinstance(order, Ranges) and len(order.ranges) > 1:
            cycle = min(shuffle.interleave, len(order.ranges))
            run = max(shuffle.buffer_size // (cycle * _TURNS_PER_WINDOW), 1)
            order = Interleaved(_ranges_permuted(order, Random(key)), cycle, run)
        order = Windows(order, shuffle.buffer_size, key)
    return order


def _sharded(
    order: Order, shard: Shard, counted: bool, rotation: int, extremes: tuple[int, int] | None
) -> tuple[Order, tuple[int, int] | None]:
    ranks, rank = shard.world_size, (shard.rank + rotation) % shard.world_size
    if counted:
        order.source.require_rereadable("giving every rank the same number of batches")
    elif ranks == 1:
        return order, None
    if shard.by == "file" or (shard.by == "auto" and not counted):
        groups = _files_by_rank(order, ranks)
        if groups is not None and (shard.by == "file" or _are_balanced(groups)):
            lengths = [len(group.counted()) for group in groups] if counted else []
            return groups[rank], (min(lengths), max(lengths)) if lengths else None
        if shard.by == "file":
            raise UsageError(f'by="file" needs at least {ranks} whole files, ahead of any take or shard')
    if order.source.one_shot:
        return Strided(order, rank, ranks), None
    whole = order.counted()
    total = len(whole)
    fewest, most = extremes or (total, total)
    return whole.cut(rank * total // ranks, (rank + 1) * total // ranks), (fewest // ranks, -(-most // ranks))


def _sliced(
    order: Order, part: Slice, extremes: tuple[int, int] | None
) -> tuple[Order, tuple[int, int] | None]:
    if order.source.one_shot:
        return Strided(order, part.index, part.count), None
    whole = order.counted()
    fewest, most = extremes or (len(whole), len(whole))
    batches = -(-most // part.batch_size)
    start, stop = ((part.index + end) * batches // part.count * part.batch_size for end in (0, 1))
    within = max(min(fewest, stop) - start, 0), max(min(most, stop) - start, 0)
    return whole.cut(start, stop), extremes and within


def _files_by_rank(order: Order, ranks: int) -> list[Ranges] | None:
    if not isinstance(order, Ranges) or len(order.ranges) < ranks:
        return None
    if any(start or stop is not None for _, start, stop in order.ranges):
        return None
    edges = [rank * len(order.ranges) // ranks for rank in range(ranks + 1)]
    return [Ranges(order.source, order.ranges[first:last]) for first, last in itertools.pairwise(edges)]


def _are_balanced(groups: Sequence[Ranges]) -> bool:
    # By stored bytes alone: every rank must reach the same verdict, whatever it happens to have counted.
    totals = [sum(group.source.parts[file].byte_size or 0 for file, _, _ in group.ranges) for group in groups]
    return min(totals) > 0 and max(totals) <= min(totals) * (1 + BALANCE_TOLERANCE)
