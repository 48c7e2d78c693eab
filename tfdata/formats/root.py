"""Where the files are that a manifest or an annotation file names."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator

from tfdata.core.errors import shown
from tfdata.formats.listed import Deferred
from tfdata.formats.trees import open_tree
from tfdata.formats.trees.folder import StoredFile, folder_at
from tfdata.formats.trees.tree import Tree, TreePart, Unreadable, member_name
from tfdata.storage.inputs import InputFile
from tfdata.storage.locations import as_location, is_url, is_web
from tfdata.storage.paths import PathLike

# Some of fsspec's other protocols start programs or expand templates, which a data file must not cause.
_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "http", "https")
_DRIVE = re.compile(r"[A-Za-z]:/")


class Root:
    def file(self, path: str) -> Deferred:
        raise NotImplementedError

    def stamp(self) -> object:
        return None

    def check_unchanged(self) -> None:
        pass


def root_of(listing: InputFile, root: PathLike | None) -> Root:
    """`root` is a folder or an archive. By default it is the folder of `listing`."""
    if root is None:
        return FolderRoot(posixpath.dirname(listing.location or ""))
    if is_web(location := as_location(root)) and not location.lower().endswith((".zip", ".tar", "gz")):
        return FolderRoot(location)
    return FolderRoot(location) if folder_at(location) is not None else ArchiveRoot(open_tree(location))


def as_path(text: str) -> str:
    """A path as Windows writes it, or with `./` before it, in the one form that keys are made of."""
    return text if is_url(text) else posixpath.normpath(text.replace("\\", "/"))


def _spellings(path: str) -> Iterator[str]:
    """macOS stores an accent as a character of its own, and most other systems do not."""
    yield path
    if not path.isascii():
        yield from (unicodedata.normalize(form, path) for form in ("NFC", "NFD"))


class FolderRoot(Root):
    def __init__(self, location: str) -> None:
        self._is_remote = is_url(location)
        self.location = location if self._is_remote else os.path.abspath(location)

    def file(self, path: str) -> Deferred:
        if is_url(path):
            protocol = path.partition("://")[0]
            if "::" in path or (protocol not in _STORES and not self.location.startswith(f"{protocol}://")):
                return Unreadable(f"{shown(path)} is not a path, nor the URL of a store or a web server")
            return StoredFile(path, path.partition("?")[0])
        if self._is_remote:
            if path.startswith("/") or "::" in path:
                return Unreadable(f"{shown(path)} is no relative path, as it must be under a URL")
            protocol, _, folder = self.location.rpartition("://")
            return StoredFile(f"{protocol}://{posixpath.normpath(posixpath.join(folder, path))}", path)
        if _DRIVE.match(path):
            return self._from_windows(path)
        location = os.path.join(self.location, path)
        if not location.isascii():
            locations = (os.path.join(self.location, spelling) for spelling in _spellings(path))
            location = next(filter(os.path.exists, locations), location)
        return StoredFile(location, path)

    def _from_windows(self, path: str) -> Deferred:
        """`C:/data/photos/a/1.jpg` is `a/1.jpg` in a folder called `photos`."""
        folders, name = path.split("/")[:-1], os.path.basename(self.location)
        if folders.count(name) == 1:
            return self.file(path.partition(f"/{name}/")[2])
        advice = "make it relative, or pass this machine's copy of one of its folders (--root or --images)"
        return Unreadable(f"{path!r} is a path on a Windows drive; {advice}")


class ArchiveRoot(Root):
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._part = TreePart(tree)
        # An archive usually wraps its files in one folder, which the paths may leave out.
        tops = {tree.names[index].partition("/")[0] for index in (0, len(tree.names) - 1) if tree.names}
        self._prefixes = ["", f"{tops.pop()}/"] if len(tops) == 1 else [""]

    def file(self, path: str) -> Deferred:
        inside = member_name(path) if path.startswith("../") else path
        for name in (prefix + spelling for spelling in _spellings(inside) for prefix in self._prefixes):
            if (index := self._tree.find(name)) is not None:
                return self._tree.content(index)
        return Unreadable(f"{path!r} is not in {self._tree.name}")

    def stamp(self) -> object:
        return self._tree.file and self._tree.file.stamp

    def check_unchanged(self) -> None:
        self._part.check_unchanged()
