"""Boxes, masks and keypoints, drawn on a tile."""

from typing import Any
from zlib import crc32

import numpy as np
from PIL import Image, ImageDraw

from tfdata.core.sample import Sample
from tfdata.image import Boxes, Keypoints, Masks
from tfdata.preview.text import FONT, LINE_HEIGHT, fitted, written

PALETTE = (
    (255, 214, 10),
    (10, 220, 255),
    (255, 105, 180),
    (110, 255, 90),
    (255, 150, 50),
    (190, 160, 255),
    (60, 215, 170),
    (255, 110, 100),
)


def annotations_of(sample: Sample, entry: str) -> list[tuple[str, Any]]:
    declared = ((name, info.annotation) for name, info in sample.info.items() if name in sample)
    return [(name, each.operator) for name, each in declared if each is not None and each.image == entry]


def draw_annotations(picture: Image.Image, sample: Sample, entry: str, whole: tuple[int, int]) -> None:
    """`picture` is a scaled copy of the image `entry`, whose (height, width) is `whole`."""
    drawers: dict[type, Any] = {Masks: _draw_masks, Boxes: _draw_boxes, Keypoints: _draw_keypoints}
    for kind, draw in drawers.items():
        for name, operator in annotations_of(sample, entry):
            if isinstance(operator, kind):
                draw(picture, sample, name, operator, whole)


def _draw_masks(picture: Image.Image, sample: Sample, name: str, _: Masks, whole: tuple[int, int]) -> None:
    """Tints each object's mask, or each value of a single mask, except 0."""
    mask, layout = sample[name], sample.info_of(name).layout or "HW"
    for axis, length, source in zip("HW", picture.size[::-1], whole):
        mask = mask.take(((np.arange(length) + 0.5) * source / length).astype(int), layout.index(axis))
    if "C" in layout:
        mask = mask.max(axis=layout.index("C"))
    if "F" in layout:
        mask = ((mask != 0) * np.arange(1, len(mask) + 1)[:, None, None]).max(axis=0, initial=0)
    tints = np.array(PALETTE, np.uint8)[(mask.astype(int) - 1) % len(PALETTE)]
    picture.paste(Image.fromarray(tints), mask=Image.fromarray((mask != 0) * np.uint8(110)))


def _draw_boxes(
    picture: Image.Image, sample: Sample, name: str, boxes: Boxes, whole: tuple[int, int]
) -> None:
    corners = boxes.corners(sample[name], whole) * np.divide(picture.size, whole[::-1])
    fields = [each for each in boxes.fields if each in sample]
    words = ("text", "name", "label", "class", "categor")
    field = next((each for word in words for each in fields if word in each.lower()), None)
    texts = [""] * len(corners) if field is None else [written(value) for value in sample[field]]
    colours = [PALETTE[crc32(text.encode(errors="replace")) % len(PALETTE)] for text in texts]
    draw = ImageDraw.Draw(picture)
    edges = np.rint(corners).reshape(-1, 4).astype(int).tolist()
    for (left, top, right, bottom), colour in zip(edges, colours):
        draw.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), outline=colour, width=2)
    for (left, top, _, _), text, colour in zip(edges, texts, colours):
        if text := fitted(text, picture.width / 2):
            width = FONT.getlength(text) + 3
            x, y = min(left, picture.width - width), max(top - LINE_HEIGHT + 2, 0)
            draw.rectangle((x, y, x + width, y + LINE_HEIGHT - 2), colour)
            draw.text((x + 2, y - 1), text, (0, 0, 0), FONT)


def _draw_keypoints(
    picture: Image.Image, sample: Sample, name: str, points: Keypoints, whole: tuple[int, int]
) -> None:
    rows = sample[name].reshape(-1, len(points.format))
    visible = rows[rows[:, 2] > 0] if points.format == "xyv" else rows
    draw = ImageDraw.Draw(picture)
    for x, y in points.positions(visible, whole) * np.divide(picture.size, whole[::-1]):
        if 0 <= x <= picture.width and 0 <= y <= picture.height:
            draw.circle((x, y), 3, PALETTE[2], (0, 0, 0))
