"""COCO as a source: one sample for each image, with its objects."""

import json
import os
import warnings
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError, TFDataWarning, UsageError, shown
from tfdata.core.fields import FeatureType, Field
from tfdata.core.policy import Skip
from tfdata.core.sample import KEY
from tfdata.core.values import as_float32_array, as_int64, as_int64_array
from tfdata.datasets.detection.masks import Masks, check_mask_support
from tfdata.formats.json_elements import list_elements
from tfdata.formats.listed import Deferred, Listed, ListedPart, info_of, listed_source
from tfdata.formats.manifest.table import check_is_text
from tfdata.formats.media import without_extension
from tfdata.formats.root import FolderRoot, as_path, root_of
from tfdata.formats.seekable import seekable
from tfdata.formats.source import Source, SourceReader
from tfdata.storage.handles import Handle
from tfdata.storage.inputs import InputFile
from tfdata.storage.paths import Path, PathLike, expand

_BOXES_LOOKED_AT = 100
_FIELDS = {
    "height": Field(FeatureType.INT64),
    "width": Field(FeatureType.INT64),
    "boxes": Field(FeatureType.FLOAT32_LIST, shape=(None, 4)),
    "labels": Field(FeatureType.INT64_LIST),
    "areas": Field(FeatureType.FLOAT32_LIST),
    "is_crowd": Field(FeatureType.INT64_LIST),
}


class CocoReader(SourceReader):
    """Reads a COCO annotation file as one sample for each image, also for those without objects.

    The entries are `image` (bytes), `image_id`, `height`, `width` and, with a row for each object, `boxes`
    (x, y, width and height in pixels), `labels` (the category ids), `areas` and `is_crowd`.

    - `images`: the images' folder or archive. By default the file's own folder, or `images/` in it.
    - `masks`: whether to add `masks`, a PNG of 0 and 1 for each object.
    """

    def __init__(
        self, path: Path, images: PathLike | None = None, *, masks: bool = False, on_error: Skip | None = None
    ) -> None:
        super().__init__(coco_source(path, images, masks=masks), on_error)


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
    part = CocoPart(files[0], images, masks)
    return listed_source(
        f"coco(masks={masks})",
        [part],
        fields=part.fields,
        slow_to_load=True,
        classes=part.classes,
    )


