"""What runs in a helper process: from a chunk's items to a schedule for the GPU."""

import ctypes
import gc
import os
from collections import Counter
from typing import NamedTuple

import numpy as np

from tfdata.core.borrowed import Borrowed, address_of
from tfdata.core.columns import Column, Offset, Ordinals
from tfdata.core.errors import as_error
from tfdata.core.notes import collecting_notes
from tfdata.core.samples import Samples
from tfdata.core.stats import Stats
from tfdata.core.step import StepContext, run_steps
from tfdata.core.table import Outcome, Table
from tfdata.formats.loading import LoadStep
from tfdata.kernels.cuda.schedule import Bytes, Schedule
from tfdata.kernels.cuda.scheduler import Staged, make_schedule
from tfdata.operators.base import Decoder
from tfdata.runtime.cuda.shared_memory import Shared, SharedMemory
from tfdata.runtime.processes import unpickled

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_NICENESS = 10
_OBJECTS_PER_COLLECTION = 50_000
"""More than a chunk has at once, so that the garbage collector seldom looks at any."""


class Request(NamedTuple):
    run: object
    steps: bytes | None
    """With the working folder, unless the helper's last request was of the same run."""
    items: Shared
    files: Ordinals
    records: Ordinals
    offset: Offset
    seed: int
    epoch: int
    cpu_fraction: float


class Answer(NamedTuple):
    outcomes: Column
    """They lack what the schedule computes. As `Samples`, they lack origins that the parent knows."""
    owners: list[int]
    entries: list[str]
    """For each program, which outcome and entry it is for."""
    schedule: Schedule
    stats: Stats
    notes: Counter[str]


def known_origins(table: Table, loading: LoadStep | None) -> Column | None:
    if loading is not None:
        return loading.loader.origins(table)
    return table.items.origins if type(table.items) is Samples else None


class Preparer:
    """The shared memory comes with the items in it. The schedule's uploads and tables go after them."""

    def __init__(self, memory: str) -> None:
        self._memory = SharedMemory(memory)
        # The threads that feed the GPU and the training loop must never wait for a core.
        os.nice(_NICENESS)
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        # Else glibc returns each batch's memory to the system, and touching it anew costs more than parsing.
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_TRIM_THRESHOLD, 1 << 30)
            mallopt(_MMAP_THRESHOLD, 1 << 24)

    def __call__(self, request: Request) -> Answer | None:
        """`None` if a record does not load: the parent knows more of its file, and may have more rights."""
        if request.steps is not None:
            folder, (*self._earlier, self._step) = unpickled(request.steps)
            first = self._earlier[0] if self._earlier else None
            self._loading = first if isinstance(first, LoadStep) else None
            os.chdir(folder)
        context, notes = StepContext(request.seed, request.epoch), Counter[str]()
        memory = self._reserve(request.items.bounds[-1]).data.toreadonly()
        with collecting_notes(notes):
            table = Table(request.items.load(memory), request.files, request.records, request.offset)
            origins, loads = known_origins(table, self._loading), int(self._loading is not None)
            loaded = run_steps(self._earlier[:loads], table, context)
            if loads and loaded.gaps():
                return None
            table = run_steps(self._earlier[loads:], loaded, context)
            staged = Staged(len(memory), self._lend_files(table.items, memory))
            outcomes, programs, owners = self._step.lower(table.rows(), context)
            schedule = make_schedule(programs, request.cpu_fraction, self._reserve, staged)
        for program, owner in zip(programs, owners):
            outcomes[owner][program.entry] = None
        schedule.errors.update({program: as_error(error) for program, error in schedule.errors.items()})
        entries = [program.entry for program in programs]
        return Answer(_compact(outcomes, origins), owners, entries, schedule, context.stats, notes)

    def _lend_files(self, items: Column | None, memory: memoryview) -> dict[int, int]:
        """Make views of the files to decode, so that each is uploaded where it lies. Gives their offsets."""
        operators = (stage.transformation for stage in self._step.stages)
        first = next(operator for operator in operators if operator.has_kernel)
        if type(items) is not Samples or not isinstance(first, Decoder):
            return {}
        if type(files := items.entries.get(first.key)) is not Borrowed:
            return {}
        starts = (files.addresses - address_of(memory)).tolist()
        views = [memory[start : start + length] for start, length in zip(starts, files.lengths.tolist())]
        items.entries[first.key] = views
        return dict(zip(map(id, views), starts))

    def _reserve(self, size: int) -> Bytes:
        return np.frombuffer(self._memory.view(size), np.uint8, size)


def _compact(outcomes: list[Outcome], origins: Column | None) -> Column:
    """At a GPU's pace, an object for each record sets off a full garbage collection every second."""
    if (samples := Samples.of(outcomes)) is None:
        return outcomes
    infos = samples.infos()
    samples.info = infos[0] if all(info == infos[0] for info in infos) else infos
    if origins is not None and samples.origins == list(origins):
        samples.origins = None
    return samples
