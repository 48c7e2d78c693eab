import pytest

from tests.servers.gcs import Storage, StorageHandler
from tests.servers.handler import serving
from tests.servers.hub import Hub, HubHandler
from tests.servers.s3 import aim_at, bucket_or_skip
from tests.servers.web import Site, WebHandler


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr("tfdata.storage.remote.retries.FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def site(short_pauses):
    pytest.importorskip("aiohttp")
    with serving(WebHandler, Site()) as site:
        yield site


@pytest.fixture
def bucket(monkeypatch, short_pauses):
    bucket = bucket_or_skip()
    aim_at(bucket.endpoint, monkeypatch)
    return bucket


@pytest.fixture
def gcs(monkeypatch, short_pauses):
    pytest.importorskip("gcsfs")
    from fsspec.config import conf

    with serving(StorageHandler, Storage()) as storage:
        monkeypatch.setitem(conf, "gs", {"endpoint_url": storage.url, "token": "anon"})
        yield storage


@pytest.fixture
def hub(monkeypatch, short_pauses):
    constants = pytest.importorskip("huggingface_hub.constants")
    from fsspec.config import conf

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with serving(HubHandler, Hub()) as hub:
        monkeypatch.setitem(conf, "hf", {"endpoint": hub.url, "token": False})
        yield hub
