"""Consecutive operators as one step, whose primitives merge and run on a back end."""

from collections.abc import Iterable, Sequence
from typing import Any

from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.random import Random
from tfdata.core.sample import Sample
from tfdata.kernels.program import Backend, Program
from tfdata.operators.base import NO_DRAWS, Operator
from tfdata.operators.trace import Trace
from tfdata.transform.steps import ChunkContext, Stage, Step, failure


def is_fusable(stage: Stage) -> bool:
    return isinstance(stage.transformation, Operator) and not stage.transformation.host_only


def group_stages(stages: Iterable[Stage]) -> list[list[Stage]]:
    """Split `stages` into runs of operators that work on one entry in turn, and single other stages."""
    groups: list[list[Stage]] = []
    is_open, entry = False, None
    for stage in stages:
        operator = stage.transformation
        if is_open and is_fusable(stage) and _can_follow(operator, entry):
            groups[-1].append(stage)
        else:
            groups.append([stage])
            entry = None
        is_open = is_fusable(stage) and not operator.ends_step
        if is_open and operator.has_kernel:
            entry = operator.target
    return groups


def _can_follow(operator: Operator, entry: str | None) -> bool:
    if entry is None:
        return True
    if not operator.has_kernel:
        return operator.target != entry
    return not operator.starts_step and operator.key == operator.target == entry


class OperatorStep(Step):
    """Lowers each sample of a chunk to programs, then has the back end run them all."""

    def __init__(self, stages: Sequence[Stage], backend: Backend) -> None:
        self.name = " + ".join(stage.name for stage in stages)
        self.place = backend.place
        self.whole_batches = backend.whole_batches
        self.stages = stages
        self._is_random = [stage.is_random for stage in stages]
        self._backend = backend
        self._key = next((s.transformation.key for s in stages if s.transformation.has_kernel), None)

    def run(self, outcomes: list[Any], context: ChunkContext) -> list[Any]:
        results, programs, owners = self.lower(outcomes, context)
        for program, owner, value in zip(programs, owners, self._backend.run(programs, context.batch)):
            if isinstance(value, Exception):
                results[owner] = failure(value, outcomes[owner], self.name).at(field=self._key)
            elif isinstance(results[owner], Sample):
                results[owner][program.entry] = value
        return results

    def lower(self, outcomes: list[Any], context: ChunkContext) -> tuple[list[Any], list[Program], list[int]]:
        """The outcomes with traces in them, the programs of those traces, and whose each program is."""
        plan = [
            (
                stage,
                stage.transformation.apply,
                stage.random_key(context.seed, context.epoch) if draws else None,
            )
            for stage, draws in zip(self.stages, self._is_random)
        ]
        results = list(outcomes)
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
                for stage, apply, key in plan:  # noqa: B007
                    apply(sample, NO_DRAWS if key is None else Random.for_record(key, record.origin))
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
