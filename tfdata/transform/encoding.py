"""Samples as Examples."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from itertools import repeat
from operator import add
from typing import Any

import numpy as np

from tfdata.core import values, wire
from tfdata.core.errors import TFDataError, UsageError, as_error, shown
from tfdata.core.example import TFExample, example_of_pieces
from tfdata.core.fields import FeatureType, Field, Types, as_fields
from tfdata.core.sample import NO_INFO, EntryInfo, Sample
from tfdata.core.samples import Samples

# A map entry in two pieces, so that a large value is never copied.
_Entry = tuple[bytes, bytes]
_Encode = Callable[[Any], _Entry]
_Layout = tuple[tuple[str, ...], list[tuple[str, _Encode | None]]]

_MAX_REMEMBERED = 4096
_LABEL_BYTES = 20
_NO_FEATURE = (b"", b"")
_PLAIN_KINDS: dict[FeatureType, tuple[type, ...]] = {
    FeatureType.BYTES: (bytes, str),
    FeatureType.TEXT: (str,),
    FeatureType.INT64: (int,),
    FeatureType.FLOAT32: (float,),
}


class NoKind(list[Any]):
    """The empty entry read from a feature that has no kind, which is written back as such."""


class ExampleEncoder:
    """Turns a `Sample` into a `TFExample`."""

    def __init__(self, types: Types | None = None, infer: bool = False) -> None:
        self.fields = as_fields(types)
        self._infer = infer
        # Labels repeat, and parsing one costs as much as all the rest of a small record.
        self._labels = {
            name: lru_cache(_MAX_REMEMBERED)(partial(_encode, name, field))
            for name, field in self.fields.items()
        }
        self._declared = {
            name: _encoder(name, field, self._labels[name]) for name, field in self.fields.items()
        }
        self._layouts: dict[tuple[str, ...], _Layout] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ExampleEncoder, (self.fields, self._infer)

    def __call__(self, sample: Sample) -> TFExample:
        if not isinstance(sample, Sample):
            raise UsageError(f"expected samples to convert, found {type(sample).__name__}")
        names, encoders = self._layouts.get(tuple(sample)) or self._new_layout(tuple(sample))
        info = sample.info
        pieces = [b""]
        try:
            for name, encode in encoders:
                value = sample[name]
                if encode is None and not info and type(value) is bytes:
                    pieces += wire.bytes_entry_opening(name, len(value)), value
                    continue
                entry = self._encode_undeclared(name, value, info) if encode is None else encode(value)
                if entry is _NO_FEATURE:
                    names = tuple(other for other in names if other != name)
                pieces += entry
        except Exception as error:
            raise as_error(error).at(field=name)  # noqa: B904
        pieces[0] = wire.features_opening(sum(map(len, pieces)))
        return example_of_pieces(pieces, sample.origin, names)

    def serialize_columns(self, samples: Samples, limit: int) -> tuple[list[bytes], tuple[str, ...]] | None:
        """The payloads and the feature names of samples without gaps, a column at a time.

        Gives `None` if their features differ, or if one holds `limit` bytes or more, best left in pieces.
        """
        entries, infos = samples.entries, samples.infos()
        if not entries:
            return None
        names, encoders = self._layouts.get(tuple(entries)) or self._new_layout(tuple(entries))
        distinct = dict(zip(map(id, infos), infos)).values()
        columns: list[Iterable[bytes]] = []
        for name, encode in encoders:
            column = samples.values(name)
            kinds = set(map(type, column))
            fields = [self.fields[name]] if encode else [info.get(name, NO_INFO).field for info in distinct]
            plain = _plain_kinds(fields[0]) if all(field is fields[0] for field in fields) else ()
            is_plain = len(kinds) == 1 and kinds.issubset(plain)
            if is_plain and kinds == {int}:
                columns.append(map(_int64_entry, repeat(name), column))
            elif is_plain and kinds == {float} and max(map(abs, column)) < 1e38:
                opening = b"".join(_encode(name, Field(FeatureType.FLOAT32), 0.0))[:-4]
                columns += repeat(opening), map(wire.pack_float, column)
            elif is_plain and kinds != {float}:
                column = column if kinds == {bytes} else list(map(str.encode, column))
                sizes = list(map(len, column))
                if max(sizes) >= limit:
                    return None
                columns += map(wire.bytes_entry_opening, repeat(name), sizes), column
            elif type(None) in kinds or (kinds == {bytes} and max(map(len, column)) >= limit):
                return None
            elif encode is None:
                columns += zip(*map(self._encode_undeclared, repeat(name), column, infos))
            elif kinds == {bytes} and max(map(len, column)) <= _LABEL_BYTES:
                columns += zip(*map(self._labels[name], column))
            else:
                columns += zip(*map(encode, column))
        bodies = list(map(b"".join, zip(*columns)))
        return list(map(add, map(wire.features_opening, map(len, bodies)), bodies)), names

    def _new_layout(self, names: tuple[str, ...]) -> _Layout:
        for name in names:
            if not isinstance(name, str):
                raise TFDataError(f"entry names must be text, not {shown(name)}")
        if len(self._layouts) >= _MAX_REMEMBERED:
            self._layouts.clear()
        ordered = tuple(sorted(names))
        layout = self._layouts[names] = ordered, [(name, self._declared.get(name)) for name in ordered]
        return layout

    def _encode_undeclared(self, name: str, value: Any, info: Mapping[str, EntryInfo]) -> _Entry:
        known = info.get(name)
        field = known.field if known else None
        if field is None and self._infer:
            field = inferred_field(value)
        if field is not None:
            return _encode(name, field, value)
        if type(value) is NoKind and not value:
            return wire.entry_opening(name, b""), b""
        return _bytes_entry(name, values.as_bytes(value))


def _plain_kinds(field: Field | None) -> tuple[type, ...]:
    """The Python types whose values this field stores as they are."""
    if field is None:
        return bytes, str
    is_bare = field.shape is None and field.dtype is None and field.encoding is None
    return _PLAIN_KINDS.get(field.type, ()) if is_bare else ()


@lru_cache(_MAX_REMEMBERED)
def _int64_entry(name: str, value: int) -> bytes:
    feature = wire.int64_feature([values.as_int64(value)])
    return wire.entry_opening(name, b"", len(feature)) + feature


def inferred_field(value: Any) -> Field | None:
    """The number type of a Python or NumPy number, or of a list or array of them."""
    if isinstance(value, np.ndarray):
        kinds, is_list = {value.dtype.kind}, value.ndim > 0
    else:
        is_list = isinstance(value, list | tuple)
        kinds = {_number_kind(item) for item in (value if is_list else [value])}
    if not kinds or not kinds <= set("biuf"):
        return None
    return Field(FeatureType(("float32" if "f" in kinds else "int64") + ("_list" if is_list else "")))


def _number_kind(value: Any) -> str:
    if isinstance(value, int | np.integer | np.bool_):
        return "i"
    return "f" if isinstance(value, float | np.floating) else "O"


def _encoder(name: str, field: Field, remembered: _Encode) -> _Encode:
    encode = partial(_encode, name, field)
    if field.type.kind == "bytes_list":
        return encode
    return lambda value: (
        remembered(value) if type(value) is bytes and len(value) <= _LABEL_BYTES else encode(value)
    )


def _encode(name: str, field: Field, value: Any) -> _Entry:
    if value is None and field.encoding != "json":
        return _NO_FEATURE
    if field.type is FeatureType.INT64 and type(value) is int and not field.shape and not field.dtype:
        feature = wire.int64_feature([values.as_int64(value)])
    elif (
        type(value) is float
        and abs(value) < 1e38
        and field.type is FeatureType.FLOAT32
        and not field.shape
        and not field.dtype
    ):
        feature = wire.float_feature(wire.pack_float(value))
    elif field.type.kind == "bytes_list" and not field.type.is_list:
        return _bytes_entry(name, _stored_bytes(value, field))
    elif field.type.kind == "bytes_list":
        items = value if isinstance(value, list | tuple | np.ndarray) else [value]
        feature = wire.bytes_feature([_stored_bytes(item, field) for item in items])
    elif field.type.kind == "int64_list":
        feature = wire.int64_feature(_declared_numbers(value, field).tolist())
    else:
        feature = wire.float_feature(_declared_numbers(value, field).astype("<f4", copy=False).tobytes())
    return wire.entry_opening(name, b"", len(feature)), feature


def _declared_numbers(value: Any, field: Field) -> Any:
    numbers = values.as_numbers(value, field)
    if field.encoding is None:
        values.cast_exactly(numbers, field.dtype)  # Reading would fail on values that the dtype cannot hold.
    return numbers.ravel()


def _stored_bytes(value: Any, field: Field) -> bytes:
    if field.type.is_text:
        return values.as_text(value).encode()
    if field.encoding is None or isinstance(value, values.BYTES_LIKE):
        return values.as_bytes(value)
    if field.encoding == "json":
        return values.to_json(value)
    array = values.shaped(values.cast_exactly(np.asarray(value), field.dtype), field)
    if field.encoding == "npy":
        return values.to_npy(array)
    if field.shape is None and array.ndim > 1:
        raise TFDataError(f'raw bytes would lose the shape {array.shape}; declare it, or use encoding="npy"')
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def _bytes_entry(name: str, data: bytes) -> _Entry:
    return wire.bytes_entry_opening(name, len(data)), data
