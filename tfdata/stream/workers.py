"""The workers of one run: they take an order's records through the steps, and keep the order."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter

import numpy as np

from tfdata.core.sample import KEY
from tfdata.core.stats import Stats
from tfdata.core.threads import ordered_map, prefetch
from tfdata.formats.source import Block, Loader, Source
from tfdata.order.fetching import fetched_ahead, waits_for_each_record
from tfdata.order.orders import START, Blocks, Order, Places, Position
from tfdata.order.weighing import unweighed, weighed
from tfdata.runtime.processes import ProcessPool, WorkerDiedError
from tfdata.stream.chunks import Chunk, Chunker, ColumnParser, Result, Worker
from tfdata.stream.rows import BufferPool
from tfdata.transform.steps import Step

PREFETCHED = 2
"""How many finished batches or chunks wait for the consumer."""
_MOST_ROWS = 1 << 14
_MOST_RECORDS = 512
"""More objects at once would outgrow the cache, and wake the garbage collector."""
_MOST_UNFORESEEABLE = 64
"""For work that may turn slow or give large results at any record: a chunk cannot be stopped."""
_MOST_FILES = 32
_BATCHES_IN_USE = 4
_SPARE_BATCHES_PER = 4
"""For this many workers, one more whole batch may be under way, so that a slow one does not idle the rest."""


@dataclass(frozen=True)
class Recipe:
    """What to do to each record. Other processes get this, and build their own steps."""

    build_steps: Callable[[], list[Step]]
    seed: int = 0
    epoch: int = 0
    column_parser: ColumnParser | None = None

    def worker(self, loader: Loader) -> Worker:
        return Worker(None, loader, self.build_steps(), self.seed, self.epoch, self.column_parser)


@dataclass
class Tally:
    """What a run has seen besides its records."""

    stats: Stats = field(default_factory=Stats)
    notes: Counter[str] = field(default_factory=Counter)


class Workers:
    """`count` threads, each with a process behind it if `processes` is set. With none, the caller works."""

    def __init__(self, recipe: Recipe, count: int, processes: bool = False) -> None:
        self._recipe = recipe
        self._count = count
        self._in_processes = processes and count > 0 and recipe.column_parser is None
        self._steps = recipe.build_steps()
        self._pool: ProcessPool | None = None

    def results(
        self,
        order: Order,
        tally: Tally,
        position: Position = START,
        *,
        batch_size: int | None = None,
        consumed: int = 0,
        stop: threading.Event | None = None,
    ) -> Generator[Result, None, None]:
        """With `batch_size`, the last step may write into batches of that size. See `Chunker.chunks`."""
        whole = batch_size is not None and any(step.whole_batches for step in self._steps)
        if self._in_processes or self._recipe.column_parser is not None:
            batch_size = None
        limit = _MOST_RECORDS if all(step.is_light for step in self._steps) else _MOST_UNFORESEEABLE
        source, stop = order.source, stop or threading.Event()
        most = _MOST_FILES if source.slow_to_load else _MOST_ROWS if self._recipe.column_parser else limit
        chunker = Chunker(batch_size if whole and batch_size else most, batch_size, whole)
        threads = 0 if self._is_light(order) else self._count
        ahead = threads + 1 + threads // _SPARE_BATCHES_PER if whole else 2 * threads + 1
        buffers = BufferPool(PREFETCHED + _BATCHES_IN_USE + self._count // 4)
        fetches = self._count and waits_for_each_record(order)
        blocks = _timed(fetched_ahead(order, position) if fetches else order.blocks(position), tally.stats)
        weighers = threads if _weighing_waits(order) else 0
        # A chunk that is a whole batch has the size that the user chose.
        sized = unweighed(blocks) if whole else weighed(source, blocks, lambda: chunker.size, weighers, stop)
        chunks = chunker.chunks(sized, buffers, stop, consumed)
        if whole and threads and source.mapped:
            # At a GPU's pace, one thread cannot both read and collate.
            chunks = prefetch(chunks, PREFETCHED, threading.Event())
        results = ordered_map(self._function(source), chunks, threads, ahead, attrgetter("bytes"), stop)
        with closing(results):
            for result in results:
                chunker.observe(result)
                tally.stats.merge(result.stats)
                tally.notes.update(result.notes)
                yield result
                del result  # It may be large, and the next is being made meanwhile.

    def _is_light(self, order: Order) -> bool:
        if self._in_processes or self._recipe.column_parser is not None or order.source.slow_to_load:
            return False
        waits = isinstance(order, Places) and not all(
            part.file and part.file.is_local for part in order.source.parts
        )
        return not waits and all(step.is_light for step in self._steps)

    def inline(self, source: Source) -> Worker:
        recipe = self._recipe
        return Worker(
            source.fetch, source.loader(), self._steps, recipe.seed, recipe.epoch, recipe.column_parser
        )

    def _function(self, source: Source) -> Callable[[Chunk], Result]:
        if not self._in_processes:
            return self.inline(source)
        if self._pool is None:
            loader = replace(source.loader(), parts=())
            self._pool = ProcessPool(partial(self._recipe.worker, loader), self._count)
        return partial(_in_process, self._pool, source)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None
        steps, self._steps = self._steps, []
        for step in steps:
            step.close()


def _weighing_waits(order: Order) -> bool:
    """Whether finding the sizes of records may take scans of files, or a look at each record's own."""
    if order.source.slow_to_load:
        return not all(part.has_listed_sizes for part in order.source.parts)
    return isinstance(order, Places) and not waits_for_each_record(order)


def _in_process(pool: ProcessPool, source: Source, chunk: Chunk) -> Result:
    block = source.fetch(chunk.block)
    try:
        result: Result = pool(replace(chunk, block=block))
    except WorkerDiedError as error:
        raise WorkerDiedError(f"{error.reason}; it held {_named(source, block)}") from error.__cause__
    return result


def _named(source: Source, block: Block) -> str:
    """Every record of a block, as "records 3 to 9, 12 of a.tar", with the keys that are known unloaded."""
    by_file = []
    for file in np.unique(block.files).tolist():
        records = np.unique(block.records[block.files == file])
        runs = np.split(records, np.flatnonzero(np.diff(records) > 1) + 1)
        numbers = ", ".join(f"{run[0]}" if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)
        by_file.append(
            f"{'record' if len(records) == 1 else 'records'} {numbers} of {source.parts[file].name}"
        )
    entries = (getattr(item, "entries", item) for item in block.items or ())
    keys = [repr(each[KEY]) for each in entries if isinstance(each, dict) and KEY in each]
    return "; ".join(by_file) + (f" (keys {', '.join(keys)})" if keys else "")


def _timed(blocks: Blocks, stats: Stats) -> Blocks:
    with closing(blocks):
        started = time.perf_counter()
        for block, position in blocks:
            stats.add("read", started, len(block), len(block))
            yield block, position
            started = time.perf_counter()
