"""From the stages that a user wrote to a tree of nodes."""

from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

from tfdata.core.errors import UsageError
from tfdata.core.policy import Ignoring
from tfdata.core.step import leaves, tell_apart
from tfdata.formats.source import Source
from tfdata.order.arrange import Ordering
from tfdata.plan.growing import with_ordering
from tfdata.plan.node import Needs, Node, PlanStage
from tfdata.plan.padding import Padded
from tfdata.plan.read import Read
from tfdata.plan.stages.batch import Batched
from tfdata.plan.stages.combining import rewritten
from tfdata.plan.stages.concat import Concat
from tfdata.plan.stages.distribute import Distribute, check_same_steps
from tfdata.plan.stages.filter import Filter
from tfdata.plan.stages.mix import Mix
from tfdata.plan.stages.pack import Packed
from tfdata.plan.stages.repeat import Repeat
from tfdata.plan.stages.transform import Transform
from tfdata.plan.stages.unbatch import Unbatch
from tfdata.plan.work import Work
from tfdata.runtime.options import Ending, RunOptions
from tfdata.runtime.reader import StreamReader
from tfdata.runtime.stream import Context
from tfdata.transform.stages import traits_of


def plan(source: Source, stages: Sequence[PlanStage]) -> Node:
    return _Planner().grow(source, stages, changes_follow=False)


def place(tree: Node, options: RunOptions) -> Node:
    """The tree of one run. Close it afterwards."""
    ending: Ending = "anywhere" if tree.collate is None else "gpu"
    placed = tree.placed(Needs(options, ending, info=False))
    tell_apart(step for node in placed.walk() for step in node.steps)
    return placed


class _Planner:
    def __init__(self) -> None:
        self.names: Counter[str] = Counter()
        self._changes_follow = False

    def grow(self, source: Source, stages: Sequence[PlanStage], changes_follow: bool) -> Node:
        node: Node = Work(Read(source))
        earlier: list[PlanStage] = []
        for position, stage in enumerate(stages):
            later = stages[position + 1 :]
            self._changes_follow = changes_follow or any(
                isinstance(each, Filter | Ordering) for each in later
            )
            if isinstance(stage, Transform) and traits_of(stage.transformation).needs_scan:
                stage = _after_a_scan(stage, source, earlier)
            if isinstance(stage, Ordering):
                node = with_ordering(node, stage, self._changes_follow)
            else:
                node = stage.onto(node, self)
            earlier.append(stage)
        _check_evenness(node)
        check_same_steps(node)
        return Padded(node) if _is_even(node) else node

    def branch(self, source: Source, stages: Sequence[PlanStage]) -> Node:
        planner = _Planner()
        node = planner.grow(source, stages, self._changes_follow)
        self.names |= planner.names
        return node


def _after_a_scan(stage: Transform, source: Source, earlier: Sequence[PlanStage]) -> Transform:
    """It is shown every record of the whole source as that reaches it, without the bad ones."""
    source.require_rereadable("a scan of the whole dataset")
    with closing(
        all_records(source, [each for each in earlier if not isinstance(each, Ordering)])
    ) as samples:
        return Transform(stage.transformation.after_scan(samples))


def all_records(source: Source, stages: Sequence[PlanStage]) -> Generator[Any, None, None]:
    """For a look ahead of the run: one pass, without batches, and without the bad records."""
    stages = rewritten(stages, _for_one_pass)
    tree = plan(source, stages)
    tree = plan(source, [*stages, Unbatch()]) if tree.gives_batches else tree
    with closing(place(tree, RunOptions())) as placed:
        context = Context.of(RunOptions(), Ignoring())
        with StreamReader(placed.stream(context, {}), context.tally) as records:
            yield from records


def _for_one_pass(stage: PlanStage) -> PlanStage | None:
    if isinstance(stage, Mix):
        return Concat(stage.sources, stage.chains)
    return None if isinstance(stage, Repeat | Distribute) else stage


def _is_even(node: Node) -> bool:
    return any(shard.even for shard in node.open_shards)


def _check_evenness(tree: Node) -> None:
    """Padding makes up for fewer records, but only before `batch`, and nothing makes up for more."""
    advice = "use distribute(), or pass even=False and repeat() for a number of steps"
    if _is_even(tree) and _has_packed_passes(tree):
        reason = "shard(even=True) can give the ranks equal numbers of batches, but not of packed rows"
        raise UsageError(f"{reason}; add batch(), or {advice}", stage="pack")
    for node in tree.walk():
        for step in () if node.is_endless else leaves(node.steps):
            if step.expands and not step.undoes_batches and (_is_even(node) or _is_evened(node)):
                reason = "shard(even=True) fixes the length of an epoch, which this stage may exceed"
                raise UsageError(f"{reason}; {advice}", stage=step.name)
            if step.filters and _is_evened(node):
                raise UsageError(
                    "a filter of whole batches would undo shard(even=True); filter before batch()"
                )


def _has_packed_passes(node: Node) -> bool:
    """Whether it packs, other than within a plan that has no end."""
    return not node.is_endless and (isinstance(node, Packed) or any(map(_has_packed_passes, node.inputs)))


def _is_evened(tree: Node) -> bool:
    return any(
        isinstance(node, Batched) and not node.is_undone and _is_even(node.input) for node in tree.walk()
    )
