"""One image's label file in YOLO's format: a line for each box, polygon or pose."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError, shown
from tfdata.core.notes import note
from tfdata.core.sample import Sample
from tfdata.datasets.detection.masks import Masks
from tfdata.datasets.detection.objects import FLIP_PAIRS, around, object_entries
from tfdata.kernels.headers import read_header

_LARGEST_FRACTION = 1.5


def rows_in(data: bytes) -> Iterator[tuple[int, NDArray[np.float64]]]:
    """The numbers of each line that has any, with the line's own."""
    for number, line in enumerate(data.removeprefix(b"\xef\xbb\xbf").splitlines(), start=1):
        try:
            row = np.array(line.split(), np.float64)
        except ValueError:
            row = np.array([np.nan])
        if not np.isfinite(row).all():
            found = shown(line.decode(errors="replace"))
            raise TFDataError(f"line {number} must be numbers between spaces, not {found}")
        if len(row):
            yield number, row


@dataclass(frozen=True)
class YoloLabels:
    classes: Collection[int]
    pose: tuple[int, int] | None
    flip_pairs: list[tuple[int, int]]
    masks: bool
    keypoints: bool

    def entries(self, data: bytes | None, sample: Sample) -> dict[str, Any]:
        try:
            # YOLO's fractions are of the image as it is shown.
            height, width = read_header(sample["image"]).upright_size
        except TFDataError as error:
            raise error.at(field="image")  # noqa: B904
        labels, boxes, outlines, poses = [], [], [], []
        for number, row in rows_in(data or b""):
            try:
                labels.append(self._label(row[0]))
                box, outline, pose = self._shapes(row[1:])
            except TFDataError as error:
                raise TFDataError(f"line {number}: {error.reason}") from error
            boxes.append(np.multiply(box, (width, height) * 2))
            outlines.append([(outline * (width, height)).ravel().tolist()])
            poses.append(pose * (width, height, 1))
        found: dict[str, Any] = {"height": height, "width": width} | object_entries(boxes, labels)
        if self.masks:
            found["masks"] = Masks(outlines, height, width).load()
        if self.keypoints and self.pose:
            found["keypoints"] = np.array(poses, np.float32).reshape(len(labels), self.pose[0], 3)
            found[FLIP_PAIRS] = np.array(self.flip_pairs, np.int64).reshape(-1, 2)
        return found

    def _label(self, number: float) -> int:
        if number % 1 or int(number) not in self.classes:
            raise TFDataError(f"{number:g} is not among the {len(self.classes)} classes, which count from 0")
        return int(number)

    def _shapes(self, numbers: NDArray[np.float64]) -> tuple[Any, NDArray[np.float64], NDArray[np.float64]]:
        """The box, the polygon and the points, in fractions of the image."""
        points, width = self.pose or (0, 3)
        outline, pose = np.empty((0, 2)), np.zeros((points, 3))
        if self.pose and len(numbers) == 4 + points * width:
            pose[:, :width] = numbers[4:].reshape(points, width)
            if width == 2:  # A point that is not labelled is then (0, 0), or negative.
                pose[:, 2] = 2 * ((pose[:, :2] >= 0).all(axis=1) & pose[:, :2].any(axis=1))
            note("poses left out, without keypoints=True (--keypoints)", not self.keypoints)
        elif len(numbers) == 5:
            note("confidences left out")
        elif len(numbers) >= 6 and len(numbers) % 2 == 0 and not self.pose:
            outline = numbers.reshape(-1, 2)
            note("polygons reduced to their boxes, without masks=True (--masks)", not self.masks)
        elif len(numbers) != 4:
            other = f"{4 + points * width} for a pose" if self.pose else "an even number for a polygon"
            advice = "" if self.pose else "; poses need `kpt_shape` in data.yaml"
            raise TFDataError(f"{len(numbers)} numbers follow the class, not 4 for a box or {other}{advice}")
        coordinates = np.concatenate([outline.ravel() if len(outline) else numbers[:4], pose[:, :2].ravel()])
        if (largest := np.abs(coordinates).max()) > _LARGEST_FRACTION:
            advice = "; are they pixels, or poses without `kpt_shape` in data.yaml?"
            raise TFDataError(f"coordinates are fractions of the image, but one is {largest:g}{advice}")
        if len(outline):
            return around(outline), outline, pose
        if (numbers[2:4] < 0).any():
            raise TFDataError("the box has a negative size")
        return [*(numbers[:2] - numbers[2:4] / 2), *numbers[2:4]], outline, pose
