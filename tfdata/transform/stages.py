"""What a transformation is, and how one becomes a stage with draws of its own."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

from tfdata.core.errors import UsageError
from tfdata.core.example import TFExample, as_example
from tfdata.core.identity import tag_of
from tfdata.core.origin import EPOCH_SHIFT, Origin
from tfdata.core.random import Random, stage_key
from tfdata.core.sample import Sample, copy_of

GATHERED = "__gathered__"


@runtime_checkable
class SampleTransformation(Protocol):
    """What `SampleTransformer` and `Pipeline.transform` apply to samples."""

    def transform_sample(self, sample: Sample) -> Mapping[str, Any]:
        """The transformed sample. A plain dict inherits the origin and info of `sample`."""


@runtime_checkable
class TFExampleTransformation(Protocol):
    """What `TFExampleTransformer` and `Pipeline.transform` apply to Examples."""

    def transform_example(self, example: TFExample) -> TFExample:
        """The transformed example."""


class Transformation:
    """What a transformation may tell the planner. One that is no subclass gets these answers."""

    takes_batches: ClassVar[bool] = False
    """Whether it is an operator that works on a whole batch, and not on each of its rows."""
    gathers: ClassVar[int] = 1
    """Of how many records it makes one. The others come in the first one's entry `GATHERED`."""

    @property
    def unpacked(self) -> tuple[Any, ...]:
        """The stages that it stands for in a chain."""
        return (self,)

    @property
    def is_random(self) -> bool:
        """If true, it is called as `transform_random(record, random)`."""
        return False

    @property
    def stage_name(self) -> str:
        """Seeds its draws, together with the number of earlier stages of that name."""
        return tag_of(type(self))

    @property
    def is_light(self) -> bool:
        """Whether the work is slight and holds the GIL."""
        return False

    @property
    def is_operator(self) -> bool:
        return False

    @property
    def mentions(self) -> Sequence[str] | None:
        """Not `None` if it goes by names alone, as `edit` does: those whose presence affects others."""
        return None

    @property
    def exact_entries(self) -> Sequence[str]:
        """The entries that must reach it unrounded."""
        return ()

    @property
    def selects(self) -> bool:
        """Whether all it does is to leave entries out."""
        return False

    def edit(self, sample: Sample) -> Sample:
        """What becomes of the entries or features of these names. The values are of no kind in particular."""
        raise NotImplementedError

    @property
    def needs_scan(self) -> bool:
        """Whether it has to see the whole dataset, through `after_scan`, before it can run."""
        return False

    def after_scan(self, samples: Iterable[Mapping[str, Any]]) -> Self:
        return self

    def check_earlier(self, earlier: Sequence[Any]) -> None:
        """Object to the transformations before this one. `None` stands for a stage that may make entries."""


class _UsersOwn(Transformation):
    """The answers for an object that only has the methods. It may still say that it draws."""

    def __init__(self, transformation: object) -> None:
        self._transformation = transformation

    @property
    def is_random(self) -> bool:
        return bool(getattr(self._transformation, "is_random", False))

    @property
    def stage_name(self) -> str:
        return str(getattr(self._transformation, "stage_name", tag_of(type(self._transformation))))


def traits_of(transformation: object) -> Transformation:
    return transformation if isinstance(transformation, Transformation) else _UsersOwn(transformation)


class Draws(NamedTuple):
    """What seeds the draws of a stage: it is the `nth` called `name` in its chain."""

    name: str
    nth: int

    @classmethod
    def next(cls, name: str, earlier: Counter[str]) -> "Draws":
        """`earlier` counts the names already in the chain, and is updated."""
        earlier[name] += 1
        return cls(name, earlier[name] - 1)

    def random(self, seed: int, epoch: int, origin: Origin) -> Random:
        return Random.for_record(stage_key(seed, epoch + (origin[0] >> EPOCH_SHIFT), *self), origin)


class Named(NamedTuple):
    """A transformation in a chain."""

    transformation: Any
    draws: Draws

    @property
    def name(self) -> str:
        return self.draws.name

    @property
    def traits(self) -> Transformation:
        return traits_of(self.transformation)


def name_stages(transformations: Iterable[Any], earlier: Counter[str]) -> list[Named]:
    """`earlier` counts the names already in the chain, and is updated."""
    stages = []
    for transformation in unpack(transformations):
        stages.append(Named(transformation, Draws.next(traits_of(transformation).stage_name, earlier)))
    return stages


def gathered(first: Mapping[str, Any], *others: Sample) -> Sample:
    """The records as the one that a transformation which `gathers` is given."""
    record = copy_of(first)
    record[GATHERED] = others
    return record


def unpack(transformations: Iterable[Any]) -> list[Any]:
    """The checked transformations, with a plain `Compose` replaced by its operators."""
    chain: list[Any] = []
    for each in transformations:
        check_transformation(each)
        chain += each.unpacked if isinstance(each, Transformation) else [each]
    return chain


def check_transformation(candidate: Any) -> None:
    if isinstance(candidate, type):
        raise UsageError(f"{candidate.__name__} is a class; pass an instance: {candidate.__name__}(...)")
    if not hasattr(candidate, "transform_sample") and not hasattr(candidate, "transform_example"):
        advice = "; wrap a function in SampleF or ExampleF" if callable(candidate) else ""
        raise UsageError(f"{candidate!r} has neither transform_sample nor transform_example{advice}")


def check_order(chain: Sequence[Any]) -> None:
    """Let each transformation object to those before it."""
    for position, transformation in enumerate(chain):
        traits_of(transformation).check_earlier(chain[:position])


def bind(stage: Named, seed: int, epoch: int) -> Callable[[Any], Any]:
    """The stage as a function of one record, whose result keeps the record's origin."""
    transformation, is_random = stage.transformation, stage.traits.is_random

    def apply(record: Any) -> Any:
        is_sample = isinstance(record, Sample)
        method = getattr(transformation, "transform_sample" if is_sample else "transform_example", None)
        if method is None or isinstance(record, bytes):
            raise UsageError(wrong_kind(record))
        if is_random:
            result = transformation.transform_random(record, stage.draws.random(seed, epoch, record.origin))
        else:
            result = method(record)
        return result if result is record else inherit(result, record)

    return apply


def inherit(result: Any, record: Any) -> Any:
    """What a transformation made of `record`, as a record of the same kind and origin."""
    if result is None:
        raise UsageError("the function returned None; return the record, or use filter() to drop it")
    if not isinstance(record, Sample):
        result = as_example(result)
    elif not isinstance(result, Mapping):
        raise UsageError(f"the function returned {type(result).__name__}, not a dict")
    elif not isinstance(result, Sample):
        return record.with_entries(result)
    elif not result.info and result.origin != record.origin:
        result.info = record.info
    result.origin = record.origin
    return result


def wrong_kind(record: Any) -> str:
    if isinstance(record, Sample):
        return "this transformation takes TFExamples, but got a Sample; put to_examples() before it"
    if isinstance(record, TFExample):
        return "this transformation takes Samples, but got a TFExample; put to_samples() before it"
    return 'records read with record_type="raw" cannot be transformed'
