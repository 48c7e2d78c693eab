"""Helper processes that do the host's part of a GPU step.

Loading, drawing parameters and planning take some 100 µs of Python for each image. Under one GIL that feeds
a fraction of what a GPU can decode, and starves the training loop too. So a worker thread hands its
records to a helper, which leaves a plan and its uploads in pinned memory that the two share. The result is
the same as the worker's own, and the worker does the job itself whenever no helper can.
"""

import os
import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from tfdata.core.errors import TFDataError
from tfdata.core.notes import note, note_all
from tfdata.core.stats import Stats
from tfdata.formats.source import Block, Loader
from tfdata.kernels.cuda.backend import Results, arrays_of, stacked
from tfdata.kernels.cuda.card import Card
from tfdata.kernels.cuda.plan import TABLES, UPLOADS, Bytes
from tfdata.operators.base import Decoder
from tfdata.pipeline.gpu import GpuStep, only_names
from tfdata.pipeline.gpu_batches import Rows, SampleColumns
from tfdata.pipeline.gpu_preparer import Answer, Preparer, Request
from tfdata.runtime.cuda.shared_memory import SharedMemory
from tfdata.runtime.processes import ProcessPool, pickled
from tfdata.stream.chunks import count_gone
from tfdata.transform.steps import ChunkContext, RecordStep, Step

LEAST_WORKERS = 3
LEAST_RECORDS = 2048
"""A run starts helpers, one for each worker, once it has seen this many records."""
IDLE_SECONDS = 60.0
"""They wait this long for the next epoch."""

_FAILURES = (TFDataError, OSError, pickle.PicklingError, TypeError, AttributeError)


def add_helpers(steps: Sequence[Step], workers: int) -> None:
    """Give the first GPU step a shortcut, if it decodes and none of the user's code runs up to its end."""
    if workers < LEAST_WORKERS or sys.platform != "linux":
        return
    for position, step in enumerate(steps):
        if isinstance(step, GpuStep):
            operators = [stage.transformation for stage in step.stages]
            are_ours = all(type(operator).__module__.startswith("tfdata.") for operator in operators)
            if are_ours and any(isinstance(operator, Decoder) for operator in operators):
                step.shortcut = Shortcut(steps[:position], step, workers)
        if not only_names(step) and not (isinstance(step, RecordStep) and step.name == "to_samples"):
            return


class Shortcut:
    def __init__(self, earlier: Sequence[Step], step: GpuStep, workers: int) -> None:
        self._earlier = list(earlier)
        self._step = step
        self._workers = workers
        self._run = os.urandom(16)
        self._records = 0
        self._works = True

    @cached_property
    def _crew(self) -> "Crew":
        return Crew.of(self._step.backend.card, self)

    def __call__(self, block: Block, loader: Loader, context: ChunkContext, stats: Stats) -> Any:
        self._records += len(block)
        if not self._works or (helper := self._crew.take()) is None:
            if self._works and self._records >= LEAST_RECORDS:
                self._crew.grow(self._workers, lambda new: self._ask(new, block[:16], loader, context))
            return None
        try:
            started, answer = time.perf_counter(), self._ask(helper, block, loader, context)
            if answer is None:
                note("helper processes that failed, and left their work to the workers", not helper.is_sound)
                return None
            plan, step = answer.plan, self._step
            staging = helper.staging(plan.sizes[UPLOADS] + plan.sizes[TABLES])
            results = step.backend.execute(plan, staging)
        finally:
            self._crew.put(helper)
        outcomes = self._completed(answer, results)
        note_all(answer.notes)
        stats.merge(answer.stats)
        reached = list(answer.stats.values())[-1].records_out
        stats.add(step.name, started + answer.stats.seconds, reached, len(block) - count_gone(outcomes))
        return outcomes

    def _completed(self, answer: Answer, results: Results) -> Sequence[Any]:
        outcomes, step = answer.outcomes, self._step
        is_regular = all(len(output.programs) == len(outcomes) for output, _ in results.outputs)
        if isinstance(outcomes, SampleColumns) and is_regular and step.makes_rows and not results.errors:
            for output, loan in results.outputs:
                column = Rows(stacked(output, loan), 0, len(outcomes)) if output.is_stacked else None
                outcomes.columns[answer.entries[output.programs[0]]] = column or arrays_of(output, loan)
            return outcomes
        return step.filled(list(outcomes), answer.owners, answer.entries, results.values(step.makes_rows))

    def _ask(self, helper: "Helper", block: Block, loader: Loader, context: ChunkContext) -> Answer | None:
        assert block.items is not None
        step, recipe = self._step, None
        try:
            if helper.run != self._run:
                portable = Loader(loader.load, loader.names)
                recipe = pickled((os.getcwd(), portable, self._earlier, step.stages, step.place))
            items, places = helper.memory.dump(list(block.items)), (block.files, block.records)
            return helper.ask(Request(self._run, recipe, items, *places, context, step.backend.shares))
        except _FAILURES:
            self._works = False
            return None

    def close(self) -> None:
        self._works = False
        if "_crew" in vars(self):
            self._crew.leave(self)


