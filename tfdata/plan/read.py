"""The leaf of a plan: a source's items, in the order that its shards, shuffles, takes and skips make."""

import math
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import starmap

from tfdata.core.errors import TFDataWarning, UsageError
from tfdata.core.origin import BRANCH_SHIFT
from tfdata.core.step import Line
from tfdata.core.table import Table
from tfdata.formats.source import Source
from tfdata.order.arrange import (
    Arrangement,
    Chain,
    Ordering,
    Shard,
    Shuffle,
    Slice,
    Take,
    arrange,
    flattened,
    with_shard,
)
from tfdata.order.leftovers import ALL, Leftovers
from tfdata.order.orders import NO_END, START, CountedOrder, Order, Position, Tables
from tfdata.order.skip import SkipFirst
from tfdata.plan.handover import Handover, RankStates
from tfdata.plan.node import READER, Extremes, Needs, Node, UnsizedError
from tfdata.runtime.stream import Chunk, Context, State, Stream, Tally


@dataclass(frozen=True, eq=False)
class Read(Node):
    name = "read"

    source: Source
    ordering: tuple[Ordering | Chain, ...] = ()
    fixed: Order | None = None
    """An order that has been worked out already, such as that of one shard of a conversion."""
    _last: dict[object, Arrangement] = field(default_factory=dict, init=False)
    _leftovers: dict[object, Leftovers] = field(default_factory=dict, init=False)

    def placed(self, needs: Needs) -> Node:
        return replace(self, source=needs.source or self.source)

    def lines(self) -> Iterator[Line]:
        files = len(self.source.parts)
        yield Line(READER, f"read {self.source.description}: {files:,} {'input' if files == 1 else 'inputs'}")
        yield from ordering_lines(READER, self.ordering, self.source.slow_to_load)

    @property
    def unloaded(self) -> Source:
        return self.source

    @property
    def branch(self) -> int:
        """What a `concat` adds to the `Origin.file` of its first part."""
        numbers = self.source.numbers
        return 0 if numbers is None else int(numbers[0]) >> BRANCH_SHIFT << BRANCH_SHIFT

    @property
    def open_shards(self) -> list[Shard]:
        return [stage for stage in self.ordering if isinstance(stage, Shard)]

    @property
    def is_random(self) -> bool:
        return shuffles(self.ordering)

    @property
    def is_thread_bound(self) -> bool:
        return any(part.thread_bound for part in self.source.parts)

    def require_state(self) -> None:
        for part in self.source.parts:
            if part.one_shot:
                reason = "the state would not be exact: this source can be read only once"
                stage = f"from_{self.source.description.partition('(')[0]}"
                raise UsageError(reason, file=part.name, stage=stage)

    def length(self, context: Context) -> int:
        if any(
            part.one_shot or (part.thread_bound and part.known_count() is None) for part in self.source.parts
        ):
            raise UnsizedError("the length is unknown: this source cannot be counted without using it")
        return len(self.order(context).counted())

    def extremes(self, context: Context) -> Extremes:
        arranged = self._arranged(context)
        return (
            None
            if arranged.shortest is None or arranged.longest is None
            else (arranged.shortest, arranged.longest)
        )

    def places(self, context: Context) -> CountedOrder:
        self.source.require_rereadable("addressing records")
        return self.order(context).counted()

    def records_at(self, places: Table) -> Table:
        return places

    def order(self, context: Context) -> Order:
        return self._arranged(context).order

    def _arranged(self, context: Context) -> Arrangement:
        """The last one is kept, since a run asks for it more than once and a global shuffle takes a while."""
        key = context.options.seed, context.epoch, context.dealing, context.shard, len(context.deals)
        if (arranged := self._last.get(key)) is None:
            arranged = (
                self._arrange(context) if self.fixed is None else Arrangement(self.fixed.over(self.source))
            )
            self._last.clear()
            self._last[key] = arranged
        return arranged

    def _arrange(self, context: Context) -> Arrangement:
        if (left := self._left(context)) is None:
            return self._first_arranged(context)
        shard = shards_in(self._ordering(context))[0]
        arranged = left.dealt(
            shard.rank, shard.world_size, self.ordering, context.options.seed, context.epoch
        )
        is_fixed = shard.even or context.dealing.last_batch == "fill"
        return arranged if is_fixed and self.open_shards else Arrangement(arranged.order)

    def _ordering(self, context: Context) -> Sequence[Ordering | Chain]:
        return self.ordering if context.shard is None else with_shard(self.ordering, context.shard)

    def _pass_name(self, context: Context) -> str:
        return f"{self.branch >> BRANCH_SHIFT}:{context.epoch}"

    def _left(self, context: Context) -> Leftovers | None:
        """What other numbers of ranks have left of this pass, if they began it."""
        name = self._pass_name(context)
        for number, deal in reversed(list(enumerate(context.deals))):
            if name not in deal.used:
                continue
            if (key := (name, number, context.dealing)) not in self._leftovers:
                old = Handover(deal, context.deals[:number])
                rests = [
                    self._arrange(old.of_rank(context, rank)).order.counted().places().cut(used, NO_END)
                    for rank, used in enumerate(deal.used[name])
                    if used != ALL
                ]
                self._leftovers.clear()
                self._leftovers[key] = Leftovers.of(self.source, rests)
            return self._leftovers[key]
        return None

    def redealt(self, context: Context, states: RankStates, handover: Handover) -> State:
        if not shards_in(self.ordering):  # Each rank has all of this source.
            return next(filter(None, states), {})

        def used(rank: int, state: State | None) -> int:
            if state is None or "position" not in state:
                return ALL if state is None else 0
            return self.order(handover.of_rank(context, rank)).count_before(tuple(state["position"]))

        counts = list(starmap(used, enumerate(states)))
        handover.deal.used[self._pass_name(context)] = [] if set(counts) == {ALL} else counts
        return {}

    def _first_arranged(self, context: Context) -> Arrangement:
        last_batch, shard_size, rotation, for_padding, _, passes = context.dealing
        shards = [stage for stage in self._ordering(context) if isinstance(stage, Shard)]
        even = any(shard.even for shard in shards)
        is_fixed = even or (last_batch == "fill" and bool(shards))
        counted = is_fixed or for_padding or (last_batch == "drop" and not self.source.one_shot)
        rounds = passes // math.prod(shard.world_size for shard in shards)
        ordering = [
            replace(stage, index=(stage.index + rounds) % stage.count) if isinstance(stage, Slice) else stage
            for stage in self._ordering(context)
            if not (for_padding and isinstance(stage, Slice))
        ]
        rotation += passes
        if shard_size is not None:
            is_fixed = even or last_batch == "fill"
            slices = sum(isinstance(stage, Slice) for stage in ordering)
            if_fewer = None if is_fixed else partial(_warn_of_short_epoch, shard_size)
            ordering.insert(len(ordering) - slices, Take(shard_size, is_fixed, if_fewer))
        arranged = arrange(self.source, ordering, context.options.seed, context.epoch, counted, rotation)
        return arranged if is_fixed else Arrangement(arranged.order)

    def stream(self, context: Context, state: State) -> Stream:
        order, position = self.order(context), tuple(state.get("position", START))
        return chunks_of(order.tables(position), context.offset, context.tally)


