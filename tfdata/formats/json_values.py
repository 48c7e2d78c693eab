"""Values as JSON. What JSON has no form for is an object with one tag, which reads back as the same value."""

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfdata.core import values
from tfdata.core.errors import TFDataError
from tfdata.core.fields import Field

TAG_START = '"tfdata:'
_BYTES, _FLOAT, _STEPS = "tfdata:base64", "tfdata:float", "tfdata:steps"


class Steps(list[Any]):
    """The steps of a feature list."""


def entry_as_json(value: Any, field: Field | None) -> Any:
    """What `json.dumps` can write of an entry."""
    is_float = field is not None and field.type.kind == "float_list"
    if values.is_null(value) or (field is not None and not is_float and values.is_nan(value)):
        return None
    plain = as_json(value, is_float and field is not None and not field.is_wide)
    return {_STEPS: plain} if field is not None and field.steps and type(plain) is list else plain


def as_json(value: Any, is_float32: bool = False) -> Any:
    kind = type(value)
    if kind is str or kind is int or kind is bool:
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM":
        if value.dtype.kind in "biu":
            return value.tolist()
        return as_json(value.tolist(), value.dtype == np.float32)
    if isinstance(value, float):
        return _number(value, is_float32)
    if isinstance(value, list | tuple):
        return [as_json(item, is_float32) for item in value]
    if isinstance(value, values.BYTES_LIKE):
        text = values.readable_text(bytes(value))
        return {_BYTES: base64.b64encode(value).decode()} if text is None else text
    if isinstance(value, Mapping):
        return {name: as_json(item) for name, item in value.items()}
    if values.is_null(value) or isinstance(value, int | str):
        return None if values.is_null(value) else value
    if isinstance(value, values.SPELT_OUT):
        return str(value)
    raise TFDataError(f"a value of type {kind.__name__} cannot be stored as JSON")


def _number(value: float, is_float32: bool) -> Any:
    if not math.isfinite(value):
        return {_FLOAT: str(value)}
    if not is_float32 or value.is_integer() or abs(value) > 1e38:
        return value
    # As few digits as float32 needs, unless it is no float32 after all, or would round to another.
    short = float(str(np.float32(value)))
    return short if float(np.float32(short)) == value else value


def untagged(pairs: dict[str, Any]) -> Any:
    """The `object_hook` that undoes `entry_as_json`."""
    if len(pairs) == 1:
        ((tag, value),) = pairs.items()
        if tag == _BYTES and type(value) is str:
            return base64.b64decode(value, validate=True)
        if tag == _FLOAT and type(value) is str:
            return float(value)
        if tag == _STEPS and type(value) is list:
            return Steps(value)
    return pairs
