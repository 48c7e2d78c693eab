"""A pipeline as the rest of the library sees it: what it can be asked, and how it is set running."""

import operator
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tfdata.core.columns import Offset
from tfdata.core.errors import TFDataError, TFDataWarning
from tfdata.core.policy import ErrorTally, Skip, SkipLimitError
from tfdata.core.table import Outcome, Table
from tfdata.formats.source import Source
from tfdata.order.arrange import Shard, Slice
from tfdata.plan.inheriting import with_heirs
from tfdata.plan.node import Node, PlanStage
from tfdata.plan.planner import place, plan
from tfdata.plan.stages.distribute import ranks_sharing
from tfdata.plan.state import Resumption, States
from tfdata.runtime.options import RunOptions
from tfdata.runtime.run import Opened, Run
from tfdata.runtime.stream import Context, Tally

_FEW_RECORDS = 32
"""A share of a dataset that is smaller than this may be all bad by chance."""


@dataclass(frozen=True, eq=False)
class Plan:
    source: Source
    stages: tuple[PlanStage, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.source, self.stages)

    @cached_property
    def tree(self) -> Node:
        return plan(self.source, self.stages)

    def restored(self, state: Any, seed: int | None, epoch: int | None, options: RunOptions) -> Resumption:
        return States(self.source, self.stages, self.tree).restore(state, seed, epoch, options.located())

    def run(self, options: RunOptions, on_error: Skip | None = None, start: Resumption | None = None) -> Run:
        start = start or Resumption(options.seed, options.epoch, {}, 0)
        context = Context.of(options.located(), ErrorTally(on_error, start.skipped))
        context = replace(context, deals=start.deals)
        with ExitStack() as on_failure:
            tree = on_failure.enter_context(closing(place(self.tree, context.options)))
            tree = with_heirs(tree) if start.deals else tree
            stream = tree.ahead(context, start.stream)
            on_failure.pop_all()
        save = partial(States(self.source, self.stages, self.tree).save, start)
        found_nothing = partial(self.refuse_if_all_skipped, context.tally, bool(start.stream or start.deals))
        return Run(
            Opened(
                stream,
                context,
                start.stream,
                tree.gives_batches,
                save,
                self.source.notes,
                found_nothing,
                tree.close,
            )
        )

    def refuse_if_all_skipped(self, tally: Tally, was_resumed: bool = False) -> None:
        """Call at the end of a run that gave no record."""
        skipped = tally.errors.count
        if was_resumed or not skipped * (ranks_sharing(self.tree) or 1) >= tally.read > 0:
            return
        error = SkipLimitError.for_all(tally.errors.errors[0], skipped)
        is_share = any(
            isinstance(each, Slice) or (isinstance(each, Shard) and each.world_size > 1)
            for each in self.stages
        )
        if not is_share or skipped >= _FEW_RECORDS:
            raise error
        warnings.warn(f"this rank or worker has no good record: {error}", TFDataWarning, stacklevel=4)

    def length(self, epoch: int = 0) -> int:
        """How many records or batches a run gives if it skips nothing."""
        with closing(place(self.tree, RunOptions())) as tree:
            return tree.length(Context.of(RunOptions(0, epoch)))

    def explanation(self, options: RunOptions) -> str:
        with closing(place(self.tree, options)) as tree:
            lines = list(tree.lines())
        width = max(len(line.place) for line in lines)
        return "\n".join(f"{line.place:{width}}  {line.text}" for line in lines)


class Positions:
    """The records of one epoch, by their position in it."""

    def __init__(self, plan: Plan, options: RunOptions) -> None:
        self._tree = place(plan.tree, options)
        self._places = self._tree.places(Context.of(options)).places()

    def __len__(self) -> int:
        return len(self._places)

    def records(self, positions: Sequence[int], offset: Offset = 0) -> list[Outcome]:
        slots = [operator.index(position) for position in positions]
        for slot in slots:
            if not -len(self) <= slot < len(self):
                raise IndexError(f"there is no record {slot} among {len(self):,}")
        wanted = np.array(slots, np.int64)
        table = self._tree.records_at(
            Table(None, self._places.files[wanted], self._places.records[wanted], offset)
        )
        assert table is not None
        outcomes = table.rows()
        for outcome in outcomes:
            if isinstance(outcome, TFDataError):
                raise outcome
        return outcomes
