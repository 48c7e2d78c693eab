"""The table: the one form in which records travel through a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from tfdata.core.columns import (
    Column,
    CompactColumn,
    Offset,
    Ordinals,
    joined,
    joined_offset,
    offset_at,
    taken,
)
from tfdata.core.errors import TFDataError
from tfdata.core.samples import Gaps, Samples

Outcome: TypeAlias = Any
"""What a slot holds: a record, a `TFDataError` in its place, or `None` if it was filtered out."""

_GONE = (TFDataError, type(None))


@dataclass(frozen=True, slots=True, eq=False)
class WithGaps(CompactColumn):
    """The outcomes of a last step: `records` are a column for the slots that are no gaps."""

    records: Column
    gaps: Gaps

    def __len__(self) -> int:
        return len(self.records) + len(self.gaps)

    def __iter__(self) -> Iterator[Outcome]:
        records = iter(self.records)
        return (self.gaps[slot] if slot in self.gaps else next(records) for slot in range(len(self)))

    def part(self, start: int, stop: int) -> "WithGaps":
        first = start - sum(slot < start for slot in self.gaps)
        gaps = {slot - start: gap for slot, gap in self.gaps.items() if start <= slot < stop}
        return WithGaps(self.records[first : first + stop - start - len(gaps)], gaps)


class Table:
    """A run of slots, each of which holds an outcome and knows the part and the record that it was read from.

    `items` is a list of rows, or a compact column such as `Samples`. Until the first step has loaded them
    they are a source's items, and until those have been fetched it is `None`.
    """

    __slots__ = ("files", "items", "offset", "parents", "records")

    def __init__(
        self,
        items: Column | None,
        files: Ordinals,
        records: Ordinals,
        offset: Offset = 0,
        parents: Ordinals | None = None,
    ) -> None:
        self.items = items
        self.files = files
        self.records = records
        self.offset = offset
        self.parents = parents
        """After a step that makes several slots of one: the slot of the input that each comes from."""

    @classmethod
    def of(cls, outcomes: list[Outcome], first: int = 0) -> "Table":
        """For outcomes that no source has read, numbered from `first`."""
        return cls(outcomes, np.zeros(len(outcomes), np.int64), np.arange(first, first + len(outcomes)))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, slots: slice) -> "Table":
        items = None if self.items is None else self.items[slots]
        parents = None if self.parents is None else self.parents[slots]
        return self._at(slots, items, parents)

    def _at(self, slots: slice | Ordinals, items: Column | None, parents: Ordinals | None = None) -> "Table":
        return Table(items, self.files[slots], self.records[slots], offset_at(self.offset, slots), parents)

    @property
    def last_offset(self) -> int:
        return self.offset if isinstance(self.offset, int) else int(self.offset[-1])

    def take(self, slots: Ordinals) -> "Table":
        items = None if self.items is None else taken(self.items, slots)
        return self._at(slots, items)

    @staticmethod
    def join(tables: Sequence["Table"]) -> "Table":
        """If some have not been fetched, the result has no items at all."""
        if len(tables) == 1:
            return tables[0]
        columns = [table.items for table in tables if table.items is not None]
        return Table(
            joined(columns) if len(columns) == len(tables) else None,
            np.concatenate([table.files for table in tables]),
            np.concatenate([table.records for table in tables]),
            joined_offset(tables),
        )

    def with_items(self, items: Column | None) -> "Table":
        return Table(items, self.files, self.records, self.offset, self.parents)

    def with_gaps(self, gaps: Gaps) -> "Table":
        """With these in place of some records."""
        if not gaps:
            return self
        if type(self.items) is Samples:
            return self.with_items(replace(self.items, gaps={**self.items.gaps, **gaps}))
        return self.with_items([gaps.get(slot, outcome) for slot, outcome in enumerate(self.rows())])

    def expanded(self, items: Column, counts: Sequence[int] | Ordinals) -> "Table":
        """With `counts[i]` slots, which is at least one, in place of slot i."""
        slots = np.repeat(np.arange(len(self)), counts)
        parents = slots if self.parents is None else self.parents[slots]
        return self._at(slots, items, parents)

    def rows(self) -> list[Outcome]:
        assert self.items is not None
        return self.items if type(self.items) is list else list(self.items)

    def gaps(self) -> Gaps:
        items = self.items
        if type(items) is Samples or type(items) is WithGaps:
            return items.gaps
        if not isinstance(items, list) or not any(issubclass(kind, _GONE) for kind in set(map(type, items))):
            return {}
        return {slot: outcome for slot, outcome in enumerate(items) if isinstance(outcome, _GONE)}

    def without_gaps(self) -> Column:
        """Its records, in the form in which it holds them."""
        items, gaps = self.items, self.gaps()
        if type(items) is Samples:
            return items.records()
        if type(items) is WithGaps:
            return items.records
        assert items is not None
        return [item for slot, item in enumerate(items) if slot not in gaps] if gaps else items

    def kept(self) -> tuple["Table", Ordinals]:
        """The table of its records alone, and their slots in this one."""
        if not (gaps := self.gaps()) and type(self.items) is not WithGaps:
            return self, np.arange(len(self))
        is_kept = np.ones(len(self), np.bool_)
        is_kept[list(gaps)] = False
        (slots,), items = is_kept.nonzero(), self.items
        if type(items) is WithGaps:
            return self._at(slots, items.records), slots
        return (self.with_items(replace(items, gaps={})) if type(items) is Samples else self).take(
            slots
        ), slots

    def __reduce__(self) -> tuple[Any, ...]:
        items = self.items
        if items is not None and type(items) not in (Samples, WithGaps):
            items = [bytes(item) if isinstance(item, memoryview) else item for item in items]
        return Table, (items, self.files, self.records, self.offset, self.parents)
