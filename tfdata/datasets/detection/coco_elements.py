"""The images, annotations and categories of a COCO file, as the tools that export it spell them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from tfdata.core.errors import TFDataError, shown
from tfdata.core.values import as_float32_array, as_int64, as_int64_array
from tfdata.datasets.detection.masks import outlines_of
from tfdata.datasets.detection.objects import MAX_KEYPOINTS, ROTATED, around, mirrored_pairs, upright
from tfdata.formats.classes import class_name
from tfdata.formats.root import as_path

Element = dict[str, Any]

PLACES = ("file_name", "coco_url", "path", "url", "flickr_url")
"""What may say where an image is, the surest first."""
_NAMES = {
    name.replace("_", ""): name
    for name in (
        *("images", "annotations", "categories", "id", "name", "height", "width", *PLACES),
        *("image_id", "category_id", "bbox", "area", "iscrowd", "segmentation", "keypoints", "caption"),
    )
}


def usual_name(name: str) -> str:
    """`imageId`, `Image_ID` and `image_id` are one name."""
    return _NAMES.get(name.lower().replace("_", ""), name)


@lru_cache(maxsize=256)
def _respelt(names: tuple[str, ...]) -> tuple[str, ...] | None:
    usual = tuple(name if usual_name(name) in names else usual_name(name) for name in names)
    return None if usual == names else usual


def with_usual_names(element: Any) -> Element:
    if not isinstance(element, dict):
        raise TFDataError(f"{shown(element)} is not an object")
    names = _respelt(tuple(element))
    return element if names is None else dict(zip(names, element.values()))


def member(element: Element, name: str) -> Any:
    if element.get(name) is None:
        raise TFDataError(f'{shown(element)} has no "{name}"')
    return element[name]


def as_id(value: Any) -> int | str:
    """Tools differ in whether they write 7, 7.0 or "7", even within one file."""
    if isinstance(value, str):
        is_plain = value.isascii() and value.isdigit() and len(value) < 19 and str(int(value)) == value
        return int(value) if is_plain else value
    return as_int64(value)


def path_of(image: Element) -> str:
    return as_path(str(member(image, next((name for name in PLACES if image.get(name)), "file_name"))))


def size_of(image: Element) -> dict[str, int]:
    """Labelling tools write 0 for a size that they do not know."""
    sides = (name for name in ("height", "width") if image.get(name))
    return {name: int(_column(name, _as_ids, [image[name]])[0]) for name in sides}


def is_caption(annotation: Element) -> bool:
    return "caption" in annotation and not annotation.get("bbox") and not annotation.get("segmentation")


def object_columns(objects: list[Element], classes: Collection[int], notes: Counter[str]) -> dict[str, Any]:
    boxes = [list(map(_unquoted, _box(each))) for each in objects]
    rows = _column("bbox", as_float32_array, boxes).reshape(len(boxes), 4)
    labels = _column("category_id", _as_ids, [member(each, "category_id") for each in objects])
    if unknown := [label for label in labels.tolist() if label not in classes]:
        raise TFDataError(f'{min(unknown)} is not among the "categories"', field="category_id")
    box_areas = rows[:, 2:].prod(axis=1).tolist()
    areas = [area if o.get("area") is None else _unquoted(o["area"]) for o, area in zip(objects, box_areas)]
    crowds = [_unquoted(each.get("iscrowd") or 0) for each in objects]
    if any(angles := [_unquoted(_rotation(each) or 0) for each in objects]):
        for row, degrees in zip(rows, _column("rotation", as_float32_array, angles).tolist()):
            row[:] = upright(row.tolist(), degrees)
            notes[ROTATED] += degrees % 180 != 0
    return {
        "boxes": rows,
        "labels": labels,
        "areas": _column("area", as_float32_array, areas),
        "is_crowd": _column("iscrowd", as_int64_array, crowds),
    }


def _box(annotation: Element) -> list[Any]:
    if not annotation.get("bbox") and isinstance(annotation.get("segmentation"), list):
        with suppress(TypeError, ValueError):
            return around(np.concatenate(outlines_of(annotation["segmentation"])))
    box = member(annotation, "bbox")
    if isinstance(box, list) and len(box) == 5:
        doubt = "tools differ on whether such a rotated box starts with its centre, and on the angle's unit"
        raise TFDataError(f"a box must be four numbers, not {shown(box)}; {doubt}", field="bbox")
    if not isinstance(box, list) or len(box) != 4:
        raise TFDataError(f"a box must be four numbers, not {shown(box)}", field="bbox")
    # Detectron2's files can say that their boxes are corners.
    if (mode := annotation.get("bbox_mode", 1)) not in (0, 1):
        raise TFDataError(f'the "bbox_mode" {shown(mode)} is not supported', field="bbox")
    return box if mode else around(_column("bbox", as_float32_array, box).reshape(2, 2))


def _rotation(annotation: Element) -> Any:
    """CVAT writes the box as it was before it was turned."""
    attributes = annotation.get("attributes")
    return attributes.get("rotation") if isinstance(attributes, dict) else None


class Skeleton:
    """The points of all the categories, each name once, in the order in which they first come.

    `longest` is the most points that an object has, for files whose categories do not name theirs.
    """

    def __init__(self, names: Mapping[int, Iterable[Any]], longest: int) -> None:
        places: dict[tuple[str, int], int] = {}
        spellings: dict[int, str] = {}
        self._places: dict[int, list[int]] = {}
        for label, own in names.items():
            seen = Counter[str]()
            for spelling in (class_name(str(each).strip()) for each in own):
                seen[name := spelling.casefold()] += 1
                place = places.setdefault((name, seen[name]), len(places))
                spellings.setdefault(place, spelling)
                self._places.setdefault(label, []).append(place)
        self.size = len(places) or longest
        if self.size > MAX_KEYPOINTS:
            raise TFDataError(f"the skeletons have {self.size:,} points, over the limit of {MAX_KEYPOINTS:,}")
        self.flip_pairs = np.array(mirrored_pairs(list(spellings.values())), np.int64).reshape(-1, 2)

    def points(self, objects: list[Element], labels: Iterable[int]) -> Any:
        """(objects, points, 3). A point that an object lacks is (0, 0, 0), as in COCO itself."""
        rows = np.zeros((len(objects), self.size, 3), np.float32)
        for row, each, label in zip(rows, objects, labels):
            if not (given := each.get("keypoints")):
                continue
            given = list(map(_unquoted, given)) if isinstance(given, list) else given
            numbers = _column("keypoints", as_float32_array, given).ravel()
            places = self._places.get(label, []) if self._places else list(range(len(numbers) // 3))
            if len(numbers) != 3 * len(places) or len(places) > self.size:
                reason = (
                    f"expected x, y and a visibility for {len(places)} points, not {len(numbers)} numbers"
                )
                raise TFDataError(reason, field="keypoints")
            row[places] = numbers.reshape(-1, 3)
        return rows


def _as_ids(values: list[Any]) -> Any:
    return as_int64_array(list(map(as_id, values)))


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