class CocoPart(ListedPart):
    """Keeps only where each image and annotation lies in the file, and parses them again when asked."""

    file: InputFile

    def __init__(self, file: InputFile, images: PathLike | None, masks: bool) -> None:
        self.name = file.name
        self.file = seekable(file, local=True)
        self._root = root_of(file, images)
        self._sizes: Ordinals | None = None
        self.classes: dict[int, str] = {}
        self.fields = _FIELDS | {"image_id": Field(FeatureType.INT64)}
        if masks:
            self.fields["masks"] = Field(FeatureType.BYTES_LIST)
        self.check_unchanged()
        try:
            with self.file.open() as handle:
                check_is_text(handle.read_at(0, 512), self.name, "a COCO annotation file")
                self._scan(handle)
                self._doubt_units(handle)
        except TFDataError as error:
            raise error.at(file=self.name)  # noqa: B904
        self._info = info_of(self.fields)
        if images is None and isinstance(self._root, FolderRoot):
            inner = os.path.join(self._root.location, "images")
            if os.path.isdir(inner) and not self._has_first_image():
                self._root = FolderRoot(inner)

    def _has_first_image(self) -> bool:
        (first,) = self.fetch(np.zeros(1, np.int64))
        return isinstance(first, Listed) and first.entries["image"].size() > 0

    def _scan(self, handle: Handle) -> None:
        numbers: dict[int | str, int] = {}
        # For each element, the number of its image's id, its start and its stop.
        found = {"images": array("q"), "annotations": array("q")}
        for name, element, start, stop in list_elements(handle, [*found, "categories"]):
            try:
                if name in found:
                    id_name = "id" if name == "images" else "image_id"
                    if type(image_id := _member(element, id_name)) is not int:
                        image_id = _as_id(_parsed(handle, start, stop)[id_name])
                    if name == "images" and isinstance(element["id"], str):
                        self.fields["image_id"] = Field(FeatureType.TEXT)
                    found[name].extend((numbers.setdefault(image_id, len(numbers)), start, stop))
                elif name == "categories":
                    self._add_category(_parsed(handle, start, stop))
            except TFDataError as error:
                raise error.at(offset=start, field=name)  # noqa: B904
        images, annotations = (np.frombuffer(rows, np.int64).reshape(-1, 3) for rows in found.values())
        if not len(images):
            raise TFDataError('this is not a COCO annotation file: it lists no "images"')
        self._images = images
        self._id_counts = np.bincount(images[:, 0], minlength=len(numbers))
        self._annotations = annotations[np.argsort(annotations[:, 0], kind="stable"), 1:]
        objects = np.bincount(annotations[:, 0], minlength=len(numbers))
        self._bounds = np.cumsum(np.append(0, objects))
        self.notes = {"annotations of unlisted images left out": int(objects[self._id_counts == 0].sum())}

    def _doubt_units(self, handle: Handle) -> None:
        """Files converted from YOLO's format often keep its fractions."""
        places = self._annotations[:: len(self._annotations) // _BOXES_LOOKED_AT + 1].tolist()
        with suppress(TFDataError):  # Loading the record will say so.
            boxes = self._columns([_parsed(handle, *place) for place in places])["boxes"]
            if boxes.size and boxes.max() <= 1 and (boxes % 1).any():
                doubt = "no box reaches past 1, so they look like fractions; they are read as pixels"
                warnings.warn(f"{self.name}: {doubt}", TFDataWarning, stacklevel=2)

    def _add_category(self, category: Any) -> None:
        number, name = as_int64(_as_id(_member(category, "id"))), str(_member(category, "name"))
        if self.classes.setdefault(number, name) != name:
            raise TFDataError(f"the id {number} is both {self.classes[number]!r} and {name!r}")

    def count(self) -> int:
        return len(self._images)

    def sizes(self) -> Ordinals:
        if self._sizes is None:
            self._sizes = self.file_sizes()
        return self._sizes

    def stamp(self) -> object:
        return [self.file.stamp, self._root.stamp() or self.file_stamps()]

    def _deferred(self) -> Iterator[list[Deferred]]:
        # Parsing the objects too would take most of the time, and they name no files.
        with self.file.open() as handle:
            for _, start, stop in map(np.ndarray.tolist, self._images):
                try:
                    yield [self._root.file(_path_of(_parsed(handle, start, stop)))]
                except TFDataError:  # Loading the record will say so.
                    yield []

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        self.check_unchanged()
        self._root.check_unchanged()
        with self.file.open() as handle:
            return [self._item(handle, *image) for image in self._images[ordinals].tolist()]

    def _item(self, handle: Handle, number: int, start: int, stop: int) -> Listed | TFDataError:
        key = None
        try:
            image = _parsed(handle, start, stop)
            path = _path_of(image)
            key = without_extension(path)
            if self._id_counts[number] > 1:
                raise TFDataError(f"several images have the id {image['id']!r}, so their objects are mixed")
            places = self._annotations[self._bounds[number] : self._bounds[number + 1]].tolist()
            objects = [_parsed(handle, *place) for place in places]
            image_id = str(image["id"]) if self.fields["image_id"].type.is_text else as_int64(image["id"])
            entries = {KEY: key, "image": self._root.file(path), "image_id": image_id}
            # Labelling tools write 0 for a size that they do not know.
            size = {name: _side(image, name) for name in ("height", "width") if image.get(name)}
            entries |= size | self._columns(objects)
            if "masks" in self.fields:
                outlines = [_member(each, "segmentation") for each in objects]
                entries["masks"] = Masks(outlines, _member(size, "height"), _member(size, "width"))
        except TFDataError as error:
            return error.at(key=key) if error.skippable else error
        return Listed(entries, self._info)

    def _columns(self, objects: list[Any]) -> dict[str, Any]:
        boxes = [_member(each, "bbox") for each in objects]
        if odd := [box for box in boxes if not isinstance(box, list) or len(box) != 4]:
            raise TFDataError(f"a box must be four numbers, not {shown(odd[0])}", field="bbox")
        rows = _column("bbox", as_float32_array, [list(map(_unquoted, box)) for box in boxes]).reshape(
            len(boxes), 4
        )
        labels = _column("category_id", as_int64_array, [_as_id(_member(o, "category_id")) for o in objects])
        if unknown := set(labels.tolist()) - self.classes.keys():
            raise TFDataError(f'{min(unknown)} is not among the "categories"', field="category_id")
        box_areas = rows[:, 2:].prod(axis=1).tolist()
        areas = [
            area if o.get("area") is None else _unquoted(o["area"]) for o, area in zip(objects, box_areas)
        ]
        return {
            "boxes": rows,
            "labels": labels,
            "areas": _column("area", as_float32_array, areas),
            "is_crowd": _column(
                "iscrowd", as_int64_array, [_unquoted(each.get("iscrowd") or 0) for each in objects]
            ),
        }


def _column(name: str, convert: Callable[[Any], Any], values: list[Any]) -> Any:
    try:
        column = convert(values)
        if not np.isfinite(column).all():
            raise TFDataError(f"{shown(values)} is not finite")
    except TFDataError as error:
        raise error.at(field=name)  # noqa: B904
    return column


def _unquoted(value: Any) -> Any:
    """Scripts that convert from XML or CSV often leave numbers as text."""
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
    return value


def _path_of(image: Any) -> str:
    return as_path(str(_member(image, "file_name")))


def _side(image: Any, name: str) -> int:
    return int(_column(name, lambda sides: as_int64_array(list(map(_as_id, sides))), [image[name]])[0])


def _parsed(handle: Handle, start: int, stop: int) -> Any:
    try:
        return json.loads(handle.read_at(start, stop - start).decode())
    except ValueError as error:
        raise TFDataError(f"not JSON in UTF-8: {error}", offset=start) from error


def _member(element: Any, name: str) -> Any:
    if not isinstance(element, dict) or element.get(name) is None:
        raise TFDataError(f'{shown(element)} has no "{name}"')
    return element[name]


def _as_id(value: Any) -> int | str:
    """Tools differ in whether they write 7, 7.0 or "7", even within one file."""
    if isinstance(value, str):
        is_plain = value.isascii() and value.isdigit() and len(value) < 19 and str(int(value)) == value
        return int(value) if is_plain else value
    return as_int64(value)
