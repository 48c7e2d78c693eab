"""What runs in a helper process: from a chunk's items to a schedule for the GPU."""

import ctypes
import os
from collections import Counter
from typing import NamedTuple

import numpy as np

from tfdata.core.columns import Column, Ordinals
from tfdata.core.errors import as_error
from tfdata.core.notes import collecting_notes
from tfdata.core.samples import Samples
from tfdata.core.stats import Stats
from tfdata.core.step import StepContext, run_steps
from tfdata.core.table import Outcome, Table
from tfdata.formats.loading import LoadStep
from tfdata.formats.tfrecord.parsing import ParseStep
from tfdata.formats.tfrecord.spans import Spans
from tfdata.kernels.cuda.schedule import Bytes, Schedule
from tfdata.kernels.cuda.scheduler import make_schedule
from tfdata.operators.base import Decoder
from tfdata.runtime.cuda.shared_memory import Pickled, SharedMemory
from tfdata.runtime.processes import unpickled

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_NICENESS = 10


class Request(NamedTuple):
    run: object
    recipe: bytes | None
    """The steps, unless the helper's last request was of the same run."""
    items: Pickled
    files: Ordinals
    records: Ordinals
    offset: int
    seed: int
    epoch: int
    cpu_fraction: float


class Answer(NamedTuple):
    outcomes: Column
    """They lack what the schedule computes. As `Samples`, they lack origins that loading gave them."""
    owners: list[int]
    entries: list[str]
    """For each program, which outcome and entry it is for."""
    schedule: Schedule
    stats: Stats
    notes: Counter[str]


class Preparer:
    """The shared memory comes with the items in it. The schedule's uploads and tables go after them."""

    def __init__(self, memory: str) -> None:
        self._memory = SharedMemory(memory)
        # The threads that feed the engines and the training loop must never wait for a core.
        os.nice(_NICENESS)
        # Else glibc returns each batch's memory to the system, and touching it anew costs more than parsing.
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_TRIM_THRESHOLD, 1 << 30)
            mallopt(_MMAP_THRESHOLD, 1 << 24)

    def __call__(self, request: Request) -> Answer | None:
        """`None` if a record does not load: the parent knows more of its file, and may have more rights."""
        if request.recipe is not None:
            folder, (*self._earlier, self._step) = unpickled(request.recipe)
            first, operator = self._earlier[0] if self._earlier else None, self._step.stages[0].transformation
            if isinstance(first, ParseStep) and len(self._earlier) == 1 and isinstance(operator, Decoder):
                first.lent = operator.key  # Each encoded file is uploaded from where it lies.
            self._loading = first if isinstance(first, LoadStep) else None
            os.chdir(folder)
        context, notes = StepContext(request.seed, request.epoch), Counter[str]()
        staged = self._reserve(request.items.bounds[-1])
        with collecting_notes(notes):
            table = self._table(request, staged.data.toreadonly())
            loads = int(self._loading is not None)
            loaded = run_steps(self._earlier[:loads], table, context)
            if loads and loaded.gaps():
                return None
            outcomes = run_steps(self._earlier[loads:], loaded, context).rows()
            outcomes, programs, owners = self._step.lower(outcomes, context)
            schedule = make_schedule(programs, request.cpu_fraction, self._reserve, staged)
        for program, owner in zip(programs, owners):
            outcomes[owner][program.entry] = None
        schedule.errors.update({program: as_error(error) for program, error in schedule.errors.items()})
        entries = [program.entry for program in programs]
        return Answer(self._compact(outcomes, table), owners, entries, schedule, context.stats, notes)

    def _table(self, request: Request, memory: memoryview) -> Table:
        bounds = request.items.bounds
        is_framed = isinstance(self._loading, ParseStep) and bounds[1] == 0
        items = Spans(memory, np.array(bounds[1:])) if is_framed else request.items.load(memory)
        return Table(items, request.files, request.records, request.offset)

    def _compact(self, outcomes: list[Outcome], table: Table) -> Column:
        """At a GPU's pace, an object for each record sets off a full garbage collection every second."""
        if (samples := Samples.of(outcomes)) is None:
            return outcomes
        infos = samples.infos()
        samples.info = infos[0] if all(info == infos[0] for info in infos) else infos
        if self._loading is not None and samples.origins == list(self._loading.loader.origins(table)):
            samples.origins = None
        return samples

    def _reserve(self, size: int) -> Bytes:
        return np.frombuffer(self._memory.view(size), np.uint8, size)
