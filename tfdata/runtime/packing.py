"""Packing sequences into rows of one length, a column at a time."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Column, Ordinals, Ragged, bounds_of, taken
from tfdata.core.errors import UsageError
from tfdata.core.random import descendant
from tfdata.core.samples import Samples
from tfdata.core.table import Table
from tfdata.runtime.expansion import from_a_record
from tfdata.runtime.gather import ENDED
from tfdata.runtime.stream import Chunk, Mark, State, Stream, Tally, seamless

SEGMENT_SUFFIX, POSITION_SUFFIX = "__segment", "__position"
_PACKED = 3
"""In the lineage of a row's origin, so that it draws apart from the record that it is named after."""


def as_samples(table: Table, keys: Sequence[str]) -> Samples:
    """The records of `table`, which has no gaps, with a `Ragged` column for each key."""
    samples = table.items if type(table.items) is Samples else Samples.of(table.rows())
    assert samples is not None
    entries: dict[str, Column] = {key: _ragged(samples, key) for key in keys}
    return Samples(entries, len(samples), samples.origins)


def _ragged(samples: Samples, key: str) -> Ragged:
    if type(column := samples.entries[key]) is Ragged:
        return column
    rows = samples.values(key)
    filled = [row for row in rows if len(row)] or rows[:1]
    if len(shapes := {row.shape[1:] for row in filled}) > 1:
        reason = (
            f"these records differ in more than their length: their steps have the shapes {sorted(shapes)}"
        )
        raise UsageError(reason, field=key, stage="pack")
    return Ragged(np.concatenate(filled), bounds_of(np.fromiter(map(len, rows), np.int64, len(rows))))


def first_fit(window: Table, lengths: Mapping[str, int]) -> Table:
    """Each record goes into the first row that has room for it."""
    from tfdata.runtime.packing_kernel import first_rows

    samples = as_samples(window, list(lengths))
    columns = {key: _ragged(samples, key) for key in lengths}
    rows = first_rows([column.lengths for column in columns.values()], list(lengths.values()))
    entries: dict[str, Column] = {}
    for key, column in columns.items():
        entries |= _entries(key, column, rows, lengths[key])
    firsts = np.unique(rows, return_index=True)[1]
    return _rows(window, samples, firsts, [0] * len(firsts), entries)


def _entries(key: str, pieces: Ragged, rows: Ordinals, length: int) -> dict[str, Column]:
    from tfdata.runtime.packing_kernel import laid_out

    return dict(zip((key, key + SEGMENT_SUFFIX, key + POSITION_SUFFIX), laid_out(pieces, rows, length)))


def _rows(
    table: Table, samples: Samples, named_after: Ordinals, lineage: Sequence[int], entries: dict[str, Column]
) -> Table:
    assert samples.origins is not None
    parents = taken(samples.origins, named_after)
    origins = [descendant(origin, _PACKED, number) for origin, number in zip(parents, lineage)]
    return table.with_items(None).take(named_after).with_items(Samples(entries, len(origins), origins))


def joined_and_cut(stream: Stream, keys: Sequence[str], length: int, state: State, tally: Tally) -> Stream:
    """Rows with no padding, but for the last. A state says how much has been `used` of the next record."""
    cutter = _Cutter(keys, length, state)
    with closing(seamless(from_a_record(stream) if "used" in state else stream)) as chunks:
        for chunk in chunks:
            (records, slots), gaps = chunk.table.kept(), chunk.table.gaps()
            errors = sorted(slot for slot, gap in gaps.items() if gap is not None)
            tally.filtered += len(gaps) - len(errors)
            first = 0
            for error in [*errors, len(chunk)]:
                stop = first + 1 if state.get("finishing") else int(slots.searchsorted(error))
                if stop > first:
                    yield from cutter.add(records[first:stop], slots[first:stop], chunk)
                if state.get("finishing"):
                    yield from cutter.rest({"from": chunk.mark(1)()}.copy)
                    return
                if error < len(chunk):
                    yield Chunk.single(chunk.table[error : error + 1], cutter.mark, cutter.mark)
                first = stop
            del chunk, records
    yield from cutter.rest(ENDED.copy)


class _Cutter:
    def __init__(self, keys: Sequence[str], length: int, state: State) -> None:
        self._keys, self._length = keys, length
        self.mark: Mark = state.copy
        """The state after the last row."""
        self._held: list[Table] = []
        self._total = 0
        self._used: int = state.get("used", 0)
        """How much of the first held record is in earlier rows."""

    def add(self, records: Table, slots: Ordinals, chunk: Chunk) -> Stream:
        samples = as_samples(records, self._keys)
        self._held.append(records.with_items(samples))
        self._total += len(_ragged(samples, self._keys[0]).held)
        if count := (self._total - self._used) // self._length:
            table, last, used, is_whole = self._cut(count)
            # Each row ends within the new records, or it would have been cut before.
            slots = slots[last - (sum(map(len, self._held)) - len(records))]
            states = partial(_state, self.mark, chunk.relative_states(), slots, used, is_whole)
            rest = Table.join(self._held)[int(last[-1] + is_whole[-1]) :]
            left = self._total - self._used - count * self._length
            self._held, self._used = [rest] * bool(len(rest)), 0 if is_whole[-1] else int(used[-1])
            self._total, self.mark = left + self._used, partial(states, count)
            yield Chunk(table, states)

    def rest(self, after: Mark) -> Stream:
        if self._held:
            yield Chunk.single(self._cut(1)[0], self.mark, after)

    def _cut(self, count: int) -> tuple[Table, Ordinals, Ordinals, NDArray[np.bool_]]:
        """Rows, and for each the record it ends in, how much of that is used, and whether that is all."""
        self._held = [Table.join(self._held)]
        samples = as_samples(self._held[0], self._keys)
        columns = {key: _ragged(samples, key) for key in self._keys}
        bounds = bounds_of(columns[self._keys[0]].lengths)
        edges = np.minimum(self._used + self._length * np.arange(count + 1), self._total)
        cuts = np.union1d(edges, bounds[(bounds > edges[0]) & (bounds < edges[-1])])
        entries: dict[str, Column] = {}
        for key, column in columns.items():
            entries |= _entries(
                key, Ragged(column.held, cuts), (cuts[:-1] - cuts[0]) // self._length, self._length
            )
        last = bounds.searchsorted(edges[1:]) - 1
        used = edges[1:] - bounds[last]
        table = _rows(self._held[0], samples, last, used.tolist(), entries)
        return table, last, used, edges[1:] == bounds[last + 1]


def _state(
    before: Mark,
    states: Callable[[int], State],
    slots: Ordinals,
    used: Ordinals,
    is_whole: NDArray[np.bool_],
    rows: int,
) -> State:
    if not rows:
        return before()
    slot = int(slots[rows - 1])
    return (
        {"from": states(slot + 1)}
        if is_whole[rows - 1]
        else {"from": states(slot), "used": int(used[rows - 1])}
    )
