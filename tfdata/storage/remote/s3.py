"""Objects in S3, read through s3fs's connection: its `cat_file` neither streams nor gives the version."""

from collections.abc import Generator
from typing import Any

from tfdata.core.errors import StorageError
from tfdata.storage.remote.http import CONTENT_RANGE, byte_range
from tfdata.storage.remote.objects import Details, RemoteObject, version_in
from tfdata.storage.remote.retries import Busy, cause_of

_ABOUT_ONE_OBJECT = ("AccessDenied", "InvalidObjectState", "NoSuchKey", "NoSuchVersion", "403", "404")
"""Any other refusal is about the account, the bucket or the clock, so no source may skip it."""


class S3Object(RemoteObject):
    def details(self) -> Details:
        try:
            return super().details()
        except (PermissionError, FileNotFoundError):
            # The answer to a HEAD has no body, so only a GET tells whose fault it is.
            with self._closing(self._get(0, 1)["Body"]):
                raise
        except OSError as error:
            raise _with_its_pause(error) from error.__cause__

    def pieces(self, known: Details, start: int, stop: int | None) -> Generator[bytes, None, None]:
        try:
            answer = self._get(start, stop)
        except OSError as error:
            if _response_of(error).get("Error", {}).get("Code") in ("InvalidRange", "416"):
                raise self._changed() from error
            raise
        served = CONTENT_RANGE.fullmatch(answer.get("ContentRange", ""))
        with self._closing(answer["Body"]) as body:
            self._expect(known, Details(int(served[2]) if served else None, version_in(answer)))
            self._served.is_gzipped = answer.get("ContentEncoding") == "gzip"
            yield from self._body(body)

    def _get(self, start: int, stop: int | None) -> Any:
        bucket, key, version = self._filesystem.split_path(self._path)
        request = {"Bucket": bucket, "Key": key, "Range": byte_range(start, stop), **self._filesystem.req_kw}
        try:
            return self._filesystem.call_s3(
                "get_object", **request, **({"VersionId": version} if version else {})
            )
        except (PermissionError, FileNotFoundError) as error:
            code = _response_of(error).get("Error", {}).get("Code")
            if code in _ABOUT_ONE_OBJECT:
                raise
            raise StorageError(
                f"cannot read: {cause_of(error)} ({code})", file=self.name
            ) from error.__cause__
        except OSError as error:
            raise _with_its_pause(error) from error.__cause__


def _response_of(error: OSError) -> dict[str, Any]:
    """s3fs raises its errors from botocore's, which hold the server's answer."""
    return getattr(error.__cause__, "response", None) or {}


def _with_its_pause(error: OSError) -> OSError:
    asked = _response_of(error).get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("retry-after")
    return Busy(cause_of(error), asked) if asked else error
