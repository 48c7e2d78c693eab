"""Samples as Arrow batches. Numbers and strings that are held as columns are not copied."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from tfdata.core import values
from tfdata.core.columns import Column, Nullable, Ordinals, Ragged, bounds_of
from tfdata.core.errors import TFDataError, shown
from tfdata.core.fields import FeatureType, Field, Found
from tfdata.core.packed import Lists, Strings
from tfdata.core.schema import FeatureTally, Schema, lengths_name, untyped_contents
from tfdata.formats.arrow.casting import (
    FAILURES,
    Array,
    ArrowType,
    as_type,
    bare,
    from_numpy,
    from_objects,
    is_binary,
    is_list,
    is_text,
    list_parts,
    lists_of,
    offsets_of,
    present_in,
    python_type,
    spread,
    takeable_type,
    to_numpy,
)
from tfdata.formats.arrow.kinds import metadata_for, type_for, unpacked
from tfdata.formats.arrow.nesting import flattened, nested
from tfdata.formats.encoded import EncodedRun


@dataclass(frozen=True, slots=True, eq=False)
class ArrowRows(EncodedRun):
    batch: Any
    origins: Column | None = None

    def __len__(self) -> int:
        return len(self.batch)

    def __iter__(self) -> Iterator[Any]:
        return (self.part(row, row + 1) for row in range(len(self)))

    def part(self, start: int, stop: int) -> "ArrowRows":
        return ArrowRows(self.batch.slice(start, stop - start), self.origins and self.origins[start:stop])

    def sizes(self) -> Ordinals:
        return sum(map(_sizes, self.batch.columns), np.zeros(len(self), np.int64))

    def count_in(self, tally: FeatureTally) -> None:
        names = self.batch.schema.names
        tally.add(untyped_contents(tuple(names)), len(self))
        tally.counts.subtract({name: column.null_count for name, column in zip(names, self.batch.columns)})

    def spilled(self) -> tuple[Any, Callable[[bytes], "ArrowRows"]]:
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), self.batch.schema) as writer:
            writer.write_batch(self.batch)
        return sink.getvalue(), lambda data: ArrowRows(pa.ipc.open_stream(data).read_next_batch())


def _sizes(array: Array) -> Ordinals:
    """The bytes of each row. They do not depend on how the rows are cut into arrays."""
    array = bare(array)
    if is_list(array.type):
        bounds, items = list_parts(array)
        return np.diff(bounds_of(_sizes(items))[bounds]) + 4
    if types.is_struct(array.type):
        return sum(map(_sizes, array.flatten()), np.zeros(len(array), np.int64))
    if is_text(array.type) or is_binary(array.type):
        lengths = to_numpy(compute.binary_length(as_type(array, takeable_type(array.type))))
        return np.where(present_in(array), lengths, 0).astype(np.int64) + 4
    return np.full(len(array), 0 if types.is_null(array.type) else -(-array.type.bit_width // 8), np.int64)


def batch_of(entries: Mapping[str, Column], fields: Schema, is_complete: bool) -> Any:
    """Raises a `TFDataError` that names the column if some value has no place in it.

    Unless `entries` are complete, a struct whose members are not all there has nulls for the others.
    """
    columns, arrays = [], []
    for name, (column, field) in regrouped(entries, fields, is_complete).items():
        try:
            array = _typed_array(column, field)
        except FAILURES as error:
            odd = shown(column[0]) if len(column) == 1 else "this value"
            raise TFDataError(f"{odd} cannot be stored in a table: {error}", field=name) from error
        columns.append(pa.field(name, array.type, metadata=field and metadata_for(name, field)))
        arrays.append(array)
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(columns))


def regrouped(
    entries: Mapping[str, Column], fields: Schema, is_complete: bool
) -> dict[str, tuple[Column, Field | None]]:
    """The entries with their types, where those that were made of one nested column are that column again."""
    groups: dict[str, list[str]] = {}
    for name in entries:
        if isinstance(field := fields.get(name), Found) and field.arrow and _leaf_names(field.arrow):
            groups.setdefault(field.arrow, []).append(name)
    result: dict[str, tuple[Column, Field | None]] = {}
    for name, column in entries.items():
        field = fields.get(name)
        if not isinstance(field, Found) or field.arrow not in groups or field.arrow is None:
            result[name] = column, field
            continue
        top, members = unpacked(field.arrow), groups[field.arrow]
        opened, unopened = _leaf_names(field.arrow)
        names = unopened if any(getattr(fields[each], "encoding", None) for each in members) else opened
        fits = set(members) == names or (
            set(members) < names and not is_complete and not _lacks_lengths(members, names)
        )
        if not fits or (top.name in entries and top.name not in members):
            result[name] = column, replace(field, arrow=None)
        elif name == members[0]:
            try:
                rows = nested(top.name, top.type, {each: _python_values(entries[each]) for each in members})
            except FAILURES as error:
                raise TFDataError(f"its parts no longer fit together: {error}", field=top.name) from error
            result[top.name] = rows, Found(FeatureType.BYTES, encoding="json", arrow=field.arrow)
    return result


def _lacks_lengths(members: list[str], names: set[str]) -> bool:
    return any(lengths_name(name, 0) in names and lengths_name(name, 0) not in members for name in members)


@lru_cache(maxsize=4096)
def _leaf_names(arrow: str) -> list[set[str]]:
    """The names of the entries that a column makes, in each way that takes it apart."""
    top = unpacked(arrow)
    ways = [set(flattened(top.name, pa.nulls(0, top.type), opens)) for opens in (True, False)]
    return [] if ways[0] == {top.name} else ways


def _python_values(column: Column) -> list[Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        return list(map(plain, value)) if type(value) is list else value

    return column.tolist() if isinstance(column, np.ndarray) else list(map(plain, column))


def _typed_array(column: Column, field: Field | None) -> Array:
    """In the field's type, unless a function has put values of another in the entry."""
    kinds = [] if field is None else [type_for(field)]
    if isinstance(field, Found) and field.arrow is not None:
        kinds.insert(0, original := unpacked(field.arrow).type)
        if field.encoding == "json":
            # By themselves, the pairs of a map would not tell their type.
            with suppress(*FAILURES):
                return as_type(pa.array(list(column), python_type(original)), _rebuilt(original))
    array = array_of(column)
    for kind in filter(None, kinds):
        with suppress(*FAILURES):
            is_tensor = isinstance(kind, pa.FixedShapeTensorType)
            return as_type(_flat_lists(array) if is_tensor else array, _rebuilt(kind))
    return array


