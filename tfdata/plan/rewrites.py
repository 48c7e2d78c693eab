"""From the steps that a user asked for to those that run. Each rule keeps the result and spares some work."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import groupby, takewhile

from tfdata.core.step import NamesStep, Step, leaves
from tfdata.formats.loading import LoadStep
from tfdata.formats.serializing import SerializeStep
from tfdata.formats.source import Source
from tfdata.formats.tfrecord.column_parser import why_unparsable
from tfdata.formats.tfrecord.parsing import ParseStep
from tfdata.formats.tfrecord.reader import RecordLoader
from tfdata.plan.branches import Branches
from tfdata.plan.devices import collate_on
from tfdata.plan.node import Needs
from tfdata.runtime.by_rows import ByRows
from tfdata.runtime.collate import Collate
from tfdata.transform.selecting import narrowed, wanted_of_the_source
from tfdata.transform.steps import ToExamplesStep, ToSamplesStep, TransformStep

WORTH_COMPILING = 32 << 20
"""A smaller input is parsed by protobuf sooner than compiled code is loaded."""


def build_steps(
    asked: Sequence[Step], source: Source | None, collate: Collate | None, needs: Needs
) -> tuple[list[Step], Source | None]:
    """The steps of one run, and `source` as they want it read. `collate` made their batches, if any."""
    device = needs.options.device
    steps = _with_one_serializer(narrowed(list(map(copy, asked))))
    feeds_a_gpu = device != "cpu" and any(map(_is_operator, leaves(steps)))
    if source is not None:
        source = replace(source, mapped=True) if feeds_a_gpu else source
        steps, source = _with_loading(steps, source, needs)
    steps = list(_fused(steps, collate, device))
    if device != "cpu":
        from tfdata.runtime.cuda.helpers import with_helpers
        from tfdata.runtime.cuda.steps import with_transfers

        steps = with_transfers(steps, device, needs.ending, on_gpu=collate is not None)
        steps = with_helpers(steps, needs.options.workers)
    return steps, source


def _with_one_serializer(steps: list[Step]) -> list[Step]:
    """An Example that is made only to be written need never exist."""
    match steps:
        case [*earlier, ToExamplesStep() as converter, SerializeStep() as last] if last.holds_examples:
            return [*earlier, SerializeStep(last.format, converter.encoder)]
    return steps


def _with_loading(steps: list[Step], source: Source, needs: Needs) -> tuple[list[Step], Source]:
    if steps and isinstance(steps[0], Branches):
        return [_placed(steps[0], steps[1:], needs), *steps[1:]], source
    if source.record_type == "sample" and (wanted := wanted_of_the_source(steps)) is not None:
        source = source.selecting(wanted)
    load, parsing = source.load, None
    if isinstance(load, RecordLoader) and load.record_type == "example":
        parsing = _parsing(steps, source, load.checksums, needs)
    if isinstance(load, RecordLoader) and (parsing is not None or source.mapped):
        for part in source.parts:
            part.use_compiled_code()
    return parsing or [LoadStep.of(source), *steps], source


def _placed(step: Branches, later: Sequence[Step], needs: Needs) -> Branches:
    keeps_columns = needs.columns and all(each.takes_columns for each in later)
    own = Needs(needs.options, "anywhere", None, keeps_columns)
    placed = Branches(
        [each._replace(steps=build_steps(each.steps, each.source, None, own)[0]) for each in step.branches]
    )
    placed.is_placed = True
    return placed


def _parsing(steps: list[Step], source: Source, checksums: bool, needs: Needs) -> list[Step] | None:
    """`steps` with the column parser in front, if it can do their first work. Marks what forces rows."""
    edits = [step for step in takewhile(_edits_examples, steps) if isinstance(step, NamesStep)]
    to_samples = next((step for step in steps if isinstance(step, ToSamplesStep)), None)
    if to_samples is None:
        return None
    first, *later = steps[len(edits) :]
    if first is not to_samples:
        first.remark = "which forces rows: put it after to_samples, and the column parser can be used"
        return None
    if (reason := why_unparsable(to_samples.fields)) is not None:
        first.remark = f"which forces rows: {reason}, so the column parser cannot be used"
        return None
    culprit = blame_for_rows(later)
    is_worth_it = (culprit is None and needs.columns) or source.mapped or _is_large(source)
    return [ParseStep(source.loader(), checksums, edits, to_samples), *later] if is_worth_it else None


def blame_for_rows(steps: Sequence[Step]) -> Step | None:
    """The first of `steps` that cannot take columns, if there is one. `explain()` will say so."""
    culprit = next((step for step in steps if not step.takes_columns), None)
    if culprit is not None and not culprit.remark and not culprit.inner and not _is_operator(culprit):
        why = ": it takes one record at a time, and after batch would take columns"
        culprit.remark = "which forces rows" + ("" if culprit.expands else why)
    return culprit


def _edits_examples(step: Step) -> bool:
    return isinstance(step, NamesStep) and step.edits_examples


def _is_large(source: Source) -> bool:
    usual = next(filter(None, (part.byte_size for part in source.parts)), 0)
    return not source.one_shot and usual * len(source.parts) >= WORTH_COMPILING


def _is_operator(step: Step) -> bool:
    return isinstance(step, TransformStep) and step.stage.traits.is_operator


def _fused(steps: Sequence[Step], collate: Collate | None, device: str) -> Iterator[Step]:
    for are_operators, group in groupby(steps, _is_operator):
        some = list(group)
        if are_operators:
            yield from _operator_steps(
                [step for step in some if isinstance(step, TransformStep)], collate, device
            )
        else:
            collate = None if any(step.undoes_batches for step in some) else collate
            yield from some


def _operator_steps(steps: Sequence[TransformStep], collate: Collate | None, device: str) -> Iterator[Step]:
    # Imported late, so that a plain conversion loads none of the operators' libraries.
    from tfdata.plan.fusion import fuse

    if collate is None:
        yield from fuse([step.stage for step in steps], device)
        return
    kinds = groupby(
        steps, lambda step: (step.stage.transformation.may_take_batches, step.stage.transformation.host_only)
    )
    for (may_take_batches, _), group in kinds:
        yield ByRows(
            fuse([step.stage for step in group], device), collate_on(device, collate), may_take_batches
        )
