"""Lists of class names, as users give them."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.storage.inputs import input_file
from tfdata.storage.locations import as_location
from tfdata.storage.paths import PathLike

Names: TypeAlias = PathLike | Sequence[str]
"""Names, or a text file with one on each line."""


def class_name(name: str) -> str:
    """macOS stores an accent as a character of its own, which would sort and compare otherwise."""
    return unicodedata.normalize("NFC", name)


def read_names(names: Names) -> list[str]:
    if not isinstance(names, str | os.PathLike):
        return [class_name(str(name)) for name in names]
    file = input_file(as_location(names))
    try:
        lines = [line.decode("utf-8-sig") for line in file.read_bytes().splitlines()]
    except UnicodeDecodeError as error:
        raise TFDataError("this is not UTF-8 text; save it as UTF-8", file=file.name) from error
    return [class_name(name) for line in lines if (name := line.strip())]


def read_classes(classes: Names) -> list[str]:
    names = read_names(classes)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"the class list has {listed(repeated)} more than once")
    return names
