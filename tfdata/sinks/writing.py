"""Writing a plan's records: as planned units where that is possible, and otherwise as they come."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter
from typing import Literal, TypedDict

from tfdata.core.errors import UsageError, check_choice
from tfdata.core.fields import Field
from tfdata.core.policy import ErrorTally, Ignoring, Skip
from tfdata.core.schema import FeatureTally
from tfdata.core.step import leaves
from tfdata.formats.arrow import lean_memory
from tfdata.formats.encoded import count_features
from tfdata.formats.serializing import serializer_for
from tfdata.formats.settling import OneKind
from tfdata.formats.source import Source
from tfdata.formats.tfrecord.writer import TFRecordFormat
from tfdata.order.arrange import Shard, Shuffle, Take
from tfdata.order.survey import ask_each
from tfdata.plan.counted import Counted
from tfdata.plan.foresight import foreseen
from tfdata.plan.growing import NewSource, with_step
from tfdata.plan.identity import fingerprint
from tfdata.plan.job import Job, order_of, why_inseparable
from tfdata.plan.node import Node, PlanStage, Stage
from tfdata.plan.padding import Padded
from tfdata.plan.plan import Plan
from tfdata.plan.planner import place
from tfdata.plan.read import Read
from tfdata.plan.rewrites import is_operator
from tfdata.plan.stages.combining import Combining
from tfdata.plan.stages.distribute import Distributed
from tfdata.plan.stages.filter import Filter
from tfdata.plan.stages.repeat import Repeated
from tfdata.plan.stages.transform import ToExamples, ToSamples, Transform
from tfdata.plan.stages.unique import Deduplicated
from tfdata.plan.work import Work
from tfdata.runtime.options import RunOptions
from tfdata.runtime.stream import Context
from tfdata.sinks.conversion import Conversion, Engine, convert
from tfdata.sinks.local import LocalEngine
from tfdata.sinks.record_writer import Output, RecordWriter, template_for
from tfdata.sinks.report import Progress, Report
from tfdata.sinks.settled import learn_from, settled
from tfdata.sinks.shard import ShardFormat
from tfdata.sinks.shard_set import ShardSet
from tfdata.sinks.storing import store
from tfdata.sinks.units import Receipt, plan_units
from tfdata.storage.journal import JOURNAL_VERSION, Signature
from tfdata.transform.steps import ToExamplesStep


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


class SinkOptions(TypedDict, total=False):
    shards: int | None
    shard_size: int | str | None
    name_template: str | None
    overwrite: bool
    resume: bool
    seed: int
    epoch: int
    workers: int | None
    device: str
    on_error: Skip | None
    processes: bool
    engine: Literal["local", "ray"]
    address: str | None
    progress: Callable[[Progress], object] | None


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
    plan: Plan,
    sink: Sink,
    options: RunOptions,
    on_error: Skip | None,
    progress: Callable[[Progress], object] | None,
) -> Report:
    started, stages = time.perf_counter(), plan.stages
    with lean_memory():
        report = _written(plan, sink, options, ErrorTally(on_error), progress)
    declared = [name for stage in stages if isinstance(stage, ToExamples) for name in stage.fields]
    report.stats.warn_of_unfound_names(stacklevel=3)
    if declared and isinstance(stages[-1], ToExamples):
        absent = {name: report.written for name in declared if report.written and name not in report.features}
        report = replace(report, missing=dict(sorted((report.missing | absent).items())))
    report.warn_if_empty()
    return replace(report, seconds=time.perf_counter() - started)


def _written(
    plan: Plan,
    sink: Sink,
    options: RunOptions,
    errors: ErrorTally,
    progress: Callable[[Progress], object] | None,
) -> Report:
    check_gives_records(plan)
    check_ends(plan)
    sink = replace(sink, format=_informed(sink.format, plan))
    tree = with_step(plan.tree, sink.format.last_step or serializer_for(sink.format.records))
    options = options.located()
    unplanned = "the output is an open file" if hasattr(sink.output, "write") else why_inseparable(tree)
    if unplanned is None:
        return _write_units(plan, tree, sink, options, errors, progress)
    if sink.resume:
        raise UsageError(f"this conversion cannot be resumed: {unplanned}")
    if not isinstance(sink.engine, LocalEngine):
        raise UsageError(f"this conversion cannot be split into Ray tasks: {unplanned}")
    return _write_stream(plan, tree, sink, options, errors, progress)


def _informed(format: ShardFormat, plan: Plan) -> ShardFormat:
    """With what the plan knows of its records."""
    steps = leaves(step for node in plan.tree.walk() for step in node.steps)
    # A function of the user's, or a layout, may have given the labels other numbers.
    keeps_labels = all(step.is_portable or step.filters or is_operator(step) for step in steps)
    is_piped = any(isinstance(node, NewSource) for node in plan.tree.walk())
    format = replace(format, classes=dict(plan.source.classes) if keeps_labels and not is_piped else {})
    if not isinstance(format.records, TFRecordFormat):
        return format
    is_combined = any(isinstance(stage, Combining) for stage in plan.stages)
    infers = any(isinstance(step, ToExamplesStep) and step.encoder.infer for step in steps)
    return replace(
        format,
        foreseen=foreseen(plan.source, plan.stages),
        settler=OneKind(is_combined) if infers or is_combined else None,
    )


def check_ends(plan: Plan) -> None:
    if plan.tree.is_endless:
        raise UsageError("this plan has no end, so it cannot be written; add a take()", stage="repeat")


def check_gives_records(plan: Plan) -> None:
    last = next((each for each in reversed(plan.stages) if not isinstance(each, Transform | Take)), None)
    # After one of these, each batch has become a record like any other.
    if plan.tree.gives_batches and not isinstance(last, Filter | Shard | Shuffle | ToExamples | ToSamples):
        raise UsageError(
            "files hold records, not batches; write the pipeline before batch(), or unbatch() it"
        )
    for node in plan.tree.walk():
        if isinstance(node, Padded) or any(shard.even for shard in node.open_shards):
            raise UsageError("shard(even=True) pads with repeated records, which a file must not hold")
        if isinstance(node, Distributed):
            raise UsageError("distribute pads with repeated records, which a file must not hold")


def types_when_written(plan: Plan) -> dict[str, Field]:
    """Those that the manifest of its TFRecords would hold. Bad records are left out."""
    features, options = FeatureTally(), RunOptions.checked(0, 0, None, "cpu", False)
    with (
        closing(place(with_step(plan.tree, serializer_for(TFRecordFormat())), options)) as tree,
        closing(tree.ahead(Context.of(options, Ignoring()), {})) as stream,
    ):
        for chunk in stream:
            count_features(chunk.table.without_gaps(), features)  # type: ignore[arg-type]
    types = features.types(plan.source.schema) or {}
    return {name: field for name, field in types.items() if field is not None}


def _inputs(source: Source, stages: Sequence[PlanStage]) -> list[str]:
    others = (plan for stage in stages if isinstance(stage, Stage) for plan in stage.other_plans())
    own = [part.file.location for part in source.parts if part.file is not None and part.file.location]
    return own + [location for plan in others for location in _inputs(*plan)]


def _write_units(
    plan: Plan,
    tree: Node,
    sink: Sink,
    options: RunOptions,
    errors: ErrorTally,
    progress: Callable[[Progress], object] | None,
) -> Report:
    template = template_for(sink.shards, sink.shard_size, sink.name_template)
    with ShardSet(sink.output, sink.format, template, sink.overwrite) as output:  # type: ignore[arg-type]
        output.check(_inputs(plan.source, plan.stages), sink.resume)
        signature_in = _signatures(plan, sink, options, template)
        signature = signature_in(JOURNAL_VERSION) if signature_in else None
        resumes = sink.resume and signature_in is not None and output.can_resume(signature_in)
        with sink.engine.started(plan.source) as source:
            order = order_of(tree, source, options)
            units = plan_units(order, sink.shards, sink.shard_size)
            if resumes:
                receipts = output.resume(len(units), signature)
                kept = {number: Receipt.from_json(each) for number, each in receipts.items()}
            else:
                kept = {}
                output.begin(len(units), signature)
            job, settler = Job.of(tree, options), sink.format.settler
            is_one_pass = len(units) == 1 or (isinstance(sink.engine, LocalEngine) and not kept)
            if settler is not None and not settler.is_settled and not is_one_pass and len(kept) < len(units):
                with closing(job.over(order)) as work:
                    learn_from(work.stream(Context.of(options, Ignoring()), {}), settler)
            report = convert(Conversion(units, job), output, kept, errors, progress, sink.engine)
            return replace(report, notes=dict(source.notes() + Counter(report.notes)))


def _signatures(
    plan: Plan, sink: Sink, options: RunOptions, template: str | None
) -> Callable[[int], Signature] | None:
    """What a resumed conversion must find unchanged, for each version of the journal."""
    source = plan.source
    if template is None and not sink.resume and any(part.is_in_memory for part in source.parts):
        return None  # One file has little to resume, and stamping a user's records means reading them all.
    format = sink.format
    layout = [format.records.name, format.records.options(), format.compression, format.index]
    draws = [options.seed, options.epoch, options.device.partition(":")[0]]
    inputs = fingerprint([source.description, ask_each(lambda part: part.stamp(), source.parts)])
    settings: list[object] = [plan.stages, layout, draws, sink.shards, sink.shard_size, template]
    settings += [] if source.definition is None else [source.definition]
    return cache(lambda version: {"inputs": inputs, "options": fingerprint(settings, True, version)})


def _write_stream(
    plan: Plan,
    tree: Node,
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
        inputs=_inputs(plan.source, plan.stages),
    )
    context = Context.of(options, errors)
    tally = context.tally

    def advance(_: int) -> None:
        if progress is not None:
            progress(Progress(writer.count + errors.count, None))

    with (
        writer,
        closing(place(tree, options)) as placed,
        closing(settled(placed.ahead(context, {}), sink.format.settler)) as stream,
    ):
        # Only a tree with one source and no new numbering can say which file a slot is from.
        is_plain = all(
            isinstance(node, Read | Work | Counted | Repeated | Deduplicated) for node in tree.walk()
        )
        names = plan.source.files.names if is_plain else ()
        _, filtered = store(map(attrgetter("table"), stream), writer, names, tally, bool, advance)
        if not writer.count and not writer.replaces_records():
            plan.refuse_if_all_skipped(tally)
    filtered += tally.filtered
    features = writer.features
    return Report(
        paths=writer.paths,
        records=[shard.records for shard in writer.shards],
        bytes=sum(shard.bytes for shard in writer.shards),
        read=writer.count + errors.count + filtered,
        filtered=filtered,
        skipped=errors.count,
        errors=errors.errors,
        features=features.names,
        missing=features.missing,
        notes=dict(plan.source.notes()) | dict(tally.notes),
        stats=tally.stats,
    )
