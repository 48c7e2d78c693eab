"""`take`, `skip` and `shard` where the source cannot do them, and they count records as they come."""

from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.table import Table
from tfdata.formats.source import Source
from tfdata.order.orders import NO_END, CountedOrder
from tfdata.plan.handover import Handover, RankStates, beneath
from tfdata.plan.node import Extremes, Needs, Node, Over
from tfdata.runtime.stream import Chunk, Context, State, Stream, no_chunks


@dataclass(frozen=True, eq=False)
class Counted(Over):
    """Gives the records whose numbers are in `range(start, stop, step)`, and every error up to the last."""

    label: str
    start: int = 0
    stop: int = NO_END
    step: int = 1
    is_limit: bool = False
    """Whether later steps join the work beneath it, so that records which they skip do not count either."""
    renumbers: bool = False
    """Whether each record's place becomes its number, as if it came from a new source."""
    run: int | None = None
    """For a loader process's part of a mix: `start` and `step` count runs of so many records."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.label.partition(" ")[0]

    def text(self) -> str:
        return self.label

    @property
    def is_endless(self) -> bool:
        return self.stop == NO_END and self.input.is_endless

    @property
    def unloaded(self) -> Source | None:
        return self.input.unloaded

    def redealt(self, context: Context, states: RankStates, handover: Handover) -> State:
        """It goes on counting each rank's own records or steps."""
        if self.step > 1:
            return super().redealt(context, states, handover)
        seen = min((state.get("seen", 0) for state in states if state is not None), default=self.stop)
        return {"from": self.input.redealt(context, beneath(states), handover), "seen": seen}

    def placed(self, needs: Needs) -> Node:
        is_aligned = self.start == 0 and self.step == 1
        return super().placed(needs if is_aligned else needs._replace(batch_size=None))

    def _kept(self, length: int) -> int:
        runs, rest = divmod(min(self.stop, length), self.run or 1)
        own = len(range(self.start, runs, self.step))
        return own * (self.run or 1) + rest * (runs % self.step == self.start)

    def length(self, context: Context) -> int:
        if self.input.is_endless and not self.is_endless:
            return self._kept(NO_END)
        return self._kept(self.input.length(context))

    def extremes(self, context: Context) -> Extremes:
        extremes = self.input.extremes(context)
        return extremes and (self._kept(extremes[0]), self._kept(extremes[1]))

    def places(self, context: Context) -> CountedOrder:
        if self.step > 1 or self.renumbers:
            return super().places(context)
        order = self.input.places(context)
        return order.cut(min(self.start, len(order)), min(self.stop, len(order)))

    def records_at(self, places: Table) -> Table | None:
        return None if self.renumbers else self.input.records_at(places)

    def stream(self, context: Context, state: State) -> Stream:
        if self.run and context.dealing.for_padding:
            return self.input.stream(context, {})
        if (seen := state.get("seen", 0)) >= self.stop:
            return no_chunks()
        return self._counted(self.input.stream(context, state.get("from", {})), seen)

    def _counted(self, stream: Stream, seen: int) -> Stream:
        with closing(stream):
            for chunk in stream:
                is_record = np.ones(len(chunk), bool)
                is_record[list(chunk.table.gaps())] = False
                counts = np.append(seen, seen + np.cumsum(is_record))
                numbers, seen = counts[:-1], int(counts[-1])
                runs = numbers // (self.run or 1)
                is_wanted = (runs >= self.start) & ((runs - self.start) % self.step == 0)
                if len(slots := np.flatnonzero((is_wanted | ~is_record) & (numbers < self.stop))):
                    yield self._chunk(chunk, slots, counts)
                del chunk
                if seen >= self.stop:
                    return

    def _chunk(self, chunk: Chunk, slots: Ordinals, counts: Ordinals) -> Chunk:
        """`counts[n]` is the number of records that have been seen after n slots of `chunk`."""
        inner = chunk.relative_states()
        kept = replace(
            chunk, states=lambda passed: {"from": inner(passed), "seen": int(counts[passed])}, first=0
        )
        kept = kept.take(slots)
        if self.renumbers:
            kept.table = Table(kept.table.items, np.zeros_like(slots), counts[slots], kept.table.offset)
        return kept


def closed(node: Node) -> Node:
    """`node`, for a stage that cannot join the work beneath its limit."""
    if isinstance(node, Counted) and node.is_limit:
        return replace(node, is_limit=False, renumbers=True)
    return node
