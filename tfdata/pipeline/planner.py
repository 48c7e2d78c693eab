"""From the stages that a user wrote to what runs.

Record stages depend on nothing but their record, so `shard` and `shuffle` move ahead of them, to where
records are still encoded or unread. What cannot be moved past, such as a pipe, starts a new segment.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, pairwise
from typing import Any, Literal

from tfdata.formats.source import Source
from tfdata.formats.tfrecord.column_parser import ColumnParser, can_parse_columns
from tfdata.formats.tfrecord.reader import RecordLoader
from tfdata.order.arrange import Ordering, Shard, Shuffle, Take
from tfdata.pipeline.serializing import SerializeStep
from tfdata.pipeline.stages import (
    Filter,
    Pipe,
    PlanStage,
    RecordStage,
    ToExamples,
    ToSamples,
    ToSamplesByBlock,
    Transform,
)
from tfdata.stream.batching import Batch
from tfdata.stream.block_samples import BlockSamplesStep
from tfdata.transform.decoding import ExampleDecoder
from tfdata.transform.encoding import ExampleEncoder
from tfdata.transform.readers import unless_empty
from tfdata.transform.steps import RecordStep, Stage, Step, TransformStep, name_stages

Ending = Literal["rows", "anywhere", "host", "gpu"]
"""Where arrays must be after the last step. "rows" is anywhere, and on their way into a batch."""

_WORTH_COMPILING = 32 << 20
"""A smaller input is parsed by protobuf sooner than compiled code is loaded."""


@dataclass
class Segment:
    """Stages that run in the order of these fields."""

    barrier: str | None = None
    """The stage that kept this segment from joining the one before."""
    pipe: Pipe | None = None
    ordering: list[Ordering] = field(default_factory=list)
    work: list[RecordStage] = field(default_factory=list)
    row_limit: int | None = None
    batch: Batch | None = None
    after_batch: list[Stage] = field(default_factory=list)
    batch_limit: int | None = None
    follows_batch: bool = False
    is_last: bool = True

    @property
    def filters(self) -> bool:
        return any(isinstance(stage, Filter) for stage in self.work)

    @property
    def batch_info(self) -> dict[str, Any]:
        """What the stages after `batch` must know of the entries that were declared before it."""
        declared = (
            getattr(stage.transformation, "batch_info", {}) for stage in self.work if isinstance(stage, Stage)
        )
        return {name: info for each in declared for name, info in each.items()}

    @property
    def shards(self) -> list[Shard]:
        return [stage for stage in self.ordering if isinstance(stage, Shard)]

    @property
    def is_random(self) -> bool:
        return (
            any(isinstance(stage, Shuffle) for stage in self.ordering)
            or any(isinstance(stage, Stage) and stage.is_random for stage in [*self.work, *self.after_batch])
            or (self.batch is not None and self.batch.bucket_by is not None)
        )


def plan(stages: Sequence[PlanStage]) -> list[Segment]:
    segments = [Segment()]
    names: Counter[str] = Counter()
    for position, stage in enumerate(stages):
        segment = segments[-1]
        if isinstance(stage, Pipe):
            segments.append(Segment("pipe", stage))
            continue
        if isinstance(stage, Transform):
            named = name_stages([stage.transformation], names)[0]
            segment.after_batch.append(named) if segment.batch else segment.work.append(named)
            continue
        if segment.batch is not None and isinstance(stage, Take):
            segment.batch_limit = min(stage.count, _or_endless(segment.batch_limit))
            continue
        if segment.batch is not None or (segment.row_limit is not None and _changes_membership(stage)):
            segments.append(segment := Segment("batch" if segment.batch else "take"))
        if isinstance(stage, Batch):
            segment.batch = stage
        elif isinstance(stage, Take) and _counts_results(segment, stages[position + 1 :]):
            segment.row_limit = stage.count
        elif isinstance(stage, Ordering):
            segment.ordering.append(stage)
        else:
            segment.work.append(stage)
    for earlier, later in pairwise(segments):
        earlier.is_last, later.follows_batch = False, earlier.follows_batch or earlier.batch is not None
    return segments


def _or_endless(limit: int | None) -> int:
    return 2**62 if limit is None else limit


def _changes_membership(stage: PlanStage) -> bool:
    return isinstance(stage, Filter | Ordering)


def _counts_results(segment: Segment, later: Sequence[PlanStage]) -> bool:
    """Whether `take` waits for records to come through the work, so that skipped ones do not count."""
    return segment.filters or (bool(segment.work) and not any(map(_changes_membership, later)))


def build_steps(
    work: Sequence[RecordStage],
    device: str,
    last: Callable[[], SerializeStep] | None = None,
    ending: Ending = "anywhere",
    on_gpu: bool = False,
    workers: int = 0,
) -> list[Step]:
    steps: list[Step] = []
    for is_transform, group in groupby(work, lambda stage: isinstance(stage, Stage)):
        stages: list[Any] = list(group)
        steps += _fused(stages, device) if is_transform else map(_record_step, stages)
    if last is not None:
        serialize, final = last(), work[-1] if work else None
        if isinstance(final, ToExamples) and serialize.absorb(ExampleEncoder(final.fields, final.infer)):
            steps.pop()
        if not steps:
            serialize.take_blocks()
        steps.append(serialize)
    if device != "cpu":
        from tfdata.pipeline.gpu import with_transfers
        from tfdata.pipeline.gpu_helpers import add_helpers

        steps = with_transfers(steps, device, ending, on_gpu)
        add_helpers(steps, workers)
    seen: Counter[str] = Counter()
    for step in steps:
        seen[step.name] += 1
        step.name += f" ({seen[step.name]})" if seen[step.name] > 1 else ""
    return steps


def ending_of(segment: Segment) -> Ending:
    if segment.batch is not None:
        return "rows" if segment.batch.bucket_by is None else "anywhere"
    return "host" if not segment.is_last else "gpu" if segment.follows_batch else "anywhere"


def gpu_batch_steps(segment: Segment, device: str) -> list[Step]:
    """What a batch goes through after it has been collated and copied to a GPU."""
    if segment.is_last and not segment.after_batch:
        return []
    return build_steps(segment.after_batch, device, None, "gpu" if segment.is_last else "host", on_gpu=True)


def _is_operator(stage: RecordStage) -> bool:
    return isinstance(stage, Stage) and hasattr(stage.transformation, "lower")


def _fused(stages: Sequence[Stage], device: str) -> list[Step]:
    if not any(map(_is_operator, stages)):
        return list(map(TransformStep, stages))  # A plain conversion loads none of the operators' libraries.
    from tfdata.pipeline.fusion import fuse

    return fuse(stages, device)


def _record_step(stage: Filter | ToExamples | ToSamples) -> Step:
    if isinstance(stage, ToExamples):
        return RecordStep("to_examples", ExampleEncoder(stage.fields, stage.infer), is_light=True)
    if isinstance(stage, ToSamplesByBlock):
        return BlockSamplesStep(stage.fields, stage.checksums)
    if isinstance(stage, ToSamples):
        return RecordStep("to_samples", ExampleDecoder(stage.fields), is_light=True)
    if stage.predicate is None:
        return RecordStep("filter_empty", unless_empty, is_light=True)
    return RecordStep("filter", partial(_kept, stage.predicate))


def _kept(predicate: Callable[[Any], object], record: Any) -> Any:
    return record if predicate(record) else None


def column_parser(source: Source, segment: Segment) -> ColumnParser | None:
    """The parser that does all the work of `segment`, if there is one."""
    batch, first = segment.batch, _parsed_by_block(source, segment)
    if first is None or batch is None or batch.bucket_by or batch.pad or len(segment.work) != 1:
        return None
    return ColumnParser(first.fields, first.checksums)


def work_of(source: Source, segment: Segment, device: str) -> list[RecordStage]:
    """The record stages, less what `column_parser` does."""
    if column_parser(source, segment):
        return []
    first = _parsed_by_block(source, segment) if device == "cpu" else None
    if (
        first is None
        or source.one_shot
        or (source.parts[0].byte_size or 0) * len(source.parts) < _WORTH_COMPILING
    ):
        return segment.work
    return [first, *segment.work[1:]]


def _parsed_by_block(source: Source, segment: Segment) -> ToSamplesByBlock | None:
    load, stage = source.load, segment.work[0] if segment.work and not segment.barrier else None
    if (
        not isinstance(load, RecordLoader)
        or load.record_type != "example"
        or not isinstance(stage, ToSamples)
    ):
        return None
    if stage.fields is None or not can_parse_columns(stage.fields):
        return None
    return ToSamplesByBlock(stage.fields, load.checksums)


def feeds_a_gpu(segment: Segment, device: str) -> bool:
    return device != "cpu" and any(map(_is_operator, segment.work))
