"""`map`: a function of each sample, Example or batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tfdata.core.identity import Setting, tagged
from tfdata.core.sample import Sample
from tfdata.core.step import StepContext, apply_to_each
from tfdata.core.table import Outcome, Table
from tfdata.plan.growing import with_step
from tfdata.plan.node import Node, Planning, Stage
from tfdata.transform.axes import described_arrays, follow_axes
from tfdata.transform.functions import FunctionStep, made_of, with_origins
from tfdata.transform.stages import Draws


@tagged("Map")
@dataclass(frozen=True)
class Map(Stage):
    function: Callable[..., Any]
    random: bool = False

    def settings(self) -> dict[str, Setting]:
        return {"function": Setting(self.function), "random": Setting(self.random, False)}

    def onto(self, node: Node, planning: Planning) -> Node:
        # It draws as `transform(SampleF(function, random=True))` does, so either may replace the other.
        draws = Draws.next("SampleF(random)", planning.names) if self.random else None
        return with_step(node, _MapStep("map", self.function, draws))


class _MapStep(FunctionStep):
    def run(self, table: Table, context: StepContext) -> Table:
        def mapped(record: Outcome) -> Outcome:
            before = described_arrays(record) if isinstance(record, Sample) else {}
            result = made_of(record, self.call(record, record.origin, context), record.origin)
            if before and isinstance(result, Sample):
                follow_axes(before, result)
            return result

        return table.with_items(apply_to_each(mapped, with_origins(table, context), self.name))
