"""Pipelines as Keras datasets."""

import inspect
import traceback
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from functools import partial
from types import FrameType
from typing import Any

import keras

from tfdata.core.batches import PADDING
from tfdata.core.errors import MissingEntryError, UsageError
from tfdata.core.policy import Skip
from tfdata.core.step import leaves
from tfdata.pipeline import Pipeline
from tfdata.pipeline.pipeline import plan_of
from tfdata.plan.node import UnsizedError
from tfdata.plan.read import Read, shards_in
from tfdata.plan.stages.distribute import ranks_sharing
from tfdata.runtime.options import RunOptions

__all__ = ["Dataset"]

_PEEKING = "_symbolic_build", "_maybe_symbolic_build", "get_tf_dataset"
"""These of Keras's functions look at a few batches to learn their shapes, which is no epoch."""


class Dataset(keras.utils.PyDataset):  # type: ignore[misc]
    """The batches of `pipeline` for `fit`, `evaluate` and `predict`, in the pipeline's order.

    `x` and `y` each name an entry, or several for a dict. Each pass of Keras's is a new epoch of the plan,
    from `epoch` on. Rows that `__padding__` marks are left out or, with several ranks, have a weight of 0.
    Keras must know the number of batches, so a plan with no length is run once here to count them.

    >>> import keras
    >>> from tfdata.integrations.keras import Dataset
    >>> rows = Pipeline.from_samples([{"x": np.float32([n]), "y": 2.0 * n} for n in range(8)])
    >>> model = keras.Sequential([keras.layers.Dense(1)])
    >>> model.predict(Dataset(rows.batch(4), "x"), verbose=0).shape
    (8, 1)
    """

    def __init__(
        self,
        pipeline: Pipeline,
        x: str | Sequence[str],
        y: str | Sequence[str] | None = None,
        *,
        seed: int = 0,
        epoch: int = 0,
        workers: int | None = None,
        on_error: Skip | None = None,
    ) -> None:
        super().__init__()
        tree, self._options = plan_of(pipeline).tree, RunOptions.checked(seed, epoch, workers, "cpu", False)
        if not tree.gives_batches:
            raise UsageError("Keras takes batches; add batch() to the plan")
        self._pipeline, self._names, self._on_error = pipeline, [x] if y is None else [x, y], on_error
        shards = [
            shard for node in tree.walk() if isinstance(node, Read) for shard in shards_in(node.ordering)
        ]
        self._has_peers = max([ranks_sharing(tree) or 1, *(shard.world_size for shard in shards)]) > 1
        self._epoch, self._given = epoch, 0
        self._length = None if tree.is_endless else self._counted()
        self._batches = self._epochs_batches(on_error)
        self._reader: FrameType | None = None
        self._is_an_epoch = False

    def _counted(self) -> int:
        plan = plan_of(self._pipeline)
        steps = leaves(step for node in plan.tree.walk() for step in node.steps)
        if self._on_error is None and not any(step.filters for step in steps):
            with suppress(UnsizedError):
                return plan.length(self._epoch)
        plan.source.require_rereadable("counting the batches for Keras")
        return sum(1 for _ in self._epochs_batches(self._on_error and Skip(self._on_error.limit)))

    @property
    def num_batches(self) -> int | None:
        return self._length

    def _epochs_batches(self, on_error: Skip | None) -> Generator[tuple[Any, ...], None, None]:
        seed, workers = self._options.seed, self._options.workers
        with closing(
            self._pipeline.run(seed=seed, epoch=self._epoch, workers=workers, on_error=on_error)
        ) as run:
            for batch in run:
                values = tuple(_selected(batch, names) for names in self._names)
                if PADDING not in batch:
                    yield values
                elif self._has_peers:
                    weights = (
                        keras.tree.map_structure(partial(_weights, batch[PADDING]), y) for y in values[1:]
                    )
                    yield (*values, *weights)
                elif (is_real := ~batch[PADDING]).any():
                    yield keras.tree.map_structure(lambda value: value[is_real], values)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        """The next batch. Keras's own shuffle of the indexes has no say."""
        # Keras reads each pass through a generator of its own, and tells of a new one in no other way.
        callers = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
        reader = next((frame for frame in callers if frame.f_code.co_flags & inspect.CO_GENERATOR), None)
        if reader is not self._reader or not self._given or self._given == self._length:
            self._batches.close()
            self._epoch += self._is_an_epoch
            self._is_an_epoch = not any(frame.f_code.co_name in _PEEKING for frame in callers)
            self._batches, self._given, self._reader = self._epochs_batches(self._on_error), 0, reader
        batch, self._given = next(self._batches, None), self._given + 1
        if batch is None or (self._given == self._length and next(self._batches, None) is not None):
            raise UsageError(
                f"Keras needs one number of batches, and epoch {self._epoch} does not have the "
                f"{self._length:,} of the first; repeat() the plan and pass steps_per_epoch"
            )
        return batch


def _weights(is_padding: Any, target: Any) -> Any:
    """With the axes of `target`, so that they fit a loss for each step of a row too."""
    return (~is_padding).astype("float32").reshape(-1, *[1] * (target.ndim - 1))


def _selected(batch: dict[str, Any], names: str | Sequence[str]) -> Any:
    if not isinstance(names, str):
        return {name: _selected(batch, name) for name in names}
    if names not in batch:
        raise MissingEntryError.among(names, batch)
    if not hasattr(batch[names], "dtype"):
        raise UsageError(
            "Keras takes arrays of numbers, and this entry is text or bytes; decode it", field=names
        )
    return batch[names]
