"""A web server on loopback that can be made to misbehave."""

import re
import threading
import zlib
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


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
    gate: object = None
    """Called with the same two numbers as `asked` gets, before each answer."""
    asked: list = field(default_factory=list)
    """The first byte and the length of each answer."""

    def put(self, name, data):
        self.files[name] = data
        return f"{self.url}/{name}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site = self.server.site
        data = site.files.get(self.path[1:].partition("?")[0])
        if site.statuses or data is None:
            return self.send_error(site.statuses.pop(0) if site.statuses else 404)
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

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


@contextmanager
def web_site():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.site, server.block_on_close = Site(f"http://127.0.0.1:{server.server_port}"), False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.site
        finally:
            server.shutdown()
