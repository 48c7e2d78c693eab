"""What `concat` and `mix` share: a plan whose first stage is made of other pipelines."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import accumulate
from typing import Any, Self

import numpy as np

from tfdata.core.errors import UsageError
from tfdata.core.identity import Setting, is_tagged, settings_of
from tfdata.core.schema import Schema, merged_schemas
from tfdata.core.step import Line, Step
from tfdata.formats.joined import sources_within
from tfdata.formats.source import Source
from tfdata.order.arrange import Ordering
from tfdata.plan.branches import Branch, Branches
from tfdata.plan.node import READER, Foresee, Node, Planning, PlanStage, Stage
from tfdata.plan.stages.repeat import Repeat
from tfdata.runtime.stream import Context


@dataclass(frozen=True)
class Combining(Stage):
    """The first stage of a pipeline whose source is `joined_source(sources)`."""

    sources: Sequence[Source]
    chains: Sequence[Sequence[PlanStage]]

    def settings(self) -> dict[str, Setting]:
        return {"parts": Setting([len(each.parts) for each in self.sources]), "chains": Setting(self.chains)}

    def entries_after(self, before: Schema | None, foresee: Foresee) -> Schema | None:
        schemas = list(map(foresee, self.sources, self.chains))
        return None if None in schemas else merged_schemas([each or {} for each in schemas])

    def other_plans(self) -> Sequence[tuple[Source, Sequence[PlanStage]]]:
        return list(zip(self.sources, self.chains))

    def plans(self, node: Node, planning: Planning) -> tuple[Source, list[Node]]:
        """The source of `node`, and the plan of each pipeline over its own parts of that."""
        whole = node.inputs[0].unloaded
        assert whole is not None
        return whole, list(map(planning.branch, sources_within(whole, self.sources), self.chains))

    @property
    def firsts(self) -> list[int]:
        """The ordinal of each source's first part, and the number of all the parts."""
        return list(accumulate((len(source.parts) for source in self.sources), initial=0))

    def loading_steps(self, whole: Source, own_steps: Sequence[Sequence[Step]]) -> tuple[Step, ...]:
        """For the items of all the pipelines. Where those do the same, no table need be taken apart."""
        chains = [[s for s in chain if not isinstance(s, Ordering | Repeat)] for chain in self.chains]
        load_alike = all(each.load == whole.load for each in self.sources)
        is_nested = any(isinstance(step, Branches) for steps in own_steps for step in steps)
        if load_alike and not is_nested and all(_are_same(chain, chains[0]) for chain in chains):
            return tuple(own_steps[0])
        sources = sources_within(whole, self.sources)
        return (Branches(list(map(Branch, self.firsts, sources, own_steps)), loads=True),)


def rewritten(
    stages: Sequence[PlanStage], change: Callable[[PlanStage], PlanStage | None]
) -> list[PlanStage]:
    """With each stage changed or left out, also within the pipelines that were combined."""
    changed = (
        change(replace(each, chains=[rewritten(chain, change) for chain in each.chains]))
        if isinstance(each, Combining)
        else change(each)
        for each in stages
    )
    return [each for each in changed if each is not None]


def every_stage(stages: Sequence[PlanStage]) -> Iterator[PlanStage]:
    """With those of the pipelines that were combined."""
    for stage in stages:
        yield stage
        for chain in stage.chains if isinstance(stage, Combining) else ():
            yield from every_stage(chain)


def _are_same(one: Any, other: Any) -> bool:
    """False if in doubt. What is the user's own must be one object."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, str | bytes | int | float | Enum | np.dtype):
        return bool(one == other)
    if isinstance(one, np.ndarray):
        return one.dtype == other.dtype and np.array_equal(one, other)
    if isinstance(one, Mapping):
        return _are_same(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_are_same, one, other))
    if not is_tagged(type(one)) or (isinstance(one, Stage) and one.other_plans()):
        return False
    return _are_same(*({name: each.value for name, each in settings_of(it).items()} for it in (one, other)))


@dataclass(frozen=True, eq=False)
class Combined(Node):
    """A node over the streams of several pipelines."""

    plans: tuple[Node, ...]

    @property
    def inputs(self) -> Sequence[Node]:
        return self.plans

    def with_inputs(self, change: Callable[[Node], Node]) -> Self:
        return replace(self, plans=tuple(map(change, self.plans)))

    def lines(self) -> Iterator[Line]:
        for number, plan in enumerate(self.plans, start=1):
            yield Line(READER, f"pipeline {number} of a {self.name}:")
            yield from map(Line.indented, plan.lines())

    def refuse_shard_size(self, context: Context) -> None:
        if context.dealing.shard_size is not None:
            reason = "shard_size needs pipelines that are read as one source; use take()"
            raise UsageError(reason, stage=self.name)
