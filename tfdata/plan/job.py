"""The work of a plan apart from its order, so that ranges of that can be done anywhere and in any order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfdata.core.step import Step
from tfdata.formats.source import Source
from tfdata.order.orders import Order
from tfdata.plan.node import Node
from tfdata.plan.planner import place
from tfdata.plan.read import Read
from tfdata.plan.work import Work
from tfdata.runtime.options import RunOptions
from tfdata.runtime.stream import Context


@dataclass(frozen=True)
class Job:
    steps: Sequence[Step]
    options: RunOptions

    @classmethod
    def of(cls, tree: Node, options: RunOptions) -> "Job":
        return cls(tree.steps, options)

    def over(self, order: Order) -> Node:
        """A placed tree that gives the records of `order`. Close it afterwards."""
        return place(Work(Read(order.source, fixed=order), tuple(self.steps)), self.options)


def reading(work: Node, order: Order) -> Node:
    """A tree from `Job.over`, with the same workers, for another order of its source."""
    return work.with_inputs(lambda read: Read(read.unloaded or order.source, fixed=order))


def why_inseparable(tree: Node) -> str | None:
    """Why the records cannot be cut into independent ranges beforehand, if they cannot."""
    if any(isinstance(node, Read) and node.source.one_shot for node in tree.walk()):
        return "the source can be read only once"
    others = [node for node in tree.walk() if not isinstance(node, Read | Work)]
    return f"{others[-1].name} has to see the records one after another" if others else None


def order_of(tree: Node, source: Source, options: RunOptions) -> Order:
    """The order of a tree that is separable. `source` stands in for its own."""
    (read,) = tree.inputs
    assert isinstance(read, Read)
    return replace(read, source=source).order(Context.of(options))
