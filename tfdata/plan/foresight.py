"""What can be told of a plan's records before it runs: their entries, and the types of those."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise

from tfdata.core.errors import UsageError, listed
from tfdata.core.example import TFExample, pieces_of
from tfdata.core.fields import Field
from tfdata.core.sample import Sample
from tfdata.core.schema import FeatureTally, Schema
from tfdata.core.table import Outcome
from tfdata.formats.source import Source
from tfdata.formats.tfrecord.reader import RecordLoader, as_sequences
from tfdata.formats.tfrecord.survey import stored_types, surveyed_types, types_of_examples
from tfdata.order.arrange import Ordering
from tfdata.plan.node import PlanStage, Stage
from tfdata.plan.planner import all_records
from tfdata.plan.stages.batch import Batch
from tfdata.plan.stages.combining import Combining, every_stage
from tfdata.plan.stages.filter import Filter
from tfdata.plan.stages.mix import Mix
from tfdata.plan.stages.transform import ToExamples, ToSamples

_KINDS = {"bytes_list": "bytes or text", "int64_list": "integers", "float_list": "floats"}


def foreseen(
    source: Source, stages: Sequence[PlanStage], of_files: Callable[[Source], Schema | None] = stored_types
) -> Schema | None:
    """`None` unless every entry is known. `of_files` gives the types of a source of TFRecords."""
    if stages and isinstance(stages[0], Combining):
        schema = None
    else:
        schema = of_files(source) if isinstance(source.load, RecordLoader) else source.schema
    for stage in stages:
        if isinstance(stage, Stage):
            schema = stage.entries_after(schema, partial(foreseen, of_files=of_files))
    return schema


def check_sources_agree(stages: Sequence[PlanStage]) -> None:
    """Raise if it is known that the pipelines of a `mix` give records that cannot share a batch."""
    if (
        not stages
        or not isinstance(stages[0], Mix)
        or any(isinstance(each, Batch) for each in every_stage(stages))
    ):
        return
    mix, known = stages[0], {}
    for number, (source, own) in enumerate(mix.other_plans(), start=1):
        check_sources_agree(own)
        whole = [*own, *stages[1:]]
        if mix.weights[number - 1] and (schema := foreseen(_with_a_schema(source, whole), whole)) is not None:
            known[number] = schema
    for (one, ours), (other, theirs) in pairwise(known.items()):
        pipelines = f"pipelines {one} and {other} of the mix"
        if odd := sorted(ours.keys() ^ theirs.keys()):
            reason = (
                f"{pipelines} differ in having {listed(odd)}; select, drop or rename entries until they agree"
            )
            raise UsageError(reason, field=odd[0], stage="batch")
        for name in ours:
            if len(kinds := {_kind(each[name]) for each in (ours, theirs)} - {None}) > 1:
                reason = f"{pipelines} differ in its type: {' and '.join(sorted(filter(None, kinds)))}"
                raise UsageError(reason, field=name, stage="batch")


def _with_a_schema(source: Source, stages: Sequence[PlanStage]) -> Source:
    """A source of samples that has none is taken at its first record, unless that may be left out."""
    is_readable = source.record_type == "sample" and not source.one_shot and source.definition is None
    if source.schema is not None or not is_readable or any(isinstance(s, Filter) for s in stages):
        return source
    first = next(source.outcomes(), None)
    return replace(source, schema=dict.fromkeys(first)) if isinstance(first, Sample) else source


def _kind(field: Field | None) -> str | None:
    if field is None or (field.encoding and (field.encoding != "raw" or field.type.kind != "bytes_list")):
        return None
    if field.encoding == "raw":
        return "floats" if field.dtype.kind == "f" else "integers"
    return _KINDS[field.type.kind]


def may_give_examples(source: Source, stages: Sequence[PlanStage]) -> bool:
    """As far as its source and its converters tell. A function may give records of another kind."""
    for stage in reversed(stages):
        if isinstance(stage, ToSamples | ToExamples):
            return isinstance(stage, ToExamples)
        if isinstance(stage, Combining):
            return any(map(may_give_examples, stage.sources, stage.chains))
    if source.description == "samples" and not source.one_shot:
        return any(isinstance(item, TFExample) for items in source.parts[0].read(0, 1) for item in items)
    return source.record_type in ("example", "sequence")


def auto_types(source: Source, stages: Sequence[PlanStage]) -> dict[str, Field] | None:
    """The types of the Examples that a plan gives, or `None` if it gives other records.

    They are those of the whole source, whatever part of it the plan takes, so that all ranks agree.
    """
    if source.record_type == "raw":
        raise UsageError('records read with record_type="raw" have no types')
    is_converted = any(isinstance(stage, ToSamples | ToExamples) for stage in stages)
    if not is_converted and (source.record_type != "sample" or any(isinstance(s, Combining) for s in stages)):
        is_foreseeable = foreseen(source, stages, lambda _: {}) is not None
        schema = foreseen(source, stages, surveyed_types) if is_foreseeable else None
        if schema is not None and None not in schema.values():
            return {name: field for name, field in schema.items() if field is not None}
    source.require_rereadable("finding the types")
    whole = [stage for stage in stages if not isinstance(stage, Ordering)]
    with closing(all_records(as_sequences(source), whole)) as records:
        first = next(records, None)
        if first is not None and not isinstance(first, TFExample):
            return None
        written = FeatureTally()
        found = types_of_examples(_counted(chain([first] if first else [], records), written))
    known = written.types() or {}
    return {
        name: known.get(name) or found[name]
        for name in {**known, **found}
        if known.get(name) or name in found
    }


def _counted(records: Iterator[Outcome], tally: FeatureTally) -> Iterator[TFExample]:
    """An Example that `to_examples` has just made still knows the types that it was made with."""
    for record in records:
        if not isinstance(record, TFExample):
            raise UsageError("these records are partly Examples and partly samples; convert one kind")
        tally.add(pieces_of(record)[1], 1)
        yield record
