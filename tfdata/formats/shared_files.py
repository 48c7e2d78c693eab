"""Files that several rows name, as the segments of a long recording do, and that are read once for all."""

import threading
import uuid
import weakref
from dataclasses import dataclass, field

from tfdata.formats.listed import Deferred
from tfdata.storage.inputs import InputFile

_KEPT_BYTES = 256 << 20


@dataclass
class _Contents:
    lock: threading.Lock = field(default_factory=threading.Lock)
    data: bytes | None = None


_recent: dict[uuid.UUID, _Contents] = {}
"""Oldest first. It is the process's, because each row that is sent to a worker process arrives as a copy."""


class SharedFile(Deferred):
    """It stands in the rows of one block only, so a later run reads the file anew."""

    def __init__(self, file: Deferred) -> None:
        self.file_name = file.file_name
        self._file = file
        self._token = uuid.uuid4()
        weakref.finalize(self, _recent.pop, self._token, None)

    def load(self) -> bytes:
        contents = _recent.setdefault(self._token, _Contents())
        with contents.lock:
            if contents.data is None:
                _make_room(self._token, self.size())
                contents.data = self._file.load()
            return contents.data

    def as_file(self) -> InputFile | None:
        return self._file.as_file()

    def size(self) -> int:
        return self._file.size()

    def stamp(self) -> object:
        return self._file.stamp()


def _make_room(newest: uuid.UUID, size: int) -> None:
    for token, contents in reversed(_recent.copy().items()):
        size += len(contents.data or b"")
        if size > _KEPT_BYTES and token != newest:
            _recent.pop(token, None)
