"""Contact sheets: the first records of a pipeline as one picture."""

import io
import math
import posixpath
import warnings
from collections.abc import Sequence

from PIL import Image

from tfdata.core.errors import TFDataError, TFDataWarning, UsageError, check_count, listed
from tfdata.core.policy import ErrorTally, Skip
from tfdata.core.step import failure
from tfdata.image import Boxes
from tfdata.order.arrange import Ordering
from tfdata.plan.plan import Plan
from tfdata.plan.stages.batch import Batch
from tfdata.plan.stages.distribute import Distribute
from tfdata.plan.stages.filter import Filter
from tfdata.plan.stages.repeat import Repeat
from tfdata.plan.stages.unbatch import Unbatch
from tfdata.preview.options import TileOptions
from tfdata.preview.sheet import CAPTION_HEIGHT, GAP, arrange
from tfdata.preview.tiles import Tile, tile_of
from tfdata.runtime.options import RunOptions
from tfdata.storage.files import write_file
from tfdata.storage.locations import as_location, display_name, filesystem_of, storage_errors
from tfdata.storage.paths import PathLike

MAX_SHEET_PIXELS = 2**26
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
_LONGEST_SIDE = 12_000
"""This is under what WebP can hold."""


def preview(
    plan: Plan,
    path: PathLike | None = "preview.png",
    *,
    count: int = 20,
    columns: int | None = None,
    tile_size: int = 224,
    key: str | None = None,
    labels: str | Sequence[str] | None = None,
    boxes: Boxes | None = None,
    seed: int = 0,
    epoch: int = 0,
    on_error: Skip | None = None,
    overwrite: bool = True,
) -> Image.Image:
    """Draw the first `count` records, as they are just before any `batch`, and return the sheet.

    - `path`: a PNG, JPEG or WebP file, or `None` to write nothing.
    - `key`: the entry to show. By default it is the first that can be shown.
    - `labels`: the entries to print under each tile. By default they are found by their names.
    - `boxes`: how to read boxes that no stage declares, if they are not in a known layout.
    - `seed`, `epoch`, `on_error`: as for `run`, so that the tiles show what that run gives.
    """
    options = TileOptions.checked(tile_size, key, labels, boxes)
    _check_size(count, columns, tile_size)
    location = None if path is None else _checked_location(path, overwrite)
    errors = ErrorTally(on_error)
    tiles: list[Tile] = []
    with _unbatched(plan).run(RunOptions.checked(seed, epoch, 0, "cpu", False), on_error) as records:
        for record in records:
            try:
                tiles.append(tile_of(record, options))
            except Exception as error:
                errors.handle(failure(error, record, "preview"))
            if len(tiles) == count:
                break
    if not tiles:
        cause = f"; the first was skipped: {errors.errors[0]}" if errors.errors else ""
        raise TFDataError(f"there are no records to show{cause}")
    sheet = arrange(tiles, min(columns or _square(len(tiles)), len(tiles)), tile_size)
    if location is not None:
        encoded = io.BytesIO()
        sheet.save(encoded, _FORMATS[_suffix(location)], quality=90)
        write_file(location, encoded.getvalue())
    return sheet


def _square(count: int) -> int:
    return math.ceil(math.sqrt(count))


def _check_size(count: int, columns: int | None, tile_size: int) -> None:
    check_count("count", count)
    across = _square(count) if columns is None else min(check_count("columns", columns), count)
    down = math.ceil(count / across)
    if (
        count * tile_size**2 > MAX_SHEET_PIXELS
        or max(across, down) * (tile_size + CAPTION_HEIGHT + GAP) > _LONGEST_SIDE
    ):
        raise UsageError(
            f"{down:,} rows of {across:,} tiles of {tile_size:,} pixels are over the limit of "
            f"{MAX_SHEET_PIXELS:,} pixels, or of {_LONGEST_SIDE:,} a side; ask for fewer or smaller tiles"
        )


def _suffix(location: str) -> str:
    return posixpath.splitext(location)[1].lower()


def _checked_location(path: PathLike, overwrite: bool) -> str:
    location = as_location(path)
    if _suffix(location) not in _FORMATS:
        raise UsageError(
            f"the sheet's name must end in one of {listed(_FORMATS)}", file=display_name(location)
        )
    if not overwrite:
        filesystem, inner = filesystem_of(location)
        with storage_errors("read", location):
            exists = filesystem.exists(inner)
        if exists:
            reason = "it exists; pass --overwrite, or overwrite=True, to replace it"
            raise UsageError(reason, file=display_name(location))
    return location


def _unbatched(plan: Plan) -> Plan:
    if plan.tree.collate is None:
        return plan
    batches = [position for position, stage in enumerate(plan.stages) if isinstance(stage, Batch)]
    if not batches:  # They were made in the pipelines of a `concat`.
        return Plan(plan.source, (*plan.stages, Unbatch()))
    undone = sum(isinstance(stage, Unbatch) for stage in plan.stages)
    position = batches[min(undone, len(batches) - 1)]
    if not all(
        isinstance(stage, Batch | Distribute | Filter | Ordering | Repeat) for stage in plan.stages[position:]
    ):
        warnings.warn("the preview leaves out the stages after batch", TFDataWarning, stacklevel=4)
    return Plan(plan.source, plan.stages[:position])
