"""Which client speaks to which store."""

from typing import Any

from tfdata.storage.remote.gcs import GcsObject
from tfdata.storage.remote.http import WebObject
from tfdata.storage.remote.hub import HubObject
from tfdata.storage.remote.objects import RemoteObject, Served, protocol_of
from tfdata.storage.remote.s3 import S3Object

_KINDS: dict[str, type[RemoteObject]] = {
    "s3": S3Object,
    "gs": GcsObject,
    "gcs": GcsObject,
    "http": WebObject,
    "hf": HubObject,
}


def remote_object(filesystem: Any, path: str, name: str, served: Served) -> RemoteObject:
    return _KINDS.get(protocol_of(filesystem), RemoteObject)(filesystem, path, name, served)
