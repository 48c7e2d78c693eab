"""COCO as a source: one sample for each image, with its objects."""

import os
import posixpath
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError, TFDataWarning, UsageError, listed
from tfdata.core.fields import FeatureType, Field
from tfdata.core.policy import Skip
from tfdata.core.sample import KEY
from tfdata.core.values import as_int64
from tfdata.datasets.detection import coco_elements as elements
from tfdata.datasets.detection.coco_elements import Element, Skeleton, member
from tfdata.datasets.detection.coco_index import CocoIndex, parsed
from tfdata.datasets.detection.masks import Masks, check_mask_support
from tfdata.datasets.detection.objects import FIELDS, FLIP_PAIRS, MASK_FIELDS, keypoint_fields
from tfdata.datasets.finding import Finder, Located
from tfdata.formats.listed import Deferred, Listed, ListedPart, info_of, listed_source
from tfdata.formats.manifest.table import check_is_text
from tfdata.formats.media import without_extension
from tfdata.formats.root import FolderRoot, root_of
from tfdata.formats.seekable import seekable
from tfdata.formats.source import Source, SourceReader
from tfdata.storage.handles import Handle
from tfdata.storage.inputs import InputFile
from tfdata.storage.paths import Path, PathLike, expand

_BOXES_LOOKED_AT = 100
_OPTIONS = {"masks": "segmentation", "keypoints": "keypoints", "captions": "caption"}
"""Each option, and what it reads of an annotation."""
_ALWAYS_READ = {
    "images": {"id", "file_name", "height", "width"},
    "annotations": {"id", "image_id", "category_id", "bbox", "bbox_mode", "area", "iscrowd", "num_keypoints"},
}


class CocoReader(SourceReader):
    """Reads a COCO annotation file as one sample for each image, also for those without objects.

    The entries are `image` (bytes), `image_id`, `height`, `width` and, with a row for each object, `boxes`
    (x, y, width and height in pixels), `labels` (the category ids), `areas` and `is_crowd`.

    - `images`: the images' folder or archive. By default they are looked for around the file.
    - `masks`: whether to add `masks`, a PNG of 0 and 1 for each object.
    - `keypoints`: whether to add `keypoints`, float32 (objects, points, 3) with x, y and the visibility, and
      `keypoints_flip_pairs`, which `image.Keypoints` uses.
    - `captions`: whether to add `captions`, a list of text. A file of captions alone gives no objects.

    >>> CocoReader("testdata/scenes/instances.json").read()["boxes"].shape
    (2, 4)
    """

    def __init__(
        self,
        path: Path,
        images: PathLike | None = None,
        *,
        masks: bool = False,
        keypoints: bool = False,
        captions: bool = False,
        on_error: Skip | None = None,
    ) -> None:
        source = coco_source(path, images, masks=masks, keypoints=keypoints, captions=captions)
        super().__init__(source, on_error)


def coco_source(
    path: Path,
    images: PathLike | None = None,
    *,
    masks: bool = False,
    keypoints: bool = False,
    captions: bool = False,
) -> Source:
    files = expand(path)
    if len(files) > 1:
        raise UsageError(f"expected one COCO annotation file, not {len(files):,}")
    if masks:
        check_mask_support()
    part = CocoPart(
        files[0], images, [name for name, on in zip(_OPTIONS, (masks, keypoints, captions)) if on]
    )
    return listed_source(
        f"coco(masks={masks}{', keypoints' * keypoints}{', captions' * captions})",
        [part],
        fields=part.fields,
        slow_to_load=True,
        classes=part.classes,
    )


