"""Reading from object stores and web servers, through fsspec."""

from typing import Any

from tfdata.formats.handles import Handle

BLOCK_BYTES = 8 << 20


class RemoteHandle(Handle):
    """Ranged reads that grow to whole blocks while the reading is sequential."""

    length: int

    def __init__(self, filesystem: Any, path: str, name: str, length: int) -> None:
        self._filesystem = filesystem
        self._path = path
        self._name = name
        self.length = length
        self._block = b""
        self._start = 0

    def read_at(self, offset: int, size: int) -> bytes:
        stop = min(offset + size, self.length)
        if offset >= stop:
            return b""
        end = self._start + len(self._block)
        if offset < self._start or stop > end:
            sequential = self._block and self._start <= offset <= end + BLOCK_BYTES // 8
            wanted = min(max(stop, offset + BLOCK_BYTES), self.length) if sequential else stop
            self._block, self._start = self._filesystem.cat_file(self._path, offset, wanted), offset
        return self._block[offset - self._start : stop - self._start]
