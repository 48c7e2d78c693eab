"""Gathering a stream's records into groups, of which batches and windows are made."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import NamedTuple, TypeAlias

from tfdata.core.table import Table
from tfdata.runtime.stream import Mark, State, Stream, Tally, no_chunks


class Group(NamedTuple):
    tables: list[Table]
    """They have no gaps."""
    length: int
    after: Mark
    """Where the gathering stands once this group has been used up."""


Groups: TypeAlias = Generator[Group | Table, None, None]
"""Each error comes as a table of one slot, ahead of the group that it lay in."""

ENDED: State = {"ended": True}
"""The state after a short group. A resumed run must not meet the errors that followed its last record."""


def reopened(open_at: Callable[[State], Stream], state: State) -> Stream:
    return no_chunks() if state.get("ended") else open_at(state.get("from", {}))


def gather(stream: Stream, size: int, tally: Tally) -> Groups:
    """Groups of `size` records, and a shorter one at the end."""
    tables: list[Table] = []
    held = 0
    with closing(stream):
        for chunk in stream:
            slot = 0
            for run in chunk.table.runs():
                if not isinstance(run, tuple):
                    if run is None:
                        tally.filtered += 1
                    else:
                        yield chunk.table[slot : slot + 1].with_items([run])
                    slot += 1
                    continue
                while slot < run[1]:
                    first, slot = slot, min(run[1], slot + size - held)
                    tables.append(chunk.table[first:slot])
                    held += slot - first
                    if held == size:
                        full, tables, held = [Group(tables, size, resuming_at(chunk.mark(slot)))], [], 0
                        yield full.pop()
            del chunk
    if held:
        yield Group(tables, held, ENDED.copy)


def resuming_at(mark: Mark) -> Mark:
    return lambda: {"from": mark()}
