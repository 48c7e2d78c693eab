"""Finding how many bytes records will take before they are loaded, so that work is bounded in bytes."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from tfdata.core.sizes import runs_within, sizes_of
from tfdata.core.threads import ordered_map
from tfdata.core.waiting import Latch
from tfdata.formats.listed import ListedPart
from tfdata.formats.source import Source
from tfdata.runtime.stream import Chunk, Stream

CHUNK_BYTES = 4 << 20
_FIRST_PLACES = 64


def weighed(
    stream: Stream, source: Source, usual_length: Callable[[], int], threads: int, stop: Latch
) -> Stream:
    """`stream`, cut into chunks of at most `CHUNK_BYTES` or else of one record.

    Where finding a size may take a scan or a request, `threads` do that.
    """

    def pieces() -> Iterator[Chunk]:
        with closing(stream):
            for chunk in stream:
                first = 0
                while first < len(chunk):
                    count = _piece_length(source, chunk, usual_length())
                    yield chunk.cut(first, first + count)
                    first += count

    is_listed = not source.slow_to_load and all(isinstance(part, ListedPart) for part in source.parts)
    weigh = partial(_weigh, source, is_listed)
    with closing(ordered_map(weigh, pieces(), threads, threads + 1, stop=stop)) as groups:
        for group in groups:
            yield from group


def _piece_length(source: Source, chunk: Chunk, usual_length: int) -> int:
    if source.slow_to_load:
        return usual_length
    # The first records of a global shuffle must not wait for every file to be scanned.
    return len(chunk) if chunk.table.items is not None else max(8 * usual_length, _FIRST_PLACES)


def _weigh(source: Source, is_listed: bool, chunk: Chunk) -> list[Chunk]:
    # Where `load` reads the files, an item is no more than their names.
    table = source.fetch(chunk.table) if source.slow_to_load else chunk.table
    sizes = source.sizes_in(table) if table.items is None or is_listed else sizes_of(table.items)
    return [
        Chunk(
            table if stop - start == len(table) else table[start:stop],
            chunk.states,
            chunk.first + start,
            size,
        )
        for start, stop, size in runs_within(CHUNK_BYTES, sizes)
    ]
