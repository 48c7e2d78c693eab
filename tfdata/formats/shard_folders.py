"""The data files in a folder of shards, without what their writers leave beside them."""

import os
import posixpath
import re
import warnings
from contextlib import suppress
from typing import Any

from tfdata.core.errors import StorageError, TFDataWarning, UsageError, listed
from tfdata.formats.trees.folder import folder_at, list_folder
from tfdata.storage.inputs import InputFile, input_file, peek
from tfdata.storage.locations import (
    as_location,
    display_name,
    filesystem_of,
    folder_and_name,
    is_url,
    is_web,
    joined,
    storage_errors,
)
from tfdata.storage.paths import Paths, expand
from tfdata.storage.sidecars import SHARD_NAME, names_in, read_manifest, sidecar_folder
from tfdata.storage.whole_sets import check_whole_sets

_MARKER = re.compile(r"_SUCCESS|_metadata|_common_metadata|_(started|committed)_.*|\..*\.crc|.*_\$folder\$")
_UNCOMMITTED = re.compile(r"(^|/)_temporary/\d+/")
"""Where a Spark task that failed has left its rows."""
_BESIDE_SHARDS = re.compile(
    r"(classes-.*\.txt|rejects-.*\.jsonl|dataset_(info|dict)\.json|(readme|licen[cs]e)(\.txt)?"
    r"|.*\.(index|idx|md|pbtxt|ya?ml|crc|lock)|.*_\$folder\$)",
    re.I | re.S,
)
_PARQUET = re.compile(r".*\.(parquet|parq|pq)(-\d+-of-\d+)?", re.I | re.S)
_PATTERN = re.compile(r"[*?\[{]")
_DESCRIPTIONS = (".json", ".txt")
_TABLE_FORMATS = {"_delta_log": "Delta Lake", "metadata": "Iceberg"}


class DataFiles(list[InputFile]):
    base: str | None = None
    """The folder that they were looked for in, if they come from one folder or one pattern."""
    is_whole_folder = False


def data_files(paths: Paths, asks_stores: bool = True) -> tuple[list[InputFile], str | None]:
    """The files that `paths` names, which may be folders and prefixes of shards, and the folder if it is one.

    Unless it `asks_stores`, a URL is taken for a file or a pattern, which spares requests.
    """
    found = found_files(paths, asks_stores)
    return found, found.base if found.is_whole_folder else None


def found_files(paths: Paths, asks_stores: bool = True) -> DataFiles:
    if isinstance(paths, DataFiles):
        return paths
    files: list[InputFile] = []
    given: Any = paths if isinstance(paths, list | tuple) and paths else [paths]
    folder = base = None
    for path in given:
        is_looked_at = isinstance(path, str | os.PathLike) and (asks_stores or not is_url(as_location(path)))
        if is_looked_at and (folder := folder_at(path)) is not None:
            files += files_in(base := folder)
        elif is_looked_at and (base := _pattern_base(as_location(path))) is not None:
            files += _matches(as_location(path), base)
        else:
            files += (is_looked_at and _shards_of(as_location(path))) or expand(path)
    found = DataFiles([file for file in files if not _is_marker(file)] or files)
    if len(given) == 1:
        found.base, found.is_whole_folder = base, folder is not None
    return found


def _is_marker(file: InputFile) -> bool:
    return bool(_MARKER.fullmatch(posixpath.basename(file.name)) or _UNCOMMITTED.search(file.name))


def _pattern_base(location: str) -> str | None:
    """The folders before the first wildcard, if this is a pattern."""
    match = None if is_web(location) or "::" in location else _PATTERN.search(location)
    return match and location[: location.rfind("/", 0, match.start()) + 1]


