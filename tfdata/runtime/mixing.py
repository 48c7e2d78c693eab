"""Merging streams in proportion.

Record k of a stream whose share is s has its turn at a random time from k / s to (k + 1) / s, on a clock of
its own that is always a little late. So in any stretch each stream gives its share to within a few records,
and how many each has given is all that a state needs to know.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataWarning
from tfdata.core.random import GOLDEN, Random, mix_array
from tfdata.core.sizes import sizes_of
from tfdata.core.table import Table
from tfdata.formats.source import Source
from tfdata.runtime.chunking import Chunker
from tfdata.runtime.fetching import fetched
from tfdata.runtime.gather import ENDED
from tfdata.runtime.stream import Chunk, Context, Mark, State, Stream, Tally, peeked

_DRAW_BITS = 24
_MOST_DELAY, _SWAY_PERIODS = 12, (50, 100)
"""In records of the mix."""
_ROUNDING = 1 - 1e-12
_FIRST_SLOTS, _MOST_SLOTS = 64, 1 << 14
_MOST_HELD_ERRORS = 256


def mixed_length(lengths: Mapping[int, float], shares: Sequence[float], awaited: Set[int]) -> int:
    """How many records `mixed` gives. It does not depend on the draws."""
    ends = {number: length / shares[number] for number, length in lengths.items()}
    end = max(ends[number] for number in awaited) if awaited else min(ends.values())
    return int(sum(min(length, _begun_by(end, shares[number])) for number, length in lengths.items()))


def first_to_end(lengths: Mapping[int, float], shares: Sequence[float]) -> set[int]:
    """Those of the streams that are used up when the first is."""
    end = min(length / shares[number] for number, length in lengths.items())
    return {number for number, length in lengths.items() if length <= _begun_by(end, shares[number])}


def _begun_by(time: float, share: float) -> int:
    return math.ceil(time * share * _ROUNDING)


def _turns(numbers: Ordinals, share: float, key: int) -> NDArray[np.float64]:
    """They rise with `numbers`. With steady clocks, weights of 3 and 1 would favour every fourth place."""
    bits = mix_array(numbers.astype(np.uint64) * np.uint64(GOLDEN) + np.uint64(key)) >> np.uint64(
        64 - _DRAW_BITS
    )
    times, clock = (numbers + (bits + 0.5) / 2**_DRAW_BITS) / share, Random(key)
    cycles = times / clock.uniform(*_SWAY_PERIODS) + clock.uniform()
    turns: NDArray[np.float64] = times + 2 * _MOST_DELAY * np.abs(cycles - np.rint(cycles))
    return turns


class _Piece(NamedTuple):
    """Slots of one stream whose turns have come."""

    table: Table
    times: NDArray[np.float64]
    states: Callable[[int], State]
    bytes: int
    """0 for items, which the workers weigh."""


class Lane:
    """One of the streams, with the slots that have been taken from it and wait for their turns."""

    def __init__(
        self,
        number: int,
        stream: Stream,
        start: State,
        share: float,
        key: int,
        first: int,
        source: Source | None,
    ) -> None:
        self.number, self.name, self.stream, self.share = number, str(number), stream, share
        self.source = source
        """If its tables hold that source's items. Then a bad record uses up a turn too."""
        self.mark: Mark = start.copy
        self.known: int = start.get("given", 0)
        """How many records have been given or are waiting."""
        self._key, self._first = key, first
        self._waiting: list[Chunk] = []
        """Not joined, since a table that is always joined to the next keeps all the blocks before it."""
        self._numbers: Ordinals = np.array([self.known])
        """For each waiting slot and for the one after, how many records come before it."""
        self._times = np.empty(0)
        self._deferred_to = 0.0

    @property
    def horizon(self) -> float:
        """No record that has yet to be taken from the stream has its turn before this."""
        return max(self.known / self.share, self._deferred_to)

    @property
    def waiting(self) -> int:
        return len(self._times)

    def pull(self, tally: Tally) -> bool:
        """Whether the stream had more."""
        if (chunk := next(self.stream, None)) is None:
            return False
        if self.source is None and None in (gaps := chunk.table.gaps()).values():
            slots = np.delete(np.arange(len(chunk)), [slot for slot, gap in gaps.items() if gap is None])
            tally.filtered += len(chunk) - len(slots)
            if not len(slots):
                return True
            chunk = chunk.take(slots)
        self._waiting.append(chunk)
        is_record = np.ones(len(chunk), np.int64)
        if self.source is None:
            is_record[list(chunk.table.gaps())] = 0
        self._numbers = np.concatenate([self._numbers, self.known + is_record.cumsum()])
        self.known = int(self._numbers[-1])
        # An error goes with the record after it, so that no state lies between the two.
        self._times = _turns(self._numbers[:-1], self.share, self._key)
        return True

    def defer(self) -> bool:
        """Have the waiting records given before the next pull. False if only errors wait."""
        if count := int(self._numbers.searchsorted(self.known)):
            self._deferred_to = float(self._times[count - 1])
        return bool(count)

    def due_by(self, time: float) -> int:
        return int(self._times.searchsorted(time, side="right"))

    def begun_by(self, time: float) -> int:
        return int(self._numbers[:-1].searchsorted(_begun_by(time, self.share)))

    def take(self, count: int) -> _Piece:
        chunk, numbers = Chunk.join(list(self._first_chunks(count))), self._numbers
        table, states = chunk.table[:count], partial(_lane_state, chunk.relative_states(), numbers)
        table.files = table.files + self._first
        piece = _Piece(table, self._times[:count], states, chunk.bytes if self.source is None else 0)
        self._numbers, self._times, self.mark = numbers[count:], self._times[count:], partial(states, count)
        return piece

    def _first_chunks(self, count: int) -> Iterator[Chunk]:
        while count:
            chunk = self._waiting.pop(0)
            if count < len(chunk):
                # Bytes that counted for both parts would soon leave the workers one piece at a time.
                size = chunk.bytes * count // len(chunk)
                self._waiting.insert(0, replace(chunk.cut(count), bytes=chunk.bytes - size))
                chunk = replace(chunk.cut(0, count), bytes=size)
            count -= len(chunk)
            yield chunk

    def fetch(self, piece: _Piece) -> _Piece:
        assert self.source is not None
        table = piece.table
        own = self.source.fetch(Table(table.items, table.files - self._first, table.records))
        return piece._replace(table=table.with_items(own.items))


