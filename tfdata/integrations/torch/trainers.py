"""What Accelerate and Lightning are doing with a dataset.

Neither tells it, and each changes what the right records are. So the frames of the calling thread are asked.
"""

import inspect
import math
from typing import Any, NamedTuple

_ACCELERATE = "accelerate.data_loader"
_LIGHTNING = "lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop"


class Caller(NamedTuple):
    deals: bool = False
    """Accelerate deals what it is given to the ranks, so it must be given everything."""
    fits: bool = False
    """Lightning has all ranks begin each pass together, and never calls a dataset's `set_epoch`."""
    resumed_epoch: int | None = None
    """The epoch that Lightning goes on with, while it sets up a loader after a checkpoint or a reload."""
    epoch_was_over: bool = False
    """Whether it restores the loader to a state from after an epoch's last batch."""
    reenters: bool = False
    """With `max_steps`, it goes back into the epoch that had ended, and must be given nothing there."""
    saves: bool = False
    """Lightning asks every rank for its state, and gives all of them back that of rank 0."""
    ahead: int = 0
    """It reads a batch ahead of a loader that has no length. That is so many of the dataset's items."""


def caller() -> Caller:
    found, frame = Caller(), inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if module == _ACCELERATE:
            found = found._replace(deals=True)
        elif module in _LIGHTNING and "self" in frame.f_locals:
            found = _with_lightning(found._replace(fits=True), frame.f_code.co_name, frame.f_locals["self"])
        frame = frame.f_back
    return found


def _with_lightning(found: Caller, method: str, loop: Any) -> Caller:
    trainer = loop.trainer
    if method == "on_save_checkpoint":
        items = getattr(trainer.train_dataloader, "batch_size", None) or 1
        return found._replace(saves=True, ahead=items if trainer.num_training_batches == math.inf else 0)
    if method != "setup_data":
        return found
    epochs = loop.epoch_progress.current
    if not loop.restarting:
        return found._replace(resumed_epoch=epochs.started or None)
    if not trainer.is_last_batch:
        return found._replace(resumed_epoch=max(epochs.started - 1, 0))
    reenters = epochs.processed >= epochs.started
    return found._replace(resumed_epoch=epochs.started, epoch_was_over=True, reenters=reenters)
