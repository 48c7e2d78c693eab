"""Writing one shard."""

import json
import posixpath
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from crc32c import crc32c

from tfdata.core.errors import TFDataError, UsageError, check_choice
from tfdata.core.schema import FeatureTally, Schema
from tfdata.core.step import Step
from tfdata.formats.encoded import EncodedRun, Framed, RecordFormat, Records, count_features, encoded_sizes
from tfdata.formats.settling import Settler
from tfdata.formats.tfrecord.index import format_index
from tfdata.sinks.skip_list import SKIP_LIST_ENDING
from tfdata.storage.compression import Compression, Compressor
from tfdata.storage.files import PendingFile, pending_file, write_file
from tfdata.storage.journal import RECEIPT_VERSION
from tfdata.storage.sidecars import ShardEntry


@dataclass(frozen=True)
class ShardFormat:
    records: RecordFormat
    compression: Compression | None = None
    index: bool = False
    last_step: Step | None = None
    """What encodes the records, for a format that does not take them one by one."""
    settler: Settler | None = None
    """Where the records' values settle their types."""
    foreseen: Schema | None = None
    classes: Mapping[int, str] = field(default_factory=dict)
    """These two are what the plan knows of the records, for the manifest."""

    def __post_init__(self) -> None:
        check_choice("compression", self.compression, (None, "gzip", "zlib"))
        if self.index and self.compression:
            raise UsageError("an index cannot address a compressed file; drop one or the other")

    def open(self, file: PendingFile, name: str, index_location: str = "") -> "ShardFile":
        return ShardFile(self, file, name, index_location)


@dataclass(frozen=True)
class ShardTarget:
    """Where one shard goes. It is all that a worker on another machine needs to know."""

    format: ShardFormat
    name: str
    location: str
    work: str
    """The folder for temporary files, index files and receipts."""
    number: int
    expected_bytes: int = 0
    """A guess, by which an upload chooses the size of its parts."""

    @property
    def skip_list_location(self) -> str:
        return posixpath.join(self.work, f"{self.number}{SKIP_LIST_ENDING}")

    @property
    def index_location(self) -> str:
        return posixpath.join(self.work, f"{self.number}.index")

    @property
    def receipt_location(self) -> str:
        return posixpath.join(self.work, f"{self.number}.json")

    def staged_as(self, number: int) -> "ShardTarget":
        """Another shard of the same output, which waits in the work folder for its final name."""
        return replace(self, location=posixpath.join(self.work, f"{number}.shard"), number=number)

    def open(self) -> "ShardFile":
        file = pending_file(self.location, self.work, self.expected_bytes)
        return self.format.open(file, self.name, self.index_location)

    def write_receipt(self, receipt: dict[str, Any]) -> None:
        write_file(self.receipt_location, json.dumps({"version": RECEIPT_VERSION, **receipt}).encode())


class ShardFile:
    def __init__(self, format: ShardFormat, file: PendingFile, name: str, index_location: str = "") -> None:
        self._format = format
        self._file = file
        self._name = name
        self._index_location = index_location
        self._compressor = Compressor(format.compression) if format.compression else None
        self._sizes = array("q")
        self._bytes = self._checksum = 0
        self._key_hashes: set[int] = set()
        self.records = 0
        self.features = FeatureTally()
        if format.records.header:
            self._add([format.records.header])

    def claim_key(self, key: str) -> bool:
        """Whether `key` is new to this shard."""
        known = len(self._key_hashes)
        self._key_hashes.add(hash(key))
        return len(self._key_hashes) > known

    def add_all(self, records: Records) -> list[tuple[int, TFDataError]]:
        refused = {}
        if not isinstance(records, EncodedRun) and records and records[0][2] is not None:
            keys = (str(record[2]) for record in records)
            refused = {at: repeated_key(key) for at, key in enumerate(keys) if not self.claim_key(key)}
        self.write([each for at, each in enumerate(records) if at not in refused] if refused else records)
        return list(refused.items())

    def write(self, records: Records) -> None:
        if not len(records):
            return
        if self._format.index:
            self._sizes.frombytes(encoded_sizes(records).tobytes())
        self.records += len(records)
        count_features(records, self.features)
        self._store(records)

    def _store(self, records: Records) -> None:
        if isinstance(records, Framed):
            pieces, last_words = [records.held], records.last_words()
        else:
            data: Sequence[Any] = [record[0] for record in records]
            if list in set(map(type, data)):
                pieces = [
                    piece for record in data for piece in ([record] if type(record) is bytes else record)
                ]
                data = [record if type(record) is bytes else record[-1] for record in data]
            else:
                pieces = [b"".join(data)]
            last_words = b"".join([end[-4:] for end in data]) if self._format.records.has_checksums else b""
        self._checksum = crc32c(last_words, self._checksum)
        self._add(pieces)

    def _add(self, pieces: list[bytes]) -> None:
        if self._compressor is None:
            self._put(pieces)
        else:
            for compressed in self._compressor.compress(pieces):
                self._put([compressed])

    def _put(self, pieces: list[bytes]) -> None:
        self._file.write(pieces)
        self._bytes += sum(map(len, pieces))

    def _end(self) -> None:
        self._add([self._format.records.trailer])

    def finish(self) -> ShardEntry:
        self._end()
        if self._compressor is not None:
            self._put(self._compressor.finish())
        if self._format.index:
            write_file(self._index_location, format_index(np.asarray(self._sizes)))
        self._file.commit()
        checksum = self._checksum if self._format.records.has_checksums else None
        return ShardEntry(self._name, self.records, self._bytes, checksum)

    def close(self) -> None:
        """Remove what there is, unless the shard has been finished."""
        self._file.discard()


def repeated_key(key: str) -> TFDataError:
    return TFDataError("this key is in the shard already, and the two samples would merge", key=key)
