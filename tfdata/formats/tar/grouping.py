"""How member names become keys and fields."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, TypeAlias

from tfdata.formats.tar.headers import (
    AFTER_END_MARK,
    DIRECTORY,
    FILE,
    HARD_LINK,
    SPARSE,
    SYMBOLIC_LINK,
    Member,
    TarDamage,
)

Split: TypeAlias = Literal["first", "last"]
Run: TypeAlias = tuple[bytes, list[tuple[bytes, Member]]]
"""A key, and the extensions and members that follow each other under it."""

_SPOOL_ADVICE = "pass spool=True (--spool) to copy the archive to disk first"
TWICE = "the archive holds this field twice for one key"
SPARSE_MEMBER = "sparse members are not supported; pack the archive without --sparse"
LINK_IN_STREAM = f"a link cannot be followed in a pipe or URL; {_SPOOL_ADVICE}"
RECURRING_KEY = {"reason": f"this key has come before, so its members are not adjacent; {_SPOOL_ADVICE}"}

_KEPT_KINDS = bytes([FILE, HARD_LINK, SYMBOLIC_LINK, SPARSE])
_ORDINARY = {
    "first": re.compile(rb"^(?:\./)?+(?![./])((?:[^/\n]*+/)*+[^/.\n]++)\.([^/\n]++)$", re.M),
    "last": re.compile(rb"^(?:\./)?+(?![./])((?:[^/\n]*+/)*+[^/.\n][^/\n]*)\.([^/.\n]++)$", re.M),
}


def is_litter(path: str) -> bool:
    """Whether a file is hidden, or is macOS metadata. Archives and folders leave these out alike."""
    return path.rpartition("/")[2].startswith(".") or "__MACOSX" in path.split("/")


def normalised(name: bytes) -> bytes:
    while name.startswith((b"./", b"/")):
        name = name.partition(b"/")[2]
    return name


def split_name(name: bytes, split: Split) -> tuple[bytes, bytes]:
    """The key and the extension, which is empty if there is none."""
    base = name.rfind(b"/") + 1
    dot = name.find(b".", base) if split == "first" else name.rfind(b".", base)
    return (name, b"") if dot < 0 else (name[:dot], name[dot + 1 :])


def decoded(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def key_and_extension(member: Member, split: Split, left_out: Counter[str]) -> tuple[bytes, bytes] | None:
    """`None` for a member that belongs to no sample, which is counted in `left_out`."""
    if member.kind == FILE and (ordinary := split_ordinary([member.name], split)):
        return ordinary[0]
    name = normalised(member.name)
    if kind := _why_left_out(member, name, split):
        left_out[kind] += 1
        return None
    return split_name(name, split)


def split_ordinary(names: list[bytes], split: Split) -> list[tuple[bytes, bytes]] | None:
    """The key and the extension of each file name, unless any needs a closer look."""
    lines = b"\n".join(names)
    pairs = _ORDINARY[split].findall(lines)
    is_ordinary = len(pairs) == len(names) == lines.count(b"\n") + 1
    return pairs if is_ordinary and b"\0" not in lines and b"__MACOSX" not in lines else None


def runs(
    members: Iterable[Member], split: Split, left_out: Counter[str], on_kept: Callable[[Member], None]
) -> Iterator[Run]:
    """Adjacent members that share a key. A run that damage seems to cut short is not given."""
    usual = 0
    key: bytes | None = None
    run: list[tuple[bytes, Member]] = []
    try:
        for member in members:
            if (named := key_and_extension(member, split, left_out)) is None:
                continue
            if named[0] != key:
                if key is not None:
                    yield key, run
                key, usual, run = named[0], len(run), []
            run.append((named[1], member))
            on_kept(member)
    except TarDamage as damage:
        if key is not None and (run[-1][1].name == damage.inside or len(run) < usual):
            damage.at(key=decoded(key))
        elif key is not None:
            yield key, run
        raise
    if key is not None:
        yield key, run


def _why_left_out(member: Member, name: bytes, split: Split) -> str | None:
    if member.kind == AFTER_END_MARK:
        return "end marks with members after them: archives were joined, or a stretch was zeroed"
    if member.kind == DIRECTORY or name.endswith(b"/"):
        return "directory entries left out"
    if is_litter(decoded(name)):
        return "hidden files left out"
    if member.kind not in _KEPT_KINDS:
        return "special files left out"
    return None if split_name(name, split)[1] else "files without an extension left out"


def field_name(extension: bytes) -> str:
    return decoded(extension).lower()
