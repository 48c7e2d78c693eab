"""Folders of images or audio, with a subfolder for each class."""

import re
import warnings
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile
from typing import Any

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError, TFDataWarning, UsageError, check_choice, listed
from tfdata.core.fields import FeatureType, Field
from tfdata.core.policy import Skip
from tfdata.core.sample import KEY
from tfdata.formats.classes import Names, class_name, read_classes, read_names
from tfdata.formats.listed import Listed, digest, info_of, listed_source
from tfdata.formats.media import Media, may_be_audio, media_of, without_extension
from tfdata.formats.source import Source, SourceReader
from tfdata.formats.trees import open_tree
from tfdata.formats.trees.tree import Tree, TreePart, sorting_key
from tfdata.storage.paths import Path

LABEL = "label"
_FIELDS = {LABEL: Field(FeatureType.INT64)}
_INFO = info_of(_FIELDS)
_KINDS: tuple[Media | None, ...] = (None, "image", "audio")
_AUDIO = _KINDS.index("audio")
SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_NO_CLASS = -1
_DIGITS = re.compile(r"\d{1,18}", re.A)


class FolderReader(SourceReader):
    """Reads a folder, or a zip or tar of one, as samples of `image` or `audio` bytes and an int `label`.

    Files come in sorted order. The label is the position of the file's subfolder among the sorted ones, or 0
    in a flat folder; `classes` on the reader names each label.

    - `classes`: the class names in label order, or a file with one on each line. Give the training set's
      to the validation set, so that their labels agree.
    - `labels`: for a flat folder, each file's class name in sorted file order, or a file of them.
    - `media`: "image" or "audio", for a folder that holds both.

    `.aac` and `.webm` files count as audio only where there are no other files to read.
    """

    def __init__(
        self,
        path: Path,
        *,
        classes: Names | None = None,
        labels: Names | None = None,
        media: Media | None = None,
        on_error: Skip | None = None,
    ) -> None:
        super().__init__(folder_source(path, classes=classes, labels=labels, media=media), on_error)


def folder_source(
    path: Path | Tree,
    *,
    classes: Names | None = None,
    labels: Names | None = None,
    media: Media | None = None,
    metadata: bool | None = None,
    types: Any = None,
) -> Source:
    check_choice("media", media, _KINDS)
    given = None if classes is None else read_classes(classes)
    part = FolderPart(open_tree(path), media, given or ())
    names = part.label_by_folder(given) if labels is None else part.label_by_list(read_names(labels), given)
    part.leave_out_empty_files()
    return listed_source(
        f"folder({part.media})",
        [part],
        fields=_FIELDS,
        slow_to_load=True,
        classes=dict(enumerate(names)),
    )


