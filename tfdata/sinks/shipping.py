"""What a Ray task gets from the driver: a source, part by part, and a way to tell that it sees the output.

A part carries the index of its file. Each is put in Ray's object store once, and a worker process keeps
those that its current task needs, so no task is sent the index of a whole dataset.
"""

import posixpath
import socket
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import ray

from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.version import __version__
from tfdata.formats.source import Part, Source, place_sample
from tfdata.order.orders import Order, Places
from tfdata.runtime.processes import pickled, unpickled
from tfdata.storage.files import remove, write_file
from tfdata.storage.locations import display_name, filesystem_of, storage_errors

_NOWHERE = Source("", (), place_sample)


class Environment:
    """What has to be the same in a worker as in the driver."""

    def __init__(self) -> None:
        from fsspec.config import conf

        self._version = __version__
        self._storage_options = conf

    def adopt(self) -> None:
        from fsspec.config import conf

        if self._version != __version__:
            raise UsageError(
                f"the driver has tfdata {self._version}, but {socket.gethostname()} has {__version__}"
            )
        for protocol, options in self._storage_options.items():
            conf[protocol] = conf.get(protocol, {}) | options


def put(value: Any) -> Any:
    """A reference to `value`, whose arrays the processes of one node share."""
    try:
        return ray.put(value)
    except Exception as error:
        pickled(value)  # If that is the cause, this says so plainly.
        raise UsageError(f"this cannot be sent to the cluster: {error}") from error


def received(value: Any) -> Any:
    """What a reference or pickled bytes hold."""
    try:
        return unpickled(value) if isinstance(value, bytes) else ray.get(value)
    except (ImportError, ray.exceptions.RaySystemError) as error:
        cause = str(getattr(error, "client_exc", error))
        reason = f"{socket.gethostname()} cannot load this pipeline ({cause})"
        raise UsageError(f"{reason}; install its modules there, or name them in Ray's runtime_env") from error


@dataclass(frozen=True)
class Shipment:
    """A source and its plan, in the object store."""

    contents: Any
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, source: Source, plan: Any) -> "Shipment":
        bare = pickled((replace(source, parts=(), scan_parts=None), plan))
        names, parts = [part.name for part in source.parts], [put(part) for part in source.parts]
        return cls(put((Environment(), bare, names, parts)))

    def open(self, order: Order) -> tuple[Order, Any]:
        """In a worker: a `detached` order over the source again, and the plan."""
        global _opened
        if _opened is None or _opened.identity != self.identity:
            _opened = None
            _opened = _Opened(self.identity, *ray.get(self.contents))
        # A global shuffle comes back to the same parts in task after task.
        return order.over(
            _opened.source_with(order.files_used(), keep=isinstance(order, Places))
        ), _opened.plan


def detached(order: Order) -> Order:
    return order.over(_NOWHERE)


class _Opened:
    def __init__(
        self, identity: str, environment: Environment, bare: bytes, names: list[str], parts: list[Any]
    ) -> None:
        environment.adopt()
        self.identity = identity
        self._source: Source
        self._source, self.plan = received(bare)
        self._references = parts
        self._absent = [_Absent(name) for name in names]
        self._held: dict[int, Part] = {}

    def source_with(self, files: Sequence[int], keep: bool) -> Source:
        if not keep:
            self._held = {file: self._held[file] for file in files if file in self._held}
        if missing := [file for file in files if file not in self._held]:
            self._held.update(zip(missing, received([self._references[file] for file in missing])))
        parts = [self._held.get(file, absent) for file, absent in enumerate(self._absent)]
        return replace(self._source, parts=parts)


_opened: _Opened | None = None


class _Absent(Part):
    """Keeps the place of a part that this task does not read."""

    def __init__(self, name: str) -> None:
        self.name = name


class Beacon:
    """A file in the output's work folder. A node that cannot see it would write where nobody looks."""

    def __init__(self, work: str) -> None:
        self._location = posixpath.join(work, f"{uuid.uuid4().hex}.beacon.tmp")
        write_file(self._location, b"")

    def check(self, output: str) -> None:
        filesystem, path = filesystem_of(self._location)
        with storage_errors("write", output):
            try:
                filesystem.info(path)
            except FileNotFoundError:
                advice = "on a cluster, write to a bucket or to a file system that every node mounts"
                reason = f"{socket.gethostname()} does not see the driver's output folder; {advice}"
                raise UsageError(reason, file=display_name(output)) from None

    def remove(self) -> None:
        with suppress(TFDataError):  # Then it goes with the other temporary files.
            remove(self._location)
