"""Workers: they take a stream's tables through steps, in threads or processes, and keep the order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tfdata.core.columns import FileList, Ordinals
from tfdata.core.notes import collecting_notes
from tfdata.core.sample import KEY
from tfdata.core.stats import Stats
from tfdata.core.step import Step, StepContext, leaves, run_steps
from tfdata.core.table import Table
from tfdata.core.threads import ordered_map, prefetch
from tfdata.core.waiting import Latch
from tfdata.formats.source import Source
from tfdata.runtime.buffers import BatchBuffers, BufferPool, ChunkRows
from tfdata.runtime.chunking import Chunker
from tfdata.runtime.fetching import read_ahead
from tfdata.runtime.options import RunOptions
from tfdata.runtime.processes import ProcessPool, WorkerDiedError
from tfdata.runtime.stream import PREFETCHED, Chunk, Context, Stream, peeked
from tfdata.runtime.weighing import weighed

_MOST_ROWS = 512
"""More objects at once would outgrow the cache, and wake the garbage collector."""
_MOST_UNFORESEEABLE = 64
"""For work that may turn slow or give large results at any record: a chunk cannot be stopped."""
_MOST_FILES = 32
_BULK = 256
_BATCHES_IN_USE = 4
_SPARE_BATCHES_PER = 4
"""For this many workers, one more whole batch may be under way, so that a slow one does not idle the rest."""


class Result(NamedTuple):
    table: Table
    stats: Stats
    notes: Counter[str]


@dataclass(frozen=True)
class Worker:
    """Takes a table through the steps. It is called from many threads at once, or sent to a process."""

    steps: Sequence[Step]
    seed: int
    epoch: int
    files: FileList | None

    def __call__(self, table: Table, rows: ChunkRows | None = None) -> Result:
        context, notes = StepContext(self.seed, self.epoch, Stats(), self.files, rows), Counter[str]()
        with collecting_notes(notes):
            return Result(run_steps(self.steps, table, context), context.stats, notes)


@dataclass(slots=True)
class _Job:
    chunk: Chunk
    rows: ChunkRows | None
    wanted: Ordinals | None
    """The slots to work on, if some were consumed before a resume."""


class Workers:
    """The threads of `options`, each with a process behind it on request. With none, the caller works.

    `source` is the one whose items the tables hold, if they have yet to be loaded. With `batch_size`, the
    last step may write its results straight into batches of that size. With `in_bulk`, the records stay in
    their mapped files and go on to a GPU, whose pace only chunks as large as batches can keep.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        source: Source | None,
        options: RunOptions,
        batch_size: int | None = None,
        in_bulk: bool = False,
    ) -> None:
        self._worker = Worker(steps, options.seed, options.epoch, None if source is None else source.files)
        self._source = source
        self._count = options.workers
        self._steps = leaves(steps)
        self._is_slow = source is not None and source.slow_to_load
        self._is_light = not self._is_slow and all(step.is_light for step in self._steps)
        self._keeps_columns = all(step.takes_columns for step in self._steps)
        self._in_processes = options.processes and options.workers > 0 and not self._keeps_columns
        self._batch_size = None if self._in_processes or self._is_light else batch_size
        self._whole = self._batch_size is not None and any(step.whole_batches for step in self._steps)
        self._whole = self._whole or in_bulk
        self._pool: ProcessPool | None = None

    def apply(self, table: Table) -> Table:
        """On this thread, and uncounted."""
        return self._run(table, None, in_process=False).table

    def stream(
        self, stream: Stream, context: Context, consumed: int = 0, period: int | None = None
    ) -> Stream:
        """`consumed` has a bit set for each of the first slots that need not be worked on again.

        No chunk reaches across a multiple of `period` slots.
        """
        with ExitStack() as opened:
            is_scattered, stream = peeked(opened.enter_context(closing(stream)))
            if is_scattered and self._source is not None:
                ahead_of_them = read_ahead(stream, self._source, self._count, context.tally.stats)
                is_scattered, stream = peeked(opened.enter_context(closing(ahead_of_them)))
            threads = self._count if self._needs_threads(is_scattered) else 0
            chunker = self._chunker(not self._whole and (threads > 0 or not self._is_light), period)
            chunks = chunker.chunks(self._weighed(stream, chunker, is_scattered, threads, context))
            if self._whole and threads and self._source is not None and self._source.mapped:
                # At a GPU's pace, one thread cannot both read and collate.
                chunks = prefetch(chunks, PREFETCHED, Latch())
            if self._in_processes and self._pool is None:
                self._pool = ProcessPool(partial(_itself, self._worker), self._count)
            ahead = threads + 1 + threads // _SPARE_BATCHES_PER if self._whole else 2 * threads + 1
            jobs = self._jobs(chunks, consumed, context.stop)
            # While a first batch has to load and start things, others would only take the GIL from it.
            is_cold = any(step.is_cold() for step in self._worker.steps)
            done = ordered_map(self._do, jobs, threads, ahead, self._bytes_of, context.stop, is_cold)
            with closing(done):
                for chunk, slots, stats in done:
                    chunker.observe(slots, stats.seconds)
                    context.tally.stats.merge(stats)
                    context.tally.notes.update(chunk.notes)
                    yield chunk
                    del chunk
        if context.stop.is_set():
            raise CancelledError  # Or the nodes above would take this for the end of the records.

    def _bytes_of(self, job: _Job) -> int:
        """Whole batches are bounded by their number, or the workers would take them one at a time."""
        return 0 if self._whole else job.chunk.bytes

    def _needs_threads(self, is_scattered: bool) -> bool:
        if self._in_processes or not self._is_light:
            return True
        if self._source is None:
            return False
        # The column parser releases the GIL, and so does a fetch that waits.
        are_local = all(part.file and part.file.is_local for part in self._source.parts)
        is_compiled = self._keeps_columns and not any(step.holds_the_gil for step in self._steps)
        return is_compiled or (is_scattered and not are_local)

    def _chunker(self, adapts: bool, period: int | None) -> Chunker:
        most = _MOST_FILES if self._is_slow else _MOST_ROWS if self._is_light else _MOST_UNFORESEEABLE
        longest = min(step.most_slots for step in self._steps)
        if self._whole:
            most = self._batch_size or _BULK
        elif self._keeps_columns:
            most, adapts = longest, False
        else:
            most = min(most, longest)
        joins = self._source is not None and not self._source.may_wait
        wanted_bytes = max(step.wanted_bytes for step in self._steps)
        return Chunker(most, wanted_bytes, self._batch_size or period, adapts, joins, self._whole)

    def _weighed(
        self, stream: Stream, chunker: Chunker, is_scattered: bool, threads: int, context: Context
    ) -> Stream:
        if self._source is None or self._whole:  # A whole batch has the size that the user chose.
            return stream
        are_listed = all(part.has_listed_sizes for part in self._source.parts)
        waits = not are_listed if self._is_slow else is_scattered
        return weighed(stream, self._source, lambda: chunker.size, threads if waits else 0, context.stop)

    def _jobs(self, chunks: Stream, consumed: int, stop: Latch) -> Iterator[_Job]:
        pool = BufferPool(PREFETCHED + _BATCHES_IN_USE + self._count // 4)
        slot, buffers = 0, None
        with closing(chunks):
            for chunk in chunks:
                if stop.is_set():
                    return
                job, count = _Job(chunk, None, None), len(chunk)
                if consumed:
                    job.wanted = np.array([i for i in range(count) if not consumed >> i & 1], np.int64)
                    consumed >>= count
                elif self._batch_size is not None:
                    row = slot % self._batch_size
                    buffers = buffers if row and buffers else BatchBuffers(self._batch_size, pool)
                    job.rows = ChunkRows(buffers, row, row + count)
                slot += count
                del chunk
                yield job

    def _do(self, job: _Job) -> tuple[Chunk, int, Stats]:
        chunk, rows, given = job.chunk, job.rows, job.chunk.table
        # Whoever still holds the job should hold neither its input nor a batch's memory.
        job.chunk, job.rows = replace(chunk, table=given.with_items(None)), None
        table = Table(given.items, given.files, given.records, given.offset)
        table, stats, notes = self._run(table if job.wanted is None else table.take(job.wanted), rows)
        if job.wanted is not None:
            by_slot = dict(zip(job.wanted.tolist(), table.rows()))
            table = given.with_items([by_slot.get(slot) for slot in range(len(given))])
        return Chunk(table, chunk.states, chunk.first, chunk.bytes, notes), len(given), stats

    def _run(self, table: Table, rows: ChunkRows | None, in_process: bool = True) -> Result:
        if not len(table):
            return Result(table.with_items([]), Stats(), Counter())
        table = self._fetched(table)
        if self._pool is None or not in_process:
            return self._worker(table, rows)
        try:
            result: Result = self._pool(table)
        except WorkerDiedError as error:
            held = "" if self._source is None else f"; it held {_named(self._source, table)}"
            raise WorkerDiedError(error.reason + held) from error.__cause__
        return result

    def _fetched(self, table: Table) -> Table:
        return table if self._source is None else self._source.fetch(table)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None
        steps, self._worker = self._worker.steps, replace(self._worker, steps=())
        for step in steps:
            step.close()


def _itself(worker: Worker) -> Worker:
    return worker


def _named(source: Source, table: Table) -> str:
    """Every record of a table, as "records 3 to 9, 12 of a.tar", with the keys that are known unloaded."""
    by_file = []
    for file in np.unique(table.files).tolist():
        records = np.unique(table.records[table.files == file])
        runs = np.split(records, np.flatnonzero(np.diff(records) > 1) + 1)
        numbers = ", ".join(f"{run[0]}" if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)
        by_file.append(
            f"{'record' if len(records) == 1 else 'records'} {numbers} of {source.parts[file].name}"
        )
    entries = (getattr(item, "entries", item) for item in table.rows())
    keys = [repr(each[KEY]) for each in entries if isinstance(each, dict) and KEY in each]
    return "; ".join(by_file) + (f" (keys {', '.join(keys)})" if keys else "")
