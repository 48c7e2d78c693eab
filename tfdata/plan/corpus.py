"""A plan as the corpus of an operator."""

from functools import cached_property
from typing import Any

from tfdata.core.corpus import Corpus
from tfdata.core.errors import UsageError
from tfdata.core.identity import Setting, tagged
from tfdata.core.sample import Sample
from tfdata.plan.join import Stamps
from tfdata.plan.plan import Plan, Positions
from tfdata.runtime.options import RunOptions


@tagged("Corpus")
class PlanCorpus(Corpus):
    """The records that the plan gives with seed 0 in epoch 0."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __reduce__(self) -> tuple[Any, ...]:
        return PlanCorpus, (self._plan,)

    def settings(self) -> dict[str, Setting]:
        source = self._plan.source
        return {
            "plan": Setting([source.identity(), self._plan.stages]),
            # A source's identity takes in only some of the records that it holds in memory.
            "held": Setting([part.stamp() for part in source.parts if part.is_in_memory]),
            "stamps": Setting([Stamps(source), source.definition], since=3),
        }

    @cached_property
    def _positions(self) -> Positions:
        return Positions(self._plan, RunOptions())

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, position: int) -> Sample:
        (record,) = self._positions.records([position])
        if not isinstance(record, Sample):
            raise UsageError(f"a corpus must give samples, not {type(record).__name__}; add to_samples()")
        return record

    def __repr__(self) -> str:
        return f"<corpus of {self._plan.source.description}>"
