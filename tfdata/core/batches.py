"""What a batch knows of its rows. It lies in the info of each entry, so it follows the entry's name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfdata.core.columns import Column, Ordinals
from tfdata.core.origin import Origin
from tfdata.core.sample import EntryInfo, Info

LENGTH_SUFFIX = "__length"
PADDING = "__padding__"

_SHARED = ("sample_rate", "normalization", "bgr")


@dataclass(frozen=True, eq=False)
class BatchOrigins:
    batch: Origin
    """As it was when the batch was made."""
    rows: Column
    padding: int = 0
    """How many of the last rows only fill the batch up."""


@dataclass(frozen=True, eq=False)
class Stacked:
    """The `rows` of a batch entry's info."""

    origins: BatchOrigins
    infos: Sequence[EntryInfo]
    """One for all the rows, or one for each."""
    shape: tuple[int, ...] | None
    """Of the entry, unless that is a list."""
    lengths: Ordinals | None = None
    were_lists: bool = False
    """Whether the rows were lists of numbers, not arrays."""


def stacked_info(rows: Stacked) -> EntryInfo:
    """The info of a batch's entry, whose axes are a row's after an N."""
    first = rows.infos[0]
    shared = {
        name: getattr(first, name)
        for name in _SHARED
        if all(getattr(info, name) == getattr(first, name) for info in rows.infos)
    }
    ragged_axis = (
        first.ragged_axis if rows.lengths is None or rows.lengths.ndim > 1 else first.ragged_axis or 0
    )
    is_array = rows.shape is not None
    return EntryInfo(
        layout="N" + first.layout if first.layout and is_array else None,
        ragged_axis=ragged_axis + 1 if ragged_axis is not None and is_array else None,
        annotation=first.annotation and first.annotation.in_batch(True),
        rows=rows,
        **shared,
    )


def row_infos(info: EntryInfo, value: Any) -> list[EntryInfo]:
    """One for all the rows of a batch's entry, or one for each, with what has been said of it since."""
    rows: Stacked | None = info.rows
    was = stacked_info(rows) if rows else EntryInfo()
    changed = {name: getattr(info, name) for name in _SHARED if getattr(info, name) != getattr(was, name)}
    if info.layout != was.layout:
        changed["layout"] = info.layout and (info.layout[1:] or None)
    if info.ragged_axis != was.ragged_axis:
        changed["ragged_axis"] = info.ragged_axis - 1 if info.ragged_axis else None
    if info.annotation != was.annotation:
        changed["annotation"] = info.annotation and info.annotation.in_batch(False)
    if info.field is not None or (rows and not _has_its_axes(rows, value)):
        changed["field"] = info.field
    return [replace(each, **changed) if changed else each for each in (rows.infos if rows else [was])]


def origins_in(info: Info) -> BatchOrigins | None:
    """`None` unless `info` is that of a batch."""
    return next((known.rows.origins for known in info.values() if known.rows is not None), None)


def inherited_info(info: Info, record: Mapping[str, Any]) -> Info:
    """`info` for a record that a user's code made of another. It may have taken a row out of a batch."""
    if next(iter(info.values())).rows is None:
        return info
    kept = [(known.rows, record[name]) for name, known in info.items() if known.rows and name in record]
    arrays = [(rows, value) for rows, value in kept if rows.shape is not None]
    if kept and all(_has_its_axes(rows, value) for rows, value in arrays or kept):
        return info
    shared = {name: {each: getattr(known, each) for each in _SHARED} for name, known in info.items()}
    return {name: EntryInfo(annotation=info[name].annotation, **known) for name, known in shared.items()}


def _has_its_axes(rows: Stacked, value: Any) -> bool:
    if rows.shape is None:
        return isinstance(value, list)
    return len(getattr(value, "shape", ())) == len(rows.shape)
