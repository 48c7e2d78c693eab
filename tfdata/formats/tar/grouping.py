"""How member names become keys and fields."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, TypeAlias

from tfdata.formats.tar.headers import DIRECTORY, FILE, HARD_LINK, SPARSE, SYMBOLIC_LINK, Member, TarDamage

Split: TypeAlias = Literal["first", "last"]
Run: TypeAlias = tuple[bytes, list[tuple[bytes, Member]]]
"""A key, and the extensions and members that follow each other under it."""

_SPOOL_ADVICE = "pass spool=True (--spool) to copy the archive to disk first"
TWICE = "the archive holds this field twice for one key"
SPARSE_MEMBER = "sparse members are not supported; pack the archive without --sparse"
LINK_IN_STREAM = f"a link cannot be followed in a pipe or URL; {_SPOOL_ADVICE}"
RECURRING_KEY = {"reason": f"this key has come before, so its members are not adjacent; {_SPOOL_ADVICE}"}

_KEPT_KINDS = bytes([FILE, HARD_LINK, SYMBOLIC_LINK, SPARSE])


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


def runs(
    members: Iterable[Member],
    split: Split,
    left_out: Counter[str],
    on_kept: Callable[[Member], None] | None = None,
) -> Iterator[Run]:
    """Adjacent members that share a key. A run that damage cuts short is not given."""
    key: bytes | None = None
    run: list[tuple[bytes, Member]] = []
    find_dot = bytes.find if split == "first" else bytes.rfind
    try:
        for member in members:
            name = member[0]
            if not name or name[0] in b"./":
                name = normalised(name)
            base = name.rfind(b"/") + 1
            dot = find_dot(name, b".", base)
            plain = member[3] == FILE and base < dot < len(name) - 1 and name[base] != 46
            if (not plain or (base and name.find(b"__MACOSX/") >= 0)) and (
                kind := _why_left_out(member, name, split)
            ):
                left_out[kind] += 1
                continue
            if name[:dot] != key:
                if key is not None:
                    yield key, run
                key, run = name[:dot], []
            run.append((name[dot + 1 :], member))
            if on_kept is not None:
                on_kept(member)
    except TarDamage as damage:
        if key is not None and run[-1][1].name == damage.inside:
            damage.at(key=decoded(key))
        elif key is not None:
            yield key, run
        raise
    if key is not None:
        yield key, run


def _why_left_out(member: Member, name: bytes, split: Split) -> str | None:
    if member.kind == DIRECTORY or name.endswith(b"/"):
        return "directory entries left out"
    if is_litter(decoded(name)):
        return "hidden files left out"
    if member.kind not in _KEPT_KINDS:
        return "special files left out"
    return None if split_name(name, split)[1] else "files without an extension left out"


def field_name(extension: bytes) -> str:
    return decoded(extension).lower()
