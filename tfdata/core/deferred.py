"""Rows for a function that only looks at them, which copy a `Borrowed` value only if it is asked for."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tfdata.core.borrowed import Borrowed
from tfdata.core.columns import Column
from tfdata.core.sample import Sample
from tfdata.core.samples import Gaps, Samples


class _Unread:
    __slots__ = ("column", "row")

    def __init__(self, column: Borrowed, row: int) -> None:
        self.column = column
        self.row = row


class _Deferred(Sample):
    """Any use but reading entries by name makes a plain `Sample` of it first."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Any:
        value = dict.__getitem__(self, name)
        if type(value) is _Unread:
            dict.__setitem__(self, name, value := value.column[value.row])
        return value

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def settle(self) -> None:
        for name in self.keys():
            self[name]
        object.__setattr__(self, "__class__", Sample)


def _settling(method: str) -> Callable[..., Any]:
    def call(sample: _Deferred, /, *arguments: Any, **keywords: Any) -> Any:
        sample.settle()
        return getattr(sample, method)(*arguments, **keywords)

    return call


for _method in (
    *(
        "__iter__",
        "__setitem__",
        "__delitem__",
        "__setattr__",
        "__eq__",
        "__ne__",
        "__repr__",
        "__reduce_ex__",
    ),
    *("__or__", "__ror__", "__ior__", "items", "values", "pop", "popitem", "setdefault", "update", "clear"),
):
    setattr(_Deferred, _method, _settling(_method))


def can_defer(samples: Samples) -> bool:
    return Borrowed in map(type, samples.entries.values()) and not any(map(samples.may_lack, samples.entries))


def deferred_rows(samples: Samples) -> list[Any]:
    entries = {
        name: [_Unread(column, row) for row in range(len(column))] if type(column) is Borrowed else column
        for name, column in samples.entries.items()
    }
    rows = replace(samples, entries=entries).rows()
    for row in rows:
        if type(row) is Sample:
            row.__class__ = _Deferred
    return rows


def regathered(samples: Samples, outcomes: list[Any]) -> Column:
    """`outcomes`, which are the `deferred_rows` of `samples` or gaps, as columns if no row was edited."""
    gaps: Gaps = {slot: each for slot, each in enumerate(outcomes) if type(each) is not _Deferred}
    if any(isinstance(each, Sample) for each in gaps.values()):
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
