"""A real Ray cluster on loopback."""

import os
import secrets
import tempfile
from contextlib import contextmanager
from unittest.mock import patch

import pytest

# The defaults take most of a minute to declare a node dead.
QUICK_TO_NOTICE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 4,
}


@contextmanager
def ray_cluster(workers, cpus=1):
    """A head that runs no tasks, and `workers` nodes. Nothing is connected to it yet."""
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    from tfdata.sinks.cluster import private_nodes

    # A socket's path has to be short, and pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        own = {"RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN)}
        with patch.dict(os.environ, own), private_nodes():
            cluster = Cluster()
            try:
                cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=QUICK_TO_NOTICE)
                cluster.workers = [cluster.add_node(num_cpus=cpus, wait=False) for _ in range(workers)]
                cluster.wait_for_nodes(timeout=120)
                yield cluster
            finally:
                ray.shutdown()
                cluster.shutdown()


_TOKEN = secrets.token_hex(32)


def listening_addresses(process):
    """Where a process and all its descendants listen."""
    import psutil

    found = set()
    for each in [process, *process.children(recursive=True)]:
        try:
            found |= {
                link.laddr.ip for link in each.net_connections("tcp") if link.status == psutil.CONN_LISTEN
            }
        except psutil.NoSuchProcess:
            continue
    return {address.removeprefix("::ffff:") for address in found}
