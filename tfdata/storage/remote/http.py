"""Objects that are read by ranged GETs, and web servers' in particular."""

import errno
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from tfdata.core.errors import StorageError
from tfdata.storage.remote.objects import Details, RemoteObject, Version, version_in
from tfdata.storage.remote.retries import Busy

SILENT_SECONDS = 60
CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
ANSWERED = (200, 206, 416)

_WORTH_ASKING_AGAIN = (408, 429, 500, 502, 503, 504)
_REFUSALS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_ESCAPED_URL = re.compile(r"(?:[\w\-.~:/?@!$&'()*+,;=]|%[0-9a-fA-F]{2})*", re.A)


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    version: Version | None
    body: Iterable[bytes]

    def details(self) -> Details:
        if self.status == 200:
            length = self.headers.get("Content-Length")
            return Details(None if length is None else int(length), self.version, has_ranges=False)
        if self.status == 416:  # Not even the first byte is there.
            return Details(0, self.version)
        served = CONTENT_RANGE.fullmatch(self.headers.get("Content-Range", ""))
        return Details(served and int(served[2]), self.version, has_ranges=served is not None)


def byte_range(start: int, stop: int | None) -> str:
    return f"bytes={start}-{'' if stop is None else stop - 1}"


class HttpObject(RemoteObject):
    """Only GET is used: a signed URL allows nothing else."""

    def _get(self, headers: dict[str, str]) -> AbstractContextManager[Answer]:
        """Raises unless the status is among `ANSWERED`."""
        raise NotImplementedError

    def details(self) -> Details:
        with self._get({"Range": byte_range(0, 1)}) as answer:
            return answer.details()

    def pieces(self, known: Details, start: int, stop: int | None) -> Generator[bytes, None, None]:
        with self._get({"Range": byte_range(start, stop)} if known.has_ranges else {}) as answer:
            served = CONTENT_RANGE.fullmatch(answer.headers.get("Content-Range", ""))
            position = int(served[1]) if served and answer.status == 206 else 0
            self._expect(known, answer.details())
            if answer.status == 416 or position > start:
                raise self._changed()
            self._served.is_gzipped = answer.headers.get("Content-Encoding") == "gzip"
            # A server may ignore the range, and send everything.
            for piece in answer.body:
                if position + len(piece) > start:
                    yield piece[max(start - position, 0) : None if stop is None else stop - position]
                position += len(piece)
                if stop is not None and position >= stop:
                    return

    def _refusal(self, status: int, words: str, headers: Mapping[str, str]) -> Exception:
        reason = f"the server answered {status} {words}"
        if status in _REFUSALS:
            return OSError(_REFUSALS[status], reason)  # This makes the subclass for that number.
        if status in _WORTH_ASKING_AGAIN:
            return Busy(reason, headers.get("Retry-After"))
        return StorageError(f"cannot read: {reason}", file=self.name)


def patience() -> Any:
    """aiohttp's default limits the whole transfer, which may rightly take hours."""
    import aiohttp

    return aiohttp.ClientTimeout(sock_connect=SILENT_SECONDS, sock_read=SILENT_SECONDS)


class WebObject(HttpObject):
    """Read through fsspec's session, since its `cat_file` neither streams nor says which version it read."""

    @contextmanager
    def _get(self, headers: dict[str, str]) -> Iterator[Answer]:
        with self._closing(self._wait(self._request, headers)) as response:
            if response.status not in ANSWERED:
                raise self._refusal(response.status, response.reason, response.headers)
            body = self._body(response.content)
            yield Answer(response.status, response.headers, version_in(response.headers), body)

    async def _request(self, headers: dict[str, str]) -> Any:
        import yarl

        options = {"timeout": patience(), **self._filesystem.kwargs}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
        # Escaping a signed URL anew would break its signature.
        url = yarl.URL(self._path, encoded=bool(_ESCAPED_URL.fullmatch(self._path)))
        session = await self._filesystem.set_session()
        # Offsets count the bytes as they are sent. The readers recognise compression by themselves.
        return await session.get(url, auto_decompress=False, **options)
