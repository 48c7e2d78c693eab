"""The one way to write a file: whole or not at all."""

import os
import posixpath
import uuid
from contextlib import suppress
from typing import IO, Self

from tfdata.formats.storage import filesystem_of, is_url, storage_errors

_MAX_WRITEV_PIECES = 1024
_ATOMIC_UPLOADS = ("s3", "s3a", "gs", "gcs")


class PendingFile:
    """A file that appears at `commit`. As a context manager it commits on success and otherwise discards."""

    def write(self, pieces: list[bytes]) -> None:
        raise NotImplementedError

    def commit(self) -> None:
        raise NotImplementedError

    def discard(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            if kind is None:
                self.commit()
        finally:
            self.discard()


def pending_file(location: str, scratch: str | None = None) -> PendingFile:
    """A file for `location`. Until it is committed it has a hidden name, in `scratch` or beside it."""
    folder = posixpath.dirname(location) if scratch is None else scratch
    temporary = posixpath.join(folder, f".{uuid.uuid4().hex}.tmp")
    return _PendingUpload(location, temporary) if is_url(location) else _PendingLocalFile(location, temporary)


def write_file(location: str, data: bytes, scratch: str | None = None) -> None:
    with pending_file(location, scratch) as file:
        file.write([data])


class _PendingLocalFile(PendingFile):
    def __init__(self, location: str, temporary: str) -> None:
        self._location = location
        self._temporary = temporary
        with storage_errors("write", location):
            os.makedirs(os.path.dirname(temporary) or ".", exist_ok=True)
            self._file = open(temporary, "xb", buffering=0)  # noqa: SIM115

    def write(self, pieces: list[bytes]) -> None:
        with storage_errors("write", self._location):
            for start in range(0, len(pieces), _MAX_WRITEV_PIECES):
                group = pieces[start : start + _MAX_WRITEV_PIECES]
                written = os.writev(self._file.fileno(), group)
                if written < sum(map(len, group)):
                    rest = memoryview(b"".join(group))[written:]
                    while rest:
                        rest = rest[os.write(self._file.fileno(), rest) :]

    def commit(self) -> None:
        with storage_errors("write", self._location):
            # Otherwise a power cut could leave the final name on a file whose data never reached the disk.
            os.fsync(self._file.fileno())
            self._file.close()
            os.replace(self._temporary, self._location)

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            os.remove(self._temporary)


class _PendingUpload(PendingFile):
    def __init__(self, location: str, temporary: str) -> None:
        self._location = location
        self._atomic = location.partition(":")[0] in _ATOMIC_UPLOADS
        self._upload = location if self._atomic else temporary
        self._done = False
        filesystem, path = filesystem_of(self._upload)
        with storage_errors("write", location):
            if not self._atomic:
                filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
            self._file = filesystem.open(path, "wb", autocommit=not self._atomic)

    def write(self, pieces: list[bytes]) -> None:
        with storage_errors("write", self._location):
            for piece in pieces:
                self._file.write(piece)

    def commit(self) -> None:
        with storage_errors("write", self._location):
            self._file.close()
            if self._atomic:
                self._file.commit()
            else:
                move(self._upload, self._location)
        self._done = True

    def discard(self) -> None:
        if self._done:
            return
        self._done = True
        # The failure that led here matters more than one in cleaning up after it.
        with suppress(Exception):
            if self._atomic:
                self._file.discard()
                self._file.closed = True
            else:
                self._file.close()
                remove(self._upload)


class BorrowedOutput(PendingFile):
    """A file that the caller opened. What has been written to it stays."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        self._name = name

    def write(self, pieces: list[bytes]) -> None:
        with storage_errors("write", self._name):
            self._file.writelines(pieces)

    def commit(self) -> None:
        with storage_errors("write", self._name):
            self._file.flush()

    def discard(self) -> None:
        pass


def move(source: str, destination: str) -> None:
    with storage_errors("write", destination):
        if not is_url(destination):
            os.replace(source, destination)
            return
        filesystem, path = filesystem_of(source)
        # `mv` would read glob characters in the names.
        filesystem.cp_file(path, filesystem_of(destination)[1])
        filesystem.rm_file(path)


def remove(location: str) -> None:
    filesystem, path = filesystem_of(location)
    with storage_errors("remove", location), suppress(FileNotFoundError):
        filesystem.rm_file(path)


def listing(folder: str) -> dict[str, int | None]:
    """The names in `folder`, with each file's size and `None` for a folder."""
    filesystem, path = filesystem_of(folder)
    with storage_errors("list", folder):
        try:
            entries = filesystem.ls(path, detail=True, refresh=True)
        except FileNotFoundError:
            return {}
    return {
        posixpath.basename(entry["name"].rstrip("/")): None if entry["type"] == "directory" else entry["size"]
        for entry in entries
    }
