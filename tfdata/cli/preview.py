"""tfdata preview"""

from functools import partial
from typing import Annotated, Any, Literal

from typer import Option

from tfdata.cli.source_flags import SourceFlags, takes_source_flags
from tfdata.cli.sources import Sources, open_input
from tfdata.cli.terminal import Json, show_json, tell
from tfdata.core.errors import UsageError
from tfdata.core.policy import Skip
from tfdata.core.sample import Sample
from tfdata.transform import SampleF


@takes_source_flags
def preview(
    sources: Sources,
    output: Annotated[str, Option("--output", "-o", help="A PNG, JPEG or WebP file.")] = "preview.png",
    count: Annotated[int, Option("--count", "-n", min=1, help="How many records.")] = 20,
    columns: Annotated[int | None, Option(min=1, help="Tiles in a row.")] = None,
    tile_size: Annotated[int, Option(min=32, help="The longer side of a tile, in pixels.")] = 224,
    key: Annotated[str | None, Option(metavar="ENTRY", help="The entry to show.")] = None,
    label: Annotated[list[str] | None, Option(metavar="ENTRY", help="An entry to print; repeatable.")] = None,
    boxes: Annotated[str | None, Option(metavar="ENTRY", help="Boxes in no known layout.")] = None,
    box_format: Annotated[
        Literal["ltrb", "xywh", "cxcywh", "tlbr"] | None, Option(help="Default: ltrb.")
    ] = None,
    box_labels: Annotated[str | None, Option(metavar="ENTRY", help="A label for each box.")] = None,
    normalized: Annotated[bool, Option("--normalized", help="The boxes are fractions of the size.")] = False,
    shuffle: Annotated[bool, Option("--shuffle", help="Show random records, not the first.")] = False,
    seed: Annotated[int, Option(min=0, help="For --shuffle and --crop.")] = 0,
    on_error: Annotated[Literal["raise", "skip"], Option(help="What a bad record does.")] = "raise",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier output.")] = False,
    as_json: Json = False,
    *,
    crop: Annotated[bool, Option("--crop", help="Crop each image at random, with its annotations.")] = False,
    flip: Annotated[bool, Option("--flip", help="Mirror each image, with its annotations.")] = False,
    flags: SourceFlags,
) -> None:
    """Write a contact sheet of the first records, with their keys, labels, boxes, masks and keypoints."""
    from tfdata.image import Boxes, Flip, RandomResizedCrop
    from tfdata.preview.tiles import with_picture

    if boxes is None and (box_format or box_labels or normalized):
        raise UsageError("--box-format, --box-labels and --normalized need --boxes")
    fields = [] if box_labels is None else [box_labels]
    source = open_input(sources, flags)
    pipeline = source.pipeline(spool=shuffle)
    if source.has_objects:
        pipeline = pipeline.transform(SampleF(partial(_with_class_names, pipeline.classes)))
    pipeline = pipeline.shuffle() if shuffle else pipeline
    declared = None if boxes is None else Boxes(boxes, box_format or "ltrb", normalized, fields)
    if (
        moves := [RandomResizedCrop(tile_size, area_fraction=(0.3, 0.8))] * crop
        + [Flip(horizontal=1.0)] * flip
    ):
        pipeline = pipeline.map(partial(with_picture, key, declared)).transform(*moves)
        key = declared = None
    skip = Skip(on_skip=lambda error: tell(f"skipped: {error}")) if on_error == "skip" else None
    sheet = pipeline.preview(
        output,
        count=count,
        columns=columns,
        tile_size=tile_size,
        key=key,
        labels=label,
        boxes=declared,
        seed=seed,
        on_error=skip,
        overwrite=overwrite,
    )
    if as_json:
        show_json(
            {
                "file": output,
                "height": sheet.height,
                "width": sheet.width,
                "skipped": skip.count if skip else 0,
            }
        )
    else:
        tell(f"wrote {output}")


def _with_class_names(classes: dict[int, str], sample: Sample) -> dict[str, Any]:
    names = [classes.get(int(label), label) for label in sample.get("labels", ())]
    return sample | {"labels": names} if names else sample
