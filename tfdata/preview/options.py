"""What a user may choose about each tile."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from tfdata.core.errors import UsageError, check_count, shown
from tfdata.image import Boxes
from tfdata.operators.base import check_name


class TileOptions(NamedTuple):
    size: int
    key: str | None
    labels: tuple[str, ...] | None
    boxes: Boxes | None

    @classmethod
    def checked(
        cls, size: int, key: str | None, labels: str | Sequence[str] | None, boxes: Boxes | None
    ) -> Self:
        if key is not None:
            check_name("key", key)
        names = tuple(labels) if isinstance(labels, list | tuple) else None if labels is None else (labels,)
        for name in names or ():
            check_name("labels", name)
        if not isinstance(boxes, Boxes | None):
            raise UsageError(f"boxes must be an image.Boxes(...), not {shown(boxes)}")
        return cls(check_count("tile_size", size, minimum=32), key, names, boxes)
