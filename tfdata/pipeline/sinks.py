"""Writing a plan's records: as planned units where that is possible, and otherwise as they come."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.policy import ErrorTally, Skip
from tfdata.engines.conversion import Conversion, convert
from tfdata.engines.local import run_locally
from tfdata.engines.report import Progress, Report, missing_features
from tfdata.engines.units import plan_units
from tfdata.formats.output.shard import ShardFormat
from tfdata.formats.output.shard_set import ShardSet
from tfdata.formats.output.writer import Output, RecordWriter, template_for
from tfdata.formats.source import Source
from tfdata.pipeline.epoch import lay_out
from tfdata.pipeline.execution import Execution, recipe_for
from tfdata.pipeline.fingerprint import fingerprint
from tfdata.pipeline.options import RunOptions
from tfdata.pipeline.planner import Segment
from tfdata.pipeline.serializing import SerializeStep
from tfdata.pipeline.stages import PlanStage, ToExamples

_RECORDS_PER_PROGRESS = 64


@dataclass(frozen=True)
class Sink:
    output: Output
    format: ShardFormat
    shards: int | None
    shard_size: int | str | None
    name_template: str | None
    overwrite: bool
    resume: bool


def write(
    source: Source,
    stages: Sequence[PlanStage],
    segments: Sequence[Segment],
    sink: Sink,
    options: RunOptions,
    on_error: Skip | None,
    progress: Callable[[Progress], object] | None,
) -> Report:
    if segments[-1].batch is not None:
        raise UsageError("files hold records, not batches; write the pipeline before batch()")
    if any(shard.even for segment in segments for shard in segment.shards):
        raise UsageError("shard(even=True) pads with repeated records, which a file must not hold")
    started, errors = time.perf_counter(), ErrorTally(on_error)
    declared = [name for stage in stages if isinstance(stage, ToExamples) for name in stage.fields]
    unplanned = _why_unplanned(source, segments, sink)
    if unplanned is None:
        report = _write_units(source, stages, segments, sink, options, errors, progress)
    elif sink.resume:
        raise UsageError(f"this conversion cannot be resumed: {unplanned}")
    else:
        report = _write_stream(source, segments, sink, options, errors, progress)
    if declared and isinstance(stages[-1], ToExamples):
        absent = {name: report.written for name in declared if report.written and name not in report.features}
        report = replace(report, missing=dict(sorted((report.missing | absent).items())))
    return replace(report, notes=dict(source.notes()) | report.notes, seconds=time.perf_counter() - started)


def _why_unplanned(source: Source, segments: Sequence[Segment], sink: Sink) -> str | None:
    """Why the output cannot be cut into independent units beforehand, if it cannot."""
    if hasattr(sink.output, "write"):
        return "the output is an open file"
    if source.one_shot:
        return "the source can be read only once"
    if len(segments) > 1 or segments[0].row_limit is not None:
        return f"{segments[-1].barrier or 'take'} has to see the records one after another"
    return None


def _inputs(source: Source) -> list[str]:
    return [part.file.location for part in source.parts if part.file is not None and part.file.location]


def _write_units(
    source: Source,
    stages: Sequence[PlanStage],
    segments: Sequence[Segment],
    sink: Sink,
    options: RunOptions,
    errors: ErrorTally,
    progress: Callable[[Progress], object] | None,
) -> Report:
    template = template_for(sink.shards, sink.shard_size, sink.name_template)
    with ShardSet(sink.output, sink.format, template, sink.overwrite) as output:  # type: ignore[arg-type]
        output.check(_inputs(source), sink.resume)
        order = lay_out(source, segments, options.seed, options.epoch).order
        units = plan_units(order, sink.shards, sink.shard_size)
        signature = None
        if sink.resume or template is not None:
            layout = [
                sink.format.records.name,
                vars(sink.format.records),
                sink.format.compression,
                sink.format.index,
            ]
            draws = [options.seed, options.epoch, options.device.partition(":")[0]]
            signature = {
                "inputs": fingerprint([source.description, [part.stamp() for part in source.parts]]),
                "options": fingerprint([stages, layout, draws, sink.shards, sink.shard_size, template], True),
            }
        recipe = recipe_for(source, segments[0], options, partial(SerializeStep, sink.format.records))
        conversion = Conversion(units, recipe, options.workers, options.processes)
        return convert(conversion, output, signature, sink.resume, errors, progress, run_locally)


def _write_stream(
    source: Source,
    segments: Sequence[Segment],
    sink: Sink,
    options: RunOptions,
    errors: ErrorTally,
    progress: Callable[[Progress], object] | None,
) -> Report:
    writer = RecordWriter(
        sink.output,
        sink.format,
        shards=sink.shards,
        shard_size=sink.shard_size,
        name_template=sink.name_template,
        overwrite=sink.overwrite,
        inputs=_inputs(source),
    )
    with writer:
        execution = Execution(
            source, segments, options, errors, sink=partial(SerializeStep, sink.format.records)
        )
        with closing(execution), closing(execution.outcomes()) as outcomes:
            for outcome in outcomes:
                if (
                    error := outcome if isinstance(outcome, TFDataError) else writer.add(outcome)
                ) is not None:
                    errors.handle(error)
                elif progress is not None and writer.count % _RECORDS_PER_PROGRESS == 0:
                    progress(Progress(writer.count + errors.count, None))
    features, missing = missing_features(writer.field_sets)
    return Report(
        paths=writer.paths,
        records=[shard.records for shard in writer.shards],
        bytes=sum(shard.bytes for shard in writer.shards),
        read=writer.count + errors.count + execution.filtered,
        filtered=execution.filtered,
        skipped=errors.count,
        errors=errors.errors,
        features=features,
        missing=missing,
        notes=dict(execution.tally.notes),
        stats=execution.tally.stats,
    )
