"""`flat_map`: a function that gives any number of records for each."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tfdata.core.identity import Setting, tagged
from tfdata.plan.growing import with_step
from tfdata.plan.node import Node, Planning, Stage
from tfdata.transform.functions import ExpandingStep
from tfdata.transform.stages import Draws


@tagged("FlatMap")
@dataclass(frozen=True)
class FlatMap(Stage):
    function: Callable[..., Iterable[Any]]
    random: bool = False

    def settings(self) -> dict[str, Setting]:
        return {"function": Setting(self.function), "random": Setting(self.random, False)}

    def onto(self, node: Node, planning: Planning) -> Node:
        draws = Draws.next("flat_map", planning.names) if self.random else None
        return with_step(node, ExpandingStep("flat_map", self.function, draws))
