"""Results given out one record at a time."""

from collections.abc import Callable, Generator
from contextlib import closing
from copy import copy
from typing import Any

from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.example import TFExample
from tfdata.core.sample import Sample
from tfdata.runtime.collate import PADDING
from tfdata.stream.chunks import Chunk, Result
from tfdata.stream.cursor import Cursor


class RecordStream:
    """Gives at most `limit` records. With `steps`, gives exactly that many, padding with `record_at`."""

    def __init__(
        self,
        cursor: Cursor,
        limit: int | None = None,
        steps: int | None = None,
        record_at: Callable[[list[int] | None], Any] | None = None,
    ) -> None:
        self._cursor = cursor
        self._limit = limit
        self._steps = steps
        self._record_at = record_at
        # Positions are worked out only when they are asked for.
        self._reached: tuple[Chunk, int] | None = None
        self._last_row: tuple[Chunk, int] | None = None
        self.filtered = 0

    def cursor(self) -> Cursor:
        cursor = copy(self._cursor)
        if self._reached is not None:
            cursor.position = self._reached[0].position_after(self._reached[1])
        if self._last_row is not None:
            cursor.last = self._last_row[0].place_of(self._last_row[1])
        return cursor

    def run(self, results: Generator[Result, None, None]) -> Generator[Any, None, None]:
        records = self._records(results)
        return records if self._steps is None else self._padded(records, self._steps)

    def _records(self, results: Generator[Result, None, None]) -> Generator[Any, None, None]:
        cursor, limit = self._cursor, self._limit
        with closing(results):
            for result in results if cursor.rows != limit else ():
                chunk = result.chunk
                for slot, outcome in enumerate(result.outcomes):
                    if outcome is None:
                        self.filtered += 1
                    elif isinstance(outcome, TFDataError):
                        yield outcome
                        # An error that was raised is met again after a resume.
                        cursor.skipped += 1
                        self._reached = chunk, slot
                    else:
                        cursor.rows += 1
                        self._reached = self._last_row = chunk, slot
                        yield outcome
                        if cursor.rows == limit:
                            return

    def _padded(self, records: Generator[Any, None, None], steps: int) -> Generator[Any, None, None]:
        cursor = self._cursor
        with closing(records):
            for outcome in records:
                if cursor.rows > steps:
                    raise UsageError(
                        f"even=True fixed the number of records at {steps}, but a pipe made more"
                    )
                yield outcome if isinstance(outcome, TFDataError) else _marked(outcome, False)
        assert self._record_at is not None
        record = None
        while cursor.rows + cursor.padded < steps:
            record = self._record_at(self.cursor().last)[0] if record is None else record
            cursor.padded += 1
            yield _marked(record if isinstance(record, bytes) else record.copy(), True)


def _marked(record: Any, is_padding: bool) -> Any:
    if isinstance(record, Sample):
        record[PADDING] = is_padding
    elif isinstance(record, TFExample):
        record.add_int64(PADDING, is_padding)
    else:
        raise UsageError("raw records cannot be marked as padding; parse them, or do without even=True")
    return record
