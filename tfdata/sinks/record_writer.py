"""Writing records as they come, with no plan."""

import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import IO, Any, Self, TypeAlias

import numpy as np

from tfdata.core.columns import bounds_of
from tfdata.core.errors import TFDataError, TFDataWarning, UsageError
from tfdata.core.policy import ErrorTally, Skip
from tfdata.core.schema import FeatureTally
from tfdata.core.step import failure
from tfdata.formats.encoded import Encoded, EncodedRun, Records, encoded_size, encoded_sizes
from tfdata.formats.settling import OneKind
from tfdata.sinks.shard import ShardFile, ShardFormat, repeated_key
from tfdata.sinks.shard_set import ShardSet
from tfdata.storage.files import BorrowedOutput
from tfdata.storage.locations import storage_errors
from tfdata.storage.naming import DEFAULT_TEMPLATE, check_shard_count, parse_size
from tfdata.storage.paths import PathLike
from tfdata.storage.sidecars import ShardEntry

Output: TypeAlias = PathLike | IO[bytes]
"""A path, a URL or a file that is open for writing."""

_BUFFER_BYTES = 1 << 20


def template_for(shards: int | None, shard_size: int | str | None, template: str | None) -> str | None:
    """The name template of these sharding options, or `None` for a single file."""
    if shards is not None and shard_size is not None:
        raise UsageError("give shards or shard_size, not both")
    if shards is None and shard_size is None:
        if template is not None:
            raise UsageError("a name template needs shards or shard_size")
        return None
    if shards is not None:
        check_shard_count(shards)
    return template or DEFAULT_TEMPLATE


