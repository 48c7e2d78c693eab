"""Which kind of manifest a file is."""

import json
import re
from contextlib import suppress
from typing import Literal, TypeAlias

from tfdata.formats.manifest import header, parquet
from tfdata.formats.manifest.pairs import first_lines, heading_of, looks_like_pair
from tfdata.formats.manifest.table import check_is_text
from tfdata.storage.inputs import InputFile, peek

ManifestFormat: TypeAlias = Literal["csv", "tsv", "jsonl", "json", "parquet", "list", "lines"]

FORMATS_BY_EXTENSION: dict[str, ManifestFormat | None] = {
    "csv": "csv",
    "tsv": "csv",
    "tab": "csv",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
    "txt": None,
    "lst": None,
    "list": None,
}
_SHARD_AND_COMPRESSION = re.compile(r"(\.(gz|bz2|xz|zst))?(-\d+-of-\d+)?\Z")
_ARRAY_OF_OBJECTS = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*[{\]]")
_HEAD_BYTES = 4096


def extension_of(name: str) -> str:
    return _SHARD_AND_COMPRESSION.sub("", name.lower(), count=1).rpartition(".")[2]


def format_of(file: InputFile, has_columns: bool) -> ManifestFormat:
    """`has_columns` says that the user has named columns, or how they are separated."""
    head, extension = peek(file, _HEAD_BYTES), extension_of(file.name)
    if head.startswith(parquet.MAGIC):
        return "parquet"
    if named := FORMATS_BY_EXTENSION.get(extension):
        return named
    if extension == "json" and not head:  # Spark writes such a file for a task with no rows.
        return "jsonl"
    check_is_text(head, file.name, "a manifest")
    if _ARRAY_OF_OBJECTS.match(head):
        return "json"
    lines, may_be_prose = first_lines(file), extension == "txt" and not has_columns
    if lines and lines[0].startswith(("{", "[")) and (not may_be_prose or any(map(_is_object, lines))):
        return "jsonl"
    if lines and looks_like_pair(lines[heading_of(lines)]):
        return "list"
    return "lines" if may_be_prose and not header.looks_like_table(file) else "csv"


def _is_object(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(line), dict)
    return False
