"""Gathering a stream's records into groups, of which batches and windows are made."""

from bisect import bisect_left
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import accumulate
from typing import NamedTuple, TypeAlias

from tfdata.core.columns import Ordinals, bounds_of
from tfdata.core.table import Table
from tfdata.runtime.stream import Chunk, Mark, State, Stream, Tally, no_chunks


class Group(NamedTuple):
    tables: list[Table]
    """They have no gaps."""
    length: int
    after: Mark
    """Where the gathering stands once this group has been used up."""

    @classmethod
    def of(cls, tables: list[Table], after: Mark) -> "Group":
        return cls(tables, sum(map(len, tables)), after)

    def cut(self, start: int, stop: int) -> list[Table]:
        """Its records from `start` up to `stop`."""
        firsts = accumulate(map(len, self.tables), initial=0)
        return [
            table[max(start - first, 0) : stop - first]
            for table, first in zip(self.tables, firsts)
            if max(start, first) < min(stop, first + len(table))
        ]


Groups: TypeAlias = Generator[Group | Table, None, None]
"""Each error comes as a table of one slot, ahead of the group that it lay in."""

ENDED: State = {"ended": True}
"""The state after a short group. A resumed run must not meet the errors that followed its last record."""


def reopened(open_at: Callable[[State], Stream], state: State) -> Stream:
    return no_chunks() if state.get("ended") else open_at(state.get("from", {}))


def gather(
    stream: Stream, size: int, tally: Tally, weigh: Callable[[Table], Ordinals] | None = None
) -> Groups:
    """Groups of `size` records, or that weigh at least that, and a shorter one at the end."""
    tables: list[Table] = []
    held = 0
    with closing(stream):
        for chunk in stream:
            records, slots = chunk.table.kept()
            errors = sorted((slot, gap) for slot, gap in chunk.table.gaps().items() if gap is not None)
            totals = bounds_of(weigh(records)) if weigh and len(records) else range(len(records) + 1)
            taken = passed = 0
            for stop, error in [*errors, (len(chunk), None)]:
                before = int(slots.searchsorted(stop))
                while taken < before:
                    first, taken = taken, min(before, bisect_left(totals, totals[taken] + size - held))
                    tables.append(records[first:taken])
                    held += int(totals[taken] - totals[first])
                    reached = int(slots[taken - 1]) + 1
                    tally.filtered += reached - passed - (taken - first)
                    passed = reached
                    if held >= size:
                        full, tables, held = [Group.of(tables, resuming_at(chunk.mark(reached)))], [], 0
                        yield full.pop()
                tally.filtered += stop - passed
                passed = stop + 1
                if error is not None:
                    yield chunk.table[stop:passed].with_items([error])
            del chunk, records
    if tables:
        yield Group.of(tables, ENDED.copy)


def gather_slots(stream: Stream, size: int) -> Groups:
    """As `gather`, for items that have yet to be loaded, so that nothing says which are bad."""
    tables: list[Table] = []
    room = size
    with closing(stream):
        for chunk in stream:
            taken = 0
            while taken < len(chunk):
                tables.append(chunk.table[taken : taken + room])
                taken, room = taken + len(tables[-1]), room - len(tables[-1])
                if not room:
                    full, tables, room = [Group.of(tables, resuming_at(chunk.mark(taken)))], [], size
                    yield full.pop()
            del chunk
    if tables:
        yield Group.of(tables, ENDED.copy)


def regrouped(groups: Groups, make: Callable[[Table, int], Table], state: State) -> Stream:
    """What `make` gives for each group and its number. A resumed run makes the open one again."""
    number, given = state.get("window", 0), state.get("given", 0)
    start: Mark = {"from": state.get("from", {})}.copy
    with closing(groups):
        for group in groups:
            if isinstance(group, Table):
                if not given:  # The errors of the open window have been reported already.
                    yield Chunk(group, partial(_in_a_window, start, start, number, None))
                continue
            table = make(Table.join(group.tables), number)
            chunk = Chunk(table, partial(_in_a_window, start, group.after, number, len(table)))
            start, number = group.after, number + 1
            del group, table
            yield chunk.cut(given)
            given = 0
            del chunk


def _in_a_window(start: Mark, end: Mark, number: int, length: int | None, given: int) -> State:
    if given == length:
        return end() | {"window": number + 1}
    return start() | {"window": number, "given": given if length else 0}


def resuming_at(mark: Mark) -> Mark:
    return lambda: {"from": mark()}
