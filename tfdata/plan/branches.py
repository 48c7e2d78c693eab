"""The step that gives each record of a `concat` or a `mix` the work of the pipeline that it came from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfdata.core.columns import Ordinals, joined, taken
from tfdata.core.step import Line, Loading, Step, StepContext, run_steps
from tfdata.core.table import Table
from tfdata.formats.source import Source


class Branch(NamedTuple):
    first: int
    """The ordinal of its first part among those of all the branches."""
    source: Source
    steps: Sequence[Step]


class Branches(Loading):
    """With `loads` it is given the sources' items, and otherwise records."""

    name = "concat"
    is_placed = False

    def __init__(self, branches: Sequence[Branch], loads: bool) -> None:
        self.branches, self.loads = branches, loads
        self.inner = [step for branch in branches for step in branch.steps]
        self._firsts = np.array([branch.first for branch in branches])
        self._steps = [branch.steps for branch in branches]
        self._descriptions = [branch.source.description for branch in branches]

    def __getstate__(self) -> dict[str, object]:
        # Its steps know all that a worker's process needs of the sources, whose parts are large.
        return vars(self) | ({"branches": ()} if self.is_placed else {})

    def run(self, table: Table, context: StepContext) -> Table:
        owners = self._owners(table)
        if (owners == owners[0]).all():
            return table.with_items(self._run_one(int(owners[0]), table, context).items)
        by_owner = np.argsort(owners, kind="stable")
        apart = StepContext(context.seed, context.epoch, context.stats, context.files)
        columns = [
            self._run_one(int(owners[slots[0]]), table.take(slots), apart).items or []
            for slots in np.split(by_owner, np.flatnonzero(np.diff(owners[by_owner])) + 1)
        ]
        return table.with_items(taken(joined(columns), np.argsort(by_owner)))

    def _owners(self, table: Table) -> Ordinals:
        return np.searchsorted(self._firsts, table.files, side="right") - 1

    def _own(self, number: int, table: Table) -> Table:
        return Table(table.items, table.files - self._firsts[number], table.records, table.offset)

    def _run_one(self, number: int, table: Table, context: StepContext) -> Table:
        return run_steps(self._steps[number], self._own(number, table), context)

    def key_at(self, table: Table, slot: int) -> str | None:
        number = int(self._owners(one := table[slot : slot + 1])[0])
        steps = self._steps[number]
        return steps[0].key_at(self._own(number, one), 0) if steps else None

    def lines(self) -> Iterator[Line]:
        for number, (steps, description) in enumerate(zip(self._steps, self._descriptions), start=1):
            if lines := [line.indented() for step in steps for line in step.lines()]:
                yield Line("cpu", f"the records of pipeline {number}, from {description}:")
                yield from lines
