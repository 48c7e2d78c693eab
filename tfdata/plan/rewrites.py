"""From the steps that a user asked for to those that run. Each rule keeps the result and spares some work."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import groupby, takewhile

from tfdata.core.fields import Found
from tfdata.core.step import NamesStep, Step, leaves
from tfdata.formats.loading import LoadStep
from tfdata.formats.serializing import SerializeExamplesStep
from tfdata.formats.source import Part, Source
from tfdata.formats.tfrecord.column_parser import why_unparsable
from tfdata.formats.tfrecord.framing import OVERHEAD
from tfdata.formats.tfrecord.parsing import ParseStep
from tfdata.formats.tfrecord.reader import RecordLoader
from tfdata.plan.branches import Branches
from tfdata.plan.devices import collate_on
from tfdata.plan.node import Needs
from tfdata.runtime.by_rows import ByRows
from tfdata.runtime.collate import Collate
from tfdata.runtime.whole_batches import WholeBatches
from tfdata.transform.selecting import narrowed, wanted_of_the_source
from tfdata.transform.steps import ToExamplesStep, ToSamplesStep, TransformStep

WORTH_COMPILING = 32 << 20
"""A smaller input is parsed by protobuf sooner than compiled code is loaded."""
_RECORD_COST = 640
"""What a record counts for, however short it is, since each takes several calls in Python."""


def build_steps(
    asked: Sequence[Step], source: Source | None, collate: Collate | None, needs: Needs
) -> tuple[list[Step], Source | None]:
    """The steps of one run, and `source` as they want it read. `collate` made their batches, if any."""
    device = needs.options.device
    steps = _with_one_serializer(narrowed(list(map(copy, asked))))
    for step in steps:
        step.is_exact = needs.options.is_exact
    if source is not None:
        source = replace(source, mapped=True) if feeds_a_gpu(steps, needs) else source
        steps, source = _with_loading(steps, source, needs)
    steps = [
        _placed(step, steps[position + 1 :], needs, False)
        if isinstance(step, Branches) and not step.loads
        else step
        for position, step in enumerate(steps)
    ]
    steps = list(_fused(steps, collate, device))
    if device != "cpu":
        from tfdata.runtime.cuda.helpers import with_helpers
        from tfdata.runtime.cuda.steps import with_transfers

        steps = with_transfers(steps, device, needs.ending, on_gpu=collate is not None)
        steps = with_helpers(steps, needs.options.workers)
    return steps, source


def feeds_a_gpu(steps: Sequence[Step], needs: Needs) -> bool:
    return needs.feeds_a_gpu or (needs.options.device != "cpu" and any(map(is_operator, leaves(steps))))


def _with_one_serializer(steps: list[Step]) -> list[Step]:
    """An Example that is made only to be written need never exist."""
    match steps:
        case [*earlier, ToExamplesStep() as converter, SerializeExamplesStep()]:
            return [*earlier, SerializeExamplesStep(converter.encoder)]
    return steps


def _with_loading(steps: list[Step], source: Source, needs: Needs) -> tuple[list[Step], Source]:
    if steps and isinstance(steps[0], Branches):
        parts: list[Part] = []
        for first, own, its_steps in steps[0].branches:
            own = replace(own, parts=source.parts[first : first + len(own.parts)])
            parts += _as_wanted(own, [*its_steps, *steps[1:]], needs).parts
        return [_placed(steps[0], steps[1:], needs, source.mapped), *steps[1:]], replace(source, parts=parts)
    source = _as_wanted(source, steps, needs)
    load, parsing = source.load, None
    if isinstance(load, RecordLoader) and load.record_type != "raw":
        parsing = _parsing(steps, source, load.checksums, needs)
    if isinstance(load, RecordLoader) and (parsing is not None or source.mapped):
        waits = _waits_for_kernels(steps, source)
        for part in source.parts:
            part.use_compiled_code(waits)
    return parsing or [LoadStep.of(source), *steps], source


def _as_wanted(source: Source, steps: Sequence[Step], needs: Needs) -> Source:
    wanted = wanted_of_the_source(steps) if source.record_type == "sample" else None
    source.check_readable(wanted)
    if needs.options.is_exact or needs.options.key_names:
        source = source.exactly(None if needs.options.is_exact else needs.options.key_names)
    return source if wanted is None else source.selecting(wanted)


def _placed(step: Branches, later: Sequence[Step], needs: Needs, mapped: bool) -> Branches:
    keeps_columns = needs.columns and all(each.takes_columns for each in later)
    own = Needs(needs.options, "anywhere", None, keeps_columns)
    # What the later steps leave out may be unreadable.
    sources = [
        replace(each.source, unreadable={}, mapped=mapped) if step.loads else None for each in step.branches
    ]
    built = [build_steps(each.steps, source, None, own)[0] for each, source in zip(step.branches, sources)]
    placed = Branches([each._replace(steps=steps) for each, steps in zip(step.branches, built)], step.loads)
    placed.is_placed = True
    return placed


def _parsing(steps: list[Step], source: Source, checksums: bool, needs: Needs) -> list[Step] | None:
    """`steps` with the column parser in front, if it can do their first work. Marks what forces rows."""
    edits = [step for step in takewhile(_edits_examples, steps) if isinstance(step, NamesStep)]
    to_samples = next((step for step in steps if isinstance(step, ToSamplesStep)), None)
    if to_samples is None:
        return None
    # A declared type may also read a feature list, which the column parser cannot.
    if source.record_type == "sequence" and set(map(type, (to_samples.fields or {}).values())) != {Found}:
        return None
    first, *later = steps[len(edits) :]
    if first is not to_samples:
        first.remark = "which forces rows: put it after to_samples, and the column parser can be used"
        return None
    if (reason := why_unparsable(to_samples.fields)) is not None:
        first.remark = f"which forces rows: {reason}, so the column parser cannot be used"
        return None
    keeps_columns = blame_for_rows(later) is None
    is_written = keeps_columns and bool(later) and later[-1].takes_packed_strings
    # An output that takes columns spares much more than the parsing.
    size = WORTH_COMPILING // 8 if is_written else WORTH_COMPILING
    if not ((keeps_columns and needs.columns) or source.mapped or _is_large(source, size)):
        return None
    parsing = ParseStep(source.loader(), checksums, edits, to_samples)
    parsing.packs_strings, parsing.borrows = is_written, source.mapped and not is_written
    parsing.waits_for_kernels = _waits_for_kernels(steps, source)
    return [parsing, *later]


def _waits_for_kernels(steps: Sequence[Step], source: Source) -> bool:
    """Operators take rows anyway, and far longer than protobuf needs to make them."""
    return not source.mapped and not any(map(is_operator, steps))


def blame_for_rows(steps: Sequence[Step]) -> Step | None:
    """The first of `steps` that cannot take columns, if there is one. `explain()` will say so."""
    culprit = next((step for step in steps if not step.takes_columns), None)
    if culprit is not None and not culprit.remark and not culprit.inner and not is_operator(culprit):
        why = ": it takes one record at a time, and after batch would take columns"
        culprit.remark = "which forces rows" + ("" if culprit.expands else why)
    return culprit


def _edits_examples(step: Step) -> bool:
    return isinstance(step, NamesStep) and step.edits_examples


def _is_large(source: Source, size: int) -> bool:
    """Whether it has `size` bytes, or very many records. One part stands for all."""
    usual = next((part for part in source.parts if part.byte_size), None)
    if usual is None or source.one_shot:
        return False
    total, enough_records = (usual.byte_size or 0) * len(source.parts), WORTH_COMPILING // _RECORD_COST
    may_have_enough = total >= enough_records * OVERHEAD
    return total >= size or (may_have_enough and usual.rough_count() * len(source.parts) >= enough_records)


def is_operator(step: Step) -> bool:
    return isinstance(step, TransformStep) and step.stage.traits.is_operator


def _fused(steps: Sequence[Step], collate: Collate | None, device: str) -> Iterator[Step]:
    for are_operators, group in groupby(steps, is_operator):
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

    if steps[0].stage.traits.takes_batches:
        yield WholeBatches(fuse([step.stage for step in steps], device))
        return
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