def _warn_of_short_epoch(shard_size: int, records: int) -> None:
    warnings.warn(
        f"shard_size is {shard_size:,}, but the shard ends after {records:,} records, and so does its epoch; "
        'to read on, batch with last_batch="fill" and pad_last_batch=False',
        TFDataWarning,
        stacklevel=1,
    )


def first_read(tree: Node) -> Read:
    return next(node for node in tree.walk() if isinstance(node, Read))


def chunks_of(tables: Tables, offset: int, tally: Tally) -> Stream:
    with closing(tables):
        started = time.perf_counter()
        for table, position in tables:
            if count := len(table):
                tally.stats.add("read", started, count, count)
                tally.read += count
                table.offset = offset
                yield Chunk(table, partial(_state, position))
            started = time.perf_counter()


def _state(position: Position, slots: int) -> State:
    return {"position": [position[0], position[1] + slots]}


def shuffles(ordering: Sequence[Ordering | Chain]) -> bool:
    return any(isinstance(stage, Shuffle) for stage in flattened(ordering))


def shards_in(ordering: Sequence[Ordering | Chain]) -> list[Shard]:
    return [stage for stage in flattened(ordering) if isinstance(stage, Shard)]


def ordering_lines(place: str, ordering: Sequence[Ordering | Chain], is_listing: bool) -> Iterator[Line]:
    for stage in ordering:
        if not isinstance(stage, Chain):
            yield Line(place, ordering_text(stage, is_listing))
            continue
        for number, link in enumerate(stage.links, start=1):
            if link.stages:
                yield Line(place, f"the order of pipeline {number}:")
                yield from map(Line.indented, ordering_lines(place, link.stages, link.slow_to_load))


def ordering_text(stage: Ordering, is_listing: bool = False) -> str:
    match stage:
        case Shard():
            return f"shard {stage.rank} of {stage.world_size}" + (", even" if stage.even else "")
        case Shuffle() if stage.buffer_size is None or is_listing:
            return "shuffle: a permutation of all records"
        case Shuffle():
            files = f"file order, {stage.interleave} files interleaved"
            return f"shuffle: {files}, a buffer of {stage.buffer_size:,}"
        case Take() | SkipFirst():
            return f"{'take' if isinstance(stage, Take) else 'skip'} {stage.count:,}"
    return f"part {stage.index} of {stage.count}"
