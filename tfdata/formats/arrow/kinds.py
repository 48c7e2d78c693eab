"""Arrow's types as fields, and back."""

import base64
import json
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import ipc, types

from tfdata.core.errors import TFDataError
from tfdata.core.fields import REQUIRED, FeatureType, Field, Found
from tfdata.core.sample import KEY
from tfdata.core.schema import field_from_json, field_to_json, found
from tfdata.formats.arrow.casting import (
    FAILURES,
    ArrowType,
    bare_type,
    is_binary,
    is_list,
    is_number,
    is_spelt_out,
    is_text,
    item_type,
    takeable_type,
)
from tfdata.formats.arrow.nesting import is_block

_METADATA_KEY = b"tfdata"


def field_for(kind: ArrowType) -> Found:
    """Whatever has no feature type is stored as JSON."""
    element, shape = bare_type(kind), list[int | None]()
    if is_list(element) and not is_block(element):
        element, shape = bare_type(item_type(element)), [None]
    while is_list(element) and is_block(element):
        element, shape = bare_type(element.value_type), [*shape, element.list_size]
    if isinstance(kind, pa.FixedShapeTensorType) and kind.permutation is None:
        shape = list(kind.shape)
    suffix = "_list" * bool(shape)
    if is_number(element):
        dtype = np.dtype(element.to_pandas_dtype())
        name = "float32" if dtype.kind == "f" else "int64"
        kept = tuple(shape) if any(shape) else None
        return Found(FeatureType(name + suffix), kept, None if dtype.name == name else dtype)
    if is_text(element) or is_spelt_out(element) or types.is_null(element):
        return Found(FeatureType("text" + suffix))
    if is_binary(element):
        return Found(FeatureType("bytes" + suffix))
    return Found(FeatureType.BYTES, encoding="json")


def type_for(field: Field) -> ArrowType | None:
    """`None` where it takes the values to tell."""
    if field.steps:
        step = type_for(field.step)
        return step and pa.list_(step)
    is_bytes = field.type.kind == "bytes_list"
    if is_bytes and field.encoding is None:
        kind = pa.string() if field.type.is_text else pa.binary()
        return pa.list_(kind) if field.type.is_list else kind
    shape = field.shape if field.shape is not None or field.encoding != "raw" else (None,)
    if is_bytes and (shape is None or field.dtype is None or field.dtype.kind not in "biuf"):
        return None
    dtype = field.dtype if is_bytes or field.encoding is None else None
    kind = pa.from_numpy_dtype(field.type.value.removesuffix("_list") if dtype is None else dtype)
    for length in reversed(shape or ()):
        kind = pa.list_(kind, length or -1)
    return pa.list_(kind) if field.type.is_list and (is_bytes or not shape) else kind


def packed(column: Any) -> str:
    """An Arrow field, as text for `Found.arrow`."""

    def text(kind: ArrowType) -> str:
        return base64.b64encode(pa.schema([pa.field(column.name, kind)]).serialize()).decode()

    try:
        unpacked(text(column.type))
    except TFDataError:  # pyarrow cannot read back a dictionary of an extension type.
        return text(takeable_type(column.type))
    return text(column.type)


@lru_cache(maxsize=4096)
def unpacked(text: str) -> Any:
    try:
        return ipc.read_schema(pa.py_buffer(base64.b64decode(text))).field(0)
    except (*FAILURES, OSError, IndexError) as error:
        damage = TFDataError(f"a stored Arrow type is damaged: {error}")
        damage.skippable = False
        raise damage from error


def metadata_for(name: str, field: Field) -> dict[bytes, bytes] | None:
    """What makes the same feature again of a column, where its Arrow type does not say enough."""
    known = replace(found(field), arrow=None, default=REQUIRED)
    has_more = known.steps or known.keeps_name or known.encoding not in (None, "json")
    # Without its type, a key would be read as text that every row must have.
    if has_more or name == KEY or (known.shape and None in known.shape[1:]):
        return {_METADATA_KEY: json.dumps(field_to_json(known)).encode()}
    return None


def field_in(column: Any) -> Found | None:
    """What `metadata_for` has stored."""
    if (stored := (column.metadata or {}).get(_METADATA_KEY)) is None:
        return None
    try:
        return field_from_json(json.loads(stored))
    except (ValueError, RecursionError) as error:
        raise TFDataError(f"this is no stored type: {error}", field=column.name) from error
