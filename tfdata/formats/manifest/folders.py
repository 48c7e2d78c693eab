"""Tables that are folders of files, as Spark, Hive and pyarrow write them."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import TypeAlias
from urllib.parse import unquote

from tfdata.core.fields import FeatureType, Found
from tfdata.storage.inputs import InputFile
from tfdata.storage.locations import display_name

Partition: TypeAlias = dict[str, tuple[Found, str | None]]
"""The type and the value of each column that a file's folders give."""

_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}", re.A)


def _depth(folder: str) -> int:
    return len(folder.rstrip("/").split("/")) if folder else 0


def partitions_of(files: Sequence[InputFile], folder: str | None, as_text: Sequence[str]) -> list[Partition]:
    """From names such as `label=cat` below `folder`, or else below the folder that all the files share.

    A column is of whole numbers if all its values are, with no zero in front, unless `as_text` has it.
    """
    paths = [file.name.split("/")[:-1] for file in files]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*paths))
    depth = len(list(shared)) if folder is None else _depth(display_name(folder))
    pairs = [[name.partition("=") for name in path[depth:]] for path in paths]
    values = [
        {
            unquote(key): None if value == _NULL else unquote(value)
            for key, sign, value in each
            if sign and key
        }
        for each in pairs
    ]
    fields = {}
    for name in dict.fromkeys(name for each in values for name in each):
        texts = [text for each in values if (text := each.get(name)) is not None]
        are_numbers = texts and name not in as_text and all(map(_WHOLE_NUMBER.fullmatch, texts))
        fields[name] = Found(FeatureType.INT64 if are_numbers else FeatureType.TEXT)
    return [{name: (field, each.get(name)) for name, field in fields.items()} for each in values]
