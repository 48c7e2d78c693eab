"""Loading and `to_samples(types)` for a whole block at once, with no copy of an entry that is only decoded.

A GPU takes more records each second than one GIL can checksum and parse one at a time.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tfdata.core.fields import Field
from tfdata.core.origin import Origin
from tfdata.core.sample import make_sample
from tfdata.formats.source import Block, Loader, Ordinals
from tfdata.stream.column_parser import can_parse_columns, feature_table
from tfdata.transform.decoding import ExampleDecoder
from tfdata.transform.steps import apply_to_each


def can_parse_samples(fields: Mapping[str, Field]) -> bool:
    return can_parse_columns(fields) and all(f.shape is None and f.dtype is None for f in fields.values())


class SampleParser:
    """The entry `lent` is a view of its record, for a decoder to replace."""

    name = "to_samples (block parser)"

    def __init__(self, fields: Mapping[str, Field], checksums: bool, lent: str | None) -> None:
        self._fields = fields
        self._checksums = checksums
        self._lent = lent
        self._decode = ExampleDecoder(fields)
        self._keys, self._table = feature_table(fields)

    def __call__(self, block: Block, loader: Loader) -> list[Any]:
        """The same outcomes as from `loader` and `to_samples`, which decide on any rejected record."""
        assert block.items is not None
        items, files, records = list(block.items), block.files.tolist(), block.records.tolist()
        slots = [slot for slot, item in enumerate(items) if type(item) is memoryview]
        columns, rejected = self._parse([items[slot] for slot in slots])
        while rejected:
            slots = np.delete(slots, rejected).tolist()
            columns, rejected = self._parse([items[slot] for slot in slots])
        outcomes: list[Any] = [None] * len(items)
        names, info, new = list(self._fields), self._decode.info, tuple.__new__
        for slot, row in zip(slots, zip(*columns)):
            origin = new(Origin, (files[slot], records[slot], 0, loader.names[files[slot]]))
            outcomes[slot] = make_sample(zip(names, row), origin, info)
        for slot in sorted(set(range(len(items))).difference(slots)):
            (outcomes[slot],) = apply_to_each(self._decode, loader(block[slot : slot + 1]), "to_samples")
        return outcomes

    def _parse(self, records: Sequence[memoryview]) -> tuple[list[list[Any]], list[int]]:
        """The values of each entry, or else the rows that stand in their way."""
        from tfdata.stream.column_kernel import parse_block

        if not records:
            return [], []
        # The kernel takes one array and reads only within the records, so that array may span them all.
        views = [np.frombuffer(record, np.uint8) for record in records]
        addresses = np.array([view.ctypes.data for view in views], np.int64)
        starts = addresses - addresses.min()
        ends = starts + list(map(len, records))
        data = np.lib.stride_tricks.as_strided(views[starts.argmin()], (ends.max(),), (1,), writeable=False)
        rejected, bounds, words, floats = parse_block(
            data, starts, ends, self._checksums, self._keys, self._table
        )
        if rejected.any():
            return [], np.flatnonzero(rejected).tolist()
        columns: list[list[Any]] = []
        for (name, field), edges in zip(self._fields.items(), bounds):
            held = (floats.view("<f4") if field.type.kind == "float_list" else words)[edges[0] : edges[-1]]
            edges = edges - edges[0]
            if field.type.kind != "bytes_list":
                is_list = field.type.is_list
                columns.append([held[a:b].copy() for a, b in pairwise(edges)] if is_list else held.tolist())
                continue
            try:
                columns.append(self._strings(name, records, starts, held, edges // 2))
            except UnicodeDecodeError:
                return [], list(range(len(records)))
        return columns, []

    def _strings(
        self, name: str, records: Sequence[memoryview], starts: Ordinals, spans: Ordinals, edges: Ordinals
    ) -> list[Any]:
        field_type = self._fields[name].type
        rows = np.repeat(np.arange(len(records)), np.diff(edges))
        firsts, lasts = (spans.reshape(-1, 2).T - starts[rows]).tolist()
        strings: list[Any] = [
            records[row][first:last] for row, first, last in zip(rows.tolist(), firsts, lasts)
        ]
        if field_type.is_text:
            strings = [str(string, "utf-8") for string in strings]
        elif name != self._lent or field_type.is_list:
            strings = list(map(bytes, strings))
        return [strings[a:b] for a, b in pairwise(edges.tolist())] if field_type.is_list else strings
