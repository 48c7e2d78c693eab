"""Rows for a function that only looks at them. They copy a `Borrowed` value only if it is asked for."""

from collections.abc import Callable
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from tfdata.core.borrowed import Borrowed
from tfdata.core.columns import Column
from tfdata.core.sample import Sample
from tfdata.core.samples import Gaps, Samples


class _Unread(tuple[Samples, int]):
    """The samples and the slot of a row. It stands in each of that row's borrowed entries."""

    __slots__ = ()


class _Deferred(Sample):
    """Any use but reading entries by name makes a plain `Sample` of it first."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Any:
        value = dict.__getitem__(self, name)
        return value[0].entries[name][value[1]] if type(value) is _Unread else value

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __getattr__(self, name: str) -> Any:
        if name not in Sample.__slots__:
            return super().__getattr__(name)
        samples, slot = next(value for value in dict.values(self) if type(value) is _Unread)
        if name == "info":
            return samples.info[slot] if isinstance(samples.info, list) else samples.info
        assert samples.origins is not None
        return samples.origins[slot]

    def settle(self) -> None:
        origin, info, entries = self.origin, self.info, {name: self[name] for name in self.keys()}
        object.__setattr__(self, "__class__", Sample)
        self.origin, self.info = origin, info
        self.update(entries)


def _settling(method: str) -> Callable[..., Any]:
    def call(sample: _Deferred, /, *arguments: Any, **keywords: Any) -> Any:
        if type(sample) is _Deferred:  # A bound method may be called again.
            sample.settle()
        return getattr(sample, method)(*arguments, **keywords)

    return call


for _method in (
    *("__iter__", "__setitem__", "__delitem__", "__setattr__", "__eq__", "__ne__", "__repr__"),
    *("__reduce_ex__", "__or__", "__ror__", "__ior__", "items", "values", "pop", "popitem", "setdefault"),
    *("update", "clear", "copy"),
):
    setattr(_Deferred, _method, _settling(_method))


def can_defer(samples: Samples) -> bool:
    return Borrowed in map(type, samples.entries.values()) and not any(map(samples.may_lack, samples.entries))


def deferred_rows(samples: Samples) -> list[Any]:
    unread = list(map(_Unread, zip(repeat(samples), range(len(samples)))))
    columns = [
        unread if type(each) is Borrowed else samples.values(name) for name, each in samples.entries.items()
    ]
    rows: list[Any] = list(map(_Deferred, map(zip, repeat(samples.entries), zip(*columns))))
    for slot, gap in samples.gaps.items():
        rows[slot] = gap
    return rows


def regathered(samples: Samples, outcomes: list[Any]) -> Column:
    """`outcomes`, which are the `deferred_rows` of `samples` or gaps, as columns if no row was edited."""
    gaps: Gaps = {slot: each for slot, each in enumerate(outcomes) if type(each) is not _Deferred}
    if Sample in map(type, gaps.values()):
        for row in outcomes:
            if type(row) is _Deferred:
                row.settle()
        return outcomes
    entries = dict(samples.entries)
    for name, column in entries.items():
        # An array that a row holds is a copy, and may have been changed in place.
        if type(column) not in (Borrowed, list) and not (type(column) is np.ndarray and column.ndim == 1):
            entries[name] = [None if slot in gaps else row[name] for slot, row in enumerate(outcomes)]
    return replace(samples, entries=entries, gaps=gaps)
