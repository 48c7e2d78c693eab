import pytest

from tests.servers.s3 import aim_at, bucket_or_skip
from tests.servers.web import web_site


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr("tfdata.formats.remote.retries.FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def site(short_pauses):
    pytest.importorskip("aiohttp")
    with web_site() as site:
        yield site


@pytest.fixture
def bucket(monkeypatch, short_pauses):
    bucket = bucket_or_skip()
    aim_at(bucket.endpoint, monkeypatch)
    return bucket
