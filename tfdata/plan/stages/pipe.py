"""`pipe`: a user's function from a reader to a reader."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfdata.core.errors import UsageError, as_error
from tfdata.core.identity import Setting, tagged
from tfdata.core.step import Line
from tfdata.formats.iterable import iterable_source
from tfdata.formats.source import Source
from tfdata.order.arrange import Ordering, Shard, arrange
from tfdata.plan.growing import NewSource
from tfdata.plan.node import CALLER, Needs, Node, Planning, Stage
from tfdata.plan.read import chunks_of, first_read, ordering_lines, shuffles
from tfdata.plan.work import Work
from tfdata.runtime.reader import StreamReader
from tfdata.runtime.stream import Context, State, Stream, Tally


@tagged("Pipe")
@dataclass(frozen=True)
class Pipe(Stage):
    function: Callable[[Any], Iterable[Any]]

    def settings(self) -> dict[str, Setting]:
        return {"function": Setting(self.function)}

    def onto(self, node: Node, planning: Planning) -> Node:
        return Work(Piped(node, (), self.function))


@dataclass(frozen=True, eq=False)
class Piped(NewSource):
    name = "pipe"

    function: Callable[[Any], Iterable[Any]]

    @property
    def unloaded(self) -> Source:
        return replace(iterable_source(iter(()), stage="pipe"), numbers=np.array([first_read(self).branch]))

    @property
    def gives_batches(self) -> bool:
        return False

    @property
    def is_random(self) -> bool:
        return shuffles(self.ordering) or self.input.is_random

    @property
    def is_endless(self) -> bool:
        return False  # The function may stop, and nothing can tell.

    @property
    def is_thread_bound(self) -> bool:
        return True

    def lets_pass(self, stage: Ordering) -> bool:
        """It orders what the function gives, ahead of any later work. That has no length to even out."""
        return not (isinstance(stage, Shard) and stage.even)

    def require_state(self) -> None:
        raise UsageError(
            "the state would not be exact: a pipe may hold records that it cannot save", stage="pipe"
        )

    def placed(self, needs: Needs) -> Node:
        return replace(self, input=self.input.placed(needs.of_rows()))

    def lines(self) -> Iterator[Line]:
        yield from self.input.lines()
        yield Line(CALLER, f"pipe: {getattr(self.function, '__name__', type(self.function).__name__)}")
        yield from ordering_lines(CALLER, self.ordering, False)

    def stream(self, context: Context, state: State) -> Stream:
        return self._piped(StreamReader(self.input.ahead(context, {}), context.tally), context)

    def _piped(self, reader: StreamReader, context: Context) -> Stream:
        with closing(reader):
            try:
                records = self.function(reader)
            except Exception as error:
                raise as_error(error).at(stage="pipe")  # noqa: B904
            if records is None:
                raise UsageError(
                    "the function returned None; return a reader, or yield records", stage="pipe"
                )
            source = iterable_source(iter(records), stage="pipe")
            order = arrange(source, self.ordering, context.options.seed, context.epoch).order
            # The time of this reading is that of all the stages before it, so it is not counted again.
            yield from chunks_of(order.tables(), context.offset, Tally(context.tally.errors))
