"""Parquet, through pyarrow."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.core.fields import FeatureType, Field
from tfdata.formats.manifest.jsonl import JSON
from tfdata.formats.manifest.table import Cells, CellTable
from tfdata.formats.seekable import HandleFile
from tfdata.formats.source import READ_BYTES
from tfdata.storage.handles import ForwardHandle, Handle
from tfdata.storage.inputs import InputFile
from tfdata.storage.spool import Spool

MAGIC = b"PAR1"
_MOST_ROWS = 1024
_COPIED_BATCH_BYTES = 16 << 10


class ParquetTable(CellTable):
    """Rows in order come straight from the file. For any other order it is first copied to a temporary
    file in small batches, since Parquet can give a row only by expanding thousands."""

    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._spool = Spool()
        self._batch_bounds = array("q")
        self._batch_offsets = array("q")
        self.notes = Counter()
        with self._opened() as parquet:
            groups = [parquet.metadata.row_group(number) for number in range(parquet.metadata.num_row_groups)]
            self._group_rows = np.array([group.num_rows for group in groups], np.int64)
            self._group_stops = np.cumsum(self._group_rows)
            self._group_bytes = np.array([group.total_byte_size for group in groups], np.int64)
            self._schema = parquet.schema_arrow
        if repeated := [name for name, count in Counter(self._schema.names).items() if count > 1]:
            raise UsageError(f"several columns are called {listed(repeated)}")
        self._schema = _plain(self._schema.empty_table()).schema
        self.fields = {column.name: _field(column.type) for column in self._schema}

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            import pyarrow
            from pyarrow import parquet
        except ImportError as error:
            raise UsageError("Parquet needs pyarrow; install tfdata's 'parquet' extra") from error
        try:
            with HandleFile(self._file.open()) as stream:
                yield parquet.ParquetFile(stream, buffer_size=READ_BYTES, pre_buffer=False)
        except (pyarrow.ArrowException, OSError) as error:
            damage = TFDataError(f"not Parquet, or damaged: {error}", file=self._file.name)
            damage.skippable = False
            raise damage from error

    def count(self) -> int:
        return int(self._group_rows.sum())

    def sizes(self) -> Ordinals:
        return np.repeat(self._group_bytes // np.maximum(self._group_rows, 1), self._group_rows)

    def sizes_at(self, ordinals: Ordinals) -> Ordinals:
        groups = self._group_stops.searchsorted(ordinals, side="right")
        return self._group_bytes[groups] // self._group_rows[groups]

    def _rows_in(self, size: int) -> int:
        largest = (self._group_bytes // np.maximum(self._group_rows, 1)).max(initial=1)
        return int(np.clip(size // largest, 1, _MOST_ROWS))

    def _batches(self, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        """Rows `start` to `stop` in batches, each with its first ordinal."""
        bounds = np.cumsum(np.append(0, self._group_rows)).tolist()
        with self._opened() as parquet:
            for group, (first, last) in enumerate(zip(bounds, bounds[1:])):  # noqa: RUF007
                if last <= start or first >= stop:
                    continue
                for batch in parquet.iter_batches(self._rows_in(READ_BYTES), [group], use_threads=False):
                    low, high = max(start - first, 0), min(stop - first, len(batch))
                    if low < high:
                        # Cut last: pyarrow aborts the process on some casts of a slice.
                        yield first + low, _plain(batch)[low:high]
                    if (first := first + len(batch)) >= stop:
                        return

    def rows_in_order(self, start: int, stop: int) -> Iterator[Iterable[tuple[int, Cells]]]:
        for first, batch in self._batches(start, stop):
            yield enumerate(_cells(batch), start=first + 1)

    def _copy(self) -> Handle:
        def pieces() -> Iterator[bytes]:
            bounds, offsets, step = array("q", [0]), array("q", [0]), self._rows_in(_COPIED_BATCH_BYTES)
            for _, batch in self._batches(0, self.count()):
                for piece in (batch[first : first + step] for first in range(0, len(batch), step)):
                    data = piece.serialize().to_pybytes()
                    bounds.append(bounds[-1] + len(piece))
                    offsets.append(offsets[-1] + len(data))
                    yield data
            self._batch_bounds, self._batch_offsets = bounds, offsets

        return ForwardHandle(pieces())

    def rows(self, ordinals: Ordinals) -> Iterable[tuple[int, Cells | TFDataError]]:
        from pyarrow import ipc, py_buffer

        rows: list[tuple[int, Cells | TFDataError]] = []
        with self._spool.open(self._file.name, self._copy) as handle:
            bounds, offsets = self._batch_bounds, self._batch_offsets
            numbers = np.searchsorted(np.asarray(bounds), ordinals, side="right") - 1
            for ordinal, number in zip(ordinals.tolist(), numbers.tolist()):
                data = handle.read_at(offsets[number], offsets[number + 1] - offsets[number])
                batch = ipc.read_record_batch(py_buffer(data), self._schema)
                rows.append((ordinal + 1, _cells(batch.slice(ordinal - bounds[number], 1))[0]))
        return rows


def _plain_type(kind: Any) -> Any:
    """`kind` with text in place of whatever Python would give as an object of a special class."""
    import pyarrow
    from pyarrow import types

    if isinstance(kind, pyarrow.BaseExtensionType):
        return _plain_type(kind.storage_type)
    if types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pyarrow.list_(_plain_type(kind.value_type))
    if types.is_struct(kind):
        return pyarrow.struct([(member.name, _plain_type(member.type)) for member in kind])
    if types.is_float16(kind):
        return pyarrow.float32()
    return pyarrow.string() if types.is_temporal(kind) or types.is_decimal(kind) else kind


def _plain(batch: Any) -> Any:
    """A struct becomes a column for each member, as `image/bytes` and `image/path`."""
    from pyarrow import types

    columns = {}
    pending = list(zip(batch.schema.names, batch.columns))
    while pending:
        name, column = pending.pop(0)
        if types.is_struct(column.type):
            members = (f"{name}/{member.name}" for member in column.type)
            pending[:0] = zip(members, column.flatten())
        else:
            columns[name] = column if column.type == (kind := _plain_type(column.type)) else column.cast(kind)
    return type(batch).from_pydict(columns)


def _field(kind: Any) -> Field:
    from pyarrow import types

    element = kind.value_type if types.is_list(kind) else kind
    tests = {
        "int64": (types.is_integer, types.is_boolean),
        "float32": (types.is_floating,),
        "text": (types.is_string, types.is_large_string, types.is_string_view, types.is_null),
        "bytes": (types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary),
    }
    for name, checks in tests.items():
        if any(check(element) for check in checks):
            return Field(FeatureType(name + "_list" * types.is_list(kind)))
    return JSON


def _cells(batch: Any) -> list[Cells]:
    return [{name: value for name, value in row.items() if value is not None} for row in batch.to_pylist()]
