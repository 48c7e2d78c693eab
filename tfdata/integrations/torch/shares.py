"""The plan that gives one rank and one DataLoader worker their share of a pipeline."""

from dataclasses import replace

from tfdata.core.errors import UsageError
from tfdata.core.step import leaves
from tfdata.order.arrange import Shard, Slice, Take
from tfdata.order.skip import SkipFirst
from tfdata.pipeline import Pipeline
from tfdata.pipeline.pipeline import plan_of
from tfdata.plan.node import PlanStage
from tfdata.plan.stages.batch import Batch
from tfdata.plan.stages.combining import every_stage, rewritten
from tfdata.plan.stages.distribute import Distribute, Turns
from tfdata.plan.stages.map_windows import MapWindows
from tfdata.plan.stages.mix import Mixed
from tfdata.plan.stages.pack import Pack
from tfdata.plan.stages.pipe import Pipe
from tfdata.plan.stages.unique import Unique


def own_distribution(pipeline: Pipeline) -> Shard | None:
    stages = every_stage(plan_of(pipeline).stages)
    return next((stage.share for stage in stages if isinstance(stage, Distribute)), None)


def check_unsharded(pipeline: Pipeline) -> None:
    if any(isinstance(stage, Shard) for stage in every_stage(plan_of(pipeline).stages)):
        raise UsageError("this pipeline is sharded already, and the dataset shards it; remove shard()")


def leaves_records_out(pipeline: Pipeline) -> bool:
    plan = plan_of(pipeline)
    steps = leaves(step for node in plan.tree.walk() for step in node.steps)
    filters = any(step.filters and step.causes_padding for step in steps)
    return filters or any(isinstance(stage, Unique) for stage in every_stage(plan.stages))


def sharded(pipeline: Pipeline, shard: Shard | None, worker: int, workers: int) -> Pipeline:
    """The shares are cut ahead of the first stage that regroups records."""
    source, stages = plan_of(pipeline).source, plan_of(pipeline).stages
    regrouping = (
        at for at, stage in enumerate(stages) if isinstance(stage, Pipe | Batch | MapWindows | Pack)
    )
    position = next(regrouping, len(stages))
    if any(isinstance(stage, Take | SkipFirst) for stage in stages[position:]):
        raise UsageError(
            "every worker would apply this take() or skip() anew; put it before batch(), pack(), pipe() and "
            "map_windows(), or pass steps= with an endless plan"
        )
    shares: list[PlanStage] = [] if shard is None else [shard]
    if workers > 1:
        # Each pipeline of an endless mix is sliced by itself, and gives only some of a batch's rows.
        nodes = plan_of(pipeline).tree.walk()
        is_mixed = any(isinstance(node, Mixed) and node.is_endless for node in nodes)
        size = next((stage.size for stage in stages if isinstance(stage, Batch) and not is_mixed), None)
        shares.append(Slice(worker, workers, size or 1))
    return Pipeline(source, [*stages[:position], *shares, *stages[position:]])


def distributed(pipeline: Pipeline, shard: Shard, worker: int, workers: int) -> Pipeline:
    source, stages = plan_of(pipeline).source, list(plan_of(pipeline).stages)
    stage = Distribute(replace(shard, even=False))
    if own_distribution(pipeline) is not None:
        stages = rewritten(stages, lambda each: stage if isinstance(each, Distribute) else each)
    else:
        batching = (at for at, each in enumerate(stages) if _makes_batches(each))
        stages.insert(max(batching, default=len(stages)) + 1, stage)
    return Pipeline(source, [*stages, *[Turns(worker, workers)] * (workers > 1)])


def _makes_batches(stage: PlanStage) -> bool:
    return any(isinstance(each, Batch) for each in every_stage([stage]))
