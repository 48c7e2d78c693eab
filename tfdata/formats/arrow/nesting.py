"""Structs and lists of lists as flat entries, named as `tf.io.RaggedFeature` wants them, and back."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, count, pairwise, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from tfdata.core.columns import bounds_of
from tfdata.core.errors import UsageError
from tfdata.core.schema import lengths_name
from tfdata.formats.arrow.casting import (
    Array,
    ArrowType,
    bare,
    bare_type,
    is_list,
    is_number,
    item_type,
    list_parts,
    lists_of,
    present_in,
)


def is_block(kind: ArrowType) -> bool:
    """A number, or numbers in a fixed shape."""
    kind = bare_type(kind)
    if types.is_fixed_size_list(kind):
        return kind.list_size > 0 and is_block(kind.value_type)
    return is_number(kind)


def is_struct(kind: ArrowType) -> bool:
    return bool(types.is_struct(kind) and kind.num_fields)


def flattened(name: str, array: Array, opens_lists: bool) -> dict[str, Array]:
    """A struct becomes an array for each member, as `image/bytes` and `image/path`.

    With `opens_lists`, so does a list of structs, and a list of lists becomes its values and their lengths.
    """
    leaves = _leaves(name, array, opens_lists)
    return _united([_with_lengths(*pair) for pair in leaves.items()]) if opens_lists else leaves


def _united(groups: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    whole: dict[str, Array] = {}
    for name, array in (pair for group in groups for pair in group.items()):
        if name in whole:
            raise UsageError("several members of a nested column would get this name", field=name)
        whole[name] = array
    return whole


def _leaves(name: str, array: Array, opens_lists: bool) -> dict[str, Array]:
    inner = bare(array)
    if is_struct(inner.type):
        members = zip(inner.type, inner.flatten())
        return _united([_leaves(f"{name}/{member.name}", each, opens_lists) for member, each in members])
    if not opens_lists or not is_list(inner.type) or not _has_structs(inner.type):
        return {name: array}
    (bounds, items), present = list_parts(inner), present_in(inner)
    leaves = _leaves(name, items, opens_lists)
    # A member that is null in all of a row's structs is absent, if another still tells how many there are.
    blank = {key: np.diff(bounds_of(present_in(leaf))[bounds]) == 0 for key, leaf in leaves.items()}
    is_told = ~np.all(list(blank.values()), axis=0)
    return {key: lists_of(leaf, bounds, present & ~(blank[key] & is_told)) for key, leaf in leaves.items()}


def _has_structs(kind: ArrowType) -> bool:
    kind = bare_type(kind)
    return _has_structs(item_type(kind)) if is_list(kind) else is_struct(kind)


def _with_lengths(name: str, array: Array) -> dict[str, Array]:
    inner, lengths = bare(array), dict[str, Array]()
    if not is_list(inner.type) or is_block(inner.type):
        return {name: array}
    (bounds, items), present = list_parts(inner), present_in(inner)
    while is_list((items := bare(items)).type) and not is_block(items.type):
        sizes = compute.list_value_length(items).cast(pa.int64())
        lengths[lengths_name(name, len(lengths))] = lists_of(sizes, bounds, present)
        item_bounds, items = list_parts(items)
        bounds = item_bounds[bounds]
    return {name: lists_of(items, bounds, present) if lengths else array} | lengths


def nested(name: str, kind: ArrowType, leaves: Mapping[str, list[Any]]) -> list[Any]:
    """The Python values of a column, from those of the entries that `flattened` made of it."""
    leaves = dict(leaves)
    for key in [key for key in leaves if lengths_name(key, 0) in leaves]:
        levels = list(takewhile(leaves.__contains__, (lengths_name(key, depth) for depth in count())))
        for level in reversed(levels):
            leaves[key] = list(map(_cut, leaves[key], leaves.pop(level)))
    build = _builder(name, kind, list(leaves))
    return [build(dict(zip(leaves, row))) for row in zip(*leaves.values())]


def _cut(items: Any, lengths: Any) -> list[Any] | None:
    if items is None or lengths is None:
        return None
    bounds = list(accumulate((length or 0 for length in lengths), initial=0))
    if bounds[-1] != len(items):
        raise ValueError(f"there are {len(items)} values, but their lengths add up to {bounds[-1]}")
    return [None if length is None else items[a:b] for length, (a, b) in zip(lengths, pairwise(bounds))]


def _builder(name: str, kind: ArrowType, leaves: list[str]) -> Any:
    """A function from one row's leaves to its value."""
    kind = bare_type(kind)
    if name in leaves or not _has_structs(kind):
        return lambda row: row.get(name)
    if is_struct(kind):
        members = [(each.name, _builder(f"{name}/{each.name}", each.type, leaves)) for each in kind]

        def struct(row: Mapping[str, Any]) -> dict[str, Any] | None:
            built = {member: build(row) for member, build in members}
            return built if any(value is not None for value in built.values()) else None

        return struct
    own = [leaf for leaf in leaves if leaf.startswith(f"{name}/")]
    item = _builder(name, item_type(kind), own)

    def items(row: Mapping[str, Any]) -> list[Any] | None:
        lists = {leaf: row[leaf] for leaf in own if row.get(leaf) is not None}
        return [item(dict(zip(lists, each))) for each in zip(*lists.values(), strict=True)] if lists else None

    return items
