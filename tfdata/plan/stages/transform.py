"""`transform`, `to_examples` and `to_samples`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfdata.core.fields import Field
from tfdata.core.identity import Setting, tagged
from tfdata.core.schema import Schema
from tfdata.core.step import NamesStep
from tfdata.plan.growing import with_step
from tfdata.plan.node import Foresee, Node, Planning, Stage
from tfdata.plan.stages.gathered import Gathered
from tfdata.transform.retyping import TypeStep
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
        if named.traits.takes_batches:
            return with_step(node, step_for(named), is_apart=True)
        if named.traits.gathers > 1:
            node = Gathered.over(node, named)
        # A transformation of batches may count on the caller's thread, as a copy to a device does.
        return with_step(node, step_for(named), on_caller=node.gives_batches)

    def entries_after(self, before: Schema | None, foresee: Foresee) -> Schema | None:
        step = step_for(*name_stages([self.transformation], Counter()))
        return step.schema_after(before) if isinstance(step, NamesStep) else None


@tagged("ToExamples")
@dataclass(frozen=True)
class ToExamples(Stage):
    fields: Mapping[str, Field]
    infer: bool = False

    def settings(self) -> dict[str, Setting]:
        return {"fields": Setting(self.fields), "infer": Setting(self.infer, False)}

    def onto(self, node: Node, planning: Planning) -> Node:
        return with_step(node, ToExamplesStep(self.fields, self.infer))

    def entries_after(self, before: Schema | None, foresee: Foresee) -> Schema | None:
        return before and {name: self.fields.get(name, field) for name, field in before.items()}


@tagged("ToSamples")
@dataclass(frozen=True)
class ToSamples(Stage):
    fields: Mapping[str, Field] | None

    def settings(self) -> dict[str, Setting]:
        return {"fields": Setting(self.fields)}

    def onto(self, node: Node, planning: Planning) -> Node:
        return with_step(node, ToSamplesStep(self.fields))

    def entries_after(self, before: Schema | None, foresee: Foresee) -> Schema | None:
        return None if self.fields is None else dict(self.fields)


@tagged("Typed")
@dataclass(frozen=True)
class Typed(Stage):
    """The `types` of an output that is a table."""

    fields: Mapping[str, Field]

    def settings(self) -> dict[str, Setting]:
        return {"fields": Setting(self.fields)}

    def onto(self, node: Node, planning: Planning) -> Node:
        return with_step(node, TypeStep(self.fields))

    def entries_after(self, before: Schema | None, foresee: Foresee) -> Schema | None:
        return before and before | dict(self.fields)
