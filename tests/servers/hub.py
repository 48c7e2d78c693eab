"""The part of the Hugging Face Hub that its file system reads one dataset through."""

import re
from dataclasses import dataclass, field
from hashlib import sha256
from urllib.parse import parse_qs, urlsplit

from tests.servers.handler import Handler

REPOSITORY = "tests/data"


@dataclass
class Hub:
    url: str = ""
    files: dict = field(default_factory=dict)
    blobs: dict = field(default_factory=dict)
    refusal: int | None = None
    requests: int = 0
    """To the Hub itself, which redirects each download."""
    bytes_sent: int = 0

    def put(self, name, data):
        self.files[name] = digest = sha256(data).hexdigest()
        self.blobs[digest] = data
        return f"hf://datasets/{REPOSITORY}/{name}"

    def described(self, names):
        digests = {name: self.files[name] for name in names}
        return [
            {"type": "file", "path": name, "size": len(self.blobs[digest]), "oid": digest[:40]}
            for name, digest in digests.items()
        ]


class HubHandler(Handler):
    def do_GET(self):
        hub, path = self.server.site, urlsplit(self.path).path
        if path.startswith("/blobs/"):
            size = self.answer_range(hub.blobs[path.removeprefix("/blobs/")], {"ETag": '"of the CDN"'})
            hub.bytes_sent += size
            return None
        hub.requests += 1
        if found := re.fullmatch(rf"/datasets/{REPOSITORY}/resolve/main/(.+)", path):
            digest = hub.files[found[1]]
            moved = {"Location": f"{hub.url}/blobs/{digest}", "X-Linked-Etag": f'"{digest}"'}
            return self.answer(hub.refusal) if hub.refusal else self.answer(302, headers=moved)
        if path == f"/api/datasets/{REPOSITORY}/tree/main":
            return self.answer(200, hub.described(hub.files))
        if path in (f"/api/datasets/{REPOSITORY}", f"/api/datasets/{REPOSITORY}/revision/main"):
            return self.answer(200, {"id": REPOSITORY, "sha": "0" * 40})
        return self.answer(404, headers={"X-Error-Code": "EntryNotFound"})

    def do_POST(self):
        hub, asked = self.server.site, parse_qs(self.body().decode())["paths"]
        hub.requests += 1
        self.answer(200, hub.described(hub.files.keys() & asked))
