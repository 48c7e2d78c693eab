"""Samples as Examples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from tfdata.core import values, wire
from tfdata.core.errors import TFDataError, UsageError, as_error, shown
from tfdata.core.example import TFExample, example_of_pieces
from tfdata.core.fields import Encoding, FeatureType, Field, Found, Types, as_fields
from tfdata.core.sample import NO_INFO, Info, Sample
from tfdata.core.schema import Contents, Guess
from tfdata.core.tensors import to_tensor

# A map entry in two pieces, so that a large value is never copied.
_Entry = tuple[bytes, bytes]
Stored: TypeAlias = tuple[_Entry, Field | None, Guess | None]
"""An entry as it is written, its type, and the kind that was inferred for it."""

_MAX_REMEMBERED = 4096
_LABEL_BYTES = 20
_NO_FEATURE = (b"", b"")
_NEVER_ABSENT = frozenset({bytes, str, int, list, np.ndarray})
_BYTES, _TEXT = Found(FeatureType.BYTES), Found(FeatureType.TEXT)
_JSON = Found(FeatureType.BYTES, encoding="json")
_INT64, _FLOAT32 = Found(FeatureType.INT64), Found(FeatureType.FLOAT32)

ANY_STEPS = Found(FeatureType.BYTES_LIST, steps=True)
"""The type of a feature list that has no step with a kind."""


class NoKind(list[Any]):
    """The empty entry read from a feature that has no kind, which is written back as such."""


class ExampleEncoder:
    """Turns a `Sample` into a `TFExample`, or a `TFSequenceExample` if it has steps."""

    def __init__(self, types: Types | None = None, infer: bool = False) -> None:
        self.fields = as_fields(types)
        self.infer = infer
        self.roundings = values.Roundings()
        self._declared = {name: self._encoder(name, field) for name, field in self.fields.items()}
        self._orders: dict[tuple[str, ...], list[tuple[str, Callable[[Any], Stored] | None]]] = {}
        self._contents: dict[tuple[Any, ...], Contents] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ExampleEncoder, (self.fields, self.infer)

    def __call__(self, sample: Sample) -> TFExample:
        if not isinstance(sample, Sample):
            raise UsageError(f"expected samples to convert, found {type(sample).__name__}")
        names, info = tuple(sample), sample.info
        pieces = [b""]
        lists: list[bytes] = []
        marks: list[Any] = [names]
        others: dict[str, Stored] = {}
        try:
            for name, encode in self._orders.get(names) or self._new_order(names):
                value = sample[name]
                if encode is None and not info and type(value) is bytes:
                    pieces += wire.bytes_entry_opening(name, len(value)), value
                    continue
                entry, field, guess = others[name] = (
                    self.stored(name, value, info) if encode is None else encode(value)
                )
                # By its id, since hashing a type takes long. The contents that are remembered keep it alive.
                marks += name, id(field), guess, entry is _NO_FEATURE
                (lists if field is not None and field.steps else pieces).extend(entry)
        except Exception as error:
            raise as_error(error).at(field=name)  # noqa: B904
        pieces[0] = wire.features_opening(sum(map(len, pieces)))
        if any(lists):
            pieces = wire.with_feature_lists(pieces, lists)
        if (contents := self._contents.get(key := tuple(marks))) is None:
            if len(self._contents) >= _MAX_REMEMBERED:
                self._contents.clear()
            contents = self._contents[key] = _contents_of(names, others)
        return example_of_pieces(pieces, sample.origin, contents, steps=bool(lists))

    def _new_order(self, names: tuple[str, ...]) -> list[tuple[str, Callable[[Any], Stored] | None]]:
        for name in names:
            if not isinstance(name, str):
                raise TFDataError(f"entry names must be text, not {shown(name)}")
        if len(self._orders) >= _MAX_REMEMBERED:
            self._orders.clear()
        order = self._orders[names] = [(name, self._declared.get(name)) for name in sorted(names)]
        return order

    def _encoder(self, name: str, field: Field) -> Callable[[Any], Stored]:
        encode = partial(self._typed, name, field)
        if field.type.kind == "bytes_list":
            return encode
        # Labels repeat, and parsing one costs as much as all the rest of a small record.
        label = lru_cache(_MAX_REMEMBERED)(encode)
        return lambda value: (label if type(value) is bytes and len(value) <= _LABEL_BYTES else encode)(value)

    def field_of(self, name: str, info: Info) -> Field | None:
        """The type of an entry, unless it is left to each value."""
        return self.fields.get(name) or info.get(name, NO_INFO).field

    def stored(self, name: str, value: Any, info: Info) -> Stored:
        if name in self._declared:
            return self._declared[name](value)
        if type(value) is str and name not in info and value.isascii():
            return _bytes_entry(name, value.encode()), _TEXT, "bytes_list" if self.infer else None
        if (field := info.get(name, NO_INFO).field) is ANY_STEPS and isinstance(value, list):
            numbers = inferred_field([item for step in value if isinstance(step, list) for item in step])
            field = replace(numbers, steps=True) if numbers else field
        if field is not None:
            try:
                return self._typed(name, field, value)
            except TFDataError:
                # Nobody has declared the old dtype or shape, so a function's new value need not have them.
                if type(field) is not Found or (loose := _loosened(field)) is None:
                    raise
            return self._typed(name, loose, value)
        if values.is_null(value):
            return _NO_FEATURE, None, None
        if type(value) is NoKind and not value:
            return no_kind_entry(name), None, None
        if not self.infer:
            return _bytes_entry(name, values.as_bytes(value)), plain_field(value), None
        if isinstance(value, list | tuple) and not value:
            return _bytes_entry(name, b"[]"), _JSON, "empty"  # A writer gives it the others' kind.
        if (field := inferred_field(value)) is None:
            return _bytes_entry(name, values.as_bytes(value)), plain_field(value), "bytes_list"
        entry, _, _ = self._typed(name, field, value)
        if isinstance(value, np.ndarray | np.generic):
            field = _array_field(field.type, value.shape or None, value.dtype)
        return entry, field, "nan" if values.is_nan(value) else field.type.kind

    def _typed(self, name: str, field: Field, value: Any) -> Stored:
        if type(value) not in _NEVER_ABSENT and _is_absent(value, field):
            keeps_name = isinstance(field, Found) and field.keeps_name
            return no_kind_entry(name) if keeps_name else _NO_FEATURE, field, None
        if field.steps:
            if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
                raise TFDataError(f"{shown(value)} is no list of steps")
            body = b"".join([wire.delimited(wire.FIELD_1, _step(field.step, step)) for step in value])
        elif field.type.kind == "bytes_list" and not field.type.is_list:
            return _bytes_entry(name, _stored_bytes(value, field)), field, None
        else:
            body = _feature(field, value)
            if type(field) is Found and field.type.kind == "float_list":
                self.roundings.check(name, value)
        return (wire.entry_opening(name, b"", len(body)), body), field, None


def _is_absent(value: Any, field: Field) -> bool:
    if field.encoding == "json":
        # A user who declares JSON may mean its null, but a table's null is no value.
        return values.is_null(value) and (value is not None or type(field) is Found)
    holds_nan = field.type.kind == "float_list" or field.encoding is not None
    return values.is_null(value) or (not holds_nan and values.is_nan(value))


def _loosened(field: Found) -> Found | None:
    if (field.dtype is None and field.shape is None) or field.encoding == "raw":
        return None
    is_list = field.type.is_list or (bool(field.shape) and field.type.kind != "bytes_list")
    return _loose_field(
        FeatureType(field.type.value.removesuffix("_list") + "_list" * is_list), field.encoding, field.steps
    )


@lru_cache
def _loose_field(type: FeatureType, encoding: Encoding | None, steps: bool) -> Found:
    return Found(type, encoding=encoding, steps=steps)


def _contents_of(names: Sequence[str], stored: Mapping[str, Stored]) -> Contents:
    """The entries that are not among `stored` are plain bytes."""
    fields = dict.fromkeys(names, _BYTES) | {name: field for name, (_, field, _) in stored.items()}
    absent = {name for name, (entry, _, _) in stored.items() if entry is _NO_FEATURE}
    return Contents(
        tuple(sorted(set(names) - absent)),
        {name: field for name, field in fields.items() if field is not None and field is not ANY_STEPS},
        guesses={name: guess for name, (_, _, guess) in stored.items() if guess is not None},
    )


def no_kind_entry(name: str) -> _Entry:
    return wire.entry_opening(name, b""), b""


def plain_field(value: Any) -> Field:
    """The type that reads back what `values.as_bytes` makes of `value`."""
    if isinstance(value, values.BYTES_LIKE):
        return _BYTES
    if isinstance(value, str):
        is_utf8 = value.isascii() or value.encode(errors="replace").decode() == value
        return _TEXT if is_utf8 else _BYTES
    if isinstance(value, np.ndarray):
        return _npy_field(value.shape, value.dtype if value.dtype.kind in "biufc" else None)
    return _TEXT if isinstance(value, values.SPELT_OUT) else _JSON


@lru_cache(_MAX_REMEMBERED)
def _npy_field(shape: tuple[int, ...], dtype: np.dtype[Any] | None) -> Field:
    return Found(FeatureType.BYTES, shape, dtype, "npy")


@lru_cache(_MAX_REMEMBERED)
def _array_field(type: FeatureType, shape: tuple[int, ...] | None, dtype: np.dtype[Any]) -> Field:
    is_narrow = dtype.itemsize < (4 if dtype.kind == "f" else 8)
    return Found(type, shape, dtype if is_narrow else None)


def inferred_field(value: Any) -> Field | None:
    """The number type of a Python or NumPy number, or of a list or array of them."""
    if type(value) is int or type(value) is float:
        return _INT64 if type(value) is int else _FLOAT32
    if isinstance(value, np.ndarray):
        kinds, is_list = {value.dtype.kind}, value.ndim > 0
    else:
        is_list = isinstance(value, list | tuple)
        kinds = {_number_kind(item) for item in (value if is_list else [value])}
    if not kinds or not kinds <= set("biuf"):
        return None
    return _number_field(("float32" if "f" in kinds else "int64") + ("_list" if is_list else ""))


@lru_cache
def _number_field(type: str) -> Field:
    return Found(FeatureType(type))


def _number_kind(value: Any) -> str:
    if isinstance(value, int | np.integer | np.bool_):
        return "i"
    return "f" if isinstance(value, float | np.floating) else "O"


def _step(field: Field, value: Any) -> bytes:
    return b"" if value is None or (type(value) is NoKind and not value) else _feature(field, value)


def _feature(field: Field, value: Any) -> bytes:
    """The Feature message that holds `value`."""
    kind = field.type.kind
    if kind == "bytes_list":
        is_many = field.type.is_list and isinstance(value, list | tuple | np.ndarray)
        items = value if is_many else [value]
        if is_many and field.encoding != "json" and any(item is None for item in items):
            raise values.null_in_list(value)
        return wire.bytes_feature([_stored_bytes(item, field) for item in items])
    if not field.shape and (field.dtype is None or field.is_wide):  # Python's own numbers need no NumPy.
        if kind == "float_list" and type(value) is float and abs(value) < 1e38:
            return wire.float_feature(wire.pack_float(value))
        numbers = value if type(value) is list and field.type.is_list else [value]
        if kind == "int64_list" and all(map(_is_int64, numbers)):
            return wire.int64_feature(numbers)
    if kind == "int64_list":
        return wire.int64_feature(_declared_numbers(value, field).tolist())
    return wire.float_feature(_declared_numbers(value, field).astype("<f4", copy=False).tobytes())


def _is_int64(value: Any) -> bool:
    return type(value) is int and values.INT64_MIN <= value <= values.INT64_MAX


def _declared_numbers(value: Any, field: Field) -> Any:
    numbers = values.as_numbers(value, field)
    if field.encoding is None and not field.is_wide:
        values.cast_exactly(numbers, field.dtype)  # Reading would fail on values that the dtype cannot hold.
    return numbers.ravel()


def _stored_bytes(value: Any, field: Field) -> bytes:
    if field.type.is_text:
        return values.as_text(value).encode()
    if field.encoding is None or isinstance(value, values.BYTES_LIKE):
        return values.as_bytes(value)
    if field.encoding == "json":
        return values.to_json(value)
    # NumPy's own strings would lose the zeros at their ends.
    holds_strings = field.encoding == "tensor" and np.asarray(value).dtype.kind in "SU"
    array = np.asarray(value, object if holds_strings else None)
    array = values.shaped(values.cast_exactly(array, field.dtype), field)
    if field.encoding != "raw":
        return values.to_npy(array) if field.encoding == "npy" else to_tensor(array)
    if field.shape is None and array.ndim > 1:
        raise TFDataError(f'raw bytes would lose the shape {array.shape}; declare it, or use encoding="npy"')
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def _bytes_entry(name: str, data: bytes) -> _Entry:
    return wire.bytes_entry_opening(name, len(data)), data
