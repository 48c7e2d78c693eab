"""Files on the Hugging Face Hub, read through its client's session: its file system gives no version."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfdata.core.errors import StorageError
from tfdata.storage.remote.http import ANSWERED, SILENT_SECONDS, Answer, HttpObject
from tfdata.storage.remote.objects import Details


class HubObject(HttpObject):
    def details(self) -> Details:
        if self._filesystem.isdir(self._path):
            raise self._is_a_folder()
        found = super().details()
        # A listing has no version, and a file's stamp must not depend on whether it came from one.
        self._served.version = found.version
        return found._replace(version=None)

    @contextmanager
    def _get(self, headers: dict[str, str]) -> Iterator[Answer]:
        from huggingface_hub.utils import build_hf_headers, get_session

        headers = build_hf_headers(token=self._filesystem.token) | {"Accept-Encoding": "identity"} | headers
        response = get_session().get(
            self._filesystem.url(self._path), headers=headers, timeout=SILENT_SECONDS
        )
        if response.status_code not in ANSWERED:
            raise self._explained(response)
        # The Hub names the content of a large file as it redirects to wherever that is kept.
        linked = (each.headers.get("X-Linked-Etag") for each in [*response.history, response])
        tag = next(filter(None, linked), response.headers.get("ETag"))
        version = tag and ("etag", tag.removeprefix("W/").strip('"'))
        yield Answer(response.status_code, response.headers, version, [response.content])

    def _explained(self, response: Any) -> Exception:
        status, words = response.status_code, response.headers.get("X-Error-Message", "")
        if status in (401, 403):  # Access is given to a whole repository, so this is no one file's fault.
            return StorageError(f"cannot read: the server answered {status} {words}".strip(), file=self.name)
        # The Hub says when its rate limit starts anew in a header of its own.
        reset = re.search(r"\bt=(\d+)", response.headers.get("RateLimit", "")) if status == 429 else None
        return self._refusal(status, words, {"Retry-After": reset[1]} if reset else response.headers)
