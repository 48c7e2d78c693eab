"""`distribute`: every rank goes through the same batches, and makes only its own rows of each."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from tfdata.core.errors import UsageError
from tfdata.core.identity import Setting, tagged
from tfdata.core.step import Line, Step, leaves
from tfdata.core.table import Table
from tfdata.order.arrange import Shard
from tfdata.plan.batching import DROPPED, Batcher
from tfdata.plan.counted import Counted
from tfdata.plan.node import READER, Node, Planning, Stage
from tfdata.plan.read import Read, shards_in
from tfdata.plan.shuffling import Shuffled
from tfdata.plan.stages.batch import Batched
from tfdata.plan.stages.combining import Combined
from tfdata.plan.stages.repeat import Repeated
from tfdata.plan.work import Work, peeled
from tfdata.runtime.endless import fruitful
from tfdata.runtime.gather import Group, Groups, gather, gather_slots, reopened
from tfdata.runtime.sharing import Shares, Sharing
from tfdata.runtime.stream import Context, Dealing, State, Stream


@tagged("Distribute")
@dataclass(frozen=True)
class Distribute(Stage):
    makes_entries = False

    share: Shard

    def settings(self) -> dict[str, Setting]:
        """Without the rank and the world size, so that a state fits any."""
        return {}

    def onto(self, node: Node, planning: Planning) -> Node:
        if isinstance(node, Counted | Repeated | Shuffled | Combined) and node.gives_batches:
            return node.with_inputs(lambda each: self.onto(each, planning))
        if type(node) is not Batched:
            raise _misplaced(node)
        size, ranks = node.options.full_size, self.share.world_size
        if size is not None and size % ranks:
            fitting = " or ".join(f"{each:,}" for each in (size - size % ranks, size + -size % ranks) if each)
            reason = f"{ranks} ranks cannot share a batch of {size:,} equally; make it {fitting}"
            raise UsageError(reason, stage="distribute")
        if not node.options.pad_last_batch:
            raise UsageError("it fills a batch from its own rows; remove pad_last_batch", stage="distribute")
        head, tail = (node.input, ()) if node.options.takes_rows else _own_work(node.input)
        works = bool(tail) or head.unloaded is not None
        sharing = Sharing(self.share.rank, ranks, size)
        beneath = Work(head, tail) if works else head
        return Distributed(beneath, node.options, node.collator, sharing=sharing, works=works)


@tagged("NumWorkers")
@dataclass(frozen=True)
class Turns(Stage):
    """The end of a distributed plan in one of a rank's loader processes, which give its batches in turn."""

    makes_entries = False

    turn: int
    turns: int

    def settings(self) -> dict[str, Setting]:
        return {"turn": Setting(self.turn), "turns": Setting(self.turns)}

    def onto(self, node: Node, planning: Planning) -> Node:
        if isinstance(node, Work) and not node.on_caller:
            return replace(node, input=self.onto(node.input, planning))
        if isinstance(node, Distributed):
            return replace(node, sharing=replace(node.sharing, turn=self.turn, turns=self.turns))
        return _InTurn(node, f"part {self.turn} of {self.turns}", self.turn, step=self.turns)


class _InTurn(Counted):
    """Whose turn a batch is depends on a later stage, so each process makes them all."""


def makes_batches_in_vain(tree: Node) -> bool:
    return any(isinstance(node, _InTurn) for node in tree.walk())


def _misplaced(node: Node) -> UsageError:
    if any(isinstance(each, Distributed) for each in node.walk()):
        return UsageError("this plan is distributed already", stage="distribute")
    later = ", and the stages on batches after it, where they get this rank's rows" * node.gives_batches
    return UsageError(
        f"it shares out the rows of each batch; put it right after batch(){later}", stage="distribute"
    )


