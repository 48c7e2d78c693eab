"""YOLO as a source, laid out as Ultralytics, Darknet, Roboflow, CVAT, LabelImg or Label Studio does it."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.datasets.detection.annotated import (
    NO_FILE,
    AnnotatedPart,
    named_split,
    split_folder,
    splits_by_folder,
)
from tfdata.datasets.detection.masks import check_mask_support
from tfdata.datasets.detection.objects import FIELDS, MASK_FIELDS, keypoint_fields
from tfdata.datasets.detection.yolo_config import MAX_CLASSES, YoloConfig
from tfdata.datasets.detection.yolo_labels import YoloLabels, rows_in
from tfdata.datasets.finding import Endings, only_match
from tfdata.formats.classes import Names, class_name, read_classes
from tfdata.formats.listed import digest
from tfdata.formats.media import media_of, without_extension
from tfdata.formats.root import as_path
from tfdata.formats.side_files import SPLIT_NAMES, yolo_label_of
from tfdata.formats.source import Source
from tfdata.formats.trees import open_tree
from tfdata.formats.trees.tree import Tree
from tfdata.storage.inputs import input_file
from tfdata.storage.locations import as_location, is_url
from tfdata.storage.paths import PathLike

YAML_ENDINGS = (".yaml", ".yml")


def yolo_source(
    root: "PathLike | Tree | YoloLayout",
    split: str | None = None,
    *,
    classes: Names | None = None,
    masks: bool = False,
    keypoints: bool = False,
) -> Source:
    layout = root if isinstance(root, YoloLayout) else YoloLayout(root)
    tree, config = layout.tree, layout.config
    if masks:
        check_mask_support()
    if keypoints and config.pose is None:
        raise UsageError("keypoints need a data.yaml with their `kpt_shape`", file=tree.name)
    names = layout.classes() if classes is None else dict(enumerate(read_classes(classes)))
    part, labelled = AnnotatedPart(tree), 0
    for image in layout.images(split, part):
        label = layout.label_of(image)
        part.add(image, NO_FILE if label is None else label)
        labelled += label is not None
        part.notes["images without a label file taken to have no objects"] += label is None
    # A test set may have no labels, but then another split has.
    if not labelled and not any(layout.label_of(image) is not None for image in layout.all_images):
        where = "neither under labels/, beside images/, nor in its own folder"
        raise UsageError(f"this is not a YOLO dataset: no image has a .txt file, {where}", file=tree.name)
    if keypoints and config.pose and not config.flip_pairs:
        part.notes["points have no flip pairs, since `flip_idx` gives none"] = config.pose[0]
    if config.unread:
        part.notes[f"settings of the YAML file left out: {listed(config.unread)}"] = len(config.unread)
    settings = repr([names, config.pose, config.flip_pairs])
    return part.source(
        f"yolo(masks={masks}, keypoints={keypoints}, settings={digest(settings.encode())})",
        YoloLabels(frozenset(names), config.pose, config.flip_pairs, masks, keypoints).entries,
        FIELDS | (MASK_FIELDS if masks else {}) | (keypoint_fields(config.pose[0]) if keypoints else {}),  # type: ignore[index]
        layout.known_files(),
        classes=names,
        counts_from_zero=True,
    )


class YoloLayout:
    def __init__(self, root: PathLike | Tree) -> None:
        self._config_files: list[int] = []
        if not isinstance(root, Tree) and (location := as_location(root)).lower().endswith(YAML_ENDINGS):
            file = input_file(location)
            self.config = YoloConfig.parse(file.read_bytes(), file.name)
            folder = posixpath.dirname(location if is_url(location) else os.path.abspath(location))
            self.tree = open_tree(self.config.root(folder))
            self._config_files = self.tree.called(posixpath.basename(location))
        else:
            self.tree = open_tree(root)
            self.config = self._own_config()
        names = self.tree.names
        self.all_images = [index for index, name in enumerate(names) if media_of(name) == "image"]
        if not self.config.splits:  # Beside images/ may lie masks, or the plots of a training run.
            inner = [index for index in self.all_images if "/images/" in f"/{names[index]}"]
            self.all_images = inner or self.all_images
        self._lists = {
            stem: index
            for index, name in enumerate(names)
            if name.endswith(".txt")
            and name.count("/") < 3
            and "ImageSets/" not in name
            and (stem := posixpath.basename(name)[:-4]).lower() in SPLIT_NAMES
            and not any(media_of(names[each]) for each in self.tree.with_stem(name[:-4]))
        }
        self._class_lists = [
            index
            for index, name in enumerate(names)
            if name.endswith((".names", "_darknet.labels")) or posixpath.basename(name) == "classes.txt"
        ]

    def _own_config(self) -> YoloConfig:
        tree = self.tree
        files = [index for index, name in enumerate(tree.names) if name.lower().endswith(YAML_ENDINGS)]
        configs = {}
        for index in files:
            data, name = tree.content(index).load(), tree.path_of(index)
            if b"names" in data or b"nc:" in data or posixpath.basename(name).startswith("data"):
                configs[index] = YoloConfig.parse(data, name)
        if len(configs) > 1:
            found = listed(tree.names[index] for index in configs)
            raise UsageError(f"{found} each describe a dataset; name one of them", file=tree.name)
        self._config_files = list(configs)
        return next(iter(configs.values()), YoloConfig())

    @cached_property
    def splits(self) -> list[str]:
        by_folder = splits_by_folder(map(self.tree.names.__getitem__, self.all_images))
        return list(self.config.splits or self._lists or by_folder)

    def images(self, split: str | None, part: AnnotatedPart) -> Iterator[int]:
        """A listed image that is missing becomes one of the `part`'s problems."""
        if split is not None:
            split = named_split(split, self.splits, self.tree)
        if not self.config.splits and not self._lists:
            names = self.tree.names
            return (index for index in self.all_images if split in (None, split_folder(names[index])))
        entries = self.config.splits or {name: [self.tree.names[each]] for name, each in self._lists.items()}
        found: dict[int, None] = {}
        for name in self.splits if split is None else [split]:
            for entry in entries[name]:
                images = self._images_in(entry, part)
                # Roboflow names all three splits, also those that it has not exported.
                if images is None and split is None and name != self.splits[0]:
                    part.notes[f"folders of the split {name!r} are missing"] += 1
                elif images is None:
                    reason = f"the split {name!r} is said to be in {entry!r}, but there are no such images"
                    raise UsageError(reason, file=self.tree.name)
                found |= dict.fromkeys(images or ())
        return iter(found)

    def _images_in(self, entry: str, part: AnnotatedPart) -> list[int] | None:
        names = self.tree.names
        if not entry.lower().endswith(".txt"):
            folder = self._folder(entry)
            return None if folder is None else [i for i in self.all_images if names[i].startswith(folder)]
        if len(lists := self._endings.closest(entry)) != 1:
            return None
        images = []
        for path in map(as_path, filter(None, map(str.strip, self.tree.lines(lists[0])))):
            beside = self.tree.find(
                posixpath.normpath(posixpath.join(posixpath.dirname(names[lists[0]]), path))
            )
            try:
                images.append(only_match(self._endings, self.tree, path) if beside is None else beside)
            except TFDataError as error:
                part.add_problem(without_extension(path), f"listed in {names[lists[0]]!r}: {error.reason}")
        return images

    def _folder(self, entry: str) -> str | None:
        """By the longest ending that is there, since the path may be another machine's."""
        top = "".join(posixpath.dirname(self.tree.names[each]) for each in self._config_files[:1])
        pieces = [piece for piece in entry.split("/") if piece not in ("", ".", "..")]
        for start in range(len(pieces) + (not pieces or entry.startswith("/"))):
            if split_folder("/".join([*pieces[:start], ""])) and not split_folder(
                "/".join([*pieces[start:], ""])
            ):
                break  # Without the split's name, the rest would be all the splits.
            for base in (posixpath.join(top, self.config.path), top, ""):
                folder = posixpath.normpath(posixpath.join(base, *pieces[start:])) + "/"
                if self.tree.under(folder := folder.removeprefix("./")):
                    return folder
        return None

    @cached_property
    def _endings(self) -> Endings:
        return Endings(self.tree.names)

    def label_of(self, image: int) -> int | None:
        return yolo_label_of(self.tree, self.tree.names[image])

    def classes(self) -> dict[int, str]:
        """Where nothing names them, they are the numbers up to the largest that any split has."""
        if self.config.classes:
            return self.config.classes
        lists = {
            tuple(class_name(name) for line in self.tree.lines(index) if (name := line.strip())): index
            for index in self._class_lists
        }
        if len(lists) > 1:
            found = listed(self.tree.names[index] for index in lists.values())
            raise UsageError(
                f"{found} differ; pass the right one as classes= (--classes)", file=self.tree.name
            )
        if lists:
            return dict(enumerate(next(iter(lists))))
        largest = 0
        for label in filter(lambda each: each is not None, map(self.label_of, self.all_images)):
            with suppress(TFDataError):  # Loading the record will say so.
                firsts = [row[0] for _, row in rows_in(self.tree.content(label).load())]  # type: ignore[arg-type]
                largest = max([largest, *(int(each) for each in firsts if each <= MAX_CLASSES)])
        return {label: str(label) for label in range(largest + 1)}

    def known_files(self) -> Iterator[int]:
        """The files that some split uses."""
        yield from (*self._config_files, *self._class_lists, *self._lists.values())
        ignored = AnnotatedPart(self.tree)
        entries = [entry for each in self.config.splits.values() for entry in each]
        entries = entries or [self.tree.names[index] for index in self._lists.values()] or ["."]
        for entry in entries:
            yield from self._endings.closest(entry) if entry.lower().endswith(".txt") else ()
            for image in self._images_in(entry, ignored) or ():
                yield image
                yield NO_FILE if (label := self.label_of(image)) is None else label
