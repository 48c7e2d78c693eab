"""Operators after `batch`. They work on its rows, so that they do what they would have done before it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tfdata.core.batches import LENGTH_SUFFIX, BatchOrigins, origins_in
from tfdata.core.errors import TFDataError
from tfdata.core.sample import Sample, make_sample
from tfdata.core.samples import Samples
from tfdata.core.step import Step, StepContext, apply_to_each, run_steps
from tfdata.core.table import Outcome, Table
from tfdata.runtime.collate import Collate
from tfdata.runtime.splitting import split_batch


class ByRows(Step):
    """With `may_take_batches`, steps that fit no row get the whole batch: their axes may count it."""

    name = "batch"
    is_fatal = True
    remark = "on the rows of each batch"

    def __init__(self, steps: Sequence[Step], collate: Collate, may_take_batches: bool) -> None:
        self.inner = steps
        self._collate = collate
        self._may_take_batches = may_take_batches

    def run(self, table: Table, context: StepContext) -> Table:
        function = partial(self._transformed, replace(context, batch=None))
        return table.with_items(apply_to_each(function, table.rows(), self.name))

    def _transformed(self, context: StepContext, batch: Outcome) -> Outcome:
        if not isinstance(batch, Sample) or origins_in(batch.info) is None:
            return self._whole(batch, context)
        rows, padding, _ = split_batch(batch)
        for name, column in rows.entries.items():
            if isinstance(column, np.ndarray) and column.ndim > 1:
                rows.entries[name] = list(column)  # Views will do, as no operator changes its input.
        before = rows.rows()
        after = run_steps(self.inner, Table.of(before), context)
        errors = list(after.gaps().values())
        if len(errors) == len(before) and (self._may_take_batches or not before):
            whole = self._whole(batch, context)
            return errors[0] if errors and isinstance(whole, TFDataError) else whole
        if errors:
            return errors[0]
        assert rows.origins is not None
        origins = BatchOrigins(batch.origin, rows.origins, padding)
        return self._updated(batch, before, self._collate.gathered([after.rows()]), origins)

    def _whole(self, record: Outcome, context: StepContext) -> Outcome:
        return run_steps(self.inner, Table.of([record]), context).rows()[0]

    def _updated(self, batch: Sample, before: list[Sample], after: Samples, origins: BatchOrigins) -> Sample:
        """Only the entries that have changed are collated again."""
        changed = {name: column for name, column in after.entries.items() if _differs(name, before, after)}
        stale = [name for name in before[0] if name in changed or name not in after.entries]
        dropped = {*(name + LENGTH_SUFFIX for name in stale), *(set(stale) - set(changed))}
        news = replace(after, entries=changed)
        entries = self._collate.stacked(news)
        kept = {name: value for name, value in batch.items() if name not in dropped}
        info = {name: known for name, known in batch.info.items() if name not in dropped}
        return make_sample(
            kept | entries, batch.origin, info | self._collate.described(news, entries, origins)
        )

    def close(self) -> None:
        super().close()
        self._collate.close()


def _differs(name: str, before: list[Sample], after: Samples) -> bool:
    return name not in before[0] or any(
        old[name] is not value or old.info.get(name) is not info.get(name)
        for old, value, info in zip(before, after.entries[name], after.infos())
    )
