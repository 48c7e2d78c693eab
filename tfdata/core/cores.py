"""How many cores this process can keep busy."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Those that this process may run on, within the quota of its container, its job or its service."""
    from joblib import cpu_count

    return int(min([cpu_count(), *_nested_quotas()]))


def _nested_quotas() -> Iterator[int]:
    """joblib reads the quota of the root group only, and Slurm and systemd set theirs below it."""
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # Version 2 has no names for its controllers, and one file for both numbers.
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # The group is hidden, or its quota is "max".
                    texts = ((_GROUPS / controllers / group / name).read_text() for name in names)
                    quota, period = map(int, " ".join(texts).split())
                    if quota > 0:
                        yield -(-quota // period)
