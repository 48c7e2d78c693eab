"""`select`: only the named entries."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfdata.core.identity import Setting, tagged
from tfdata.core.schema import Schema
from tfdata.plan.growing import with_step
from tfdata.plan.node import Foresee, Node, Planning, Stage
from tfdata.transform.selecting import SelectStep


@tagged("Select")
@dataclass(frozen=True)
class Select(Stage):
    makes_entries = False

    names: Sequence[str]

    def settings(self) -> dict[str, Setting]:
        return {"names": Setting(self.names)}

    def onto(self, node: Node, planning: Planning) -> Node:
        return with_step(node, SelectStep(self.names, drops=False))

    def entries_after(self, before: Schema | None, foresee: Foresee) -> Schema | None:
        return SelectStep(self.names, drops=False).schema_after(before)
