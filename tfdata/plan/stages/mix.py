"""`mix`: pipelines that take turns by weight.

The work that gives one record for each is done after the mixing. So it is shared by one set of workers, and
`distribute` can leave out that of other ranks. If that is all their work, they are mixed while still unread.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from numbers import Real

from tfdata.core.errors import UsageError, check_choice, shown
from tfdata.core.identity import Setting, tagged
from tfdata.core.origin import Origin
from tfdata.core.random import Random, stage_key
from tfdata.core.step import Line, Loading, Step
from tfdata.formats.source import Source
from tfdata.order.arrange import Ordering, Shard, Shuffle, Slice
from tfdata.order.orders import CountedOrder
from tfdata.plan.branches import Branch, Branches
from tfdata.plan.counted import Counted
from tfdata.plan.growing import NewSource
from tfdata.plan.handover import Handover, RankStates, beneath
from tfdata.plan.node import READER, Extremes, Needs, Node, Planning, UnsizedError
from tfdata.plan.read import first_read, ordering_text
from tfdata.plan.stages.combining import Combined, Combining
from tfdata.plan.work import Work, peeled
from tfdata.runtime.gather import reopened
from tfdata.runtime.mixing import Lane, first_to_end, mixed, mixed_length
from tfdata.runtime.stream import Context, Dealing, State, Stream
from tfdata.transform.steps import ToSamplesStep

_SMALLEST_SHARE = 1e-12


@tagged("Mix")
@dataclass(frozen=True)
class Mix(Combining):
    weights: Sequence[float]
    stop: str = "first"

    def __post_init__(self) -> None:
        check_choice("stop", self.stop, ("first", "all"))

    def settings(self) -> dict[str, Setting]:
        return super().settings() | {"weights": Setting(self.weights), "stop": Setting(self.stop, "first")}

    def onto(self, node: Node, planning: Planning) -> Node:
        whole, plans = self.plans(node, planning)
        if len({plan.gives_batches for plan in plans}) > 1:
            raise UsageError("some of these pipelines give batches and others records", stage="mix")
        heads, tails = zip(*map(peeled, plans))
        shares = tuple(weight / math.fsum(self.weights) for weight in self.weights)
        mixing = Mixed(heads, shares, self.stop == "all", tuple(self.firsts))
        is_piped = any(isinstance(each, NewSource) for each in mixing.walk())
        if all(head.unloaded is not None for head in heads) and not is_piped:
            return Work(replace(mixing, source=whole), self.loading_steps(whole, tails))
        # Unread items cannot share a table with records, so each pipeline loads its own.
        heads, tails = zip(*map(_loading, heads, tails))
        mixing = replace(mixing, plans=heads)
        branches = Branches(list(map(Branch, self.firsts, self.sources, tails)), loads=False)
        return Work(mixing, (branches,)) if any(tails) else mixing


def _loading(head: Node, tail: tuple[Step, ...]) -> tuple[Node, tuple[Step, ...]]:
    """`head` as a node that gives records, parsed as columns where it can, and the rest of `tail`."""
    if head.unloaded is None:
        return head, tail
    own = next((count for count, step in enumerate(tail, 1) if isinstance(step, Loading | ToSamplesStep)), 0)
    return Work(head, tail[:own]), tail[own:]


def checked_weights(weights: object, count: int) -> tuple[float, ...]:
    if not isinstance(weights, Iterable) or isinstance(weights, str | Mapping | Set):
        raise UsageError(f"weights must be a list of numbers, not {shown(weights)}", stage="mix")
    given = list(weights)
    if len(given) != count:
        raise UsageError(f"there are {count} pipelines but {len(given)} weights", stage="mix")
    for number, weight in enumerate(given, start=1):
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            reason = f"weight {number} is {shown(weight)}, but each must be a finite number of at least 0"
            raise UsageError(reason, stage="mix")
    if not any(given):
        raise UsageError("at least one weight must be above 0", stage="mix")
    if min(filter(None, given)) < _SMALLEST_SHARE * max(given):
        raise UsageError(f"a weight must be 0, or at least {_SMALLEST_SHARE} of the largest", stage="mix")
    return tuple(map(float, given))


@dataclass(frozen=True, eq=False)
class Mixed(Combined):
    name = "mix"

    shares: tuple[float, ...]
    waits_for_all: bool
    firsts: tuple[int, ...]
    source: Source | None = None
    """That of all the pipelines, if they are mixed while still unread."""
    unsharded: "Mixed | None" = None
    """What it was before a shard passed it."""

    @property
    def unloaded(self) -> Source | None:
        return self.source

    @property
    def is_random(self) -> bool:
        return True

    @property
    def _drawn(self) -> dict[int, Node]:
        return {number: plan for number, plan in enumerate(self.plans) if self.shares[number]}

    @property
    def is_endless(self) -> bool:
        return (any if self.waits_for_all else all)(plan.is_endless for plan in self._drawn.values())

    def lets_pass(self, stage: Ordering) -> bool:
        return isinstance(stage, Shard | Shuffle | Slice)

    def passed_by(self, stage: Ordering, sink: Callable[[Node], Node]) -> Node:
        if isinstance(stage, Slice) and not self.is_endless:
            # Parts of each pipeline would not add up to whole batches, and so not to the plan's length.
            return Counted(self, ordering_text(stage), stage.index, step=stage.count, run=stage.batch_size)
        unsharded = (self.unsharded or self) if isinstance(stage, Shard) else self.unsharded
        return replace(self, unsharded=unsharded).with_inputs(sink)

    def placed(self, needs: Needs) -> Node:
        if self.source is None:
            return replace(self, plans=tuple(map(partial(_placed, needs), self.plans, self.shares)))
        whole, plans = needs.source or self.source, []
        for plan, (first, stop) in zip(self.plans, pairwise(self.firsts)):
            assert plan.unloaded is not None
            own = replace(plan.unloaded, parts=whole.parts[first:stop], mapped=whole.mapped)
            plans.append(plan.placed(needs._replace(source=own)))
        return replace(self, plans=tuple(plans), source=whole)

    def lines(self) -> Iterator[Line]:
        yield from super().lines()
        shares = ", ".join(f"{100 * share:.3g}%" for share in self.shares)
        end = "for ever" if self.is_endless else "until all end" if self.waits_for_all else "until one ends"
        yield Line(READER, f"mix {shares}, {end}")

    def _lengths(self, context: Context) -> dict[int, float]:
        return {
            number: math.inf if it.is_endless else it.length(context) for number, it in self._drawn.items()
        }

    def _awaited(self, context: Context) -> set[int]:
        """Every rank finishes the pipelines that the whole mix does, whichever ends first on it."""
        if self.waits_for_all:
            return set(self._drawn)
        if self.unsharded is None or sum(not plan.is_endless for plan in self._drawn.values()) < 2:
            return set()
        try:
            lengths = self.unsharded._lengths(replace(context, dealing=Dealing(), shard=None, deals=()))
        except UnsizedError:
            return set()
        return first_to_end(lengths, self.shares)

    def length(self, context: Context) -> int:
        if self.is_endless:
            raise UnsizedError.of_no_end("mix")
        return mixed_length(self._lengths(context), self.shares, self._awaited(context))

    def extremes(self, context: Context) -> Extremes:
        each = [(math.inf,) * 2 if it.is_endless else it.extremes(context) for it in self._drawn.values()]
        if self.is_endless or None in each:
            return None
        awaited = self._awaited(context)
        fewest, most = (
            mixed_length(dict(zip(self._drawn, lengths)), self.shares, awaited)
            for lengths in zip(*filter(None, each))
        )
        return fewest, most

    def places(self, context: Context) -> CountedOrder:
        raise UnsizedError("the records of a mix have no positions; use concat() and a sampler", stage="mix")

    def redealt(self, context: Context, states: RankStates, handover: Handover) -> State:
        context = _rotating(context)

        def own(state: State | None, number: int) -> State | None:
            return None if state is None else state.get("lanes", {}).get(str(number), {})

        return {
            "lanes": {
                str(number): {
                    "from": plan.redealt(context, beneath([own(s, number) for s in states]), handover)
                }
                for number, plan in self._drawn.items()
            }
        }

    def stream(self, context: Context, state: State) -> Stream:
        self.refuse_shard_size(context)
        nth = sum(isinstance(node, Mixed) for node in self.walk())
        key, lanes = stage_key(context.options.seed, context.epoch, "mix", nth), []
        for number, plan in self._drawn.items():
            start = state.get("lanes", {}).get(str(number), {})
            stream = reopened(partial(plan.stream, _rotating(context)), start)
            random = Random.for_record(key, Origin(first_read(plan).branch))
            first, share = self.firsts[number], self.shares[number]
            lanes.append(Lane(number, stream, start, share, random.key, first, plan.unloaded))
        return mixed(lanes, self._awaited(context), context)


def _rotating(context: Context) -> Context:
    return replace(context, dealing=context.dealing._replace(rotates=True))


def _placed(needs: Needs, plan: Node, share: float) -> Node:
    """A pipeline that is seldom drawn from needs few workers, each of which holds some records."""
    workers = math.ceil(needs.options.workers * min(2 * share, 1))
    ending = "anywhere" if needs.ending == "rows" else needs.ending
    return plan.placed(
        needs._replace(options=replace(needs.options, workers=workers), ending=ending, batch_size=None)
    )
