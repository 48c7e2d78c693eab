"""Filling up a rank's epoch, so that all ranks give the same number of records or batches."""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfdata.core.batches import PADDING
from tfdata.core.errors import UsageError
from tfdata.core.example import TFExample
from tfdata.core.sample import Sample
from tfdata.core.table import Outcome, Table
from tfdata.order.arrange import Shard
from tfdata.order.orders import CountedOrder
from tfdata.plan.counted import Counted
from tfdata.plan.handover import Handover, RankStates, beneath
from tfdata.plan.node import Extremes, Node, Over, UnsizedError
from tfdata.plan.read import Read
from tfdata.runtime.gather import ENDED, reopened
from tfdata.runtime.stream import Chunk, Context, Dealing, State, Stream


@dataclass(frozen=True)
class Filler:
    """Gives tables of one record. Bad records are passed over: they count for the rank that owns them."""

    node: Node
    context: Context
    sticks_to_shard: bool = True

    def reading_on(self) -> Generator[Table, None, None]:
        """From the start of this shard or of the next ones, for ever."""
        reads = [each for each in self.node.walk() if isinstance(each, Read)]
        for read in reads:
            read.source.require_rereadable("padding with other records")
        node = self.node.input if isinstance(self.node, Counted) and self.node.is_limit else self.node
        ranks = max(math.prod(shard.world_size for shard in read.open_shards) for read in reads)
        shift, fruitless = int(not self.sticks_to_shard), 0
        while fruitless < ranks:
            fruitless += 1
            dealing = Dealing(rotation=self.context.dealing.rotation + shift, for_padding=True)
            context = replace(self.context.aside(), dealing=dealing, deals=())
            with closing(node.stream(context, {})) as stream:
                for row in (row for chunk in stream for row in _rows(chunk.table)):
                    fruitless = 0
                    yield row
            shift += bool(fruitless) or not self.sticks_to_shard
        raise UsageError("there is nothing to pad with: every record was filtered out or skipped")

    def record_at(self, place: list[int] | None) -> Table:
        """The record with these ordinals or, if that cannot be had, the shard's first."""
        if place is not None:
            files, records = np.array([place[:2]], np.int64).T
            table = self.node.records_at(Table(None, files, records, self.context.offset))
            for row in () if table is None else _rows(table):
                return row
        with closing(self.reading_on()) as rows:
            return next(rows)

    @property
    def finds_the_last_again(self) -> bool:
        """Whether a resumed run, if there can be one, pads with the same record as one that has held it."""
        try:
            self.node.require_state()
        except UsageError:
            return True
        none = np.empty(0, np.int64)
        return self.node.records_at(Table([], none, none)) is not None


def _rows(table: Table) -> list[Table]:
    return [table[slot : slot + 1] for slot in table.kept()[1].tolist()]


def place_of_the_last(table: Table) -> list[int]:
    return [int(table.files[-1]), int(table.records[-1])]


@dataclass(frozen=True, eq=False)
class Padded(Over):
    """The end of a plan that has `shard(even=True)` and no `batch`."""

    name = "shard"

    def text(self) -> str:
        return "pad to the length of the longest rank"

    @property
    def open_shards(self) -> list[Shard]:
        return []

    def extremes(self, context: Context) -> Extremes:
        return None

    def length(self, context: Context) -> int:
        context = replace(context, dealing=Dealing())
        if any(isinstance(each, Read) and each.source.one_shot for each in self.walk()):
            raise UnsizedError("the length is unknown: this source cannot be counted without using it")
        extremes = self.input.extremes(context)
        return self.input.length(context) if extremes is None else extremes[1]

    def redealt(self, context: Context, states: RankStates, handover: Handover) -> State:
        context = replace(context, dealing=Dealing())
        if self.input.extremes(handover.of_rank(context, 0)) is None:
            return self.input.redealt(context, states, handover)
        return {"from": self.input.redealt(context, beneath(states), handover)}

    def places(self, context: Context) -> CountedOrder:
        return self.input.places(context)

    def records_at(self, places: Table) -> Table | None:
        return self.input.records_at(places)

    def stream(self, context: Context, state: State) -> Stream:
        context = replace(context, dealing=Dealing())
        if (extremes := self.input.extremes(context)) is None:  # It has no end.
            return self.input.stream(context, state)
        stream = reopened(partial(self.input.stream, context), state)
        return _padded(stream, extremes[1], Filler(self.input, context), state)


def _padded(stream: Stream, wanted: int, filler: Filler, state: State) -> Stream:
    given, last = state.get("given", 0), state.get("last")
    with closing(stream):
        for chunk in stream:
            inner, table, gaps = chunk.relative_states(), chunk.table, chunk.table.gaps()
            counts, lasts, outcomes = [given], [last], table.rows()
            for slot, place in enumerate(zip(table.files.tolist(), table.records.tolist())):
                if slot not in gaps:
                    given, last, outcomes[slot] = given + 1, list(place), _marked(outcomes[slot], False)
                counts.append(given)
                lasts.append(last)
            marked = Chunk(table.with_items(outcomes), partial(_state, inner, counts, lasts), 0, chunk.bytes)
            if given > wanted:
                if fitting := counts.index(wanted + 1) - 1:
                    yield marked.cut(0, fitting)
                raise UsageError(f"even=True fixed the number of records at {wanted}, but a pipe made more")
            yield marked
    row = filler.record_at(last) if given < wanted else None
    while row is not None and given < wanted:
        (record,), before, given = row.rows(), ENDED | {"given": given, "last": last}, given + 1
        copy = _marked(record if isinstance(record, bytes) else record.copy(), True)
        yield Chunk.single(row.with_items([copy]), before.copy, (before | {"given": given}).copy)


def _state(
    inner: Callable[[int], State], counts: list[int], lasts: list[list[int] | None], slots: int
) -> State:
    return {"from": inner(slots), "given": counts[slots], "last": lasts[slots]}


def _marked(record: Outcome, is_padding: bool) -> Outcome:
    if isinstance(record, Sample):
        record[PADDING] = is_padding
    elif isinstance(record, TFExample):
        record.add_int64(PADDING, is_padding)
    else:
        raise UsageError("raw records cannot be marked as padding; parse them, or do without even=True")
    return record
