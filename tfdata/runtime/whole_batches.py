"""Operators that work on a whole batch, and write it into memory that an earlier batch has left."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from tfdata.core.columns import Row
from tfdata.core.sample import Sample
from tfdata.core.step import Step, StepContext, run_steps
from tfdata.core.table import Outcome, Table
from tfdata.runtime.buffers import BatchBuffers, BufferPool, ChunkRows

MOST_THREADS = 3
"""Each holds two batches or more."""
_SPARE_BATCHES = 4 * MOST_THREADS


class WholeBatches(Step):
    name = "batch"
    is_fatal = True
    remark = "on each whole batch"

    def __init__(self, steps: Sequence[Step]) -> None:
        self.inner = steps

    @cached_property
    def _pool(self) -> BufferPool:
        return BufferPool(_SPARE_BATCHES)

    def run(self, table: Table, context: StepContext) -> Table:
        return table.with_items([self._transformed(batch, context) for batch in table.rows()])

    def _transformed(self, batch: Outcome, context: StepContext) -> Outcome:
        if batch is None or isinstance(batch, Exception):
            return batch
        memory = ChunkRows(BatchBuffers(1, self._pool), 0, 1)
        (result,) = run_steps(self.inner, Table.of([batch]), replace(context, batch=memory)).rows()
        if isinstance(result, Sample):
            result.update({name: value.value() for name, value in result.items() if type(value) is Row})
        return result
