"""Pipelines as Keras datasets."""

from collections.abc import Sequence
from typing import Any

import keras

from tfdata.core.batches import PADDING
from tfdata.core.errors import MissingEntryError, UsageError
from tfdata.core.policy import Skip
from tfdata.pipeline import Pipeline, Run
from tfdata.pipeline.pipeline import plan_of
from tfdata.plan.node import UnsizedError
from tfdata.runtime.options import RunOptions

__all__ = ["Dataset"]

_PEEKED = 3
"""Keras looks at up to so many batches to learn their shapes, and then starts again."""
_ADVICE = "repeat() the plan and pass steps_per_epoch, or fix its length with shard(0, 1, even=True)"


class Dataset(keras.utils.PyDataset):  # type: ignore[misc]
    """The batches of `pipeline` for `fit`, `evaluate` and `predict`, in the pipeline's order.

    `x` and `y` each name an entry, or several for a dict. Rows that `__padding__` marks have a weight of 0.
    Each of Keras's epochs is a new epoch of the plan, from `epoch` on. An endless plan just goes on.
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
        plan, self._options = plan_of(pipeline), RunOptions.checked(seed, epoch, workers, "cpu", False)
        if not plan.tree.gives_batches:
            raise UsageError("Keras takes batches; add batch() to the plan")
        try:
            self._length = None if plan.tree.is_endless else plan.length(epoch)
        except UnsizedError as error:
            raise UsageError(
                f"Keras must know the number of batches; {_ADVICE}", stage=error.stage
            ) from error
        self._pipeline, self._names, self._on_error = pipeline, [x] if y is None else [x, y], on_error
        self._epoch, self._given = epoch, 0
        self._run: Run | None = None

    @property
    def num_batches(self) -> int | None:
        return self._length

    def on_epoch_begin(self) -> None:
        if self._length is not None:
            self._start_again()

    def _start_again(self) -> None:
        if self._run is not None:
            self._run.close()
        self._epoch += self._given > _PEEKED or self._given == self._length
        self._run, self._given = None, 0

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        """The next batch. Keras's own shuffle of the indexes has no say."""
        if self._given == self._length:
            self._start_again()
        if self._run is None:
            seed, workers = self._options.seed, self._options.workers
            self._run = self._pipeline.run(
                seed=seed, epoch=self._epoch, workers=workers, on_error=self._on_error
            )
        if (batch := next(self._run, None)) is None:
            raise UsageError(f"skipped records have left the epoch short of its batches; {_ADVICE}")
        self._given += 1
        values = tuple(_selected(batch, names) for names in self._names)
        return (
            (*values, (~batch[PADDING]).astype("float32")) if PADDING in batch and len(values) > 1 else values
        )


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
