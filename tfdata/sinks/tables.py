"""A plan's records as a table: a stream of Arrow batches, or Parquet, JSON Lines or CSV files."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tfdata.core.errors import check_choice
from tfdata.core.fields import FeatureType, Field
from tfdata.core.policy import ErrorTally, Ignoring, Skip
from tfdata.core.schema import found
from tfdata.core.step import leaves
from tfdata.formats.arrow import lean_memory
from tfdata.formats.text_tables import CsvFormat, JsonLinesFormat
from tfdata.formats.tfrecord.reader import as_sequences
from tfdata.plan.foresight import auto_types, foreseen, may_give_examples
from tfdata.plan.growing import NewSource, with_step
from tfdata.plan.node import Node
from tfdata.plan.plan import Plan
from tfdata.plan.planner import all_records, place
from tfdata.plan.stages.transform import ToSamples, Typed
from tfdata.runtime.options import RunOptions
from tfdata.runtime.stream import Context
from tfdata.sinks.record_writer import Output
from tfdata.sinks.report import Progress, Report
from tfdata.sinks.settled import learn_from, settled
from tfdata.sinks.shard import ShardFormat
from tfdata.sinks.writing import Sink, check_gives_records, engine_for, write
from tfdata.transform.decoding import as_sample

if TYPE_CHECKING:
    from tfdata.formats.arrow.step import ToArrowStep
    from tfdata.formats.arrow.unifying import OneSchema

ParquetCompression: TypeAlias = Literal["snappy", "zstd", "gzip"]
Form: TypeAlias = Literal["arrow", "parquet", "text"]

_MOST_SCANNED_BYTES = 1 << 30


@lean_memory()
def of_samples(plan: Plan, declared: Mapping[str, Field], form: Form) -> Plan:
    """`plan`, with its Examples typed as by `to_samples("auto")` and its entries as `declared`."""
    check_gives_records(plan)
    source, stages = plan.source, plan.stages
    if may_give_examples(source, stages) and (types := auto_types(source, stages)) is not None:
        fields = {name: _kept_whole(field, form) for name, field in types.items()}
        for name, field in declared.items():
            steps = name in types and types[name].steps
            fields[name] = replace(
                found(field), default=field.default if field.has_default else None, steps=steps
            )
        return Plan(as_sequences(source), (*stages, ToSamples(fields)))
    left = {
        name: field
        for name, field in declared.items()
        if (foreseen(source, stages) or {}).get(name) is not field
    }
    return Plan(source, (*stages, Typed(left))) if left else plan


def _kept_whole(written: Field, form: Form) -> Field:
    """A file must convert back to the same features, so what it could not hold exactly is left encoded."""
    field = found(written)
    is_array = field.dtype is not None and field.shape is not None and field.dtype.kind in "biuf"
    if form == "arrow" or (form == "parquet" and (field.encoding is None or is_array or field.arrow)):
        return field
    if field.type.kind != "bytes_list":
        flat = FeatureType(field.type.value.removesuffix("_list") + "_list" * (not field.step.is_scalar))
        return replace(field, type=flat, shape=None, arrow=None)
    kind = field.type.value.replace("bytes", "text") if field.encoding == "json" else field.type.value
    return replace(field, type=FeatureType(kind), shape=None, dtype=None, encoding=None, arrow=None)


@lean_memory()
def write_table(
    plan: Plan,
    output: Output,
    format_for: Callable[[RunOptions], ShardFormat],
    *,
    shards: int | None = None,
    shard_size: int | str | None = None,
    name_template: str | None = None,
    overwrite: bool = False,
    resume: bool = False,
    seed: int = 0,
    epoch: int = 0,
    workers: int | None = None,
    device: str = "cpu",
    on_error: Skip | None = None,
    processes: bool = False,
    engine: Literal["local", "ray"] = "local",
    address: str | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Report:
    options = replace(RunOptions.checked(seed, epoch, workers, device, processes), is_exact=True)
    runner = engine_for(engine, address, workers, options)
    sink = Sink(
        output, format_for(options.located()), shards, shard_size, name_template, overwrite, resume, runner
    )
    return write(plan, sink, options, on_error, progress)


def jsonl_format(plan: Plan, compression: Literal["gzip"] | None) -> ShardFormat:
    check_choice("compression", compression, (None, "gzip"))
    return ShardFormat(JsonLinesFormat(foreseen(plan.source, plan.stages)), compression)


def csv_format(plan: Plan, compression: Literal["gzip"] | None, separator: str) -> ShardFormat:
    check_choice("compression", compression, (None, "gzip"))
    if (names := foreseen(plan.source, plan.stages)) is None:
        plan.source.require_rereadable("a header")
        with closing(all_records(plan.source, plan.stages)) as records:
            names = dict.fromkeys(name for record in records for name in as_sample(record))
    return ShardFormat(CsvFormat(list(names), separator), compression)


def parquet_format(plan: Plan, compression: ParquetCompression | None, options: RunOptions) -> ShardFormat:
    check_choice("compression", compression, (None, "snappy", "zstd", "gzip"))
    from tfdata.sinks.parquet import ParquetFormat, ParquetShards

    step, settler = _to_arrow(plan, options)
    return ParquetShards(ParquetFormat(compression or "none"), last_step=step, settler=settler)


def _to_arrow(plan: Plan, options: RunOptions) -> tuple["ToArrowStep", "OneSchema"]:
    from tfdata.formats.arrow.step import ToArrowStep
    from tfdata.formats.arrow.unifying import OneSchema

    schema = foreseen(plan.source, plan.stages)
    step, settler = ToArrowStep(schema), OneSchema(schema)
    if not settler.is_settled and _is_cheap_to_scan(plan):
        with closing(place(with_step(plan.tree, step), options)) as tree:
            learn_from(tree.stream(Context.of(options, Ignoring()), {}), settler, everything=True)
    return step, settler


def _is_cheap_to_scan(plan: Plan) -> bool:
    """None of the user's functions is run twice for it."""
    source, nodes = plan.source, list(plan.tree.walk())
    are_ours = all(step.is_portable for node in nodes for step in leaves(node.steps))
    is_small = sum(part.byte_size or 0 for part in source.parts) <= _MOST_SCANNED_BYTES
    is_odd = source.one_shot or source.slow_to_load or source.definition is not None or plan.tree.is_endless
    return are_ours and is_small and not is_odd and not any(isinstance(node, NewSource) for node in nodes)


