"""The steps of a pipeline that runs on a GPU, and the transfers between them.

Operators leave their results on the GPU. Anything else that looks at a value gets NumPy arrays, as it would
with `device="cpu"`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tfdata.core.sample import Sample
from tfdata.kernels.cuda.backend import CudaBackend, is_host_numbers
from tfdata.kernels.cuda.plan import is_on_gpu
from tfdata.operators.steps import OperatorStep
from tfdata.pipeline.planner import Ending
from tfdata.selection import ByKey, ByPrefix, BySubstring, BySuffix
from tfdata.transform import ID, Rename, SampleSelections
from tfdata.transform.steps import ChunkContext, Stage, Step, TransformStep, failure


class GpuStep(OperatorStep):
    uploads: str | None = None
    """The entry that it works on, if that comes from the host."""
    makes_rows = False

    def __init__(self, stages: Sequence[Stage], device: str) -> None:
        self.backend = CudaBackend(device)
        super().__init__(stages, self.backend)

    def run(self, outcomes: list[Any], context: ChunkContext) -> list[Any]:
        results, programs, owners = self.lower(outcomes, context)
        values = self.backend.compute(programs, self.makes_rows)
        return self.filled(results, owners, [program.entry for program in programs], values)

    def filled(
        self, results: list[Any], owners: list[int], entries: list[str], values: list[Any]
    ) -> list[Any]:
        """`results`, with each of `values` as that entry of its owner, or as its error."""
        for owner, entry, value in zip(owners, entries, values):
            if not isinstance(sample := results[owner], Sample):
                continue
            if isinstance(value, Exception):
                results[owner] = failure(value, sample, self.name).at(field=self._key)
            else:
                sample[entry] = value
        return results

    def close(self) -> None:
        if self.shortcut is not None:
            self.shortcut.close()
        super().close()


class Transfer(Step):
    """Moves every array of numbers to the GPU, or every one that is there to the host."""

    def __init__(self, device: str, to_gpu: bool) -> None:
        self.name = "copy to the GPU" if to_gpu else "copy to the host"
        self.place = device
        self._backend = CudaBackend(device)
        self._moves: Callable[[Any], bool] = is_host_numbers if to_gpu else is_on_gpu
        self._move = self._backend.upload if to_gpu else self._backend.download

    def run(self, outcomes: list[Any], context: ChunkContext) -> list[Any]:
        results = [each.copy() if isinstance(each, Sample) else each for each in outcomes]
        records = [each for each in results if isinstance(each, Sample)]
        places = [
            (record, name) for record in records for name, value in record.items() if self._moves(value)
        ]
        if places:
            for (record, name), moved in zip(places, self._move([record[name] for record, name in places])):
                record[name] = moved
        return results

    def close(self) -> None:
        self._backend.close()


def with_transfers(steps: Sequence[Step], device: str, ending: Ending, on_gpu: bool = False) -> list[Step]:
    """`steps` and the copies that they need. `on_gpu` says whether there are arrays on it at the start."""
    placed: list[Step] = []
    made: set[str] = set()
    for step in steps:
        if isinstance(step, GpuStep):
            operators = [stage.transformation for stage in step.stages if stage.transformation.has_kernel]
            if operators and operators[0].key not in made and (made or not on_gpu):
                step.uploads = operators[0].key
            made.update(operator.target for operator in operators)
            on_gpu = on_gpu or bool(operators)
        elif on_gpu and not only_names(step):
            placed.append(Transfer(device, to_gpu=False))
            on_gpu, made = False, set()
        elif isinstance(rename := getattr(step, "transformation", None), Rename) and made & set(rename.src):
            made.add(rename.dest)
        placed.append(step)
    if ending == "host" and on_gpu:
        placed.append(Transfer(device, to_gpu=False))
    elif ending == "gpu":
        placed.append(Transfer(device, to_gpu=True))
    elif ending == "rows":
        last = next((step for step in reversed(placed) if not only_names(step, may_copy=False)), None)
        if isinstance(last, GpuStep):
            last.makes_rows = True
    return placed


def only_names(step: Step, may_copy: bool = True) -> bool:
    """Whether it never looks at a value."""
    transformation = step.transformation if isinstance(step, TransformStep) else None
    if type(transformation) is SampleSelections:
        return all(
            type(each) in (ByKey, ByPrefix, BySuffix, BySubstring) for each in transformation.selections
        )
    return type(transformation) is ID or (
        type(transformation) is Rename and (may_copy or not transformation.keep)
    )
