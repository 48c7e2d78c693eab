"""How large a record is, how large it may be, and how many go together."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Column, Grouped, bounds_of
from tfdata.core.example import TFExample, pieces_of

MAX_RECORD_BYTES = 2**31 - 1
"""A larger one fits in no Example. It is refused before it is read, whatever size a header claims."""
_SMALL_VALUE_BYTES = 8
_MAPPINGS = dict, Mapping
"""The first is several times quicker to test for."""


def too_large(size: int, what: str = "it") -> str:
    return f"{what} has {size:,} bytes; the limit is 2 GiB"


def approximate_size(record: Any) -> int:
    """Also of an item that has yet to be loaded. Shards of a user's own records are cut by this."""
    kind = type(record)
    if kind is bytes or kind is str:
        return len(record)
    if kind is int or kind is float:
        return _SMALL_VALUE_BYTES
    if not isinstance(record, dict) and (size := getattr(record, "nbytes", None)) is not None:
        return int(size)
    if isinstance(record, _MAPPINGS):
        return sum(map(approximate_size, record.values()))
    if isinstance(record, bytes | str):
        return len(record)
    if isinstance(record, list | tuple):
        return len(record) * approximate_size(record[0]) if record else 0
    if isinstance(record, TFExample):
        return sum(map(len, pieces_of(record)[0]))
    return _SMALL_VALUE_BYTES


def sizes_of(items: Column) -> NDArray[np.int64]:
    """A sequence that holds no object for each item has a method `sizes`."""
    if hasattr(items, "sizes"):
        sizes: NDArray[np.int64] = items.sizes()
        return sizes
    if isinstance(items, np.ndarray):
        return np.full(len(items), items[:1].nbytes, np.int64)
    if isinstance(items, Grouped):
        if isinstance(items.values, np.ndarray):
            return items.lengths * int(items.values[:1].nbytes)
        totals: NDArray[np.int64] = bounds_of(sizes_of(items.held))[items.bounds - items.bounds[0]]
        return np.diff(totals)
    measure = len if set(map(type, items)) <= {memoryview, bytes, str} else approximate_size
    return np.fromiter(map(measure, items), np.int64, len(items))


def runs_within(limit: int, sizes: NDArray[np.int64]) -> list[tuple[int, int, int]]:
    """The start, stop and bytes of runs that hold at most `limit` bytes, or else one record."""
    if (total := int(sizes.sum())) <= limit:
        return [(0, len(sizes), total)]
    totals, cuts = bounds_of(sizes), [0]
    while cuts[-1] < len(sizes):
        fitting = int(np.searchsorted(totals, totals[cuts[-1]] + limit, side="right")) - 1
        cuts.append(max(fitting, cuts[-1] + 1))
    return [(start, stop, int(totals[stop] - totals[start])) for start, stop in pairwise(cuts)]
