"""Rows as a batch: a dict of arrays, with lists for bytes and text."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, cast

import numpy as np

from tfdata.core.batches import LENGTH_SUFFIX, BatchOrigins, Stacked, stacked_info
from tfdata.core.columns import Column, Nullable, Ordinals, Ragged, Row, is_on_gpu, joined
from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.core.sample import NO_INFO, EntryInfo, Sample
from tfdata.core.samples import Samples, have_same_columns, joined_info
from tfdata.core.step import Line
from tfdata.runtime.buffers import stack_rows

_MOST_CHANNELS = 4
_STRINGS = {bytes, str}
_SEQUENCES = list, tuple, np.ndarray
_NUMBER = (int, float, complex, np.number, np.bool_)


@dataclass(frozen=True)
class Collate:
    pad: Collection[str] = ()
    """Entries to pad on every axis, though nothing declares them ragged."""
    pad_value: float | Mapping[str, float] = 0
    multiple: int = 1
    """What the length of a padded axis is rounded up to a multiple of."""
    ragged: str | None = None
    """An entry that counts as ragged if it holds arrays, though nothing else declares that."""

    def lines(self) -> Iterator[Line]:
        return iter(())

    def gathered(self, pieces: Sequence[Any]) -> Samples:
        """`pieces`, which are lists of samples or `Samples`, as one."""
        if not have_same_columns(pieces) or any(map(_lacks_entries, pieces)):
            return _as_columns(list(chain.from_iterable(pieces)))
        if len(pieces) == 1:
            only: Samples = pieces[0]
            return only
        entries = {name: self.join([each.entries[name] for each in pieces]) for name in pieces[0].entries}
        origins = joined([each.origins for each in pieces])
        return Samples(entries, len(origins), origins, joined_info(pieces))

    def stacked(self, samples: Samples) -> dict[str, Any]:
        """The entries of the batch."""
        batch: dict[str, Any] = {}
        for name, column in samples.entries.items():
            if type(column) is Nullable and column.present.all():
                column = column.held
            if type(column) is Ragged and (name not in self.pad or column.values.ndim == 1):
                batch |= self._pad_ragged(name, column)
            elif (
                (type(column) is np.ndarray or is_on_gpu(column))
                and not self._pads_every_axis(name, samples)
                and samples.info_of(name).ragged_axis is None
                and (name != self.ragged or cast(Any, column).ndim == 1)
            ):
                batch[name] = column
            else:
                batch |= self._column(name, samples.values(name), samples)
        return batch

    def _pads_every_axis(self, name: str, samples: Samples) -> bool:
        layout = samples.info_of(name).layout or ""
        return name in self.pad or (self.multiple > 1 and "H" in layout and "W" in layout)

    def described(
        self, samples: Samples, batch: dict[str, Any], origins: BatchOrigins
    ) -> dict[str, EntryInfo]:
        """The info of the `batch` that was made of `samples`."""
        described = {}
        for name, column in samples.entries.items():
            infos = [samples.info_of(name)]
            if isinstance(samples.info, list):
                each = [info.get(name, NO_INFO) for info in samples.info]
                infos = infos if all(info is infos[0] for info in each) else each
            lengths = None if name + LENGTH_SUFFIX in samples.entries else batch.get(name + LENGTH_SUFFIX)
            were_lists = type(column) is list and isinstance(column[0], list | tuple)
            shape = getattr(batch[name], "shape", None)
            described[name] = stacked_info(Stacked(origins, infos, shape, lengths, were_lists))
        return described

    def check_named(self, present: Collection[str]) -> None:
        for name in (*self.pad, *(self.pad_value if isinstance(self.pad_value, Mapping) else ())):
            if name not in present:
                raise UsageError(
                    f"there is nothing to pad: the records have {listed(present)}", field=name, stage="batch"
                )

    def _fill_value(self, name: str, dtype: np.dtype[Any]) -> float:
        value = self.pad_value.get(name, 0) if isinstance(self.pad_value, Mapping) else self.pad_value
        if dtype.kind in "iu" and not (
            np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value % 1 == 0
        ):
            reason = f"{dtype} cannot hold pad_value={value}; pass a dict with a value for each entry"
            raise UsageError(reason, field=name, stage="batch")
        return value

    def _pad_ragged(self, name: str, column: Ragged) -> dict[str, Any]:
        lengths, held = column.lengths, column.held
        shape = (len(lengths), self._rounded(int(lengths.max())), *held.shape[1:])
        if shape[0] * shape[1] == len(held):
            padded = held.reshape(shape)
        else:
            padded = np.full(shape, self._fill_value(name, held.dtype), held.dtype)
            padded[np.arange(shape[1]) < lengths[:, None]] = held
        return {name: padded, name + LENGTH_SUFFIX: lengths}

    def _column(self, name: str, values: list[Any], samples: Samples) -> dict[str, Any]:
        kinds = set(map(type, values))
        if kinds <= _STRINGS:
            return {name: values}
        info = samples.info_of(name)
        pads_every_axis = self._pads_every_axis(name, samples)
        is_ragged = info.ragged_axis is not None or pads_every_axis
        is_ragged = is_ragged or (name == self.ragged and bool(getattr(values[0], "shape", ())))
        if any(issubclass(kind, Row) for kind in kinds):
            if len(kinds) == 1 and not is_ragged and len({row.rows.shape[1:] for row in values}) == 1:
                return {name: self.stack_rows(values)}
            values = [value.value() if isinstance(value, Row) else value for value in values]
        is_float32 = (
            info.field is not None and info.field.type.kind == "float_list" and not info.field.is_wide
        )
        if all(issubclass(kind, _NUMBER) for kind in kinds):
            return {name: np.array(values, np.float32 if is_float32 and kinds == {float} else None)}
        if any(issubclass(kind, list | tuple) for kind in kinds) and all(
            issubclass(kind, _SEQUENCES) for kind in kinds
        ):
            holds_bytes = info.field is not None and info.field.type.kind == "bytes_list"
            arrays = None if holds_bytes else _as_number_arrays(values, is_float32)
            if arrays is None:
                return {name: values}
            return self._pad(name, arrays, samples, axis=0)
        if not all(hasattr(value, "shape") for value in values):
            return {name: values}
        shapes = {value.shape for value in values}
        if len(shapes) == 1 and not is_ragged:
            return {name: self.stack(values)}
        if not is_ragged and info.layout is not None:
            raise _mismatch(
                name, samples, values, f"resize them to one size, or pass pad=[{name!r}] to batch"
            )
        axis = None if pads_every_axis and values[0].ndim > 1 else info.ragged_axis or 0
        return self._pad(name, values, samples, axis)

    def _rounded(self, length: int) -> int:
        return length + -length % self.multiple

    def _pad(self, name: str, arrays: list[Any], samples: Samples, axis: int | None) -> dict[str, Any]:
        """Pads along `axis`, or along every axis if that is `None`."""
        if len({array.ndim for array in arrays}) > 1 or arrays[0].ndim <= (axis or 0):
            raise _mismatch(name, samples, arrays, "they differ in their number of axes")
        shapes = np.array([array.shape for array in arrays], np.int64)
        if axis is not None and np.ptp(np.delete(shapes, axis, axis=1), axis=0).any():
            raise _mismatch(name, samples, arrays, f"to pad every axis, pass pad=[{name!r}] to batch")
        rounded = _spatial_axes(shapes, samples.info_of(name).layout) if axis is None else [axis]
        padded = self.stack_padded(
            arrays,
            tuple(
                self._rounded(n) if at in rounded else n for at, n in enumerate(shapes.max(axis=0).tolist())
            ),
            self._fill_value(name, np.result_type(*{array.dtype for array in arrays})),
        )
        return {name: padded, name + LENGTH_SUFFIX: shapes if axis is None else shapes[:, axis].copy()}

    def placed(self, entries: dict[str, Any]) -> dict[str, Any]:
        """Entries of a batch, with their arrays where this keeps a batch's."""
        return entries

    def close(self) -> None:
        """The run is over."""

    def join(self, columns: Sequence[Column]) -> Column:
        return joined(columns)

    def stack_rows(self, rows: Sequence[Row]) -> Any:
        return stack_rows(rows)

    def stack(self, arrays: list[Any]) -> Any:
        return np.stack(arrays)

    def stack_padded(self, arrays: list[Any], shape: tuple[int, ...], fill: float) -> Any:
        padded = np.full((len(arrays), *shape), fill, np.result_type(*{array.dtype for array in arrays}))
        for row, array in enumerate(arrays):
            padded[row][tuple(map(slice, array.shape))] = array
        return padded


