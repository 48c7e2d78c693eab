"""`unbatch`: the rows of each batch, without its padding."""

from dataclasses import dataclass, replace

import numpy as np

from tfdata.core.batches import PADDING
from tfdata.core.columns import Column, joined
from tfdata.core.errors import UsageError, listed
from tfdata.core.identity import Setting, tagged
from tfdata.core.sample import Sample
from tfdata.core.step import Step, StepContext, apply_to_each
from tfdata.core.table import Outcome, Table
from tfdata.plan.growing import with_step
from tfdata.plan.node import Node, Planning, Stage
from tfdata.plan.stages.batch import Batched
from tfdata.runtime.splitting import split_batch


@tagged("Unbatch")
@dataclass(frozen=True)
class Unbatch(Stage):
    makes_entries = False

    def settings(self) -> dict[str, Setting]:
        return {}

    def onto(self, node: Node, planning: Planning) -> Node:
        return with_step(_undone(node), _UnbatchStep())


def _undone(node: Node) -> Node:
    if isinstance(node, Batched):
        return replace(node, is_undone=True)
    return node.with_inputs(_undone) if node.collate is not None else node


class _UnbatchStep(Step):
    name = "unbatch"
    expands = undoes_batches = is_fatal = is_light = is_portable = takes_columns = True

    def run(self, table: Table, context: StepContext) -> Table:
        outcomes = apply_to_each(_rows, table.rows(), self.name)
        columns = [each if hasattr(each, "__len__") else [each] for each in outcomes]
        return table.expanded(joined(columns), list(map(len, columns)))


def _rows(batch: Outcome) -> Column | None:
    if not isinstance(batch, Sample):
        raise UsageError(f"unbatch takes batches, not {type(batch).__name__}s")
    rows, padding, others = split_batch(batch)
    if others and not len(rows):
        raise UsageError(f"unbatch takes batches, but {listed(others)} have no rows; is a batch() missing?")
    if others:
        raise UsageError(f"the batch has {len(rows):,} rows, and {listed(others)} must have a value for each")
    marks = rows.entries.pop(PADDING, None)
    kept = np.arange(len(rows) - padding) if marks is None else np.flatnonzero(~np.asarray(marks, bool))
    return None if not len(kept) else rows if len(kept) == len(rows) else rows.take(kept)
