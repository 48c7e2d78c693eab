"""Samples as framed Examples, a column at a time. The bytes are those of `ExampleEncoder`."""

import sys
from collections.abc import Iterable
from itertools import chain, repeat
from operator import add, is_, is_not, itemgetter
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from tfdata.core import values, wire
from tfdata.core.columns import Column, Nullable, Ordinals, Ragged, bounds_of
from tfdata.core.fields import FeatureType, Field, Found
from tfdata.core.packed import Lists, Strings
from tfdata.core.sample import Info
from tfdata.core.samples import Samples, values_of
from tfdata.core.schema import Contents, Guess
from tfdata.core.sizes import MAX_RECORD_BYTES
from tfdata.formats.encoded import Framed
from tfdata.formats.tfrecord.column_parser import KINDS
from tfdata.formats.tfrecord.framing import header, masked_all
from tfdata.formats.tfrecord.writer import LARGE_RECORD
from tfdata.transform.encoding import ExampleEncoder, no_kind_entry

WORTH_COMPILING = 1_000_000
"""The cost in Python, in about microseconds, from which on it pays to load the kernel."""
_KERNEL = "tfdata.formats.tfrecord.serializer_kernel"
_STORED_AS_THEY_ARE = {(FeatureType.BYTES, bytes), (FeatureType.BYTES, str), (FeatureType.TEXT, str)}
_ALIKE = (bytes, str, int, float)
"""The Python types whose values are all stored with one type, where none is declared."""


class Declined(Exception):
    """These samples are to be encoded one by one, which also finds out whose any error is."""


class _Feature(NamedTuple):
    name: str
    field: Field | None
    guess: Guess | None
    held: Column
    """The values of the records that have one."""
    present: NDArray[np.bool_] | None
    keeps_name: bool


class _Packed(NamedTuple):
    """A feature's values as the kernel takes them."""

    values: NDArray[Any] | Strings
    rows: Ordinals


