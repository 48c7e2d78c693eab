"""What both datasets need to live in several ranks and DataLoader workers."""

import os
from typing import Any

import torch
import torch.utils.data
from torch.utils.dlpack import from_dlpack

from tfdata.core.columns import is_on_gpu
from tfdata.core.errors import UsageError
from tfdata.runtime.processes import pickled, unpickled

MAX_LOADER_WORKERS = 1024


def shared(length: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    """Counters that DataLoader workers see too, persistent ones included."""
    return torch.zeros(length, dtype=dtype).share_memory_()  # type: ignore[no-untyped-call,no-any-return]


def plain(record: Any) -> Any:
    """A DataLoader turns NumPy's arrays into tensors, but does not know CuPy's."""
    if not isinstance(record, dict):
        return record
    return {name: from_dlpack(value) if is_on_gpu(value) else value for name, value in record.items()}


def this_worker() -> tuple[int, int]:
    loader = torch.utils.data.get_worker_info()
    return (0, 1) if loader is None else (loader.id, loader.num_workers)


def is_in_a_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


def has_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


class TravelsToWorkers:
    """Lambdas in its pipeline reach spawned workers too, and so does the rank."""

    _group_rank: tuple[int, int] | None = None

    def _rank(self) -> tuple[int, int]:
        """With the world size. It is looked up at each use, since a dataset may be older than its group."""
        if has_process_group():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        if self._group_rank is not None:
            return self._group_rank
        world_size = int(os.environ.get("WORLD_SIZE", "1"))
        if world_size > 1 and "RANK" not in os.environ:
            raise UsageError("WORLD_SIZE is set but RANK is not; pass rank and world_size")
        return int(os.environ.get("RANK", "0")), world_size

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        rank = self._rank() if has_process_group() else self._group_rank
        return vars(self) | {
            "_pipeline": pickled(vars(self)["_pipeline"]),
            "_current": None,
            "_group_rank": rank,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _pipeline=unpickled(state["_pipeline"]))
        for value in state.values():
            if isinstance(value, torch.Tensor):
                value.share_memory_()  # type: ignore[no-untyped-call]
