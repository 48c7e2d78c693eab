"""Lists of class names, as users give them."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.formats.paths import PathLike
from tfdata.formats.storage import as_location, input_file

Names: TypeAlias = PathLike | Sequence[str]
"""Names, or a text file with one on each line."""


def read_names(names: Names) -> list[str]:
    if not isinstance(names, str | os.PathLike):
        return list(map(str, names))
    file = input_file(as_location(names))
    try:
        lines = [line.decode("utf-8-sig") for line in file.read_bytes().splitlines()]
    except UnicodeDecodeError as error:
        raise TFDataError("this is not UTF-8 text; save it as UTF-8", file=file.name) from error
    return [name for line in lines if (name := line.strip())]


def read_classes(classes: Names) -> list[str]:
    names = read_names(classes)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"the class list has {listed(repeated)} more than once")
    return names
