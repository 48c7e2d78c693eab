"""Arrow batches whose rows can be had by position: in memory, or in a temporary file."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import ipc

from tfdata.core.columns import Ordinals, bounds_of
from tfdata.formats.arrow.casting import as_type, from_numpy, takeable_type
from tfdata.storage.handles import ForwardHandle, Handle
from tfdata.storage.spool import Spool

_SPOOLED_BATCH_BYTES = 16 << 10
_BATCHES_AT_ONCE = 64


def takeable(batch: Any) -> Any:
    """With plain lists and strings in place of views, of which pyarrow cannot take rows."""

    def plain(column: Any) -> Any:
        has_views = "view" in str(column.type)
        return as_type(column, takeable_type(column.type)) if has_views else column

    return pa.RecordBatch.from_arrays(list(map(plain, batch.columns)), batch.schema.names)


class HeldBatches:
    def __init__(self, table: Any) -> None:
        self._batches = [takeable(batch) for batch in table.to_batches() if len(batch)]
        self._bounds = bounds_of(np.array(list(map(len, self._batches)), np.int64))

    def count(self) -> int:
        return int(self._bounds[-1])

    def nbytes(self) -> int:
        return sum(batch.nbytes for batch in self._batches)

    def rows_at(self, ordinals: Ordinals) -> Any:
        numbers = np.searchsorted(self._bounds, ordinals, side="right") - 1
        rows = ordinals - self._bounds[numbers]
        jumps, pieces = bounds_of(np.diff(rows) != 1), []
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(rows)]):
            batch, own, is_run = (
                self._batches[numbers[start]],
                rows[start:stop],
                jumps[start] == jumps[stop - 1],
            )
            pieces.append(batch.slice(int(own[0]), len(own)) if is_run else batch.take(from_numpy(own)))
        return pa.Table.from_batches(pieces)


class SpooledBatches:
    """A copy of a stream, made at first use, in batches so small that one can be read for a single row."""

    def __init__(self, name: str, batches: Callable[[], Iterable[Any]], is_repeatable: bool = False) -> None:
        self._is_repeatable = is_repeatable
        self._name = name
        self._batches = batches
        self._spool = Spool()
        self._schema: Any = None
        self._bounds = self._offsets = np.zeros(1, np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        """A stream cannot be read again elsewhere, so its rows travel. A file's are copied anew."""
        if self._is_repeatable:
            return SpooledBatches, (self._name, self._batches, True)
        return HeldBatches, (self.rows_at(np.arange(self.count())) if self.count() else pa.table({}),)

    def _copy(self) -> Handle:
        def pieces() -> Iterator[bytes]:
            bounds, offsets = array("q", [0]), array("q", [0])
            for given in self._batches():
                # A batch's own bytes do not hold its dictionaries.
                columns = [as_type(column, takeable_type(column.type)) for column in given.columns]
                batch = pa.RecordBatch.from_arrays(columns, given.schema.names)
                self._schema, step = (
                    batch.schema,
                    max(_SPOOLED_BATCH_BYTES * len(batch) // (batch.nbytes + 1), 1),
                )
                for piece in (batch[first : first + step] for first in range(0, len(batch), step)):
                    data = piece.serialize().to_pybytes()
                    bounds.append(bounds[-1] + len(piece))
                    offsets.append(offsets[-1] + len(data))
                    yield data
            self._bounds, self._offsets = np.asarray(bounds), np.asarray(offsets)

        return ForwardHandle(pieces())

    def count(self) -> int:
        self._spool.open(self._name, self._copy).close()
        return int(self._bounds[-1])

    def nbytes(self) -> int:
        return int(self._offsets[-1]) if self.count() else 0

    def rows_at(self, ordinals: Ordinals) -> Any:
        with self._spool.open(self._name, self._copy) as handle:

            def batch_at(number: int) -> Any:
                start, stop = self._offsets[number : number + 2].tolist()
                return ipc.read_record_batch(pa.py_buffer(handle.read_at(start, stop - start)), self._schema)

            # A few at a time, since the batches may be far larger than the rows that are wanted.
            numbers = np.searchsorted(self._bounds, ordinals, side="right") - 1
            changes = np.append(True, np.diff(numbers) != 0)
            cuts = [*np.flatnonzero(changes)[::_BATCHES_AT_ONCE].tolist(), len(ordinals)]
            tables = []
            for start, stop in pairwise(cuts):
                read = numbers[start:stop][changes[start:stop]]
                which = np.cumsum(changes[start:stop]) - 1
                firsts = bounds_of(self._bounds[read + 1] - self._bounds[read])
                rows = ordinals[start:stop] - self._bounds[read][which] + firsts[which]
                tables.append(
                    pa.Table.from_batches(list(map(batch_at, read.tolist()))).take(from_numpy(rows))
                )
            return pa.concat_tables(tables)
