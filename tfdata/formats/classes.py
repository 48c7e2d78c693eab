"""Lists of class names, as users give them."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from tfdata.core.errors import UsageError, listed
from tfdata.formats.lines import lines_in
from tfdata.storage.inputs import input_file
from tfdata.storage.locations import as_location
from tfdata.storage.paths import PathLike

LABEL = "label"
Names: TypeAlias = PathLike | Sequence[str]
"""Names, or a text file with one on each line."""


def class_name(name: str) -> str:
    """macOS stores an accent as a character of its own, which would sort and compare otherwise."""
    return unicodedata.normalize("NFC", name)


def read_names(names: Names) -> list[str]:
    if not isinstance(names, str | os.PathLike):
        return [class_name(str(name)) for name in names]
    file = input_file(as_location(names))
    return [class_name(name) for line in lines_in(file.read_bytes(), file.name) if (name := line.strip())]


def read_classes(classes: Names) -> list[str]:
    names = read_names(classes)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"the class list has {listed(repeated)} more than once")
    return names
