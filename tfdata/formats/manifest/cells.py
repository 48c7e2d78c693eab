"""A cell as the value of its column's type: the one that reading the converted record would give."""

import re
from array import array
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tfdata.core import values
from tfdata.core.errors import TFDataError, shown
from tfdata.core.fields import FeatureType, Field

_PLAIN_FLOAT = re.compile(r"-?\d{1,15}(\.\d{1,30})?", re.A)
_SEPARATED_DIGITS = re.compile(r"\d[,\s'’]\d")
_PLAIN_INTS = re.compile(r"(?:-?\d{1,18}+\n)++", re.A)
_PLAIN_FLOATS = re.compile(r"(?:-?\d{1,15}+(?:\.\d{1,30}+)?\n)++", re.A)
_GROUPED_BY_POINTS = re.compile(r"(?<![\d,.])[1-9]\d{0,2}(\.\d{3})+(?![\d.])", re.A)
_ROUNDED_BY_A_SPREADSHEET = re.compile(r"-?\d\.\d{1,5}E\+(1[1-9]|[2-9]\d)", re.A)
_EITHER_WAY = re.compile(r"-?(\d+,\d+|[1-9]\d{0,2}\.\d{3})", re.A)
_FLAGS = {"true": 1, "false": 0}
_COMMA_ADVICE = 'pass decimal="," (--decimal ,)'

Convert: TypeAlias = Callable[[Any], Any]


def converter(field: Field, decimal: str | None = None, separator: str | None = None) -> Convert:
    """`decimal` is the mark that the user has named, if any, and `separator` that of a CSV."""
    convert = _converter(field)
    if field.type.kind == "bytes_list" and field.encoding not in ("raw", "npy"):
        return convert
    if decimal == ",":
        return partial(_with_decimal_comma, convert)
    if decimal is None and separator == ";" and (field.type is FeatureType.INT64 or not field.is_scalar):
        return partial(_between_semicolons, convert)
    return convert


def plain_column(field: Field, cells: list[Any], decimal: str | None) -> list[Any] | None:
    """What `converter` gives for each cell, if they are all so plain that it can be had at once."""
    if field != Field(field.type) or set(map(type, cells)) != {str}:
        return None
    if field.type is FeatureType.TEXT:
        return cells
    if (text := "\n".join(cells) + "\n").count("\n") != len(cells):
        return None
    if field.type is FeatureType.INT64 and _PLAIN_INTS.fullmatch(text):
        return list(map(int, cells))
    if field.type is FeatureType.FLOAT32 and decimal != "," and _PLAIN_FLOATS.fullmatch(text):
        return list(array("f", map(float, cells)))
    return None


def _converter(field: Field) -> Convert:
    if field.type.kind == "bytes_list":
        return partial(_strings, field) if field.encoding is None else partial(_encoded, field)
    general = partial(_numbers, field)
    if not field.is_scalar or field.dtype is not None or field.encoding is not None:
        return general
    return partial(_int64 if field.type is FeatureType.INT64 else _float32, general)


def _with_decimal_comma(convert: Convert, cell: Any) -> Any:
    if not isinstance(cell, str) or cell.startswith("["):
        return convert(cell)
    plain = _GROUPED_BY_POINTS.sub(lambda number: number[0].replace(".", ""), cell)
    if "." in plain:
        raise TFDataError(f"{shown(cell)} has a decimal point, but this file's numbers have a comma")
    return convert(plain.replace(",", "."))


def _between_semicolons(convert: Convert, cell: Any) -> Any:
    """Spreadsheets write semicolons where the comma is the decimal mark and the point marks thousands."""
    if isinstance(cell, str) and not cell.isdigit() and _EITHER_WAY.fullmatch(cell):
        raise TFDataError(
            f"{shown(cell)} can be read in two ways; if the comma is the decimal mark, {_COMMA_ADVICE}, "
            'and for a decimal point, decimal="."'
        )
    return convert(cell)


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
                f"{shown(cell)} is not one plain number: if the comma is the decimal mark, {_COMMA_ADVICE}; "
                f"remove any thousands separator; for several numbers, declare {field.type.name}_LIST"
            )
        if field.type is FeatureType.INT64 and _ROUNDED_BY_A_SPREADSHEET.fullmatch(cell):
            raise TFDataError(f"{shown(cell)} has lost digits in a spreadsheet; export the column as text")
        try:
            cell = _FLAGS[cell.lower()] if cell.lower() in _FLAGS else values.parse_numbers(cell)
        except TFDataError as error:
            raise TFDataError(
                f"{shown(cell)} is not a number; leave the cell blank if there is none"
            ) from error
    numbers = values.as_numbers(cell, field)
    numbers = numbers if field.encoding else values.cast_exactly(numbers, field.dtype)
    if not field.is_scalar:
        return numbers if field.shape else numbers.ravel()
    return numbers.ravel()[0] if field.dtype is not None and not field.encoding else numbers.item()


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
