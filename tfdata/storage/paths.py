"""What users write for their inputs: paths, globs, brace ranges, URLs, open files and lists of those."""

import glob
import os
import re
import sys
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import product
from typing import IO, TypeAlias

from tfdata.core.errors import StorageError, TFDataError, UsageError
from tfdata.storage.inputs import InputFile, RemoteFile, borrowed_file, input_file
from tfdata.storage.locations import (
    as_location,
    display_name,
    filesystem_of,
    folder_and_name,
    is_url,
    is_web,
    storage_errors,
)
from tfdata.storage.sidecars import SIDECAR_FOLDER
from tfdata.storage.whole_sets import check_whole_sets

PathLike: TypeAlias = str | os.PathLike[str]
Path: TypeAlias = PathLike | IO[bytes] | InputFile
"""A path, a URL or a file that is open for reading."""
Paths: TypeAlias = Path | Iterable[Path]
"""One `Path` or several. Text may be a pattern, such as "train-*" or "train-{000..015}.tar"."""

MAX_FILES = 1_000_000
_BRACES = re.compile(r"\{(?:(?P<first>\d{1,255})\.\.(?P<last>\d{1,255})|(?P<choices>[^{},]*,[^{}]*))\}")
_SHOWN_CHARACTERS = 1000


def expand(paths: Paths) -> list[InputFile]:
    """The files that `paths` names. A glob's matches are sorted; otherwise the given order is kept."""
    if isinstance(paths, InputFile):
        return [paths]
    if hasattr(paths, "read"):
        return [borrowed_file(paths)]  # type: ignore[arg-type]
    if isinstance(paths, str | os.PathLike):
        return _expand_one(as_location(paths))
    if isinstance(paths, bytes) or not isinstance(paths, Iterable):
        raise UsageError(f"expected a path, a pattern, a URL or an open file, not {type(paths).__name__}")
    if isinstance(paths, set | frozenset):
        paths = sorted(paths, key=str)  # A set's order differs between processes, and ranks must agree.
    files = [file for path in paths for file in expand(path)]
    if not files:
        raise UsageError("the list of inputs is empty")
    return files


def _expand_one(pattern: str) -> list[InputFile]:
    if pattern == "-":
        return [borrowed_file(sys.stdin.buffer)]
    if not is_url(pattern) and os.path.lexists(pattern):
        return [input_file(pattern)]
    try:
        names = _expand_braces(pattern)
        globs = list(filter(_is_glob, names))
        files = [
            file for name in names for file in (_matches(name) if _is_glob(name) else [input_file(name)])
        ]
    except TFDataError as error:
        if len(error.file or "") > _SHOWN_CHARACTERS:
            error.file = f"{str(error.file)[:_SHOWN_CHARACTERS]}..."
        raise
    if len(names) > 1 or globs:
        wanted = {folder_and_name(name)[1] for name in globs}
        check_whole_sets(pattern, files, lambda name: any(fnmatchcase(name, each) for each in wanted))
    return files


def _expand_braces(pattern: str) -> list[str]:
    groups: list[Sequence[str]] = []
    count, end = 1, 0
    for match in _BRACES.finditer(pattern):
        choices = match["choices"] and match["choices"].split(",")
        count *= len(choices) if choices else abs(int(match["last"]) - int(match["first"])) + 1
        if count > MAX_FILES:
            raise UsageError(f"the pattern names over {MAX_FILES:,} files", file=display_name(pattern))
        groups += [pattern[end : match.start()]], choices or _numbers(match["first"], match["last"])
        end = match.end()
    return list(map("".join, product(*groups, [pattern[end:]])))


def _numbers(first: str, last: str) -> list[str]:
    is_padded = any(len(end) > 1 and end.startswith("0") for end in (first, last))
    width, step = max(len(first), len(last)) * is_padded, 1 if int(last) >= int(first) else -1
    return [str(number).zfill(width) for number in range(int(first), int(last) + step, step)]


def _is_glob(name: str) -> bool:
    # A web server cannot be listed, and "?" starts a URL's query.
    return any(glob.has_magic(link) and not is_web(link) for link in name.split("::"))


def _matches(pattern: str) -> list[InputFile]:
    with storage_errors("list", pattern):
        files = _remote_matches(pattern) if is_url(pattern) else _local_matches(pattern)
    if not files:
        raise StorageError("no file matches this pattern", file=display_name(pattern))
    return files


def _local_matches(pattern: str) -> list[InputFile]:
    return [
        input_file(name) for name in sorted(glob.glob(pattern, recursive=True)) if not os.path.isdir(name)
    ]


def _remote_matches(pattern: str) -> list[InputFile]:
    """A match's URL is the pattern's, with all that a file system's paths lack: host, credentials, chain."""
    filesystem, path = filesystem_of(pattern)
    folders = path.strip("/").split("/")
    depth = next((depth for depth, name in enumerate(folders) if glob.has_magic(name)), None)
    if depth is None:  # The marks are in a password or a query.
        return [input_file(pattern)]
    before, after = _around("/".join(folders[depth:]), pattern)
    filesystem.invalidate_cache()
    return [
        RemoteFile(before + name.strip("/").split("/", depth)[-1] + after, details)
        for name, details in sorted(filesystem.glob(path, detail=True).items())
        if details["type"] == "file" and SIDECAR_FOLDER not in name.split("/")
    ]


def _around(path_end: str, url: str) -> tuple[str, str]:
    found = re.search(rf"(?<=/){re.escape(path_end)}/*(?=::|[?#]|\Z)", url)
    if found is None:
        raise UsageError("this file system takes no pattern here; list the files", file=display_name(url))
    return url[: found.start()], url[found.end() :]
