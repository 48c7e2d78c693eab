"""A cell as the value of its column's type: the one that reading the converted record would give."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfdata.core import values
from tfdata.core.errors import TFDataError, shown
from tfdata.core.fields import FeatureType, Field

_PLAIN_FLOAT = re.compile(r"-?\d{1,15}(\.\d{1,30})?", re.A)
_SEPARATED_DIGITS = re.compile(r"\d[,\s'’]\d")
_FLAGS = {"true": 1, "false": 0}


def converter(field: Field) -> Callable[[Any], Any]:
    if field.type.kind == "bytes_list":
        return partial(_strings, field) if field.encoding is None else partial(_encoded, field)
    general = partial(_numbers, field)
    if not field.is_scalar or field.dtype is not None or field.encoding is not None:
        return general
    return partial(_int64 if field.type is FeatureType.INT64 else _float32, general)


def _int64(general: Callable[[Any], Any], cell: Any) -> Any:
    if type(cell) is str and len(cell) < 19 and cell.isdigit() and cell.isascii():
        return int(cell)
    return values.as_int64(cell) if type(cell) is int else general(cell)


def _float32(general: Callable[[Any], Any], cell: Any) -> Any:
    is_plain = abs(cell) < 1e38 if type(cell) is float else type(cell) is str and _PLAIN_FLOAT.fullmatch(cell)
    return float(np.float32(cell)) if is_plain else general(cell)


def _numbers(field: Field, cell: Any) -> Any:
    if isinstance(cell, str) and field.encoding is None:
        if not cell.strip():
            return None
        if field.is_scalar and _SEPARATED_DIGITS.search(cell):
            raise TFDataError(
                f"{shown(cell)} is not one plain number: write it with a decimal point and no thousands "
                f"separator, or declare {field.type.name}_LIST"
            )
        try:
            cell = _FLAGS[cell.lower()] if cell.lower() in _FLAGS else values.parse_numbers(cell)
        except TFDataError as error:
            raise TFDataError(
                f"{shown(cell)} is not a number; leave the cell blank if there is none"
            ) from error
    array = values.as_numbers(cell, field)
    array = array if field.encoding else values.cast_exactly(array, field.dtype)
    if not field.is_scalar:
        return array if field.shape else array.ravel()
    return array.ravel()[0] if field.dtype is not None and not field.encoding else array.item()


def _strings(field: Field, cell: Any) -> Any:
    convert = values.as_text if field.type.is_text else values.as_bytes
    if not field.type.is_list:
        return cell if type(cell) is str and field.type.is_text else convert(cell)
    if isinstance(cell, str) and cell.startswith("["):
        cell = values.decode(cell, Field(FeatureType.BYTES, encoding="json"))
    if isinstance(cell, list) and None in cell:
        raise TFDataError(f"{shown(cell)} holds a null, which a list feature cannot")
    return [convert(item) for item in (cell if isinstance(cell, list) else [cell])]


def _encoded(field: Field, cell: Any) -> Any:
    """Numbers for an array that is stored as raw or .npy bytes."""
    if field.encoding == "json" or isinstance(cell, bytes):
        return cell
    numbers = np.array(values.parse_numbers(cell) if isinstance(cell, str) else cell, object)
    try:
        if field.dtype is not None and field.dtype.kind in "biu":
            return values.shaped(values.cast_exactly(values.as_int64_array(numbers), field.dtype), field)
        return values.shaped(numbers.astype(field.dtype or np.float64), field)
    except (TypeError, ValueError) as error:
        raise TFDataError(f"{shown(cell)} is not an array of numbers") from error
