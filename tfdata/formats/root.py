"""Where the files are that a manifest or an annotation file names."""

import os
import posixpath
import re
import threading
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator

from tfdata.core.errors import StorageError, shown
from tfdata.core.faults import is_machine_fault
from tfdata.formats.listed import Deferred, Texts
from tfdata.formats.trees import open_tree
from tfdata.formats.trees.folder import StoredFile, folder_at
from tfdata.formats.trees.tree import Tree, TreePart, Unreadable, member_name, sorting_key
from tfdata.storage import files
from tfdata.storage.inputs import InputFile
from tfdata.storage.locations import as_location, is_url, is_web
from tfdata.storage.paths import PathLike

# Some of fsspec's other protocols start programs or expand templates, which a data file must not cause.
_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "http", "https")
_DRIVE = re.compile(r"[A-Za-z]:/")
_EXTENSION = re.compile(r"\.\d*[a-z][a-z\d]*(\.(gz|bz2|xz|zst))?", re.I | re.A)


class Root:
    def file(self, path: str) -> Deferred:
        raise NotImplementedError

    def extensions_of(self, path: str) -> list[str]:
        """Each ending, such as ".wav" or "", with which `path` names a file."""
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


def _extensions(names: Texts, stem: str) -> list[str]:
    """`names` are sorted as a tree's are."""
    index = bisect_left(names, sorting_key(stem), key=sorting_key)
    found = [""] if index < len(names) and names[index] == stem else []
    index = bisect_left(names, sorting_key(f"{stem}."), index, key=sorting_key)
    while index < len(names) and (name := names[index]).startswith(f"{stem}."):
        if _EXTENSION.fullmatch(name, len(stem)):
            found.append(name[len(stem) :])
        index += 1
    return found


def _files_in(folder: str) -> Texts:
    try:
        if is_url(folder):
            names = [name for name, size in files.listing(folder).items() if size is not None]
        else:
            with os.scandir(folder) as entries:
                names = [entry.name for entry in entries if not entry.is_dir()]
    except (OSError, ValueError, StorageError) as error:
        cause = error.__cause__ or error
        if is_machine_fault(cause) or (is_url(folder) and not isinstance(cause, PermissionError)):
            raise
        names = []  # Loading the file as it is named will say what is wrong.
    texts = Texts()
    for name in sorted(names, key=sorting_key):
        texts.append(name)
    return texts


class _Listings:
    """Each folder's files, listed by the first thread to ask. A copy in another process starts empty."""

    def __init__(self) -> None:
        self._names: dict[str, Texts] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return _Listings, ()

    def of(self, folder: str) -> Texts:
        if folder not in self._names:
            with self._lock:
                if folder not in self._names:
                    self._names[folder] = _files_in(folder)
        return self._names[folder]


class FolderRoot(Root):
    def __init__(self, location: str) -> None:
        self._is_remote = is_url(location)
        self.location = location if self._is_remote else os.path.abspath(location)
        self._listings = _Listings()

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

    def extensions_of(self, path: str) -> list[str]:
        """Each folder is listed once. That of a web server cannot be."""
        for file in map(self.file, dict.fromkeys(_spellings(path))):
            if not isinstance(file, StoredFile) or is_web(file.location):
                break
            folder, name = posixpath.split(file.location)
            if found := _extensions(self._listings.of(folder), name):
                return found
        return []

    def _from_windows(self, path: str) -> Deferred:
        """`C:/data/photos/a/1.jpg` is `a/1.jpg` in a folder called `photos`."""
        folders, name = path.split("/")[:-1], os.path.basename(self.location)
        if folders.count(name) == 1:
            return self.file(path.partition(f"/{name}/")[2])
        advice = "make it relative, or pass this machine's copy of one of its folders (--root or --images)"
        return Unreadable(f"{path!r} is a path on a Windows drive; {advice}")


class ArchiveRoot(Root):
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._part = TreePart(tree)
        # An archive usually wraps its files in one folder, which the paths may leave out.
        tops = {tree.names[index].partition("/")[0] for index in (0, len(tree.names) - 1) if tree.names}
        self._prefixes = ["", f"{tops.pop()}/"] if len(tops) == 1 else [""]

    def _names(self, path: str) -> Iterator[str]:
        inside = member_name(path) if path.startswith("../") else path
        return (prefix + spelling for spelling in _spellings(inside) for prefix in self._prefixes)

    def extensions_of(self, path: str) -> list[str]:
        return next(filter(None, (_extensions(self.tree.names, name) for name in self._names(path))), [])

    def file(self, path: str) -> Deferred:
        for name in self._names(path):
            if (index := self.tree.find(name)) is not None:
                return self.tree.content(index)
        return Unreadable(f"{path!r} is not in {self.tree.name}")

    def stamp(self) -> object:
        return self.tree.file and self.tree.file.stamp

    def check_unchanged(self) -> None:
        self._part.check_unchanged()
