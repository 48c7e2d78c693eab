"""Finishing the windows that other ranks had open when a run went on with another number of them."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice

import numpy as np

from tfdata.core.batches import PADDING
from tfdata.core.errors import UsageError
from tfdata.core.step import Line
from tfdata.core.table import Table
from tfdata.plan.handover import Handover, RankStates
from tfdata.plan.node import Node, Over
from tfdata.runtime.stream import Chunk, Context, State, Stream, pruned


def with_heirs(node: Node) -> Node:
    """A placed tree, for a run that has taken over from other ranks."""
    node = node.with_inputs(with_heirs)
    return Heir(node) if node.holds_records else node


@dataclass(frozen=True, eq=False)
class Heir(Over):
    """Gives its share of what the old ranks still held in its input, and then that input's own stream.

    Each legacy in its state names an old rank, the state of that, and a range of what followed it.
    """

    name = "shard"

    def lines(self) -> Iterator[Line]:
        return self.input.lines()

    def length(self, context: Context) -> int:
        return self.input.length(context)

    def records_at(self, places: Table) -> Table | None:
        return self.input.records_at(places)

    def _is_open(self, state: State | None) -> bool:
        return state is not None and ("legacies" in state or self.input.is_open(state))

    def redealt(self, context: Context, states: RankStates, handover: Handover) -> State:
        ends, counts, is_padded = list(states), [0] * len(states), False
        for rank, state in enumerate(states):
            if state is None or not self._is_open(state):
                continue
            if len(handover.deal.seeds) > 1:
                reason = "its open windows can be dealt to other ranks only if all ranks have one seed"
                raise UsageError(reason, stage=self.input.name)
            with closing(self._held(handover.of_rank(context.aside(), rank), state)) as held:
                for table, ends[rank] in held:
                    (outcome,) = table.rows()
                    counts[rank] += outcome is not None
                    is_padded = is_padded or (isinstance(outcome, dict) and PADDING in outcome)
        is_even = not handover.may_be_uneven and any(shard.even for shard in self.open_shards)
        if sum(counts) and is_even and not self.gives_batches:
            reason = "its open windows would leave the new ranks uneven; go on with the old number of ranks"
            raise UsageError(reason, stage=self.input.name)
        legacies = _legacies(states, counts, handover, is_padded)
        return self.input.redealt(context, ends, handover) | {"legacies": legacies}

    def _held(self, context: Context, state: State) -> Generator[tuple[Table, State], None, None]:
        """Each slot until nothing is open, with the state after it."""
        with closing(self.stream(context, self.input.finishing(state))) as stream:
            for chunk in stream:
                for slot in range(len(chunk)):
                    yield chunk.table[slot : slot + 1], (after := pruned(chunk.mark(slot + 1)()))
                    if not self._is_open(after):
                        return

    def stream(self, context: Context, state: State) -> Stream:
        own = {name: value for name, value in state.items() if name != "legacies"}
        stream = self.input.stream(context, own)
        return self._inherited_first(context, state["legacies"], own, stream) if own != state else stream

    def _inherited_first(self, context: Context, legacies: list[State], own: State, rest: Stream) -> Stream:
        with closing(rest):
            for number, legacy in enumerate(legacies):
                old = Handover(context.deals[legacy["deal"]], context.deals[: legacy["deal"]])
                start, stop = legacy["range"]
                with closing(
                    self._held(old.of_rank(context.aside(), legacy["rank"]), legacy["state"])
                ) as held:
                    tables = (table for table, _ in held if table.rows()[0] is not None)
                    for position, table in enumerate(islice(tables, start, stop), start):
                        table = self._as_padding(table) if legacy["padding"] else table
                        yield Chunk(table, partial(_state, own, legacies[number:]), position)
            yield from rest

    def _as_padding(self, table: Table) -> Table:
        (batch,), collate = table.rows(), self.collate
        assert collate is not None
        batch.update(collate.placed({PADDING: np.ones(len(batch[PADDING]), bool)}))
        return table


def _legacies(states: RankStates, counts: list[int], handover: Handover, is_padded: bool) -> list[State]:
    """With `is_padded`, a rank that gets one fewer than others also repeats one as padding."""
    total, (rank, ranks) = sum(counts), (handover.rank, handover.world_size)
    start, stop = rank * total // ranks, (rank + 1) * total // ranks
    shares = [(start, stop, False), *[(0, 1, True)] * (is_padded and stop - start < -(-total // ranks))]
    return [
        {
            "deal": len(handover.earlier),
            "rank": old,
            "state": states[old],
            "range": [max(low - first, 0), min(high - first, count)],
            "padding": is_padding,
        }
        for low, high, is_padding in shares
        for old, (first, count) in enumerate(zip(accumulate(counts, initial=0), counts))
        if max(low, first) < min(high, first + count)
    ]


def _state(own: State, legacies: list[State], position: int) -> State:
    first, stop = legacies[0], legacies[0]["range"][1]
    return own | {"legacies": [first | {"range": [position, stop]}] * (position < stop) + legacies[1:]}
