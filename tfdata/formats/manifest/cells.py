"""A cell as the value of its column's type: the one that reading the converted record would give."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, compress, repeat
from operator import is_not
from typing import Any, TypeAlias

import numpy as np

from tfdata.core import values
from tfdata.core.columns import Column, Nullable, Ragged, bounds_of
from tfdata.core.errors import TFDataError, shown
from tfdata.core.fields import FeatureType, Field, Found
from tfdata.core.packed import Lists, Strings, plain_values
from tfdata.formats.manifest.printed_lists import Abbreviated, is_printed_list, numbers_in, texts_in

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
    if field.steps:
        return partial(_steps, converter(field.step))
    convert = _converter(field)
    if field.type.kind == "bytes_list" and field.encoding in (None, "json"):
        return convert
    if decimal == ",":
        return partial(_with_decimal_comma, convert)
    if decimal is None and separator == ";" and (field.type is FeatureType.INT64 or not field.is_scalar):
        return partial(_between_semicolons, convert)
    return convert


def typed_column(
    field: Field, cells: Column, convert: Convert, decimal: str | None, check_floats: Convert | None
) -> tuple[Column, dict[int, TFDataError]]:
    """What `convert` gives for each cell, and the errors by slot, in whose places there are nulls.

    `check_floats` is shown the numbers that are rounded to float32.
    """
    omits = not (isinstance(field, Found) and field.keeps_name)
    if field.has_default and field.default is not None:
        cells = [field.default if cell is None else cell for cell in plain_values(cells)]
    if type(cells) is list:
        present = np.fromiter(map(is_not, cells, repeat(None)), bool, len(cells))
        cells = Nullable.of(cells if present.all() else list(compress(cells, present)), present)
    given = Nullable.around(cells)
    held, present, check = (
        given.held,
        given.present,
        check_floats if field.type.kind == "float_list" else None,
    )
    with suppress(TFDataError, OverflowError):
        if (plain := plain_column(field, held, decimal, check)) is not None:
            return Nullable.of(plain, present, omits), {}
    converted, errors = [], {}
    for slot, cell in zip(np.flatnonzero(present).tolist(), _python_cells(held)):
        try:
            value = convert(cell)
            if check and not field.steps:
                check(cell)
        except TFDataError as error:
            errors[slot], value = error, None
        present[slot] = value is not None
        converted += [] if value is None else [value]
    return Nullable.of(converted, present, omits), errors


def _python_cells(column: Column) -> list[Any]:
    if type(column) is list:
        return column
    return [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in plain_values(column)]


def plain_column(
    field: Field, cells: Column, decimal: str | None, check_floats: Convert | None
) -> Column | None:
    """What `converter` gives for each cell, if they are all so plain that it can be had at once."""
    if field.encoding == "json" and not field.steps:
        return cells
    if field.shape is not None or field.encoding or field.steps or not len(cells):
        return None
    if field.type.is_list and type(cells) is list and set(map(type, cells)) == {list}:
        cells = Lists(list(chain.from_iterable(cells)), bounds_of(np.fromiter(map(len, cells), np.int64)))
    elif field.type.is_list and type(cells) is np.ndarray and cells.ndim == 2:
        cells = Ragged(cells.ravel(), np.arange(len(cells) + 1) * cells.shape[1])
    if not field.type.is_list:
        return _plain_values(field, cells, decimal, check_floats)
    if not isinstance(cells, Lists | Ragged) or (field.type.kind != "bytes_list" and _are_text(cells.held)):
        return None
    items = _plain_values(field, cells.held, decimal, check_floats)
    bounds = cells.bounds - cells.bounds[0]
    return (
        None
        if items is None
        else Ragged(items, bounds)
        if type(items) is np.ndarray
        else Lists(items, bounds)
    )


def _are_text(cells: Column) -> bool:
    return cells.is_text if type(cells) is Strings else type(cells) is list and set(map(type, cells)) == {str}


def _plain_values(
    field: Field, cells: Column, decimal: str | None, check_floats: Convert | None
) -> Column | None:
    if field.type.kind == "bytes_list":
        if type(cells) is Strings and (cells.is_text or not field.type.is_text):
            return replace(cells, is_text=field.type.is_text)
        return cells if field.type.is_text and _are_text(cells) else None
    is_int = field.type.kind == "int64_list"
    if _are_text(cells):
        text, pattern = "\n".join(cells := list(cells)) + "\n", _PLAIN_INTS if is_int else _PLAIN_FLOATS
        if text.count("\n") != len(cells) or (decimal == "," and not is_int) or not pattern.fullmatch(text):
            return None
        cells = np.array(list(map(int if is_int else float, cells)))
    elif type(cells) is list and len(kinds := set(map(type, cells))) == 1 and kinds <= {bool, int, float}:
        cells = np.array(cells, np.int64 if kinds == {int} else None)
    if type(cells) is not np.ndarray or cells.ndim > 1:
        return None
    if field.is_wide:
        return values.cast_exactly(cells, field.dtype)
    numbers = values.cast_exactly(cells, np.dtype(np.int64)) if is_int else values.as_float32_array(cells)
    if check_floats is not None:
        check_floats(cells)
    return values.cast_exactly(numbers, field.dtype)


def _steps(convert: Convert, cell: Any) -> Any:
    if not isinstance(cell, list):
        raise TFDataError(f"{shown(cell)} is no list of steps")
    steps = [step if step is None else convert(step) for step in cell]
    return np.array(steps) if steps and all(isinstance(step, int | float) for step in steps) else steps


def _unrounded(field: Field, cell: Any) -> Any:
    try:
        numbers = np.array(cell, field.dtype)
    except (OverflowError, ValueError, TypeError) as error:
        raise TFDataError(f"{shown(cell)} does not fit in {field.dtype}") from error
    given = np.array(cell, object).ravel().tolist()
    if any(type(each) is int and each != kept for each, kept in zip(given, numbers.ravel().tolist())):
        raise TFDataError(f"{shown(cell)} is among fractions, and float64 would change it; declare its type")
    return numbers.item() if field.is_scalar else numbers


def _converter(field: Field) -> Convert:
    if field.type.kind == "bytes_list":
        return partial(_strings, field) if field.encoding is None else partial(_encoded, field)
    if field.is_wide or (type(field) is Found and str(field.dtype) == "uint64"):
        return partial(_unrounded, field)
    general = partial(_numbers, field)
    if not field.is_scalar or field.dtype is not None or field.encoding is not None:
        return general
    return partial(_int64 if field.type is FeatureType.INT64 else _float32, general)


def _with_decimal_comma(convert: Convert, cell: Any) -> Any:
    if not isinstance(cell, str) or is_printed_list(cell):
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
            cell = _FLAGS[cell.lower()] if cell.lower() in _FLAGS else numbers_in(cell)
        except TFDataError as error:
            if is_printed_list(cell.lstrip()) and not field.is_scalar:
                raise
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
    if isinstance(cell, str) and is_printed_list(cell):
        cell = _listed_strings(cell)
    if isinstance(cell, list) and cell and isinstance(cell[0], dict) and not field.type.is_text:
        cell = list(map(_contents, cell))
    if isinstance(cell, list) and None in cell:
        raise values.null_in_list(cell)
    return [convert(item) for item in (cell if isinstance(cell, list) else [cell])]


def _contents(item: Any) -> Any:
    """Hugging Face stores an image or a clip as its bytes and its file's name."""
    is_file = isinstance(item, dict) and item.keys() == {"bytes", "path"} and isinstance(item["bytes"], bytes)
    return item["bytes"] if is_file else item


def _listed_strings(cell: str) -> Any:
    if cell.startswith("["):
        with suppress(TFDataError):
            return values.decode(cell, Field(FeatureType.BYTES, encoding="json"))
        return texts_in(cell)
    try:
        return texts_in(cell) if "'" in cell or '"' in cell or cell == "()" or "([]" in cell else cell
    except Abbreviated:
        raise
    except TFDataError:  # It is one item, such as "(it's late)".
        return cell


def _encoded(field: Field, cell: Any) -> Any:
    """Numbers for an array that is stored as raw or .npy bytes."""
    if field.encoding == "json" or isinstance(cell, bytes):
        return cell
    numbers = np.array(numbers_in(cell) if isinstance(cell, str) else cell, object)
    try:
        if field.dtype is not None and field.dtype.kind in "biu":
            return values.shaped(values.cast_exactly(values.as_int64_array(numbers), field.dtype), field)
        return values.shaped(numbers.astype(field.dtype or np.float64), field)
    except (TypeError, ValueError) as error:
        raise TFDataError(f"{shown(cell)} is not an array of numbers") from error
