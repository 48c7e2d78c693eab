"""Running plans on a GPU, and moving arrays to and from it."""

import math
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import UsageError
from tfdata.kernels.cuda.card import Card, Task, find_card
from tfdata.kernels.cuda.decode import Decoders
from tfdata.kernels.cuda.plan import (
    EVEN_SCRATCH,
    ODD_SCRATCH,
    OFFSET_BITS,
    TABLES,
    UPLOADS,
    Decoding,
    Output,
    Plan,
    aligned,
    make_plan,
)
from tfdata.kernels.program import Program
from tfdata.stream.parallel import usable_cores
from tfdata.stream.rows import Row
from tfdata.transform.steps import BatchRows

CPU_FRACTION_VARIABLE = "TFDATA_CPU_DECODE_FRACTION"
DEFAULT_CPU_FRACTION = 0.125
_PLANS_AT_ONCE = 6
"""Enough to overlap staging, decoding and kernels. Each holds its own scratch memory."""


class CudaBackend:
    """It needs no GPU until it is given work."""

    whole_batches = True

    def __init__(self, device: str) -> None:
        self.place = device
        self._cpu_fraction = _cpu_fraction()
        self._turns = threading.Semaphore(_PLANS_AT_ONCE)
        self._decoding_threads = ThreadPoolExecutor(usable_cores(), "tfdata-decode")

    @cached_property
    def _card(self) -> Card:
        card = find_card(self.place)
        card.join(self)
        return card

    def run(self, programs: Sequence[Program], batch: BatchRows | None) -> list[Any]:
        return self.execute(make_plan(programs), [program.source for program in programs], batch is not None)

    def execute(self, plan: Plan, sources: Sequence[Any], as_rows: bool) -> list[Any]:
        """Each program's result or error. Of `sources`, only the files that are to be decoded matter."""
        if not sources:
            return []
        card, errors = self._card, {}
        with self._turns, card.task() as task:
            bases = [0] * len(plan.sizes)
            for region in (TABLES, UPLOADS, EVEN_SCRATCH, ODD_SCRATCH):
                bases[region] = task.scratch(plan.sizes[region])
            held, loans = [], []
            for array, region in plan.residents:
                contiguous, bases[region] = card.runtime.resident(array)
                held.append(contiguous)
            for output in plan.outputs:
                bases[output.region], loan = task.result(plan.sizes[output.region])
                loans.append(loan)
            if plan.decodings:
                decoders = Decoders(task, self._decoding_threads, sources, bases)
                errors = decoders.decode(list(map(Decoding._make, plan.decodings)), self._cpu_fraction)
            _start_kernels(plan, bases, task)
        results: list[Any] = [None] * len(sources)
        for output, loan in zip(plan.outputs, loans):
            for program, value in zip(output.programs, _values(output, loan, as_rows)):
                results[program] = errors.get(program, value)
        return results

    def joined(self, pieces: Sequence[Any]) -> Any:
        """`numpy.concatenate` of arrays that are on the GPU and have one dtype."""
        with self._card.task() as task:
            held = [self._card.runtime.resident(piece) for piece in pieces]
            *offsets, size = accumulate((piece.nbytes for piece in pieces), initial=0)
            target, loan = task.result(size)
            for (piece, address), offset in zip(held, offsets):
                task.stream.copy(target + offset, address, piece.nbytes)
        return loan.array(0, (sum(map(len, pieces)), *pieces[0].shape[1:]), pieces[0].dtype)

    def upload(self, arrays: Sequence[NDArray[Any]]) -> list[Any]:
        if not arrays:
            return []
        results = []
        with self._card.task() as task:
            for array in arrays:
                dtype = array.dtype.newbyteorder("=")
                (address, staging), (target, loan) = task.pinned(array.nbytes), task.result(array.nbytes)
                np.ndarray(array.shape, dtype, staging)[...] = array
                task.stream.copy(target, address, array.nbytes)
                results.append(loan.array(0, array.shape, dtype))
        return results

    def download(self, arrays: Sequence[Any]) -> list[NDArray[Any]]:
        *offsets, size = accumulate((aligned(array.nbytes) for array in arrays), initial=0)
        with self._turns, self._card.task() as task:
            held = [self._card.runtime.resident(array) for array in arrays]
            target, staging = task.pinned(size)
            for (array, address), offset in zip(held, offsets):
                task.stream.copy(target + offset, address, array.nbytes)
            task.stream.finish()
            return [
                np.ndarray(each.shape, each.dtype, staging, at).copy() for each, at in zip(arrays, offsets)
            ]

    def close(self) -> None:
        self._decoding_threads.shutdown(wait=False)
        if "_card" in vars(self):
            self._card.leave(self)


def _start_kernels(plan: Plan, bases: list[int], task: Task) -> None:
    if plan.uploads:
        from tfdata.stream.gathering import gather

        address, staging = task.pinned(plan.sizes[UPLOADS])
        arrays = [np.ascontiguousarray(array).reshape(-1) for array, _ in plan.uploads]
        gather(arrays, np.array([offset for _, offset in plan.uploads], np.int64), staging)
        task.stream.copy(bases[UPLOADS], address, len(staging))
    address, staging = task.pinned(len(plan.tables))
    staging.data[:] = plan.tables
    words = staging.view(np.int64)
    regions, offsets = np.divmod(words[plan.address_words], 1 << OFFSET_BITS)
    words[plan.address_words] = np.array(bases)[regions] + offsets
    task.stream.copy(bases[TABLES], address, len(staging))
    for launch in plan.launches:
        task.stream.launch(launch, bases[TABLES])


def _values(output: Output, loan: Any, as_rows: bool) -> list[Any]:
    count, forms = len(output.programs), output.forms
    if output.is_stacked and as_rows:
        rows = loan.array(0, (count, *forms[0][0]), forms[0][1])
        return [Row(rows, index) for index in range(count)]
    forms = forms * count if output.is_stacked else forms
    return [loan.array(offset, *form) for offset, form in zip(output.offsets, forms)]


def _cpu_fraction() -> float:
    text = os.environ.get(CPU_FRACTION_VARIABLE) or str(DEFAULT_CPU_FRACTION)
    try:
        fraction = float(text)
    except ValueError:
        fraction = math.nan
    if not 0 <= fraction <= 1:
        raise UsageError(f"{CPU_FRACTION_VARIABLE} must be a number from 0 to 1, not {text!r}")
    return fraction
