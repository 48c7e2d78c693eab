"""The base classes of operators."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence, Set, Sized
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property, lru_cache
from typing import Any, ClassVar, Literal, NoReturn, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import UsageError, shown
from tfdata.core.origin import Origin
from tfdata.core.random import Random
from tfdata.core.sample import EntryInfo, Sample, copy_of, make_sample
from tfdata.kernels.cpu.backend import evaluate
from tfdata.operators.foreign import check_arguments
from tfdata.operators.parameters import FLAG, Entry, Flag, Parameter, parameters_of
from tfdata.operators.subclassing import check_class, lower_checked
from tfdata.operators.trace import Trace, as_array, encoded_bytes, evaluate_traces
from tfdata.transform.stages import Draws, Transformation


class _NoDraws(Random):
    def bits(self) -> NoReturn:
        raise UsageError("an operator drew a number although its is_random is false; set always_draws = True")


NO_DRAWS = _NoDraws(0)
_NOWHERE = Origin()
Geometry = Literal["stays", "scales", "moves"]
_Part = TypeVar("_Part", bound="Operator")


@dataclass(frozen=True, repr=False)
class Operator(Transformation):
    """Transforms the entry `key` of a sample, replacing it unless `out` names another.

    A subclass is a frozen dataclass. It checks its arguments in `check`, and in `lower` adds primitives to a
    `Trace`, seeing only the entry's shape, dtype and info.
    """

    key: str = field(default="image", kw_only=True)
    out: str | None = field(default=None, kw_only=True)

    always_draws: ClassVar[bool] = False
    """Whether it is random even when all its parameters are fixed."""
    starts_step: ClassVar[bool] = False
    """Whether it needs the value of `key`, so that it cannot be fused with the operator before it."""
    ends_step: ClassVar[bool] = False
    """Whether its result's shape depends on the data. Its primitive gives -1 for such a length."""
    has_kernel: ClassVar[bool] = True
    """If false, `apply` only edits small entries, and may sit in the middle of a fused step."""
    host_only: ClassVar[bool] = False
    """Whether it runs like a user's function: alone, on the CPU, whatever the device."""
    reuses_program: ClassVar[bool] = False
    """For quick kernels: called on like arrays, it is lowered once. Its `lower` must only add primitives."""
    may_take_batches: ClassVar[bool] = False
    """Whether, after `batch`, it gets the whole batch if its arguments fit none of the rows."""
    is_optional: ClassVar[bool] = True
    """Whether some records may go without it. Later stages count on a declaration of boxes, for one."""
    geometry: ClassVar[Geometry] = "stays"
    """What may become of a picture's pixels. "scales" keeps each at its fraction of the width and height."""

    _parameters: ClassVar[tuple[Parameter, ...]]
    _target: ClassVar[str]
    _is_ours: ClassVar[bool] = False
    _has_random_part: ClassVar[bool] = False
    _last_program: ClassVar[tuple[object, Sequence[Any]]] = None, ()

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        if options and cls._is_ours:
            check_arguments(cls.__name__, options, _argument_names(cls.__init__))
        return super().__new__(cls)

    def __post_init__(self) -> None:
        try:
            self._check_subclass()
            self.check_names()
            for each in fields(self):
                self.keep(each.name, _frozen(getattr(self, each.name)))
            self.keep("_target", self.key if self.out is None else self.out)
            self.keep("_parameters", tuple(parameters_of(self).values()))
            self.check()
        except UsageError as error:
            raise error.at(stage=type(self).__name__) from None

    def _check_subclass(self) -> None:
        kind = type(self)
        if not self._is_ours:
            check_class(kind)
            if kind.lower is Operator.lower and kind.apply in (Operator.apply, Augmentation.apply):
                raise UsageError("an operator needs the method lower(self, trace, random)")

    def check_names(self) -> None:
        check_name("key", self.key)
        if self.out is not None:
            check_name("out", self.out)

    def check(self) -> None:
        """Raise `UsageError` for bad arguments, and `keep` whatever is worth working out only once."""

    def keep(self, name: str, value: Any) -> None:
        """Set an attribute, although the dataclass is frozen. Call this from `check`."""
        object.__setattr__(self, name, value)

    def part(self, kind: Callable[..., _Part], *arguments: Any, **options: Any) -> _Part:
        """An operator whose `lower` this one will call. Call this from `check`."""
        try:
            part = kind(*arguments, **options)
        except UsageError as error:
            raise UsageError(error.reason) from None
        self.keep("_has_random_part", self._has_random_part or part.is_random)
        return part

    def on_entry(self, entry: str) -> Self:
        """This operator, working on another entry in place."""
        if self.key != self._target or not self.has_kernel:
            raise UsageError(
                f"{self!r} names entries of its own, so it cannot work on {entry!r}; put it before"
            )
        return replace(self, key=entry, out=None)

    @property
    def innermost_operators(self) -> list["Operator"]:
        """Itself, or all the operators that it holds at any depth."""
        return [self]

    def may_read(self, entries: Set[str]) -> bool:
        """Whether it may need the value of one of `entries`. Nothing says what a user's operator reads."""
        return not all(each._is_ours for each in self.innermost_operators) or _reads(self, entries)

    @property
    def target(self) -> str:
        """The entry that it writes."""
        return self._target

    @property
    def entry_to_upload(self) -> str | None:
        """What `explain` says is copied to the GPU for it, unless an earlier step has made that there."""
        return self.key

    @property
    def is_operator(self) -> bool:
        return True

    @property
    def is_random(self) -> bool:
        return self.always_draws or self._has_random_part or any(each.is_random for each in self._parameters)

    def draw(self, sample: Sample, random: Random) -> list[Any]:
        """This sample's values of the `scalar` and `flag` fields, in their order."""
        return [parameter.value(sample, random) for parameter in self._parameters]

    def open(self, sample: Sample) -> Trace:
        """The trace to work on, with its axes as `lower` expects them."""
        trace = Trace.of(sample, self.key, self._target)
        trace.hold(trace.layout)
        return trace

    def lower(self, trace: Trace, random: Random) -> None:
        """Add the primitives that do the work to `trace`."""
        raise NotImplementedError

    def apply(self, sample: Sample, random: Random) -> None:
        """Edit `sample`, which is a private copy, leaving traces for what kernels must compute."""
        self._lower(self.open(sample), random)

    def _lower(self, trace: Trace, random: Random) -> None:
        if self._is_ours:
            self.lower(trace, random)
        else:
            lower_checked(self.lower, trace, random)

    def pass_over(self, sample: Sample) -> None:
        """Do what later stages count on even where `p` has passed the operator over."""

    def transform_sample(self, sample: Mapping[str, Any]) -> Sample:
        """The transformed sample. One that a reader gave has the draws of seed 0, and any other new ones."""
        return self._called(copy_of(sample), 0 if getattr(sample, "origin", _NOWHERE) != _NOWHERE else None)

    def transform_random(self, sample: Mapping[str, Any], random: Random) -> Sample:
        return self._computed(copy_of(sample), random)

    def _computed(self, sample: Sample, random: Random) -> Sample:
        self.apply(sample, random)
        return evaluate_traces(sample)

    def _called(self, sample: Sample, seed: int | None) -> Sample:
        return self._computed(sample, self.random_for(sample, seed))

    def random_for(self, sample: Sample, seed: int | None, draws: Draws | None = None) -> Random:
        """The draws of a call. Without a seed they come from the system, so forked processes differ too."""
        if not self._draws:
            return NO_DRAWS
        if seed is None:
            return Random(int.from_bytes(os.urandom(8)))
        return (draws or Draws(self.stage_name, 0)).random(seed, 0, sample.origin)

    @cached_property
    def _draws(self) -> bool:
        return self.is_random

    def __call__(
        self, value: Any, *, layout: str | None = None, seed: int | None = None, **entries: Any
    ) -> Any:
        """The result for an array, a tensor, a Pillow image or an encoded file; or for a dict, a sample.

        `entries` are the other entries that it reads. Each call draws afresh, unless it has a `seed`. If
        `layout` starts with N, `value` and `entries` are batches, and each item has its own draws. An
        operator that mixes the rows of a batch gives a tuple: the images, then `entries`.
        """
        if isinstance(value, Mapping):
            sample = copy_of(value)
            sample.update(entries)
            if layout is not None:
                sample.describe(self.key, layout=layout)
            return self._called(sample, seed)
        layout = layout or self.assumed_layout(value)
        if self.takes_batches:
            batch = self({self.key: value}, layout=layout, seed=seed, **entries)
            return tuple([batch[name] for name in (self._target, *entries)])
        if layout is None or not layout.startswith("N"):
            return self._call_one(entries | {self.key: value}, layout, seed, 0)
        if not len(value):
            raise UsageError("the batch is empty")
        for name, column in entries.items():
            if not isinstance(column, Sized) or getattr(column, "ndim", 1) == 0 or len(column) != len(value):
                raise UsageError(
                    f"{name} needs a value for each of the {len(value)} items, not {shown(column)}"
                )
        columns = entries | {self.key: value}
        results = [
            self._call_one({name: column[n] for name, column in columns.items()}, layout[1:] or None, seed, n)
            for n in range(len(value))
        ]
        stackable = all(isinstance(each, np.ndarray | np.generic) for each in results)
        return np.stack(results) if stackable and len({each.shape for each in results}) == 1 else results

    def assumed_layout(self, value: Any) -> str | None:
        """The layout of what the operator is called on, where the caller gives none."""
        return None

    def take_in(self, sample: Sample, key: str) -> None:
        """Make an array of another library's value, and tell from it what a pipeline would have known."""
        if hasattr(sample.get(key), "requires_grad"):
            sample[key] = as_array(sample[key], key)

    def _call_one(self, entries: dict[str, Any], layout: str | None, seed: int | None, record: int) -> Any:
        value = entries[self.key]
        if self.reuses_program and not self._draws and len(entries) == 1 and _is_plain_array(value):
            return evaluate(value, self._primitives_for(value, layout))
        sample = make_sample(entries, *_placed(self.key, layout, record))
        return self._called(sample, seed)[self._target]

    def _primitives_for(self, array: NDArray[Any], layout: str | None) -> Sequence[Any]:
        kind, (last_kind, primitives) = (array.shape, array.dtype.char, layout), self._last_program
        if kind != last_kind:
            sample = make_sample({self.key: array}, *_placed(self.key, layout, 0))
            self.apply(sample, NO_DRAWS)
            primitives = sample[self._target].finish(0).primitives
            self.keep("_last_program", (kind, primitives))
        return primitives

    def __repr__(self) -> str:
        given = [each for each in fields(self) if _differs(getattr(self, each.name), each.default)]
        given.sort(key=lambda each: each.name in ("key", "out", "p"))
        return f"{type(self).__name__}({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in given)})"

    def __init_subclass__(cls) -> None:
        # `dataclass` leaves alone a `__repr__` that the class itself has.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]
        cls._is_ours = cls.__module__.startswith("tfdata.")


