"""What users write for their inputs: paths, globs, brace ranges, URLs, open files and lists of those."""

import glob
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, TypeAlias

from tfdata.core.errors import StorageError, UsageError, listed
from tfdata.formats.storage import (
    InputFile,
    RemoteFile,
    as_location,
    borrowed_file,
    display_name,
    filesystem_of,
    input_file,
    is_url,
    storage_errors,
)

PathLike: TypeAlias = str | os.PathLike[str]
Path: TypeAlias = PathLike | IO[bytes] | InputFile
Paths: TypeAlias = Path | Iterable[Path]

MAX_FILES = 1_000_000
SIDECAR_FOLDER = ".tfdata"
SHARD_NAME = re.compile(r"(?P<name>.*)-(?P<index>\d+)-of-(?P<count>\d+)(?P<suffix>[^/]*)", re.S)
_BRACES = re.compile(r"\{(?:(?P<first>\d+)\.\.(?P<last>\d+)|(?P<choices>[^{}]*,[^{}]*))\}")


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
    names = list(islice(_expand_braces(pattern), MAX_FILES + 1))
    if len(names) > MAX_FILES:
        raise UsageError(f"the pattern names over {MAX_FILES:,} files", file=display_name(pattern))
    files = [file for name in names for file in (_matches(name) if _is_glob(name) else [input_file(name)])]
    if len(names) > 1 or _is_glob(pattern):
        check_whole_sets(pattern, [file.name for file in files])
    return files


def _expand_braces(pattern: str) -> Iterator[str]:
    match = _BRACES.search(pattern)
    if match is None:
        yield pattern
        return
    if match["choices"] is not None:
        options: Iterable[str] = match["choices"].split(",")
    else:
        first, last = int(match["first"]), int(match["last"])
        padded = any(len(end) > 1 and end.startswith("0") for end in (match["first"], match["last"]))
        width = max(len(match["first"]), len(match["last"])) if padded else 0
        step = 1 if last >= first else -1
        options = (str(number).zfill(width) for number in range(first, last + step, step))
    for option in options:
        for rest in _expand_braces(pattern[match.end() :]):
            yield pattern[: match.start()] + option + rest


def _is_glob(name: str) -> bool:
    # A web server cannot be listed, and "?" starts a URL's query.
    return not name.startswith(("http://", "https://")) and glob.has_magic(name)


def _matches(pattern: str) -> list[InputFile]:
    files: list[InputFile]
    if is_url(pattern):
        filesystem, path = filesystem_of(pattern)
        with storage_errors("list", pattern):
            filesystem.invalidate_cache()
            found = filesystem.glob(path, detail=True)
        files = [
            RemoteFile(filesystem.unstrip_protocol(name), details)
            for name, details in sorted(found.items())
            if details["type"] == "file" and SIDECAR_FOLDER not in name.split("/")
        ]
    else:
        names = sorted(glob.glob(pattern, recursive=True))
        files = [input_file(name) for name in names if not os.path.isdir(name)]
    if not files:
        raise StorageError("no file matches this pattern", file=display_name(pattern))
    return files


def check_whole_sets(pattern: str, names: Iterable[str]) -> None:
    """Refuse `-of-N` shards with gaps or mixed N, which a crash or an old conversion leaves behind."""
    sets: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
    for name in names:
        if match := SHARD_NAME.fullmatch(name):
            sets[match["name"], match["suffix"]].append((int(match["index"]), int(match["count"])))
    for (name, _), shards in sets.items():
        counts = sorted({count for _, count in shards})
        indexes = {index for index, _ in shards}
        first = 1 if max(indexes) == counts[0] else 0  # Some tools count shards from 1.
        missing = list(islice((i for i in range(first, counts[0] + first) if i not in indexes), 100))
        if len(counts) > 1:
            problem = f"shards of {name} come from sets of different sizes ({listed(counts)})"
        elif missing:
            problem = f"of the {counts[0]} shards of {name}, these are missing: {listed(missing)}"
        else:
            continue
        advice = "to read these files as they are, list them one by one"
        raise StorageError(f"{problem}; {advice}", file=display_name(pattern))
