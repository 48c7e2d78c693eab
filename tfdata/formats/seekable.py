"""Any input as plain bytes that can be read in any order, copied to a temporary file where need be."""

import io
from collections.abc import Iterator
from typing import Any

from tfdata.core.errors import TFDataError
from tfdata.formats.tar.headers import BLOCK
from tfdata.formats.tar.part import compression_of
from tfdata.storage import compression
from tfdata.storage.handles import ForwardHandle, Handle
from tfdata.storage.inputs import CopiedFile, InputFile, SpooledFile, peek


class ExpandedFile(CopiedFile):
    """A compressed file, expanded to local disk at first use."""

    def __init__(self, original: InputFile, codec: str) -> None:
        super().__init__(original)
        self._codec = codec

    def open(self) -> Handle:
        return self._spool.open(self.name, lambda: ForwardHandle(self._chunks()))

    def _chunks(self) -> Iterator[bytes]:
        with compression.decompressed(self._original.open(), self._codec) as handle:
            yield from handle.chunks()
            if handle.damage:
                raise _Damaged(handle.damage, file=self.name)


class _Damaged(TFDataError):
    """Nothing says which records went with the rest of the file, so none can be skipped."""

    skippable = False


def seekable(file: InputFile, local: bool = False) -> InputFile:
    """With `local`, a URL is copied too, for a file that is read in many small pieces."""
    head = peek(file, BLOCK)
    codec = compression_of(head)
    # Text can start as zlib data does, and as bzip2's first three letters.
    if codec not in (None, "zlib") and (codec != "bzip2" or head[4:10] == b"1AY&SY"):
        return ExpandedFile(file, str(codec))
    return SpooledFile(file) if file.one_shot or (local and not file.is_local) else file


def is_temporary(file: InputFile) -> bool:
    """Whether another process would have to make its own copy, or could not read the file at all."""
    return file.location is None or isinstance(file, CopiedFile)


class HandleFile(io.RawIOBase):
    """A handle as the binary file that other libraries take."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._handle.length or 0)[whence]
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        size = size if size >= 0 else max((self._handle.length or 0) - self._position, 0)
        data = self._handle.read_at(self._position, size)
        self._handle.confirm()
        self._position += len(data)
        return data

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._handle.close()
        super().close()
