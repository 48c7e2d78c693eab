"""Sizes, writes, frames and checksums Examples from columns, in one compiled call.

The columns come as addresses, so that one compiled function serves any number of them. Nothing checks bounds:
the caller vouches for the columns, and the second pass writes exactly what the first has measured.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tfdata.core.columns import Ordinals
from tfdata.core.jit import compiled, subroutine
from tfdata.formats.tfrecord.column_kernel import BYTES, FLOATS, INTS
from tfdata.formats.tfrecord.framing import HEADER_BYTES, OVERHEAD
from tfdata.formats.tfrecord.framing_kernel import Bytes, checksum_of, copy_bytes

ENTRIES = 4
"""The kind of a column whose strings are finished map entries."""
# The columns of the table that describes the features. Record i has the values from ROWS[i] up to
# ROWS[i + 1], and string j is the bytes of VALUES from STRINGS[j] up to STRINGS[j + 1]. KEY is the name as
# a field of a map entry. PRESENT is 0, or a byte for each record; with KEEPS_NAME, a null has no kind.
KIND, VALUES, ROWS, STRINGS, PRESENT, KEEPS_NAME, KEY, KEY_BYTES = range(8)

_ABSENT, _NO_KIND = -1, -2
_FIELD_1, _FIELD_2 = 0x0A, 0x12


def _load(bits: int) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def load(typing_context: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first = builder.inttoptr(arguments[0], ir.IntType(bits).as_pointer())
            return builder.zext(builder.load(builder.gep(first, [arguments[1]]), align=1), ir.IntType(64))

        return types.int64(types.int64, types.int64), generate

    return load


_word, _byte = _load(64), _load(8)


@intrinsic  # type: ignore[untyped-decorator]
def _leading_zeros(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.int64), generate


@subroutine
def _varint_size(value: int) -> int:
    # The bits that it needs, divided by seven and rounded up.
    return int((640 - 9 * _leading_zeros(value | 1)) >> 6)


@subroutine
def _field_size(body: int) -> int:
    return 1 + _varint_size(body) + body


@subroutine
def _put_varint(out: Bytes, at: int, value: int) -> int:
    rest = np.uint64(value)
    while rest >= np.uint64(0x80):
        out[np.uint64(at)] = rest | np.uint64(0x80)
        rest >>= np.uint64(7)
        at += 1
    out[np.uint64(at)] = rest
    return at + 1


@subroutine
def _open_field(out: Bytes, at: int, tag: int, body: int) -> int:
    out[np.uint64(at)] = tag
    return _put_varint(out, at + 1, body)


@subroutine
def _put_little_endian(out: Bytes, at: int, value: int, size: int) -> None:
    for step in range(size):
        out[np.uint64(at + step)] = value >> 8 * step & 0xFF


@subroutine
def _measure(table: Ordinals, feature: int, record: int) -> int:
    """The bytes that one record's values take in their list, without the opening of a packed run."""
    kind, present = table[feature, KIND], table[feature, PRESENT]
    if present and not _byte(present, record):
        return _NO_KIND if table[feature, KEEPS_NAME] else _ABSENT
    first, stop = _word(table[feature, ROWS], record), _word(table[feature, ROWS], record + 1)
    values, strings, size = table[feature, VALUES], table[feature, STRINGS], 0
    if kind == FLOATS:
        size = 4 * (stop - first)
    elif kind == INTS:
        for index in range(first, stop):
            size += _varint_size(_word(values, index))
    elif kind == BYTES:
        for index in range(first, stop):
            size += _field_size(_word(strings, index + 1) - _word(strings, index))
    else:
        size = _word(strings, stop) - _word(strings, first)
    return size


@subroutine
def _list_size(kind: int, size: int) -> int:
    return size if kind == BYTES or size == 0 else _field_size(size)


@subroutine
def _feature_size(kind: int, size: int) -> int:
    return 0 if size == _NO_KIND else _field_size(_list_size(kind, size))


@subroutine
def _put_entry(out: Bytes, base: int, at: int, table: Ordinals, feature: int, record: int, size: int) -> int:
    kind, values, strings = table[feature, KIND], table[feature, VALUES], table[feature, STRINGS]
    first, stop = _word(table[feature, ROWS], record), _word(table[feature, ROWS], record + 1)
    if kind == ENTRIES:
        copy_bytes(base + at, values + _word(strings, first), size)
        return at + size
    key, key_bytes, feature_bytes = table[feature, KEY], table[feature, KEY_BYTES], _feature_size(kind, size)
    at = _open_field(out, at, _FIELD_1, key_bytes + _field_size(feature_bytes))
    copy_bytes(base + at, key, key_bytes)
    at = _open_field(out, at + key_bytes, _FIELD_2, feature_bytes)
    if size == _NO_KIND:
        return at
    at = _open_field(out, at, kind << 3 | 2, _list_size(kind, size))
    if kind == BYTES:
        for index in range(first, stop):
            start = _word(strings, index)
            length = _word(strings, index + 1) - start
            at = _open_field(out, at, _FIELD_1, length)
            copy_bytes(base + at, values + start, length)
            at += length
    elif size:
        at = _open_field(out, at, _FIELD_1, size)
        if kind == FLOATS:
            copy_bytes(base + at, values + 4 * first, size)
            return at + size
        for index in range(first, stop):
            at = _put_varint(out, at, _word(values, index))
    return at


@compiled(stands_alone=True)
def serialize_block(table: Ordinals, records: int) -> tuple[Bytes, Ordinals]:
    """The framed records, and their bounds. The rows of `table` are in the order of their names."""
    sizes = np.empty((records, len(table)), np.int64)
    totals = np.empty(records, np.int64)
    bounds = np.empty(records + 1, np.int64)
    bounds[0] = 0
    for record in range(records):
        total = 0
        for feature in range(len(table)):
            kind = table[feature, KIND]
            size = sizes[record, feature] = _measure(table, feature, record)
            if size != _ABSENT and kind == ENTRIES:
                total += size
            elif size != _ABSENT:
                total += _field_size(table[feature, KEY_BYTES] + _field_size(_feature_size(kind, size)))
        totals[record] = total
        bounds[record + 1] = bounds[record] + _field_size(total) + OVERHEAD
    out = np.empty(bounds[records], np.uint8)
    base: Any = np.int64(out.ctypes.data)
    for record in range(records):
        start = bounds[record]
        _put_little_endian(out, start, _field_size(totals[record]), 8)
        _put_little_endian(out, start + 8, checksum_of(out, start, start + 8), 4)
        at = _open_field(out, start + HEADER_BYTES, _FIELD_1, totals[record])
        for feature in range(len(table)):
            if sizes[record, feature] != _ABSENT:
                at = _put_entry(out, base, at, table, feature, record, sizes[record, feature])
        _put_little_endian(out, at, checksum_of(out, start + HEADER_BYTES, at), 4)
    return out, bounds
