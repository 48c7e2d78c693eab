"""The step of `select` and `drop`, and the rules that move it down to where entries are read."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from tfdata.core.batches import LENGTH_SUFFIX, PADDING
from tfdata.core.errors import UsageError
from tfdata.core.example import TFExample, names_in, only
from tfdata.core.sample import KEY, Sample
from tfdata.core.step import NamesStep, Step, StepContext, apply_to_each
from tfdata.core.table import Outcome, Table
from tfdata.transform.stages import wrong_kind
from tfdata.transform.steps import ToSamplesStep


def checked_names(stage: str, names: Sequence[object]) -> tuple[str, ...]:
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(
            f'{stage} takes the names of entries, as in {stage}("image", "label"), not {names!r}'
        )
    return tuple(map(str, names))


class SelectStep(NamesStep):
    """Keeps the entries of these names, or with `drops` the others. Their lengths and parts go with them."""

    selects = True

    def __init__(self, names: Sequence[str], drops: bool) -> None:
        self.name = "drop" if drops else "select"
        self.mentions = names
        self.remark = ", ".join(map(repr, names))
        self.unread: Collection[str] = ()
        """Names that the records do have, but which an earlier step has left unparsed for this one's sake."""
        self._drops = drops
        self._wholes = tuple(f"{name}/" for name in names)
        self._named = {*names, *(name + LENGTH_SUFFIX for name in names), *(() if drops else [PADDING])}

    def keeps(self, name: str) -> bool:
        return (name in self._named or str(name).startswith(self._wholes)) != self._drops

    def edit(self, sample: Sample, context: StepContext) -> Sample:
        self._report(sample, context)
        return self._sample(sample)

    def on_rows(self, table: Table, context: StepContext) -> Table:
        unfound = set(self.mentions)
        return table.with_items(
            apply_to_each(partial(self._record, unfound, context), table.rows(), self.name)
        )

    def _record(self, unfound: set[str], context: StepContext, record: Outcome) -> Outcome:
        if not isinstance(record, Sample | TFExample):
            raise UsageError(wrong_kind(record))
        if unfound:
            self._report(present := set(record if isinstance(record, Sample) else names_in(record)), context)
            unfound -= present
        return self._sample(record) if isinstance(record, Sample) else only(record, self.keeps)

    def _sample(self, sample: Sample) -> Sample:
        return sample.with_entries({name: value for name, value in sample.items() if self.keeps(name)})

    def _report(self, present: Collection[str], context: StepContext) -> None:
        for name in self.mentions:
            is_found = name in present or name in self.unread
            is_whole = is_found or any(str(each).startswith(f"{name}/") for each in (*present, *self.unread))
            context.stats.look_for(self.name, name, is_whole)


def narrowed(steps: list[Step]) -> list[Step]:
    """`steps`, with no `to_samples` parsing a field that a selection then leaves out."""
    for position, step in enumerate(steps):
        edits = _selecting(steps[position + 1 :])
        if isinstance(step, ToSamplesStep) and step.fields and SelectStep in map(type, edits):
            names = Sample({name: name for name in step.fields})
            for edit in edits:
                if isinstance(edit, SelectStep):
                    edit.unread = set(names)
                names = edit.edit(names, StepContext())
            wanted = {*names.values(), *_decisive(edits)}
            if fields := {name: each for name, each in step.fields.items() if name in wanted}:
                steps[position] = ToSamplesStep(fields)
    return steps


def wanted_of_the_source(steps: Sequence[Step]) -> Callable[[str], bool] | None:
    """Whether the value of a source's entry is ever looked at, if the first steps select."""
    return _Wanted(edits) if (edits := _selecting(steps)) else None


@dataclass(frozen=True)
class _Wanted:
    edits: Sequence[NamesStep]
    _answers: dict[str, bool] = field(default_factory=dict)

    def __call__(self, name: str) -> bool:
        if (answer := self._answers.get(name)) is None:
            names = Sample({name: name})
            for edit in self.edits:
                names = edit.edit(names, StepContext())
            answer = self._answers[name] = bool(names) or name == KEY or name in _decisive(self.edits)
        return answer


def _selecting(steps: Sequence[Step]) -> list[NamesStep]:
    """The first steps that go by names alone, if one of them selects."""
    leading = takewhile(lambda step: isinstance(step, NamesStep) and step.edits_samples, steps)
    edits = [step for step in leading if isinstance(step, NamesStep)]
    return edits if any(step.selects for step in edits) else []


def _decisive(edits: Sequence[NamesStep]) -> set[str]:
    """The names whose presence settles what becomes of others."""
    return {name for edit in edits if not edit.selects for name in edit.mentions}