class FolderPart(TreePart):
    def __init__(self, tree: Tree, media: Media | None, classes: Sequence[str]) -> None:
        super().__init__(tree)
        kinds = np.fromiter((_KINDS.index(media_of(name)) for name in tree.names), np.int8)
        if media != "image" and not (kinds == _AUDIO if media else kinds).any():
            kinds[np.fromiter(map(may_be_audio, tree.names), bool)] = _AUDIO
        self.media = media or self._only_media(kinds)
        self._files: Ordinals = np.flatnonzero(kinds == _KINDS.index(self.media))
        if not len(self._files):
            raise UsageError(f"there are no {self.media} files here", file=self.name)
        others = (tree.names[index] for index in np.flatnonzero(kinds == 0).tolist())
        sounds = sum(map(may_be_audio, others)) if self.media == "audio" else 0
        self.notes["AAC and WebM files beside other audio files left out"] += sounds
        self.notes[f"files that are not {self.media} files left out"] += (
            len(kinds) - len(self._files) - sounds
        )
        self._labels = np.zeros(len(self._files), np.int32)
        self._prefix = self._wrapping_folders(classes) if tree.file is not None else ""

    def _only_media(self, kinds: Any) -> Media:
        _, images, audio = np.bincount(kinds, minlength=3).tolist()
        if images and audio:
            advice = 'choose with media="image" or "audio" (--media)'
            raise UsageError(
                f"there are {images:,} image and {audio:,} audio files; {advice}", file=self.name
            )
        if not images and not audio:
            found = f", only others such as {self.tree.names[0]!r}" if len(kinds) else ""
            raise UsageError(f"there are no image or audio files here{found}", file=self.name)
        return "image" if images else "audio"

    def _wrapping_folders(self, classes: Sequence[str]) -> str:
        """The folders above the classes, which an archive of a folder has and the folder itself has not."""
        first, last = (self.tree.names[index].split("/")[:-1] for index in self._files[[0, -1]])
        shared = [name for name, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last))]
        if all(self.tree.names[index].count("/") == len(shared) for index in self._files):
            shared = shared[:-1]  # The only folder of files is the class.
        below = first[len(shared) : len(shared) + 1]
        named = [depth for depth, name in enumerate(shared) if class_name(name) in classes]
        if named and not set(map(class_name, below)) & set(classes):
            shared = shared[: named[-1]]  # The only class has folders of its own.
        return "".join(f"{name}/" for name in shared)

    def _path(self, index: int) -> str:
        return self.tree.names[index].removeprefix(self._prefix)

    def label_by_folder(self, classes: list[str] | None) -> list[str]:
        numbers: dict[str, int] = {}
        paths = map(self._path, self._files.tolist())
        tops = (numbers.setdefault(path[: max(path.find("/"), 0)], len(numbers)) for path in paths)
        folder_numbers = np.fromiter(tops, np.int32)
        if list(numbers) == [""]:
            if classes is not None:
                advice = "pass labels= (--labels), with a class name for each file"
                raise UsageError(
                    f"there are no class folders to look up in the classes; {advice}", file=self.name
                )
            return []
        names = list(map(class_name, numbers))
        filled = set(names) - {""}
        if classes is None:
            # An output that was put among the classes must not shift the labels of the next conversion.
            empty = self._top_folders(self.tree.folders) - self._top_folders(self.tree.outputs) - filled
            classes = self._sorted_classes(filled | empty)
            self.notes["classes have no files"] += len(empty)
            if {name.lower() for name in filled} <= SPLIT_NAMES:
                self._warn(
                    f"the classes are {listed(classes)}, which look like splits; name one of those folders"
                )
        self._labels = self._numbered(names, classes)[folder_numbers]
        return classes

    def _top_folders(self, folders: Iterable[str]) -> set[str]:
        inner = (name[len(self._prefix) :] for name in folders if name.startswith(self._prefix))
        return {class_name(name.partition("/")[0]) for name in inner}

    def _sorted_classes(self, names: set[str]) -> list[str]:
        classes = sorted(names, key=sorting_key)
        if all(map(_DIGITS.fullmatch, classes)) and classes != sorted(classes, key=int):
            self._warn(
                f"the classes are numbers, but sort as text ({listed(classes[:4])}), and a label is a "
                "position among them; for another order pass classes= (--classes)"
            )
        return classes

    def _warn(self, doubt: str) -> None:
        warnings.warn(f"{self.name}: {doubt}", TFDataWarning, stacklevel=5)

    def label_by_list(self, labels: list[str], classes: list[str] | None) -> list[str]:
        if labels and all(any(map(media_of, re.split(r"[\s,;]", label))) for label in labels[-3:]):
            advice = "a list of paths and labels is a manifest, so give that file as the source"
            raise UsageError(f"the labels name files, as in {labels[-1]!r}; {advice}", file=self.name)
        if len(labels) != len(self._files):
            counts = f"{len(labels):,} labels for {len(self._files):,} {self.media} files"
            raise UsageError(f"there are {counts}; each file needs one, in sorted order", file=self.name)
        self._doubt_order()
        classes = self._sorted_classes(set(labels)) if classes is None else classes
        self._labels = self._numbered(labels, classes)
        return classes

    def _doubt_order(self) -> None:
        """File managers and spreadsheets put 2 before 10, and labels are often typed in that order."""
        for first, second in pairwise(map(self._path, self._files.tolist())):
            if len(first) > len(second) and _DIGITS.sub("0", first) == _DIGITS.sub("0", second):
                self._warn(f"the labels go to the files sorted as text, with {first!r} before {second!r}")
                return

    def _numbered(self, names: Sequence[str], classes: list[str]) -> Any:
        positions = {name: position for position, name in enumerate(classes)} | {"": _NO_CLASS}
        if unknown := sorted(set(names) - positions.keys()):
            reason = f"the class list lacks {listed(unknown)}; it starts with {listed(classes[:3])}"
            raise UsageError(reason, file=self.name)
        return np.fromiter(map(positions.__getitem__, names), np.int32)

    def leave_out_empty_files(self) -> None:
        kept = self.sizes() > 0
        for position in np.flatnonzero(~kept):
            kept[position] = self.tree.names[self._files[position]] in self.tree.problems
        self.notes["empty files left out"] += int((~kept).sum())
        self._files, self._labels = self._files[kept], self._labels[kept]

    def count(self) -> int:
        return len(self._files)

    def sizes(self) -> Ordinals:
        return self.tree.sizes[self._files]

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        self.check_unchanged()
        return list(map(self._item, self._files[ordinals].tolist(), self._labels[ordinals].tolist()))

    def _item(self, index: int, label: int) -> Listed | TFDataError:
        key = without_extension(self._path(index))
        if label == _NO_CLASS:
            return TFDataError("this file lies beside the class folders, so it has no class", key=key)
        return Listed({KEY: key, self.media: self.tree.content(index), LABEL: label}, _INFO)

    def identity(self, thorough: bool) -> object:
        return [super().identity(thorough), digest(self._labels)]

    def stamp(self) -> object:
        return [super().stamp(), digest(self._labels)]
