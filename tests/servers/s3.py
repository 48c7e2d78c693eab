"""The S3 server that .ci/s3-server starts, and a relay to it that cuts connections."""

import json
import os
import select
import socket
import socketserver
import threading
import uuid
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest

BUCKET = "tests"


class Bucket:
    """A folder of its own in the test bucket, seen through botocore and not through tfdata."""

    def __init__(self, endpoint):
        import botocore.config
        import botocore.session

        self.endpoint = endpoint
        self.prefix = uuid.uuid4().hex
        self.url = f"s3://{BUCKET}/{self.prefix}"
        keys = {"aws_access_key_id": "tests", "aws_secret_access_key": "tests"}
        self.client = botocore.session.Session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=endpoint,
            config=botocore.config.Config(signature_version="s3v4"),
            **keys,
        )
        if not self.client.list_buckets()["Buckets"]:
            with suppress(self.client.exceptions.ClientError):  # Another test process was quicker.
                self.client.create_bucket(Bucket=BUCKET)

    def put(self, name, data):
        self.client.put_object(Bucket=BUCKET, Key=f"{self.prefix}/{name}", Body=data)
        return f"{self.url}/{name}"

    def put_folder(self, folder, name):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{name}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.url}/{name}"

    def get(self, name):
        return self.client.get_object(Bucket=BUCKET, Key=f"{self.prefix}/{name}")["Body"].read()

    def names(self, folder):
        start = f"{self.prefix}/{folder}/"
        found = self.client.list_objects_v2(Bucket=BUCKET, Prefix=start).get("Contents", ())
        return sorted(entry["Key"].removeprefix(start) for entry in found if not entry["Key"].endswith("/"))

    def visible_files(self, folder):
        return {name: self.get(f"{folder}/{name}") for name in self.names(folder) if name[0] != "."}

    def unfinished_uploads(self):
        found = self.client.list_multipart_uploads(Bucket=BUCKET, Prefix=self.prefix)
        return [upload["Key"] for upload in found.get("Uploads", ())]


def bucket_or_skip():
    endpoint = os.environ.get("TFDATA_S3_ENDPOINT")
    if not endpoint:
        pytest.skip("no S3 server: run the tests through .ci/s3-server")
    pytest.importorskip("s3fs")
    return Bucket(endpoint)


def aim_at(endpoint, monkeypatch):
    """Send this process's s3:// URLs to `endpoint`, and those of the processes that it starts."""
    from fsspec.config import conf

    options = {"endpoint_url": endpoint, "key": "tests", "secret": "tests"}
    monkeypatch.setitem(conf, "s3", options)
    monkeypatch.setenv("FSSPEC_S3", json.dumps(options))


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        room = {"down": relay.down, "up": relay.up}
        with suppress(OSError), socket.create_connection(relay.target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select([client, server], [], [])[0]:
                    way, other = ("up", server) if end is client else ("down", client)
                    data = end.recv(1 << 16)
                    if way == "up":
                        room["down"] = relay.down
                    other.sendall(data[: room[way]])
                    room[way] -= len(data)
                    if room[way] < 0:
                        relay.cuts += 1
                    if not data or room[way] < 0:
                        return


@contextmanager
def cutting_relay(endpoint, down=2**62, up=2**62):
    """It cuts a connection `down` bytes into any answer, or once `up` bytes have been sent over it."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay, bind_and_activate=False) as relay:
        relay.daemon_threads, relay.block_on_close, relay.request_queue_size = True, False, 128
        relay.server_bind()
        relay.server_activate()
        relay.target = urlsplit(endpoint).hostname, urlsplit(endpoint).port
        relay.down, relay.up, relay.cuts = down, up, 0
        relay.url = f"http://127.0.0.1:{relay.server_address[1]}"
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
