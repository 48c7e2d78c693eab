"""A tar as a tree. A tar at its top stands for a folder, as in ImageNet's archive of one tar a class."""

import posixpath
from functools import partial

from tfdata.core.errors import TFDataError
from tfdata.formats.tar.grouping import decoded
from tfdata.formats.tar.headers import DIRECTORY, FILE, HARD_LINK, SPARSE, SYMBOLIC_LINK, members
from tfdata.formats.trees.tree import ArchiveMember, Listing, Tree, is_hidden, member_name
from tfdata.storage.handles import Handle
from tfdata.storage.inputs import InputFile


class _Window(Handle):
    length: int

    def __init__(self, whole: Handle, start: int, length: int) -> None:
        self._whole = whole
        self._start = start
        self.length = length

    def read_at(self, offset: int, size: int) -> bytes:
        size = min(size, self.length - offset)
        return self._whole.read_at(self._start + offset, size) if size > 0 else b""


def list_tar(file: InputFile) -> Tree:
    listing = Listing(width=2)
    with file.open() as handle:
        _add_members(listing, handle, file.name, "", 0)
    return listing.tree(file.name, file, partial(ArchiveMember, file))


def _add_members(listing: Listing, handle: Handle, archive: str, prefix: str, start: int) -> None:
    try:
        for path, offset, size, kind, target in members(handle, archive):
            name = prefix + member_name(decoded(path))
            if kind == FILE and not prefix and name.lower().endswith(".tar") and not is_hidden(name):
                listing.add_folder(folder := name[: -len(".tar")])
                _add_members(
                    listing, _Window(handle, offset, size), f"{archive}/{name}", f"{folder}/", offset
                )
            elif kind == FILE:
                listing.add(name, size, start + offset)
            elif kind == DIRECTORY:
                listing.add_folder(name)
            elif kind == HARD_LINK:
                listing.add_link(name, prefix + member_name(decoded(target)))
            elif kind == SYMBOLIC_LINK:
                listing.add_link(name, posixpath.join(posixpath.dirname(name), decoded(target)))
            elif kind == SPARSE:
                listing.add_unreadable(name, "is sparse; pack the archive without --sparse")
            else:
                listing.left_out["special files left out"] += 1
    except TFDataError as error:
        raise error.at(file=archive)  # noqa: B904
