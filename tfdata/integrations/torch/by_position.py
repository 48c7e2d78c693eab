"""The dataset for samplers."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch.utils.data

from tfdata.core.columns import Offset
from tfdata.core.errors import TFDataWarning, check_count
from tfdata.core.origin import EPOCH_SHIFT
from tfdata.integrations.torch.processes import (
    MAX_LOADER_WORKERS,
    TravelsToWorkers,
    plain,
    shared,
    this_worker,
)
from tfdata.pipeline import Pipeline
from tfdata.pipeline.pipeline import plan_of
from tfdata.plan.plan import Positions
from tfdata.runtime.options import RunOptions

_EPOCH_BITS, _FETCH_BITS = 32, 48
_FEW_REPEATS = 16
"""A look at some records, or a sampler's padding, is no second epoch."""


class MapDataset(TravelsToWorkers, torch.utils.data.Dataset[Any]):
    """Records by position, for use with a sampler. Call `set_epoch` for new random draws.

    A position that is asked for twice in an epoch has the same draws. With `fresh_draws` it has new ones each
    time, which then depend on the rank, the DataLoader worker and how many records that has fetched.

    >>> from tfdata.integrations.torch import MapDataset
    >>> dataset = MapDataset(Pipeline.from_tar("testdata/shapes.tar"))
    >>> len(dataset), dataset[1]["txt"]
    (24, b'square')
    """

    def __init__(self, pipeline: Pipeline, *, seed: int = 0, fresh_draws: bool = False) -> None:
        self._pipeline = pipeline
        self._seed = check_count("seed", seed, minimum=0)
        self._epoch = shared(1)
        self._current: tuple[int, Positions] | None = None
        self._length = len(self._positions())
        self._fetched = shared(MAX_LOADER_WORKERS) if fresh_draws else None
        self._is_watched = shared(1).fill_(plan_of(pipeline).tree.is_random and not fresh_draws)
        """Until `set_epoch` is called, or the warning about that has been given."""
        self._seen, self._repeats = shared(self._length * int(self._is_watched), torch.bool), shared(1)

    def set_epoch(self, epoch: int) -> None:
        """Have the records that are fetched from now on get the draws of `epoch`."""
        self._epoch.fill_(check_count("epoch", epoch, minimum=0))
        self._is_watched.zero_()
        if self._fetched is not None:
            self._fetched.zero_()

    def _positions(self) -> Positions:
        epoch, plan = int(self._epoch), plan_of(self._pipeline)
        if self._current is None or self._current[0] != epoch:
            self._current = epoch, Positions(plan, RunOptions(self._seed, epoch))
        return self._current[1]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Any:
        return self.__getitems__([position])[0]

    def __getitems__(self, positions: Sequence[int]) -> list[Any]:
        records = self._positions().records(positions, self._offset(len(positions)))
        if self._is_watched:
            self._warn_of_repeats(list(map(int, positions)))
        return list(map(plain, records))

    def _offset(self, count: int) -> Offset:
        """For fresh draws, each fetch is of an epoch of its own, far from those that users count."""
        if self._fetched is None:
            return 0
        worker = this_worker()[0]
        first = (
            (self._rank()[0] * MAX_LOADER_WORKERS + worker << _FETCH_BITS) + int(self._fetched[worker]) + 1
        )
        self._fetched[worker] += count
        return np.array(
            [number << _EPOCH_BITS + EPOCH_SHIFT for number in range(first, first + count)], object
        )

    def _warn_of_repeats(self, positions: list[int]) -> None:
        self._repeats += int(self._seen[positions].sum())
        self._seen[positions] = True
        if self._repeats >= min(self._length, max(_FEW_REPEATS, self._length // 100)):
            self._is_watched.zero_()
            message = (
                "records are being fetched again with the same random draws; call set_epoch before each "
                "epoch, or pass fresh_draws=True if the sampler repeats positions"
            )
            warnings.warn(message, TFDataWarning, stacklevel=3)
