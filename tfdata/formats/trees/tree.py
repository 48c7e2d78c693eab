"""The listing of a folder or an archive, in tens of bytes a file."""

import posixpath
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import Any

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import StorageError, TFDataError
from tfdata.core.sizes import MAX_RECORD_BYTES, too_large
from tfdata.formats.lines import lines_in
from tfdata.formats.listed import Deferred, ListedPart, Texts, digest
from tfdata.formats.media import without_extension
from tfdata.formats.seekable import is_temporary
from tfdata.formats.tar.index import MAX_LINK_DEPTH
from tfdata.storage.inputs import InputFile

HIDDEN = "hidden files left out"
_KINDS_NAMED = 16


def sorting_key(name: str) -> bytes:
    """Orders paths folder by folder, whatever the locale."""
    return name.encode(errors="surrogateescape").replace(b"/", b"\0")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or "/." in name or "__MACOSX" in name.split("/")


def check_file_size(size: int, name: str) -> None:
    if size > MAX_RECORD_BYTES:
        raise TFDataError(too_large(size, repr(name)))


@dataclass
class Tree:
    name: str
    file: InputFile | None
    """The archive, if it is one."""
    names: Texts
    """Relative paths, sorted."""
    rows: Ordinals
    """For each file its size, and then the numbers by which `opener` finds it."""
    opener: Callable[..., Deferred]
    folders: list[str]
    """Those that are listed by themselves, as an empty one must be."""
    problems: dict[str, str]
    left_out: Counter[str]
    outputs: set[str]
    """The folders that tfdata has written to, each with a slash at its end."""

    @property
    def sizes(self) -> Ordinals:
        return self.rows[:, 0]

    def content(self, index: int) -> Deferred:
        name = self.names[index]
        if name in self.problems:
            return Unreadable(f"{name!r} {self.problems[name]}")
        return self.opener(name, *self.rows[index].tolist())

    def find(self, name: str) -> int | None:
        index = bisect_left(self.names, sorting_key(name), key=sorting_key)
        return index if index < len(self.names) and self.names[index] == name else None

    def under(self, prefix: str) -> range:
        """The files whose paths start so."""
        key = sorting_key(prefix)
        start = bisect_left(self.names, key, key=sorting_key)
        return range(start, bisect_left(self.names, key + b"\xff\xff", start, key=sorting_key))

    def with_stem(self, stem: str) -> list[int]:
        later = range(bisect_left(self.names, sorting_key(f"{stem}."), key=sorting_key), len(self.names))
        alike = takewhile(lambda index: self.names[index].startswith(f"{stem}."), later)
        return [index for index in alike if without_extension(self.names[index]) == stem]

    def called(self, *bases: str) -> list[int]:
        """The files of these names, in any folder."""
        if not any(sorting_key(base) in self.names.data for base in bases):
            return []
        return [index for index, name in enumerate(self.names) if name.rpartition("/")[2] in bases]

    def path_of(self, index: int) -> str:
        return f"{self.name.rstrip('/')}/{self.names[index]}"

    def lines(self, index: int) -> list[str]:
        try:
            return lines_in(self.content(index).load(), self.path_of(index))
        except TFDataError as error:
            raise error.at(file=self.name)  # noqa: B904

    def notes_of(self, unread: Iterable[int]) -> Counter[str]:
        """Names what is left out: a lone file by itself, and others by their folder and extension."""
        counts, firsts = Counter[tuple[str, str]](), dict[tuple[str, str], str]()
        for name in map(self.names.__getitem__, unread):
            kind = posixpath.dirname(name), name[len(without_extension(name)) :]
            kind = kind if kind in counts or len(counts) < _KINDS_NAMED else ("**", "")
            counts[kind] += 1
            firsts.setdefault(kind, name)
        named = {
            kind: posixpath.join(kind[0], f"*{kind[1]}") if counts[kind] > 1 else firsts[kind]
            for kind in counts
        }
        return Counter({f"files left out: {named[kind]!r}": count for kind, count in counts.items()})


