"""Helper processes that do the host's part of a GPU step.

Loading, drawing parameters and scheduling take some 100 µs of Python for each image. Under one GIL that feeds
a fraction of what a GPU can decode, and starves the training loop too. So a worker thread hands its
records to a helper, which leaves a schedule and its uploads in pinned memory that the two share. The result
is the same as the worker's own, and the worker does the job itself whenever no helper can.
"""

import os
import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from tfdata.core.columns import Column
from tfdata.core.errors import TFDataError
from tfdata.core.notes import note, note_all
from tfdata.core.samples import Samples
from tfdata.core.step import Line, Step, StepContext, run_steps
from tfdata.core.table import Table
from tfdata.core.waiting import Latch, start_thread
from tfdata.formats.loading import LoadStep
from tfdata.kernels.cuda.backend import Results, arrays_of, stacked
from tfdata.kernels.cuda.card import Card
from tfdata.kernels.cuda.schedule import TABLES, UPLOADS, Bytes
from tfdata.operators.base import Decoder
from tfdata.runtime.cuda.preparer import Answer, Preparer, Request
from tfdata.runtime.cuda.shared_memory import SharedMemory
from tfdata.runtime.cuda.steps import GpuStep
from tfdata.runtime.processes import ProcessPool, pickled

LEAST_WORKERS = 3
LEAST_RECORDS = 2048
"""A run starts helpers, one for each worker, once it has seen this many records."""
IDLE_SECONDS = 60.0
"""They wait this long for the next epoch."""

_FAILURES = (TFDataError, OSError, pickle.PicklingError, TypeError, AttributeError)


def with_helpers(steps: list[Step], workers: int) -> list[Step]:
    """Helpers get the first GPU step that decodes, and the library's own steps just before it."""
    for position, step in enumerate(steps if sys.platform == "linux" else ()):
        if isinstance(step, GpuStep) and any(
            isinstance(each.transformation, Decoder) for each in step.stages
        ):
            first = position
            while first and steps[first - 1].is_portable and steps[first - 1].place == "cpu":
                first -= 1
            return [*steps[:first], Helped(steps[first:position], step, workers), *steps[position + 1 :]]
    return steps


class Helped(Step):
    name = "helpers"

    def __init__(self, earlier: Sequence[Step], step: GpuStep, workers: int) -> None:
        self.inner = [*earlier, step]
        self._step = step
        self._loading = earlier[0] if earlier and isinstance(earlier[0], LoadStep) else None
        self._workers = workers
        self._run = os.urandom(16)
        self._records = 0
        self._works = workers >= LEAST_WORKERS

    @cached_property
    def _crew(self) -> "Crew":
        return Crew.of(self._step.backend.card, self)

    def lines(self) -> Iterator[Line]:
        yield from (line for step in self.inner for line in step.lines())
        when = f"with {LEAST_WORKERS} workers or more, after {LEAST_RECORDS:,} records"
        yield Line("cpu", f"  helper processes do the host's part of that, {when}")

    def run(self, table: Table, context: StepContext) -> Table:
        self._records += len(table)
        helper = self._crew.take() if self._works else None
        if helper is None and self._works and self._records >= LEAST_RECORDS:
            self._crew.grow(self._workers, lambda new: self._ask(new, table[:16], context))
        outcomes = None if helper is None else self._helped(helper, table, context)
        return run_steps(self.inner, table, context) if outcomes is None else table.with_items(outcomes)

    def _helped(self, helper: "Helper", table: Table, context: StepContext) -> Column | None:
        try:
            started, answer = time.perf_counter(), self._ask(helper, table, context)
            if answer is None:
                note("helper processes that failed, and left their work to the workers", not helper.is_sound)
                return None
            staging = helper.staging(answer.schedule.sizes[UPLOADS] + answer.schedule.sizes[TABLES])
            results = self._step.backend.execute(answer.schedule, staging)
        finally:
            self._crew.put(helper)
        outcomes, earlier_gaps = (
            self._completed(answer, results, table),
            {} if self._loading else table.gaps(),
        )
        if isinstance(outcomes, list):
            outcomes = [earlier_gaps.get(slot, outcome) for slot, outcome in enumerate(outcomes)]
        note_all(answer.notes)
        context.stats.merge(answer.stats)
        reached = (
            list(answer.stats.values())[-1].records_out if answer.stats else len(table) - len(earlier_gaps)
        )
        alive = len(table) - len(table.with_items(outcomes).gaps())
        context.stats.add(self._step.name, started + answer.stats.seconds, reached, alive)
        return outcomes

    def _completed(self, answer: Answer, results: Results, table: Table) -> Column:
        outcomes, step = answer.outcomes, self._step
        if isinstance(outcomes, Samples):
            if outcomes.origins is None and self._loading is not None:
                outcomes.origins = self._loading.loader.origins(table)
            is_regular = all(len(output.programs) == len(outcomes) for output, _ in results.outputs)
            if is_regular and step.makes_rows and not results.errors:
                for output, loan in results.outputs:
                    column = stacked(output, loan) if output.is_stacked else arrays_of(output, loan)
                    outcomes.entries[answer.entries[output.programs[0]]] = column
                return outcomes
        return step.filled(list(outcomes), answer.owners, answer.entries, results.values(step.makes_rows))

    def _ask(self, helper: "Helper", table: Table, context: StepContext) -> Answer | None:
        try:
            recipe = None if helper.run == self._run else pickled((os.getcwd(), self.inner))
            items = helper.memory.dump(table.rows())
            places = table.files, table.records, table.offset
            shares = self._step.backend.cpu_fraction
            return helper.ask(Request(self._run, recipe, items, *places, context.seed, context.epoch, shares))
        except _FAILURES:
            self._works = False
            return None

    def close(self) -> None:
        self._works = False
        if "_crew" in vars(self):
            self._crew.leave(self)
        super().close()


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
        self._left_again = Latch()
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
            start_thread("tfdata-helper", partial(self._start, warm_up))

    def _start(self, warm_up: Callable[[Helper], object]) -> None:
        # One that cannot start still counts, so that it is not tried again for each chunk.
        with suppress(OSError):
            warm_up(helper := Helper(self._card))
            self.put(helper)

    def leave(self, user: object) -> None:
        with self._lock:
            self._users.discard(id(user))
            self._left_again.set()
            self._left_again = Latch()
            if self._count:
                start_thread("tfdata-idle", partial(self._dismiss_later, self._left_again))

    def _dismiss_later(self, left_again: Latch) -> None:
        if not left_again.wait(IDLE_SECONDS):
            self.dismiss_if_unused()

    def dismiss_if_unused(self) -> None:
        while not self._users and (helper := self.take()) is not None:
            self._dismiss(helper)

    def _dismiss(self, helper: Helper) -> None:
        with self._lock:
            self._count -= 1
        helper.close()
