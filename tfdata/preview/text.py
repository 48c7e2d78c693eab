"""A record's values as text on a sheet."""

from typing import Any

import numpy as np
from PIL import ImageFont

FONT = ImageFont.load_default(12)
LINE_HEIGHT = 15

_MOST_VALUES = 16
_MOST_CHARACTERS = 400


def values_of(value: Any) -> list[Any]:
    """The first few values of an entry."""
    if isinstance(value, np.ndarray | np.generic):
        return list(np.asarray(value).flat[:_MOST_VALUES])
    return list(value[:_MOST_VALUES]) if isinstance(value, list | tuple) else [value]


def written(value: Any) -> str:
    return ", ".join(map(_one_value, values_of(value)))


def _one_value(value: Any) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        value = bytes(value[:_MOST_CHARACTERS]).decode(errors="backslashreplace")
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)


def fitted(text: str, width: float, keep_end: bool = False) -> str:
    """One line of at most `width` pixels. Pillow's font has little beyond ASCII, so the rest is escaped."""
    text = text[-_MOST_CHARACTERS:] if keep_end else text[:_MOST_CHARACTERS]
    text = "".join(c if " " <= c <= "~" else " " if c.isspace() else ascii(c)[1:-1] for c in text.strip())
    line, length = text, min(len(text), int(width) // 2)
    while length > 0 and FONT.getlength(line) > width:
        length -= 1
        line = "..." + text[len(text) - length :] if keep_end else text[:length] + "..."
    return line
