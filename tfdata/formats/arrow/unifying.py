"""One schema for all the batches of an output."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import pyarrow as pa
from pyarrow import types

from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.fields import Field, Found
from tfdata.core.schema import Schema, merged
from tfdata.formats.arrow.casting import (
    FAILURES,
    ArrowType,
    as_type,
    bare_type,
    is_binary,
    is_list,
    is_number,
    is_spelt_out,
    is_text,
    item_type,
)
from tfdata.formats.arrow.kinds import packed, unpacked
from tfdata.formats.arrow.writing import ArrowRows, batch_of
from tfdata.formats.encoded import Records
from tfdata.formats.settling import Settler

_DECLARE = "declare its type with types= (--type)"


def common_type(one: ArrowType, other: ArrowType) -> ArrowType:
    """Raises one of `FAILURES` if no type holds the values of both."""
    if one == other or types.is_null(other):
        return one
    if types.is_null(one):
        return other
    one, other = bare_type(one), bare_type(other)
    if is_list(one) and is_list(other):
        return pa.list_(common_type(item_type(one), item_type(other)))
    if types.is_struct(one) and types.is_struct(other):
        members = {member.name: member.type for member in one}
        for member in other:
            members[member.name] = common_type(members.get(member.name, pa.null()), member.type)
        return pa.struct(members)
    if is_number(one) and is_number(other) and types.is_floating(one) != types.is_floating(other):
        return pa.float64()
    if is_number(one) and is_number(other) and types.is_boolean(one) != types.is_boolean(other):
        return other if types.is_boolean(one) else one
    if types.is_integer(one) and types.is_integer(other) and pa.uint64() in (one, other):
        return pa.uint64()
    if all(is_text(kind) or is_binary(kind) for kind in (one, other)):
        return pa.string() if is_text(one) and is_text(other) else pa.binary()
    if (is_text(one) and is_spelt_out(other)) or (is_spelt_out(one) and is_text(other)):
        return pa.string()
    return pa.unify_schemas([pa.schema([("", one)]), pa.schema([("", other)])], promote_options="permissive")[
        0
    ].type


def common_nested_types(schemas: Sequence[Any]) -> dict[str, ArrowType]:
    """The common type of each nested column whose members differ, or that some schema gives no full type."""
    kinds: dict[str, dict[ArrowType, None]] = {}
    for column in (column for schema in schemas for column in schema):
        kinds.setdefault(column.name, {})[column.type] = None
    common = {}
    for name, each in kinds.items():
        if len(each) > 1 and any(map(_may_be_partial, each)) and any(kind.num_fields for kind in each):
            with suppress(*FAILURES):  # Comparing the entries will name the files that disagree.
                common[name] = reduce(common_type, each)
    return common


def _may_be_partial(kind: ArrowType) -> bool:
    if is_list(kind):
        return _may_be_partial(item_type(kind))
    return bool(types.is_null(kind) or types.is_struct(kind))


def common_column(one: Found, other: Found) -> Field | None:
    """For text that was made of two Arrow columns. The text of a duration does not tell its unit."""
    first, second = (unpacked(each.arrow) for each in (one, other))
    if first.type != second.type and "duration" in f"{first.type}{second.type}":
        return None
    try:
        return replace(one, arrow=packed(first.with_type(common_type(first.type, second.type))))
    except FAILURES:
        return merged(one, other)


class OneSchema(Settler):
    """`foreseen` are all the entries, if the plan knows them."""

    def __init__(self, foreseen: Schema | None) -> None:
        super().__init__()
        known = batch_of({name: [] for name in foreseen or ()}, foreseen or {}, is_complete=True).schema
        self._columns = {column.name: column for column in known}
        self.is_settled = foreseen is not None and not any(types.is_null(column.type) for column in known)

    @property
    def schema(self) -> Any:
        return pa.schema(self._columns.values())

    def include(self, records: Records) -> None:
        if not len(records):
            return
        assert isinstance(records, ArrowRows)
        for column, array in zip(records.batch.schema, records.batch.columns):
            known = self._columns.setdefault(column.name, column)
            try:
                if types.is_null(known.type) or array.null_count < len(array):
                    widened = common_type(known.type, column.type)
                    self._columns[column.name] = (column if types.is_null(known.type) else known).with_type(
                        widened
                    )
            except FAILURES as error:
                raise _misfit(records, column.name, known.type, f"earlier ones are {known.type}") from error

    def conformed(self, records: Records) -> ArrowRows:
        assert isinstance(records, ArrowRows)
        given = dict(zip(records.batch.schema.names, records.batch.columns))
        arrays = []
        for name, column in self._columns.items():
            try:
                arrays.append(as_type(given.pop(name, pa.nulls(len(records))), column.type))
            except FAILURES as error:
                found = "have no value for it" if types.is_null(column.type) else f"make it {column.type}"
                raise _misfit(records, name, column.type, f"the first records {found}") from error
        for name, array in given.items():
            if array.null_count < len(array):
                raise _misfit(records, name, pa.null(), "the first records have no such entry")
        if not arrays:
            raise UsageError("a table needs a column, and these records have no entries")
        return ArrowRows(pa.RecordBatch.from_arrays(arrays, schema=self.schema))


def _misfit(records: ArrowRows, name: str, wanted: ArrowType, why: str) -> TFDataError:
    """Names the first record whose value is not of the `wanted` type."""
    array = records.batch.column(name)
    low, high = 0, len(array)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            # Whole numbers have become floats where one value beside them has a fraction.
            are_floats = types.is_floating(array.type) and types.is_integer(wanted)
            array[:middle].cast(wanted) if are_floats else as_type(array[:middle], wanted)
            low = middle
        except FAILURES:
            high = middle
    error = UsageError(f"this value is {array.type}, but {why}; {_DECLARE}", field=name)
    return error.at(records.origins[low] if records.origins else None)
