"""The step that has helper processes do the host's part of a GPU step.

Drawing parameters and scheduling take some 80 µs of Python for each image. Under one GIL that feeds a
fraction of what a GPU can decode, and starves the training loop too. So a worker thread hands its records to
a helper, which leaves a schedule and its uploads in pinned memory that the two share. The result is the same
as the worker's own, and the worker does the job itself whenever no helper can.
"""

import os
import pickle
import sys
import time
from collections.abc import Iterator, Sequence
from functools import cached_property

from tfdata.core.columns import Column
from tfdata.core.errors import TFDataError
from tfdata.core.notes import note, note_all
from tfdata.core.samples import Samples
from tfdata.core.step import Line, Step, StepContext, run_steps
from tfdata.core.table import Table, WithGaps
from tfdata.formats.loading import LoadStep
from tfdata.formats.tfrecord.parsing import ParseStep
from tfdata.kernels.cuda.backend import Results, arrays_of, stacked
from tfdata.kernels.cuda.schedule import TABLES, UPLOADS
from tfdata.kernels.cuda.turns import Turns
from tfdata.operators.base import Decoder
from tfdata.runtime.cuda.crew import Crew, Helper
from tfdata.runtime.cuda.preparer import Answer, Request, known_origins
from tfdata.runtime.cuda.steps import GpuStep
from tfdata.runtime.processes import pickled

LEAST_WORKERS = 3
LEAST_RECORDS = 2048
"""A run starts helpers, one for each worker, once it has seen this many records."""

_FAILURES = (TFDataError, OSError, pickle.PicklingError, TypeError, AttributeError)


def with_helpers(steps: list[Step], workers: int) -> list[Step]:
    """Helpers get the first GPU step that decodes, and the library's own steps just before it."""
    for position, step in enumerate(steps if sys.platform == "linux" else ()):
        if isinstance(step, GpuStep) and any(
            isinstance(each.transformation, Decoder) for each in step.stages
        ):
            first = position
            while first and _is_for_helpers(steps[first - 1]):
                first -= 1
            return [*steps[:first], Helped(steps[first:position], step, workers), *steps[position + 1 :]]
    return steps


def _is_for_helpers(step: Step) -> bool:
    # The column parser needs no GIL, and its compiled code would double a helper's start and memory.
    return step.is_portable and step.place == "cpu" and not step.expands and not isinstance(step, ParseStep)


class Helped(Step):
    name = "helpers"

    def __init__(self, earlier: Sequence[Step], step: GpuStep, workers: int) -> None:
        self.inner = [*earlier, step]
        self._step = step
        self._loading = earlier[0] if earlier and isinstance(earlier[0], LoadStep) else None
        self._workers = workers
        self._run = os.urandom(16)
        self._records = 0
        self._meanwhile = Turns([None])
        self._works = workers >= LEAST_WORKERS

    @cached_property
    def _crew(self) -> Crew:
        return Crew.of(self._step.backend.card, self)

    @cached_property
    def _pickled_steps(self) -> bytes:
        return pickled((os.getcwd(), self.inner))

    def lines(self) -> Iterator[Line]:
        yield from (line for step in self.inner for line in step.lines())
        when = f"with {LEAST_WORKERS} workers or more, after {LEAST_RECORDS:,} records"
        yield Line("cpu", f"  helper processes do the host's part of that, {when}")

    def is_cold(self) -> bool:
        return self._works and self._crew.is_empty

    def run(self, table: Table, context: StepContext) -> Table:
        self._records += len(table)
        if not self._works:
            return run_steps(self.inner, table, context)
        records = table if self._loading else _as_columns(table.kept()[0])
        if not len(records):
            return run_steps(self.inner, table, context)
        helper = self._crew.take()
        if helper is None and self._records >= LEAST_RECORDS:
            self._crew.grow(self._workers, lambda new: self._ask(new, records[:1], context))
        if helper is None and self._crew.is_growing:
            # Side by side they would be no quicker, and would keep the helpers from starting.
            with self._meanwhile.turn():
                if (helper := self._crew.take()) is None and self._crew.is_growing:
                    return run_steps(self.inner, table, context)
        outcomes = None if helper is None else self._helped(helper, records, context)
        if outcomes is None:
            return run_steps(self.inner, table, context)
        if len(records) == len(table):
            return table.with_items(outcomes)
        with_gaps = WithGaps(outcomes, table.gaps())
        return table.with_items(with_gaps if type(outcomes) is Samples else list(with_gaps))

    def _helped(self, helper: Helper, table: Table, context: StepContext) -> Column | None:
        try:
            started, answer = time.perf_counter(), self._ask(helper, table, context)
            if answer is None:
                note("helper processes that failed, and left their work to the workers", not helper.is_sound)
                return None
            staging = helper.staging(answer.schedule.sizes[UPLOADS] + answer.schedule.sizes[TABLES])
            results = self._step.backend.execute(answer.schedule, staging)
        finally:
            self._crew.put(helper)
        outcomes = self._completed(answer, results, table)
        note_all(answer.notes)
        context.stats.merge(answer.stats)
        reached = list(answer.stats.values())[-1].records_out if answer.stats else len(table)
        alive = len(table) - len(table.with_items(outcomes).gaps())
        context.stats.add(self._step.name, started + answer.stats.seconds, reached, alive)
        return outcomes

    def _completed(self, answer: Answer, results: Results, table: Table) -> Column:
        outcomes, step = answer.outcomes, self._step
        if isinstance(outcomes, Samples):
            if outcomes.origins is None:
                outcomes.origins = known_origins(table, self._loading)
            is_regular = all(len(output.programs) == len(outcomes) for output, _ in results.outputs)
            if is_regular and step.makes_rows and not results.errors:
                for output, loan in results.outputs:
                    column = stacked(output, loan) if output.is_stacked else arrays_of(output, loan)
                    outcomes.entries[answer.entries[output.programs[0]]] = column
                return outcomes
        return step.filled(list(outcomes), answer.owners, answer.entries, results.values(step.makes_rows))

    def _ask(self, helper: Helper, table: Table, context: StepContext) -> Answer | None:
        assert table.items is not None
        try:
            steps = None if helper.run == self._run else self._pickled_steps
            items, places = helper.memory.dump(table.items), (table.files, table.records, table.offset)
            settings = context.seed, context.epoch, self._step.backend.cpu_fraction
            return helper.ask(Request(self._run, steps, items, *places, *settings))
        except _FAILURES:
            self._works = False
            return None

    def close(self) -> None:
        self._works = False
        if "_crew" in vars(self):
            self._crew.users.leave(self)
        super().close()


def _as_columns(table: Table) -> Table:
    """So that the files among its entries go to shared memory as they are, and not through a pickle."""
    samples = Samples.of(table.items) if type(table.items) is list else None
    return table if samples is None else table.with_items(samples)
