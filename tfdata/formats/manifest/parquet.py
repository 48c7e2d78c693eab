"""Parquet, through pyarrow."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from tfdata.core.columns import Column, Nullable, Ordinals, bounds_of, taken
from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.fields import FeatureType, Found
from tfdata.core.packed import Strings
from tfdata.formats.arrow import require_pyarrow
from tfdata.formats.manifest.table import Block, CellTable
from tfdata.formats.seekable import HandleFile
from tfdata.formats.source import READ_BYTES
from tfdata.storage.inputs import InputFile

MAGIC = b"PAR1"
_FEW_ROWS, _MOST_ROWS = 64, 16_384


class ParquetTable(CellTable):
    """Rows in order come straight from the file. For any other order it is first copied to a temporary
    file in small batches, since Parquet can give a row only by expanding thousands.

    `partition` has the columns that the file's folders give, each with its type and its one value. With
    `opens_binaries`, nested lists that hold bytes, which JSON cannot, become flat entries.
    """

    holds_typed_values = True

    def __init__(
        self, file: InputFile, partition: Mapping[str, tuple[Found, str | None]], opens_binaries: bool
    ) -> None:
        require_pyarrow("Parquet")
        from tfdata.formats.arrow.batches import SpooledBatches

        self._file = file
        self._copy = SpooledBatches(file.name, self._batches, is_repeatable=True)
        self._row_bytes: int | None = None
        self.notes = Counter()
        with self._opened() as parquet:
            groups = [parquet.metadata.row_group(number) for number in range(parquet.metadata.num_row_groups)]
            self._group_rows = np.array([group.num_rows for group in groups], np.int64)
            self._group_bytes = np.array([group.total_byte_size for group in groups], np.int64)
            self._bounds = bounds_of(self._group_rows)
            self.schema = parquet.schema_arrow
        self._opens_binaries = opens_binaries
        self._partition = {name: each for name, each in partition.items() if name not in self.schema.names}
        self.read_as({})

    def read_as(self, types: Mapping[str, Any]) -> None:
        """Give these columns other Arrow types."""
        import pyarrow

        from tfdata.formats.arrow.reading import ArrowEntries, holds_nested_bytes

        self._types = types
        schema = pyarrow.schema([each.with_type(types.get(each.name, each.type)) for each in self.schema])
        entries = self._entries = ArrowEntries(
            schema, lambda each: self._opens_binaries and holds_nested_bytes(each)
        )
        self.fields = {**entries.fields, **{name: field for name, (field, _) in self._partition.items()}}
        self.stored, self.untyped, self.unreadable = entries.stored, entries.untyped, entries.unreadable

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow
        from pyarrow import parquet

        try:
            with HandleFile(self._file.open()) as stream:
                yield parquet.ParquetFile(stream, buffer_size=READ_BYTES, pre_buffer=False)
        except (pyarrow.ArrowException, OSError) as error:
            damage = TFDataError(f"not Parquet, or damaged: {error}", file=self._file.name)
            damage.skippable = False
            raise damage from error
        finally:
            pyarrow.default_memory_pool().release_unused()

    def count(self) -> int:
        return int(self._bounds[-1])

    def sizes(self) -> Ordinals:
        return np.repeat(self._group_bytes // np.maximum(self._group_rows, 1), self._group_rows)

    def sizes_at(self, ordinals: Ordinals) -> Ordinals:
        groups = self._bounds.searchsorted(ordinals, side="right") - 1
        return self._group_bytes[groups] // self._group_rows[groups]

    def _batch_rows(self, parquet: Any, columns: list[str] | None) -> int:
        row_bytes = int((self._group_bytes // np.maximum(self._group_rows, 1)).max(initial=1))
        if min(READ_BYTES // max(row_bytes, 1), self.count()) > _FEW_ROWS:
            # The file's own sizes count a value once, however often it is repeated.
            first = next(parquet.iter_batches(_FEW_ROWS, columns=columns, use_threads=False))
            row_bytes = max(row_bytes, first.nbytes // len(first))
        return min(max(READ_BYTES // max(row_bytes, 1), 1), _MOST_ROWS)

    def _batches(
        self, start: int = 0, stop: int | None = None, columns: list[str] | None = None
    ) -> Iterator[Any]:
        stop = self.count() if stop is None else stop
        with self._opened() as parquet:
            rows = self._batch_rows(parquet, columns)
            for group, (first, last) in enumerate(pairwise(self._bounds.tolist())):
                if last <= start or first >= stop:
                    continue
                for batch in parquet.iter_batches(rows, [group], columns, use_threads=False):
                    low, high = max(start - first, 0), min(stop - first, len(batch))
                    if low < high:
                        yield batch[low:high]
                    if (first := first + len(batch)) >= stop:
                        return

    def blocks_in_order(self, start: int, stop: int, names: Collection[str]) -> Iterator[Block]:
        for batch in self._batches(start, stop, self._entries.columns_for(names)):
            yield self._block(batch, np.arange(start, start := start + len(batch)), names)

    def blocks(self, ordinals: Ordinals, names: Collection[str]) -> Iterator[Block]:
        yield self._block(self._copy.rows_at(ordinals), ordinals, names)

    def _block(self, batch: Any, ordinals: Ordinals, names: Collection[str]) -> Block:
        columns = self._entries.entries(self._retyped(batch, names) if self._types else batch, names)
        for name in (name for name in self._partition if name in names):
            columns[name] = _repeated(*self._partition[name], len(ordinals))
        return Block(columns, ordinals + 1, {})

    def _retyped(self, batch: Any, names: Collection[str]) -> Any:
        import pyarrow

        from tfdata.formats.arrow.casting import FAILURES, as_type
        from tfdata.formats.arrow.reading import whole

        arrays = {name: batch.column(name) for name in self._entries.columns_for(names)}
        for name in arrays.keys() & self._types.keys():
            try:
                arrays[name] = as_type(whole(arrays[name]), self._types[name])
            except FAILURES as error:
                reason = f"this column does not fit the type that it has in other files: {error}"
                raise UsageError(reason, file=self._file.name, field=name) from error
        return pyarrow.table(arrays)


def unify_nested_types(tables: Sequence[ParquetTable]) -> None:
    """Where a file has only empty lists, or a member is absent or null, the others have the type."""
    if len(tables) > 1 and not all(table.schema == tables[0].schema for table in tables):
        from tfdata.formats.arrow.unifying import common_nested_types

        common = common_nested_types([table.schema for table in tables])
        for table in tables:
            types = {each.name: common[each.name] for each in table.schema if each.name in common}
            if types := {name: kind for name, kind in types.items() if name not in table.stored}:
                table.read_as(types)


def _repeated(field: Found, text: str | None, count: int) -> Column:
    if text is None:
        return Nullable.of([], np.zeros(count, bool))
    if field.type is FeatureType.INT64:
        return np.full(count, int(text))
    return taken(Strings.of([text.encode()], is_text=True), np.zeros(count, np.int64))
