"""Folders, on disk or at a URL, and the files in them."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from zlib import crc32

from tfdata.core.errors import StorageError, TFDataError
from tfdata.core.faults import is_machine_fault
from tfdata.formats.listed import Deferred
from tfdata.formats.trees.tree import Listing, Tree, check_file_size, is_hidden
from tfdata.storage.inputs import InputFile, LocalFile, RemoteFile
from tfdata.storage.locations import (
    as_location,
    display_name,
    filesystem_of,
    is_url,
    is_web,
    joined,
    storage_errors,
)

MAX_DEPTH = 64
_NAMES_SEARCHED = 20_000
_VERSION_DETAILS = ("ETag", "etag", "generation", "mtime", "created")
_ABOUT_ONE_FILE = (FileNotFoundError, NotADirectoryError, PermissionError)


def folder_at(path: object) -> str | None:
    """The location of `path`, if that is a folder which can be listed."""
    if not isinstance(path, str | os.PathLike) or is_web(location := as_location(path)):
        return None
    if not is_url(location):
        return location if os.path.isdir(location) else None
    filesystem, inner = filesystem_of(location)
    with storage_errors("list", location):
        return location if "*" not in inner and filesystem.isdir(inner) else None


def list_folder(location: str) -> Tree:
    listing = Listing(width=2)
    with storage_errors("list", location):
        if is_url(location):
            _list_remote(listing, location)
        else:
            _list_local(listing, location, "", [])
    root = location if is_url(location) else os.path.abspath(location)
    return listing.tree(display_name(location), None, partial(_listed_file, root))


def _list_local(listing: Listing, folder: str, prefix: str, above: list[str]) -> None:
    real = os.path.realpath(folder)
    if real in above:
        raise StorageError("this link leads back to a folder that holds it", file=folder)
    if len(above) > MAX_DEPTH:
        raise StorageError(f"folders are nested over {MAX_DEPTH} deep", file=folder)
    for name in _sorted_names(folder):
        if is_hidden(name):
            listing.leave_out_hidden(prefix + name)
            continue
        try:
            status = os.stat(path := f"{folder}/{name}")
        except OSError as error:
            if is_machine_fault(error):
                raise StorageError(f"cannot read: {error.strerror}", file=path) from error
            listing.add_unreadable(prefix + name, f"cannot be read: {error.strerror}")
            continue
        if stat.S_ISDIR(status.st_mode):
            listing.add_folder(prefix + name)
            _list_local(listing, path, f"{prefix}{name}/", [*above, real])
        elif stat.S_ISREG(status.st_mode):
            listing.add(prefix + name, status.st_size, status.st_mtime_ns)
        else:
            listing.left_out["special files left out"] += 1


def _sorted_names(folder: str) -> Iterator[str]:
    with storage_errors("list", folder):
        return map(os.fsdecode, sorted(os.listdir(os.fsencode(folder))))


def _list_remote(listing: Listing, location: str) -> None:
    filesystem, root = filesystem_of(location)
    filesystem.invalidate_cache()
    for path, details in filesystem.find(root, withdirs=True, detail=True).items():
        name = path.removeprefix(root.rstrip("/")).lstrip("/")
        if details["type"] == "directory" or name.endswith("/") or not name:
            listing.add_folder(name)
        else:
            version = next(filter(None, map(details.get, _VERSION_DETAILS)), None)
            listing.add(name, details["size"], crc32(str(version).encode()))


def _listed_file(root: str, name: str, size: int, version: int) -> Deferred:
    return StoredFile(joined(root, name), name, size)


class _Missing(TFDataError):
    pass


def _in_another_case(path: str) -> str | None:
    """Windows and macOS ignore letter case, so a list made there may not have kept it."""
    found = "/"
    for name in path.split("/"):
        if not os.path.exists(os.path.join(found, name)):
            try:
                name = _names_by_case(found, os.stat(found).st_mtime_ns)[name.casefold()]
            except (KeyError, OSError):
                return None
        found = os.path.join(found, name)
    return found


@lru_cache(maxsize=4)
def _names_by_case(folder: str, version: int) -> dict[str, str]:
    with os.scandir(folder) as entries:
        return {entry.name.casefold(): entry.name for entry in islice(entries, _NAMES_SEARCHED)}


@dataclass
class StoredFile(Deferred):
    """One record's file. If it is missing, that record is bad; if the store fails, the run ends."""

    location: str
    file_name: str
    known_size: int | None = None
    _remote: RemoteFile | None = None
    """Kept, so that weighing the file and loading it ask for its size once."""

    def _status(self) -> os.stat_result | None:
        try:
            return os.stat(self.location)
        except ValueError:  # The path holds a NUL.
            return None
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP):
                return None
            raise StorageError(f"cannot read: {error.strerror}", file=self.location) from error

    def _opened(self) -> tuple[InputFile, int]:
        if is_url(self.location):
            if self._remote is None:
                self._remote = RemoteFile(
                    self.location, None if self.known_size is None else {"size": self.known_size}
                )
            return self._remote, self._remote.size or 0
        if self.known_size is None:
            status = self._status()
            if status is None or not stat.S_ISREG(status.st_mode):
                raise _Missing(f"{self.location!r} {'is not a file' if status else 'does not exist'}")
            self.known_size = status.st_size
        return LocalFile(self.location), self.known_size

    def load(self) -> bytes:
        try:
            file, size = self._opened()
            check_file_size(size, self.file_name)
            return file.read_bytes()
        except _Missing as error:
            other = _in_another_case(self.location)
            hint = f", but {other!r} does: the letter case differs" * (other not in (None, self.location))
            raise TFDataError(error.reason + hint) from None
        except StorageError as error:
            if not isinstance(error.__cause__, _ABOUT_ONE_FILE):
                raise
            raise TFDataError(f"{display_name(self.location)!r}: {error.reason}") from error.__cause__

    def as_file(self) -> InputFile | None:
        return self._opened()[0] if self.size() else None

    def size(self) -> int:
        if self.known_size is not None:
            return self.known_size
        try:
            return self._opened()[1]
        except TFDataError as error:
            if not error.skippable and not isinstance(error.__cause__, _ABOUT_ONE_FILE):
                raise
            return 0  # Loading will say so.

    def stamp(self) -> object:
        # A request for each file at a URL would take as long as the conversion.
        with suppress(StorageError):
            status = None if is_url(self.location) else self._status()
            return status and (status.st_size, status.st_mtime_ns)
        return None