def _spatial_axes(shapes: Ordinals, layout: str | None) -> list[int]:
    """All but those of channels or coordinates. With no layout, those are short and alike in all rows."""
    if layout is not None and len(layout) == shapes.shape[1]:
        return [axis for axis, letter in enumerate(layout) if letter != "C"]
    is_short = (shapes == shapes[0]).all(axis=0) & (shapes[0] <= _MOST_CHANNELS)
    return list(np.flatnonzero(~is_short).tolist())


def _lacks_entries(samples: Samples) -> bool:
    return Nullable in map(type, samples.entries.values()) and any(map(samples.may_lack, samples.entries))


def _as_number_arrays(lists: list[Any], is_float32: bool) -> list[Any] | None:
    try:
        arrays = [np.asarray(numbers) for numbers in lists]
    except ValueError:  # The nested lists differ in length.
        return None
    filled = [array for array in arrays if array.size]
    if any(array.dtype.kind not in "biuf" for array in filled):
        return None
    dtype = np.float32 if is_float32 else np.result_type(*{array.dtype for array in filled} or [np.int64])
    empty = np.empty((0, *(filled[0].shape[1:] if filled else ())), dtype)
    return [array.astype(dtype, copy=False) if len(array) else empty for array in arrays]


def _as_columns(rows: list[Any]) -> Samples:
    if (samples := Samples.of(rows)) is not None:
        return samples
    for row in rows:
        if not isinstance(row, Sample):
            raise UsageError(f"batch takes samples, not {type(row).__name__}s; put to_samples() before it")
        if odd := sorted(row.keys() ^ rows[0].keys()):
            reason = (
                f"this record and the first of its batch differ in having {listed(odd)}; select or fill them"
            )
            raise _fatal(reason, row, odd[0])
    return _as_columns([Sample.copy(row) for row in rows])  # Some were of a user's subclass.


def _mismatch(name: str, samples: Sequence[Sample], arrays: list[Any], advice: str) -> TFDataError:
    row = next((row for row, array in enumerate(arrays) if array.shape != arrays[0].shape), 0)
    return _fatal(
        f"shape {arrays[row].shape} does not stack with {arrays[0].shape}; {advice}", samples[row], name
    )


def _fatal(reason: str, sample: Sample, name: str) -> TFDataError:
    # Nothing says which of two records that disagree is the bad one, so neither can be skipped.
    return UsageError(reason, field=name, stage="batch").at(sample.origin, key=sample.key)
