"""Shrinking the images of stored records, whose other features describe them."""

import re
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError
from tfdata.core.identity import Setting, tagged
from tfdata.core.notes import note
from tfdata.core.sample import KEY, Sample
from tfdata.datasets.detection.objects import FLIP_PAIRS
from tfdata.image import Reencode
from tfdata.kernels.headers import ImageHeader, image_format, read_header

_USUAL_IMAGES = ("image/encoded", "image")
_SIZES = {("image/height", "image/width"): "image/object/area", ("height", "width"): "areas"}
"""The entries that give an image's size, and those of its objects' areas in pixels."""
_COCO = {"boxes", "areas", "height", "width"}
_DIGEST = "image/key/sha256"
_COORDINATES = re.compile(r"box|keypoint|landmark|polygon|[xy]_?m(in|ax)|(json|xml)$", re.IGNORECASE)
_LARGEST_FRACTION = 1.5


@tagged("ReencodeRecord")
@dataclass(frozen=True)
class ReencodeRecord:
    """Applies `reencode`, and makes the entries that COCO and the layouts write fit the new image.

    Other entries that may hold coordinates in pixels are counted in the run's notes.
    """

    reencode: Reencode

    def settings(self) -> dict[str, Setting]:
        return {"reencode": Setting(self.reencode)}

    def transform_sample(self, sample: Sample) -> Sample:
        name = next(
            (name for name in (*_USUAL_IMAGES, *sample) if name != KEY and _image(sample, name)), None
        )
        if name is None:
            note("records have no encoded image to re-encode")
            return sample
        result = self.reencode.transform_sample(sample)
        data = _image(result, name)
        if _DIGEST in sample and name == "image/encoded":
            result[_DIGEST] = _like(sample[_DIGEST], sha256(data).hexdigest())
        before, after = read_header(_image(sample, name)), read_header(data)
        if before.upright_size != after.upright_size:
            fitted = _fit(result, before, after)
            for other in filter(_COORDINATES.search, sample.keys() - fitted):
                if _may_be_pixels(result, other):
                    note(
                        f"records keep {other!r} as it was, so any coordinates in pixels there no longer fit"
                    )
        return result


def _fit(sample: Sample, before: ImageHeader, after: ImageHeader) -> set[str]:
    """Update the sizes, areas and COCO's boxes and keypoints. Returns the names of those that now fit."""
    # Annotators' tools differ on whether they apply the EXIF orientation.
    sizes = {
        (before.height, before.width): (after.height, after.width),
        before.upright_size: after.upright_size,
    }
    fitted = {f"image/object/keypoint/{name}" for name in ("visibility", "num")}
    for names, areas in _SIZES.items():
        old: Any = tuple(_numbers(sample.get(name, ())).sum().item() for name in names)
        has_boxes = areas in _COCO and sample.keys() >= _COCO
        if old not in sizes:
            if has_boxes:
                raise TFDataError(
                    f"the boxes are for an image of {old[0]:g} × {old[1]:g}, "
                    f"not {before.height} × {before.width}"
                )
            continue
        scales = np.divide(sizes[old], old)[::-1]
        for name, length in zip(names, sizes[old]):
            sample[name] = _like(sample[name], length)
        if areas in sample:
            _scale(sample, areas, scales.prod(keepdims=True))
        if has_boxes and _scale(sample, "boxes", scales):
            fitted.add("boxes")
        if has_boxes and FLIP_PAIRS in sample and _scale(sample, "keypoints", np.append(scales, 1)):
            fitted |= {"keypoints", FLIP_PAIRS}
    return fitted


def _scale(sample: Sample, name: str, factors: NDArray[Any]) -> bool:
    """Multiply an entry of floats by `factors` in turn. Says whether it is one."""
    values = np.asarray(sample[name])
    if values.dtype.kind != "f":
        return False
    sample[name] = (values * np.resize(factors, values.shape)).astype(np.float32)
    return True


def _image(sample: Sample, name: str) -> bytes:
    """The encoded image in an entry, or the first of several. It is empty if there is none."""
    value = sample.get(name)
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, bytes | bytearray | memoryview) and image_format(each):
            return bytes(each)
    return b""


def _numbers(value: Any) -> NDArray[np.float64]:
    """Numbers or decimal text as an array, and anything else as NaN."""
    try:
        return np.array(value, np.float64)
    except (TypeError, ValueError):
        return np.array(np.nan)


def _may_be_pixels(sample: Sample, name: str) -> bool:
    return not _image(sample, name) and not (np.abs(_numbers(sample[name])) <= _LARGEST_FRACTION).all()


def _like(old: Any, new: int | str) -> Any:
    """`new` in the form of `old`, which is one number or text, alone or in a list."""
    if isinstance(old, list):
        return [_like(each, new) for each in old]
    if isinstance(old, np.ndarray):
        return np.full_like(old, new)
    return str(new).encode() if isinstance(old, bytes) else type(old)(new)
