"""`transform`, `to_examples` and `to_samples`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfdata.core.fields import Field
from tfdata.core.identity import Setting, tagged
from tfdata.plan.growing import with_step
from tfdata.plan.node import Node, Planning, Stage
from tfdata.transform.stages import name_stages
from tfdata.transform.steps import ToExamplesStep, ToSamplesStep, step_for


@tagged("Transform")
@dataclass(frozen=True)
class Transform(Stage):
    transformation: Any

    def settings(self) -> dict[str, Setting]:
        return {"transformation": Setting(self.transformation)}

    def onto(self, node: Node, planning: Planning) -> Node:
        (named,) = name_stages([self.transformation], planning.names)
        # A transformation of batches may count on the caller's thread, as a copy to a device does.
        return with_step(node, step_for(named), on_caller=node.gives_batches)


@tagged("ToExamples")
@dataclass(frozen=True)
class ToExamples(Stage):
    fields: Mapping[str, Field]
    infer: bool = False

    def settings(self) -> dict[str, Setting]:
        return {"fields": Setting(self.fields), "infer": Setting(self.infer, False)}

    def onto(self, node: Node, planning: Planning) -> Node:
        return with_step(node, ToExamplesStep(self.fields, self.infer))


@tagged("ToSamples")
@dataclass(frozen=True)
class ToSamples(Stage):
    fields: Mapping[str, Field] | None

    def settings(self) -> dict[str, Setting]:
        return {"fields": Setting(self.fields)}

    def onto(self, node: Node, planning: Planning) -> Node:
        return with_step(node, ToSamplesStep(self.fields))
