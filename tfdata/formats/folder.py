"""Folders of images or audio, with a subfolder for each class."""

import re
import warnings
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile
from typing import Any

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import StorageError, TFDataError, TFDataWarning, UsageError, check_choice, listed
from tfdata.core.fields import FeatureType, Field, Types
from tfdata.core.policy import Skip
from tfdata.core.sample import KEY
from tfdata.formats.classes import LABEL, Names, class_name, read_classes, read_names
from tfdata.formats.folder_metadata import NO_ROW, Metadata, metadata_files
from tfdata.formats.listed import Listed, digest, info_of, listed_source
from tfdata.formats.media import Media, may_be_audio, media_of, without_extension
from tfdata.formats.side_files import SIDE_FILE_ENDINGS, SPLIT_NAMES, are_classes, layout_of, side_file_of
from tfdata.formats.source import Source, SourceReader
from tfdata.formats.trees import open_tree
from tfdata.formats.trees.tree import Tree, TreePart, sorting_key
from tfdata.storage.paths import Path

_FIELDS = {LABEL: Field(FeatureType.INT64)}
_INFO = info_of(_FIELDS)
_KINDS: tuple[Media | None, ...] = (None, "image", "audio")
_AUDIO = _KINDS.index("audio")
_LAYOUTS = {"voc": "Pascal VOC", "yolo": "a YOLO dataset", "folders": "images and their masks"}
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
    - `metadata`: whether to add the columns of a Hugging Face folder's `metadata.csv` or `metadata.jsonl`,
      typed by their values or by `types`. By default they are added if there is such a file. With `False`,
      the folders are classes whatever lies beside them.

    `.aac` and `.webm` files count as audio only where there are no other files to read.

    >>> FolderReader("testdata/shapes").classes
    {0: 'circle', 1: 'square', 2: 'triangle'}
    """

    def __init__(
        self,
        path: Path,
        *,
        classes: Names | None = None,
        labels: Names | None = None,
        media: Media | None = None,
        metadata: bool | None = None,
        types: Types | None = None,
        on_error: Skip | None = None,
    ) -> None:
        source = folder_source(
            path, classes=classes, labels=labels, media=media, metadata=metadata, types=types
        )
        super().__init__(source, on_error)


def folder_source(
    path: Path | Tree,
    *,
    classes: Names | None = None,
    labels: Names | None = None,
    media: Media | None = None,
    metadata: bool | None = None,
    types: Types | None = None,
) -> Source:
    check_choice("media", media, _KINDS)
    check_choice("metadata", metadata, (None, True, False))
    given, tree = None if classes is None else read_classes(classes), open_tree(path)
    is_labelled = given is not None or labels is not None
    tables = metadata_files(tree) if metadata or (metadata is None and not is_labelled) else []
    if not tables and (metadata or types):
        raise UsageError(
            'there is no metadata.csv or metadata.jsonl with a column "file_name"', file=tree.name
        )
    has_classes = is_labelled or metadata is False or are_classes(tree)
    if not has_classes and not tables and (layout := layout_of(tree)):
        advice = f"read it with from_{layout} (--from {layout}), or pass metadata=False (--no-metadata)"
        raise UsageError(f"these folders are no classes, but {_LAYOUTS[layout]}; {advice}", file=tree.name)
    rows = _metadata(tree, tables, types, is_optional=has_classes and not metadata and not types)
    part = FolderPart(tree, media or (rows.media if rows else None), given or ())
    names = part.label_by_folder(given) if labels is None else part.label_by_list(read_names(labels), given)
    part.leave_out_empty_files()
    if rows is not None:
        part.join(rows, has_classes and (is_labelled or rows.labels_are_folders))
    elif not has_classes and (side_file := side_file_of(tree)):
        warnings.warn(f"the records have no label, since {side_file}", TFDataWarning, stacklevel=3)
        part.has_labels = False
    part.note_other_files(tables)
    return listed_source(
        f"folder({part.media})",
        [part],
        fields=part.fields,
        slow_to_load=True,
        classes=dict(enumerate(names)) if part.has_labels else {},
    )


def _metadata(tree: Tree, tables: list[int], types: Types | None, is_optional: bool) -> Metadata | None:
    """Class folders are whole without a table that does not fit them. The notes then name it."""
    try:
        rows = Metadata(tree, tables, types) if tables else None
    except TFDataError as error:
        if not is_optional or isinstance(error, StorageError):
            raise
        return None
    return None if is_optional and rows and not rows.fits_classes else rows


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
        self._others: Ordinals = np.flatnonzero(kinds != _KINDS.index(self.media))
        self.has_labels = True
        self._metadata: Metadata | None = None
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

    def join(self, metadata: Metadata, has_labels: bool) -> None:
        """Make a record of each row, in the order of the files. One that names no file comes last."""
        self._metadata, self.has_labels = metadata, has_labels
        unnamed = self._files[~np.isin(self._files, metadata.named)]
        if not has_labels:
            self.notes["files without a row in the metadata left out"] += len(unnamed)
        files = np.append(metadata.files, unnamed) if has_labels else metadata.files
        rows = np.append(np.arange(len(metadata.files)), np.full(len(files) - len(metadata.files), NO_ROW))
        order = np.argsort(np.where(files == NO_ROW, len(self.tree.names), files), kind="stable")
        labels = np.full(len(self.tree.names) + 1, _NO_CLASS, np.int32)
        labels[self._files] = self._labels
        self._files, self._rows, self._labels = files[order], rows[order], labels[files[order]]
        self.notes += metadata.notes

    @property
    def fields(self) -> dict[str, Field]:
        return (self._metadata.fields if self._metadata else {}) | (_FIELDS if self.has_labels else {})

    def note_other_files(self, read: Sequence[int]) -> None:
        others = np.setdiff1d(
            self._others, np.append(self._metadata.named, read) if self._metadata else []
        ).tolist()
        names = list(map(self.tree.names.__getitem__, others))
        sounds = sum(may_be_audio(name) and not media_of(name) for name in names) * (self.media == "audio")
        self.notes["AAC and WebM files beside other audio files left out"] += sounds
        self.notes[f"files that are not {self.media} files left out"] += len(others) - sounds
        if tables := [name for name in names if name.lower().endswith(SIDE_FILE_ENDINGS)]:
            self.notes[
                f"of those may hold labels: {listed(tables[:3])}{' and more' * (len(tables) > 3)}"
            ] += len(tables)

    def count(self) -> int:
        return len(self._files)

    def sizes(self) -> Ordinals:
        return self.tree.sizes[self._files]

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        self.check_unchanged()
        files, labels = self._files[ordinals].tolist(), self._labels[ordinals].tolist()
        if self._metadata is None:
            return list(map(self._item, files, labels))
        rows = self._rows[ordinals]
        described = iter(self._metadata.items(rows[rows != NO_ROW], self.media, self._prefix))
        return [
            self._item(file, label) if row == NO_ROW else self._labelled(next(described), label)
            for file, label, row in zip(files, labels, rows.tolist())
        ]

    def _item(self, index: int, label: int) -> Listed | TFDataError:
        entries = {KEY: without_extension(self._path(index)), self.media: self.tree.content(index)}
        return self._labelled(Listed(entries, {}), label)

    def _labelled(self, item: Listed | TFDataError, label: int) -> Listed | TFDataError:
        if not self.has_labels or isinstance(item, TFDataError):
            return item
        if label == _NO_CLASS and any(file.size() for file in item.deferred()):
            reason = "this file lies beside the class folders, so it has no class"
            return TFDataError(reason, key=item.entries[KEY])
        item.entries[LABEL] = label
        return Listed(item.entries, {**item.info, **_INFO} if item.info else _INFO)

    def identity(self, thorough: bool) -> object:
        return [super().identity(thorough), digest(self._labels)]

    def stamp(self) -> object:
        return [super().stamp(), digest(self._labels)]
