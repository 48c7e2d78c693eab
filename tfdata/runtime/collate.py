"""Rows as a batch: a dict of arrays, with lists for bytes and text."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.core.sample import Sample
from tfdata.stream.columns import Columns, Ragged, joined
from tfdata.stream.rows import Row

LENGTH_SUFFIX = "__length"
PADDING = "__padding__"

_NUMBER = (int, float, complex, np.number, np.bool_)


@dataclass(frozen=True)
class Collate:
    pad: Collection[str] = ()
    """Entries to pad on every axis, though nothing declares them ragged."""
    pad_value: float | Mapping[str, float] = 0

    def __call__(self, pieces: Sequence[Any]) -> dict[str, Any]:
        """`pieces` are lists of samples, or `Columns`."""
        batch: dict[str, Any] = {}
        if isinstance(pieces[0], Columns):
            self._check_named(pieces[0].columns)
            for name in pieces[0].columns:
                column = joined([piece.columns[name] for piece in pieces])
                batch |= self._pad_ragged(name, column) if isinstance(column, Ragged) else {name: column}
            return batch
        samples = list(chain.from_iterable(pieces))
        _check_alike(samples)
        self._check_named(samples[0])
        for name in samples[0]:
            batch |= self._column(name, [sample[name] for sample in samples], samples)
        return batch

    def _check_named(self, present: Collection[str]) -> None:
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
        lengths, held = np.diff(column.bounds), column.held
        shape = (len(lengths), int(lengths.max()), *held.shape[1:])
        if shape[0] * shape[1] == len(held):
            padded = held.reshape(shape)
        else:
            padded = np.full(shape, self._fill_value(name, held.dtype), held.dtype)
            padded[np.arange(shape[1]) < lengths[:, None]] = held
        return {name: padded, name + LENGTH_SUFFIX: lengths}

    def _column(self, name: str, values: list[Any], samples: Sequence[Sample]) -> dict[str, Any]:
        info = samples[0].info_of(name)
        kinds = set(map(type, values))
        is_ragged = info.ragged_axis is not None or name in self.pad
        if any(issubclass(kind, Row) for kind in kinds):
            if len(kinds) == 1 and not is_ragged and len({row.rows.shape[1:] for row in values}) == 1:
                return {name: self.stack_rows(values)}
            values = [value.value() if isinstance(value, Row) else value for value in values]
        is_float32 = info.field is not None and info.field.type.kind == "float_list"
        if all(issubclass(kind, _NUMBER) for kind in kinds):
            return {name: np.array(values, np.float32 if is_float32 and kinds == {float} else None)}
        if all(isinstance(value, list | tuple) for value in values):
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
        if name not in self.pad and info.ragged_axis is None and info.layout is not None:
            raise _mismatch(
                name, samples, values, f"resize them to one size, or pass pad=[{name!r}] to batch"
            )
        axis = None if name in self.pad and values[0].ndim > 1 else info.ragged_axis or 0
        return self._pad(name, values, samples, axis)

    def _pad(
        self, name: str, arrays: list[Any], samples: Sequence[Sample], axis: int | None
    ) -> dict[str, Any]:
        """Pads along `axis`, or along every axis if that is `None`."""
        if len({array.ndim for array in arrays}) > 1 or arrays[0].ndim <= (axis or 0):
            raise _mismatch(name, samples, arrays, "they differ in their number of axes")
        shapes = np.array([array.shape for array in arrays], np.int64)
        if axis is not None and np.ptp(np.delete(shapes, axis, axis=1), axis=0).any():
            raise _mismatch(name, samples, arrays, f"to pad every axis, pass pad=[{name!r}] to batch")
        padded = self.stack_padded(
            arrays,
            tuple(shapes.max(axis=0).tolist()),
            self._fill_value(name, np.result_type(*{array.dtype for array in arrays})),
        )
        return {name: padded, name + LENGTH_SUFFIX: shapes if axis is None else shapes[:, axis].copy()}

    def placed(self, entries: dict[str, Any]) -> dict[str, Any]:
        """Entries of a batch, with their arrays where this keeps a batch's."""
        return entries

    def stack_rows(self, rows: Sequence[Row]) -> Any:
        return Row.stack(rows)

    def stack(self, arrays: list[Any]) -> Any:
        return np.stack(arrays)

    def stack_padded(self, arrays: list[Any], shape: tuple[int, ...], fill: float) -> Any:
        padded = np.full((len(arrays), *shape), fill, np.result_type(*{array.dtype for array in arrays}))
        for row, array in enumerate(arrays):
            padded[row][tuple(map(slice, array.shape))] = array
        return padded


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


def _check_alike(samples: list[Any]) -> None:
    first = samples[0]
    if not isinstance(first, Sample):
        raise UsageError(f"batch takes samples, not {type(first).__name__}s; put to_samples() before it")
    for sample in samples:
        if sample.keys() != first.keys():
            odd = sorted(sample.keys() ^ first.keys())
            reason = (
                f"this record and the first of its batch differ in having {listed(odd)}; select or fill them"
            )
            raise _fatal(reason, sample, odd[0])


def _mismatch(name: str, samples: Sequence[Sample], arrays: list[Any], advice: str) -> TFDataError:
    row = next((row for row, array in enumerate(arrays) if array.shape != arrays[0].shape), 0)
    return _fatal(
        f"shape {arrays[row].shape} does not stack with {arrays[0].shape}; {advice}", samples[row], name
    )


def _fatal(reason: str, sample: Sample, name: str) -> TFDataError:
    # Nothing says which of two records that disagree is the bad one, so neither can be skipped.
    return UsageError(reason, field=name, stage="batch").at(sample.origin, key=sample.key)
