"""The records that were skipped for one shard. They are kept on disk, so that resuming can report each."""

import io
import json
from collections.abc import Iterator, Mapping
from typing import Any

from tfdata.core.errors import StorageError, TFDataError
from tfdata.formats.seekable import HandleFile
from tfdata.storage.compression import Compressor, decompressed
from tfdata.storage.files import PendingFile, pending_file
from tfdata.storage.inputs import input_file
from tfdata.storage.locations import storage_errors

SKIP_LIST_ENDING = ".skipped.gz"


class SkipList:
    """Writes a line of JSON for each error. Without any, there is no file."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._file: PendingFile | None = None
        self._compressor = Compressor("gzip")
        self.count = 0

    def add(self, error: Mapping[str, Any]) -> None:
        self._file = self._file or pending_file(self._location)
        for compressed in self._compressor.compress([json.dumps(error).encode() + b"\n"]):
            self._file.write([compressed])
        self.count += 1

    def finish(self) -> None:
        if self._file is not None:
            self._file.write(self._compressor.finish())
            self._file.commit()

    def close(self) -> None:
        """Remove what there is, unless the list has been finished."""
        if self._file is not None:
            self._file.discard()


def read_skip_list(location: str) -> Iterator[TFDataError]:
    file = input_file(location)
    handle = decompressed(file.open(), "gzip")
    with storage_errors("understand the list", location), io.BufferedReader(HandleFile(handle)) as lines:
        yield from (TFDataError(**json.loads(line)) for line in lines)
    if handle.damage:
        raise StorageError(f"{handle.damage}; remove this list to write its shard again", file=file.name)
