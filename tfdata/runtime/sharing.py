"""One rank's rows of each group of a run that all the ranks go through."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdata.core.table import Table
from tfdata.runtime.gather import Group, Groups
from tfdata.runtime.stream import Chunk, Context, Stream
from tfdata.runtime.workers import Workers


class Rows(NamedTuple):
    whole: Group
    number: int
    tables: list[Table]
    is_padding: NDArray[np.bool_]


Shares: TypeAlias = Generator[Rows | Table, None, None]
"""Each error comes as a table of one slot, ahead of the rows that it lay among."""


@dataclass(frozen=True)
class Sharing:
    """A row that is bad or missing is filled with the first good record of its whole group.

    That does not depend on the number of ranks. If there is none, every rank finds so and gives no rows.
    """

    rank: int
    ranks: int
    size: int | None
    """Of every group, once it is filled. With `None`, only a rank that would have no row gets one."""
    turn: int = 0
    turns: int = 1
    """Of so many groups in a row, it takes only number `turn`."""

    def _bounds(self, group: Group) -> tuple[int, int]:
        total = self.size or group.length
        return self.rank * total // self.ranks, (self.rank + 1) * total // self.ranks

    def of(self, groups: Groups, first: int, workers: Workers | None, context: Context) -> Shares:
        """`first` groups came before these. The `workers` have yet to work on their records."""
        with closing(self._numbered(groups, first)) as numbered:
            if workers is not None:
                yield from self._worked(numbered, workers, context)
                return
            for number, group in numbered:
                if isinstance(group, Table):
                    yield group
                else:
                    yield from self._rows(group, number, group.cut(*self._bounds(group)), lambda table: table)
                del group

    def _numbered(self, groups: Groups, number: int) -> Generator[tuple[int, Group | Table], None, None]:
        with closing(groups):
            for group in groups:
                if number % self.turns == self.turn:
                    yield number, group
                number += isinstance(group, Group)
                del group

    def _worked(
        self, numbered: Iterator[tuple[int, Group | Table]], workers: Workers, context: Context
    ) -> Shares:
        waiting: deque[tuple[int, Group | Table, int]] = deque()
        done = Group([], 0, dict)

        def own_slots() -> Stream:
            for number, group in numbered:
                own = group.cut(*self._bounds(group)) if isinstance(group, Group) else []
                waiting.append((number, group, sum(map(len, own))))
                del group
                while own:
                    yield Chunk(own.pop(0), lambda slots: {})

        def finished() -> Shares:
            nonlocal done
            while waiting and waiting[0][2] <= done.length:
                number, group, count = waiting.popleft()
                own, done = done.cut(0, count), Group.of(done.cut(count, done.length), dict)
                yield from (
                    [group] if isinstance(group, Table) else self._rows(group, number, own, workers.apply)
                )

        assert self.size is not None
        # Each of this rank's slots keeps its whole group in memory, so few groups may be under way.
        with closing(workers.stream(own_slots(), context, period=self.size // self.ranks)) as chunks:
            try:
                for chunk in chunks:
                    done = Group.of([*done.tables, chunk.table], dict)
                    del chunk
                    yield from finished()
            except Exception:
                yield from finished()  # What came before the failure is still delivered before it.
                raise
        yield from finished()

    def _rows(self, group: Group, number: int, own: list[Table], work: Callable[[Table], Table]) -> Shares:
        (start, stop), found, gaps = self._bounds(group), Group.of(own, dict), list[int]()
        for table, first in zip(own, accumulate(map(len, own), initial=0)):
            for slot, error in sorted(table.gaps().items()):
                gaps.append(first + slot)
                yield from [table[slot : slot + 1].with_items([error])] * (error is not None)
        gaps += range(found.length, max(stop - start, 1))
        is_padding = np.zeros(max(stop - start, 1), np.bool_)
        is_padding[gaps] = True
        if gaps:
            if (filler := _first_good(group, found, start, work)) is None:
                return
            runs = (found.cut(after + 1, gap) for after, gap in pairwise([-1, *gaps, found.length]))
            own = [each for run in runs for each in (filler, *run)][1:]
        yield Rows(group, number, [table.kept()[0] if gaps else table for table in own], is_padding)


def _first_good(group: Group, own: Group, start: int, work: Callable[[Table], Table]) -> Table | None:
    for slot in range(group.length):
        is_own = start <= slot < start + own.length
        row = own.cut(slot - start, slot - start + 1)[0] if is_own else work(group.cut(slot, slot + 1)[0])
        if not row.gaps():
            return row
    return None
