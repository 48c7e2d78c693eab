"""The order in which a source's records are visited, and positions in it that can be saved.

A position is `(checkpoint, skip)`: the order can be regenerated from the checkpoint, which is small JSON,
and the position lies `skip` records after it. No buffered record is ever part of a position. It does not
depend on how the records were cut into tables, so ranks that stand at one record have one position.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.origin import Origin
from tfdata.core.random import Random
from tfdata.core.table import Table
from tfdata.formats.source import Part, Source
from tfdata.order.survey import survey

Position: TypeAlias = tuple[Any, int]
Tables: TypeAlias = Generator[tuple[Table, Position], None, None]
"""Tables, each with the position of its first record."""

START: Position = (None, 0)
NO_END = 2**62
_PLACES_AT_ONCE = 8192
_SLICES_PER_WINDOW = 16


class Range(NamedTuple):
    file: int
    start: int
    stop: int | None


class Order:
    source: Source

    def tables(self, position: Position = START) -> Tables:
        raise NotImplementedError

    def over(self, source: Source) -> "Order":
        """The same order over another source."""
        raise NotImplementedError

    def files_used(self) -> list[int]:
        """The ordinals of the parts that this order may read."""
        raise NotImplementedError

    def counted(self) -> "CountedOrder":
        """This order in a form that can be measured and cut. Counts the records of the files."""
        tables = [Table(None, table.files, table.records) for table, _ in self._unread().tables()]
        joined = Table.join(tables) if tables else Table(None, np.empty(0, np.int64), np.empty(0, np.int64))
        return Places(self.source, joined.files, joined.records)

    def count_before(self, position: Position) -> int:
        return len(self.counted()) - sum(len(table) for table, _ in self._unread().tables(position))

    def _unread(self) -> "Order":
        self.source.require_rereadable("counting records")
        survey(self.source, self.files_used())
        return self.over(replace(self.source, parts=[_Places(part) for part in self.source.parts]))


class CountedOrder(Order):
    def __len__(self) -> int:
        raise NotImplementedError

    def cut(self, start: int, stop: int) -> "CountedOrder":
        raise NotImplementedError

    def places(self) -> "Places":
        raise NotImplementedError

    def sizes(self) -> Ordinals:
        """The input bytes of each record, in this order."""
        raise NotImplementedError

    def counted(self) -> "CountedOrder":
        return self


@dataclass(frozen=True)
class Ranges(CountedOrder):
    """Runs of records, each read from front to back. Only its `counted()` form may be measured."""

    source: Source
    ranges: Sequence[Range]

    @classmethod
    def whole(cls, source: Source) -> "Ranges":
        return cls(source, [Range(file, 0, None) for file in range(len(source.parts))])

    def tables(self, position: Position = START) -> Tables:
        checkpoint, skip = position
        first, resume_at = checkpoint or (0, None)
        for number in range(first, len(self.ranges)):
            file, start, stop = self.ranges[number]
            reached = resume_at + skip if number == first and resume_at is not None else start
            with closing(self.source.read(file, reached, stop)) as tables:
                for table in tables:
                    yield table, ([number, start], int(table.records[0]) - start)

    def over(self, source: Source) -> "Ranges":
        return replace(self, source=source)

    def files_used(self) -> list[int]:
        return sorted({file for file, _, _ in self.ranges})

    def counted(self, limit: int | None = None) -> "Ranges":
        """With `limit`, only that many records, which spares counting the later files."""
        self.source.require_rereadable("counting records")
        if limit is None:
            survey(self.source, [file for file, _, stop in self.ranges if stop is None])
        ranges, total = [], 0
        for file, start, stop in self.ranges:
            if limit is not None and total >= limit:
                break
            stop = self.source.parts[file].count() if stop is None else stop
            stop = stop if limit is None else min(stop, start + limit - total)
            ranges.append(Range(file, start, stop))
            total += stop - start
        return Ranges(self.source, ranges)

    def lengths(self) -> list[int]:
        return [_known(stop) - start for _, start, stop in self.ranges]

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(self.lengths(), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def cut(self, start: int, stop: int) -> "Ranges":
        ranges = []
        for number in range(bisect_right(self._starts, start) - 1, len(self.ranges)):
            (file, first, last), before = self.ranges[number], self._starts[number]
            if before >= stop:
                break
            low, high = max(first, first + start - before), min(_known(last), first + stop - before)
            if low < high:
                ranges.append(Range(file, low, high))
        return Ranges(self.source, ranges)

    def places(self) -> "Places":
        files = np.repeat(np.array([file for file, _, _ in self.ranges], np.int64), self.lengths())
        records = [np.arange(start, _known(stop)) for _, start, stop in self.ranges]
        return Places(self.source, files, np.concatenate([np.empty(0, np.int64), *records]))

    def sizes(self) -> Ordinals:
        survey(self.source, self.files_used(), sizes=True)
        sizes = [self.source.parts[file].sizes()[start:stop] for file, start, stop in self.ranges]
        return np.concatenate([np.empty(0, np.int64), *sizes])


@dataclass(frozen=True)
class Places(CountedOrder):
    """Any records in any order. Its tables have no items: workers fetch them."""

    source: Source
    files: Ordinals
    records: Ordinals

    def tables(self, position: Position = START) -> Tables:
        for start in range((position[0] or 0) + position[1], len(self), _PLACES_AT_ONCE):
            slots = slice(start, start + _PLACES_AT_ONCE)
            yield Table(None, self.files[slots], self.records[slots]), (0, start)

    def over(self, source: Source) -> "Places":
        return replace(self, source=source)

    def files_used(self) -> list[int]:
        return list(np.unique(self.files).tolist())

    def __len__(self) -> int:
        return len(self.records)

    def cut(self, start: int, stop: int) -> "Places":
        return Places(self.source, self.files[start:stop], self.records[start:stop])

    def places(self) -> "Places":
        return self

    def permuted(self, random: Random) -> "Places":
        slots = random.permutation(len(self))
        return Places(self.source, self.files[slots], self.records[slots])

    def sizes(self) -> Ordinals:
        whole = Ranges.whole(self.source).counted()
        firsts = np.cumsum([0, *whole.lengths()])
        sizes: Ordinals = whole.sizes()[firsts[self.files] + self.records]
        return sizes


@dataclass(frozen=True)
class Around(Order):
    inner: Order

    @property
    def source(self) -> Source:  # type: ignore[override]
        return self.inner.source

    def over(self, source: Source) -> Order:
        return replace(self, inner=self.inner.over(source))

    def files_used(self) -> list[int]:
        return self.inner.files_used()


@dataclass(frozen=True)
class Interleaved(Around):
    """Up to `cycle` ranges open at once, taking turns to give `run` records."""

    inner: Ranges
    cycle: int
    run: int

    def tables(self, position: Position = START) -> Tables:
        return dropping(self._from(position[0]), position[1])

    def _from(self, checkpoint: Any) -> Tables:
        ranges = self.inner.ranges
        upcoming, reached = checkpoint or (0, [])
        turns: deque[tuple[int, int, _Taker]] = deque()

        def open_range(number: int, start: int) -> None:
            file, _, stop = ranges[number]
            turns.append((number, start, _Taker(self.source.read(file, start, stop))))

        try:
            for number, start in reached:
                open_range(number, start)
            while turns or upcoming < len(ranges):
                while len(turns) < self.cycle and upcoming < len(ranges):
                    open_range(upcoming, ranges[upcoming].start)
                    upcoming += 1
                checkpoint, count = [upcoming, [[number, start] for number, start, _ in turns]], 0
                number, start, taker = turns[0]
                for table in taker.take(self.run):
                    yield table, (checkpoint, count)
                    count += len(table)
                turns.popleft()
                if count == self.run:
                    turns.append((number, start + count, taker))
        finally:
            for _, _, taker in turns:
                taker.tables.close()


class _Taker:
    """Tables, handed out by the number of records wanted."""

    def __init__(self, tables: Generator[Any, None, None], positioned: bool = False) -> None:
        self.tables = tables
        self._positioned = positioned
        self._rest: Table | None = None
        self.position = START
        """Of the next record, if the tables come with positions."""

    def take(self, count: int) -> Iterator[Table]:
        while count:
            if not self._rest:
                upcoming = next(self.tables, None)
                if upcoming is None:
                    return
                self._rest, self.position = upcoming if self._positioned else (upcoming, START)
            assert self._rest is not None
            table, self._rest = self._rest[:count], self._rest[count:]
            self.position = self.position[0], self.position[1] + len(table)
            count -= len(table)
            yield table


@dataclass(frozen=True)
class Windows(Around):
    """Permutes each window of `size` records. The next window is read while this one is given out."""

    size: int
    key: int

    def tables(self, position: Position = START) -> Tables:
        return dropping(self._from(position[0]), position[1])

    def _from(self, checkpoint: Any) -> Tables:
        number, start = (checkpoint[0], (checkpoint[1], checkpoint[2])) if checkpoint else (0, START)
        with closing(self.inner.tables(start)) as tables:
            taker = _Taker(tables, positioned=True)
            gathered = list(taker.take(self.size))
            while gathered:
                window = Table.join(gathered)
                window = window.take(Random.for_record(self.key, Origin(0, number)).permutation(len(window)))
                checkpoint, start, gathered = [number, *start], taker.position, []
                step = max(len(window) // _SLICES_PER_WINDOW, 256)
                for first in range(0, len(window), step):
                    table = window[first : first + step]
                    yield table, (checkpoint, first)
                    gathered += taker.take(len(table))
                number += 1


@dataclass(frozen=True)
class First(Around):
    count: int
    if_fewer: Callable[[int], None] | None = None
    """It is told how many records there are, once those prove fewer than `count`."""

    def tables(self, position: Position = START) -> Tables:
        (checkpoint, before), skip = position[0] or (None, 0), position[1]
        given = before + skip
        with closing(self.inner.tables((checkpoint, skip))) as tables:
            while given < self.count and (upcoming := next(tables, None)):
                table, (checkpoint, skip) = upcoming
                yield table[: self.count - given], ([checkpoint, given - skip], skip)
                given += len(table)
        self._report(given)

    def counted(self) -> CountedOrder:
        inner = self.inner
        first = inner.counted(self.count) if isinstance(inner, Ranges) else inner.counted().cut(0, self.count)
        self._report(len(first))
        return first

    def _report(self, found: int) -> None:
        if found < self.count and self.if_fewer is not None:
            self.if_fewer(found)


@dataclass(frozen=True)
class Strided(Around):
    """Every `step`th record: the only way to share out a source that cannot be counted. Not resumable."""

    first: int
    step: int

    def tables(self, position: Position = START) -> Tables:
        seen = 0
        with closing(self.inner.tables()) as tables:
            for table, _ in tables:
                slots = np.arange((self.first - seen) % self.step, len(table), self.step)
                seen += len(table)
                if len(slots):
                    yield table.take(slots), START


def dropping(tables: Tables, count: int) -> Tables:
    with closing(tables):
        for table, (checkpoint, skip) in tables:
            if count < len(table):
                yield table[count:] if count else table, (checkpoint, skip + count)
            count = max(count - len(table), 0)


def _known(stop: int | None) -> int:
    assert stop is not None, "call counted() first"
    return stop


class _Places(Part):
    """A part that reads nothing, to work out an order before any record is touched."""

    def __init__(self, part: Part) -> None:
        self.name = part.name
        self._part = part

    def count(self) -> int:
        return self._part.count()

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Any]]:
        yield range(start, self.count() if stop is None else stop)
