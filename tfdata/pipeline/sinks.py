"""Writing a plan's records: as planned units where that is possible, and otherwise as they come."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial

from tfdata.core.errors import TFDataError, UsageError, check_choice
from tfdata.core.policy import ErrorTally, Skip
from tfdata.formats.source import Source
from tfdata.order.survey import ask_each
from tfdata.pipeline.epoch import lay_out
from tfdata.pipeline.execution import Execution, recipe_for
from tfdata.pipeline.planner import Segment
from tfdata.pipeline.serializing import SerializeStep
from tfdata.pipeline.stages import PlanStage, ToExamples
from tfdata.plan.identity import fingerprint
from tfdata.runtime.options import RunOptions
from tfdata.sinks.conversion import Conversion, Engine, convert
from tfdata.sinks.local import LocalEngine
from tfdata.sinks.record_writer import Output, RecordWriter, template_for
from tfdata.sinks.report import Progress, Report, missing_features
from tfdata.sinks.shard import ShardFormat
from tfdata.sinks.shard_set import ShardSet
from tfdata.sinks.units import Receipt, plan_units
from tfdata.storage.journal import JOURNAL_VERSION, Signature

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
    engine: Engine


def engine_for(name: str, address: str | None, workers: int | None, options: RunOptions) -> Engine:
    """`workers` is as the caller gave it: on Ray, `None` means the whole cluster."""
    check_choice("engine", name, ("local", "ray"))
    if name == "local":
        if address is not None:
            raise UsageError('an address needs engine="ray" (--engine ray)')
        return LocalEngine(options.workers, options.processes)
    if options.device != "cpu":
        raise UsageError('engine="ray" runs on CPUs only')
    from tfdata.sinks.cluster import import_ray

    import_ray()
    from tfdata.sinks.distributed import RayEngine

    return RayEngine(address, None if workers is None else max(workers, 1))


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
    unplanned = (
        "the output is an open file" if hasattr(sink.output, "write") else why_unplanned(source, segments)
    )
    if unplanned is None:
        report = _write_units(source, stages, segments, sink, options, errors, progress)
    elif sink.resume:
        raise UsageError(f"this conversion cannot be resumed: {unplanned}")
    elif not isinstance(sink.engine, LocalEngine):
        raise UsageError(f"this conversion cannot be split into Ray tasks: {unplanned}")
    else:
        report = _write_stream(source, segments, sink, options, errors, progress)
    if declared and isinstance(stages[-1], ToExamples):
        absent = {name: report.written for name in declared if report.written and name not in report.features}
        report = replace(report, missing=dict(sorted((report.missing | absent).items())))
    report.warn_if_empty()
    return replace(report, seconds=time.perf_counter() - started)


def why_unplanned(source: Source, segments: Sequence[Segment]) -> str | None:
    """Why the records cannot be cut into independent units beforehand, if it cannot."""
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
        signature_in = _signatures(source, stages, sink, options, template)
        signature = signature_in(JOURNAL_VERSION) if signature_in else None
        resumes = sink.resume and signature_in is not None and output.can_resume(signature_in)
        with sink.engine.started(source) as source:
            order = lay_out(source, segments, options.seed, options.epoch).order
            units = plan_units(order, sink.shards, sink.shard_size)
            if resumes:
                receipts = output.resume(len(units), signature)
                kept = {number: Receipt.from_json(each) for number, each in receipts.items()}
            else:
                kept = {}
                output.begin(len(units), signature)
            recipe = recipe_for(source, segments[0], options, partial(SerializeStep, sink.format.records))
            report = convert(Conversion(units, recipe), output, kept, errors, progress, sink.engine)
            return replace(report, notes=dict(source.notes() + Counter(report.notes)))


def _signatures(
    source: Source, stages: Sequence[PlanStage], sink: Sink, options: RunOptions, template: str | None
) -> Callable[[int], Signature] | None:
    """What a resumed conversion must find unchanged, for each version of the journal."""
    if template is None and not sink.resume and any(part.thread_bound for part in source.parts):
        return None  # One file has little to resume, and stamping a user's records means reading them all.
    format = sink.format
    layout = [format.records.name, format.records.options(), format.compression, format.index]
    draws = [options.seed, options.epoch, options.device.partition(":")[0]]
    inputs = fingerprint([source.description, ask_each(lambda part: part.stamp(), source.parts)])
    settings = [stages, layout, draws, sink.shards, sink.shard_size, template]
    return cache(lambda version: {"inputs": inputs, "options": fingerprint(settings, True, version)})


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
        on_error=errors,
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
        if not writer.count and not writer.replaces_records():
            execution.refuse_if_all_skipped()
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
        notes=dict(source.notes()) | dict(execution.tally.notes),
        stats=execution.tally.stats,
    )
