"""Python values as the numbers and bytes that a feature holds. Nothing is rounded or guessed."""

import io
import json
import math
import re
import warnings
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError, TFDataWarning, shown
from tfdata.core.fields import Field
from tfdata.core.tensors import from_tensor

BYTES_LIKE = (bytes, bytearray, memoryview)
SPELT_OUT = (date, time, timedelta, Decimal, np.datetime64)
"""These are stored as their text."""
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

_EXACT_IN_FLOAT32 = 2**24
_NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d{1,4})?|nan|inf|infinity)", re.I | re.A)
_SEPARATOR = re.compile(r"\s*,\s*|\s+")


def is_null(value: Any) -> bool:
    """`None`, NaT or pandas' NA. A NaN is a number, but see `is_nan`."""
    kind = type(value)
    if kind is np.datetime64 or kind is np.timedelta64:
        return bool(np.isnat(value))
    return value is None or kind.__name__ in ("NAType", "NaTType")


def is_nan(value: Any) -> bool:
    """Among values that are no floats, this is how pandas marks a missing one."""
    return isinstance(value, float | np.floating) and bool(value != value)


def null_in_list(value: Any) -> TFDataError:
    return TFDataError(f"{shown(value)} holds a null, which a list feature cannot")


def as_bytes(value: Any) -> bytes:
    """Bytes as they are, text as UTF-8, an array as .npy and anything else as JSON."""
    if isinstance(value, BYTES_LIKE):
        return bytes(value)
    if isinstance(value, str):
        # A file name that is not UTF-8 keeps its bytes.
        return value.encode(errors="surrogateescape")
    if isinstance(value, np.ndarray):
        return to_npy(value)
    return str(value).encode() if isinstance(value, SPELT_OUT) else to_json(value)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return as_bytes(value).decode()
    except UnicodeDecodeError as error:
        raise TFDataError(f"{shown(value)} is not UTF-8 text; declare it as BYTES") from error


def readable_text(data: bytes) -> str | None:
    """The text that these bytes are, if a person could read it."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    return text if "".join(text.split()).isprintable() else None


def to_npy(array: Any) -> bytes:
    array = np.asarray(array)
    if array.dtype.hasobject:
        raise TFDataError("an array of Python objects cannot be stored: it would need pickle")
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def to_json(value: Any) -> bytes:
    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        advice = "; declare a list of bytes as BYTES_LIST" if isinstance(item, bytes) else ""
        raise TFDataError(f"a value of type {type(item).__name__} cannot be stored as JSON{advice}")

    return json.dumps(value, default=plain, ensure_ascii=False).encode()


def decode(data: Any, field: Field) -> Any:
    """The value that `data` holds in the field's encoding."""
    try:
        if field.encoding == "json":
            return json.loads(data if isinstance(data, str) else bytes(data))
        if field.encoding == "npy":
            return _from_npy(data)
        if field.encoding == "tensor":
            return from_tensor(bytes(data))
        return np.frombuffer(data, field.dtype.newbyteorder("<")).astype(field.dtype)
    except (ValueError, EOFError, TypeError, RecursionError) as error:
        raise TFDataError(f"{shown(data)} is not valid {field.encoding}: {error}") from error


def _from_npy(data: bytes) -> NDArray[Any]:
    stream = io.BytesIO(data)
    reader = np.lib.format
    major, _ = reader.read_magic(stream)
    shape, _, dtype = (reader.read_array_header_1_0 if major == 1 else reader.read_array_header_2_0)(stream)
    # NumPy would allocate whatever the header claims.
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > len(data):
        raise ValueError(f"the shape {shape} needs more bytes than there are")
    stream.seek(0)
    return reader.read_array(stream, allow_pickle=False)


def as_int64(value: Any) -> int:
    """One whole number, exactly."""
    if not isinstance(value, int | float | Decimal | np.integer | np.floating | np.bool_):
        raise TFDataError(f"{shown(value)} is not a number")
    if (
        value != value
        or not INT64_MIN <= (value.item() if isinstance(value, np.generic) else value) <= INT64_MAX
    ):
        raise TFDataError(f"{value} does not fit in INT64")
    if value != int(value):
        raise TFDataError(f"{value} is not a whole number; declare it as FLOAT32")
    return int(value)


def as_int64_array(values: Any) -> NDArray[np.int64]:
    if isinstance(values, np.ndarray) and np.can_cast(values.dtype, np.int64):
        return values.astype(np.int64, copy=False)
    # As objects, because NumPy would round a list that mixes large ints with floats.
    objects = np.asarray(values, dtype=object)
    return np.array([as_int64(value) for value in objects.flat], np.int64).reshape(objects.shape)


