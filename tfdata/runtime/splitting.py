"""A batch as its rows again, each with its origin and its info, and without its padding."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tfdata.core.batches import LENGTH_SUFFIX, origins_in, row_infos
from tfdata.core.columns import Column, Ragged, bounds_of, is_on_gpu
from tfdata.core.errors import UsageError
from tfdata.core.random import descendant
from tfdata.core.sample import NO_INFO, EntryInfo, Info, Sample
from tfdata.core.samples import Samples


class SplitBatch(NamedTuple):
    rows: Samples
    padding: int
    """How many of the last rows only filled the batch up."""
    others: list[str]
    """The entries that do not have a value for each row."""


def split_batch(batch: Sample) -> SplitBatch:
    known = origins_in(batch.info)
    names = [name for name in batch if not _holds_lengths(batch, name)]
    lengths = [_length(batch[name]) for name in names]
    length = next(filter(None, lengths), 0)
    if known is not None and len(known.rows) in lengths:
        length, origins, padding = len(known.rows), known.rows, known.padding
        if batch.origin != known.batch:  # It may be one of several copies, whose rows must draw apart.
            origins = [descendant(row, *batch.origin[:3]) for row in origins]
    else:
        # A function has changed the number of rows, so nothing says which of the old ones each is.
        origins, padding = [descendant(batch.origin, row) for row in range(length)], 0
    entries: dict[str, Column] = {}
    infos: dict[str, list[EntryInfo]] = {}
    for name in (name for name, found in zip(names, lengths) if found == length):
        each = row_infos(batch.info_of(name), batch[name])
        infos[name] = each if len(each) == length else each[:1]
        entries[name] = _column(batch, name, infos[name])
    others = [name for name in names if name not in entries]
    return SplitBatch(Samples(entries, length, origins, _by_row(infos, length)), padding, others)


def _length(value: Any) -> int | None:
    has_rows = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0
    return len(value) if has_rows else None


def _holds_lengths(batch: Sample, name: str) -> bool:
    """An entry that the records had under such a name is one like any other."""
    if not name.endswith(LENGTH_SUFFIX) or batch.info_of(name).rows is not None:
        return False
    owners = (info.rows.lengths for info in batch.info.values() if info.rows is not None)
    return name.removesuffix(LENGTH_SUFFIX) in batch or any(batch[name] is lengths for lengths in owners)


def _column(batch: Sample, name: str, infos: list[EntryInfo]) -> Column:
    value, stacked = batch[name], batch.info_of(name).rows
    if isinstance(value, list | tuple):
        return list(value)
    is_as_made = stacked is not None and stacked.shape == tuple(value.shape)
    lengths = stacked.lengths if is_as_made else None
    if name + LENGTH_SUFFIX in batch and _holds_lengths(batch, name + LENGTH_SUFFIX):
        lengths = batch[name + LENGTH_SUFFIX]
    if lengths is None or len(value.shape) < 2:
        return value if isinstance(value, np.ndarray) else [value[row] for row in range(len(value))]
    axis = infos[0].ragged_axis or 0
    if stacked is None:
        infos[0] = replace(infos[0], ragged_axis=axis)
    elif lengths is stacked.lengths and not is_as_made:
        _check_still_true(name, value.shape, stacked.shape, axis if lengths.ndim == 1 else None)
    column = _unpadded(value, np.asarray(lengths), axis)
    return [row.tolist() for row in column] if is_as_made and stacked.were_lists else column


def _check_still_true(name: str, shape: tuple[int, ...], made: tuple[int, ...], axis: int | None) -> None:
    if axis is None or shape[axis + 1 : axis + 2] != made[axis + 1 : axis + 2]:
        reason = f"its shape has changed from {made} to {tuple(shape)}, but its lengths have not"
        raise UsageError(f"{reason}; set or remove {name + LENGTH_SUFFIX!r} too", field=name)


def _unpadded(value: Any, lengths: Any, axis: int) -> Column:
    if isinstance(value, np.ndarray) and lengths.ndim == 1 and axis == 0:
        lengths = lengths.clip(0, value.shape[1])
        return Ragged(value[np.arange(value.shape[1]) < lengths[:, None]], bounds_of(lengths))
    stops = lengths.tolist() if lengths.ndim > 1 else [[None] * axis + [stop] for stop in lengths.tolist()]
    rows = [value[row][tuple(map(slice, stop))] for row, stop in enumerate(stops)]
    return rows if is_on_gpu(value) or not isinstance(value, np.ndarray) else [row.copy() for row in rows]


def _by_row(infos: dict[str, list[EntryInfo]], length: int) -> Info | list[Info]:
    shared = {name: each[0] for name, each in infos.items() if len(each) == 1 and not _is_blank(each[0])}
    apart = {name: each for name, each in infos.items() if len(each) > 1}
    if not apart:
        return shared
    return [shared | {name: each[row] for name, each in apart.items()} for row in range(length)]


def _is_blank(info: EntryInfo) -> bool:
    return info.field is None and info == NO_INFO
