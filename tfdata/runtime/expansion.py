"""States within the records that a step has made of one."""

from collections.abc import Callable
from contextlib import closing
from itertools import count

import numpy as np

from tfdata.runtime.stream import Chunk, State, Stream, seamless


def expanded(stream: Stream, work: Callable[[Stream], Stream], given: int) -> Stream:
    """`work(stream)`, less the first `given` records, which were made of the first before a resume."""
    with closing(work(seamless(from_a_record(stream) if given else stream))) as chunks:
        for chunk in map(_with_states, chunks):
            if given < len(chunk):
                yield chunk.cut(given)
            given = max(given - len(chunk), 0)
            del chunk


def from_a_record(stream: Stream) -> Stream:
    """The errors just before the record that was open have been reported already."""
    with closing(stream):
        for chunk in stream:
            gaps = chunk.table.gaps()
            if (first := next(slot for slot in count() if slot not in gaps)) < len(chunk):
                yield chunk.cut(first)
                yield from stream


def _with_states(chunk: Chunk) -> Chunk:
    inner, parents = chunk.relative_states(), chunk.table.parents
    assert parents is not None

    def states(slots: int) -> State:
        if slots == len(parents):
            return {"from": inner(int(parents[-1]) + 1)}
        parent = int(parents[slots])
        return {"from": inner(parent), "given": slots - int(np.searchsorted(parents, parent))}

    return Chunk(chunk.table, states, 0, chunk.bytes, chunk.notes)
