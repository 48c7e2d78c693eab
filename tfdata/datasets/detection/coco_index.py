"""One pass over a COCO file: where its elements lie, and what kinds of annotation it has."""

import json
from array import array
from collections import Counter
from typing import Any

import numpy as np

from tfdata.core.errors import TFDataError
from tfdata.core.values import as_int64
from tfdata.datasets.detection.coco_elements import (
    Element,
    as_id,
    is_caption,
    member,
    usual_name,
    with_usual_names,
)
from tfdata.formats.json_elements import list_elements
from tfdata.storage.handles import Handle

_MOST_NAMES = 64
_BLANKS: tuple[Any, ...] = (None, "", [], [[]], {})


class CocoIndex:
    """It takes 16 bytes for each annotation."""

    def __init__(self, handle: Handle) -> None:
        self.classes: dict[int, str] = {}
        self.point_names: dict[int, list[Any]] = {}
        self.most_points = self.objects = 0
        self.has_text_ids = False
        self.filled = {"images": Counter[str](), "annotations": Counter[str]()}
        """How many elements have a value under each name."""
        self.other_lists = Counter[str]()
        numbers: dict[int | str, int] = {}
        # For each element, the number of its image's id, its start and its stop.
        found = {"images": array("q"), "annotations": array("q")}
        for name, element, start, stop in list_elements(handle, [*found, "categories"], usual_name):
            try:
                if name in found:
                    element = self._counted(name, with_usual_names(element))
                    id_name = "id" if name == "images" else "image_id"
                    if type(image_id := member(element, id_name)) is not int:
                        image_id = as_id(parsed(handle, start, stop)[id_name])
                    found[name].extend((numbers.setdefault(image_id, len(numbers)), start, stop))
                elif name == "categories":
                    self._add_category(parsed(handle, start, stop))
                elif name != "licenses" and len(self.other_lists) < _MOST_NAMES:
                    self.other_lists[name] += 1
            except TFDataError as error:
                raise error.at(offset=start, field=name)  # noqa: B904
        self.images, annotations = (np.frombuffer(rows, np.int64).reshape(-1, 3) for rows in found.values())
        if not len(self.images):
            raise TFDataError('this is not a COCO annotation file: it lists no "images"')
        self.id_counts = np.bincount(self.images[:, 0], minlength=len(numbers))
        self.annotations = annotations[np.argsort(annotations[:, 0], kind="stable"), 1:]
        counts = np.bincount(annotations[:, 0], minlength=len(numbers))
        self._bounds = np.cumsum(np.append(0, counts))
        self.unlisted = int(counts[self.id_counts == 0].sum())

    def _counted(self, kind: str, element: Element) -> Element:
        filled = self.filled[kind]
        for name, value in element.items():
            if (value or value not in _BLANKS) and (name in filled or len(filled) < _MOST_NAMES):
                filled[name] += 1
        if kind == "images":
            self.has_text_ids |= isinstance(element.get("id"), str)
            return element
        if "segments_info" in element:
            advice = "pair the images with their PNGs by from_folders (--from folders)"
            raise TFDataError(f"panoptic segments are not supported; {advice}")
        self.objects += not is_caption(element)
        if isinstance(points := element.get("keypoints"), list) and points:
            self.most_points = max(self.most_points, len(points) // (1 if type(points[0]) is list else 3))
        return element

    def _add_category(self, category: Element) -> None:
        number, name = as_int64(as_id(member(category, "id"))), str(member(category, "name"))
        if self.classes.setdefault(number, name) != name:
            raise TFDataError(f"the id {number} is both {self.classes[number]!r} and {name!r}")
        if isinstance(category.get("keypoints"), list):
            self.point_names[number] = category["keypoints"]

    def annotations_of(self, handle: Handle, number: int) -> list[Element]:
        places = self.annotations[self._bounds[number] : self._bounds[number + 1]].tolist()
        return [parsed(handle, *place) for place in places]


def parsed(handle: Handle, start: int, stop: int) -> Element:
    try:
        return with_usual_names(json.loads(handle.read_at(start, stop - start).decode()))
    except ValueError as error:
        raise TFDataError(f"not JSON in UTF-8: {error}", offset=start) from error
