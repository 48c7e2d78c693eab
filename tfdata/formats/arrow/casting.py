"""Arrow arrays in other types.

Lists and structs are taken apart and put together here, and only their leaves are cast by pyarrow. Its own
casts of nested arrays refuse many pairs of types, and abort the process on some slices.
"""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute, types

from tfdata.core.columns import Ordinals, bounds_of
from tfdata.core.values import INT64_MAX

Array: TypeAlias = Any
ArrowType: TypeAlias = Any

_TEMPORAL = datetime, date, time, timedelta
FAILURES = (pa.ArrowException, ValueError, TypeError, OverflowError)
"""What pyarrow raises for values that do not suit a type."""


def is_list(kind: ArrowType) -> bool:
    tests = types.is_list, types.is_large_list, types.is_fixed_size_list, types.is_map
    return any(test(kind) for test in (*tests, types.is_list_view, types.is_large_list_view))


def is_number(kind: ArrowType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def is_text(kind: ArrowType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def is_binary(kind: ArrowType) -> bool:
    tests = types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary
    return any(test(kind) for test in tests)


def is_spelt_out(kind: ArrowType) -> bool:
    """Whether a feature holds such values as their text."""
    return bool((types.is_temporal(kind) and not types.is_interval(kind)) or types.is_decimal(kind))


def item_type(kind: ArrowType) -> ArrowType:
    if types.is_map(kind):
        return pa.struct([("key", kind.key_type), ("value", kind.item_type)])
    return kind.value_type


def bare_type(kind: ArrowType) -> ArrowType:
    """What an extension or an encoding stands for."""
    if isinstance(kind, pa.BaseExtensionType):
        return bare_type(kind.storage_type)
    return bare_type(kind.value_type) if types.is_dictionary(kind) or types.is_run_end_encoded(kind) else kind


def bare(array: Array) -> Array:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return bare(array.storage)
    if types.is_dictionary(kind):
        return bare(as_type(array.dictionary, takeable_type(kind.value_type)).take(array.indices))
    return bare(compute.run_end_decode(array)) if types.is_run_end_encoded(kind) else array


def with_leaves(kind: ArrowType, change: Callable[[ArrowType], ArrowType]) -> ArrowType:
    kind = bare_type(kind)
    if types.is_struct(kind):
        return pa.struct([(member.name, with_leaves(member.type, change)) for member in kind])
    if types.is_map(kind):
        return pa.map_(with_leaves(kind.key_type, change), with_leaves(kind.item_type, change))
    if types.is_fixed_size_list(kind):
        return pa.list_(with_leaves(kind.value_type, change), kind.list_size)
    if is_list(kind):
        return (pa.list_ if types.is_list(kind) else pa.large_list)(with_leaves(kind.value_type, change))
    return change(kind)


def takeable_type(kind: ArrowType) -> ArrowType:
    """Without views and dictionaries, whose slices keep all their buffers."""
    offsets = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return with_leaves(kind, lambda leaf: offsets.get(leaf, leaf))


def python_type(kind: ArrowType) -> ArrowType:
    """With text in place of whatever Python would give as an object of a special class."""

    def change(leaf: ArrowType) -> ArrowType:
        return pa.string() if is_spelt_out(leaf) else pa.float32() if types.is_float16(leaf) else leaf

    return with_leaves(takeable_type(kind), change)


def to_numpy(array: Array) -> NDArray[Any]:
    """For numbers. A null has any value. pyarrow's own method would import pandas, as `pa.array` does."""
    dtype, buffer = np.dtype(array.type.to_pandas_dtype()), array.buffers()[1]
    if not len(array):
        return np.empty(0, dtype)
    if dtype.kind == "b":
        return to_numpy(array.cast(pa.uint8())).view(bool)
    numbers = np.frombuffer(buffer, dtype, len(array), dtype.itemsize * array.offset)
    numbers.flags.writeable = False
    return numbers


def from_numpy(numbers: NDArray[Any], present: NDArray[np.bool_] | None = None) -> Array:
    def bits(flags: NDArray[Any]) -> Any:
        return pa.py_buffer(np.packbits(flags, bitorder="little"))

    native = np.ascontiguousarray(numbers, numbers.dtype.newbyteorder("="))
    buffers = [
        None if present is None else bits(present),
        bits(native) if native.dtype == bool else pa.py_buffer(native),
    ]
    return pa.Array.from_buffers(pa.from_numpy_dtype(native.dtype), len(native), buffers)


def from_objects(objects: list[Any]) -> Array:
    """Among dates, pyarrow alone would take a number for a date, and cut the time off a datetime."""
    kinds = set(map(type, objects)) - {type(None)}
    if len({next((base for base in _TEMPORAL if issubclass(kind, base)), None) for kind in kinds}) > 1:
        raise TypeError("dates or times are mixed with values of another kind")
    if kinds == {int} and max(filter(None, objects), default=0) > INT64_MAX:
        return pa.array(objects, pa.uint64())
    return pa.array(objects) if objects else pa.nulls(0)


def offsets_of(bounds: Ordinals, are_large: bool = False) -> Array:
    return from_numpy(bounds).cast(pa.int64() if are_large else pa.int32())


def present_in(array: Array) -> NDArray[np.bool_]:
    return to_numpy(array.is_valid()) if array.null_count else np.ones(len(array), bool)


def list_parts(array: Array) -> tuple[Ordinals, Array]:
    """The bounds of each list, where a null is empty, and the items of all."""
    if types.is_map(array.type):
        members = pa.struct([array.type.key_field, array.type.item_field])
        array = pa.concat_arrays([array]).view(pa.list_(pa.field("entries", members, nullable=False)))
        return list_parts(array)
    lengths = to_numpy(compute.list_value_length(array))
    return bounds_of(lengths * present_in(array) if array.null_count else lengths), array.flatten()


def lists_of(items: Array, bounds: Ordinals, present: NDArray[np.bool_] | None = None) -> Array:
    mask = None if present is None or present.all() else from_numpy(~present)
    return pa.ListArray.from_arrays(offsets_of(bounds), items, mask=mask)


def spread(array: Array, present: NDArray[np.bool_]) -> Array:
    """`array` in the `present` rows, and nulls in the others."""
    return array if len(array) == len(present) else array.take(from_numpy(np.cumsum(present) - 1, present))


def as_type(array: Array, kind: ArrowType) -> Array:
    """Raises one of `FAILURES` rather than change a value."""
    if array.type == kind:
        return array
    array = bare(array)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, as_type(array, kind.storage_type))
    if types.is_dictionary(kind):
        encoded = as_type(array, takeable_type(kind.value_type)).dictionary_encode()
        values = as_type(encoded.dictionary, kind.value_type)
        return pa.DictionaryArray.from_arrays(encoded.indices.cast(kind.index_type), values)
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if is_list(kind) and is_list(array.type):
        return _as_lists(array, kind)
    if types.is_struct(kind) and types.is_struct(array.type):
        return _as_structs(array, kind)
    return array if array.type == kind else _as_leaves(array, kind)


def _as_lists(array: Array, kind: ArrowType) -> Array:
    (bounds, items), present = list_parts(array), present_in(array)
    items, mask = as_type(items, item_type(kind)), from_numpy(~present) if array.null_count else None
    if types.is_fixed_size_list(kind):
        if (np.diff(bounds)[present] != kind.list_size).any():
            raise ValueError(f"a list does not have {kind.list_size} items")
        items = spread(items, np.repeat(present, kind.list_size))
        return pa.Array.from_buffers(
            kind, len(array), [mask and compute.invert(mask).buffers()[1]], children=[items]
        )
    if types.is_map(kind):
        offsets = from_numpy(bounds, np.append(present, True)).cast(pa.int32())
        return pa.MapArray.from_arrays(offsets, *items.flatten(), type=kind)
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        views = pa.LargeListViewArray if (is_large := types.is_large_list_view(kind)) else pa.ListViewArray
        starts, sizes = offsets_of(bounds[:-1], is_large), offsets_of(np.diff(bounds), is_large)
        return views.from_arrays(starts, sizes, items, type=kind, mask=mask)
    lists = pa.LargeListArray if (is_large := types.is_large_list(kind)) else pa.ListArray
    return lists.from_arrays(offsets_of(bounds, is_large), items, type=kind, mask=mask)


def _as_structs(array: Array, kind: ArrowType) -> Array:
    given = dict(zip((member.name for member in array.type), array.flatten()))
    members = [as_type(given.pop(member.name, pa.nulls(len(array))), member.type) for member in kind]
    if any(other.null_count < len(other) for other in given.values()):
        raise ValueError(f"a struct has other members than {kind}")
    mask = array.is_null() if array.null_count else None
    return pa.StructArray.from_arrays(members, fields=list(kind), mask=mask)


def _as_leaves(array: Array, kind: ArrowType) -> Array:
    given = array.type
    if is_text(kind) and is_spelt_out(given):
        return _spelt_out(array).cast(kind)
    if is_text(given) and types.is_time(kind):
        moments = compute.binary_join_element_wise("1970-01-01", array.cast(pa.string()), " ")
        return moments.cast(pa.timestamp(kind.unit)).cast(kind)
    if is_text(given) and is_spelt_out(kind):
        return (array.cast(pa.int64()) if types.is_duration(kind) else array).cast(kind)
    if is_number(given) and is_number(kind) and (types.is_floating(kind) or not types.is_floating(given)):
        cast = array.cast(kind)
        if types.is_boolean(kind) and not cast.cast(given).equals(array):
            raise ValueError("a number is neither 0 nor 1")
        if types.is_floating(given) and kind.bit_width < given.bit_width:
            is_changed = to_numpy(cast) != (exact := to_numpy(array))
            if (is_changed & (exact == exact) & present_in(array)).any():
                raise ValueError(f"a number is not exact in {kind}")
        return cast
    are_strings = (is_text(given) and is_text(kind)) or (
        (is_text(given) or is_binary(given)) and is_binary(kind)
    )
    if are_strings or (is_spelt_out(given) and given.id == kind.id):
        return array.cast(kind)
    raise TypeError(f"{given} is not {kind}")


def _spelt_out(array: Array) -> Array:
    text = array.cast(pa.string())
    if not types.is_timestamp(array.type) or array.type.tz in (None, "UTC"):
        return text
    # The text has no place for the seconds of an offset, which local times had before about 1900.
    is_exact = compute.equal(text.cast(array.type), array)
    return compute.if_else(is_exact, text, array.cast(pa.timestamp(array.type.unit, "UTC")).cast(pa.string()))
