"""`concat`: pipelines one after another.

Where each is only a source and steps, they become one source, which `shard` and `shuffle` can treat as any
other. Otherwise their streams are run in turn.
"""

from dataclasses import dataclass
from itertools import pairwise

from tfdata.core.errors import UsageError
from tfdata.core.identity import tagged
from tfdata.order.arrange import Chain, Link, Ordering, Shard, Slice
from tfdata.plan.handover import Handover, RankStates, in_turn, redealt_in_turn, start_of
from tfdata.plan.node import Extremes, Node, Planning
from tfdata.plan.read import Read
from tfdata.plan.stages.combining import Combined, Combining
from tfdata.plan.work import Work
from tfdata.runtime.stream import Context, State, Stream, nested


@tagged("Concat")
@dataclass(frozen=True)
class Concat(Combining):
    def onto(self, node: Node, planning: Planning) -> Node:
        whole, plans = self.plans(node, planning)
        if any(plan.is_endless for plan in plans[:-1]):
            raise UsageError(
                "only the last pipeline may be endless, or the next is never reached", stage="concat"
            )
        works = [plan for plan in plans if isinstance(plan, Work) and not plan.expands]
        reads = [work.input for work in works if isinstance(work.input, Read)]
        if len(reads) < len(plans) or whole.one_shot:
            return Concatenated(tuple(plans))
        links = [
            Link(first, stop, read.source.slow_to_load, read.ordering)
            for (first, stop), read in zip(pairwise(self.firsts), reads)
        ]
        return Work(Read(whole, (Chain(links),)), self.loading_steps(whole, [work.steps for work in works]))


@dataclass(frozen=True, eq=False)
class Concatenated(Combined):
    name = "concat"

    def lets_pass(self, stage: Ordering) -> bool:
        return isinstance(stage, Shard | Slice)

    def length(self, context: Context) -> int:
        return sum(plan.length(context) for plan in self.plans)

    def extremes(self, context: Context) -> Extremes:
        each = list(filter(None, (plan.extremes(context) for plan in self.plans)))
        return (
            (sum(low for low, _ in each), sum(high for _, high in each))
            if len(each) == len(self.plans)
            else None
        )

    def redealt(self, context: Context, states: RankStates, handover: Handover) -> State:
        reached = (len(self.plans) - 1 if state is None else state.get("pipeline", 0) for state in states)

        def redeal(number: int, own: RankStates) -> State:
            return self.plans[number].redealt(context, own, handover)

        return redealt_in_turn(states, "pipeline", range(max(reached) + 1), redeal)

    def stream(self, context: Context, state: State) -> Stream:
        self.refuse_shard_size(context)
        first = state.get("pipeline", 0)
        return self._in_turn(context, first, state, self.plans[first].stream(context, state.get("from", {})))

    def _in_turn(self, context: Context, first: int, state: State, stream: Stream) -> Stream:
        for number in range(first, len(self.plans)):
            stream = (
                stream if number == first else self.plans[number].stream(context, start_of(state, number))
            )
            yield from nested(stream, in_turn(state, "pipeline", number))
