"""Chunks: the units in which records go to workers, and what comes back."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from tfdata.core.errors import TFDataError
from tfdata.core.notes import collecting_notes
from tfdata.core.stats import Stats
from tfdata.formats.source import Block, Loader, Ordinals
from tfdata.order.orders import Position
from tfdata.order.weighing import Weighed
from tfdata.stream.columns import Columns
from tfdata.stream.rows import BatchBuffers, BufferPool, ChunkRows
from tfdata.transform.steps import ChunkContext, Step

_CHUNK_SECONDS = 0.01
_RECORD_TYPES_GONE = (TFDataError, type(None))


@dataclass
class Chunk:
    block: Block
    marks: list[tuple[int, Position]]
    """The slots where the order's blocks began, with their positions."""
    rows: ChunkRows | None = None
    wanted: Ordinals | None = None
    """The slots to work on, if some were consumed before a resume."""
    bytes: int = 0
    """Of its input. Only that of a chunk of one record is exact; for others it is an upper bound."""

    def position_after(self, slot: int) -> Position:
        first, (checkpoint, skip) = next(mark for mark in reversed(self.marks) if mark[0] <= slot)
        return checkpoint, skip + slot - first + 1

    def place_of(self, slot: int) -> list[int]:
        return [int(self.block.files[slot]), int(self.block.records[slot])]


@dataclass
class Result:
    chunk: Chunk
    outcomes: Any
    """A list with one outcome per slot, or `Columns`."""
    stats: Stats = field(default_factory=Stats)
    notes: Counter[str] = field(default_factory=Counter)

    def input_bytes(self) -> int:
        return self.chunk.bytes

    def runs(self) -> Iterator[tuple[Any, Sequence[int]]]:
        """Each run of records with their slots, and each error with its slot, in order."""
        if isinstance(self.outcomes, Columns):
            yield from self.outcomes.runs()
        elif not count_gone(self.outcomes):
            yield self.outcomes, range(len(self.outcomes))
        else:
            slots: list[int] = []
            for slot, outcome in enumerate(self.outcomes):
                if isinstance(outcome, TFDataError):
                    yield [self.outcomes[kept] for kept in slots], slots
                    yield outcome, [slot]
                    slots = []
                elif outcome is not None:
                    slots.append(slot)
            yield [self.outcomes[kept] for kept in slots], slots


def count_gone(outcomes: Sequence[Any]) -> int:
    """How many of `outcomes` are errors or were filtered out. Only a list can hold any."""
    if not isinstance(outcomes, list):
        return 0
    kinds = list(map(type, outcomes))
    return sum(kinds.count(kind) for kind in set(kinds) if issubclass(kind, _RECORD_TYPES_GONE))


class ColumnParser(Protocol):
    name: str

    def __call__(self, block: Block, loader: Loader) -> Columns: ...


