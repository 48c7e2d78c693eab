"""Gathering rows into batches, and what happens at the end of the epoch."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, Protocol

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, check_choice, check_count
from tfdata.core.identity import Setting, tagged
from tfdata.core.random import Random
from tfdata.core.sample import Sample
from tfdata.core.stats import Stats
from tfdata.runtime.collate import PADDING, Collate
from tfdata.stream.chunks import Result
from tfdata.stream.cursor import Cursor
from tfdata.transform.steps import failure


@tagged("Batch")
@dataclass(frozen=True)
class Batch:
    size: int
    last_batch: Literal["partial", "drop", "fill"] = "partial"
    pad_last_batch: bool = True
    stick_to_shard: bool = True
    shard_size: int | None = None
    pad: Sequence[str] = ()
    pad_value: float | Mapping[str, float] = 0
    bucket_by: str | Callable[[Sample], float] | None = None
    bucket_batches: int = 32

    def __post_init__(self) -> None:
        check_count("the batch size", self.size)
        check_count("bucket_batches", self.bucket_batches)
        check_choice("last_batch", self.last_batch, ("partial", "drop", "fill"))
        object.__setattr__(self, "pad", (self.pad,) if isinstance(self.pad, str) else tuple(self.pad))
        if self.shard_size is not None:
            check_count("shard_size", self.shard_size)

    def settings(self) -> dict[str, Setting]:
        return {
            "size": Setting(self.size),
            "last_batch": Setting(self.last_batch, "partial"),
            "pad_last_batch": Setting(self.pad_last_batch, True),
            "stick_to_shard": Setting(self.stick_to_shard, True),
            "shard_size": Setting(self.shard_size, None),
            "pad": Setting(self.pad, ()),
            "pad_value": Setting(self.pad_value, 0),
            "bucket_by": Setting(self.bucket_by, None),
            "bucket_batches": Setting(self.bucket_batches, 32),
        }


class PaddingSource(Protocol):
    """Gives pieces of one row each."""

    def reading_on(self) -> Iterator[Any]: ...

    def record_at(self, place: list[int] | None) -> Any:
        """The record with these ordinals, or without them any record."""


@dataclass
class Batcher:
    """Yields errors, and pairs of a batch and the cursor just after it."""

    options: Batch
    collate: Collate
    cursor: Cursor
    stats: Stats
    padding: PaddingSource | None = None
    """Set where short batches are filled up."""
    steps: int | None = None
    """The number of batches, if it is fixed beforehand."""
    row_limit: int | None = None
    bucket_key: int = 0
    _pieces: list[Any] = field(default_factory=list)
    _held: int = 0
    _last_row: Any = None

    def run(self, results: Iterator[Result]) -> Generator[Any, None, None]:
        gather = self._in_order if self.options.bucket_by is None else self._by_length
        drops = self.options.last_batch == "drop"
        for outcome in gather(results) if self._rows_wanted() and not (drops and self._is_complete()) else ():
            if isinstance(outcome, TFDataError):
                self.cursor.skipped += 1
                yield outcome
                continue
            yield self._emit()
            if drops and self._is_complete():
                return
        if self.padding is not None:
            yield from self._padded(self.padding)
        elif self._held and not drops:
            yield self._emit()

    def _is_complete(self) -> bool:
        return self.steps is not None and self.cursor.batches >= self.steps

    def _rows_wanted(self) -> int:
        return 2**62 if self.row_limit is None else self.row_limit - self.cursor.rows

    def _hold(self, piece: Any) -> None:
        self._pieces.append(piece)
        self._held += len(piece)
        self.cursor.rows += len(piece)

    def _in_order(self, results: Iterator[Result]) -> Iterator[TFDataError | None]:
        """Yields errors, and `None` whenever a whole batch is held."""
        size = self.options.size
        for result in results:
            for run, slots in result.runs():
                if isinstance(run, TFDataError):
                    self.cursor.position = result.chunk.position_after(slots[0])
                    yield run
                    continue
                taken = 0
                while taken < len(run):
                    first, taken = (
                        taken,
                        min(len(run), taken + size - self._held, taken + self._rows_wanted()),
                    )
                    self._hold(run[first:taken])
                    self.cursor.position = result.chunk.position_after(slots[taken - 1])
                    self.cursor.last = result.chunk.place_of(slots[taken - 1])
                    if self._held == size:
                        yield None
                    if not self._rows_wanted():
                        return

    def _by_length(self, results: Iterator[Result]) -> Iterator[TFDataError | None]:
        """Sorts a pool of records by length, cuts it into batches and gives those out in random order.

        Taking whole batches out of a pool leaves the others as they were. So a resumed run needs only the
        slots that are left, and never works on a consumed record again.
        """
        cursor, size = self.cursor, self.options.size
        slots = ((result, slot) for result in results for slot in range(len(result.outcomes)))
        while wanted := min(cursor.pool_rows or size * self.options.bucket_batches, self._rows_wanted()):
            pool: list[tuple[float, int, Sample, list[int]]] = []
            end, span = cursor.position, 0
            for span, (result, slot) in enumerate(slots, start=1):
                outcome = self._measured(result.outcomes[slot])
                end = result.chunk.position_after(slot)
                if isinstance(outcome, TFDataError):
                    yield outcome
                elif outcome is not None:
                    pool.append((outcome, span - 1, result.outcomes[slot], result.chunk.place_of(slot)))
                # A resumed pool reaches as far as it did at first, past slots that are consumed.
                if len(pool) == wanted and span >= cursor.pool_consumed.bit_length():
                    break
            if not pool:
                cursor.position = end
                return
            pool.sort(key=lambda entry: entry[:2])
            groups = [pool[first : first + size] for first in range(0, len(pool), size)]
            groups.sort(key=lambda g: (len(g) < size, Random.for_record(self.bucket_key, g[0][2].origin).key))
            cursor.pool_consumed = (1 << span) - 1 - sum(1 << entry[1] for entry in pool)
            cursor.pool_rows = len(pool)
            for group in groups:
                self._hold([entry[2] for entry in group])
                cursor.last = group[-1][3]
                cursor.pool_consumed |= sum(1 << entry[1] for entry in group)
                cursor.pool_rows -= len(group)
                if not cursor.pool_rows:
                    cursor.position, cursor.pool_consumed = end, 0
                if len(group) < size:
                    return
                yield None

    def _measured(self, outcome: Any) -> Any:
        if outcome is None or isinstance(outcome, TFDataError):
            return outcome
        by = self.options.bucket_by
        try:
            if callable(by):
                return float(by(outcome))
            value = outcome[by]
            if not hasattr(value, "shape"):
                return len(value) if hasattr(value, "__len__") else float(value)
            return value.shape[outcome.info_of(by).ragged_axis or 0] if value.shape else float(value)
        except Exception as error:
            return failure(error, outcome, "batch")

    def _padded(self, source: PaddingSource) -> Iterator[Any]:
        rows = islice(source.reading_on(), self.cursor.padded, None)
        while not self._is_complete() and (self._held or self.steps is not None):
            count = self.options.size - self._held
            if self.options.pad_last_batch:
                if self._pieces:
                    self._last_row = self._pieces[-1][-1:]
                self._last_row = self._last_row or source.record_at(self.cursor.last)
                self._pieces += [self._last_row] * count
            else:
                self._pieces += islice(rows, count)
            self.cursor.padded += count
            yield self._emit(count)
        if self._held and self.options.last_batch != "drop":
            raise self._too_many()

    def _too_many(self) -> UsageError:
        return UsageError(
            f"the number of batches was fixed at {self.steps}, but a pipe made more records than fit; "
            "expand the records when converting, or do without even=True"
        )

    def _emit(self, padding: int = 0) -> tuple[dict[str, Any], Cursor]:
        if self._is_complete():
            raise self._too_many()
        started = time.perf_counter()
        batch = self.collate(self._pieces)
        if self.padding is not None:
            batch |= self.collate.placed({PADDING: np.arange(self._held + padding) >= self._held})
            # A row that lies in a batch buffer is fetched again instead: the consumer may write to that.
            self._last_row = self._last_row if padding else None
        self.stats.add("batch", started, self._held, self._held + padding)
        self._pieces, self._held = [], 0
        self.cursor.batches += 1
        return batch, copy(self.cursor)
