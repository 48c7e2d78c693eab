"""Following a redirect to the very URL that the server gave. Escaping it anew would break its signature."""

from string import punctuation
from typing import Any
from urllib.parse import quote

import aiohttp


class _Response(aiohttp.ClientResponse):
    @property
    def headers(self) -> Any:
        """With spaces and the like escaped in `Location`, where careless servers leave them as they are."""
        headers = super().headers
        given = headers.get("Location", "")
        if (escaped := quote(given, safe=punctuation, errors="surrogateescape")) == given:
            return headers
        mended = headers.copy()
        mended["Location"] = escaped
        return mended


SESSION_OPTIONS: dict[str, Any] = {"requote_redirect_url": False, "response_class": _Response}
