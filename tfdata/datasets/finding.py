"""Finding files by paths that were written on another machine, or that point into a tool's own storage."""

import posixpath
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from tfdata.core.errors import StorageError, TFDataError, shown
from tfdata.formats.listed import Deferred, Texts
from tfdata.formats.media import media_of
from tfdata.formats.root import ArchiveRoot, FolderRoot, Root
from tfdata.formats.side_files import split_of
from tfdata.formats.trees.folder import folder_at, list_folder
from tfdata.formats.trees.tree import Tree, Unreadable
from tfdata.storage.locations import is_url

_FOREIGN = re.compile(r"/|\.\./|[A-Za-z]:/|\w+://")
_LOCAL_FILES = "/data/local-files/?d="
"""How Label Studio names a file that it has not copied."""


class Endings:
    """Some paths, looked up by how they end."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._order = np.array(sorted(range(len(paths)), key=self._backwards), np.int64)

    def _backwards(self, index: int) -> list[str]:
        return self._paths[index].split("/")[::-1]

    def closest(self, path: str) -> list[int]:
        """The path that has the most last names in common with this one, or two if several have as many."""
        wanted = path.split("/")[::-1]
        place = bisect_left(self._order, wanted, key=self._backwards)
        near = {self._paths[index]: index for index in self._order[max(place - 2, 0) : place + 2].tolist()}
        if path in near:
            return [near[path]]
        shared = {index: _shared(wanted, self._backwards(index)) for index in near.values()}
        most = max(shared.values(), default=0)
        found = [index for index, count in shared.items() if count == most > 0]
        return [index for index in found if not _are_other_splits(wanted, self._backwards(index), most)][:2]


def _shared(one: list[str], other: list[str]) -> int:
    return len(list(takewhile(bool, map(str.__eq__, one, other))))


def _are_other_splits(one: list[str], other: list[str], shared: int) -> bool:
    """`train2017/1.jpg` is never `val2017/1.jpg`."""
    splits = {split_of(name) for path in (one, other) for name in path[shared:][:1]}
    return len(splits - {None}) == 2


class Located(NamedTuple):
    file: Deferred
    path: str
    """As it is listed, unless that is another machine's."""
    by_ending: bool = False


class Finder:
    """The files that a listing names: where it says, or else by the ending of each path.

    `paths` gives all the listing's paths, since an ending that fits several of them decides nothing.
    `searched` is a folder to search instead of the root. `option` is how the user names another root.
    `listing` is the listing's name, which may tell the split, as in `instances_val2017.json`.
    """

    def __init__(
        self,
        root: Root,
        paths: Callable[[], Iterable[str]],
        option: str,
        searched: str | None = None,
        listing: str = "",
    ) -> None:
        self.root = root
        self._paths = paths
        self._option = option
        self._searched = searched
        self._split = next(filter(split_of, re.split(r"[\W_]", posixpath.basename(listing))), None)

    def file(self, path: str) -> Deferred:
        return self.located(path).file

    def located(self, path: str, fetches: bool = True) -> Located:
        """Unless it `fetches`, a URL stands only for a copy under the root."""
        file, is_foreign = self.root.file(path), _FOREIGN.match(path)
        if is_url(path) and not fetches:
            file = Unreadable(
                f"there is no copy of {path!r}; download it, and pass its folder as {self._option}"
            )
        elif is_url(path) or (self._has_first_file and not is_foreign) or file.size():
            return Located(file, path)
        elif not is_foreign and self._has_media_in(posixpath.dirname(path)):
            return Located(file, path)  # It is merely missing, and a namesake elsewhere is another file.
        if (found := self._by_ending(path)) is None:
            return Located(file, path)
        return Located(found, (is_foreign and found.file_name) or path, by_ending=True)

    @cached_property
    def _has_first_file(self) -> bool:
        first = next(iter(self._paths()), "")
        return not is_url(first) and self.root.file(first).size() > 0

    @cached_property
    def _tree(self) -> Tree | None:
        if isinstance(self.root, ArchiveRoot):
            return self.root.tree
        assert isinstance(self.root, FolderRoot)
        with suppress(StorageError):  # The file is then reported as missing.
            if (folder := folder_at(self._searched or self.root.location)) is not None:
                return list_folder(folder)
        return None

    @cached_property
    def _media_folders(self) -> set[str]:
        return set(map(posixpath.dirname, filter(media_of, self._tree.names))) if self._tree else set()

    def _has_media_in(self, folder: str) -> bool:
        return self._searched is None and folder in self._media_folders

    @cached_property
    def _endings(self) -> tuple[Endings, Endings, Texts]:
        assert self._tree is not None
        paths = Texts()
        for path in self._paths():
            paths.append(_stored_name(path))
        return Endings(self._tree.names), Endings(paths), paths

    def _by_ending(self, path: str) -> Deferred | None:
        if (tree := self._tree) is None:
            return None
        files, listed, paths = self._endings
        wanted = _stored_name(path)
        found = files.closest(f"{self._split}/{wanted}" if self._split and "/" not in wanted else wanted)
        if len(found) > 1:
            one, other = (tree.names[index] for index in found)
            advice = f"pass the right folder as {self._option}"
            return Unreadable(f"{shown(path)} could be {one!r} or {other!r}; {advice}")
        if not found:
            return None
        name = tree.names[found[0]]
        if rival := next((paths[each] for each in listed.closest(name) if paths[each] != wanted), None):
            return Unreadable(f"{path!r} does not exist, and {name!r} may as well be the listed {rival!r}")
        return tree.content(found[0])


def _stored_name(path: str) -> str:
    if _LOCAL_FILES in path:
        return unquote(path.partition(_LOCAL_FILES)[2])
    return unquote(path.partition("?")[0]) if is_url(path) else path


def only_match(endings: Endings, tree: Tree, path: str) -> int:
    """The one file of `tree` that ends most like `path`."""
    found = endings.closest(path)
    if len(found) > 1:
        raise TFDataError(f"{path!r} could be {tree.names[found[0]]!r} or {tree.names[found[1]]!r}")
    if not found:
        raise TFDataError(f"{path!r} is not in {tree.name}")
    return found[0]
