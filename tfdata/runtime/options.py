"""The options of one run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

from tfdata.core.cores import usable_cores
from tfdata.core.errors import UsageError, check_count

Ending: TypeAlias = Literal["rows", "anywhere", "host", "gpu"]
"""Where arrays must be after some work. "rows" is anywhere, and on their way into a batch."""

_MOST_GPU_WORKERS = 16
"""A GPU run has no more workers by default, since each holds a batch in GPU memory."""


@dataclass(frozen=True)
class RunOptions:
    seed: int = 0
    epoch: int = 0
    workers: int = 0
    device: str = "cpu"
    processes: bool = False
    is_exact: bool = False
    """Whether the records become a table, so that sources need not round values as features do."""
    key_names: tuple[str, ...] = ()
    """The entries that records are told apart by, which must not be rounded either."""

    def with_keys(self, names: Iterable[str]) -> Self:
        return replace(self, key_names=(*self.key_names, *names))

    @classmethod
    def checked(cls, seed: int, epoch: int, workers: int | None, device: object, processes: bool) -> Self:
        # `str` lets a torch.device pass too.
        if not re.fullmatch(r"cpu|cuda(:\d+)?", str(device)):
            raise UsageError(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}')
        if processes and str(device) != "cpu":
            raise UsageError("processes=True cannot be combined with a GPU: its arrays stay in one process")
        cores = usable_cores() if str(device) == "cpu" else min(usable_cores(), _MOST_GPU_WORKERS)
        return cls(
            check_count("seed", seed, minimum=0),
            check_count("epoch", epoch, minimum=0),
            cores if workers is None else check_count("workers", workers, minimum=0),
            str(device),
            processes,
        )

    def located(self) -> Self:
        """With the GPU that "cuda" means on this thread. Without one, says what is missing."""
        if self.device == "cpu":
            return self
        from tfdata.kernels.cuda.card import find_card

        return replace(self, device=find_card(self.device).name)