def _lane_state(states: Callable[[int], State], numbers: Ordinals, slots: int) -> State:
    return {"from": states(slots), "given": int(numbers[slots])}


def mixed(lanes: Sequence[Lane], awaited: Set[int], context: Context) -> Stream:
    """It ends with the last of the `awaited` streams or, if none is, with the first of all to end.

    By then each of the others has given its share of that time, or all that it has.
    """
    with ExitStack() as opened:
        for lane in lanes:
            opened.enter_context(closing(lane.stream))
        _read_alike(lanes, context, opened)
        live = list(lanes)
        while live:
            lane = min(live, key=attrgetter("horizon"))
            now = lane.horizon
            yield from _merged(lanes, {each: each.due_by(now) for each in live})
            try:
                has_more = lane.pull(context.tally)
            except Exception:
                yield from _merged(lanes, {lane: lane.waiting})  # They may be why the stream has failed.
                raise
            if has_more:
                if lane.horizon == now and lane.waiting > _MOST_HELD_ERRORS and not lane.defer():
                    yield from _merged(lanes, {lane: lane.waiting})
                continue
            if is_the_end := not any(each.number in awaited for each in live if each is not lane):
                if not (lane.known or awaited or context.deals or context.dealing.for_padding):
                    message = f"this mix gives nothing, since its pipeline {lane.number + 1} has no record"
                    warnings.warn(message, TFDataWarning, stacklevel=1)
                yield from _merged(lanes, {each: each.begun_by(lane.known / lane.share) for each in live})
            yield from _merged(lanes, {lane: lane.waiting})
            lane.mark = ENDED.copy
            live = [each for each in live if each is not lane and not is_the_end]


def _read_alike(lanes: Sequence[Lane], context: Context, opened: ExitStack) -> None:
    """Workers fetch the records of a global shuffle, unless those share their tables with others' items."""
    scattered = []
    for lane in lanes if lanes[0].source is not None else ():
        is_scattered, lane.stream = peeked(lane.stream)
        scattered += [lane] * is_scattered
        if lane.source is not None and not is_scattered and not lane.source.may_wait:
            lane.stream = opened.enter_context(closing(_enlarged(lane.stream, lane.share)))
    for lane in scattered if len(scattered) < len(lanes) else ():
        assert lane.source is not None
        lane.stream = opened.enter_context(closing(fetched(lane.stream, lane.source, context)))


def _enlarged(stream: Stream, share: float) -> Stream:
    """Each merge costs as much as a thousand small records do, so those are taken many at a time."""

    def with_bytes(chunk: Chunk) -> Chunk:
        items = chunk.table.items
        return replace(chunk, bytes=0 if items is None else int(sizes_of(items).sum()))

    chunker = Chunker(_FIRST_SLOTS, 0, None, adapts=False, joins=True, whole=False)
    with closing(stream), closing(chunker.chunks(with_bytes(chunk) for chunk in stream)) as chunks:
        for chunk in chunks:
            chunker.size = min(2 * chunker.size, max(int(share * _MOST_SLOTS), _FIRST_SLOTS))
            yield chunk
            del chunk


def _merged(lanes: Sequence[Lane], counts: dict[Lane, int]) -> Stream:
    if not any(counts.values()):
        return
    marks = {lane.name: lane.mark for lane in lanes}
    pieces = {lane: lane.take(count) for lane, count in counts.items() if count}
    if len({piece.table.items is None for piece in pieces.values()}) > 1:
        pieces = {lane: lane.fetch(piece) for lane, piece in pieces.items()}
    tables, times, states, sizes = zip(*pieces.values())
    order = np.concatenate(times).argsort(kind="stable")
    owners = np.repeat(np.arange(len(tables)), list(map(len, tables)))[order]
    table = tables[0] if len(tables) == 1 else Table.join(tables).take(order)
    after = partial(_state, marks, dict(zip((lane.name for lane in pieces), states)), owners)
    del pieces, tables
    yield Chunk(table, after, 0, sum(sizes))


def _state(
    marks: dict[str, Mark], states: dict[str, Callable[[int], State]], owners: Ordinals, slots: int
) -> State:
    given = dict(zip(states, np.bincount(owners[:slots]).tolist()))
    return {
        "lanes": {name: states[name](given[name]) if given.get(name) else marks[name]() for name in marks}
    }
