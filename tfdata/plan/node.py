"""Nodes: a plan is a tree of them, with the sources at its leaves and the consumer at its root."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import ClassVar, NamedTuple, Protocol, Self, TypeAlias

from tfdata.core.errors import UsageError
from tfdata.core.schema import Schema
from tfdata.core.step import Line, Step
from tfdata.core.table import Table
from tfdata.core.threads import prefetch
from tfdata.formats.source import Source
from tfdata.order.arrange import Ordering, Shard
from tfdata.order.orders import CountedOrder
from tfdata.plan.handover import Handover, RankStates
from tfdata.runtime.collate import Collate
from tfdata.runtime.options import Ending, RunOptions
from tfdata.runtime.stream import PREFETCHED, Context, State, Stream

READER, CALLER = "reader", "caller"
"""The threads that `explain()` names besides the workers' devices."""

Extremes: TypeAlias = tuple[int, int] | None
"""The fewest and the most records that any rank has, where that is fixed beforehand."""


class UnsizedError(UsageError, TypeError):
    """A `TypeError`, which is how `list()` learns that there is no length to go by."""

    @classmethod
    def of_length(cls, stage: str) -> Self:
        return cls("the length is unknown: this stage may change the number of records", stage=stage)

    @classmethod
    def of_no_end(cls, stage: str) -> Self:
        return cls("the length is unknown: this plan has no end; add a take()", stage=stage)

    @classmethod
    def of_positions(cls, stage: str) -> Self:
        return cls(
            "records have no fixed positions: this stage may change the number of records", stage=stage
        )


class Needs(NamedTuple):
    """What the consumer of a node wants of it in one run."""

    options: RunOptions
    ending: Ending = "anywhere"
    batch_size: int | None = None
    """Of the batches that the records go straight into."""
    columns: bool = False
    """Whether columns are taken as they are."""
    info: bool = True
    """Whether anything looks at the origins and the info of batches."""
    source: Source | None = None
    """The source, in the form in which to read it."""
    feeds_a_gpu: bool = False
    """Whether operators on a GPU take the records."""

    def of_rows(self, ending: Ending = "host") -> "Needs":
        return Needs(self.options, ending)


