"""Framed Examples as columns, by the compiled kernel."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfdata.core import values
from tfdata.core.borrowed import Borrowed
from tfdata.core.columns import Column, Nullable, Ordinals, Ragged, bounds_of
from tfdata.core.errors import TFDataError
from tfdata.core.fields import Field
from tfdata.core.packed import Lists, Strings
from tfdata.formats.tfrecord.spans import Buffer, Scattered, together

KINDS = {"bytes_list": 1, "float_list": 2, "int64_list": 3}


def why_unparsable(fields: Mapping[str, Field] | None) -> str | None:
    """Why these types have to be parsed record by record, if they have."""
    if not fields:
        return "it has no types"
    for name, field in fields.items():
        if field.encoding is not None:
            return f"{name!r} has an encoding"
        if field.steps:
            return f"{name!r} is a feature list"
        is_bytes = field.type.kind == "bytes_list"
        if (
            field.ragged_axis not in (None, 0)
            or not field.fixed_size
            or (is_bytes and field.shape is not None)
        ):
            return f"{name!r} has the shape {field.shape}"
    return None


class Parsed(NamedTuple):
    columns: dict[str, Column]
    rejected: NDArray[np.bool_]
    """The records that the kernel was not sure of. Their values are dummies."""
    present: NDArray[np.bool_]
    """For each record, which of the probed keys it has."""


def key_table(wanted: Sequence[str | None]) -> tuple[NDArray[np.uint8], Ordinals, Ordinals]:
    """The bytes of the keys, the kernel's table with a row for each, and the buckets that lead to those."""
    from tfdata.formats.tfrecord import column_kernel as kernel

    keys = Strings.of([(key or "").encode(errors="surrogatepass") for key in wanted])
    table = np.zeros((len(wanted), kernel.DEFAULT_STOP + 1), np.int64)
    table[:, kernel.KEY_START], table[:, kernel.KEY_STOP] = keys.bounds[:-1], keys.bounds[1:]
    firsts: dict[str | None, int] = {}
    for number, key in enumerate(wanted):
        table[number, kernel.TWIN], firsts[key] = firsts.get(key, -1), number
    firsts.pop(None, None)
    rows = np.array(list(firsts.values()), np.int64)
    return keys.data, table, kernel.hash_table(keys.data, table, rows, 4 << len(rows).bit_length())


