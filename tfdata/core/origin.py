"""Where a record came from."""

from typing import NamedTuple

BRANCH_SHIFT = 32
"""From this bit on, `Origin.file` holds the number of the record's pipeline in a `concat`."""
EPOCH_SHIFT = 64
"""From this bit on, it holds how many epochs after the run's own the record's pass of a `repeat` is."""
BATCH = "<batch>"
"""The `path` of a batch."""


class Origin(NamedTuple):
    """A record's place in its source.

    The three ordinals identify the record within its run, and seed its random draws. `path` is only for
    messages, so moving the files changes nothing.
    """

    file: int = 0
    record: int = 0
    child: int = 0
    path: str | None = None