@dataclass
class Listing:
    """Gathers a tree's files, in any order. Each has `width` numbers, its size first."""

    width: int
    names: Texts = field(default_factory=Texts)
    numbers: "array[int]" = field(default_factory=lambda: array("q"))
    folders: set[str] = field(default_factory=set)
    links: dict[str, str] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    outputs: set[str] = field(default_factory=set)

    def leave_out_hidden(self, name: str) -> None:
        self.left_out[HIDDEN] += 1
        folder, found, _ = f"{name}/".partition("/.tfdata/")
        if found:
            self.outputs.add(f"{folder}/")

    def add(self, name: str, *numbers: int) -> None:
        if is_hidden(name):
            self.leave_out_hidden(name)
        else:
            self.names.append(name)
            self.numbers.extend(numbers)

    def add_folder(self, name: str) -> None:
        if (name := name.rstrip("/")) and not is_hidden(name):
            self.folders.add(name)

    def add_link(self, name: str, target: str) -> None:
        """`target` is relative to the tree."""
        self.add(name, *[0] * self.width)
        self.links[name] = posixpath.normpath(target)

    def add_unreadable(self, name: str, problem: str) -> None:
        self.add(name, *[0] * self.width)
        self.problems[name] = problem

    def tree(self, name: str, file: InputFile | None, opener: Callable[..., Deferred]) -> Tree:
        names, rows = self.names, np.frombuffer(self.numbers, np.int64).reshape(-1, self.width)
        if any(first >= second for first, second in pairwise(map(sorting_key, names))):
            names, order = self._sorted()
            rows = rows[order]
        tree = Tree(
            name, file, names, rows, opener, sorted(self.folders), self.problems, self.left_out, self.outputs
        )
        for link in self.links:
            self._follow(tree, link)
        return tree

    def _sorted(self) -> tuple[Texts, list[int]]:
        names, order, last = Texts(), [], None
        for index in sorted(range(len(self.names)), key=lambda index: sorting_key(self.names[index])):
            if (name := self.names[index]) == last:
                self.problems[name] = "is in the archive twice"
            else:
                names.append(last := name)
                order.append(index)
        return names, order

    def _follow(self, tree: Tree, link: str) -> None:
        target = link
        for _ in range(MAX_LINK_DEPTH):
            target = self.links.get(target, target)
        place, found = tree.find(link), tree.find(target)
        if found is None or target in self.links or target in self.problems:
            self.problems[link] = f"is a link to {self.links[link]!r}, which is no file in this archive"
        elif place is not None:
            tree.rows[place] = tree.rows[found]


def member_name(path: str) -> str:
    """A path in an archive as unpacking it gives it: without `.`, `..` or a slash before it."""
    if path.startswith(".") or "/." in path:
        path = "/".join(name for name in path.split("/") if name not in (".", ".."))
    return path.lstrip("/")


@dataclass
class Unreadable(Deferred):
    reason: str
    file_name = None

    def load(self) -> bytes:
        raise TFDataError(self.reason)


@dataclass
class Loaded(Deferred):
    file_name: str
    data: bytes

    def load(self) -> bytes:
        return self.data


@dataclass
class ArchiveMember(Deferred):
    archive: InputFile
    file_name: str
    length: int
    offset: int

    def size(self) -> int:
        return self.length

    def stamp(self) -> object:
        return self.length, self.offset

    def load(self) -> bytes:
        check_file_size(self.length, self.file_name)
        with self.archive.open() as handle:
            data = handle.read_at(self.offset, self.length)
        if len(data) < self.length:
            raise StorageError("the file has changed since it was listed", file=self.archive.name)
        return data

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not is_temporary(self.archive):
            return super().__reduce_ex__(protocol)
        try:
            return Loaded, (self.file_name, self.load())
        except TFDataError as error:
            if not error.skippable:
                raise
            return Unreadable, (error.reason,)


class TreePart(ListedPart):
    has_listed_sizes = True

    def __init__(self, tree: Tree) -> None:
        self.name = tree.name
        self.file = tree.file
        self.notes: Counter[str] = Counter(tree.left_out)
        self.tree = tree
        self.check_unchanged()

    @property
    def byte_size(self) -> int:
        return int(self.sizes().sum())

    def identity(self, thorough: bool) -> object:
        return [self.count(), digest(self.tree.names.data, self.tree.sizes)]

    def stamp(self) -> object:
        return [self.file and self.file.stamp, digest(self.tree.names.data, self.tree.rows)]
