"""Counting the records of many files at once."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tfdata.core.cores import usable_cores
from tfdata.core.threads import ordered_map
from tfdata.formats.source import Part, Source
from tfdata.storage import compression
from tfdata.storage.inputs import peek
from tfdata.storage.remote.handles import AHEAD_BYTES

R = TypeVar("R")

_REQUESTS_AT_ONCE = 16
_SCANS_AHEAD_BYTES = 2 * AHEAD_BYTES
"""What the remote files that are being scanned may hold in memory between them."""
_MAGIC_BYTES = 16


def survey(source: Source, files: Sequence[int], sizes: bool = False) -> None:
    """Scan those of these parts that do not know their count, or with `sizes` all of them."""
    files = [file for file in files if source.parts[file].file is not None]
    if not sizes:
        counts = ask_each(lambda part: part.known_count(), [source.parts[file] for file in files])
        files = [file for file, count in zip(files, counts) if count is None]
    if source.scan_parts is not None:
        source.scan_parts(files)
    elif len(files) > 1:
        parts = [source.parts[file] for file in files]
        threads = _scanners(max(parts, key=lambda part: part.byte_size or 0))
        for _ in ordered_map(lambda part: len(part.sizes()), iter(parts), threads, len(parts)):
            pass


def _scanners(part: Part) -> int:
    assert part.file is not None
    if not part.file.is_local:
        return min(_SCANS_AHEAD_BYTES // min(part.byte_size or AHEAD_BYTES, AHEAD_BYTES), _REQUESTS_AT_ONCE)
    # Scanning a plain file holds the GIL throughout, so threads would only get in one another's way.
    return usable_cores() if compression.recognise(peek(part.file, _MAGIC_BYTES)) else 0


def ask_each(question: Callable[[Part], R], parts: Sequence[Part]) -> list[R]:
    """`map`, for a question that may cost each remote part a request."""
    if not parts:
        return []
    # The first answer may load a manifest that serves all the others.
    first, threads = question(parts[0]), _REQUESTS_AT_ONCE * any(map(is_remote, parts))
    return [first, *ordered_map(question, iter(parts[1:]), threads, 4 * _REQUESTS_AT_ONCE)]


def waits_for_each_record(source: Source) -> bool:
    """Whether fetching by position takes a request for each."""
    return any(map(is_remote, source.parts))


def is_remote(part: Part) -> bool:
    return part.file is not None and not part.file.is_local and not part.one_shot
