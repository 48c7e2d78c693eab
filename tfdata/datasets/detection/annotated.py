"""What VOC and YOLO share: a tree of images, each with a file of its own that describes it."""

import posixpath
from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.core.fields import FeatureType, Field
from tfdata.core.origin import Origin
from tfdata.core.sample import KEY, Sample
from tfdata.formats.listed import Listed, digest, info_of, load_listed
from tfdata.formats.media import without_extension
from tfdata.formats.side_files import split_of
from tfdata.formats.source import Source
from tfdata.formats.trees.tree import Tree, TreePart

NO_FILE = -1
_ANNOTATION = "annotation"

Describe = Callable[[bytes | None, Sample], dict[str, Any]]
"""From the bytes of an annotation file, if there is one, and the sample with its image to more entries."""


def named_split(split: str, splits: Collection[str], tree: Tree) -> str:
    """The dataset's own name for a split: Roboflow's "valid" is everyone else's "val"."""
    alike = [
        each for each in splits if (split_of(each) or each.lower()) == (split_of(split) or split.lower())
    ]
    found = split if split in splits else alike[0] if len(alike) == 1 and not split[-1].isdigit() else None
    if found is None:
        others = f"the splits are {listed(splits)}" if splits else "the dataset has no splits"
        raise UsageError(f"there is no split {split!r}; {others}", file=tree.name)
    return found


def split_folder(name: str) -> str | None:
    """The last folder of a path that is named like a split, as `train` and `val2017` are."""
    folders = reversed(name.split("/")[:-1])
    return next((each for each in folders if split_of(each)), None)


class AnnotatedPart(TreePart):
    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        self._images, self._annotations = array("q"), array("q")
        self._problems: dict[int, tuple[str, str]] = {}
        self._prefix = ""
        self._info = info_of({})

    def add(self, image: int, annotation: int) -> None:
        self._images.append(image)
        self._annotations.append(annotation)

    def add_problem(self, key: str, reason: str) -> None:
        self._problems[self.count()] = key, reason
        self.add(NO_FILE, NO_FILE)

    def source(
        self,
        description: str,
        describe: Describe,
        fields: dict[str, Field],
        read: Iterable[int],
        **known: Any,
    ) -> Source:
        """`read` are the other files that have been used, or that belong to another split."""
        images = [index for index in self._images if index != NO_FILE]
        folders = {posixpath.dirname(self.tree.names[index]) for index in images}
        # Keys are paths below the images' own folder, as in COCO.
        self._prefix = posixpath.join(posixpath.commonpath(folders or [""]), "")
        is_used = np.zeros(len(self.tree.names) + 1, bool)
        is_used[np.fromiter(chain(read, self._images, self._annotations), np.int64)] = True
        self.notes += self.tree.notes_of(np.flatnonzero(~is_used[:-1]).tolist())
        fields = fields | {"image_id": Field(FeatureType.TEXT)}
        self._info = info_of(fields)
        load = partial(_load, describe, self._prefix)
        return Source(description, [self], load, fields=fields, slow_to_load=True, **known)

    def count(self) -> int:
        return len(self._images)

    def sizes(self) -> Ordinals:
        sizes = np.append(self.tree.sizes, 0)
        total: Ordinals = sizes[np.asarray(self._images)] + sizes[np.asarray(self._annotations)]
        return total

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        self.check_unchanged()
        return list(map(self._item, ordinals.tolist()))

    def _item(self, ordinal: int) -> Listed | TFDataError:
        if ordinal in self._problems:
            key, reason = self._problems[ordinal]
            return TFDataError(reason, key=key)
        image, annotation = self._images[ordinal], self._annotations[ordinal]
        key = without_extension(self.tree.names[image].removeprefix(self._prefix))
        entries = {KEY: key, "image": self.tree.content(image), "image_id": key}
        if annotation != NO_FILE:
            entries[_ANNOTATION] = self.tree.content(annotation)
        return Listed(entries, self._info)

    def identity(self, thorough: bool) -> object:
        return [super().identity(thorough), digest(self._images, self._annotations)]


def _load(describe: Describe, prefix: str, item: Listed, origin: Origin) -> Sample:
    sample = load_listed(item, origin)
    sample.describe("image", file_name=(sample.info["image"].file_name or "").removeprefix(prefix))
    name = sample.info_of(_ANNOTATION).file_name
    sample.info = {entry: info for entry, info in sample.info.items() if entry != _ANNOTATION}
    try:
        sample.update(describe(sample.pop(_ANNOTATION, None), sample))
    except TFDataError as error:
        if error.field != "image":
            error.reason = f"{name!r}: {error.reason}"
        raise error.at(key=sample.key)  # noqa: B904
    return sample


def splits_by_folder(names: Iterable[str]) -> list[str]:
    return sorted(set(filter(None, map(split_folder, names))))
