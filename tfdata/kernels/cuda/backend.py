"""Running schedules on a GPU, and moving arrays to and from it."""

import math
import os
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate, count, cycle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Row
from tfdata.core.errors import UsageError
from tfdata.core.step import BatchRows
from tfdata.kernels.cuda.card import Card, Task, find_card
from tfdata.kernels.cuda.decode import decode_on_cpu
from tfdata.kernels.cuda.schedule import (
    EVEN_SCRATCH,
    INTERMEDIATES,
    JPEG_SCRATCH,
    ODD_SCRATCH,
    TABLES,
    UPLOADS,
    VERDICTS,
    Bytes,
    Output,
    Schedule,
    aligned,
    located,
)
from tfdata.kernels.cuda.scheduler import make_schedule
from tfdata.kernels.cuda.turns import Turns
from tfdata.kernels.program import Program

CPU_FRACTION_VARIABLE = "TFDATA_CPU_DECODE_FRACTION"
KERNEL_FRACTION_VARIABLE = "TFDATA_KERNEL_DECODE_FRACTION"
"""It is checked, and has no effect: the kernels get all that is not the CPU's."""
_PLANS_AT_ONCE = 4
"""Enough to overlap copies and kernels. Each holds its own scratch memory."""


class Results(NamedTuple):
    outputs: list[tuple[Output, Any]]
    """Each with the loan of its memory."""
    errors: dict[int, Exception]

    def values(self, as_rows: bool) -> list[Any]:
        """Each program's result or error. With `as_rows`, results of one shape are `Row`s of one array."""
        values: dict[int, Any] = {}
        for output, loan in self.outputs:
            if output.is_stacked and as_rows:
                values.update(zip(output.programs, map(partial(Row, stacked(output, loan)), count())))
            else:
                values.update(zip(output.programs, arrays_of(output, loan)))
        values.update(self.errors)
        return [values[program] for program in range(len(values))]


def stacked(output: Output, loan: Any) -> Any:
    ((shape, dtype),) = output.forms
    return loan.array(0, (len(output.programs), *shape), dtype)


def arrays_of(output: Output, loan: Any) -> list[Any]:
    return [loan.array(offset, *form) for offset, form in zip(output.offsets, cycle(output.forms))]


def is_host_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


class CudaBackend:
    """It needs no GPU until it is given work."""

    whole_batches = True

    def __init__(self, device: str) -> None:
        self.place = device
        self.cpu_fraction = _fraction(CPU_FRACTION_VARIABLE)
        _fraction(KERNEL_FRACTION_VARIABLE)
        self._turns = Turns(range(_PLANS_AT_ONCE))

    @cached_property
    def card(self) -> Card:
        card = find_card(self.place)
        card.users.join(self)
        return card

    def run(self, programs: Sequence[Program], batch: BatchRows | None) -> list[Any]:
        return self.compute(programs, as_rows=batch is not None)

    def compute(self, programs: Sequence[Program], as_rows: bool) -> list[Any]:
        with self.card.task() as task:
            staging = _Staging(task)
            schedule = make_schedule(programs, self.cpu_fraction, staging.reserve)
            return self.execute(schedule, staging.bytes).values(as_rows)

    def execute(self, schedule: Schedule, staging: Bytes) -> Results:
        if not schedule.outputs:
            return Results([], {})
        card, sizes = self.card, schedule.sizes
        with self._turns.turn(), card.task() as task:
            bases, held, loans = [0] * len(sizes), [], []
            bases[UPLOADS] = task.scratch(sizes[UPLOADS] + sizes[TABLES])
            bases[TABLES] = bases[UPLOADS] + sizes[UPLOADS]
            for region in (EVEN_SCRATCH, ODD_SCRATCH, JPEG_SCRATCH, INTERMEDIATES):
                bases[region] = task.scratch(sizes[region])
            # The kernel writes these straight to the host.
            bases[VERDICTS], verdicts = task.pinned(sizes[VERDICTS])
            for array, region in schedule.residents:
                contiguous, bases[region] = card.runtime.resident(array)
                held.append(contiguous)
            for output in schedule.outputs:
                bases[output.region], loan = task.result(sizes[output.region])
                loans.append(loan)
            tables = staging[sizes[UPLOADS] : sizes[UPLOADS] + sizes[TABLES]].view(np.int64)
            tables[schedule.address_words] = located(tables[schedule.address_words], bases)
            task.copy(bases[UPLOADS], staging.ctypes.data, sizes[UPLOADS] + sizes[TABLES])
            errors, launches = schedule.errors, [*schedule.decoding, *schedule.launches]
            card.runtime.load({launch.module for launch in launches})
            task.launch(launches, bases[TABLES])
            task.finish()
            if len(refused := schedule.jpegs[verdicts == 0]):
                # That is too rare to wait for. The later waves have overwritten the others' pixels by now.
                task.launch(schedule.decoding, bases[TABLES])
                errors = errors | decode_on_cpu(task, refused, staging, bases)
                task.launch(schedule.launches, bases[TABLES])
            card.decoded_images += len(schedule.jpegs) - len(refused)
        return Results(list(zip(schedule.outputs, loans)), errors)

    def joined(self, pieces: Sequence[Any]) -> Any:
        """`numpy.concatenate` of arrays that are on the GPU and have one dtype."""
        with self.card.task() as task:
            held = [self.card.runtime.resident(piece) for piece in pieces]
            *offsets, size = accumulate((piece.nbytes for piece in pieces), initial=0)
            target, loan = task.result(size)
            for (piece, address), offset in zip(held, offsets):
                task.copy(target + offset, address, piece.nbytes)
        return loan.array(0, (sum(map(len, pieces)), *pieces[0].shape[1:]), pieces[0].dtype)

    def upload(self, arrays: Sequence[NDArray[Any]]) -> list[Any]:
        if not arrays:
            return []
        results = []
        with self.card.task() as task:
            for array in arrays:
                dtype = array.dtype.newbyteorder("=")
                (address, staging), (target, loan) = task.pinned(array.nbytes), task.result(array.nbytes)
                np.ndarray(array.shape, dtype, staging)[...] = array
                task.copy(target, address, array.nbytes)
                results.append(loan.array(0, array.shape, dtype))
        return results

    def download(self, arrays: Sequence[Any]) -> list[NDArray[Any]]:
        *offsets, size = accumulate((aligned(array.nbytes) for array in arrays), initial=0)
        with self._turns.turn(), self.card.task() as task:
            held = [self.card.runtime.resident(array) for array in arrays]
            target, staging = task.pinned(size)
            for (array, address), offset in zip(held, offsets):
                task.copy(target + offset, address, array.nbytes)
            task.finish()
            return [
                np.ndarray(each.shape, each.dtype, staging, at).copy() for each, at in zip(arrays, offsets)
            ]

    def close(self) -> None:
        if "card" in vars(self):
            self.card.users.leave(self)


class _Staging:
    def __init__(self, task: Task) -> None:
        self._task = task

    def reserve(self, size: int) -> Bytes:
        self.bytes = self._task.pinned(size)[1]
        return self.bytes


def _fraction(variable: str) -> float:
    if not (text := os.environ.get(variable)):
        return 0.0
    try:
        fraction = float(text)
    except ValueError:
        fraction = math.nan
    if not 0 <= fraction <= 1:
        raise UsageError(f"{variable} must be a number from 0 to 1, not {text!r}")
    return fraction
