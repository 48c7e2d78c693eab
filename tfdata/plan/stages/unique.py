"""`unique`: the first record for each value."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfdata.core.identity import Setting, tagged
from tfdata.core.table import Table
from tfdata.core.threads import ordered_map
from tfdata.plan.counted import closed
from tfdata.plan.keys import By, Digests, Keys, positions_in
from tfdata.plan.node import Needs, Node, Over, Planning, Stage
from tfdata.runtime.endless import fruitful
from tfdata.runtime.stream import Chunk, Context, State, Stream

_NOTE = "duplicates left out"


@tagged("Unique")
@dataclass(frozen=True)
class Unique(Stage):
    makes_entries = False

    by: By

    def settings(self) -> dict[str, Setting]:
        return {"by": Setting(self.by)}

    def onto(self, node: Node, planning: Planning) -> Node:
        return Deduplicated(closed(node), Keys(self.by, "unique", as_text=False))


@dataclass(frozen=True, eq=False)
class Deduplicated(Over):
    """Its state is a count of slots. A resumed run goes through those again, to learn their values."""

    name = "unique"

    keys: Keys

    def text(self) -> str:
        by = ", ".join(map(repr, self.keys.names)) or getattr(self.keys.by, "__name__", "a function")
        return f"unique by {by}"

    def placed(self, needs: Needs) -> Node:
        keeps_columns = needs.columns and len(self.keys.names) == 1
        return super().placed(Needs(needs.options.with_keys(self.keys.names), "host", None, keeps_columns))

    def records_at(self, places: Table) -> Table | None:
        return self.input.records_at(places)

    def stream(self, context: Context, state: State) -> Stream:
        stream = self._firsts(self.input.stream(context, {}), context, state.get("slots", 0))
        return fruitful(stream) if self.input.is_endless else stream

    def _firsts(self, stream: Stream, context: Context, given: int) -> Stream:
        seen, first = _Seen(), 0
        threads = context.options.workers if callable(self.keys.by) else 0
        keyed = ordered_map(
            lambda chunk: (chunk, *self.keys.of(chunk.table, context.tally.stats)),
            stream,
            threads,
            threads + 1,
        )
        with closing(keyed):
            for chunk, slots, digests, errors in keyed:
                repeats = np.array(slots, np.int64)[~seen.add(digests)]
                if first + len(chunk) > given:
                    if count := int((repeats >= given - first).sum()):
                        context.tally.notes[_NOTE] += count
                    table = chunk.table.with_gaps({**dict.fromkeys(repeats.tolist()), **errors})
                    yield Chunk(table, _state, first, chunk.bytes).cut(max(given - first, 0))
                    del table
                first += len(chunk)
                del chunk


def _state(slots: int) -> State:
    return {"slots": slots}


class _Seen:
    """Sorted runs, each over twice as long as the next: a value takes 16 bytes, and few are searched."""

    def __init__(self) -> None:
        self._runs: list[Digests] = []

    def add(self, digests: Digests) -> NDArray[np.bool_]:
        """Which of them come for the first time."""
        new, firsts = np.unique(digests, return_index=True)
        for run in self._runs:
            is_new = positions_in(run, new) < 0
            new, firsts = new[is_new], firsts[is_new]
        while self._runs and len(self._runs[-1]) <= 2 * len(new):
            new = np.concatenate([self._runs.pop(), new])
            new.sort(kind="stable")
        self._runs += [new] if len(new) else []
        is_first = np.zeros(len(digests), bool)
        is_first[firsts] = True
        return is_first
