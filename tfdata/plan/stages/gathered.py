"""Runs of records, for an operator that makes one record of several."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from tfdata.core.errors import UsageError
from tfdata.core.sample import Sample
from tfdata.core.table import Outcome
from tfdata.order.arrange import Ordering, Shard, Slice
from tfdata.plan.counted import closed
from tfdata.plan.growing import with_ordering
from tfdata.plan.node import Extremes, Needs, Node
from tfdata.plan.stages.map_windows import Windowed
from tfdata.runtime.stream import Context
from tfdata.transform.stages import Named, gathered

_GPU_RECORDS = 128


@dataclass(frozen=True, eq=False)
class Gathered(Windowed):
    """It gives the first record of each run, with the others in an entry of it."""

    stage: str

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.stage

    @classmethod
    def over(cls, node: Node, stage: Named) -> Self:
        if node.gives_batches:
            raise UsageError("it takes records, not batches; put it before batch()", stage=stage.name)
        return cls(closed(node), stage.traits.gathers, stage.name)

    def lets_pass(self, stage: Ordering) -> bool:
        return isinstance(stage, Shard | Slice)

    def passed_by(self, stage: Ordering, sink: Callable[[Node], Node]) -> Node:
        if not isinstance(stage, Slice):
            return super().passed_by(stage, sink)
        # A loader process takes whole batches, and so whole runs of records.
        wider = replace(stage, batch_size=stage.batch_size * self.size)
        return replace(self, input=with_ordering(self.input, wider, changes_follow=True))

    def placed(self, needs: Needs) -> Node:
        # What a GPU has decoded stays there, and it decodes quickly only in bulk.
        bulk = None if needs.options.device == "cpu" else _GPU_RECORDS
        return self.with_inputs(lambda each: each.placed(Needs(needs.options, "anywhere", bulk)))

    def _runs(self, records: int) -> int:
        return -(-records // self.size)

    def length(self, context: Context) -> int:
        return self._runs(self.input.length(context))

    def extremes(self, context: Context) -> Extremes:
        extremes = self.input.extremes(context)
        return extremes and (self._runs(extremes[0]), self._runs(extremes[1]))

    def as_one(self, records: list[Outcome]) -> Outcome:
        return gathered(*records) if isinstance(records[0], Sample) else records[0]
