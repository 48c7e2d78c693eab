"""Zips whose members make samples by their names, as a tar's do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError, check_choice
from tfdata.core.policy import Skip
from tfdata.core.sample import KEY
from tfdata.formats.listed import Listed, listed_source
from tfdata.formats.source import Source, SourceReader
from tfdata.formats.tar.grouping import TWICE, Split, decoded, field_name, split_name
from tfdata.formats.trees import open_trees
from tfdata.formats.trees.tree import Tree, TreePart
from tfdata.storage.paths import Paths

_NO_INFO: dict[str, Any] = {}


class ZipReader(SourceReader):
    """Reads zips as samples of bytes, named as by `TarReader` and sorted by name.

    For a zip of class folders, use `FolderReader`.

    >>> import shutil
    >>> with ZipReader(shutil.make_archive("circles", "zip", "testdata/shapes/circle")) as reader:
    ...     reader.read().key
    '0'
    """

    def __init__(self, paths: Paths, *, split: Split = "first", on_error: Skip | None = None) -> None:
        super().__init__(zip_source(paths, split=split), on_error)


def zip_source(paths: Paths | list[Tree], *, split: Split = "first") -> Source:
    check_choice("split", split, ("first", "last"))
    parts = [ZipPart(tree, split) for tree in open_trees(paths)]
    return listed_source(f"zip(split={split})", parts, slow_to_load=True)


class ZipPart(TreePart):
    def __init__(self, tree: Tree, split: Split) -> None:
        super().__init__(tree)
        self._split: Split = split
        numbers: dict[bytes, int] = {}
        named = map(self._key_and_extension, range(len(tree.names)))
        owners = np.fromiter(
            (numbers.setdefault(key, len(numbers)) if extension else -1 for key, extension in named), np.int64
        )
        unnamed = int((owners < 0).sum())
        self.notes["files without an extension left out"] += unnamed
        self._members = np.argsort(owners, kind="stable")[unnamed:]
        self._bounds = np.searchsorted(owners[self._members], np.arange(len(numbers) + 1))

    def _key_and_extension(self, index: int) -> tuple[bytes, bytes]:
        return split_name(self.tree.names[index].encode(errors="surrogateescape"), self._split)

    def count(self) -> int:
        return len(self._bounds) - 1

    def sizes(self) -> Ordinals:
        return np.diff(np.cumsum(np.append(0, self.tree.sizes[self._members]))[self._bounds])

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        self.check_unchanged()
        return list(map(self._item, ordinals.tolist()))

    def _item(self, ordinal: int) -> Listed | TFDataError:
        entries: dict[str, Any] = {}
        for index in self._members[self._bounds[ordinal] : self._bounds[ordinal + 1]].tolist():
            key, extension = self._key_and_extension(index)
            entries.setdefault(KEY, decoded(key))
            if (name := field_name(extension)) in entries:
                return TFDataError(TWICE, key=decoded(key), field=name)
            entries[name] = self.tree.content(index)
        return Listed(entries, _NO_INFO)
