"""Connecting to a Ray cluster, or starting a private one."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from tfdata.core.cores import usable_cores
from tfdata.core.errors import StorageError, UsageError

_CONNECT_SECONDS = 10
_QUIET = {"logging_level": logging.ERROR}
_our_addresses: list[str] = []
"""The address that an outer `connected` was given, as it was spelt."""


def import_ray() -> Any:
    try:
        import ray
    except ImportError as error:
        raise UsageError("install tfdata's 'ray' extra to use Ray") from error
    return ray


@contextmanager
def connected(address: str | None, cores: int | None = None) -> Iterator[None]:
    """Be connected meanwhile. A connection that was there before is used, and stays.

    With no address, here or in RAY_ADDRESS, a Ray with `cores` CPUs is started on this machine.
    """
    ray = import_ray()
    if ray.is_initialized():
        if (
            address not in (None, "auto", *_our_addresses)
            and address != ray.get_runtime_context().gcs_address
        ):
            raise UsageError(
                "this process is connected to Ray already; give no address, or ray.shutdown() first"
            )
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    _our_addresses.append(address)
    try:
        with _sigterm_kept():
            _start(ray, cores or usable_cores()) if address == "local" else _connect(ray, address)
        yield
    finally:
        _our_addresses.pop()
        ray.shutdown()


def _start(ray: Any, cores: int) -> None:
    from unittest.mock import patch

    # The workers find the modules that this process does.
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    try:
        with private_nodes(), patch.dict(os.environ, PYTHONPATH=paths):
            ray.init("local", num_cpus=cores, num_gpus=0, include_dashboard=False, **_QUIET)
    except Exception as error:
        raise StorageError(f"cannot start Ray: {error}") from error


@contextmanager
def private_nodes() -> Iterator[None]:
    """Ray nodes that start meanwhile listen on loopback only, and contact nothing else."""
    from unittest.mock import patch

    from ray._private import node, ray_constants

    # Despite its name, Ray's switch for single-machine use works on Linux too.
    settings = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, settings))
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # Even with the dashboard and usage statistics off, this process asks the clouds' metadata services
        # where it runs. Ray has no option against that, and tasks do not need the process.
        stack.enter_context(patch.object(node.Node, "start_api_server", lambda *_, **__: None))
        yield


def _connect(ray: Any, address: str) -> None:
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.hostname and place.port:
            # Ray itself would go on trying for minutes.
            socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
        ray.init(address, **_QUIET)
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise StorageError(f"cannot connect to Ray at {address}: {cause}") from error


@contextmanager
def _sigterm_kept() -> Iterator[None]:
    """`ray.init` installs a handler of its own."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
