"""Handles: the bytes of an open input, read by offset."""

import os
import threading
import weakref
from collections.abc import Iterator
from typing import IO, Self

from tfdata.core.errors import StorageError, TFDataError
from tfdata.core.readers import close_if_closable
from tfdata.storage.mapping import mapped

COPY_BYTES = 1 << 20
_CHANGED = "the file has changed while it was being read"


class Handle:
    length: int | None = None
    """The number of bytes, once it is known."""
    damage: str | None = None
    """Why the bytes ended early, if they did."""

    def read_at(self, offset: int, size: int) -> bytes:
        """`size` bytes from `offset`; fewer only at the end."""
        raise NotImplementedError

    def view_at(self, offset: int, size: int) -> bytes | memoryview:
        """As `read_at`, but perhaps without a copy."""
        return self.read_at(offset, size)

    def chunks(self, size: int = COPY_BYTES) -> Iterator[bytes]:
        offset = 0
        while chunk := self.read_at(offset, size):
            yield chunk
            offset += len(chunk)

    def local(self) -> tuple[int, int] | None:
        """A descriptor and the offset in it at which the bytes start, if they lie in a local file."""
        return None

    def expect_jumps(self) -> None:
        """The reads to come are scattered, even where some happen to be near each other."""

    def confirm(self) -> None:
        """Raise if the bytes that have been read may come from two versions of the file.

        Call it before giving out what was read. The end of a `with` block calls it too.
        """

    def close(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            # What looks like damage is none if the file was being written.
            if kind is None or (issubclass(kind, Exception) and not issubclass(kind, StorageError)):
                self.confirm()
        finally:
            self.close()


class DescriptorHandle(Handle):
    """A local file, through a descriptor that the handle owns."""

    length: int

    def __init__(self, descriptor: int, name: str, start: int = 0, length: int | None = None) -> None:
        self._descriptor = descriptor
        self._name = name
        self._start = start
        self._close = weakref.finalize(self, os.close, descriptor)
        self.status = os.fstat(descriptor)
        self.length = self.status.st_size - start if length is None else length

    def read_at(self, offset: int, size: int) -> bytes:
        size = min(size, self.length - offset)
        if size <= 0:
            return b""
        try:
            data = os.pread(self._descriptor, size, self._start + offset)
            while len(data) < size:  # One call gives at most 2 GiB.
                more = os.pread(self._descriptor, size - len(data), self._start + offset + len(data))
                if not more:
                    raise StorageError(_CHANGED, file=self._name, offset=offset)
                data += more
        except OSError as error:
            raise StorageError(f"cannot read: {error.strerror}", file=self._name, offset=offset) from error
        return data

    def local(self) -> tuple[int, int]:
        return self._descriptor, self._start

    def view_at(self, offset: int, size: int) -> bytes | memoryview:
        size = min(size, self.length - offset)
        view = mapped(self._descriptor, self._start + offset, size) if size >= COPY_BYTES else None
        return view or self.read_at(offset, size)

    def close(self) -> None:
        self._close()


def stamp_of(status: os.stat_result) -> str:
    """Changes when a local file does. Conversions store it."""
    return f"{status.st_size}:{status.st_mtime_ns}"


class WatchedHandle(DescriptorHandle):
    """A user's file, which may be overwritten in place. One that is moved or replaced stays as it was."""

    @property
    def stamp(self) -> str:
        """As it was opened."""
        return stamp_of(self.status)

    def confirm(self) -> None:
        if not self._close.alive:
            return
        try:
            now = os.fstat(self._descriptor)
        except OSError as error:
            raise StorageError(f"cannot read: {error.strerror}", file=self._name) from error
        if (now.st_size, now.st_mtime_ns) != (self.status.st_size, self.status.st_mtime_ns):
            raise StorageError(_CHANGED, file=self._name)


class BorrowedHandle(Handle):
    """A seekable file that the caller opened, and will close."""

    _lock = threading.Lock()

    def __init__(self, file: IO[bytes], start: int, length: int) -> None:
        self._file = file
        self._start = start
        self.length = self._length = length

    def read_at(self, offset: int, size: int) -> bytes:
        size = min(size, self._length - offset)
        if size <= 0:
            return b""
        with self._lock:
            self._file.seek(self._start + offset)
            data = self._file.read(size)
            while len(data) < size and (more := self._file.read(size - len(data))):
                data += more
            return data


class ForwardHandle(Handle):
    """A stream of chunks. A read may start no earlier than the one before it.

    A skippable `TFDataError` from `chunks` ends the bytes there, and becomes `damage`.
    """

    def __init__(self, chunks: Iterator[bytes], inner: Handle | None = None) -> None:
        self._chunks = chunks
        self._inner = inner
        self._buffer = b""
        self._start = 0

    def read_at(self, offset: int, size: int) -> bytes:
        assert offset >= self._start, "a stream cannot go back"
        end = self._start + len(self._buffer)
        if offset + size > end and self.length is None:
            kept = [self._buffer[offset - self._start :]]
            while end < offset + size and (chunk := self._next_chunk(end)) is not None:
                if end + len(chunk) > offset:
                    kept.append(chunk[max(offset - end, 0) :])
                end += len(chunk)
            self._buffer = b"".join(kept)
            self._start = end - len(self._buffer)
        return self._buffer[offset - self._start : offset - self._start + size]

    def _next_chunk(self, position: int) -> bytes | None:
        try:
            return next(self._chunks)
        except StopIteration:
            pass
        except TFDataError as error:
            if not error.skippable:
                raise
            self.damage = error.reason
        self.length = position
        return None

    def confirm(self) -> None:
        if self._inner is not None:
            self._inner.confirm()

    def close(self) -> None:
        close_if_closable(self._chunks)
        if self._inner is not None:
            self._inner.close()
