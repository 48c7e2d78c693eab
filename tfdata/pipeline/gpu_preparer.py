"""What runs in a helper process: from a chunk's items to a plan for the GPU."""

import ctypes
import os
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfdata.core.errors import as_error
from tfdata.core.notes import collecting_notes
from tfdata.core.stats import Stats
from tfdata.formats.source import Block, Loader, Ordinals
from tfdata.formats.tfrecord.column_parser import can_parse_columns
from tfdata.formats.tfrecord.framing import Spans
from tfdata.formats.tfrecord.reader import RecordLoader
from tfdata.kernels.cuda.jpeg import Shares
from tfdata.kernels.cuda.plan import Bytes, Plan
from tfdata.kernels.cuda.planner import make_plan
from tfdata.operators.base import Decoder
from tfdata.pipeline.gpu import GpuStep
from tfdata.pipeline.gpu_batches import SampleColumns
from tfdata.runtime.cuda.shared_memory import Pickled, SharedMemory
from tfdata.runtime.processes import unpickled
from tfdata.stream.block_samples import BlockSamplesStep
from tfdata.stream.chunks import count_gone
from tfdata.transform.steps import ChunkContext, RecordStep, Step

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_NICENESS = 10


class Request(NamedTuple):
    run: object
    recipe: bytes | None
    """The steps and the loader, unless the helper's last request was of the same run."""
    items: Pickled
    files: Ordinals
    records: Ordinals
    context: ChunkContext
    shares: Shares


class Answer(NamedTuple):
    outcomes: Sequence[Any]
    """They lack the values that the plan computes."""
    owners: list[int]
    entries: list[str]
    """For each program, which outcome and entry it is for."""
    plan: Plan
    stats: Stats
    notes: Counter[str]


class Preparer:
    """The shared memory comes with the items in it. The plan's uploads and tables go after them."""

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
            folder, self._loader, self._earlier, stages, device = unpickled(request.recipe)
            self._step = GpuStep(stages, device)
            self._parser = _parser_for(self._loader, self._earlier, self._step)
            os.chdir(folder)
        stats, notes, staged = Stats(), Counter[str](), self._reserve(request.items.bounds[-1])
        with collecting_notes(notes):
            if (outcomes := self._samples(request, staged.data.toreadonly(), stats)) is None:
                return None
            outcomes, programs, owners = self._step.lower(outcomes, request.context)
            plan = make_plan(programs, request.shares, self._reserve, staged)
        for program, owner in zip(programs, owners):
            outcomes[owner][program.entry] = None
        plan.errors.update({program: as_error(error) for program, error in plan.errors.items()})
        entries = [program.entry for program in programs]
        return Answer(SampleColumns.of(outcomes) or outcomes, owners, entries, plan, stats, notes)

    def _samples(self, request: Request, memory: memoryview, stats: Stats) -> list[Any] | None:
        """The outcomes of the steps before the GPU's."""
        started, bounds, places = time.perf_counter(), request.items.bounds, (request.files, request.records)
        parser = self._parser if bounds[1] == 0 else None
        if parser is not None:
            block = Block(Spans(memory, np.array(bounds[1:])), *places)
            outcomes: list[Any] = parser.shortcut(block, self._loader, request.context, Stats())
        else:
            outcomes = self._loader(Block(request.items.load(memory), *places))
        if count_gone(outcomes):
            return None
        count = len(outcomes)
        started = stats.add("load", started, count, count)
        for step in self._earlier:
            if parser is None or step is not self._earlier[0]:
                outcomes = step.run(outcomes, request.context)
            before, count = count, len(outcomes) - count_gone(outcomes)
            started = stats.add(step.name, started, before, count)
        return outcomes

    def _reserve(self, size: int) -> Bytes:
        return np.frombuffer(self._memory.view(size), np.uint8, size)


def _parser_for(loader: Loader, earlier: Sequence[Step], step: GpuStep) -> BlockSamplesStep | None:
    """A stand-in for loading and `to_samples` that leaves each encoded file where it lies."""
    load, first = loader.load, earlier[0] if earlier else None
    if (
        not isinstance(load, RecordLoader)
        or load.record_type != "example"
        or not isinstance(first, RecordStep)
    ):
        return None
    fields = getattr(first.function, "fields", None)
    if fields is None or not can_parse_columns(fields):
        return None
    operator = step.stages[0].transformation
    lent = operator.key if len(earlier) == 1 and isinstance(operator, Decoder) else None
    return BlockSamplesStep(fields, load.checksums, lent)