def _rebuilt(kind: ArrowType) -> ArrowType:
    """A dictionary is made anew, in the order of its values, which may be more than any chunk had."""
    if not types.is_dictionary(kind):
        return kind
    return pa.dictionary(kind.index_type if kind.index_type.bit_width >= 32 else pa.int32(), kind.value_type)


def _flat_lists(array: Array) -> Array:
    bounds, items = list_parts(array)
    while is_list(items.type):
        inner, items = list_parts(items)
        bounds = inner[bounds]
    return lists_of(items, bounds, present_in(array))


def array_of(column: Column) -> Array:
    """Every axis of an array becomes a list, since another record's may be longer."""
    if type(column) is Nullable:
        return spread(array_of(column.held), column.present)
    if type(column) is Ragged or type(column) is Lists:
        return lists_of(array_of(column.held), column.bounds - column.bounds[0])
    if type(column) is Strings:
        offsets = offsets_of(column.bounds - column.bounds[0])
        buffers = [None, offsets.buffers()[1], pa.py_buffer(column.held)]
        return pa.Array.from_buffers(pa.string() if column.is_text else pa.binary(), len(column), buffers)
    if isinstance(column, np.ndarray) and not column.dtype.hasobject:
        if column.ndim == 1:
            return from_numpy(column) if column.dtype.kind in "biuf" else pa.array(column)
        items = column.reshape(len(column) * column.shape[1], *column.shape[2:])
        return lists_of(array_of(items), np.arange(len(column) + 1) * column.shape[1])
    return _array_of_objects(list(column))


def _array_of_objects(objects: list[Any]) -> Array:
    kinds = set(map(type, objects))
    if len(kinds) > 1 or not kinds <= {int, float, str, bytes}:
        # Beside values that are no numbers, a NaN is pandas' missing value.
        has_others = any(not issubclass(kind, int | float | np.number) for kind in kinds - {type(None)})
        present = [not values.is_null(each) and not (has_others and values.is_nan(each)) for each in objects]
        if not all(present):
            kept = [each for each, is_present in zip(objects, present) if is_present]
            return spread(_array_of_objects(kept), np.array(present))
    if (arrays := Ragged.of(objects)) is not None:
        return array_of(arrays)
    if kinds == {np.ndarray} and not any(each.ndim for each in objects):
        return array_of(np.array(objects))
    if kinds and all(issubclass(kind, list | tuple | np.ndarray) for kind in kinds):
        bounds = bounds_of(np.fromiter(map(len, objects), np.int64))
        return lists_of(_array_of_objects(list(chain.from_iterable(objects))), bounds)
    array = from_objects(objects)
    if isinstance(array, pa.ChunkedArray):
        raise ValueError("these values are too large for one batch")
    return array