@dataclass(frozen=True)
class Augmentation(Operator):
    """An operator that is applied with probability `p`."""

    p: Flag = field(default=1.0, kw_only=True)

    _chance: ClassVar[Parameter]

    def __post_init__(self) -> None:
        try:
            self.keep("_chance", Parameter("p", self.p, FLAG))
        except UsageError as error:
            raise error.at(stage=type(self).__name__) from None
        super().__post_init__()

    @property
    def is_random(self) -> bool:
        return self._chance.fixed is not False and (self._chance.is_random or super().is_random)

    def apply(self, sample: Sample, random: Random) -> None:
        trace = self.open(sample)
        if self._chance.fixed or self._chance.value(sample, random):
            self._lower(trace, random)
        else:
            self.pass_over(sample)


@dataclass(frozen=True)
class Decoder(Operator):
    """An operator that replaces the encoded entry `key` by `out`. `trace.source` holds the bytes."""

    out: str | None = field(default="image", kw_only=True)

    starts_step = True

    def open(self, sample: Sample) -> Trace:
        data = encoded_bytes(sample[self.key], self.key)
        if self.key != self._target:
            if hasattr(held := sample.get(self._target), "shape") or isinstance(held, bytes):
                raise UsageError(
                    f"decoding {self.key!r} would replace the entry {self._target!r}; "
                    f"name the result, as in out={self.key!r}"
                )
            del sample[self.key]
            if self.key in sample.info:
                sample.info = {name: info for name, info in sample.info.items() if name != self.key}
        return Trace(sample, self._target, data)