class CocoPart(ListedPart):
    """Keeps only where each image and annotation lies in the file, and parses them again when asked."""

    file: InputFile

    def __init__(self, file: InputFile, images: PathLike | None, options: list[str]) -> None:
        self.name = file.name
        self.file = seekable(file, local=True)
        self._sizes: Ordinals | None = None
        root = root_of(file, images)
        self.check_unchanged()
        try:
            with self.file.open() as handle:
                check_is_text(handle.read_at(0, 512), self.name, "a COCO annotation file")
                self._index = CocoIndex(handle)
                self.classes = self._index.classes
                self.fields = self._fields(options)
                self._doubt_units(handle)
        except TFDataError as error:
            raise error.at(file=self.name)  # noqa: B904
        self.notes = self._left_out(options)
        self._info = info_of(self.fields)
        searched = None
        if images is None and isinstance(root, FolderRoot):
            inner = os.path.join(root.location, "images")
            if os.path.isdir(inner) and not root.file(next(self._paths(), "")).size():
                root = FolderRoot(inner)
            elif posixpath.basename(root.location).lower() == "annotations":
                searched = posixpath.dirname(root.location)
        self._finder = Finder(root, self._paths, "images= (--images)", searched, self.name)

    def _fields(self, options: list[str]) -> dict[str, Field]:
        index = self._index
        filled = index.filled["annotations"]
        for option in options:
            doubt = f'no annotation has "{_OPTIONS[option]}"'
            if len(index.annotations) and not filled[_OPTIONS[option]]:
                if option != "masks":
                    raise UsageError(f"{doubt}; do without {option}=True (--{option})")
                self._warn(f"{doubt}, so every mask is empty")
        fields = FIELDS | {"image_id": Field(FeatureType.TEXT if index.has_text_ids else FeatureType.INT64)}
        if filled["caption"] and not index.objects:
            if "captions" not in options:
                raise UsageError("this file has captions and no objects; pass captions=True (--captions)")
            fields = {name: fields[name] for name in ("height", "width", "image_id")}
        elif "masks" in options:
            fields |= MASK_FIELDS
        if "keypoints" in options:
            self._skeleton = Skeleton(index.point_names, index.most_points)
            fields |= keypoint_fields(self._skeleton.size)
        return fields | ({"captions": Field(FeatureType.TEXT_LIST)} if "captions" in options else {})

    def _left_out(self, options: list[str]) -> Counter[str]:
        index = self._index
        notes = Counter({"annotations of unlisted images left out": index.unlisted})
        for option in _OPTIONS.keys() - options:
            name = _OPTIONS[option]
            what = f'annotations\' "{name}" left out, without {option}=True (--{option})'
            notes[what] = index.filled["annotations"][name]
        for kind, filled in index.filled.items():
            if others := [name for name in filled if name not in {*_ALWAYS_READ[kind], *_OPTIONS.values()}]:
                notes[f"{kind}' {listed(others)} left out"] = max(map(filled.__getitem__, others))
        if "keypoints" in options and not len(self._skeleton.flip_pairs):
            notes["points have no flip pairs, since no names tell left from right"] = self._skeleton.size
        for name, count in index.other_lists.items():
            notes[f"elements of {name!r} left out"] = count
        return Counter(dict(sorted(notes.items())))

    def _doubt_units(self, handle: Handle) -> None:
        """Files converted from YOLO's format often keep its fractions."""
        places = self._index.annotations[:: len(self._index.annotations) // _BOXES_LOOKED_AT + 1].tolist()
        with suppress(TFDataError):  # Loading the record will say so.
            objects = [parsed(handle, *place) for place in places]
            boxes = elements.object_columns(objects, self.classes, Counter())["boxes"]
            if boxes.size and boxes.max() <= 1 and (boxes % 1).any():
                self._warn("no box reaches past 1, so they look like fractions; they are read as pixels")

    def _warn(self, doubt: str) -> None:
        warnings.warn(f"{self.name}: {doubt}", TFDataWarning, stacklevel=3)

    def count(self) -> int:
        return len(self._index.images)

    def sizes(self) -> Ordinals:
        if self._sizes is None:
            self._sizes = self.file_sizes()
        return self._sizes

    def stamp(self) -> object:
        return [self.file.stamp, self._finder.root.stamp() or self.file_stamps()]

    def _images(self) -> Iterator[tuple[Element, str] | None]:
        """Each with its path. Loading the record will say what is wrong with the others."""
        with self.file.open() as handle:
            for _, start, stop in map(np.ndarray.tolist, self._index.images):
                try:
                    yield (image := parsed(handle, start, stop)), elements.path_of(image)
                except TFDataError:
                    yield None

    def _paths(self) -> Iterator[str]:
        return (path for _, path in filter(None, self._images()))

    def _located(self, image: Element, path: str) -> Located:
        return self._finder.located(path, fetches=bool(image.get("file_name")))

    def _deferred(self) -> Iterator[list[Deferred]]:
        # Parsing the objects too would take most of the time, and they name no files.
        return ([self._located(*each).file] if each else [] for each in self._images())

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        self.check_unchanged()
        self._finder.root.check_unchanged()
        with self.file.open() as handle:
            return [self._item(handle, *image) for image in self._index.images[ordinals].tolist()]

    def _item(self, handle: Handle, number: int, start: int, stop: int) -> Listed | TFDataError:
        key, notes = None, Counter[str]()
        try:
            image = parsed(handle, start, stop)
            file, path, by_ending = self._located(image, elements.path_of(image))
            notes["images found by the ending of their path"] += by_ending
            key = without_extension(path)
            if self._index.id_counts[number] > 1:
                raise TFDataError(f"several images have the id {image['id']!r}, so their objects are mixed")
            image_id = str(image["id"]) if self._index.has_text_ids else as_int64(image["id"])
            entries = {KEY: key, "image": file, "image_id": image_id} | (size := elements.size_of(image))
            entries |= self._annotated(self._index.annotations_of(handle, number), size, notes)
        except TFDataError as error:
            return error.at(key=key) if error.skippable else error
        return Listed(entries, self._info, notes=notes)

    def _annotated(self, annotations: list[Element], size: Element, notes: Counter[str]) -> dict[str, Any]:
        objects = [each for each in annotations if not elements.is_caption(each)]
        entries = elements.object_columns(objects, self.classes, notes) if "boxes" in self.fields else {}
        if "masks" in self.fields:
            outlines = [member(each, "segmentation") for each in objects]
            entries["masks"] = Masks(outlines, member(size, "height"), member(size, "width"))
        if "keypoints" in self.fields:
            entries["keypoints"] = self._skeleton.points(objects, entries["labels"].tolist())
            entries[FLIP_PAIRS] = self._skeleton.flip_pairs.copy()
        if "captions" in self.fields:
            entries["captions"] = [str(each["caption"]) for each in annotations if each.get("caption")]
        return entries