class RecordWriter:
    """The files appear when the writer is closed; after an exception in its `with` block, none does."""

    def __init__(
        self,
        output: Output,
        format: ShardFormat,
        *,
        shards: int | None = None,
        shard_size: int | str | None = None,
        name_template: str | None = None,
        overwrite: bool = False,
        on_error: Skip | ErrorTally | None = None,
        inputs: Iterable[str] = (),
    ) -> None:
        template = template_for(shards, shard_size, name_template)
        self._format = format
        self._tally = on_error if isinstance(on_error, ErrorTally) else ErrorTally(on_error)
        self._shard_count = shards
        self._size_limit = None if shard_size is None else parse_size(shard_size)
        self._buffer: list[Encoded] = []
        self._buffered_bytes = self._shard_bytes = 0
        self._closed = False
        self._set: ShardSet | None = None
        self._file: ShardFile | None = None
        self._held: _HeldRecords | None = None
        self.shards: list[ShardEntry] = []
        self.paths: list[str] = []
        """The files written, once the writer is closed."""
        self.count = 0
        """How many records have been written."""
        self._tallies: list[FeatureTally] = []
        self._kinds = OneKind()
        self._unsettled: list[Encoded] = []
        if hasattr(output, "write"):
            if template is not None or format.index:
                raise UsageError("shards and index files need a path, not an open file")
            name = str(getattr(output, "name", "<stream>"))
            self._file = format.open(BorrowedOutput(output, name), name)  # type: ignore[arg-type]
            return
        self._set = ShardSet(output, format, template, overwrite)
        try:
            self._set.check(inputs)
            self._set.begin(count=1 if template is None else None)
            self._held = _HeldRecords() if shards is not None and shards > 1 else None
            self._next_shard()
        except BaseException:
            self.abort()
            raise

    def write(self, record: Any) -> None:
        """Write one record."""
        try:
            encoded = self._format.records.encode(record)
        except Exception as error:
            self._tally.handle(failure(error, record, type(self).__name__))
            return
        if encoded[1].guesses or self._unsettled:
            self._add_in_one_kind(encoded)
        elif (refusal := self.add(encoded)) is not None:
            self._tally.handle(refusal.at(getattr(record, "origin", None)))

    def _add_in_one_kind(self, record: Encoded) -> None:
        if self._closed:
            raise UsageError("the writer is closed")
        if not self._kinds.is_settled:
            self._kinds.learn([record])
        self._unsettled.append(record)
        self.count += 1
        if self._kinds.is_settled:
            self._add_settled()

    def _add_settled(self) -> None:
        records, self._unsettled = self._unsettled, []
        self.count -= len(records)
        self.add_all(self._kinds.conformed(records))

    def write_all(self, records: Iterable[Any]) -> int:
        """Write every record, and return how many that was."""
        before = self.count
        for record in records:
            self.write(record)
        return self.count - before

    def add(self, record: Encoded) -> TFDataError | None:
        """Write an encoded record, or return the reason not to."""
        if self._closed or self._file is None:
            raise UsageError("the writer is closed")
        size = encoded_size(record)
        if self._size_limit is not None and self._shard_bytes and self._shard_bytes + size > self._size_limit:
            self._finish_shard()
            self._next_shard()
        if record[2] is not None and not self._file.claim_key(record[2]):
            return repeated_key(record[2])
        self._buffer.append(record)
        self._buffered_bytes += size
        self._shard_bytes += size
        self.count += 1
        if self._buffered_bytes >= _BUFFER_BYTES:
            self._flush()
        return None

    def add_all(self, records: Records) -> list[tuple[int, TFDataError]]:
        if isinstance(records, EncodedRun):
            self._add_run(records)
            return []
        refusals = enumerate(map(self.add, records))
        return [(position, refusal) for position, refusal in refusals if refusal is not None]

    def _add_run(self, run: EncodedRun) -> None:
        """As `add` for each of its records."""
        self._flush()
        totals, start = bounds_of(run.sizes()), 0
        while start < len(run):
            stop = len(run)
            if self._size_limit is not None:
                room = totals[start] + self._size_limit - self._shard_bytes
                stop = max(
                    int(np.searchsorted(totals, room, side="right")) - 1, start + (not self._shard_bytes)
                )
            self._write(run[start:stop])
            self._shard_bytes += int(totals[stop] - totals[start])
            self.count += stop - start
            if (start := stop) < len(run):
                self._finish_shard()
                self._next_shard()

    @property
    def features(self) -> FeatureTally:
        """Of the finished shards."""
        return FeatureTally.of_all(self._tallies)

    def replaces_records(self) -> bool:
        return self._set is not None and self._set.replaces_records()

    def _flush(self) -> None:
        records, self._buffer, self._buffered_bytes = self._buffer, [], 0
        self._write(records)

    def _write(self, records: Records) -> None:
        assert self._file is not None
        try:
            (self._held or self._file).write(records)
        except BaseException:
            self.abort()  # Part of a record may have been written, so the file must never be finished.
            raise

    def _next_shard(self) -> None:
        assert self._set is not None
        self._file = self._set.target(check_shard_count(len(self.shards) + 1) - 1).open()
        self._shard_bytes = 0

    def _finish_shard(self) -> None:
        assert self._file is not None
        self._flush()
        self.shards.append(self._file.finish())
        self._tallies.append(self._file.features)

    def _split_held_records(self, held: "_HeldRecords", count: int) -> None:
        self._flush()
        self._held, total, self.count = None, self.count, 0
        with held.file:
            for records in held.read():
                while len(records):
                    while not (room := (len(self.shards) + 1) * total // count - self.count):
                        self._finish_shard()
                        self._next_shard()
                    self.add_all(records[:room])
                    records = records[room:]
        while len(self.shards) + 1 < count:
            self._finish_shard()
            self._next_shard()

    def close(self) -> None:
        """Finish the files and give them their names. Leaving the `with` block does this."""
        if self._closed:
            return
        try:
            if self._unsettled:
                self._kinds.end()
                self._add_settled()
            if self._held is not None and self._shard_count:
                self._split_held_records(self._held, self._shard_count)
            self._finish_shard()
            self.paths = self._set.publish(self.shards, self.features, self._tally) if self._set else []
        finally:
            self.abort()

    def abort(self) -> None:
        """Close without giving any file its final name."""
        if not self._closed:
            self._closed = True
            if self._held is not None:
                self._held.file.close()
            if self._file is not None:
                self._file.close()
            if self._set is not None:
                self._set.close()

    def __del__(self) -> None:
        if not getattr(self, "_closed", True) and self.count:
            # At the program's end a store's client has lost its thread, and a request would wait for ever.
            if not (sys.is_finalizing() and self._set is not None and self._set.is_remote):
                self.abort()
            message = (
                f"a {type(self).__name__} was never closed, so its {self.count:,} records were not written"
            )
            warnings.warn(message, TFDataWarning, stacklevel=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()


class _HeldRecords:
    """Records in a temporary file: equal shards can be cut only once the total is known."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self._runs: list[tuple[int, Callable[[bytes], Records]]] = []

    def write(self, records: Records) -> None:
        data, restore = records.spilled() if isinstance(records, EncodedRun) else _spilled(records)
        with storage_errors("write", tempfile.gettempdir()):
            self._runs.append((self.file.write(data), restore))

    def read(self) -> Iterable[Records]:
        self.file.seek(0)
        return (restore(self.file.read(size)) for size, restore in self._runs)


def _spilled(records: Sequence[Encoded]) -> tuple[bytes, Callable[[bytes], Records]]:
    bounds, contents = bounds_of(encoded_sizes(records)), [record[1] for record in records]

    def restore(data: bytes) -> Records:
        spans = pairwise(bounds.tolist())
        return [(data[start:stop], each, None, None) for (start, stop), each in zip(spans, contents)]

    pieces = (piece for data, *_ in records for piece in ([data] if isinstance(data, bytes) else data))
    return b"".join(pieces), restore