class ColumnSerializer:
    """A small job does without the kernel, and joins the map entries of each record in Python."""

    def __init__(self, encoder: ExampleEncoder) -> None:
        self._encoder = encoder
        self._cost = 0

    def __call__(self, samples: Samples) -> Framed:
        """Raises `Declined`, or whatever encoding one of the samples would. They have no gaps."""
        infos = samples.distinct_infos()
        features = [self._feature(name, samples.entries[name], infos) for name in sorted(samples.entries)]
        if not features:
            raise Declined
        self._cost += sum(map(_cost_in_python, features))
        if self._cost >= WORTH_COMPILING or (_KERNEL in sys.modules and sys.maxsize > WORTH_COMPILING):
            data, bounds = self._compiled(features, infos[0], len(samples))
        else:
            data, bounds = self._joined(features, infos[0])
        if bounds[-1] > MAX_RECORD_BYTES:
            raise Declined
        fields = {each.name: each.field for each in features}
        present = [each for each in features if len(each.held) or each.keeps_name]
        contents = Contents(
            tuple(each.name for each in present),
            {name: field for name in samples.entries if (field := fields[name]) is not None},
            guesses={each.name: each.guess for each in features if each.guess is not None},
        )
        absent = {
            each.name: ~each.present for each in present if each.present is not None and not each.keeps_name
        }
        return Framed(data, bounds, contents, absent, samples.origins)

    def _feature(self, name: str, column: Column, infos: list[Info]) -> _Feature:
        field, guess, omits = self._encoder.field_of(name, infos[0]), None, False
        if any(self._encoder.field_of(name, info) is not field for info in infos) or (field and field.steps):
            raise Declined
        if type(column) is list:
            kinds = set(map(type, column))
            if type(None) in kinds and not (field and field.encoding):
                present = np.fromiter(map(is_not, column, repeat(None)), bool, len(column))
                column = Nullable.of([value for value in column if value is not None], present)
        held, mask = column, None
        if type(column) is Nullable:
            held, mask, omits = column.held, column.present, column.omits
            if field and field.encoding and not omits:
                raise Declined
        if type(held) is list and held and type(held[0]) is bytes and max(map(len, held)) >= LARGE_RECORD:
            raise Declined  # Large values are best left in pieces, and never copied.
        if field is None and len(held):
            held = held if type(held) is Strings else values_of(held, None)
            if type(held) is list and not _are_stored_alike(held):
                raise Declined
            _, field, guess = self._encoder.stored(name, held[0], {})
        keeps_name = isinstance(field, Found) and field.keeps_name and not omits
        return _Feature(name, field, guess, held, mask, keeps_name)

    def _entries(self, feature: _Feature, info: Info) -> list[Iterable[bytes]]:
        """The pieces of each present record's map entry, as columns."""
        name, field = feature.name, feature.field
        column = values_of(feature.held, info[name].field if name in info else None)
        kinds = set(map(type, column))
        bare = (
            field.type
            if field is not None and (_is_bare(field) or field.is_wide) and not field.shape
            else None
        )
        if (bare, *kinds) in _STORED_AS_THEY_ARE:
            column = column if kinds == {bytes} else list(map(str.encode, column))
            return [map(wire.bytes_entry_opening, repeat(name), map(len, column)), column]
        if bare is FeatureType.FLOAT32 and kinds == {float} and field is not None:
            packed = self._packed(name, field, np.array(column))
            assert packed is not None and isinstance(packed.values, np.ndarray)
            opening = b"".join(self._encoder.stored(name, 0.0, info)[0])[:-4]
            return [repeat(opening, len(column)), packed.values.astype("<f4").view("V4").tolist()]
        if kinds == {int} or kinds == {bytes}:  # Labels repeat.
            stored = {value: self._encoder.stored(name, value, info) for value in set(column)}
            results = list(map(stored.__getitem__, column))
        else:
            results = list(map(self._encoder.stored, repeat(name), column, repeat(info)))
        entries = list(map(itemgetter(0), results))
        # A value such as NaT may have turned out to be a null, or to need another type.
        if not all(map(itemgetter(0), entries)) or not all(
            map(is_, map(itemgetter(1), results), repeat(field))
        ):
            raise Declined
        return [map(itemgetter(0), entries), map(itemgetter(1), entries)]

    def _joined(self, features: list[_Feature], info: Info) -> tuple[NDArray[np.uint8], Ordinals]:
        columns: list[Iterable[bytes]] = []
        for feature in features:
            pieces = self._entries(feature, info)
            if feature.present is not None:
                blank = no_kind_entry(feature.name)[0] * feature.keeps_name
                upcoming = map(b"".join, zip(*pieces)).__next__
                pieces = [[upcoming() if is_present else blank for is_present in feature.present.tolist()]]
            columns += pieces
        bodies = list(map(b"".join, zip(*columns)))
        payloads = list(map(add, map(wire.features_opening, map(len, bodies)), bodies))
        footers = masked_all(np.array(list(map(crc32c, payloads)), np.uint32))
        framed = Strings.of(list(map(b"".join, zip(map(header, map(len, payloads)), payloads, footers))))
        return framed.data, framed.bounds

    def _compiled(
        self, features: list[_Feature], info: Info, count: int
    ) -> tuple[NDArray[np.uint8], Ordinals]:
        from tfdata.formats.tfrecord import serializer_kernel as kernel

        table, alive = [], []
        for feature in features:
            name, field, present = feature.name, feature.field, feature.present
            packed = (
                None if field is None or not len(feature.held) else self._packed(name, field, feature.held)
            )
            kind = kernel.ENTRIES if packed is None or field is None else KINDS[field.type.kind]
            if packed is None:
                entries = Strings.of(list(map(b"".join, zip(*self._entries(feature, info)))))
                packed = _Packed(entries, np.arange(len(entries) + 1))
                if feature.keeps_name and len(entries):
                    raise Declined
                kind = kind if len(entries) else KINDS["bytes_list"]
            held, rows = packed
            data, strings = (held.data, held.bounds) if isinstance(held, Strings) else (held, None)
            rows = rows if present is None else rows[bounds_of(present)]
            if len(rows) != count + 1:
                raise Declined
            key = np.frombuffer(wire.delimited(wire.FIELD_1, name.encode()), np.uint8)
            arrays = [
                each if each is None else np.ascontiguousarray(each)
                for each in (data, rows, strings, present)
            ]
            alive += [*arrays, key]
            addresses = [0 if each is None else each.ctypes.data for each in arrays]
            table.append([kind, *addresses, feature.keeps_name, key.ctypes.data, len(key)])
        return kernel.serialize_block(np.array(table, np.int64), count)

    def _packed(self, name: str, field: Field, column: Column) -> _Packed | None:
        """`None` unless the values plainly suit their type."""
        if field.encoding is not None:
            return None
        if field.type.kind == "bytes_list":
            return _packed_strings(field, column) if _is_bare(field) else None
        column = _as_arrays(column, field) if type(column) is list else column
        if type(column) is Ragged and not field.is_scalar:
            numbers, lengths = column.held, column.lengths
        elif type(column) is np.ndarray and (column.ndim == 1) == field.is_scalar:
            numbers = column if column.ndim == 1 else column.reshape(-1, *column.shape[2:])
            lengths = np.full(len(column), len(numbers) // len(column))
        else:
            return None
        if field.shape and (numbers.shape[1:] != field.shape[1:] or not _all_are(lengths, field.shape[0])):
            return None
        if numbers.dtype.kind not in ("biu" if field.type.kind == "int64_list" else "biuf"):
            return None
        if field.type.kind == "int64_list":
            stored: NDArray[Any] = values.cast_exactly(numbers, np.dtype(np.int64))
        else:
            stored = values.as_float32_array(numbers)
        if field.dtype is not None and field.dtype != numbers.dtype and not field.is_wide:
            values.cast_exactly(stored, field.dtype)
        if type(field) is Found and field.type.kind == "float_list":
            self._encoder.roundings.check(name, numbers)
        return _Packed(stored, bounds_of(lengths) * numbers[:1].size)


def _is_bare(field: Field) -> bool:
    return field.shape is None and field.dtype is None and field.encoding is None


def _all_are(lengths: Ordinals, wanted: int | None) -> bool:
    return wanted is None or bool((lengths == wanted).all())


def _are_stored_alike(column: list[Any]) -> bool:
    kinds = set(map(type, column))
    if kinds == {float}:
        return not np.isnan(column).any()
    if kinds == {list}:  # An empty one has no kind of its own.
        return all(column) and set(map(type, chain.from_iterable(column))) in ({int}, {float}, {str})
    if kinds == {np.ndarray}:
        return len({(array.shape, array.dtype) for array in column}) == 1 and column[0].ndim > 0
    if kinds == {str}:
        "".join(column).encode()  # A file name that is not UTF-8 is stored as bytes.
    return len(kinds) == 1 and kinds.issubset(_ALIKE)


def _as_arrays(column: list[Any], field: Field) -> Column:
    """Python's numbers, lists of them and arrays as one array. Anything else stays as it is."""
    kinds = set(map(type, column))
    if (arrays := Ragged.of(column)) is not None:
        return arrays
    if kinds == {list} and type(flat := _as_arrays(list(chain.from_iterable(column)), field)) is np.ndarray:
        return Ragged(flat, bounds_of(np.fromiter(map(len, column), np.int64)))
    if len(kinds) == 1 and issubclass(kind := kinds.pop(), int | float | np.number | np.bool_):
        return np.array(column, np.int64 if kind is int else None)
    return column


def _packed_strings(field: Field, column: Column) -> _Packed | None:
    rows = np.arange(len(column) + 1)
    if field.type.is_list and type(column) is Lists:
        column, rows = column.held, column.bounds - column.bounds[0]
    elif field.type.is_list and set(map(type, column)) == {list}:
        column, rows = list(chain.from_iterable(column)), bounds_of(np.fromiter(map(len, column), np.int64))
    if type(column) is list and (kinds := set(map(type, column))) in ({bytes}, {str}, set()):
        column = Strings.of(list(map(str.encode, column)), True) if kinds == {str} else Strings.of(column)
    if type(column) is not Strings or (field.type.is_text and not column.is_text and not column.are_utf8()):
        return None
    return _Packed(column, rows)


def _cost_in_python(feature: _Feature) -> int:
    """One value takes about a microsecond, and a list ten, with half of one for each number."""
    held, field = feature.held, feature.field
    if field is None or field.is_scalar:
        return len(held)
    numbers = held.held.size if type(held) is Ragged else getattr(held, "size", 0)
    return 10 * len(held) + numbers // 2
