"""`repeat`: passes over a plan, each in an epoch of its own."""

from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count

from tfdata.core.errors import UsageError, check_count
from tfdata.core.identity import Setting, tagged
from tfdata.formats.source import Source
from tfdata.order.arrange import Ordering, Shard, Shuffle, Slice
from tfdata.plan.handover import Handover, RankStates, in_turn, redealt_in_turn, start_of
from tfdata.plan.node import Extremes, Node, Over, Planning, Stage, UnsizedError
from tfdata.plan.read import Read
from tfdata.plan.work import Work
from tfdata.runtime.endless import check_progress, fruitful
from tfdata.runtime.stream import Context, State, Stream, nested, no_chunks

_ENDLESS_PASSES = 1 << 32
_BRIDGING_BATCHES = 8
"""Above `batch`, each pass starts its workers anew. On a GPU, that takes a few steps of training."""


@tagged("Repeat")
@dataclass(frozen=True)
class Repeat(Stage):
    makes_entries = False

    count: int | None = None

    def __post_init__(self) -> None:
        if self.count is not None:
            object.__setattr__(self, "count", check_count("count", self.count, minimum=0))

    def settings(self) -> dict[str, Setting]:
        return {"count": Setting(self.count, None)}

    def onto(self, node: Node, planning: Planning) -> Node:
        if isinstance(node, Work):  # Beneath the workers, they have no pause between passes.
            return replace(node, input=self.onto(node.input, planning))
        if node.is_endless:
            raise UsageError("the first pass would never end; put a take() before this", stage="repeat")
        for read in node.walk():
            if isinstance(read, Read) and self.count not in (0, 1):
                read.source.require_rereadable("repeat")
        return Repeated(node, self.count)


@dataclass(frozen=True, eq=False)
class Repeated(Over):
    """Pass k of epoch e is epoch `e * count + k` of its input, so no two passes of any epochs are alike."""

    name = "repeat"

    count: int | None

    def text(self) -> str:
        return "repeat for ever" if self.count is None else f"repeat {self.count:,} times"

    @property
    def unloaded(self) -> Source | None:
        return self.input.unloaded

    @property
    def is_endless(self) -> bool:
        return self.count is None

    def lets_pass(self, stage: Ordering) -> bool:
        return isinstance(stage, Shard | Shuffle | Slice)

    def _pass(self, context: Context, number: int) -> Context:
        dealing = context.dealing
        dealing = dealing._replace(passes=number) if dealing.rotates and self.count is None else dealing
        return replace(
            context, epoch=context.epoch * (self.count or _ENDLESS_PASSES) + number, dealing=dealing
        )

    def length(self, context: Context) -> int:
        if self.count is None:
            raise UnsizedError.of_no_end("repeat")
        return sum(self.input.length(self._pass(context, number)) for number in range(self.count))

    def extremes(self, context: Context) -> Extremes:
        fewest = most = 0
        for number in range(self.count or 1):
            if (extremes := self.input.extremes(self._pass(context, number))) is None:
                return None
            fewest, most = fewest + extremes[0], most + extremes[1]
        return None if self.count is None else (fewest, most) if self.count else (0, 0)

    def redealt(self, context: Context, states: RankStates, handover: Handover) -> State:
        reached = [state.get("pass", 0) for state in states if state is not None] or [0]
        if self.count is None:
            # To catch up with a rank that is far behind would be to give nothing but its records for long.
            numbers = range(max(min(reached), max(reached) - 1), max(reached) + 1)
        else:
            numbers = range(self.count if None in states else min(max(reached) + 1, self.count))

        def redeal(number: int, own: RankStates) -> State:
            return self.input.redealt(self._pass(context, number), own, handover)

        return redealt_in_turn(states, "pass", numbers, redeal)

    def stream(self, context: Context, state: State) -> Stream:
        number, start = state.get("pass", 0), state.get("from", {})
        if self.count == 0:
            return no_chunks()

        def open_in(inner: Context) -> Stream:
            return self._passes(inner, number, state, self.input.stream(self._pass(inner, number), start))

        bridges = context.options.device != "cpu" and self.gives_batches
        passes = self.prefetched(open_in, context, _BRIDGING_BATCHES) if bridges else open_in(context)
        return fruitful(passes) if self.count is None and self.unloaded is None else passes

    def _passes(self, context: Context, first: int, state: State, stream: Stream) -> Stream:
        empty_passes, read = 0, context.tally.read
        for number in count(first):
            empty_passes += 1
            with closing(nested(stream, in_turn(state, "pass", number))) as chunks:
                for chunk in chunks:
                    empty_passes, read = 0, context.tally.read
                    yield chunk
                    del chunk
            if number + 1 == self.count:
                return
            if self.count is None:
                check_progress(empty_passes, context.tally.read - read)
            stream = self.input.stream(self._pass(context, number + 1), start_of(state, number + 1))
