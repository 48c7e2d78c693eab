"""Which client speaks to which store."""

from typing import Any

from tfdata.formats.remote.gcs import GcsObject
from tfdata.formats.remote.http import WebObject
from tfdata.formats.remote.hub import HubObject
from tfdata.formats.remote.objects import RemoteObject, Served, protocol_of
from tfdata.formats.remote.s3 import S3Object

_KINDS: dict[str, type[RemoteObject]] = {
    "s3": S3Object,
    "gs": GcsObject,
    "gcs": GcsObject,
    "http": WebObject,
    "hf": HubObject,
}


def remote_object(filesystem: Any, path: str, name: str, served: Served) -> RemoteObject:
    return _KINDS.get(protocol_of(filesystem), RemoteObject)(filesystem, path, name, served)