def as_float32_array(values: Any) -> NDArray[np.float32]:
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O" and all(isinstance(value, int | float | Decimal) for value in array.flat):
            array = array.astype(np.float64)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"it holds {array.dtype}")
        with np.errstate(over="raise"):
            return array.astype(np.float32, copy=False)
    except (FloatingPointError, OverflowError) as error:
        raise TFDataError(f"{shown(values)} does not fit in FLOAT32") from error
    except ValueError as error:
        raise TFDataError(f"{shown(values)} is not a number or an array of numbers") from error


class Roundings:
    """Warns once for each column in which float32 changes a whole number, such as an id."""

    def __init__(self) -> None:
        self._warned: dict[str, object] = {}

    def check(self, name: str, numbers: Any) -> None:
        if name in self._warned or (type(numbers) is float and abs(numbers) <= _EXACT_IN_FLOAT32):
            return
        exact = np.asarray(numbers)
        if exact.dtype.kind not in "iufO" or exact.dtype == np.float32:
            return
        exact = exact.astype(np.float64, copy=False)
        large = exact[np.abs(exact) > _EXACT_IN_FLOAT32]
        with np.errstate(over="ignore", invalid="ignore"):
            changes = ((large.astype(np.float32) != large) & (large % 1 == 0)).any()
        # Of several threads that meet one at once, only the first warns.
        if changes and self._warned.setdefault(name, mine := object()) is mine:
            advice = (
                f'declare it as "int64" (--type {name}=int64) to keep them, or as "float32" to round them'
            )
            message = f"{name!r} has whole numbers that change when they are stored as float32; {advice}"
            try:
                warnings.warn(message, TFDataWarning, stacklevel=2)
            except TFDataWarning:  # It has been made an error, and so it is one each time.
                del self._warned[name]
                raise


def parse_numbers(data: Any) -> Any:
    """Decimal text as a list of numbers: JSON, or numbers separated by spaces or commas."""
    text = (data if isinstance(data, str) else bytes(data).decode(errors="replace")).strip("\ufeff \t\r\n")
    if text.startswith("["):
        try:
            return json.loads(text, parse_float=Decimal)
        except (ValueError, RecursionError) as error:
            raise TFDataError(f"{shown(data)} is not a JSON list: {error}") from error
    words = _SEPARATOR.split(text) if text else []
    if not all(map(_NUMBER.fullmatch, words)):
        raise TFDataError(
            f"{shown(data)} is not decimal text; for binary numbers declare a Field with an encoding"
        )
    return [Decimal(word) for word in words]


def as_numbers(value: Any, field: Field) -> NDArray[Any]:
    """An entry as the int64 or float32 array that `field` describes."""
    if isinstance(value, (str, *BYTES_LIKE)):
        numbers = decode(value, field) if field.encoding else parse_numbers(value)
    else:
        numbers = value
    if type(numbers) is list and any(item is None for item in numbers):
        raise null_in_list(value)
    array = as_int64_array(numbers) if field.type.kind == "int64_list" else as_float32_array(numbers)
    if field.is_scalar and array.size != 1:
        raise TFDataError(
            f"{shown(value)} holds {array.size} numbers, but {field.type.name} is one; "
            f"for a list declare {field.type.name}_LIST"
        )
    return shaped(array, field) if field.shape else array


def shaped(array: NDArray[Any], field: Field) -> NDArray[Any]:
    """`array` in the field's shape. Only a flat array is reshaped: (3, 2) does not pass for (2, 3)."""
    shape = field.shape
    if shape is None:
        return array
    if array.ndim <= 1:
        free, rest = divmod(array.size, field.fixed_size) if field.fixed_size else (0, array.size)
        if not rest and (None in shape or array.size == field.fixed_size):
            return array.reshape([free if length is None else length for length in shape])
    elif array.ndim == len(shape) and all(want in (None, got) for want, got in zip(shape, array.shape)):
        return array
    raise TFDataError(f"expected shape {shape}, found {array.shape}")


def cast_exactly(array: NDArray[Any], dtype: np.dtype[Any] | None) -> NDArray[Any]:
    if dtype is None or array.dtype == dtype:
        return array
    if (array.dtype.kind in "biufc") != (dtype.kind in "biufc"):
        raise TFDataError(f"expected {dtype}, found {array.dtype}")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        same = (cast == array) & (cast.astype(array.dtype) == array) | ((cast != cast) & (array != array))
    if not np.all(same):
        raise TFDataError(f"the {array.dtype} values do not fit in {dtype} exactly")
    return cast
