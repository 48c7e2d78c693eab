"""Writing Parquet shards."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from tfdata.core.errors import UsageError
from tfdata.formats.arrow.casting import FAILURES, ArrowType, as_type, takeable_type
from tfdata.formats.arrow.reading import whole
from tfdata.formats.arrow.unifying import OneSchema
from tfdata.formats.arrow.writing import ArrowRows
from tfdata.formats.encoded import Encoded, Records
from tfdata.sinks.shard import ShardFile, ShardFormat
from tfdata.storage.files import PendingFile

ROW_GROUP_BYTES = 16 << 20
ROW_GROUP_ROWS = 1 << 20


@dataclass(frozen=True)
class ParquetFormat:
    codec: str
    name = "parquet"
    header = trailer = b""
    is_light = True
    has_checksums = False

    def options(self) -> dict[str, Any]:
        return {"codec": self.codec}

    def encode(self, record: Any) -> Encoded:
        raise NotImplementedError("Parquet is written a table at a time")


class ParquetShards(ShardFormat):
    def open(self, file: PendingFile, name: str, index_location: str = "") -> "ParquetShard":
        return ParquetShard(self, file, name)


class ParquetShard(ShardFile):
    """Row groups are cut by their rows' sizes alone, so the bytes do not depend on how the rows arrive."""

    def __init__(self, format: ShardFormat, file: PendingFile, name: str) -> None:
        super().__init__(format, file, name)
        self._writer: Any = None
        self._sink = _Sink(self._put)
        self._group: list[Any] = []
        self._group_bytes = self._group_rows = 0

    def _store(self, records: Records) -> None:
        assert isinstance(records, ArrowRows)
        batch, sizes = records.batch, records.sizes()
        while len(batch):
            totals = self._group_bytes + np.cumsum(sizes)
            room = min(int(np.searchsorted(totals, ROW_GROUP_BYTES)) + 1, ROW_GROUP_ROWS - self._group_rows)
            self._group.append(batch[:room])
            self._group_rows += len(self._group[-1])
            self._group_bytes = int(totals[len(self._group[-1]) - 1])
            if room <= len(batch):
                self._write_group()
                pa.default_memory_pool().release_unused()  # The heap would keep the holes that groups leave.
            batch, sizes = batch[room:], sizes[room:]

    def _write_group(self) -> None:
        settler, records = self._format.settler, self._format.records
        assert isinstance(settler, OneSchema) and isinstance(records, ParquetFormat)
        table = pa.Table.from_batches(self._group, settler.schema)
        schema = pa.schema([column.with_type(_writable(column.type)) for column in table.schema])
        self._group, self._group_bytes, self._group_rows = [], 0, 0
        try:
            self._writer = self._writer or parquet.ParquetWriter(
                self._sink, schema, compression=records.codec
            )
            if len(table):
                columns = [as_type(whole(column), kind) for column, kind in zip(table.columns, schema.types)]
                del table
                self._writer.write_table(pa.table(columns, schema=schema), ROW_GROUP_ROWS)
        except FAILURES as error:
            raise UsageError(f"Parquet cannot hold these columns: {error}", file=self._name) from error

    def _end(self) -> None:
        self._write_group()
        self._writer.close()

    def close(self) -> None:
        self._sink.put = None  # An unfinished writer would still add its footer.
        super().close()


def _writable(kind: ArrowType) -> ArrowType:
    """Parquet stores views as it does other strings, and pyarrow fails to write some."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _writable(kind.value_type))
    return takeable_type(kind) if "view" in str(kind) else kind


class _Sink(io.RawIOBase):
    def __init__(self, put: Callable[[list[bytes]], None]) -> None:
        self.put: Callable[[list[bytes]], None] | None = put

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        if self.put is not None:
            self.put([bytes(data)])
        return len(data)

    def close(self) -> None:
        """The shard closes the file."""
