"""Objects in Google Cloud Storage, read through gcsfs's session and with its credentials.

gcsfs's own calls list a folder to describe one object, do not say which version they have read, and expand
an object that is stored compressed, so that its size and its ranges no longer fit.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

from tfdata.core.errors import StorageError
from tfdata.storage.remote.http import ANSWERED, Answer, HttpObject, patience
from tfdata.storage.remote.objects import Details
from tfdata.storage.remote.retries import Busy

_ABOUT_THE_ACCOUNT = re.compile(
    r"billing|account ?(is )?(disabled|problem)|user ?project|quota|rate ?limit|service ?controls"
    r"|bucket does not exist",
    re.I,
)
_LONGEST_EXPLANATION = 4096


class GcsObject(HttpObject):
    def details(self) -> Details:
        bucket, key, generation = self._filesystem.split_path(self._path)
        if not key:
            raise self._is_a_folder()
        url = f"{self._filesystem.base}b/{bucket}/o/{quote(key, safe='')}?alt=json"
        try:
            with self._answer(url + f"&generation={generation}" * bool(generation), {}) as answer:
                stored = json.loads(b"".join(answer.body))
        except FileNotFoundError:
            with suppress(OSError):
                if self._filesystem.ls(self._path):
                    raise self._is_a_folder() from None
            raise
        return Details.from_info(stored | {"size": int(stored["size"])})

    @contextmanager
    def _get(self, headers: dict[str, str]) -> Iterator[Answer]:
        # Unless gzip is accepted, the service expands what is stored with that encoding, and ignores ranges.
        with self._answer(self._filesystem.url(self._path), headers | {"Accept-Encoding": "gzip"}) as answer:
            yield answer

    @contextmanager
    def _answer(self, url: str, headers: dict[str, str]) -> Iterator[Answer]:
        headers = {"Accept-Encoding": "identity"} | headers
        self._filesystem.credentials.apply(headers)
        if payer := self._filesystem.requester_pays:
            url += f"&userProject={quote(payer if isinstance(payer, str) else self._filesystem.project)}"
        with self._closing(self._wait(self._request, url, headers)) as response:
            body = self._body(response.content)
            if response.status not in ANSWERED:
                raise self._explained(
                    response, b"".join(body)[:_LONGEST_EXPLANATION].decode(errors="replace")
                )
            generation = response.headers.get("x-goog-generation")
            yield Answer(response.status, response.headers, generation and ("generation", generation), body)

    async def _request(self, url: str, headers: dict[str, str]) -> Any:
        import yarl

        session = await self._filesystem._set_session()
        exact = yarl.URL(url, encoded=True)
        return await session.get(exact, headers=headers, timeout=patience(), auto_decompress=False)

    def _explained(self, response: Any, explanation: str) -> Exception:
        words = explanation
        with suppress(ValueError, KeyError, TypeError):  # Downloads are refused in plain text.
            words = json.loads(explanation)["error"]["message"]
        refusal = self._refusal(response.status, f"{response.reason}: {words.strip()}", response.headers)
        if response.status == 401 and "Invalid Credentials" in words:
            return Busy(f"the server answered 401: {words}", None)  # The token may just have expired.
        about = explanation.replace(self._filesystem.split_path(self._path)[1], "")
        is_final = isinstance(refusal, PermissionError | FileNotFoundError)
        if response.status == 401 or (is_final and _ABOUT_THE_ACCOUNT.search(about)):
            # This says nothing about one file, so no source may skip it as that file's fault.
            return StorageError(
                f"cannot read: the server answered {response.status}: {words}", file=self.name
            )
        return refusal