@dataclass(frozen=True, eq=False)
class Node:
    """Plain data, until `placed` has made the copy that belongs to one run."""

    name: ClassVar[str]
    """For messages."""

    @property
    def inputs(self) -> Sequence["Node"]:
        return ()

    def with_inputs(self, change: Callable[["Node"], "Node"]) -> "Node":
        return self

    def walk(self) -> Iterator["Node"]:
        """Every node of the tree, each after those beneath it."""
        for each in self.inputs:
            yield from each.walk()
        yield self

    # Planning

    def lets_pass(self, stage: Ordering) -> bool:
        """Whether `stage` is to be applied beneath this node instead."""
        return False

    def passed_by(self, stage: Ordering, sink: Callable[["Node"], "Node"]) -> "Node":
        """This tree with a `stage` that it lets pass. `sink` applies that to an input."""
        return self.with_inputs(sink)

    def placed(self, needs: Needs) -> "Node":
        """This tree as it runs, with its steps chosen, fused and put on their devices."""
        return self.with_inputs(lambda each: each.placed(needs))

    def lines(self) -> Iterator[Line]:
        raise NotImplementedError

    @property
    def steps(self) -> Sequence[Step]:
        return ()

    @property
    def unloaded(self) -> Source | None:
        """The source whose items its tables hold, if they hold no records yet."""
        return None

    @property
    def gives_batches(self) -> bool:
        return bool(self.inputs) and all(each.gives_batches for each in self.inputs)

    @property
    def collate(self) -> Collate | None:
        """How the batches were made that it may give."""
        return next(filter(None, (each.collate for each in self.inputs)), None)

    @property
    def open_shards(self) -> list[Shard]:
        """The shards beneath it that no `batch` has evened out yet."""
        return [shard for each in self.inputs for shard in each.open_shards]

    @property
    def is_random(self) -> bool:
        return any(each.is_random for each in self.inputs)

    @property
    def is_endless(self) -> bool:
        return any(each.is_endless for each in self.inputs)

    @property
    def is_thread_bound(self) -> bool:
        """Whether only the caller's thread may pull from it."""
        return any(each.is_thread_bound for each in self.inputs)

    def require_state(self) -> None:
        """Raise unless its states are exact."""
        for each in self.inputs:
            each.require_state()

    # Going on with another number of ranks

    @property
    def holds_records(self) -> bool:
        """Whether a state of it may lie within a window, or within what was made of one record."""
        return False

    def is_open(self, state: State) -> bool:
        """Whether `state` does."""
        return False

    def finishing(self, state: State) -> State:
        """`state`, for a stream that is wanted only until nothing is open."""
        return state

    def redealt(self, context: Context, states: RankStates, handover: Handover) -> State:
        """The state with which a new rank starts, where the old ones had these, none of them open."""
        reason = (
            "what is left cannot be dealt to another number of ranks; use distribute() instead of shard()"
        )
        raise UsageError(reason, stage=self.name)

    # Counting and addressing

    def length(self, context: Context) -> int:
        """How many records or batches it gives if it skips nothing."""
        raise UnsizedError.of_length(self.name)

    def extremes(self, context: Context) -> Extremes:
        return None

    def places(self, context: Context) -> CountedOrder:
        """The place in the source of each record that it gives."""
        raise UnsizedError.of_positions(self.name)

    def records_at(self, places: Table) -> Table | None:
        """What it makes of the records in these places, or `None` if its records have no places."""
        return None

    # Running

    def stream(self, context: Context, state: State) -> Stream:
        """What is wrong with the plan is raised by this call, and the work is left to the generator."""
        raise NotImplementedError

    def ahead(self, context: Context, state: State) -> Stream:
        """`stream`, on a thread of its own where that is allowed."""
        return self.prefetched(lambda inner: self.stream(inner, state), context, PREFETCHED)

    def prefetched(self, open_in: Callable[[Context], Stream], context: Context, depth: int) -> Stream:
        """A stream of this node's, up to `depth` chunks ahead where a thread is allowed."""
        if not context.options.workers or self.is_thread_bound:
            return open_in(context)
        stop = context.stop.follower()
        return prefetch(open_in(replace(context, stop=stop)), depth, stop, attrgetter("bytes"))

    def close(self) -> None:
        for each in self.inputs:
            each.close()


@dataclass(frozen=True, eq=False)
class Over(Node):
    """A node with one input."""

    input: Node

    @property
    def inputs(self) -> Sequence[Node]:
        return (self.input,)

    def with_inputs(self, change: Callable[[Node], Node]) -> Self:
        return replace(self, input=change(self.input))

    def lines(self) -> Iterator[Line]:
        yield from self.input.lines()
        yield Line(CALLER if self.is_thread_bound else READER, self.text())

    def text(self) -> str:
        return self.name

    def extremes(self, context: Context) -> Extremes:
        return self.input.extremes(context)


class Planning(Protocol):
    """What a stage may ask of the planner."""

    names: Counter[str]
    """How many stages of each name have come so far. That seeds the draws of the next."""

    def branch(self, source: Source, stages: Sequence["PlanStage"]) -> Node:
        """The plan of another pipeline, which the stages after this one will follow."""


class Stage:
    """One call of the builder, as plain data. Its tag and `settings` identify it in saved states."""

    makes_entries: ClassVar[bool] = True

    def onto(self, node: Node, planning: Planning) -> Node:
        """The plan `node`, followed by this stage."""
        raise NotImplementedError

    def entries_after(self, before: Schema | None, foresee: "Foresee") -> Schema | None:
        """Every entry that its records may have, if that can be told from those of its input."""
        return None if self.makes_entries else before

    def other_plans(self) -> Sequence[tuple[Source, Sequence["PlanStage"]]]:
        """Those that it reads besides its input."""
        return ()


PlanStage: TypeAlias = Stage | Ordering
Foresee: TypeAlias = Callable[[Source, Sequence[PlanStage]], Schema | None]
