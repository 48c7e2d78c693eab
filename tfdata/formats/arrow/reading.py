"""Arrow columns as the entries of samples. Numbers and strings stay in Arrow's memory."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from tfdata.core.columns import Column, Nullable, Ragged
from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.core.fields import FeatureType, Found
from tfdata.core.packed import Lists, Strings
from tfdata.formats.arrow.casting import (
    FAILURES,
    Array,
    ArrowType,
    as_type,
    bare,
    bare_type,
    is_binary,
    is_list,
    is_number,
    is_spelt_out,
    is_text,
    item_type,
    list_parts,
    present_in,
    python_type,
    to_numpy,
)
from tfdata.formats.arrow.kinds import field_for, field_in, packed, type_for
from tfdata.formats.arrow.nesting import flattened, is_block


class ArrowEntries:
    """The entries that the columns of one schema make.

    `opens_lists` says of a column whether its nested lists become flat entries, or else stay Python values.
    """

    def __init__(self, schema: Any, opens_lists: Callable[[Any], bool]) -> None:
        if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
            raise UsageError(f"several columns are called {listed(repeated)}")
        self.fields: dict[str, Found] = {}
        self.stored: set[str] = set()
        """The entries whose type tfdata has written into the schema."""
        self.untyped = {column.name for column in schema if types.is_null(column.type)}
        self.unreadable: dict[str, TFDataError] = {}
        self._columns: dict[str, str] = {}
        self._opened = {column.name for column in schema if opens_lists(column)}
        for column in schema:
            try:
                fields = self._fields_of(column)
            except (TFDataError, *FAILURES) as error:
                reason = error.reason if isinstance(error, TFDataError) else f"{column.type} cannot be read"
                self.unreadable[column.name] = UsageError(f"{reason}; leave it out", field=column.name)
                continue
            if taken := fields.keys() & self.fields.keys():
                raise UsageError(f"a column and a member of another are both called {listed(taken)}")
            self.fields |= fields
            self._columns |= dict.fromkeys(fields, column.name)

    def _fields_of(self, column: Any) -> dict[str, Found]:
        if (stored := field_in(column)) is not None:
            self.stored.add(column.name)
            return {column.name: stored}
        opens = column.name in self._opened
        leaves = flattened(column.name, pa.nulls(0, column.type), opens)
        fields = {name: field_for(leaf.type) for name, leaf in leaves.items()}
        if not opens:
            nested = [name for name, leaf in leaves.items() if _has_inner_lists(leaf.type)]
            fields |= dict.fromkeys(nested, Found(FeatureType.BYTES, encoding="json"))
        only = fields.get(column.name)
        if len(fields) == 1 and only and not only.dtype and not only.shape and type_for(only) == column.type:
            return fields
        return {name: replace(field, arrow=packed(column)) for name, field in fields.items()}

    def columns_for(self, names: Collection[str]) -> list[str]:
        """The Arrow columns that these entries are made of."""
        return list(dict.fromkeys(self._columns[name] for name in self.fields if name in names))

    def entries(self, batch: Any, names: Collection[str]) -> dict[str, Column]:
        """`batch` may also be a table."""
        entries = {}
        for column in self.columns_for(names):
            array = whole(batch.column(column))
            leaves = (
                {column: array} if column in self.stored else flattened(column, array, column in self._opened)
            )
            for name in (name for name in leaves if name in names):
                entries[name] = _entry(leaves[name], self.fields[name])
        return entries


def whole(array: Array) -> Array:
    """The chunks of a table's column as one array, without any dictionary."""
    chunks = list(map(bare, array.chunks)) if isinstance(array, pa.ChunkedArray) else [array]
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks) if chunks else pa.nulls(0, array.type)


def holds_nested_bytes(column: Any) -> bool:
    """Whether, with its lists left as they are, an entry of this column would be JSON that holds bytes."""
    nested = [
        each for each in flattened("", pa.nulls(0, column.type), False).values() if _is_nested(each.type)
    ]
    leaves = (leaf for each in nested for leaf in flattened("", each, True).values())
    return any(field_for(leaf.type).type is FeatureType.BYTES_LIST for leaf in leaves)


def _is_nested(kind: ArrowType) -> bool:
    return _has_inner_lists(kind) or field_for(kind).encoding == "json"


def _has_inner_lists(kind: ArrowType) -> bool:
    return is_list(kind := bare_type(kind)) and is_list(bare_type(item_type(kind)))


def _entry(array: Array, field: Found) -> Column:
    if field.steps or field.encoding or (field.shape and None in field.shape[1:]):
        values: list[Any] = as_type(array, python_type(array.type)).to_pylist()
        return Nullable.of([value for value in values if value is not None], present_in(array))
    column = column_of(array)
    if not field.shape or None in field.shape:
        return column
    held = Nullable.around(column)
    if type(held.values) is not np.ndarray:
        return column
    return Nullable.of(held.values.reshape(-1, *field.shape), held.present)  # A tensor is stored flat.


def column_of(array: Array) -> Column:
    """For numbers, strings and lists of those, with nulls at any depth."""
    array = bare(array)
    kind, present = array.type, present_in(array)
    if is_list(kind):
        bounds, items = list_parts(array)
        values, bounds = column_of(items), np.append(0, bounds[1:][present]) if array.null_count else bounds
        if type(values) is not np.ndarray:
            return Nullable.of(Lists(values, bounds), present)
        shaped = (
            values.reshape(-1, kind.list_size, *values.shape[1:])
            if is_block(kind)
            else Ragged(values, bounds)
        )
        return Nullable.of(shaped, present)
    if is_number(kind):
        return Nullable.of(to_numpy(array)[present] if array.null_count else to_numpy(array), present)
    if types.is_null(kind):
        return Nullable.of(Strings.of([], is_text=True), present)
    assert is_text(kind) or is_binary(kind) or is_spelt_out(kind)
    strings = as_type(array, pa.large_binary() if is_binary(kind) else pa.large_string())
    strings = strings.drop_null() if strings.null_count else strings
    if not len(strings):
        return Nullable.of(Strings.of([], not is_binary(kind)), present)
    _, offsets, data = strings.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return Nullable.of(Strings(np.frombuffer(data or b"", np.uint8), bounds, not is_binary(kind)), present)