class ColumnParser:
    """Reads each of `fields` from the feature that `keys` names for it; with no key, it counts as absent.

    `defaults` are serialized Features. `probes` are keys of which only the presence is wanted.
    """

    def __init__(
        self,
        fields: Mapping[str, Field],
        keys: Mapping[str, str],
        defaults: Mapping[str, bytes],
        probes: Sequence[str] = (),
    ) -> None:
        from tfdata.formats.tfrecord import column_kernel as kernel

        self._fields = fields
        self._defaults = b"".join(defaults.values())
        self._keys, table, self._buckets = key_table([*map(keys.get, fields), *probes])
        self._table = table
        places = dict(zip(defaults, pairwise(accumulate(map(len, defaults.values()), initial=0))))
        for row, (name, field) in zip(table, fields.items()):
            is_ragged, is_optional = field.ragged_axis == 0, field.default is None
            row[: kernel.KEY_START] = KINDS[field.type.kind], field.fixed_size, is_ragged, is_optional
            row[kernel.DEFAULT_START :] = places.get(name, (0, 0))

    def __call__(
        self, records: Column, checksums: bool, borrows: bool = False, packs: bool = False
    ) -> Parsed:
        """For a TFRecord's items. Raises if a value does not convert.

        With `borrows`, single byte strings come as `Borrowed`. With `packs`, bytes and text come as
        `Strings`.
        """
        from tfdata.formats.tfrecord.column_kernel import DEFAULT_START, parse_block
        from tfdata.formats.tfrecord.fetching_kernel import HAS_LINUX_CALLS, map_pages

        table = self._table
        if borrows and type(records) is Scattered and not self._defaults:
            buffer, starts, stops = records.in_place()
        else:
            spans = together(records)
            buffer, bounds = spans.buffer, spans.bounds
            if self._defaults:
                buffer = b"".join([memoryview(buffer)[bounds[0] : bounds[-1]], self._defaults])
                bounds, table = bounds - bounds[0], table.copy()
                table[table[:, -1] > 0, DEFAULT_START:] += bounds[-1]
            starts, stops = bounds[:-1], bounds[1:]
        data = np.frombuffer(buffer, np.uint8)
        if borrows and HAS_LINUX_CALLS:
            map_pages(data.ctypes.data, starts, stops)
        rejected, present, value_bounds, words, float_bytes = parse_block(
            data, starts, stops, checksums, self._keys, table, self._buckets, len(self._fields)
        )
        stores = {"int64_list": words, "bytes_list": words, "float_list": float_bytes.view("<f4")}
        columns: dict[str, Column] = {}
        ends = zip(value_bounds[0].tolist(), value_bounds[-1].tolist())
        for (name, field), edges, (first, last), has in zip(
            self._fields.items(), value_bounds.T, ends, present.T
        ):
            held = stores[field.type.kind][first:last]
            if field.default is None:
                edges = np.append(edges[0], edges[1:][has])
            if field.type.kind != "bytes_list":
                column = _numbers(held, edges, field)
            elif packs:
                column = _packed_strings(data, held, edges, field)
            elif borrows and not field.type.is_text and not field.type.is_list:
                column = Borrowed(held[::2] + data.ctypes.data, held[1::2] - held[::2], buffer)
            else:
                column = _strings(buffer, held, edges, field)
            columns[name] = Nullable.of(column, has) if field.default is None else column
        return Parsed(columns, rejected, present[:, len(self._fields) :])


def _packed_strings(data: NDArray[np.uint8], spans: Ordinals, edges: Ordinals, field: Field) -> Column:
    from tfdata.formats.tfrecord.framing_kernel import copy_together

    bounds = bounds_of(spans[1::2] - spans[::2])
    packed = np.frombuffer(copy_together(spans[::2] + data.ctypes.data, bounds), np.uint8)
    strings = Strings(packed, bounds, field.type.is_text)
    if strings.is_text and not strings.are_utf8():
        raise TFDataError("this is not UTF-8")
    return Lists(strings, (edges - edges[0]) // 2) if field.type.is_list else strings


def _numbers(held: NDArray[Any], edges: Ordinals, field: Field) -> Column:
    if field.dtype is not None:
        held = values.cast_exactly(held, field.dtype)
    if field.ragged_axis is None:
        return held.reshape(len(edges) - 1, *field.shape) if field.shape else held
    return Ragged(held.reshape(-1, *(field.shape or ())[1:]), (edges - edges[0]) // field.fixed_size)


def _strings(buffer: Buffer, spans: Ordinals, edges: Ordinals, field: Field) -> list[Any]:
    starts, stops = spans[::2], spans[1::2]
    strings: list[Any] | None = _of_one_length(buffer, starts, stops)
    if strings is None:
        strings = [buffer[start:stop] for start, stop in zip(starts.tolist(), stops.tolist())]
        if type(buffer) is memoryview:
            strings = list(map(memoryview.tobytes, strings))
    if field.type.is_text:
        strings = list(map(bytes.decode, strings))
    if not field.type.is_list:
        return strings
    return [strings[first:last] for first, last in pairwise(((edges - edges[0]) // 2).tolist())]


_MANY, _SHORT = 64, 256


def _of_one_length(buffer: Buffer, starts: Ordinals, stops: Ordinals) -> list[bytes] | None:
    """Keys and hashes often have one length, and NumPy then makes their objects in half the time."""
    length = int(stops[0] - starts[0]) if len(starts) >= _MANY else 0
    if not 0 < length <= _SHORT or ((stops - starts) != length).any():
        return None
    everywhere = np.ndarray((len(buffer) - length + 1,), f"V{length}", buffer, strides=(1,))
    strings: list[bytes] = everywhere[starts].tolist()
    return strings
