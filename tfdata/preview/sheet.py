"""Tiles in a grid, each above its two lines of text."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw

from tfdata.preview.text import FONT, LINE_HEIGHT, fitted
from tfdata.preview.tiles import Tile

GAP = 6
CAPTION_HEIGHT = 2 * LINE_HEIGHT + 4
_PAPER, _NAME_INK, _LABEL_INK = (38, 40, 44), (170, 175, 182), (255, 255, 255)


def arrange(tiles: Sequence[Tile], columns: int, size: int) -> Image.Image:
    """Rows are as tall as the tallest picture, so wide pictures leave no gaps."""
    tallest = max(tile.picture.height for tile in tiles)
    across, down = size + GAP, tallest + CAPTION_HEIGHT + GAP
    sheet = Image.new("RGB", (GAP + columns * across, GAP + math.ceil(len(tiles) / columns) * down), _PAPER)
    draw = ImageDraw.Draw(sheet)
    for number, (picture, name, label) in enumerate(tiles):
        left, bottom = GAP + number % columns * across, GAP + number // columns * down + tallest
        sheet.paste(picture, (left + (size - picture.width) // 2, bottom - picture.height))
        # Keys are often paths, which differ at the end.
        draw.text((left, bottom + 2), fitted(name, size, keep_end=True), _NAME_INK, FONT)
        draw.text((left, bottom + 2 + LINE_HEIGHT), fitted(label, size), _LABEL_INK, FONT)
    return sheet
