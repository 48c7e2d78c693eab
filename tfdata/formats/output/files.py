"""The one way to write a file: whole or not at all."""

import os
import posixpath
import uuid
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from glob import has_magic
from typing import IO, Any, Self, TypeVar

from tfdata.core.errors import UsageError
from tfdata.formats.remote.objects import protocol_of
from tfdata.formats.storage import OBJECT_STORES, display_name, filesystem_of, is_url, storage_errors

T = TypeVar("T")
R = TypeVar("R")

PART_BYTES = 16 << 20
_PARTS_PER_DOUBLING = 1000
"""S3 takes 10,000 parts at most, so those of a very large file have to grow."""
_MAX_WRITEV_PIECES = 1024
_REQUESTS_AT_ONCE = 16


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
    """Each part is sent while the next is made. A file of one part takes one request.

    An object store shows an upload only when it is complete. Elsewhere the file is renamed.
    """

    def __init__(self, location: str, temporary: str) -> None:
        self._location = location
        self._atomic = location.partition(":")[0] in OBJECT_STORES
        self._upload = location if self._atomic else temporary
        self._filesystem, self._path = filesystem_of(self._upload)
        self._file: Any = None
        self._pieces: list[bytes] = []
        self._held_bytes = self._parts = 0
        self._sender = ThreadPoolExecutor(1, "tfdata-upload")
        self._sending: Future[None] | None = None
        self._done = False
        if not self._atomic:
            with storage_errors("write", location):
                self._filesystem.makedirs(posixpath.dirname(self._path), exist_ok=True)

    def write(self, pieces: list[bytes]) -> None:
        self._pieces += pieces
        self._held_bytes += sum(map(len, pieces))
        if self._held_bytes >= PART_BYTES << self._parts // _PARTS_PER_DOUBLING:
            self._wait_for_part()
            self._sending = self._sender.submit(self._send, self._take_held())
            self._parts += 1

    def _take_held(self) -> bytes:
        data, self._pieces, self._held_bytes = b"".join(self._pieces), [], 0
        return data

    def _send(self, data: bytes) -> None:
        if self._file is None:
            options = {"autocommit": False, "block_size": PART_BYTES} if self._atomic else {}
            self._file = self._filesystem.open(self._path, "wb", **options)
        self._file.write(data)

    def _wait_for_part(self) -> None:
        if self._sending is not None:
            with storage_errors("write", self._location):
                self._sending.result()

    def commit(self) -> None:
        self._wait_for_part()
        with storage_errors("write", self._location):
            if self._atomic and self._file is None:
                self._filesystem.pipe_file(self._path, self._take_held())
            else:
                self._send(self._take_held())
                self._file.close()
                self._file.commit() if self._atomic else move(self._upload, self._location)
        self._done = True

    def discard(self) -> None:
        self._sender.shutdown()
        file, self._file, self._pieces = self._file, None, []
        if self._done or file is None:
            return
        # The failure that led here matters more than one in cleaning up after it.
        with suppress(Exception):
            if self._atomic:
                file.closed = True  # Or the garbage collector would send what it still holds.
                file.discard()
            else:
                file.close()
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
        (filesystem, path), (_, new_path) = filesystem_of(source), filesystem_of(destination)
        if destination.partition(":")[0] in OBJECT_STORES or has_magic(path + new_path):
            # `mv` would take glob characters in the names for a pattern.
            filesystem.cp_file(path, new_path)
            filesystem.rm_file(path)
        else:
            filesystem.mv(path, new_path)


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
        if not entry["name"].endswith("/") or entry["type"] == "directory"  # Not a folder's own marker.
    }


def check_writable(location: str) -> None:
    if not is_url(location):
        return
    filesystem, path = filesystem_of(location)
    if protocol_of(filesystem) == "http":
        raise UsageError(
            "a web server can only be read; write to a bucket or a path", file=display_name(location)
        )
    if location.partition(":")[0] in OBJECT_STORES and "/" not in path:
        example = posixpath.join(display_name(location), "train")
        raise UsageError(
            f"this is a bucket; name the output inside it, such as {example!r}", file=display_name(location)
        )


def for_each(function: Callable[[T], R], items: Collection[T], folder: str) -> list[R]:
    """`map`, with many calls at once if each has to wait for the store that holds `folder`."""
    if folder.partition(":")[0] not in OBJECT_STORES or len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "tfdata-store") as pool:
        return list(pool.map(function, items))


def flush_folder(folder: str) -> None:
    """Make the renames in a local folder survive a power cut, where its file system allows that."""
    if not is_url(folder):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def abort_uploads(folder: str, is_ours: Callable[[str], bool]) -> None:
    """Drop the unfinished uploads of killed writers, which S3 would keep, unseen and billed, for ever.

    `is_ours` gets each one's path within `folder`.
    """
    if not folder.startswith(("s3://", "s3a://")):
        return
    filesystem, path = filesystem_of(folder)
    bucket, _, key = path.partition("/")
    start = posixpath.join(key, "")
    with suppress(Exception):  # Listing them takes a permission that writing does not.
        for upload in filesystem.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=start).get(
            "Uploads", ()
        ):
            if is_ours(upload["Key"].removeprefix(start)):
                filesystem.abort_mpu(bucket, upload["Key"], upload["UploadId"])
