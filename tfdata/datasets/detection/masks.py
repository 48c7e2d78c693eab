"""Polygons and run lengths as PNG masks of 0 and 1."""

import io
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, shown
from tfdata.core.notes import note
from tfdata.formats.listed import Deferred

MAX_MASK_PIXELS = 2**28
_LONGEST_NUMBER_BITS = 60
_FARTHEST_POINT = 4
"""In image sides. pycocotools walks along each edge, however long."""


def check_mask_support() -> None:
    if find_spec("pycocotools") is None:
        raise UsageError("masks need pycocotools; install tfdata's 'coco' extra")


def outlines_of(polygons: list[Any]) -> list[Any]:
    """Each polygon as (points, 2). Tools write them flat or as pairs, with or without a list around them."""
    if not any(isinstance(each, list) for each in polygons) or all(map(_is_point, polygons)):
        return [np.asarray(polygons, np.float64).reshape(-1, 2)]
    if not all(isinstance(each, list) for each in polygons):
        raise ValueError("numbers and lists are mixed")
    return [outline for each in polygons for outline in outlines_of(each)]


def _is_point(value: Any) -> bool:
    """OpenCV's contours have each point in a list of its own."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    return isinstance(value, list) and len(value) == 2 and not isinstance(value[0], list)


@dataclass
class Masks(Deferred):
    segmentations: list[Any]
    height: int
    width: int
    file_name = None

    def load(self) -> list[bytes]:
        if not 0 < self.height * self.width <= MAX_MASK_PIXELS:
            raise TFDataError(f"a mask has 1 to 2**28 pixels, not {self.height:,} × {self.width:,}")
        return list(map(self._png, self.segmentations))

    def _png(self, segmentation: Any) -> bytes:
        from PIL import Image

        try:
            pixels = self._pixels(segmentation)
        except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise TFDataError(
                f"{shown(segmentation)} is neither polygons nor run lengths: {error}"
            ) from error
        note("masks are empty, since their segmentation covers no pixel", not pixels.any())
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "PNG", compress_level=3)
        return file.getvalue()

    def _pixels(self, segmentation: Any) -> Any:
        if not isinstance(segmentation, list):
            return self._runs(segmentation) if segmentation != {} else self._polygons([])
        if segmentation and all(isinstance(each, dict) for each in segmentation):
            return np.maximum.reduce(list(map(self._runs, segmentation)))
        return self._polygons(segmentation)

    def _polygons(self, polygons: list[Any]) -> Any:
        from pycocotools import mask

        outlines = outlines_of(polygons)
        if not all(
            (abs(points) <= _FARTHEST_POINT * max(self.height, self.width)).all() for points in outlines
        ):
            raise ValueError("a point lies far outside the image")
        # pycocotools would take two points for a box.
        areas = [points.ravel().tolist() for points in outlines if len(points) > 2]
        if not areas:
            return np.zeros((self.height, self.width), np.uint8)
        return mask.decode(mask.merge(mask.frPyObjects(areas, self.height, self.width)))

    def _runs(self, encoded: Any) -> Any:
        """pycocotools trusts the runs, and reads and writes past its buffers if they are wrong."""
        if encoded["size"] != [self.height, self.width]:
            raise ValueError(f"their size is {encoded['size']}, but the image's {[self.height, self.width]}")
        counts = encoded["counts"]
        runs = _unpacked(counts) if isinstance(counts, str) else counts
        if any(run < 0 or run != int(run) for run in runs) or sum(runs) != self.height * self.width:
            raise ValueError("the runs do not add up to the image")
        values = (np.arange(len(runs)) % 2).astype(np.uint8)
        return np.repeat(values, np.array(runs, np.int64)).reshape(self.width, self.height).T


def _unpacked(text: str) -> list[int]:
    """Each character holds 5 bits of a signed number, the lowest first, and a sixth if more follow.

    From the fourth on, a number is the difference from the run two before it.
    """
    runs: list[int] = []
    number = shift = 0
    for character in text:
        if not 0 <= (bits := ord(character) - ord("0")) < 64 or shift > _LONGEST_NUMBER_BITS:
            raise ValueError("the text of the runs is damaged")
        number, shift = number | (bits & 31) << shift, shift + 5
        if not bits & 32:
            number -= bool(bits & 16) << shift
            runs.append(number + runs[-2] if len(runs) > 2 else number)
            number = shift = 0
    if shift:
        raise ValueError("the text of the runs is cut short")
    return runs
