"""Making batches of groups of records, and what the end of an epoch does to the last ones."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.batches import PADDING, BatchOrigins
from tfdata.core.errors import UsageError
from tfdata.core.origin import BATCH, EPOCH_SHIFT, Origin
from tfdata.core.sample import make_sample
from tfdata.core.table import Table
from tfdata.plan.padding import Filler, place_of_the_last
from tfdata.runtime.collate import Collate
from tfdata.runtime.gather import ENDED, Group, Groups
from tfdata.runtime.stream import Chunk, Context, Mark, State, Stream

DROPPED = "records dropped in batches that were not full"
_ONE_FILE = np.zeros(1, np.int64)


class Batcher:
    """Collates, and keeps the counters of a batch node's state."""

    def __init__(
        self,
        collator: Collate,
        describes: bool,
        first_origin: tuple[int, int],
        context: Context,
        state: State,
    ) -> None:
        self._collator, self._describes, self._first_origin = collator, describes, first_origin
        self._context = context
        self.given: int = state.get("batches", 0)
        self.padded: int = state.get("padded", 0)
        self.last: list[int] | None = state.get("last")
        """The ordinals of the last record, which padding may repeat, and any epochs after the run's."""
        self.steps: int | None = None
        """How many batches the epoch has, if finding that out again would take long."""
        self._before: Mark = state.copy

    def error(self, table: Table) -> Chunk:
        return Chunk.single(table, self._before, self._before)

    def dropped(self, group: Group) -> Chunk:
        self._context.tally.notes[DROPPED] += group.length
        return self._after(group, group.tables[-1][-1:].with_items([None]))

    def batch(self, group: Group, rows: Sequence[Table], is_padding: NDArray[np.bool_] | None) -> Chunk:
        """Of `rows`, which stand for `group`."""
        started, collator = time.perf_counter(), self._collator
        if group.length:
            epochs = group.tables[-1].last_offset >> EPOCH_SHIFT
            self.last = place_of_the_last(group.tables[-1]) + ([epochs] if epochs else [])
        self.given += 1
        samples = collator.gathered([table.items for table in rows])
        collator.check_named(samples.entries)
        batch: dict[str, Any] = collator.stacked(samples)
        if is_padding is not None:
            batch[PADDING] = is_padding | batch.get(PADDING, False)
        batch = collator.placed(batch)
        origin, padding = self._origin(), 0 if is_padding is None else int(is_padding.sum())
        if self._describes:
            assert samples.origins is not None
            origins = BatchOrigins(origin, samples.origins, padding)
            batch = make_sample(batch, origin, collator.described(samples, batch, origins))
        self._context.tally.stats.add("batch", started, len(samples) - padding, len(samples))
        offset = origin.file >> EPOCH_SHIFT << EPOCH_SHIFT
        return self._after(group, Table([batch], _ONE_FILE, np.array([self.given - 1]), offset))

    def _after(self, group: Group, table: Table) -> Chunk:
        counters = {"batches": self.given, "padded": self.padded, "last": self.last, "steps": self.steps}
        before, self._before = self._before, partial(_state, group.after, counters)
        return Chunk.single(table, before, self._before)

    def _origin(self) -> Origin:
        """A batch draws by its last record too, since loader processes number their batches alike."""
        branch, rank = self._first_origin
        file, record, *epochs = self.last or (rank, 0)
        offset = epochs[0] << EPOCH_SHIFT if epochs else self._context.offset
        return Origin(offset + branch + file, record, self.given, BATCH)


def _state(after: Mark, counters: State) -> State:
    return after() | counters


@dataclass(frozen=True)
class Epoch:
    """What becomes of a rank's short groups, and of a shortfall of groups."""

    batcher: Batcher
    size: int | None
    """What a group with fewer records falls short of."""
    is_regular: bool
    """Whether only the last group may be short."""
    drops: bool
    count: int | None
    """How many batches there must be."""
    filler: Filler | None
    repeats_the_last: bool

    def batches(self, groups: Groups) -> Stream:
        short = Group([], 0, ENDED.copy)
        with closing(groups):
            for group in groups:
                if isinstance(group, Table):
                    yield self.batcher.error(group)
                elif (missing := (self.size or group.length) - group.length) and self.is_regular:
                    short = group
                elif missing and self.drops:
                    yield self.batcher.dropped(group)
                else:
                    yield self._batch(
                        group, [group.tables[-1][-1:]] * missing if missing and self.filler else []
                    )
                    if self.drops and self._is_complete():
                        return
                del group
        if self.filler is not None:
            yield from self._filled(short, self.filler)
        elif short.length and not self.drops:
            yield self._batch(short)

    def _is_complete(self) -> bool:
        return self.count is not None and self.batcher.given >= self.count

    def _filled(self, group: Group, filler: Filler) -> Stream:
        last = group.tables[-1][-1:] if group.length else None
        with closing(filler.reading_on()) as reading_on:
            others = islice(reading_on, self.batcher.padded, None)
            while not self._is_complete() and (group.length or self.count is not None):
                missing = (self.size or 1) - group.length
                if not self.repeats_the_last:
                    padding = list(islice(others, missing))
                else:
                    last = filler.record_at(self.batcher.last) if last is None else last
                    padding = [last] * missing
                self.batcher.padded += missing
                yield self._batch(group, padding)
                last = last if not group.length or filler.finds_the_last_again else None
                group = Group([], 0, ENDED.copy)
        if group.length and not self.drops:
            raise self._too_many()

    def _too_many(self) -> UsageError:
        return UsageError(
            f"the number of batches was fixed at {self.count}, but a pipe made more records than fit; "
            "expand the records when converting, or do without even=True"
        )

    def _batch(self, group: Group, padding: Sequence[Table] = ()) -> Chunk:
        if self._is_complete():
            raise self._too_many()
        is_padding = None if self.filler is None else np.arange(group.length + len(padding)) >= group.length
        return self.batcher.batch(group, [*group.tables, *padding], is_padding)
