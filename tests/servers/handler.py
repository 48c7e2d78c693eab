"""What the stand-ins for stores share: a server on loopback, and answers with ranges."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status, body=b"", headers=None):
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json", **(headers or {})}
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        return len(body)

    def answer_range(self, data, headers):
        """Returns how many bytes were sent."""
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not wanted:
            return self.answer(200, data, headers)
        start, stop = int(wanted[1]), min(int(wanted[2] or 2**62) + 1, len(data))
        if start >= len(data):
            return self.answer(416)
        return self.answer(
            206, data[start:stop], {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}", **headers}
        )

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    block_on_close = False
    request_queue_size = 128


@contextmanager
def serving(handler, site):
    """The handlers find `site` on their server, and it gets the server's `url`."""
    with _Server(("127.0.0.1", 0), handler) as server:
        server.site, site.url = site, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            server.shutdown()
