"""How far a run has been consumed."""

from dataclasses import dataclass

from tfdata.order.orders import START, Position


@dataclass(slots=True)
class Cursor:
    position: Position = START
    rows: int = 0
    """Records that have reached the end of the chain."""
    batches: int = 0
    skipped: int = 0
    padded: int = 0
    last: list[int] | None = None
    """The file and record ordinals of the last row, which padding may repeat."""
    pool_consumed: int = 0
    """A bit for each slot after `position` that bucketing has given out, or that held no record."""
    pool_rows: int = 0
    """How many records of that pool remain."""
