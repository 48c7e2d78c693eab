"""How each kind of store is asked for one version of an object.

S3 and HTTP are spoken to through their fsspec file system's own connection, because fsspec's `cat_file`
starts a broken transfer again from its first byte, and does not say which version it has read.
"""

import errno
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

from tfdata.core.errors import StorageError

_VERSION_FIELDS = ("generation", "ETag", "etag", "Last-Modified", "LastModified", "mtime", "created")
_PIECE_BYTES = 1 << 20
_SILENT_SECONDS = 60
_WORTH_ASKING_AGAIN = (408, 429, 500, 502, 503, 504)
_REFUSALS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_BAD_CREDENTIALS = ("ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch")
_ESCAPED_URL = re.compile(r"(?:[\w\-.~:/?@!$&'()*+,;=]|%[0-9a-fA-F]{2})*", re.A)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")


class Details(NamedTuple):
    size: int | None
    version: tuple[str, str] | None
    """The name and value of something that changes when the object does."""
    has_ranges: bool = True

    @classmethod
    def from_info(cls, info: Mapping[str, Any]) -> "Details":
        return cls(info.get("size"), _version_in(info))

    def contradicts(self, other: "Details") -> bool:
        if self.size is not None and other.size is not None and self.size != other.size:
            return True
        return bool(
            self.version
            and other.version
            and self.version[0] == other.version[0]
            and self.version != other.version
        )


def _version_in(info: Mapping[str, Any]) -> tuple[str, str] | None:
    for name in _VERSION_FIELDS:
        if value := info.get(name):
            # A store's listing and its answer about one object may spell the same value differently.
            return name.lower(), str(value.timestamp() if isinstance(value, datetime) else value).strip('"')
    return None


class RemoteObject:
    """An object of any fsspec file system."""

    def __init__(self, filesystem: Any, path: str, name: str) -> None:
        self._filesystem = filesystem
        self._path = path
        self.name = name

    def details(self) -> Details:
        self._filesystem.invalidate_cache(self._path)
        info = self._filesystem.info(self._path)
        if info["type"] == "directory":
            advice = f"name the files in it with a pattern such as {self.name.rstrip('/') + '/*'!r}"
            raise StorageError(f"this is a folder; {advice}", file=self.name)
        return Details.from_info(info)

    def pieces(self, known: Details, start: int, stop: int | None) -> Generator[bytes, None, None]:
        """The bytes from `start` to `stop` of the version `known`, from one request, as they arrive."""
        data = self._filesystem.cat_file(self._path, start=start, end=stop)
        self._expect(known, self.details())
        yield data

    def _expect(self, known: Details, found: Details) -> None:
        if known.contradicts(found):
            raise self._changed()

    def _changed(self) -> StorageError:
        return StorageError("the file was changed while it was in use", file=self.name)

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


def _range(start: int, stop: int | None) -> str:
    return f"bytes={start}-{'' if stop is None else stop - 1}"


class S3Object(RemoteObject):
    def pieces(self, known: Details, start: int, stop: int | None) -> Generator[bytes, None, None]:
        bucket, key, version = self._filesystem.split_path(self._path)
        request = {"Bucket": bucket, "Key": key, "Range": _range(start, stop), **self._filesystem.req_kw}
        try:
            answer = self._filesystem.call_s3(
                "get_object", **request, **({"VersionId": version} if version else {})
            )
        except PermissionError as error:
            if getattr(error.__cause__, "response", {}).get("Error", {}).get("Code") in _BAD_CREDENTIALS:
                # This says nothing about one file, so no source may skip it as that file's fault.
                raise StorageError(f"cannot read: {error}", file=self.name) from error.__cause__
            raise
        except OSError:
            self._expect(known, self.details())  # An object that has shrunk refuses the range.
            raise
        body, served = answer["Body"], _CONTENT_RANGE.fullmatch(answer.get("ContentRange", ""))
        with self._closing(body):
            self._expect(known, Details(int(served[2]) if served else None, _version_in(answer)))
            yield from self._body(body)


class WebObject(RemoteObject):
    """Only GET is used: a signed URL allows nothing else."""

    def details(self) -> Details:
        with self._closing(self._request(0, 1)) as response:
            return _described(response)

    def pieces(self, known: Details, start: int, stop: int | None) -> Generator[bytes, None, None]:
        with self._closing(self._request(start, stop) if known.has_ranges else self._request()) as response:
            served = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            position = int(served[1]) if served and response.status == 206 else 0
            self._expect(known, _described(response))
            if response.status == 416 or position > start:
                raise self._changed()
            # A server may ignore the range, and send everything.
            for piece in self._body(response.content):
                if position + len(piece) > start:
                    yield piece[max(start - position, 0) : None if stop is None else stop - position]
                position += len(piece)
                if stop is not None and position >= stop:
                    return

    def _request(self, start: int | None = None, stop: int | None = None) -> Any:
        response = self._wait(self._get, {} if start is None else {"Range": _range(start, stop)})
        if response.status in (200, 206, 416):
            return response
        self._filesystem.loop.call_soon_threadsafe(response.close)
        reason = f"the server answered {response.status} {response.reason}"
        if response.status in _REFUSALS:
            raise OSError(_REFUSALS[response.status], reason)  # This makes the subclass for that number.
        if response.status in _WORTH_ASKING_AGAIN:
            raise OSError(errno.EIO, reason)
        raise StorageError(f"cannot read: {reason}", file=self.name)

    async def _get(self, headers: dict[str, str]) -> Any:
        import aiohttp
        import yarl

        # aiohttp's default limits the whole transfer, which may rightly take hours.
        patience = aiohttp.ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
        options = {"timeout": patience, **self._filesystem.kwargs}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
        # Escaping a signed URL anew would break its signature.
        url = yarl.URL(self._path, encoded=bool(_ESCAPED_URL.fullmatch(self._path)))
        session = await self._filesystem.set_session()
        # Offsets count the bytes as they are sent. The readers recognise compression by themselves.
        return await session.get(url, auto_decompress=False, **options)


def _described(response: Any) -> Details:
    version, extent = _version_in(response.headers), response.headers.get("Content-Range", "")
    if response.status == 200:
        return Details(response.content_length, version, has_ranges=False)
    if response.status == 416:  # Not even the first byte is there.
        return Details(0, version)
    served = _CONTENT_RANGE.fullmatch(extent)
    return Details(int(served[2]), version) if served else Details(None, version, has_ranges=False)


def remote_object(filesystem: Any, path: str, name: str) -> RemoteObject:
    kind = {"s3": S3Object, "http": WebObject}.get(protocol_of(filesystem), RemoteObject)
    return kind(filesystem, path, name)


def protocol_of(filesystem: Any) -> str:
    protocol = type(filesystem).protocol
    return str(protocol if isinstance(protocol, str) else protocol[0])
