"""The stages of a plan, as plain data. Those that reorder or gather records are in `tfdata.stream`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from tfdata.core.fields import Field
from tfdata.stream.batching import Batch
from tfdata.stream.ordering import Ordering
from tfdata.transform.steps import Stage


@dataclass(frozen=True)
class Transform:
    transformation: Any


@dataclass(frozen=True)
class Filter:
    predicate: Callable[[Any], object] | None
    """`None` leaves out the empty records."""


@dataclass(frozen=True)
class ToExamples:
    fields: Mapping[str, Field]
    infer: bool = False


@dataclass(frozen=True)
class ToSamples:
    fields: Mapping[str, Field] | None


@dataclass(frozen=True)
class ToSamplesByBlock(ToSamples):
    """The planner's form of a first `to_samples`, which takes records still framed."""

    fields: Mapping[str, Field]
    checksums: bool


@dataclass(frozen=True)
class Pipe:
    function: Callable[[Any], Iterable[Any]]


PlanStage: TypeAlias = Transform | Filter | ToExamples | ToSamples | Pipe | Ordering | Batch
RecordStage: TypeAlias = Stage | Filter | ToExamples | ToSamples
"""Work on one record at a time, once each transformation has been given its identity."""
