"""What nodes share when they turn the states of some ranks into those of another number of ranks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, cast

from tfdata.order.arrange import Shard
from tfdata.order.leftovers import Deal
from tfdata.runtime.stream import Context, State, pruned

RankStates: TypeAlias = Sequence[State | None]
"""One node's state on each of the old ranks, or `None` where nothing is left."""


class Handover(NamedTuple):
    deal: Deal
    """The old ranks' sharding. The sources write into it how far they had come."""
    earlier: Sequence[Deal]
    rank: int = 0
    world_size: int = 1
    """With `rank`, who takes over."""
    may_be_uneven: bool = False
    """Whether a later stage gives the ranks equal steps however many records each takes over."""

    def of_rank(self, context: Context, rank: int) -> Context:
        """`context` as one of the old ranks had it."""
        deal = self.deal
        options = replace(context.options, seed=deal.seeds[rank % len(deal.seeds)])
        shard = Shard(rank, deal.world_size, deal.even, cast(Any, deal.by))
        return replace(context, options=options, shard=shard, deals=self.earlier)


def beneath(states: RankStates) -> RankStates:
    return [None if state is None or state.get("ended") else state.get("from", {}) for state in states]


def redealt_in_turn(
    states: RankStates, counter: str, numbers: range, redeal: Callable[[int, RankStates], State]
) -> State:
    """For a node that runs one stream after another. The old ranks may have come to different ones."""

    def own(state: State | None, number: int) -> State | None:
        if state is None or state.get(counter, 0) > number:
            return None
        return state.get("from", {}) if state.get(counter, 0) == number else start_of(state, number)

    reached = [state.get(counter, 0) for state in states if state is not None]
    first = max(min(reached, default=numbers.stop - 1), numbers.start)
    later = [int(number) for state in filter(None, states) for number in state.get("later", ())]
    starts = {
        str(number): pruned(redeal(number, [own(state, number) for state in states]))
        for number in sorted({*numbers, *(each for each in later if each > first)})
    }
    return in_turn({"later": starts}, counter, first) | {"from": starts.get(str(first), {})}


def in_turn(state: State, counter: str, number: int) -> State:
    """The counters of such a node during stream `number`, in a run that began at `state`."""
    later = {name: start for name, start in state.get("later", {}).items() if int(name) > number}
    return {counter: number, "later": later}


def start_of(state: State, number: int) -> State:
    start: State = state.get("later", {}).get(str(number), {})
    return start
