"""`map_windows`: a function from a list of records to any records."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from tfdata.core.errors import check_count
from tfdata.core.identity import Setting, tagged
from tfdata.core.step import StepContext
from tfdata.core.table import Outcome, Table
from tfdata.plan.handover import Handover, RankStates, beneath
from tfdata.plan.node import Needs, Node, Over, Planning, Stage
from tfdata.plan.work import Work
from tfdata.runtime.gather import Groups, gather, reopened
from tfdata.runtime.stream import Chunk, Context, Mark, State, Stream
from tfdata.transform.functions import ExpandingStep, Window, with_origins
from tfdata.transform.stages import Draws


@tagged("MapWindows")
@dataclass(frozen=True)
class MapWindows(Stage):
    function: Callable[..., Iterable[Any]]
    size: int
    random: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", check_count("size", self.size))

    def settings(self) -> dict[str, Setting]:
        return {
            "function": Setting(self.function),
            "size": Setting(self.size),
            "random": Setting(self.random, False),
        }

    def onto(self, node: Node, planning: Planning) -> Node:
        draws = Draws.next("map_windows", planning.names) if self.random else None
        step = ExpandingStep("map_windows", self.function, draws)
        step.is_fatal = True  # Nothing says which record of the window is to blame.
        return Work(Windowed(node, self.size), (step,))


@dataclass(frozen=True, eq=False)
class Windowed(Over):
    name = "map_windows"

    size: int

    def text(self) -> str:
        return f"gather windows of {self.size:,}"

    @property
    def gives_batches(self) -> bool:
        return False

    def placed(self, needs: Needs) -> Node:
        return super().placed(needs.of_rows())

    def redealt(self, context: Context, states: RankStates, handover: Handover) -> State:
        return {"from": self.input.redealt(context, beneath(states), handover)}

    def stream(self, context: Context, state: State) -> Stream:
        stream = reopened(partial(self.input.stream, context), state)
        return _windows(gather(stream, self.size, context.tally), state.copy, self.as_one)

    def as_one(self, records: list[Outcome]) -> Outcome:
        return Window(records)


def _windows(groups: Groups, before: Mark, as_one: Callable[[list[Outcome]], Outcome]) -> Stream:
    with closing(groups):
        for group in groups:
            if isinstance(group, Table):
                yield Chunk.single(group, before, before)
                continue
            window = as_one([each for table in group.tables for each in with_origins(table, StepContext())])
            yield Chunk.single(group.tables[-1][-1:].with_items([window]), before, before := group.after)
