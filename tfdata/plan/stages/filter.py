"""`filter` and `filter_empty`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tfdata.core.deferred import can_defer, deferred_rows, regathered
from tfdata.core.identity import Setting, tagged
from tfdata.core.sample import KEY
from tfdata.core.samples import Samples
from tfdata.core.step import RecordStep, StepContext, apply_to_each
from tfdata.core.table import Outcome, Table
from tfdata.plan.growing import with_step
from tfdata.plan.node import Node, Planning, Stage
from tfdata.transform.readers import unless_empty


@tagged("Filter")
@dataclass(frozen=True)
class Filter(Stage):
    makes_entries = False

    predicate: Callable[[Any], object] | None
    """`None` leaves out the empty records."""

    def settings(self) -> dict[str, Setting]:
        return {"predicate": Setting(self.predicate)}

    def onto(self, node: Node, planning: Planning) -> Node:
        if self.predicate is None:
            return with_step(node, _FilterEmptyStep("filter_empty", unless_empty))
        return with_step(node, _FilterStep("filter", partial(_kept, self.predicate)))


class _FilterStep(RecordStep):
    filters = True

    def run(self, table: Table, context: StepContext) -> Table:
        if type(samples := table.items) is not Samples or not can_defer(samples):
            return super().run(table, context)
        return table.with_items(
            regathered(samples, apply_to_each(self.function, deferred_rows(samples), self.name))
        )


class _FilterEmptyStep(_FilterStep):
    is_light = is_portable = takes_columns = True

    def run(self, table: Table, context: StepContext) -> Table:
        samples = table.items
        if type(samples) is Samples and not all(map(samples.may_lack, samples.entries.keys() - {KEY})):
            return table
        return super().run(table, context)


def _kept(predicate: Callable[[Any], object], record: Outcome) -> Outcome:
    return record if predicate(record) else None