def _matches(pattern: str, base: str) -> list[InputFile]:
    """A pattern that fits only markers and a table's folders, as `table/*` may, means the files in those."""
    try:
        files = expand(pattern)
    except StorageError:
        if not (files := _in_matched_folders(pattern, base)):
            raise
    if not (data := [file for file in files if not _is_beside_shards(_below(base, file))]):
        return _in_matched_folders(pattern, base) or files
    return data if "{" not in pattern and any(_PARQUET.fullmatch(file.name) for file in data) else files


def _in_matched_folders(pattern: str, base: str) -> list[InputFile]:
    with suppress(StorageError):
        files = [
            file for file in expand(f"{pattern.rstrip('/')}/**") if not _is_beside_shards(_below(base, file))
        ]
        if all(
            "=" in posixpath.dirname(_below(base, file)) or _PARQUET.fullmatch(file.name) for file in files
        ):
            return files
    return []


def _below(base: str, file: InputFile) -> str:
    return file.name.split("/", display_name(base).count("/"))[-1]


def _shards_of(prefix: str) -> list[InputFile]:
    """Those of the output that has this name, unless a file has it."""
    if is_web(prefix) or "::" in prefix or _PATTERN.search(prefix) or prefix == "-" or _exists(prefix):
        return []
    folder, name = folder_and_name(prefix)
    present, manifest = names_in(folder or "."), read_manifest(sidecar_folder(folder, name))
    known = manifest.by_name if manifest else {}
    names = [
        each
        for each in present
        if each in known
        or ((match := SHARD_NAME.fullmatch(each)) and match["name"] == name and not _is_beside_shards(each))
    ]
    files = [input_file(joined(folder, each)) for each in sorted(names, key=lambda each: (len(each), each))]
    check_whole_sets(prefix, files, lambda _: True)
    return files


def _exists(location: str) -> bool:
    if not is_url(location):
        return os.path.lexists(location)
    filesystem, path = filesystem_of(location)
    with storage_errors("read", location):
        return bool(filesystem.exists(path))


def files_in(folder: str) -> list[InputFile]:
    """At any depth, in sorted order. Where there are Parquet files, they are the only ones."""
    everything = list(list_folder(folder).names)
    _refuse_versioned_tables(folder, everything)
    others = [name for name in everything if not _is_beside_shards(name)]
    has_parquet = any(map(_PARQUET.fullmatch, others))
    names = (
        [name for name in others if has_parquet and _is_parquet(folder, name)]
        or [name for name in others if not name.lower().endswith(_DESCRIPTIONS)]
        or others
    )
    if left_out := sorted(set(others) - set(names)):
        doubt = f"{listed(left_out)} left out, as another kind of file than {names[0]!r}"
        warnings.warn(f"{display_name(folder)}: {doubt}", TFDataWarning, stacklevel=2)
    if not names:
        raise UsageError("this folder has no data files", file=display_name(folder))
    files = [input_file(joined(folder, name)) for name in names]
    check_whole_sets(folder, files, lambda _: True)
    return files


def _is_parquet(folder: str, name: str) -> bool:
    if "." in posixpath.basename(name):
        return _PARQUET.fullmatch(name) is not None
    return peek(input_file(joined(folder, name)), 4) == b"PAR1"  # Hive's own files have no extension.


def _is_beside_shards(name: str) -> bool:
    # As in Spark, a name that starts with an underscore is no data, unless it is a partition.
    is_private = any(piece.startswith("_") and "=" not in piece for piece in name.split("/"))
    return is_private or _BESIDE_SHARDS.fullmatch(posixpath.basename(name)) is not None


def _refuse_versioned_tables(folder: str, names: list[str]) -> None:
    for name in names:
        kind = _TABLE_FORMATS.get(name.partition("/")[0])
        if kind == "Delta Lake" or (kind and name.endswith(".metadata.json")):
            reason = f"this is a {kind} table, whose files also hold deleted and outdated rows"
            advice = "read it with its own library, and pass the result to from_table"
            raise UsageError(f"{reason}; {advice}", file=display_name(folder))
