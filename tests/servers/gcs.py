"""The part of Google Cloud Storage's JSON API that gcsfs uses, for one bucket, with refusals to order."""

import gzip
import itertools
import json
import re
import zlib
from dataclasses import dataclass, field
from urllib.parse import parse_qs, unquote, urlsplit

from tests.servers.handler import Handler

BUCKET = "tests"
_generations = itertools.count(1_700_000_000_000_000)


@dataclass
class Stored:
    data: bytes
    encoding: str | None = None
    generation: int = field(default_factory=lambda: next(_generations))

    def described(self, name):
        time = "2026-01-01T00:00:00.000Z"
        return {
            "kind": "storage#object",
            "bucket": BUCKET,
            "name": name,
            "size": str(len(self.data)),
            "generation": str(self.generation),
            "etag": f"{zlib.crc32(self.data):x}",
            "updated": time,
            "timeCreated": time,
            **({"contentEncoding": self.encoding} if self.encoding else {}),
        }


@dataclass
class Storage:
    url: str = ""
    objects: dict = field(default_factory=dict)
    uploads: dict = field(default_factory=dict)
    refusal: object = None
    """Takes an object's name or a listing's prefix, and gives a status and a message, or `None`."""
    requests: list = field(default_factory=list)
    bytes_sent: int = 0

    def put(self, name, data, encoding=None):
        self.objects[name] = Stored(data, encoding)
        return f"gs://{BUCKET}/{name}"


class StorageHandler(Handler):
    def route(self):
        site, place, body = self.server.site, urlsplit(self.path), self.body()
        self.query = {name: values[0] for name, values in parse_qs(place.query).items()}
        found = re.fullmatch(
            r"(/\w+)?/storage/v1/b/([^/]+)(/o/?([^/]*)(?:/rewriteTo/b/\w+/o/(.+))?)?", place.path
        )
        service, bucket, has_objects, name, copy = (unquote(each or "") for each in found.groups())
        site.requests.append((self.command, name))
        if refusal := site.refusal and site.refusal(name or self.query.get("prefix", "")):
            return self.refuse(*refusal)
        if bucket != BUCKET:
            return self.refuse(404, "The specified bucket does not exist.")
        if service == "/upload":
            return self.upload(site, body)
        if not name:
            return self.answer(200, self.listing(site) if has_objects else {"name": BUCKET})
        if (stored := site.objects.get(name)) is None:
            return self.refuse(404, f"No such object: {BUCKET}/{name}")
        if self.command == "DELETE":
            del site.objects[name]
            return self.answer(204)
        if copy:
            site.put(copy, stored.data)
            return self.answer(200, {"done": True})
        if self.query.get("alt") != "media":
            return self.answer(200, stored.described(name))
        return self.download(site, stored)

    do_GET = do_POST = do_DELETE = route

    def refuse(self, status, message, headers=None):
        is_download = self.query.get("alt") == "media"
        self.answer(
            status,
            message.encode() if is_download else {"error": {"code": status, "message": message}},
            headers,
        )

    def download(self, site, stored):
        headers = {"x-goog-generation": stored.generation}
        if stored.encoding == "gzip" and "gzip" not in self.headers.get("Accept-Encoding", ""):
            # The service expands the object, and ignores any range.
            size = self.answer(200, gzip.decompress(stored.data), headers)
        else:
            size = self.answer_range(
                stored.data, headers | ({"Content-Encoding": "gzip"} if stored.encoding else {})
            )
        site.bytes_sent += size

    def listing(self, site):
        prefix, items, folders = self.query.get("prefix", ""), [], set()
        for name, stored in sorted(site.objects.copy().items()):
            if name.startswith(prefix):
                folder, slash, _ = name.removeprefix(prefix).partition("/")
                if slash and self.query.get("delimiter"):
                    folders.add(f"{prefix}{folder}/")
                else:
                    items.append(stored.described(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def upload(self, site, body):
        if self.query.get("uploadType") == "multipart":
            boundary = b"--" + self.headers.get_param("boundary").encode()
            _, description, content = re.split(rb"(?:\r?\n)?" + boundary, body)[:3]
            description, content = (
                re.split(rb"\r?\n\r?\n", each, maxsplit=1)[1] for each in (description, content)
            )
            return self.store(site, json.loads(description)["name"], content)
        if "upload_id" not in self.query:
            site.uploads[key := str(next(_generations))] = json.loads(body)["name"], bytearray()
            location = f"{site.url}/upload/storage/v1/b/{BUCKET}/o?uploadType=resumable&upload_id={key}"
            return self.answer(200, headers={"Location": location})
        name, data = site.uploads[self.query["upload_id"]]
        data += body
        if self.command == "POST" and self.headers["Content-Range"].endswith("/*"):
            return self.answer(308, headers={"Range": f"bytes=0-{len(data) - 1}"})
        del site.uploads[self.query["upload_id"]]
        return self.answer(499) if self.command == "DELETE" else self.store(site, name, bytes(data))

    def store(self, site, name, data):
        site.put(name, data)
        self.answer(200, site.objects[name].described(name))
