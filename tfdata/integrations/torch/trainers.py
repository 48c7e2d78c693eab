"""What Accelerate and Lightning are doing with a dataset.

Neither tells it, and each changes what the right records are. So the frames of the calling thread are asked.
"""

import inspect
import math
from typing import Any, NamedTuple

_ACCELERATE = "accelerate.data_loader"
_PREPARED = "DataLoaderDispatcher", "DataLoaderShard", "IterableDatasetShard"
_STATEFUL_LOADER = "torchdata.stateful_dataloader.stateful_dataloader"
_LIGHTNING = "lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop"


class Setup(NamedTuple):
    """Lightning sets up its loader again, after a checkpoint or for a reload."""

    epoch: int
    """The one that it goes on with."""
    epoch_was_over: bool = False
    """Whether it restores the loader to a state from after an epoch's last batch."""
    is_void: bool = False
    """Whether it will begin another pass for that epoch, so that this one must give nothing."""
    is_unsized: bool = False

    @property
    def passes(self) -> int:
        """How many the loader begins meanwhile. One that had found its end starts again by itself."""
        return 1 + (self.epoch_was_over and self.is_unsized)


class Caller(NamedTuple):
    deals: bool = False
    """Accelerate deals what it is given to the ranks, so it must be given everything."""
    fits: bool = False
    """Lightning has all ranks begin each pass together, and never calls a dataset's `set_epoch`."""
    setup: Setup | None = None
    first_worker: int = 0
    """The one that a restored loader takes its next batch from, even if that begins an epoch."""
    saves: bool = False
    """Lightning asks every rank for its state, and gives all of them back that of rank 0."""
    ahead: int = 0
    """It reads a batch ahead of a loader that has no length. That is so many of the dataset's items."""


def caller() -> Caller:
    found, frame = Caller(), inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if module == _ACCELERATE and type(frame.f_locals.get("self")).__name__ in _PREPARED:
            found = found._replace(deals=True)
        elif module == _STATEFUL_LOADER and (restored := frame.f_locals.get("next_iter_state")):
            last = restored.get("_snapshot", {}).get("_last_yielded_worker_id", -1)
            found = found._replace(first_worker=0 if restored.get("_iterator_finished") else last + 1)
        elif module in _LIGHTNING and "self" in frame.f_locals:
            found = _with_lightning(found._replace(fits=True), frame.f_code.co_name, frame.f_locals["self"])
        frame = frame.f_back
    return found


def _with_lightning(found: Caller, method: str, loop: Any) -> Caller:
    if method == "on_save_checkpoint":
        items = getattr(loop.trainer.train_dataloader, "batch_size", None) or 1
        return found._replace(saves=True, ahead=items if loop.max_batches == math.inf else 0)
    return found._replace(setup=_setup(loop)) if method == "setup_data" else found


def _setup(loop: Any) -> Setup | None:
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    if not loop.restarting:
        epoch = epochs.processed if loop.is_resuming else epochs.completed
        return Setup(epoch, is_void=not loop.is_resuming) if epoch else None
    is_unsized = math.inf in (getattr(loop._combined_loader, "limits", None) or ())
    if not batches.is_last_batch:
        return Setup(epochs.completed, is_unsized=is_unsized)
    # Unless the checkpoint was saved within the last step, Lightning goes back into the epoch to finish it.
    reenters = batches.total.completed == batches.total.processed
    return Setup(epochs.completed + (not loop.restarted_mid_epoch), True, reenters, is_unsized)
