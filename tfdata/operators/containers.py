"""Operators that hold others: all of them in turn, or one at random."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar, Self

import numpy as np

from tfdata.core.errors import UsageError, shown
from tfdata.core.identity import tagged
from tfdata.core.random import Random
from tfdata.core.sample import Sample
from tfdata.operators.annotations import followers
from tfdata.operators.base import Augmentation, Operator
from tfdata.operators.parameters import Flag, check_numbers
from tfdata.operators.steps import group_stages, is_fusable
from tfdata.operators.trace import Trace, evaluate_traces
from tfdata.transform.stages import Named, check_order, name_stages

_GEOMETRIES = "stays", "scales", "moves"


@dataclass(frozen=True, init=False)
class _Container(Augmentation):
    operators: tuple[Operator, ...]

    _parts: ClassVar[tuple[Operator, ...]]
    """The operators, on the entry that they work on here."""

    def _set_up(self, operators: Sequence[Any], key: str | None, out: str | None, p: Flag) -> None:
        is_one_list = len(operators) == 1 and isinstance(operators[0], list | tuple)
        for name, value in zip(("operators", "key", "out", "p"), (operators, key, out, p)):
            self.keep(name, operators[0] if name == "operators" and is_one_list else value)
        self.__post_init__()

    def check_names(self) -> None:
        if not self.operators:
            raise UsageError("it has no operators")
        for each in self.operators:
            if not isinstance(each, Operator):
                advice = (
                    f"write {each.__name__}(...)" if isinstance(each, type) else "use transform() or map()"
                )
                raise UsageError(f"{shown(each)} is none of tfdata's operators; {advice}")
        is_moved = self.key is not None or self.out is not None
        if self.key is None:
            self.keep("key", _working(self.operators)[0].key)
        super().check_names()
        for each in self.innermost_operators if is_moved else ():
            if each.key not in (self.key, getattr(type(each), "key", None)):
                raise UsageError(f"{each!r} reads another entry than the others, {self.key!r}; put it before")
        entry = self.key if self.out is None else self.out
        self.keep("_parts", tuple([each.on_entry(entry) if is_moved else each for each in self.operators]))

    def check(self) -> None:
        parts, working = self._parts, _working(self._parts)
        self.keep("_target", working[-1].target)
        self.keep("_has_random_part", any(each.is_random for each in parts))
        self.keep("geometry", max((each.geometry for each in parts), key=_GEOMETRIES.index))
        self.keep("takes_batches", any(each.takes_batches for each in parts))
        self.keep("may_take_batches", all(each.may_take_batches for each in parts))
        self.keep("has_kernel", any(each.has_kernel for each in parts))
        if self.unpacked != (self,):
            return
        self._check_one_kind()
        for each in self.innermost_operators:
            if not each.is_optional:
                raise UsageError(f"every record needs {each!r}, or none does; put it outside")
        if any(each.gathers > 1 for each in parts):
            raise UsageError("an operator that makes one record of several must be a stage of its own")
        if self._chance.fixed is not True and self.out is None and self.key != self._target:
            raise UsageError(f"with p, some records would lack {self._target!r}; make that entry before this")

    def _check_one_kind(self) -> None:
        if len({each.takes_batches for each in self._parts}) > 1:
            raise UsageError("some of its operators take whole batches and some take rows; keep them apart")

    def on_entry(self, entry: str) -> Self:
        if self.out is not None:
            raise UsageError(f"{self!r} writes an entry of its own, so it cannot work on {entry!r}")
        settings = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "operators"}
        remade: Any = type(self)
        moved: Self = remade(*[each.on_entry(entry) for each in self._parts], **settings | {"key": entry})
        return moved

    def check_earlier(self, earlier: Sequence[Any]) -> None:
        for each in self._parts:
            each.check_earlier(earlier)

    @property
    def innermost_operators(self) -> list[Operator]:
        return [leaf for each in getattr(self, "_parts", self.operators) for leaf in each.innermost_operators]

    @property
    def exact_entries(self) -> list[str]:
        return [name for each in self._parts for name in each.exact_entries]

    def assumed_layout(self, value: Any) -> str | None:
        return next(filter(None, (each.assumed_layout(value) for each in self._parts)), None)

    def take_in(self, sample: Sample, key: str) -> None:
        for each in self._takers:
            each.take_in(sample, key)

    @cached_property
    def _takers(self) -> list[Operator]:
        """One operator for each way of taking an entry in."""
        return list({type(each).take_in: each for each in self.innermost_operators}.values())

    def apply(self, sample: Sample, random: Random) -> None:
        if type(sample.get(self.key)) not in (Trace, np.ndarray):
            self.take_in(sample, self.key)
        if self.out is not None:
            trace = Trace.of(sample, self.key, self.out)
            if self.geometry != "stays":
                followers(trace)  # This refuses annotations, which cannot follow two pictures.
        if self._chance.fixed or self._chance.value(sample, random):
            self._apply_parts(sample, random)
        else:
            self.pass_over(sample)

    def _apply_parts(self, sample: Sample, random: Random) -> None:
        raise NotImplementedError


def _working(operators: Sequence[Operator]) -> Sequence[Operator]:
    """Without the declarations of boxes and the like, unless there is nothing else."""
    return [each for each in operators if each.has_kernel] or operators


@tagged("Compose")
@dataclass(frozen=True, init=False)
class Compose(_Container):
    """The operators in turn, with probability `p`. They fuse with one another and with their neighbours.

    With `key`, they all work on that entry. With `out`, they work on a copy of it under that name, which is
    how several views are made of one decoded image. With neither `out` nor `p`, it is just its operators, and
    draws as they do.

    >>> view = image.Compose(image.RandomResizedCrop(96), image.Flip(0.5), out="local")
    """

    _groups: ClassVar[list[list[Named]]]

    def __init__(
        self, *operators: Any, key: str | None = None, out: str | None = None, p: Flag = 1.0
    ) -> None:
        self._set_up(operators, key, out, p)

    def check(self) -> None:
        stages = name_stages(self._parts, Counter())
        parts = [stage.transformation for stage in stages]
        check_order(parts)
        self.keep("_groups", group_stages(stages))
        self.keep("host_only", len(self._groups) > 1 or not is_fusable(stages[0]))
        self.keep("starts_step", parts[0].starts_step or not all(each.has_kernel for each in parts))
        self.keep("ends_step", parts[-1].ends_step or len({each.target for each in parts}) > 1)
        super().check()

    @property
    def unpacked(self) -> tuple[Any, ...]:
        if self.out is not None or self._chance.fixed is not True:
            return (self,)
        return tuple([stage.transformation for group in self._groups for stage in group])

    def _apply_parts(self, sample: Sample, random: Random) -> None:
        for group in self._groups:
            for stage in group:
                stage.transformation.apply(sample, random)
            if self.host_only:
                evaluate_traces(sample)

    def pass_over(self, sample: Sample) -> None:
        for each in self._parts:
            each.pass_over(sample)

    def _called(self, sample: Sample, seed: int | None) -> Sample:
        self.take_in(sample, self.key)
        if self.unpacked == (self,):
            return super()._called(sample, seed)
        self._check_one_kind()
        for group in self._groups:
            for operator, draws in group:
                operator.apply(sample, operator.random_for(sample, seed, draws))
            evaluate_traces(sample)
        return sample


@tagged("OneOf")
@dataclass(frozen=True, init=False)
class OneOf(_Container):
    """With probability `p`, one of the operators, chosen for each sample in proportion to `weights`.

    They must all read one entry and write one entry. `key` and `out` are as for `Compose`.

    >>> blur_or_invert = image.OneOf(image.GaussianBlur(), image.Invert(), weights=(3, 1))
    """

    weights: tuple[float, ...] | None = field(default=None, kw_only=True)

    _bounds: ClassVar[list[float]]

    def __init__(
        self,
        *operators: Any,
        weights: Sequence[float] | None = None,
        key: str | None = None,
        out: str | None = None,
        p: Flag = 1.0,
    ) -> None:
        self.keep("weights", weights)
        self._set_up(operators, key, out, p)

    def check(self) -> None:
        parts = self._parts
        weights = (1.0,) * len(parts) if self.weights is None else check_numbers("weights", self.weights)
        if len(weights) != len(parts) or min(weights) < 0 or not 0 < sum(weights) < math.inf:
            wanted = f"a number for each of the {len(parts)} operators, none negative and not all 0"
            raise UsageError(f"weights must be {wanted}; not {shown(self.weights)}")
        if len({(each.key, each.target) for each in parts}) > 1:
            raise UsageError("its operators must all read the same entry, and write the same entry")
        *bounds, total = accumulate(weights)
        self.keep("_bounds", [bound / total for bound in bounds])
        self.keep("always_draws", len(parts) > 1)
        for name in ("host_only", "starts_step", "ends_step"):
            self.keep(name, any(getattr(each, name) for each in parts))
        super().check()

    def _apply_parts(self, sample: Sample, random: Random) -> None:
        chosen = bisect_right(self._bounds, random.uniform()) if self._bounds else 0
        self._parts[chosen].apply(sample, random)

    def pass_over(self, sample: Sample) -> None:
        self._parts[0].pass_over(sample)
