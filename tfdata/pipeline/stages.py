"""The stages of a plan, as plain data. Those that reorder or gather records are in `tfdata.stream`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from tfdata.core.fields import Field
from tfdata.core.identity import Setting, tagged
from tfdata.order.arrange import Ordering
from tfdata.stream.batching import Batch
from tfdata.transform.steps import Stage


@tagged("Transform")
@dataclass(frozen=True)
class Transform:
    transformation: Any

    def settings(self) -> dict[str, Setting]:
        return {"transformation": Setting(self.transformation)}


@tagged("Filter")
@dataclass(frozen=True)
class Filter:
    predicate: Callable[[Any], object] | None
    """`None` leaves out the empty records."""

    def settings(self) -> dict[str, Setting]:
        return {"predicate": Setting(self.predicate)}


@tagged("ToExamples")
@dataclass(frozen=True)
class ToExamples:
    fields: Mapping[str, Field]
    infer: bool = False

    def settings(self) -> dict[str, Setting]:
        return {"fields": Setting(self.fields), "infer": Setting(self.infer, False)}


@tagged("ToSamples")
@dataclass(frozen=True)
class ToSamples:
    fields: Mapping[str, Field] | None

    def settings(self) -> dict[str, Setting]:
        return {"fields": Setting(self.fields)}


@dataclass(frozen=True)
class ToSamplesByBlock(ToSamples):
    """The planner's form of a first `to_samples`, which takes records still framed."""

    fields: Mapping[str, Field]
    checksums: bool


@tagged("Pipe")
@dataclass(frozen=True)
class Pipe:
    function: Callable[[Any], Iterable[Any]]

    def settings(self) -> dict[str, Setting]:
        return {"function": Setting(self.function)}


PlanStage: TypeAlias = Transform | Filter | ToExamples | ToSamples | Pipe | Ordering | Batch
RecordStage: TypeAlias = Stage | Filter | ToExamples | ToSamples
"""Work on one record at a time, once each transformation has been given its identity."""