def arrow_reader(plan: Plan, options: RunOptions, on_error: Skip | None) -> Any:
    import pyarrow as pa

    step, settler = _to_arrow(plan, options)
    batches = _batches(plan, with_step(plan.tree, step), settler, Context.of(options, ErrorTally(on_error)))
    return pa.RecordBatchReader.from_batches(next(batches), batches)


def _batches(plan: Plan, tree: Node, settler: "OneSchema", context: Context) -> Iterator[Any]:
    """First the schema."""
    from tfdata.formats.arrow.writing import ArrowRows

    tally, is_empty = context.tally, True
    if was_settled := settler.is_settled:  # Nothing starts for a caller that wants no more than the schema.
        yield settler.schema
    with (
        closing(place(tree, context.options)) as placed,
        closing(settled(placed.ahead(context, {}), settler)) as stream,
    ):
        if not was_settled:
            yield settler.schema
        for table in (chunk.table for chunk in stream):
            for _, error in sorted(table.gaps().items()):
                if error is not None:
                    tally.errors.handle(error)
            if isinstance(rows := table.without_gaps(), ArrowRows) and len(rows):
                is_empty = False
                yield rows.batch
    if is_empty:
        plan.refuse_if_all_skipped(tally)
    tally.stats.warn_of_unfound_names(stacklevel=2)
