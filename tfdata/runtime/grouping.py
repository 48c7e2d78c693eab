"""Groups of records that share a value."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from tfdata.core.errors import TFDataError
from tfdata.core.sample import Sample
from tfdata.runtime.gather import ENDED, Group, Groups, resuming_at
from tfdata.runtime.slots import Slot, slots_of, table_of
from tfdata.runtime.stream import Mark, State, Stream, Tally

MOST_OPEN = 1024
_NOTE = "batches ended early, as their group was too rare to fill one"


class _Open(NamedTuple):
    first: int
    """The number of its first record."""
    before: Mark
    slots: list[Slot]


class Grouping:
    """Gives each group as soon as it is full, or once `patience` records have come since its first.

    A state stands before the oldest open group. It says how many records a resumed run must go through from
    there, and at which of them each open group began.
    """

    def __init__(self, value_of: Callable[[Sample], bytes], size: int, patience: int) -> None:
        self._value_of, self._size, self._patience = value_of, size, patience
        self._open: dict[bytes, _Open] = {}
        """From the oldest to the newest."""
        self._count = 0

    def gather(self, stream: Stream, state: State, tally: Tally) -> Groups:
        span, firsts = state.get("span", 0), set(state.get("open", ()))
        ending = {name: True for name in ("final", "finishing") if state.get(name)}
        reached: Mark = {"from": state.get("from", {})}.copy
        with closing(stream):
            for slot in slots_of(stream):
                value, is_new = slot.looked_at(self._value_of), self._count >= span
                if value is None:
                    tally.filtered += is_new
                elif isinstance(value, TFDataError):
                    yield from [table_of([slot._replace(outcome=value)])] * is_new
                else:
                    if is_new or self._count in firsts or value in self._open:
                        self._open.setdefault(value, _Open(self._count, reached, [])).slots.append(slot)
                    self._count, reached = self._count + 1, resuming_at(slot.after)
                    if self._count >= span and ending:
                        break
                    if self._count >= span:
                        yield from self._due(value, reached, tally)
        ending = ending or {"final": True}
        while self._open:
            yield self._closed(next(iter(self._open)), ENDED.copy if "final" in ending else reached, ending)

    def _due(self, newest: bytes, reached: Mark, tally: Tally) -> Iterator[Group]:
        if newest in self._open and len(self._open[newest].slots) == self._size:
            yield self._closed(newest, reached, {})
        while self._open:
            value, oldest = next(iter(self._open.items()))
            if len(self._open) <= MOST_OPEN and self._count - oldest.first < self._patience:
                return
            tally.notes[_NOTE] += 1
            yield self._closed(value, reached, {})

    def _closed(self, value: bytes, otherwise: Mark, ending: State) -> Group:
        slots, after = self._open.pop(value).slots, otherwise
        if others := list(self._open.values()):
            firsts = [each.first - others[0].first for each in others]
            after = partial(
                _state, others[0].before, ending | {"span": self._count - others[0].first, "open": firsts}
            )
        return Group([table_of(slots)], len(slots), after)


def _state(before: Mark, counters: State) -> State:
    return before() | counters
