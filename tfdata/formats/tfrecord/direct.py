"""Local TFRecords that compiled code reads by itself, so that a record takes no turn at the GIL."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfdata.core.borrowed import address_of
from tfdata.core.columns import Ordinals, bounds_of
from tfdata.core.sizes import MAX_RECORD_BYTES
from tfdata.formats.tfrecord.framing import OVERHEAD
from tfdata.formats.tfrecord.spans import Spans
from tfdata.storage.mapping import mapped

MAX_FRAMED_BYTES = MAX_RECORD_BYTES + OVERHEAD
HOP_BYTES = 32 << 10
"""Records this large are quicker to step over than to read."""
_LONG_RUN = 64
"""A shorter one is at the end of a file or of its large records."""


class ScannedFile(NamedTuple):
    numbers: tuple[int, ...]
    """Its path's address, its size and time of change, its bounds' address, and its number of records."""
    owners: tuple[bytes, Ordinals]

    @classmethod
    def of(cls, location: str, status: os.stat_result, bounds: Ordinals) -> "ScannedFile":
        path, bounds = os.fsencode(location) + b"\0", np.ascontiguousarray(bounds, np.int64)
        stamp = status.st_size, status.st_mtime_ns
        return cls((address_of(path), *stamp, bounds.ctypes.data, len(bounds) - 1), (path, bounds))


def fetch(
    files: Sequence[ScannedFile], owners: Ordinals, records: Ordinals, by_place: Ordinals
) -> Spans | None:
    """Record `records[i]` of `files[owners[i]]`, for each i; or `None` if one is amiss."""
    from tfdata.formats.tfrecord.fetching_kernel import HAS_LINUX_CALLS, read_from_files
    from tfdata.formats.tfrecord.framing_kernel import copy_together, find_records

    table = np.array([file.numbers for file in files], np.int64)
    *_, bounds_addresses, counts = table[owners].T
    if not HAS_LINUX_CALLS or (records >= counts).any():  # One past the last stands for damage.
        return None
    pairs = copy_together(bounds_addresses + 8 * records, 16 * np.arange(len(records) + 1))
    starts, stops = np.frombuffer(pairs, np.int64).reshape(-1, 2).T.copy()
    if (stops - starts).max() > MAX_FRAMED_BYTES:
        return None
    bounds = bounds_of(stops - starts)
    buffer = read_from_files(table, owners, starts, bounds, by_place)
    return (
        None if buffer is None or not np.array_equal(find_records(buffer), bounds) else Spans(buffer, bounds)
    )


def bounds_of_large_records(descriptor: int, start: int, stop: int) -> Ordinals:
    """From `start`, for as long as the records are large and whole. It may leave some."""
    from tfdata.formats.tfrecord.fetching_kernel import step_over

    runs, reached = [np.zeros(1, np.int64)], 0
    while len(run := step_over(descriptor, start + reached, stop, HOP_BYTES, MAX_FRAMED_BYTES)) > _LONG_RUN:
        runs.append(run[1:] + reached)
        reached = int(runs[-1][-1])
    return np.concatenate(runs)


def map_large_records(descriptor: int, start: int, stop: int) -> Spans | None:
    """The records from `start` on, if they are large and fill most of the way to `stop`.

    Only their headers are read, and the workers map the pages that they need. Mapping them all here would
    hold up the start of each epoch.
    """
    from tfdata.formats.tfrecord.fetching_kernel import HAS_LINUX_CALLS, ask_for, step_over

    if not HAS_LINUX_CALLS or stop - start < _LONG_RUN * HOP_BYTES:
        return None
    ask_for(descriptor, start, stop)
    bounds = step_over(descriptor, start, stop, HOP_BYTES, MAX_FRAMED_BYTES)
    size = int(bounds[-1])
    view = mapped(descriptor, start, size, at_once=False) if 2 * size > stop - start else None
    return None if view is None else Spans(view, bounds)
