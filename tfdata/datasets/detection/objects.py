"""The entries that every detection source gives."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfdata.core.fields import FeatureType, Field

FIELDS = {
    "height": Field(FeatureType.INT64),
    "width": Field(FeatureType.INT64),
    "boxes": Field(FeatureType.FLOAT32_LIST, shape=(None, 4)),
    "labels": Field(FeatureType.INT64_LIST),
    "areas": Field(FeatureType.FLOAT32_LIST),
    "is_crowd": Field(FeatureType.INT64_LIST),
}
MASK_FIELDS = {"masks": Field(FeatureType.BYTES_LIST)}
FLIP_PAIRS = "keypoints_flip_pairs"
ROTATED = "rotated boxes replaced by the upright boxes around them"
MAX_KEYPOINTS = 4096

_LEFT = re.compile(r"left|Left|LEFT|(?<![A-Za-z])(l|L)(?![a-z])")
_RIGHT = {"left": "right", "Left": "Right", "LEFT": "RIGHT", "l": "r", "L": "R"}


def keypoint_fields(points: int) -> dict[str, Field]:
    return {
        "keypoints": Field(FeatureType.FLOAT32_LIST, shape=(None, points, 3)),
        FLIP_PAIRS: Field(FeatureType.INT64_LIST, shape=(None, 2)),
    }


def object_entries(boxes: Any, labels: Sequence[int]) -> dict[str, Any]:
    """For a format that has neither areas nor crowds. `boxes` are x, y, width and height."""
    rows = np.array(boxes, np.float32).reshape(len(labels), 4)
    return {
        "boxes": rows,
        "labels": np.array(labels, np.int64),
        "areas": rows[:, 2:].prod(axis=1),
        "is_crowd": np.zeros(len(rows), np.int64),
    }


def upright(box: Sequence[float], degrees: float) -> list[float]:
    """The box around one that is turned about its centre."""
    x, y, width, height = box
    cos, sin = (abs(round(part(math.radians(degrees)), 12)) for part in (math.cos, math.sin))
    across, down = width * cos + height * sin, width * sin + height * cos
    return [x + (width - across) / 2, y + (height - down) / 2, across, down]


def around(points: Any) -> list[float]:
    """The box around (n, 2) points."""
    low, high = np.min(points, axis=0), np.max(points, axis=0)
    return [*low.tolist(), *(high - low).tolist()]


def mirrored_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """The points whose names differ only by side, as `left_eye` and `right_eye` or `LHip` and `RHip`."""
    places = {name: place for place, name in enumerate(names)}
    pairs: dict[int, int] = {}
    for name, place in places.items():
        twins = (name[: side.start()] + _RIGHT[side[0]] + name[side.end() :] for side in _LEFT.finditer(name))
        twin = next((places[each] for each in twins if each in places), None)
        if twin is not None and not {place, twin} & {*pairs, *pairs.values()}:
            pairs[place] = twin
    return list(pairs.items())
