"""One version of an object in any store, and what the clients of the particular stores share."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from tfdata.core.errors import StorageError

Version: TypeAlias = tuple[str, str]
"""The name and value of something that changes when the object does."""

_VERSION_FIELDS = ("generation", "ETag", "etag", "Last-Modified", "LastModified", "mtime", "created")
_PIECE_BYTES = 1 << 20


class Details(NamedTuple):
    size: int | None
    version: Version | None
    has_ranges: bool = True

    @classmethod
    def from_info(cls, info: Mapping[str, Any]) -> "Details":
        return cls(info.get("size"), version_in(info))


def version_in(info: Mapping[str, Any]) -> Version | None:
    for name in _VERSION_FIELDS:
        if value := info.get(name):
            # A store's listing and its answer about one object may spell the same value differently.
            return name.lower(), str(value.timestamp() if isinstance(value, datetime) else value).strip('"')
    return None


@dataclass
class Served:
    """What the answers about one file have said so far."""

    version: Version | None = None
    """The first that was served, which pins a file whose listing gave none."""
    is_gzipped: bool = False
    """Whether it has `Content-Encoding: gzip`. Offsets and sizes count the stored bytes all the same."""


class RemoteObject:
    """An object of any fsspec file system."""

    def __init__(self, filesystem: Any, path: str, name: str, served: Served) -> None:
        self._filesystem = filesystem
        self._path = path
        self._served = served
        self.name = name

    def details(self) -> Details:
        self._filesystem.invalidate_cache(self._path)
        info = self._filesystem.info(self._path)
        if info["type"] == "directory":
            raise self._is_a_folder()
        return Details.from_info(info)

    def pieces(self, known: Details, start: int, stop: int | None) -> Generator[bytes, None, None]:
        """The bytes from `start` to `stop` of the version `known`, from one request, as they arrive."""
        from fsspec import AbstractFileSystem

        # fsspec's own `cat_file` opens a file, which by default fetches megabytes beyond what is read.
        is_buffered = type(self._filesystem).cat_file is AbstractFileSystem.cat_file
        options = {"cache_type": "none"} if is_buffered and not self._filesystem.async_impl else {}
        data = self._filesystem.cat_file(self._path, start=start, end=stop, **options)
        self._expect(known, self.details())
        yield data

    def _expect(self, known: Details, found: Details) -> None:
        self._served.version = pinned = known.version or self._served.version or found.version
        if None not in (known.size, found.size) and known.size != found.size:
            raise self._changed()
        if pinned and found.version and pinned[0] == found.version[0] and pinned != found.version:
            raise self._changed()

    def _changed(self) -> StorageError:
        return StorageError("the file was changed while it was in use", file=self.name)

    def _is_a_folder(self) -> StorageError:
        advice = f"name the files in it with a pattern such as {self.name.rstrip('/') + '/*'!r}"
        return StorageError(f"this is a folder; {advice}", file=self.name)

    def _wait(self, coroutine_function: Any, *arguments: Any) -> Any:
        from fsspec.asyn import sync

        return sync(self._filesystem.loop, coroutine_function, *arguments)

    def _body(self, stream: Any) -> Iterator[bytes]:
        while True:
            pieces, error = self._wait(_receive, stream)
            yield from pieces
            if error is not None:
                raise error
            if not pieces[-1]:
                return

    @contextmanager
    def _closing(self, response: Any) -> Iterator[Any]:
        try:
            yield response
        finally:
            self._filesystem.loop.call_soon_threadsafe(response.close)


async def _receive(stream: Any) -> tuple[list[bytes], Exception | None]:
    """About a megabyte for each trip to the event loop, even if a failure follows. `b""` is the end."""
    pieces: list[bytes] = []
    size = 0
    try:
        while size < _PIECE_BYTES and (not pieces or pieces[-1]):
            pieces.append(await stream.read(_PIECE_BYTES))
            size += len(pieces[-1])
    except Exception as error:
        return pieces, error
    return pieces, None


def protocol_of(filesystem: Any) -> str:
    protocol = type(filesystem).protocol
    return str(protocol if isinstance(protocol, str) else protocol[0])
