"""`to_samples(types)` for a whole block at once, when `batch` follows it."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfdata.core import values
from tfdata.core.errors import TFDataError
from tfdata.core.fields import Field
from tfdata.core.sample import Sample
from tfdata.formats.source import Block, Loader, Ordinals
from tfdata.formats.tfrecord.framing import Spans
from tfdata.formats.tfrecord.writer import TFRecordFormat
from tfdata.stream.columns import Columns, Ragged
from tfdata.transform.decoding import ExampleDecoder
from tfdata.transform.encoding import ExampleEncoder
from tfdata.transform.steps import failure

_KINDS = {"bytes_list": 1, "float_list": 2, "int64_list": 3}


def can_parse_columns(fields: Mapping[str, Field]) -> bool:
    return bool(fields) and all(
        field.encoding is None
        and field.default is not None
        and field.ragged_axis in (None, 0)
        and field.fixed_size > 0
        and (field.type.kind != "bytes_list" or field.shape is None)
        for field in fields.values()
    )


def _feature_table(fields: Mapping[str, Field]) -> tuple[Any, Ordinals]:
    """The `keys` and the `table` of `parse_block`, with no defaults."""
    keys, table = b"", []
    for name, field in fields.items():
        first, keys = len(keys), keys + name.encode()
        table.append(
            [_KINDS[field.type.kind], field.fixed_size, field.ragged_axis == 0, first, len(keys), 0, 0]
        )
    return np.frombuffer(keys, np.uint8), np.array(table, np.int64)


class ColumnParser:
    name = "to_samples + batch (column parser)"

    def __init__(self, fields: Mapping[str, Field], checksums: bool, lent: str | None = None) -> None:
        """Where the records lie in a memoryview, the entry `lent` is a view of them and no copy."""
        self._lent = lent
        self._fields = fields
        self._checksums = checksums
        self._decode, self._encode = ExampleDecoder(fields), ExampleEncoder(fields)
        defaults = self._encode(Sample(self._decode.defaults))
        self._keys, self._table = _feature_table(fields)
        self._defaults = b""
        for name, row in zip(fields, self._table):
            if name in defaults and (default := defaults.get_feature(name).SerializeToString()):
                row[-2:] = len(self._defaults), len(self._defaults) + len(default)
                self._defaults += default

    def __call__(self, block: Block, loader: Loader) -> Columns:
        assert block.items is not None
        columns, rejected = self._parse(block.items)
        if columns is not None:
            return Columns(columns, range(len(block)))
        # Protobuf decides on each rejected record. A good one comes back in an encoding that is accepted.
        # The second round is for values that parse but do not convert, such as text that is not UTF-8.
        outcomes = dict(enumerate(block.items))
        errors: list[tuple[int, TFDataError]] = []
        for _ in range(2):
            slots = list(outcomes)
            for slot in (slots[row] for row in rejected):
                outcomes[slot] = self._rewritten(loader(block[slot : slot + 1])[0])
                if isinstance(outcomes[slot], TFDataError):
                    errors.append((slot, outcomes.pop(slot)))
            columns, rejected = self._parse(list(outcomes.values()))
            if columns is not None:
                return Columns(columns, list(outcomes), sorted(errors))
        raise AssertionError("the column parser rejects a record that it wrote itself")

    def _rewritten(self, example: Any) -> Any:
        if isinstance(example, TFDataError):
            return example
        try:
            data = TFRecordFormat().encode(self._encode(self._decode(example)))[0]
        except Exception as error:
            return failure(error, example, "to_samples")
        return data if isinstance(data, bytes) else b"".join(data)

    def _parse(self, items: Sequence[Any]) -> tuple[dict[str, Any] | None, Sequence[int]]:
        """The columns, or else the rows that stand in their way."""
        from tfdata.formats.tfrecord.column_kernel import DEFAULT_START, parse_block

        buffer, bounds = _contiguous(items)
        table = self._table
        if self._defaults:
            buffer, bounds = b"".join([buffer[bounds[0] : bounds[-1]], self._defaults]), bounds - bounds[0]
            table = table.copy()
            table[table[:, -1] > 0, DEFAULT_START:] += bounds[-1]
        data = np.frombuffer(buffer, np.uint8)
        rejected, value_bounds, words, float_bytes = parse_block(
            data, bounds, self._checksums, self._keys, table
        )
        if rejected.any():
            return None, np.flatnonzero(rejected).tolist()
        stores = {"int64_list": words, "bytes_list": words, "float_list": float_bytes.view("<f4")}
        columns = {}
        for (name, field), edges in zip(self._fields.items(), value_bounds):
            held, edges = stores[field.type.kind][edges[0] : edges[-1]], edges - edges[0]
            try:
                is_bytes = field.type.kind == "bytes_list"
                columns[name] = (
                    _strings(buffer, held, edges, field, name == self._lent)
                    if is_bytes
                    else _numbers(held, edges, field)
                )
            except (TFDataError, UnicodeDecodeError):
                return None, range(len(items))
        return columns, ()


def _contiguous(items: Sequence[Any]) -> tuple[bytes, Ordinals]:
    if isinstance(items, Spans):
        return items.buffer, items.bounds
    try:
        buffer = b"".join(items)
    except TypeError:
        # An error among them becomes an empty record, which is rejected.
        return _contiguous([b"" if isinstance(item, TFDataError) else item for item in items])
    return buffer, np.cumsum([0, *map(len, items)])


def _numbers(held: Any, edges: Ordinals, field: Field) -> Any:
    held = values.cast_exactly(held, field.dtype)
    if field.ragged_axis is None:
        return held.reshape(len(edges) - 1, *(field.shape or ()))
    return Ragged(held.reshape(-1, *(field.shape or ())[1:]), edges // field.fixed_size)


def _strings(buffer: Any, spans: Ordinals, edges: Ordinals, field: Field, lends: bool) -> list[Any]:
    strings: list[Any] = [buffer[start:end] for start, end in zip(spans[::2].tolist(), spans[1::2].tolist())]
    if type(buffer) is memoryview and (field.type.is_text or not lends):
        strings = list(map(bytes, strings))
    if field.type.is_text:
        strings = list(map(bytes.decode, strings))
    if not field.type.is_list:
        return strings
    rows = (edges // 2).tolist()
    return [strings[first:last] for first, last in itertools.pairwise(rows)]