class Helper:
    """A process, as its parent sees it."""

    def __init__(self, card: Card) -> None:
        self.memory = SharedMemory()
        self.run: object = None
        self.is_sound = True
        self._runtime = card.runtime
        self._pinned: Bytes | None = None
        self._process = ProcessPool(partial(Preparer, self.memory.path), 1)

    def ask(self, request: Request) -> Answer | None:
        self.is_sound = False
        answer: Answer | None = self._process(request)
        self.run, self.is_sound = request.run, True
        return answer

    def staging(self, size: int) -> Bytes:
        if self._pinned is None or self._pinned.size < size:
            self._unpin()
            memory = np.frombuffer(self.memory.view(size), np.uint8)
            with self._runtime.current():
                self._runtime.pin(memory.ctypes.data, memory.size)
            self._pinned = memory
        return self._pinned

    def _unpin(self) -> None:
        if self._pinned is not None:
            with self._runtime.current():
                self._runtime.unpin(self._pinned.ctypes.data)
            self._pinned = None

    def close(self) -> None:
        self._process.close()
        self._unpin()


class Crew:
    """The helpers of one card, which all its runs share."""

    all: ClassVar[dict[Card, "Crew"]] = {}

    def __init__(self, card: Card) -> None:
        self._card = card
        self._idle: deque[Helper] = deque()
        self._count = 0
        self._users: set[int] = set()
        self._timer: threading.Timer | None = None
        self._lock = threading.RLock()

    @classmethod
    def of(cls, card: Card, user: object) -> "Crew":
        crew = cls.all.setdefault(card, cls(card))
        crew._users.add(id(user))
        return crew

    def take(self) -> Helper | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def put(self, helper: Helper) -> None:
        if helper.is_sound:
            self._idle.append(helper)
        else:
            self._dismiss(helper)

    def grow(self, count: int, warm_up: Callable[[Helper], object]) -> None:
        """Start helpers until there are `count`. Each is idle once it has imported what `warm_up` needs."""
        with self._lock:
            missing, self._count = count - self._count, max(count, self._count)
        for _ in range(missing):
            threading.Thread(target=self._start, args=(warm_up,), name="tfdata-helper", daemon=True).start()

    def _start(self, warm_up: Callable[[Helper], object]) -> None:
        # One that cannot start still counts, so that it is not tried again for each chunk.
        with suppress(OSError):
            warm_up(helper := Helper(self._card))
            self.put(helper)

    def leave(self, user: object) -> None:
        with self._lock:
            self._users.discard(id(user))
            if self._timer is not None:
                self._timer.cancel()
            if self._count:
                self._timer = threading.Timer(IDLE_SECONDS, self.dismiss_if_unused)
                self._timer.daemon = True
                self._timer.start()

    def dismiss_if_unused(self) -> None:
        while not self._users and (helper := self.take()) is not None:
            self._dismiss(helper)

    def _dismiss(self, helper: Helper) -> None:
        with self._lock:
            self._count -= 1
        helper.close()
