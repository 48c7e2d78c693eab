"""`to_samples(types)` by the column parser, for plans that go on record by record."""

import time
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from tfdata.core.fields import Field
from tfdata.core.origin import Origin
from tfdata.core.sample import Sample
from tfdata.core.stats import Stats
from tfdata.formats.source import Block, Loader
from tfdata.formats.tfrecord.column_parser import ColumnParser
from tfdata.stream.columns import Ragged
from tfdata.transform.decoding import ExampleDecoder
from tfdata.transform.steps import ChunkContext, RecordStep


class BlockSamplesStep(RecordStep):
    def __init__(self, fields: Mapping[str, Field], checksums: bool, lent: str | None = None) -> None:
        decoder = ExampleDecoder(fields)
        super().__init__("to_samples (column parser)", decoder, is_light=True)
        self._fields = fields
        self._info = decoder.info
        self._parse = ColumnParser(fields, checksums, lent)
        self.shortcut = self._from_block

    def _from_block(self, block: Block, loader: Loader, context: ChunkContext, stats: Stats) -> list[Any]:
        started = time.perf_counter()
        parsed = self._parse(block, loader)
        outcomes: list[Any] = [Sample() for _ in parsed.slots]
        for name, field in self._fields.items():
            for sample, value in zip(outcomes, _entries(parsed.columns[name], field)):
                sample[name] = value
        files, records, names, new = block.files.tolist(), block.records.tolist(), loader.names, tuple.__new__
        for sample, slot in zip(outcomes, parsed.slots):
            sample.origin = new(Origin, (files[slot], records[slot], 0, names[files[slot]]))
            sample.info = self._info
        for slot, error in parsed.errors:
            outcomes.insert(slot, error)
        stats.add(self.name, started, len(block), len(parsed))
        return outcomes


def _entries(column: Any, field: Field) -> Any:
    """Copies, so that a sample that is kept does not keep its whole block."""
    if isinstance(column, Ragged):
        return [column.values[start:stop].copy() for start, stop in pairwise(column.bounds.tolist())]
    if isinstance(column, list):
        return column
    return column.tolist() if field.is_scalar and field.dtype is None else [row.copy() for row in column]
