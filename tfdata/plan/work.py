"""The node that takes its input through steps, on the workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tfdata.core.step import Line, Step, leaves
from tfdata.core.table import Table
from tfdata.formats.tfrecord.parsing import ParseStep
from tfdata.order.arrange import Ordering, Shard, Slice
from tfdata.order.orders import CountedOrder
from tfdata.plan.handover import Handover, RankStates, beneath
from tfdata.plan.node import CALLER, Needs, Node, Over, UnsizedError
from tfdata.plan.rewrites import blame_for_rows, build_steps, feeds_a_gpu
from tfdata.runtime.collate import Collate
from tfdata.runtime.endless import fruitful
from tfdata.runtime.expansion import expanded
from tfdata.runtime.options import Ending
from tfdata.runtime.stream import Context, State, Stream
from tfdata.runtime.whole_batches import MOST_THREADS
from tfdata.runtime.workers import Workers
from tfdata.transform.steps import ToSamplesStep


@dataclass(frozen=True, eq=False)
class Work(Over):
    name = "work"

    own_steps: tuple[Step, ...] = ()
    on_caller: bool = False
    workers: Workers | None = None
    """Once it has been placed."""
    is_apart: bool = False
    """Whether it is one operator on whole batches. Each is large, so few threads may hold one."""

    @property
    def steps(self) -> Sequence[Step]:
        return self.own_steps

    @property
    def expands(self) -> bool:
        return any(step.expands for step in leaves(self.steps))

    @property
    def uneven_step(self) -> Step | None:
        """The first that may give more or fewer records than it is given."""
        return next((step for step in leaves(self.steps) if step.filters or step.expands), None)

    @property
    def gives_batches(self) -> bool:
        return self.input.gives_batches and not self.expands

    @property
    def collate(self) -> Collate | None:
        return None if any(step.undoes_batches for step in self.steps) else self.input.collate

    @property
    def is_random(self) -> bool:
        return self.input.is_random or any(step.draws for step in leaves(self.steps))

    @property
    def is_thread_bound(self) -> bool:
        return self.on_caller or self.input.is_thread_bound

    def lets_pass(self, stage: Ordering) -> bool:
        """A step depends on nothing but its record, so records are chosen while they are still unread."""
        if self.on_caller or (self.expands and not isinstance(stage, Shard | Slice)):
            return False
        # Items can be reordered only where they are read.
        return self.input.unloaded is None or not self.input.inputs or self.input.lets_pass(stage)

    def placed(self, needs: Needs) -> Node:
        keys = (name for step in leaves(self.steps) for name in step.key_names)
        needs = needs._replace(options=needs.options.with_keys(keys))
        options = replace(needs.options, workers=0) if self.on_caller else needs.options
        if self.is_apart:
            options = replace(options, workers=min(options.workers, MOST_THREADS), processes=False)
        steps, source = build_steps(
            self.steps, self.input.unloaded, self.input.collate, needs._replace(options=options)
        )
        keeps_columns = needs.columns and all(step.takes_columns for step in leaves(steps))
        if needs.columns and (given := _given_columns(steps, self.input)) is not None:
            blame_for_rows(given)
        ending: Ending = "anywhere" if self.input.gives_batches else "host"
        wanted = Needs(needs.options, ending, None, keeps_columns, source=source)
        placed = self.input.placed(wanted._replace(feeds_a_gpu=feeds_a_gpu(self.steps, needs)))
        borrows = any(isinstance(step, ParseStep) and step.borrows for step in steps)
        in_bulk = needs.feeds_a_gpu and borrows and not self.expands
        workers = Workers(steps, source, options, None if self.expands else needs.batch_size, in_bulk)
        return Work(placed, tuple(steps), self.on_caller, workers, self.is_apart)

    def lines(self) -> Iterator[Line]:
        yield from self.input.lines()
        yield from self.own_lines()

    def own_lines(self) -> Iterator[Line]:
        for place, text in (line for step in self.steps for line in step.lines()):
            is_whole = self.input.gives_batches and not self.expands and not text.endswith("batch")
            place = CALLER if self.on_caller and place == "cpu" else place
            yield Line(place, f"{text}, on whole batches" if is_whole else text)

    @property
    def holds_records(self) -> bool:
        return self.expands

    def is_open(self, state: State) -> bool:
        return "given" in state

    def redealt(self, context: Context, states: RankStates, handover: Handover) -> State:
        if self.expands:
            return {"from": self.input.redealt(context, beneath(states), handover)}
        return self.input.redealt(context, states, handover)

    def length(self, context: Context) -> int:
        length = self.input.length(context) if (step := self.uneven_step) is None else None
        if length is None:
            raise UnsizedError.of_length(_kind_of(step))
        return length

    def places(self, context: Context) -> CountedOrder:
        if (step := self.uneven_step) is not None:
            raise UnsizedError.of_positions(_kind_of(step))
        return self.input.places(context)

    def records_at(self, places: Table) -> Table | None:
        assert self.workers is not None
        table = None if self.expands else self.input.records_at(places)
        return None if table is None else self.workers.apply(table)

    def stream(self, context: Context, state: State, consumed: int = 0) -> Stream:
        """`consumed` has a bit set for each of the first slots that the consumer will pass over."""
        assert self.workers is not None
        open_at = self.input.ahead if self.on_caller else self.input.stream
        work = partial(self.workers.stream, context=context)
        if self.expands:
            stream = expanded(open_at(context, state.get("from", {})), work, state.get("given", 0))
        else:
            stream = work(open_at(context, state), consumed=consumed)
        return fruitful(stream) if self.input.is_endless else stream

    def close(self) -> None:
        if self.workers is not None:
            self.workers.close()
        super().close()


def peeled(node: Node) -> tuple[Node, tuple[Step, ...]]:
    """`node` without the steps at its end that give one record for each, and those steps."""
    if not isinstance(node, Work) or node.on_caller or node.gives_batches:
        return node, ()
    uneven = [any(each.filters or each.expands for each in leaves([step])) for step in node.steps]
    if True not in uneven:
        return node.input, node.own_steps
    cut = len(uneven) - uneven[::-1].index(True)
    return replace(node, own_steps=node.own_steps[:cut]), node.own_steps[cut:]


def _given_columns(steps: Sequence[Step], giver: Node) -> Sequence[Step] | None:
    """Those of `steps` that follow an `unbatch`, or a node that could give columns."""
    undoing = [position for position, step in enumerate(steps) if step.undoes_batches]
    return steps[undoing[-1] + 1 :] if undoing else steps if _could_give_columns(giver) else None


def _could_give_columns(node: Node) -> bool:
    if node.unloaded is not None or node.gives_batches:
        return False
    for step in reversed(node.steps):
        if step.undoes_batches or isinstance(step, ToSamplesStep):
            return True
        if not step.takes_columns:
            return False
    return any(map(_could_give_columns, node.inputs))


def _kind_of(step: Step | None) -> str:
    assert step is not None
    return step.name if step.expands else "filter"