@dataclass(frozen=True)
class Worker:
    """Takes a chunk through the steps. It is called from many threads at once."""

    fetch: Callable[[Block], Block] | None
    loader: Loader
    steps: Sequence[Step]
    seed: int
    epoch: int
    column_parser: ColumnParser | None = None

    def __call__(self, chunk: Chunk) -> Result:
        result = Result(chunk, None)
        block = chunk.block if chunk.wanted is None else chunk.block.take(chunk.wanted)
        # Whoever holds the result for its position should not hold the input too.
        chunk.block, rows, chunk.rows = Block(None, chunk.block.files, chunk.block.records), chunk.rows, None
        with collecting_notes(result.notes):
            result.outcomes = self._process(block, rows, result.stats) if len(block) else []
        if chunk.wanted is not None:
            by_slot = dict(zip(chunk.wanted.tolist(), result.outcomes))
            result.outcomes = [by_slot.get(slot) for slot in range(len(chunk.block))]
        return result

    def _process(self, block: Block, rows: ChunkRows | None, stats: Stats) -> Any:
        started = time.perf_counter()
        block = self.fetch(block) if self.fetch else block
        if self.column_parser is not None:
            columns = self.column_parser(block, self.loader)
            stats.add(self.column_parser.name, started, len(block), len(columns))
            return columns
        outcomes, done = self._shortcut(block, stats)
        loaded = None
        if outcomes is None:
            outcomes = loaded = self.loader(block)
        alive = len(block) - count_gone(outcomes)
        started = time.perf_counter() if done else stats.add("load", started, len(block), alive)
        for step in self.steps[done:]:
            outcomes = step.run(
                outcomes, ChunkContext(self.seed, self.epoch, rows if step is self.steps[-1] else None)
            )
            before, alive = alive, len(block) - count_gone(outcomes)
            started = stats.add(step.name, started, before, alive)
        if alive < len(block):
            for slot, outcome in enumerate(outcomes):
                if isinstance(outcome, TFDataError):
                    first = loaded[slot] if loaded else self.loader(block[slot : slot + 1])[0]
                    # A selection may have dropped the key before the step that failed.
                    outcome.at(key=getattr(first, "key", None))
        return outcomes

    def _shortcut(self, block: Block, stats: Stats) -> tuple[list[Any] | None, int]:
        """The outcomes after some of the steps, and their number."""
        for done, step in enumerate(self.steps, start=1):
            if step.shortcut is not None:
                outcomes = step.shortcut(block, self.loader, ChunkContext(self.seed, self.epoch), stats)
                return outcomes, 0 if outcomes is None else done
        return None, 0


class Chunker:
    """Cuts an order into chunks. Results never depend on where it cuts."""

    def __init__(self, most: int, batch_size: int | None = None, fixed: bool = False) -> None:
        """Chunks of at most `most` records, which never cross from one batch into the next.

        Unless `fixed`, their size is adapted so that each takes a worker about ten milliseconds.
        """
        self._most = most
        self._batch_size = batch_size
        self._fixed = fixed
        self.size = most if fixed else 1

    def observe(self, result: Result) -> None:
        if not self._fixed:
            count = len(result.chunk.block)
            affordable = int(_CHUNK_SECONDS * count / max(result.stats.seconds, 1e-6))
            self.size = max(1, min(self._most, affordable, 8 * max(count, self.size)))

    def chunks(
        self,
        blocks: Generator[Weighed, None, None],
        pool: BufferPool,
        stop: threading.Event,
        consumed: int = 0,
    ) -> Generator[Chunk, None, None]:
        """`consumed` has a bit set for each slot that must not be worked on again."""
        batch_size, slot = self._batch_size, 0
        buffers = None
        with closing(blocks):
            for chunk in self._pieces(blocks):
                if stop.is_set():
                    return
                count = len(chunk.block)
                if batch_size is not None:
                    row = slot % batch_size
                    buffers = buffers if row and buffers else BatchBuffers(batch_size, pool)
                    chunk.rows = ChunkRows(buffers, row, row + count)
                if consumed:
                    chunk.wanted = np.array([i for i in range(count) if not consumed >> i & 1], np.int64)
                    consumed >>= count
                slot += count
                yield chunk

    def _pieces(self, blocks: Iterator[Weighed]) -> Iterator[Chunk]:
        held: list[Block] = []
        marks: list[tuple[int, Position]] = []
        slot = count = 0
        for block, (checkpoint, skip), size in blocks:
            first = 0
            while first < len(block):
                room = self._batch_size - slot % self._batch_size if self._batch_size else self.size
                held.append(block[first : first + min(room, self.size)])
                marks.append((count, (checkpoint, skip + first)))
                taken = len(held[-1])
                first, slot, count = first + taken, slot + taken, count + taken
                if not (self._fixed and self._batch_size) or taken == room:
                    yield Chunk(Block.join(held), marks, bytes=size)
                    held, marks, count = [], [], 0
        if held:
            yield Chunk(Block.join(held), marks)
