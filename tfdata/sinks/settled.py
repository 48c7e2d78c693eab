"""Streams whose records are given one type for each feature."""

from collections import deque
from contextlib import closing
from dataclasses import replace

from tfdata.core.table import WithGaps
from tfdata.formats.settling import Settler
from tfdata.runtime.stream import Chunk, Stream


def settled(stream: Stream, settler: Settler | None) -> Stream:
    """`stream`, of encoded records. This call reads as many as it takes to settle their types."""
    if settler is None:
        return stream
    held: deque[Chunk] = deque()
    try:
        while not settler.is_settled:
            if (chunk := next(stream, None)) is None:
                settler.end()
            else:
                held.append(chunk)
                settler.learn(chunk.table.without_gaps())  # type: ignore[arg-type]
    except BaseException:
        stream.close()
        raise
    conformed = _conformed(held, stream, settler)
    next(conformed)  # A generator that has not started would not close the stream.
    return conformed


def _conformed(held: deque[Chunk], stream: Stream, settler: Settler) -> Stream:
    with closing(stream):
        yield None  # type: ignore[misc]
        while (chunk := held.popleft() if held else next(stream, None)) is not None:
            records, gaps = chunk.table.without_gaps(), chunk.table.gaps()
            if len(records):
                items = WithGaps(settler.conformed(records), gaps)  # type: ignore[arg-type]
                chunk = replace(chunk, table=chunk.table.with_items(items))
            del records
            yield chunk
            del chunk


def learn_from(stream: Stream, settler: Settler, everything: bool = False) -> None:
    """Settle the types ahead of the run that writes, whose parts may be done elsewhere or be done already."""
    with closing(stream):
        for chunk in stream:
            settler.learn(chunk.table.without_gaps())  # type: ignore[arg-type]
            if settler.is_settled and not everything:
                return
    settler.end()
