"""tfdata preview"""

from functools import partial
from typing import Annotated, Any, Literal

from typer import Option

from tfdata.cli.sources import SourceFlags, Sources, open_input, takes_source_flags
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
    seed: Annotated[int, Option(min=0, help="For --shuffle.")] = 0,
    on_error: Annotated[Literal["raise", "skip"], Option(help="What a bad record does.")] = "raise",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier output.")] = False,
    as_json: Json = False,
    *,
    flags: SourceFlags,
) -> None:
    """Write a contact sheet of the first records, with their keys, labels and boxes."""
    from tfdata.image import Boxes

    if boxes is None and (box_format or box_labels or normalized):
        raise UsageError("--box-format, --box-labels and --normalized need --boxes")
    fields = [] if box_labels is None else [box_labels]
    source = open_input(sources, flags)
    pipeline = source.pipeline(spool=shuffle)
    if source.kind == "coco":
        pipeline = pipeline.transform(SampleF(partial(_with_class_names, pipeline.classes)))
    skip = Skip(on_skip=lambda error: tell(f"skipped: {error}")) if on_error == "skip" else None
    sheet = (pipeline.shuffle() if shuffle else pipeline).preview(
        output,
        count=count,
        columns=columns,
        tile_size=tile_size,
        key=key,
        labels=label,
        boxes=None if boxes is None else Boxes(boxes, box_format or "ltrb", normalized, fields),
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
    return sample | {"labels": [classes.get(int(label), label) for label in sample["labels"]]}
