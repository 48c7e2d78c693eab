"""Pascal VOC as a source, laid out as the challenge, CVAT, LabelImg, Label Studio or Roboflow does it."""

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property, partial

from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.core.fields import FeatureType, Field
from tfdata.datasets.detection import voc_xml
from tfdata.datasets.detection.annotated import AnnotatedPart, named_split, split_folder, splits_by_folder
from tfdata.datasets.detection.objects import FIELDS
from tfdata.datasets.finding import Endings, only_match
from tfdata.formats.classes import Names, class_name, read_classes
from tfdata.formats.listed import digest
from tfdata.formats.media import media_of, without_extension
from tfdata.formats.root import as_path
from tfdata.formats.source import Source
from tfdata.formats.trees import open_tree
from tfdata.formats.trees.tree import Tree, sorting_key
from tfdata.storage.paths import PathLike

_ANNOTATIONS = re.compile(r"(?:^|(?<=/))(?:annotations?|xmls?|labels)/", re.I)
_IMAGE_FOLDERS = ("JPEGImages/", "images/", "Images/", "Data/", "")
_LIST = re.compile(r"(.*/)?ImageSets/(?:(Main|Segmentation)/)?([^/]+)\.txt", re.I)
_LIST_OF_ONE_CLASS = re.compile(r".+_(train|val|trainval|test)")


def voc_source(
    root: "PathLike | VocLayout",
    split: str | None = None,
    *,
    classes: Names | None = None,
    difficult: bool = False,
) -> Source:
    layout = root if isinstance(root, VocLayout) else VocLayout(root)
    names = layout.class_names() if classes is None else read_classes(classes)
    labels = {name: label for label, name in enumerate(names, start=1)}
    part = AnnotatedPart(layout.tree)
    found = layout.annotations if split is None else layout.annotations_in(split, part)
    for annotation in found:
        try:
            part.add(layout.image_of(annotation), annotation)
        except TFDataError as error:
            if not error.skippable:
                raise
            part.add_problem(layout.id_of(annotation), error.reason)
    return part.source(
        f"voc(difficult={difficult}, classes={digest(repr(names).encode())})",
        partial(voc_xml.entries, labels, difficult),
        FIELDS | ({"difficult": Field(FeatureType.INT64_LIST)} if difficult else {}),
        layout.known_files(),
        classes={label: name for name, label in labels.items()},
    )


class VocLayout:
    def __init__(self, root: PathLike | Tree) -> None:
        self.tree = tree = open_tree(root)
        self.annotations = [index for index, name in enumerate(tree.names) if name.lower().endswith(".xml")]
        if not self.annotations:
            raise UsageError("this is not Pascal VOC: it has no XML files", file=tree.name)
        self._label_maps = tree.called("labelmap.txt")
        self._lists: dict[str, list[int]] = {}
        matches = [
            (found, index) for index, name in enumerate(tree.names) if (found := _LIST.fullmatch(name))
        ]
        # Segmentation has lists of the same names as Main, with fewer images.
        has_main = any((found[2] or "Main").lower() == "main" for found, _ in matches)
        for found, index in matches:
            is_main = (found[2] or "Main").lower() == "main"
            if is_main == has_main and not _LIST_OF_ONE_CLASS.fullmatch(found[3]):
                self._lists.setdefault(found[3], []).append(index)

    @cached_property
    def splits(self) -> list[str]:
        return list(self._lists) or splits_by_folder(map(self.tree.names.__getitem__, self.annotations))

    def id_of(self, annotation: int) -> str:
        return without_extension(_ANNOTATIONS.split(self.tree.names[annotation])[-1])

    def annotations_in(self, split: str, part: AnnotatedPart) -> Iterator[int]:
        """An id without a file becomes one of the `part`'s problems."""
        split, names = named_split(split, self.splits, self.tree), self.tree.names
        if not self._lists:
            yield from (index for index in self.annotations if split_folder(names[index]) == split)
        for file in self._lists.get(split, []):
            year = _LIST.fullmatch(names[file])[1] or ""  # type: ignore[index]
            known = {self.id_of(index): index for index in self.annotations if names[index].startswith(year)}
            for line in filter(None, map(str.strip, self.tree.lines(file))):
                # Some tools list file names, or put a flag after each id.
                ids = (path := as_path(line), without_extension(path), path.split()[0])
                if (found := next((known[each] for each in ids if each in known), None)) is None:
                    part.add_problem(line, f"{names[file]!r} lists this image, but it has no XML file")
                else:
                    yield found

    def image_of(self, annotation: int) -> int:
        """By the file's own name, since the name inside it is often out of date."""
        name = self.tree.names[annotation]
        if len(found := self._images_by_stem(name)) == 1:
            return found[0]
        stated = voc_xml.image_name(self._load(annotation))
        if len(found) > 1:
            for index in found:
                if posixpath.basename(self.tree.names[index]) == posixpath.basename(stated):
                    return index
            raise TFDataError(f"{name!r} could describe {listed(map(self.tree.names.__getitem__, found))}")
        if not media_of(stated) or not self._endings.closest(stated):
            raise TFDataError(f"the image that {name!r} describes is missing")
        return only_match(self._endings, self.tree, stated)

    def _images_by_stem(self, name: str) -> list[int]:
        stem = without_extension(name)
        places = list(_ANNOTATIONS.finditer(stem))[-1:]
        beside = [
            stem[: at.start()] + folder + stem[at.end() :] for at in places for folder in _IMAGE_FOLDERS
        ]
        for each in (*beside, stem):
            if found := [i for i in self.tree.with_stem(each) if media_of(self.tree.names[i]) == "image"]:
                return found
        return []

    @cached_property
    def _endings(self) -> Endings:
        return Endings(self.tree.names)

    def _load(self, annotation: int) -> bytes:
        return bytes(self.tree.content(annotation).load())

    def class_names(self) -> list[str]:
        """All the splits are looked at, so that their labels agree."""
        if len(self._label_maps) == 1:
            lines = (line.strip() for line in self.tree.lines(self._label_maps[0]))
            # CVAT writes `name:colour:parts:actions`.
            names = [class_name(line.rsplit(":", 3)[0]) for line in lines if line and line[0] != "#"]
            return [name for name in dict.fromkeys(names) if name != "background"]
        found: set[str] = set()
        for annotation in self.annotations:
            try:
                found.update(voc_xml.class_names(self._load(annotation)))
            except TFDataError as error:
                if not error.skippable:  # Otherwise loading the record will say so.
                    raise
        return sorted(found, key=sorting_key)

    def known_files(self) -> Iterator[int]:
        """The files that some split uses."""
        yield from self._label_maps
        yield from (index for index, name in enumerate(self.tree.names) if _LIST.fullmatch(name))
        for annotation in self.annotations:
            yield annotation
            yield from self._images_by_stem(self.tree.names[annotation])[:1]
