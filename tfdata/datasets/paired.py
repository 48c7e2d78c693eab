"""Files of several folders, such as images and their masks, paired by their stems."""

import posixpath
from array import array
from collections.abc import Mapping, Sequence
from heapq import merge
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.core.sample import KEY
from tfdata.formats.listed import Listed, ListedPart, digest, listed_source
from tfdata.formats.media import media_of, without_extension
from tfdata.formats.side_files import wrapper_of
from tfdata.formats.source import Source
from tfdata.formats.trees import open_tree
from tfdata.formats.trees.tree import Tree, TreePart, sorting_key
from tfdata.storage.locations import as_location
from tfdata.storage.paths import PathLike

_NO_FILE = -1
_LITTER = ("thumbs.db", "desktop.ini")


class Side(NamedTuple):
    """The files of `tree` that have `before` and `after` around their stem. `None` is any extension."""

    tree: Tree
    before: str = ""
    after: str | None = None

    @classmethod
    def at(cls, path: PathLike) -> "Side":
        start, star, after = as_location(path).partition("*")
        if not star:
            return cls(tree := open_tree(start), wrapper_of(tree))
        if "*" in after:
            raise UsageError(f"a pattern has one *, which stands for the stem at any depth: {path!r}")
        folder, before = posixpath.split(start)
        return cls(open_tree(folder or "."), before, after)

    def stem(self, index: int) -> str:
        name = self.tree.names[index][len(self.before) :]
        return without_extension(name) if self.after is None else name.removesuffix(self.after)

    def files(self) -> list[int]:
        """In the order of their stems. Among media, other files do not count."""
        names = self.tree.names
        found = [index for index in self.tree.under(self.before) if names[index].endswith(self.after or "")]
        found = [index for index in found if posixpath.basename(names[index]).lower() not in _LITTER]
        media = [index for index in found if media_of(names[index])]
        found = media if 2 * len(media) >= len(found) else found
        return sorted(found, key=lambda index: sorting_key(self.stem(index)))


def paired_source(folders: Mapping[str, PathLike | Side]) -> Source:
    if not folders or KEY in folders:
        raise UsageError('name a folder for each entry, as in from_folders(image="images", mask="masks")')
    sides = {name: each if isinstance(each, Side) else Side.at(each) for name, each in folders.items()}
    return listed_source(f"folders({', '.join(sides)})", [PairedPart(sides)], slow_to_load=True)


class PairedPart(ListedPart):
    has_listed_sizes = True

    def __init__(self, sides: dict[str, Side]) -> None:
        self._sides = sides
        self._parts = [TreePart(side.tree) for side in sides.values()]
        self.name = self._parts[0].name
        files = [side.files() for side in sides.values()]
        for (name, side), found in zip(sides.items(), files):
            if not found:
                raise UsageError("there are no files for this entry", file=side.tree.name, field=name)
        self._problems: dict[int, str] = {}
        self._rows = self._paired(files)
        if len(sides) > 1 and (self._rows == _NO_FILE).any(axis=1).all():
            firsts = listed(side.tree.names[found[0]] for side, found in zip(sides.values(), files))
            advice = "give a pattern in which * is the stem, as in mask='masks/*_mask.png'"
            raise UsageError(
                f"no file has a partner of the same stem, not even {firsts}; {advice}", file=self.name
            )
        self.notes = self._left_out(files)

    def _paired(self, files: list[list[int]]) -> Ordinals:
        sides, rows = list(self._sides.values()), array("q")

        def stems(column: int) -> Any:
            return ((sorting_key(sides[column].stem(index)), column, index) for index in files[column])

        for _, group in groupby(merge(*map(stems, range(len(sides)))), itemgetter(0)):
            row = [_NO_FILE] * len(sides)
            for _, column, index in group:
                if row[column] != _NO_FILE:
                    twins = listed(sides[column].tree.path_of(each) for each in (row[column], index))
                    self._problems[len(rows) // len(sides)] = f"{twins} have the same stem"
                row[column] = index
            rows.extend(row)
        return np.asarray(rows).reshape(-1, len(sides))

    def _left_out(self, files: list[list[int]]) -> Any:
        trees = {side.tree.name: side.tree for side in self._sides.values()}
        unread = {name: np.ones(len(tree.names), bool) for name, tree in trees.items()}
        for side, found in zip(self._sides.values(), files):
            unread[side.tree.name][found] = False
        notes = [
            tree.left_out + tree.notes_of(np.flatnonzero(unread[name]).tolist())
            for name, tree in trees.items()
        ]
        return sum(notes[1:], notes[0])

    @property
    def byte_size(self) -> int:
        return int(self.sizes().sum())

    def count(self) -> int:
        return len(self._rows)

    def sizes(self) -> Ordinals:
        columns = [np.append(part.tree.sizes, 0)[column] for part, column in zip(self._parts, self._rows.T)]
        return np.add.reduce(columns)  # type: ignore[no-any-return]

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        for part in self._parts:
            part.check_unchanged()
        return list(map(self._item, ordinals.tolist()))

    def _item(self, ordinal: int) -> Listed | TFDataError:
        files = list(zip(self._sides, self._sides.values(), self._rows[ordinal].tolist()))
        _, first, index = next(each for each in files if each[2] != _NO_FILE)
        key = first.stem(index)
        if ordinal in self._problems:
            return TFDataError(self._problems[ordinal], key=key)
        for name, side, partner in files:
            if partner == _NO_FILE:
                place = posixpath.join(side.tree.name, side.before)
                return TFDataError(
                    f"{first.tree.path_of(index)!r} has no partner in {place!r}", key=key, field=name
                )
        return Listed({KEY: key} | {name: side.tree.content(index) for name, side, index in files}, {})

    def identity(self, thorough: bool) -> object:
        return [digest(self._rows), *(digest(part.tree.names.data, part.tree.sizes) for part in self._parts)]

    def stamp(self) -> object:
        return [digest(self._rows), *(part.stamp() for part in self._parts)]
