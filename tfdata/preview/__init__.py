"""Contact sheets: the first records of a pipeline as one picture."""

import io
import math
import posixpath
import warnings
from collections.abc import Sequence
from itertools import takewhile

from PIL import Image

from tfdata.core.errors import TFDataError, TFDataWarning, UsageError, check_count, listed
from tfdata.core.policy import ErrorTally, Skip
from tfdata.image import Boxes
from tfdata.pipeline.pipeline import Pipeline
from tfdata.pipeline.stages import Pipe, Transform
from tfdata.preview.options import TileOptions
from tfdata.preview.sheet import CAPTION_HEIGHT, GAP, arrange
from tfdata.preview.tiles import Tile, tile_of
from tfdata.storage.files import write_file
from tfdata.storage.locations import as_location, display_name, filesystem_of, storage_errors
from tfdata.storage.paths import PathLike
from tfdata.stream.batching import Batch
from tfdata.transform.steps import failure

MAX_SHEET_PIXELS = 2**26
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
_LONGEST_SIDE = 12_000
"""This is under what WebP can hold."""


def preview(
    pipeline: Pipeline,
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
    with _before_batching(pipeline).run(seed=seed, epoch=epoch, workers=0, on_error=on_error) as records:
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


def _before_batching(pipeline: Pipeline) -> Pipeline:
    """A batch no longer knows its entries' layouts, normalisation or boxes."""
    stages = list(takewhile(lambda stage: not isinstance(stage, Batch), pipeline._stages))
    if any(isinstance(stage, Transform | Pipe) for stage in pipeline._stages[len(stages) :]):
        warnings.warn("the preview leaves out the stages after batch", TFDataWarning, stacklevel=4)
    return Pipeline(pipeline._source, stages)
