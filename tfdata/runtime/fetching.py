"""Read-ahead for a global shuffle, which would otherwise make a request or open a file for each record."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from operator import attrgetter

import numpy as np

from tfdata.core.sizes import runs_within
from tfdata.core.stats import Stats
from tfdata.core.threads import ordered_map
from tfdata.formats.source import Source
from tfdata.order.survey import survey, waits_for_each_record
from tfdata.runtime.stream import Chunk, Context, Stream
from tfdata.runtime.weighing import weighed
from tfdata.storage.locations import REQUESTS_AT_ONCE

_BYTES_PER_REQUESTER = 1 << 20
_MOST_PER_REQUESTER = 8
_FEW_FILES = 16
_FIRST_WINDOW, _SHORTEST_WINDOW, _LONGEST_WINDOW = 64, 4_096, 65_536
_WINDOW_BYTES = 16 << 20
_MOST_WINDOWS = 2


def read_ahead(stream: Stream, source: Source, workers: int, stats: Stats) -> Stream:
    """A stream of places, with their items wherever it pays to fetch those early."""
    if waits_for_each_record(source):
        return _timed(_by_many_requests(stream, source), stats) if workers else stream
    if (length := _window_length(source)) >= _SHORTEST_WINDOW:
        return _timed(_by_windows(stream, source, length, min(workers, _MOST_WINDOWS)), stats)
    return stream


def fetched(stream: Stream, source: Source, context: Context) -> Stream:
    """A stream of places, with all their items."""
    workers = context.options.workers
    early = read_ahead(stream, source, workers, context.tally.stats)
    chunks = weighed(early, source, lambda: _FIRST_WINDOW, 0, context.stop)
    return ordered_map(_fetching_from(source), chunks, min(workers, _MOST_WINDOWS), _MOST_WINDOWS + 1)


def _fetching_from(source: Source) -> Callable[[Chunk], Chunk]:
    return lambda chunk: replace(chunk, table=source.fetch(chunk.table))


def _timed(stream: Stream, stats: Stats) -> Stream:
    with closing(stream):
        started = time.perf_counter()
        for chunk in stream:
            stats.add("read", started, 0, 0)
            yield chunk
            del chunk
            started = time.perf_counter()


def _by_many_requests(stream: Stream, source: Source) -> Stream:
    surveyed: set[int] = set()

    def pieces() -> Stream:
        with closing(stream):
            for chunk in stream:
                if chunk.table.items is not None:
                    yield chunk
                    continue
                files = set(np.unique(chunk.table.files).tolist()) - surveyed
                survey(source, sorted(files), sizes=True)  # Or each thread that needs a file would scan it.
                surveyed.update(files)
                for first in range(0, len(chunk), _MOST_PER_REQUESTER):
                    few = chunk.cut(first, first + _MOST_PER_REQUESTER)
                    for start, stop, size in runs_within(_BYTES_PER_REQUESTER, source.sizes_in(few.table)):
                        yield replace(few.cut(start, stop), bytes=size)

    ahead = REQUESTS_AT_ONCE + 8
    yield from ordered_map(_fetching_from(source), pieces(), REQUESTS_AT_ONCE, ahead, attrgetter("bytes"))


def _window_length(source: Source) -> int:
    """How many records of the usual size fill a window. 0 if a chunk has several of each file anyway."""
    if source.slow_to_load or len(source.parts) <= _FEW_FILES or not all(part.file for part in source.parts):
        return 0
    counted = [(part.known_count(), part.byte_size) for part in source.parts]
    known = [(count, size) for count, size in counted if count and size]
    records, stored = sum(count for count, _ in known), sum(size for _, size in known)
    return min(_WINDOW_BYTES * records // max(stored, 1), _LONGEST_WINDOW)


def _by_windows(stream: Stream, source: Source, longest: int, threads: int) -> Stream:
    """Opening a file costs as much as reading fifty small records, so each is opened once for a window."""

    def fetch(window: Chunk) -> Chunk:
        # A compressed file's size promises too little, and then the workers fetch chunk by chunk.
        is_wanted = window.table.items is None and source.sizes_in(window.table).sum() <= 2 * _WINDOW_BYTES
        return _fetching_from(source)(window) if is_wanted else window

    yield from ordered_map(fetch, _windows(stream, longest), threads, threads + 1)


def _windows(stream: Stream, longest: int) -> Stream:
    """They start short, so that the first records need not wait for every file to be scanned."""
    held: list[Chunk] = []
    length = room = _FIRST_WINDOW
    with closing(stream):
        for chunk in stream:
            if chunk.table.items is not None:
                yield from [Chunk.join(held), chunk] if held else [chunk]
                held, room = [], length
                continue
            while len(chunk) >= room:
                yield Chunk.join([*held, chunk.cut(0, room)])
                held, chunk = [], chunk.cut(room)
                length = room = min(16 * length, longest)
            held, room = held + [chunk] * bool(len(chunk)), room - len(chunk)
    if held:
        yield Chunk.join(held)
