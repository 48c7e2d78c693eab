"""Consecutive operators as one step, whose primitives merge and run on a back end."""

from collections.abc import Iterable, Sequence
from typing import Any

from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.sample import Sample
from tfdata.core.step import Step, StepContext, failure
from tfdata.core.table import Outcome, Table
from tfdata.kernels.program import Backend, Program
from tfdata.operators.base import NO_DRAWS, Operator
from tfdata.operators.trace import Trace
from tfdata.transform.stages import Named


def is_fusable(stage: Named) -> bool:
    return isinstance(stage.transformation, Operator) and not stage.transformation.host_only


def group_stages(stages: Iterable[Named]) -> list[list[Named]]:
    """Split `stages` into runs of operators that work on one entry and its copies, and single others."""
    groups: list[list[Named]] = []
    is_open, traced = False, set[str]()
    for stage in stages:
        operator = stage.transformation
        if is_open and is_fusable(stage) and _can_follow(operator, traced):
            groups[-1].append(stage)
        else:
            groups.append([stage])
            traced = set()
        is_open = is_fusable(stage) and not operator.ends_step
        if is_open and operator.has_kernel:
            traced.add(operator.target)
    return groups


def _can_follow(operator: Operator, traced: set[str]) -> bool:
    """The entries that are `traced` have no values until the step is over."""
    if not traced:
        return True
    if not operator.has_kernel:
        return operator.target not in traced
    if operator.starts_step or operator.key not in traced:
        return False
    return traced == {operator.target} or not operator.may_read(traced)


class OperatorStep(Step):
    """Lowers each sample of a chunk to programs, then has the back end run them all."""

    is_portable = True

    def __init__(self, stages: Sequence[Named], backend: Backend) -> None:
        self.name = " + ".join(stage.name for stage in stages)
        self.place = backend.place
        self.whole_batches = backend.whole_batches
        self.stages = stages
        self._plan = [(stage, stage.transformation.apply, stage.traits.is_random) for stage in stages]
        self.draws = any(is_random for _, _, is_random in self._plan)
        self._backend = backend
        self._key = next((s.transformation.key for s in stages if s.transformation.has_kernel), None)

    def run(self, table: Table, context: StepContext) -> Table:
        results, programs, owners = self.lower(table.rows(), context)
        values = self._compute(programs, context)
        return table.with_items(self.filled(results, owners, [program.entry for program in programs], values))

    def _compute(self, programs: Sequence[Program], context: StepContext) -> list[Any]:
        return self._backend.run(programs, context.batch)

    def filled(
        self, results: list[Outcome], owners: list[int], entries: list[str], values: list[Any]
    ) -> list[Outcome]:
        """`results`, with each of `values` as that entry of its owner, or as its error."""
        for owner, entry, value in zip(owners, entries, values):
            if not isinstance(sample := results[owner], Sample):
                continue
            if isinstance(value, Exception):
                results[owner] = failure(value, sample, self.name).at(field=self._key)
            else:
                sample[entry] = value
        return results

    def lower(
        self, outcomes: list[Outcome], context: StepContext
    ) -> tuple[list[Outcome], list[Program], list[int]]:
        """The outcomes with traces in them, the programs of those traces, and whose each program is."""
        seed, epoch, results = context.seed, context.epoch, list(outcomes)
        programs: list[Program] = []
        owners: list[int] = []
        for index, record in enumerate(outcomes):
            if record is None or isinstance(record, TFDataError):
                continue
            stage = self.stages[0]
            try:
                if not isinstance(record, Sample):
                    raise UsageError("operators take Samples, not TFExamples; put to_samples() before them")
                sample = record.copy()
                for stage, apply, is_random in self._plan:
                    apply(sample, stage.draws.random(seed, epoch, record.origin) if is_random else NO_DRAWS)
                lowered = [value.finish(index) for value in sample.values() if type(value) is Trace]
            except Exception as error:
                results[index] = failure(error, record, stage.name).at(field=stage.transformation.key)
                continue
            results[index] = sample
            programs += lowered
            owners += [index] * len(lowered)
        return results, programs, owners

    def close(self) -> None:
        self._backend.close()
