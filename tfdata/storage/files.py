"""The one way to write a file: whole or not at all."""

import os
import posixpath
import uuid
from collections import deque
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from typing import IO, Self, TypeVar

from tfdata.core.errors import UsageError
from tfdata.core.pool import Pool
from tfdata.core.waiting import Promise
from tfdata.storage.locations import (
    OBJECT_STORES,
    check_platform,
    display_name,
    filesystem_of,
    is_url,
    storage_errors,
)
from tfdata.storage.remote.objects import protocol_of
from tfdata.storage.uploads import ObjectUpload, S3Upload, Upload, rename

T = TypeVar("T")
R = TypeVar("R")

PART_BYTES = 8 << 20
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


def pending_file(location: str, scratch: str | None = None, expected_bytes: int = 0) -> PendingFile:
    """A file for `location`. Until it is committed it has a hidden name, in `scratch` or beside it."""
    folder = posixpath.dirname(location) if scratch is None else scratch
    temporary = posixpath.join(folder, f".{uuid.uuid4().hex}.tmp")
    if is_url(location):
        return _PendingUpload(location, temporary, expected_bytes)
    return _PendingLocalFile(location, temporary)


def write_file(location: str, data: bytes, scratch: str | None = None) -> None:
    with pending_file(location, scratch) as file:
        file.write([data])


class _PendingLocalFile(PendingFile):
    def __init__(self, location: str, temporary: str) -> None:
        self._location = location
        self._temporary = temporary
        check_platform()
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
    """Parts are sent while the next is made."""

    def __init__(self, location: str, temporary: str, expected_bytes: int) -> None:
        self._location = location
        self._expected_bytes = expected_bytes
        filesystem, path = filesystem_of(location)
        kind = ObjectUpload if location.partition(":")[0] in OBJECT_STORES else Upload
        kind = S3Upload if protocol_of(filesystem) == "s3" else kind
        self._upload = kind(filesystem, path, filesystem_of(temporary)[1])
        self._pieces: list[bytes | memoryview] = []
        self._held_bytes = self._parts = 0
        self._senders = Pool("tfdata-upload", self._upload.send, kind.parts_at_once)
        self._sending: deque[Promise[None]] = deque()
        self._done = False

    def write(self, pieces: list[bytes]) -> None:
        with storage_errors("write", self._location):
            for piece in pieces:
                rest: bytes | memoryview = piece
                while len(rest) >= (room := self._part_bytes() - self._held_bytes):
                    self._pieces.append(memoryview(rest)[:room])
                    rest = memoryview(rest)[room:]
                    self._send_held()
                self._pieces.append(rest)
                self._held_bytes += len(rest)

    def _part_bytes(self) -> int:
        return self._upload.part_bytes(self._parts + 1, PART_BYTES, self._expected_bytes)

    def _send_held(self) -> None:
        if not self._parts:
            self._upload.begin()
        if len(self._sending) == self._upload.parts_at_once:
            self._sending.popleft().result()
        self._parts += 1
        self._sending.append(self._senders.submit(self._parts, b"".join(self._pieces)))
        self._pieces, self._held_bytes = [], 0

    def commit(self) -> None:
        with storage_errors("write", self._location):
            if not self._parts:
                self._upload.put_whole(b"".join(self._pieces))
            else:
                if self._held_bytes:
                    self._send_held()
                while self._sending:
                    self._sending.popleft().result()
                self._upload.complete()
        self._done = True

    def discard(self) -> None:
        self._senders.close()
        if not self._done:
            # The failure that led here matters more than one in cleaning up after it.
            with suppress(Exception):
                self._upload.abort()
        self._done, self._pieces = True, []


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
        rename(filesystem, path, new_path, by_copying=destination.partition(":")[0] in OBJECT_STORES)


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
        check_platform()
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
    with closing(Pool("tfdata-store", function, _REQUESTS_AT_ONCE)) as pool:
        promises = [pool.submit(item) for item in items]
        return [promise.result() for promise in promises]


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
