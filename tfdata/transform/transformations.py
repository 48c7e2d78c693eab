"""The general transformations. Apart from user functions, none changes the record that it is given."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfdata.core.errors import UsageError
from tfdata.core.example import TFExample, copy_named, holders_of, names_in, only
from tfdata.core.identity import is_tagged, tag_of, tagged
from tfdata.core.random import Random
from tfdata.core.sample import Sample
from tfdata.selection.selections import SampleSelection, TFExampleSelection, goes_by_name, is_built_in
from tfdata.transform.axes import described_arrays, follow_axes
from tfdata.transform.stages import Draws, Transformation, inherit


@tagged("ID")
@dataclass(frozen=True)
class ID(Transformation):
    """Changes nothing."""

    @property
    def mentions(self) -> Sequence[str] | None:
        return _unless_subclassed(self, ())

    def edit(self, sample: Sample) -> Sample:
        return sample

    def transform_sample(self, sample: Sample) -> Sample:
        return sample

    def transform_example(self, example: TFExample) -> TFExample:
        return example


@tagged("Rename")
@dataclass(frozen=True)
class Rename(Transformation):
    """Gives the name `dest` to the last of the `src` entries that is present.

    That entry is removed unless `keep` is set; the other sources stay. If none is present nothing changes.
    """

    dest: str
    src: str | Sequence[str]
    keep: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "src", (self.src,) if isinstance(self.src, str) else tuple(self.src))

    @property
    def mentions(self) -> Sequence[str] | None:
        return _unless_subclassed(self, (self.dest, *self.src))

    def edit(self, sample: Sample) -> Sample:
        return self.transform_sample(sample)

    def _source_in(self, record: Container[str]) -> str | None:
        for name in reversed(self.src):
            if name in record:
                return None if name == self.dest else name
        return None

    def transform_sample(self, sample: Sample) -> Sample:
        source = self._source_in(sample)
        if source is None:
            return sample
        renamed = _as_sample(sample).copy()
        renamed[self.dest] = renamed[source] if self.keep else renamed.pop(source)
        if source in renamed.info or self.dest in renamed.info:
            renamed.set_info(self.dest, renamed.info_of(source))
        for name, info in renamed.info.items():
            if info.annotation is not None:
                renamed.describe(name, annotation=info.annotation.renamed(source, self.dest, self.keep))
        return renamed

    def transform_example(self, example: TFExample) -> TFExample:
        source = self._source_in(example.features if type(example) is TFExample else names_in(example))
        if source is None:
            return example
        renamed = example.copy()
        copy_named(example, source, renamed, self.dest)
        for holder in () if self.keep else holders_of(renamed, source):
            del holder[source]
        return renamed


@dataclass(frozen=True)
class _Function(Transformation):
    function: Callable[..., Any]
    random: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UsageError(f"{type(self).__name__} takes a function, not {self.function!r}")

    @property
    def is_random(self) -> bool:
        return self.random

    @property
    def stage_name(self) -> str:
        # Counted apart, so that adding a plain function leaves the draws of a random one as they were.
        return tag_of(type(self)) + ("(random)" if self.random else "")

    def transform_random(self, record: Any, random: Random) -> Any:
        return self._call(record, random)

    def _call(self, record: Any, *random: Random) -> Any:
        return inherit(self.function(record, *random), record)

    def _transform(self, record: Any) -> Any:
        if not self.random:
            return self._call(record)
        return self.transform_random(record, Draws(self.stage_name, 0).random(0, 0, record.origin))


@tagged("SampleF")
class SampleF(_Function):
    """Wraps `function(sample)`, which returns the sample or a new dict.

    With `random=True` it is called as `function(sample, random)`, where `random` is a `tfdata.Random` that
    depends only on the seed, the epoch, the record's origin and this stage.

    >>> transform.SampleF(lambda sample: {"n": sample["n"] + 1}).transform_sample({"n": 1})
    {'n': 2}
    """

    def transform_sample(self, sample: Sample) -> Sample:
        result: Sample = self._transform(_as_sample(sample))
        return result

    def _call(self, record: Any, *random: Random) -> Any:
        before = described_arrays(record)
        result = super()._call(record, *random)
        follow_axes(before, result)
        return result


@tagged("ExampleF")
class ExampleF(_Function):
    """As `SampleF`, for a function of `TFExample`s."""

    def transform_example(self, example: TFExample) -> TFExample:
        result: TFExample = self._transform(example)
        return result


class _Selections(Transformation):
    selections: tuple[Any, ...]

    @property
    def is_light(self) -> bool:
        return True

    @property
    def selects(self) -> bool:
        return True

    @property
    def mentions(self) -> Sequence[str] | None:
        return _unless_subclassed(self, ()) if all(map(goes_by_name, self.selections)) else None

    def edit(self, sample: Sample) -> Sample:
        kept = {name for selection in self.selections for name in selection.select_sample(sample)}
        return sample.with_entries({name: value for name, value in sample.items() if name in kept})


@tagged("SampleSelections")
@dataclass(frozen=True, init=False)
class SampleSelections(_Selections):
    """Keeps the entries that any of the selections picks. `__key__` stays only if it is picked.

    >>> transform.SampleSelections(selection.ByKey("cls")).transform_sample({"cls": 1, "txt": "square"})
    {'cls': 1}
    """

    selections: tuple[SampleSelection, ...]

    def __init__(self, *selections: SampleSelection) -> None:
        object.__setattr__(self, "selections", _checked(selections, "select_sample"))

    def transform_sample(self, sample: Sample) -> Sample:
        return self.edit(_as_sample(sample))


@tagged("ExampleSelections")
@dataclass(frozen=True, init=False)
class ExampleSelections(_Selections):
    """Keeps the features and feature lists that any of the selections picks.

    A selection of your own that picks no feature list is taken to be about the context, and they all stay.
    """

    selections: tuple[TFExampleSelection, ...]

    def __init__(self, *selections: TFExampleSelection) -> None:
        object.__setattr__(self, "selections", _checked(selections, "select_example"))

    def transform_example(self, example: TFExample) -> TFExample:
        kept = {name for selection in self.selections for name in selection.select_example(example)}
        if type(example) is not TFExample and not all(map(is_built_in, self.selections)):
            lists = {name for name in names_in(example) if name not in example}
            kept |= lists if kept.isdisjoint(lists) else set()
        return only(example, kept.__contains__)


def _unless_subclassed(transformation: Transformation, names: Sequence[str]) -> Sequence[str] | None:
    """A user's subclass may look at values."""
    return names if is_tagged(type(transformation)) else None


def _as_sample(sample: Mapping[str, Any]) -> Sample:
    return sample if isinstance(sample, Sample) else Sample(sample)


def _checked(selections: tuple[Any, ...], method: str) -> tuple[Any, ...]:
    for selection in selections:
        if not hasattr(selection, method):
            raise UsageError(f"{selection!r} has no {method}; pass selections such as ByKey('cls')")
    return selections
