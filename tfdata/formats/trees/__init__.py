"""Folders, zips and tars alike as trees of named files."""

from tfdata.core.errors import UsageError
from tfdata.formats.seekable import seekable
from tfdata.formats.trees.folder import folder_at, list_folder
from tfdata.formats.trees.tar import list_tar
from tfdata.formats.trees.tree import Tree
from tfdata.formats.trees.zip import is_zip, list_zip
from tfdata.storage.inputs import InputFile, peek
from tfdata.storage.paths import Path, Paths, expand
from tfdata.storage.sidecars import Sidecars


def open_trees(paths: Paths | Tree | list[Tree]) -> list[Tree]:
    """The folders and archives that `paths` names."""
    if isinstance(paths, Tree):
        return [paths]
    if isinstance(paths, list | tuple) and paths:
        return [tree for path in paths for tree in open_trees(path)]
    if (folder := folder_at(paths)) is not None:
        return [list_folder(folder)]
    sidecars = Sidecars()
    return [_list_archive(file, sidecars) for file in expand(paths)]  # type: ignore[arg-type]


def open_tree(path: Path | Tree) -> Tree:
    trees = open_trees(path)
    if len(trees) > 1:
        raise UsageError(f"expected one folder or archive, not {len(trees):,}")
    return trees[0]


def _list_archive(file: InputFile, sidecars: Sidecars) -> Tree:
    sidecars.check_size(file)
    file = seekable(file)
    file.pin()
    return list_zip(file) if is_zip(peek(file, 4)) else list_tar(file)
