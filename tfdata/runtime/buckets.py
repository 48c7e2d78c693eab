"""Groups of records of like length."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

from tfdata.core.errors import TFDataError
from tfdata.core.random import Random
from tfdata.core.sample import Sample
from tfdata.runtime.gather import ENDED, Group, Groups, resuming_at
from tfdata.runtime.slots import Slot, slots_of, table_of
from tfdata.runtime.stream import Mark, State, Stream, Tally

MOST_ROWS = 1 << 16
"""In a batch that only `max_total` bounds, which records of no length would never fill."""


class _Pooled(NamedTuple):
    value: bytes
    length: float
    position: int
    slot: Slot


def consumed_in(state: State) -> int:
    """A bit for each slot of the open pool that has been given out, or that held no record."""
    return int(state.get("consumed", "0"), 16)  # As text, since many JSON readers round large numbers.


@dataclass(frozen=True)
class Buckets:
    """Sorts a pool of `batches` groups by length, cuts it up, and gives the groups out in random order.

    Taking whole groups out of a pool leaves the others as they were. So a resumed run needs only the slots
    that are left, and need not work on a consumed record again. A pool under `max_total` may have too many
    slots for a state to list. So that is made again whole, and the state counts the groups that it has given.
    """

    by: str | Callable[[Sample], float]
    size: int
    batches: int
    key: int
    max_total: float | None = None
    multiple: int = 1
    """What lengths are padded up to a multiple of."""
    value_of: Callable[[Sample], bytes] | None = None
    """What the records of a group must share."""

    @property
    def _is_regular(self) -> bool:
        """Whether every group but the last has `size` records."""
        return self.max_total is None and self.value_of is None

    def gather(self, stream: Stream, state: State, given: int, tally: Tally) -> Groups:
        """`given` groups came before `state`."""
        start: Mark = {"from": state.get("from", {})}.copy
        consumed, left = consumed_in(state), state.get("left", 0)
        passed = state.get("given", 0)
        is_short = self._is_regular and 0 < left < self.size * (self.batches - given % self.batches)
        is_last = is_short or "final" in state
        with closing(stream):
            slots = slots_of(stream)
            while True:
                pool: list[_Pooled] = []
                span, end, total = 0, start, 0.0
                for span, slot in enumerate(slots, start=1):
                    end = resuming_at(slot.after)
                    if consumed >> span - 1 & 1:
                        pass
                    elif (found := slot.looked_at(self._measured)) is None:
                        tally.filtered += not passed
                    elif isinstance(found, TFDataError):
                        yield from [table_of([slot._replace(outcome=found)])] * (not passed)
                    else:
                        pool.append(_Pooled(*found, span - 1, slot))
                        total += found[1]
                    # A resumed pool reaches as far as it did at first, past slots that are consumed.
                    if (
                        len(pool) == left and span >= consumed.bit_length()
                        if left
                        else self._is_full(pool, total)
                    ):
                        break
                else:
                    is_last = True
                yield from islice(self._groups(pool, span, start, None if is_last else end), passed, None)
                if is_last:
                    return
                start, consumed, left, passed = end, 0, 0, 0

    def _is_full(self, pool: list[_Pooled], total: float) -> bool:
        is_heavy = self.max_total is not None and (
            total >= self.max_total * self.batches or len(pool) >= 2 * MOST_ROWS
        )
        return is_heavy or len(pool) == self.size * self.batches

    def _measured(self, sample: Sample) -> tuple[bytes, float]:
        length = self._length(sample)
        if self.max_total is not None and not 0 <= length <= self.max_total:
            reason = f"its length is {length:,.10g}, which no batch of max_total={self.max_total:,} can hold"
            raise TFDataError(reason, field=self.by if isinstance(self.by, str) else None)
        return b"" if self.value_of is None else self.value_of(sample), length

    def _length(self, sample: Sample) -> float:
        if callable(self.by):
            return float(self.by(sample))
        value = sample[self.by]
        if not (value.shape if hasattr(value, "shape") else hasattr(value, "__len__")):
            return float(value)
        count = (
            value.shape[sample.info_of(self.by).ragged_axis or 0] if hasattr(value, "shape") else len(value)
        )
        return float(count + -count % self.multiple)

    def _groups(self, pool: list[_Pooled], span: int, start: Mark, end: Mark | None) -> Iterator[Group]:
        groups = sorted(self._cut(sorted(pool, key=lambda entry: entry[:3])), key=self._turn)
        is_last, left = end is None, len(pool)
        consumed = 0 if self.max_total else (1 << span) - 1 - sum(1 << entry.position for entry in pool)
        for given, group in enumerate(groups, start=1):
            left -= len(group)
            if self.max_total:
                within = partial(_after_groups, start, given)
            else:
                consumed |= sum(1 << entry.position for entry in group)
                within = partial(_within_a_pool, start, consumed, left, is_last)
            after = within if left else end or ENDED.copy
            yield Group([table_of([entry.slot for entry in group])], len(group), after)

    def _cut(self, pool: list[_Pooled]) -> list[list[_Pooled]]:
        groups: list[list[_Pooled]] = []
        for entry in pool:
            rows = len(groups[-1]) + 1 if groups and groups[-1][0].value == entry.value else 0
            if 0 < rows <= self.size and (self.max_total is None or rows * entry.length <= self.max_total):
                groups[-1].append(entry)
            else:
                groups.append([entry])
        return groups

    def _turn(self, group: list[_Pooled]) -> tuple[bool, int]:
        is_the_rest = self._is_regular and len(group) < self.size
        return is_the_rest, Random.for_record(self.key, group[0].slot.outcome.origin).key


def _within_a_pool(start: Mark, consumed: int, left: int, is_last: bool) -> State:
    return start() | {"consumed": f"{consumed:x}", "left": left, "final": is_last}


def _after_groups(start: Mark, given: int) -> State:
    return start() | {"given": given}
