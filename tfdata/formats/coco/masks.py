"""Polygons and run lengths as PNG masks of 0 and 1."""

import io
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, shown
from tfdata.formats.listed import Deferred

MAX_MASK_PIXELS = 2**28
_FARTHEST_POINT = 4
"""In image sides. pycocotools walks along each edge, however long."""


def check_mask_support() -> None:
    if find_spec("pycocotools") is None:
        raise UsageError("masks need pycocotools; install tfdata's 'coco' extra")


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
            pixels = (
                self._polygons(segmentation) if isinstance(segmentation, list) else self._runs(segmentation)
            )
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise TFDataError(
                f"{shown(segmentation)} is neither polygons nor run lengths: {error}"
            ) from error
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "PNG", compress_level=3)
        return file.getvalue()

    def _polygons(self, polygons: list[Any]) -> Any:
        from pycocotools import mask

        outlines = [np.asarray(polygon, np.float64).reshape(-1, 2) for polygon in polygons]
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
        from pycocotools import mask

        if encoded["size"] != [self.height, self.width]:
            raise ValueError(f"their size is {encoded['size']}, but the image's {[self.height, self.width]}")
        if isinstance(encoded["counts"], list):
            if min(encoded["counts"]) < 0 or sum(encoded["counts"]) != self.height * self.width:
                raise ValueError("the runs do not add up to the image")
            encoded = mask.frPyObjects(encoded, self.height, self.width)
        pixels = mask.decode(encoded)
        if pixels.sum(dtype=np.int64) != mask.area(encoded):
            raise ValueError("the runs do not add up to the image")
        return pixels
