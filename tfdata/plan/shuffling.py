"""`shuffle(n)` where it cannot be done in the source: after `batch`, `flat_map` or a `take` of results."""

from dataclasses import dataclass
from functools import partial

from tfdata.core.origin import Origin
from tfdata.core.random import Random, stage_key
from tfdata.core.table import Table
from tfdata.order.arrange import Ordering, Shard, Slice
from tfdata.plan.handover import Handover, RankStates, beneath
from tfdata.plan.node import Needs, Node, Over
from tfdata.runtime.gather import gather, regrouped, reopened
from tfdata.runtime.stream import Context, State, Stream


@dataclass(frozen=True, eq=False)
class Shuffled(Over):
    """Permutes each window of `size` records. A resumed run makes the open window again."""

    name = "shuffle"

    size: int
    nth: int
    """How many such nodes lie directly beneath it."""

    def text(self) -> str:
        return f"shuffle: a buffer of {self.size:,}"

    @property
    def is_random(self) -> bool:
        return True

    def lets_pass(self, stage: Ordering) -> bool:
        return isinstance(stage, Shard | Slice)

    def placed(self, needs: Needs) -> Node:
        # A window of records is too large to wait on a GPU.
        beneath = needs if self.gives_batches else needs._replace(ending="host", batch_size=None)
        return super().placed(beneath)

    def length(self, context: Context) -> int:
        return self.input.length(context)

    @property
    def holds_records(self) -> bool:
        return True

    def is_open(self, state: State) -> bool:
        return "given" in state

    def redealt(self, context: Context, states: RankStates, handover: Handover) -> State:
        return {"from": self.input.redealt(context, beneath(states), handover)}

    def stream(self, context: Context, state: State) -> Stream:
        key = stage_key(context.options.seed, context.epoch, "shuffle", self.nth)

        def permuted(window: Table, number: int) -> Table:
            return window.take(Random.for_record(key, Origin(0, number)).permutation(len(window)))

        groups = gather(reopened(partial(self.input.stream, context), state), self.size, context.tally)
        return regrouped(groups, permuted, state)
