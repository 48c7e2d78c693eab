"""How each kind of store is asked for one version of an object.

S3 and HTTP are spoken to through their fsspec file system's own connection, because fsspec's `cat_file`
starts a broken transfer again from its first byte, and does not say which version it has read.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from tfdata.core.errors import StorageError

_VERSION_FIELDS = ("generation", "ETag", "etag", "Last-Modified", "LastModified", "mtime", "created")
_PIECE_BYTES = 1 << 20
_SILENT_SECONDS = 60
_WORTH_ASKING_AGAIN = (408, 429, 500, 502, 503, 504)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")


class Details(NamedTuple):
    size: int | None
    version: str | None
    """Changes when the object does."""
    has_ranges: bool = True

    @classmethod
    def from_info(cls, info: Mapping[str, Any]) -> "Details":
        return cls(info.get("size"), _version_in(info))


def _version_in(info: Mapping[str, Any]) -> str | None:
    # Some stores quote an ETag in one answer and not in another.
    return next((str(info[name]).strip('"') for name in _VERSION_FIELDS if info.get(name)), None)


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

    def pieces(self, known: Details, start: int, stop: int | None) -> Iterator[bytes]:
        """The bytes from `start` to `stop` of the version `known`, from one request, as they arrive."""
        data = self._filesystem.cat_file(self._path, start=start, end=stop)
        self._expect(known, self.details())
        yield data

    def _expect(self, known: Details, found: Details) -> None:
        if any(None not in pair and pair[0] != pair[1] for pair in zip(known[:2], found[:2])):
            raise self._changed()

    def _changed(self) -> StorageError:
        return StorageError("the file was changed while it was in use", file=self.name)

    def _wait(self, coroutine_function: Any, *arguments: Any) -> Any:
        from fsspec.asyn import sync

        return sync(self._filesystem.loop, coroutine_function, *arguments)

    def _body(self, stream: Any, owner: Any) -> Iterator[bytes]:
        try:
            while True:
                pieces, error = self._wait(_receive, stream)
                yield from pieces
                if error is not None:
                    raise error
                if not pieces:
                    return
        finally:
            self._filesystem.loop.call_soon_threadsafe(owner.close)


async def _receive(stream: Any) -> tuple[list[bytes], Exception | None]:
    """About a megabyte for each trip to the event loop. What came before a failure is kept."""
    pieces, size = [], 0
    try:
        while size < _PIECE_BYTES and (piece := await stream.read(_PIECE_BYTES)):
            pieces.append(piece)
            size += len(piece)
    except Exception as error:
        return pieces, error
    return pieces, None


def _range(start: int, stop: int | None) -> str:
    return f"bytes={start}-{'' if stop is None else stop - 1}"


class S3Object(RemoteObject):
    def pieces(self, known: Details, start: int, stop: int | None) -> Iterator[bytes]:
        bucket, key, version = self._filesystem.split_path(self._path)
        request = {"Bucket": bucket, "Key": key, "Range": _range(start, stop), **self._filesystem.req_kw}
        try:
            answer = self._filesystem.call_s3(
                "get_object", **request, **({"VersionId": version} if version else {})
            )
        except OSError:
            self._expect(known, self.details())  # An object that has shrunk refuses the range.
            raise
        if _version_in(answer) != known.version and known.version is not None:
            self._filesystem.loop.call_soon_threadsafe(answer["Body"].close)
            raise self._changed()
        return self._body(answer["Body"], answer["Body"])


class WebObject(RemoteObject):
    """Only GET is used: a signed URL allows nothing else."""

    def details(self) -> Details:
        response = self._request(0, 1)
        self._filesystem.loop.call_soon_threadsafe(response.close)
        return _described(response)

    def pieces(self, known: Details, start: int, stop: int | None) -> Iterator[bytes]:
        response = self._request(start, stop) if known.has_ranges else self._request()
        found = _described(response)
        served = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        position = int(served[1]) if served and response.status == 206 else 0
        try:
            self._expect(known, found)
            if response.status == 416 or position > start:
                raise self._changed()
        except StorageError:
            self._filesystem.loop.call_soon_threadsafe(response.close)
            raise
        # A server may ignore the range, and send everything.
        with closing(self._body(response.content, response)) as body:  # type: ignore[type-var]
            for piece in body:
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
        if response.status in _WORTH_ASKING_AGAIN:
            raise ConnectionError(reason)
        raise StorageError(f"cannot read: {reason}", file=self.name)

    async def _get(self, headers: dict[str, str]) -> Any:
        import aiohttp

        # aiohttp's default limits the whole transfer, which may rightly take hours.
        patience = aiohttp.ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
        options = {"timeout": patience, **self._filesystem.kwargs}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
        session = await self._filesystem.set_session()
        # Offsets count the bytes as they are sent. The readers recognise compression by themselves.
        return await session.get(self._filesystem.encode_url(self._path), auto_decompress=False, **options)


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
