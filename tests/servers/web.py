"""A web server on loopback that can be made to misbehave."""

import re
import zlib
from dataclasses import dataclass, field

from tests.servers.handler import Handler


@dataclass
class Site:
    url: str = ""
    files: dict = field(default_factory=dict)
    ranges: bool = True
    lengths: bool = True
    etags: bool = True
    cut_after: int | None = None
    """Every answer breaks off after this many bytes..."""
    cuts_left: float = float("inf")
    """...as long as this lasts."""
    statuses: list = field(default_factory=list)
    """Errors to give to the next requests."""
    retry_after: str | None = None
    """Sent with those errors."""
    redirects: dict = field(default_factory=dict)
    paths: list = field(default_factory=list)
    """Of each request, as it was sent."""
    gate: object = None
    """Called with the same two numbers as `asked` gets, before each answer."""
    asked: list = field(default_factory=list)
    """The first byte and the length of each answer."""

    def put(self, name, data):
        self.files[name] = data
        return f"{self.url}/{name}"


class WebHandler(Handler):
    def do_GET(self):
        site = self.server.site
        data = site.files.get(self.path[1:].partition("?")[0])
        site.paths.append(self.path)
        if self.path in site.redirects:
            return self.answer(302, headers={"Location": site.redirects[self.path]})
        if site.statuses or data is None:
            pause = {"Retry-After": site.retry_after} if site.retry_after else {}
            return self.answer(site.statuses.pop(0) if site.statuses else 404, headers=pause)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")) if site.ranges else None
        start, stop = (
            (int(wanted[1]), min(int(wanted[2] or 2**62) + 1, len(data))) if wanted else (0, len(data))
        )
        if wanted and start >= len(data):
            return self.send_error(416)
        site.asked.append((start, stop - start))
        if site.gate:
            site.gate(start, stop - start)
        self.send_response(206 if wanted else 200)
        if wanted:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}")
        if site.etags:
            self.send_header("ETag", f'"{zlib.crc32(data)}"')
        body = data[start:stop]
        if site.lengths:
            self.send_header("Content-Length", str(len(body)))
        else:
            self.send_header("Transfer-Encoding", "chunked")
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body) if body else b"0\r\n\r\n"
        self.end_headers()
        if site.cut_after is not None and len(body) > site.cut_after and site.cuts_left > 0:
            site.cuts_left -= 1
            body, self.close_connection = body[: site.cut_after], True
        return self.wfile.write(body)