def _own_work(node: Node) -> tuple[Node, tuple[Step, ...]]:
    """What every rank must do, and the steps after that, which a rank does for its own rows alone."""
    if isinstance(node, Repeated | Shuffled) or (isinstance(node, Counted) and not node.renumbers):
        head, tail = _own_work(node.input)
        if isinstance(node, Shuffled) and head.unloaded is not None:
            return node, ()
        return replace(node, input=head), tail
    head, tail = peeled(node)
    if head not in node.inputs or head.unloaded is not None:
        return head, tail
    head, earlier = _own_work(head)
    return head, earlier + tail


def check_same_steps(tree: Node) -> None:
    """Raise if a distributed plan could give its ranks different numbers of steps, or lose records."""
    nodes = list(tree.walk())
    if not any(isinstance(node, Distributed) for node in nodes):
        return
    for node in nodes:
        shards = shards_in(node.ordering) if isinstance(node, Read) else []
        if any(shard.world_size > 1 or shard.even for shard in shards) or (
            type(node) is Counted and node.step > 1
        ):
            raise UsageError("it does the sharding itself; remove shard()", stage="distribute")
        uneven = [step.name for step in leaves(node.steps) if step.filters or step.expands]
        if uneven and any(isinstance(each, Distributed) for each in node.walk()):
            reason = "after distribute it would give the ranks different steps; put it before batch()"
            raise UsageError(reason, stage=uneven[0])


def ranks_sharing(tree: Node) -> int | None:
    """The world size of a plan that is distributed."""
    return next((node.sharing.ranks for node in tree.walk() if isinstance(node, Distributed)), None)


@dataclass(frozen=True, eq=False)
class Distributed(Batched):
    sharing: Sharing = field(kw_only=True)
    works: bool = field(kw_only=True)
    """Whether its input is the work that is done for this rank's rows alone."""

    @property
    def rows_to_work_on(self) -> int | None:
        size = self.options.size
        return size // self.sharing.ranks if size and self.works else size

    @property
    def _common(self) -> Node:
        return self.input.inputs[0] if self.works else self.input

    def lines(self) -> Iterator[Line]:
        rank, ranks = self.sharing.rank, self.sharing.ranks
        yield Line(READER, "on every rank, for the records of all:")
        yield from map(Line.indented, self._common.lines())
        yield Line(READER, f"  {self.text()}")
        yield Line(READER, f"distribute: the rows of rank {rank} of {ranks}")
        yield from self.input.own_lines() if self.works and isinstance(self.input, Work) else ()
        yield from self.collator.lines()

    def dealing(self, context: Context) -> Context:
        return replace(context, dealing=Dealing(shard_size=self.options.shard_size))

    def stream(self, context: Context, state: State) -> Stream:
        workers = self.input.workers if self.works and isinstance(self.input, Work) else None
        groups = self.groups(self.dealing(context), state)
        if self.options.last_batch == "drop" and self.sharing.size is not None:
            groups = _full(groups, self.sharing.size, context)
        shares = self.sharing.of(groups, state.get("batches", 0), workers, context)
        batches = _batches(shares, self.batcher(context, state))
        return fruitful(batches) if self.is_endless else batches

    def groups(self, context: Context, state: State) -> Groups:
        if not self.works:
            return super().groups(context, state)
        stream, size = reopened(partial(self._common.stream, context), state), self.options.size
        assert size is not None
        return (
            gather(stream, size, context.tally)
            if self._common.unloaded is None
            else gather_slots(stream, size)
        )


def _full(groups: Groups, size: int, context: Context) -> Groups:
    with closing(groups):
        for group in groups:
            if isinstance(group, Group) and group.length < size:
                context.tally.notes[DROPPED] += group.length
            else:
                yield group
            del group


def _batches(shares: Shares, batcher: Batcher) -> Stream:
    with closing(shares):
        for share in shares:
            if isinstance(share, Table):
                yield batcher.error(share)
            else:
                batcher.given = share.number
                yield batcher.batch(share.whole, share.tables, share.is_padding)
            del share