@lru_cache(maxsize=256)
def _placed(key: str, layout: str | None, record: int) -> tuple[Origin, Mapping[str, EntryInfo]]:
    """The origin and info of the sample that stands for an array."""
    return Origin(0, record), {key: EntryInfo(layout=layout)}


@cache
def _argument_names(constructor: Callable[..., None]) -> list[str]:
    parameters = list(inspect.signature(constructor).parameters.values())[1:]
    return [each.name for each in parameters if each.kind != each.VAR_POSITIONAL]


def _reads(value: Any, entries: Set[str]) -> bool:
    if isinstance(value, tuple):
        return any(_reads(each, entries) for each in value)
    if isinstance(value, Operator):
        return any(_reads(getattr(value, each.name), entries) for each in fields(value))
    return isinstance(value, Entry) and value.name in entries


def _is_plain_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.isnative


def check_name(parameter: str, name: Any) -> None:
    if not isinstance(name, str):
        raise UsageError(f"{parameter} must be the name of an entry, not {shown(name)}")


def check_other(operator: Operator, other: Any) -> None:
    """Check the name of a second input, which the result's trace would replace before it is read."""
    check_name("other", other)
    if operator.target == other != operator.key:
        raise UsageError(f"out cannot replace other, {other!r}; make that entry the key")


def other_array(sample: Sample, name: str) -> Any:
    """The array in the entry `name`, for an operator with two inputs. It must set `starts_step`."""
    value = sample[name]
    return value.source if type(value) is Trace else as_array(value, name)


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _differs(value: Any, default: Any) -> bool:
    return value is not default and (value is None or default is None or bool(value != default))
