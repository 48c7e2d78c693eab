"""A plan in words: what runs, in which order and where."""

from collections.abc import Iterator, Sequence

from tfdata.formats.source import Source
from tfdata.order.arrange import Ordering, Shard, Shuffle, Take
from tfdata.pipeline.planner import (
    Segment,
    build_steps,
    column_parser,
    ending_of,
    gpu_batch_steps,
    work_of,
)
from tfdata.transform.steps import Step

_READER, _CALLER = "reader", "caller"


def explain(source: Source, segments: Sequence[Segment], device: str) -> str:
    files = len(source.parts)
    rows = [(_READER, f"read {source.description}: {files:,} {'input' if files == 1 else 'inputs'}")]
    for segment in segments:
        rows += _rows(source, segment, device)
    width = max(len(place) for place, _ in rows)
    return "\n".join(f"{place:{width}}  {what}" for place, what in rows)


def _rows(source: Source, segment: Segment, device: str) -> Iterator[tuple[str, str]]:
    if segment.pipe is not None:
        function = segment.pipe.function
        yield _CALLER, f"pipe: {getattr(function, '__name__', type(function).__name__)}"
    for stage in segment.ordering:
        yield (
            _CALLER if segment.barrier else _READER,
            _ordering(stage, source.slow_to_load and not segment.barrier),
        )
    if parser := column_parser(source, segment):
        yield "cpu", f"{parser.name}: frames, checks and parses whole blocks in one pass"
    else:
        yield from _steps(build_steps(work_of(source, segment, device), device, None, ending_of(segment)))
    if segment.row_limit is not None:
        yield _READER, f"take {segment.row_limit:,}"
    if (batch := segment.batch) is not None:
        bucketed = ", bucketed by length" if batch.bucket_by is not None else ""
        yield _READER, f"batch {batch.size:,} (last batch: {batch.last_batch}{bucketed})"
        if device != "cpu":
            yield device, "copy to the GPU: any arrays of the batch that are on the host"
            for place, what in _steps(gpu_batch_steps(segment, device)):
                yield _CALLER if place == "cpu" else place, f"{what}, on whole batches"
    for named in segment.after_batch if device == "cpu" else ():
        yield _CALLER, f"{named.name}, on whole batches"
    if segment.batch_limit is not None:
        yield _CALLER, f"take {segment.batch_limit:,} batches"


def _steps(steps: Sequence[Step]) -> Iterator[tuple[str, str]]:
    for step in steps:
        if uploaded := getattr(step, "uploads", None):
            yield step.place, f"copy to the GPU: {uploaded!r}"
        yield step.place, f"fused: {step.name}" if " + " in step.name else step.name
        step.close()


def _ordering(stage: Ordering, is_listing: bool) -> str:
    if isinstance(stage, Shard):
        return f"shard {stage.rank} of {stage.world_size}" + (", even" if stage.even else "")
    if isinstance(stage, Shuffle):
        if stage.buffer_size is None or is_listing:
            return "shuffle: a permutation of all records"
        return f"shuffle: file order, {stage.interleave} files interleaved, a buffer of {stage.buffer_size:,}"
    return f"take {stage.count:,}" if isinstance(stage, Take) else f"part {stage.index} of {stage.count}"
