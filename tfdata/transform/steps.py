"""How transformations run: as steps over chunks of records.

A pipeline hands each worker a chunk. A step maps it to a list of the same length, where an error or
`None` (filtered out) stands in for a record that is gone. The planner may replace several steps by one.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from tfdata.core.errors import TFDataError, UsageError, as_error
from tfdata.core.example import TFExample, as_example
from tfdata.core.identity import tag_of
from tfdata.core.random import Random, stage_key
from tfdata.core.sample import Sample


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


class Stage(NamedTuple):
    """A transformation and its identity, which seeds its draws: it is the `nth` called `name` in its chain.

    A transformation whose `is_random` is true is called as `transform_random(record, random)`.
    """

    transformation: Any
    name: str
    nth: int

    @property
    def is_random(self) -> bool:
        return bool(getattr(self.transformation, "is_random", False))

    def random_key(self, seed: int, epoch: int) -> int:
        return stage_key(seed, epoch, self.name, self.nth)


def stage_name_of(transformation: Any) -> str:
    return getattr(transformation, "stage_name", tag_of(type(transformation)))


def name_stages(transformations: Iterable[Any], earlier: Counter[str]) -> list[Stage]:
    """Stages for `transformations`. `earlier` counts the names already in the chain, and is updated."""
    stages = []
    for transformation in transformations:
        check_transformation(transformation)
        name = stage_name_of(transformation)
        stages.append(Stage(transformation, name, earlier[name]))
        earlier[name] += 1
    return stages


def check_transformation(candidate: Any) -> None:
    if isinstance(candidate, type):
        raise UsageError(f"{candidate.__name__} is a class; pass an instance: {candidate.__name__}(...)")
    if not hasattr(candidate, "transform_sample") and not hasattr(candidate, "transform_example"):
        advice = "; wrap a function in SampleF or ExampleF" if callable(candidate) else ""
        raise UsageError(f"{candidate!r} has neither transform_sample nor transform_example{advice}")


def check_order(chain: Sequence[Any]) -> None:
    """Let each transformation that has `check_earlier` object to those before it."""
    for position, transformation in enumerate(chain):
        if hasattr(transformation, "check_earlier"):
            transformation.check_earlier(chain[:position])


class BatchRows(Protocol):
    """The rows of a batch that one chunk will fill, so that a last step can write results in place."""

    def rows(self, name: str, shape: tuple[int, ...], dtype: Any) -> Any:
        """An unset (len(chunk), *shape) array, or `None` if the batch holds `name` in another shape.

        Set entry `name` of record i to `Row(rows, i)`; batching then copies nothing.
        """


@dataclass(frozen=True)
class ChunkContext:
    seed: int = 0
    epoch: int = 0
    batch: BatchRows | None = None
    """Given only to the last step before `batch`."""


class Step:
    """Work on a chunk. One instance serves one run, from many threads at once."""

    name: str
    """For `explain()` and for timings."""
    place = "cpu"
    whole_batches = False
    """Whether a chunk should be a whole batch, as on a GPU."""
    is_light = False
    """Whether the work is slight and holds the GIL, so that more threads would only be in the way."""
    shortcut: Any = None
    """`shortcut(block, loader, context, stats)` may give what loading and all steps up to here would."""

    def run(self, outcomes: list[Any], context: ChunkContext) -> list[Any]:
        raise NotImplementedError

    def close(self) -> None:
        """The run is over."""


def is_record(outcome: object) -> bool:
    return outcome is not None and not isinstance(outcome, TFDataError)


def failure(error: Exception, record: Any, stage: str) -> TFDataError:
    """`error` as the outcome that stands in for `record`."""
    return as_error(error).at(getattr(record, "origin", None), key=getattr(record, "key", None), stage=stage)


class RecordStep(Step):
    """A step that calls `function` on each record."""

    def __init__(self, name: str, function: Callable[[Any], Any], is_light: bool = False) -> None:
        self.name = name
        self.is_light = is_light
        self.function = function

    def run(self, outcomes: list[Any], context: ChunkContext) -> list[Any]:
        return apply_to_each(self.function, outcomes, self.name)


class _Worker(threading.local):
    abandoned: threading.Event | None = None
    """On a pool's thread, it is set once nobody waits for the results."""


this_worker = _Worker()


def apply_to_each(function: Callable[[Any], Any], outcomes: Iterable[Any], stage: str) -> list[Any]:
    results, abandoned = [], this_worker.abandoned
    for outcome in outcomes:
        if abandoned is not None and abandoned.is_set():
            raise CancelledError
        if outcome is not None and not isinstance(outcome, TFDataError):
            try:
                outcome = function(outcome)
            except Exception as error:
                outcome = failure(error, outcome, stage)
        results.append(outcome)
    return results


class TransformStep(Step):
    """One transformation, unfused."""

    def __init__(self, stage: Stage) -> None:
        self.name = stage.name
        self.is_light = getattr(stage.transformation, "_is_light", False)
        self.transformation = stage.transformation
        self._stage = stage

    def run(self, outcomes: list[Any], context: ChunkContext) -> list[Any]:
        return apply_to_each(bind(self._stage, context.seed, context.epoch), outcomes, self.name)


def bind(stage: Stage, seed: int, epoch: int) -> Callable[[Any], Any]:
    """The stage as a function of one record, whose result keeps the record's origin."""
    transformation = stage.transformation
    key = stage.random_key(seed, epoch) if stage.is_random else None

    def apply(record: Any) -> Any:
        is_sample = isinstance(record, Sample)
        method = getattr(transformation, "transform_sample" if is_sample else "transform_example", None)
        if method is None or isinstance(record, bytes):
            raise UsageError(_wrong_kind(record))
        if key is None:
            result = method(record)
        else:
            result = transformation.transform_random(record, Random.for_record(key, record.origin))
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


def _wrong_kind(record: Any) -> str:
    if isinstance(record, Sample):
        return "this transformation takes TFExamples, but got a Sample; put to_examples() before it"
    if isinstance(record, TFExample):
        return "this transformation takes Samples, but got a TFExample; put to_samples() before it"
    return 'records read with record_type="raw" cannot be transformed'
