"""How a plan grows: a step joins the work at its top, and an ordering sinks as far as it may."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfdata.core.errors import UsageError
from tfdata.core.step import Step
from tfdata.order.arrange import Ordering, Shard, Shuffle, Slice, Take
from tfdata.order.skip import SkipFirst
from tfdata.plan.branches import Branches
from tfdata.plan.counted import Counted, closed
from tfdata.plan.node import Node, Over
from tfdata.plan.read import Read, ordering_text
from tfdata.plan.shuffling import Shuffled
from tfdata.plan.work import Work


@dataclass(frozen=True, eq=False)
class NewSource(Over):
    """A node that makes a source of what it is given, and orders that as `Read` does."""

    ordering: tuple[Ordering, ...]


def with_step(node: Node, step: Step, on_caller: bool = False, is_apart: bool = False) -> Node:
    # To skip a batch would be to lose good records, and to leave the ranks uneven.
    step.is_fatal = step.is_fatal or (node.gives_batches and not step.filters)
    if isinstance(node, Counted) and node.is_limit and not step.filters and not step.expands:
        return replace(node, input=with_step(node.input, step, on_caller, is_apart))
    if (
        isinstance(node, Work)
        and not (is_apart or node.is_apart)
        and (node.on_caller == on_caller or on_caller)
    ):
        return replace(node, own_steps=(*node.own_steps, step))
    return Work(closed(node), (step,), on_caller, is_apart=is_apart)


def with_ordering(node: Node, stage: Ordering, changes_follow: bool) -> Node:
    """`changes_follow` says whether a filter or another ordering comes later."""
    if (
        isinstance(stage, Take | SkipFirst)
        and isinstance(node, Work)
        and _counts_results(node, changes_follow)
    ):
        return replace(_counted(node, stage), is_limit=isinstance(stage, Take))
    return _sunk(closed(node), stage)


def _counts_results(work: Work, changes_follow: bool) -> bool:
    """Whether a take or skip counts what comes out of the work, so that skipped ones do not count."""
    return work.uneven_step is not None or (any(map(_is_the_users, work.steps)) and not changes_follow)


def _is_the_users(step: Step) -> bool:
    """Loading is no stage, but the stages of the pipelines of a `concat` are."""
    return not isinstance(step, Branches) or any(map(_is_the_users, step.inner))


def _sunk(node: Node, stage: Ordering) -> Node:
    if isinstance(stage, Shard) and stage.even and not isinstance(node, Read) and not node.lets_pass(stage):
        raise UsageError(
            "shard(even=True) must come before any pipe or batch, and before a take of filtered or repeated "
            f"records, but here it follows {node.name}. Move it, or pass even=False, also to a torch dataset"
        )
    if isinstance(node, Read | NewSource):
        ordering: Sequence[object] = (*node.ordering, stage)
        return replace(node, ordering=ordering)  # type: ignore[arg-type]
    if node.lets_pass(stage):
        return node.passed_by(stage, lambda each: _sunk(closed(each), stage))
    if not isinstance(stage, Shuffle):
        return _counted(node, stage)
    if stage.buffer_size is None:
        reason = (
            "a global shuffle needs records that can be read by position, and these are made as the run goes"
        )
        raise UsageError(f"{reason}; shuffle earlier, or pass a buffer size", stage="shuffle")
    return Shuffled(node, stage.buffer_size, node.nth + 1 if isinstance(node, Shuffled) else 0)


def _counted(node: Node, stage: Shard | Slice | Take | SkipFirst) -> Counted:
    label = ordering_text(stage)
    if isinstance(stage, Slice):
        return Counted(node, label, stage.index, step=stage.count)
    if isinstance(stage, Shard):
        if stage.by == "file" and stage.world_size > 1:
            raise UsageError(
                f'by="file" needs at least {stage.world_size} whole files, ahead of any take or shard'
            )
        return Counted(node, label, stage.rank, step=stage.world_size)
    label += " batches" if node.gives_batches else ""
    return (
        Counted(node, label, stop=stage.count)
        if isinstance(stage, Take)
        else Counted(node, label, stage.count)
    )
