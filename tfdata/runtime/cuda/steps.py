"""The steps of a pipeline that runs on a GPU, and the transfers between them.

Operators leave their results on the GPU. Anything else that looks at a value gets NumPy arrays, as it would
with `device="cpu"`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tfdata.core.columns import is_on_gpu
from tfdata.core.sample import Sample
from tfdata.core.step import Line, NamesStep, Step, StepContext, leaves
from tfdata.core.table import Table
from tfdata.kernels.cuda.backend import CudaBackend, is_host_numbers
from tfdata.kernels.program import Program
from tfdata.operators.steps import OperatorStep
from tfdata.runtime.options import Ending
from tfdata.transform.stages import Named


class GpuStep(OperatorStep):
    uploads: str | None = None
    """The entry that it works on, if that comes from the host."""
    makes_rows = False

    def __init__(self, stages: Sequence[Named], device: str) -> None:
        self.backend = CudaBackend(device)
        super().__init__(stages, self.backend)

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuStep, (self.stages, self.place)

    def _compute(self, programs: Sequence[Program], context: StepContext) -> list[Any]:
        return self.backend.compute(programs, self.makes_rows)

    def lines(self) -> Iterator[Line]:
        if self.uploads is not None:
            yield Line(self.place, f"copy to the GPU: {self.uploads!r}")
        yield from super().lines()


class Transfer(Step):
    """Moves every array of numbers to the GPU, or every one that is there to the host."""

    def __init__(self, device: str, to_gpu: bool) -> None:
        self.name = "copy to the GPU" if to_gpu else "copy to the host"
        self.place = device
        self._backend = CudaBackend(device)
        self._moves: Callable[[Any], bool] = is_host_numbers if to_gpu else is_on_gpu
        self._move = self._backend.upload if to_gpu else self._backend.download

    def run(self, table: Table, context: StepContext) -> Table:
        results = [each.copy() if isinstance(each, Sample) else each for each in table.rows()]
        records = [each for each in results if isinstance(each, Sample)]
        places = [
            (record, name) for record in records for name, value in record.items() if self._moves(value)
        ]
        if places:
            for (record, name), moved in zip(places, self._move([record[name] for record, name in places])):
                record[name] = moved
        return table.with_items(results)

    def close(self) -> None:
        self._backend.close()


def with_transfers(steps: Sequence[Step], device: str, ending: Ending, on_gpu: bool = False) -> list[Step]:
    """`steps` and the copies that they need. `on_gpu` says whether there are arrays on it at the start."""
    placed: list[Step] = []
    made = Sample()
    for step in steps:
        inner = leaves([step])
        if on_gpu and any(each.reads_values and not isinstance(each, GpuStep) for each in inner):
            placed.append(Transfer(device, to_gpu=False))
            on_gpu, made = False, Sample()
        for each in inner:
            if isinstance(each, GpuStep):
                operators = [stage.transformation for stage in each.stages if stage.transformation.has_kernel]
                if operators and operators[0].key not in made and (made or not on_gpu):
                    each.uploads = operators[0].entry_to_upload
                made.update(dict.fromkeys(operator.target for operator in operators))
                on_gpu = on_gpu or bool(operators)
            elif isinstance(each, NamesStep) and each.edits_samples and made:
                made |= each.edit(made, StepContext())
        placed.append(step)
    if ending == "host" and on_gpu:
        placed.append(Transfer(device, to_gpu=False))
    elif ending == "gpu":
        placed.append(Transfer(device, to_gpu=True))
    elif ending == "rows":
        last = next((step for step in reversed(placed) if step.reads_values or _copies(step)), None)
        if isinstance(last, GpuStep):
            last.makes_rows = True
    return placed


def _copies(step: Step) -> bool:
    """Whether it gives one value two names, which must not become two views of one batch's memory."""
    if not isinstance(step, NamesStep) or not step.edits_samples:
        return False
    edited = (step.edit(Sample({name: name}), StepContext()) for name in step.mentions)
    return any(len(each) > 1 for each in edited)
