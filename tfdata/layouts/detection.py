"""The records of TensorFlow's Object Detection API."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.fields import FeatureType, Field
from tfdata.core.identity import tagged
from tfdata.core.notes import note
from tfdata.core.sample import Sample, make_sample
from tfdata.core.values import as_bytes, as_float32_array, as_int64_array
from tfdata.formats.companions import label_map_of
from tfdata.formats.listed import info_of
from tfdata.image.annotations import Boxes
from tfdata.kernels.headers import ImageHeader
from tfdata.layouts.pictures import as_rgb_jpeg, as_sample, encoded_image, file_name_of, is_plain_jpeg
from tfdata.pipeline.pipeline import Pipeline
from tfdata.sinks.report import Report

_BYTES, _INT64 = Field(FeatureType.BYTES), Field(FeatureType.INT64)
_FLOATS, _INT64S, _STRINGS = (Field(FeatureType(f"{kind}_list")) for kind in ("float32", "int64", "bytes"))
_EDGES = tuple(f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax"))
_MASK = "image/object/mask"
_TYPES = {
    "image/encoded": _BYTES,
    "image/format": _BYTES,
    "image/filename": _BYTES,
    "image/source_id": _BYTES,
    "image/key/sha256": _BYTES,
    "image/height": _INT64,
    "image/width": _INT64,
    **dict.fromkeys(_EDGES, _FLOATS),
    "image/object/area": _FLOATS,
    "image/object/class/label": _INT64S,
    "image/object/class/text": _STRINGS,
    "image/object/is_crowd": _INT64S,
}
_INFO = info_of(_TYPES | {_MASK: _STRINGS})
_AS_IN_COCO = Boxes(format="xywh")


@tagged("Detection")
@dataclass(frozen=True)
class Detection:
    """Turns a sample as `CocoReader` gives it into the Object Detection features, whose types are `TYPES`.

    `classes` names each label. `boxes` are COCO's unless `image.Boxes` has declared them otherwise; they are
    clipped to the image, and empty ones are dropped and counted. `image_id`, `areas`, `is_crowd` and `masks`
    may be absent. An image that TensorFlow would not decode as it was annotated is re-encoded.
    """

    classes: Mapping[int, str]

    TYPES: ClassVar[Mapping[str, Field]] = _TYPES
    BOXES: ClassVar[tuple[str, ...]] = _EDGES
    """The four lists of edges, in the order that `image.Boxes` takes as "ltrb"."""

    def __post_init__(self) -> None:
        if not isinstance(self.classes, Mapping) or not self.classes:
            raise UsageError("the detection layout needs a COCO source, or classes={label: name, ...}")

    def transform_sample(self, sample: Mapping[str, Any]) -> Sample:
        sample = as_sample(sample)
        declaration = sample.info_of("boxes").annotation
        data, header = encoded_image(sample)
        size = header.upright_size if declaration else _annotated_size(sample, header)
        if size != (header.height, header.width) or not is_plain_jpeg(header):
            if size != header.upright_size:
                raise TFDataError("the boxes ignore this image's EXIF orientation; convert it to JPEG first")
            data = as_rgb_jpeg(data)
        elif header.orientation != 1:
            note("JPEGs have an EXIF orientation, which TensorFlow ignores; their boxes are taken to as well")
        corners = (declaration.operator if declaration else _AS_IN_COCO).corners(_boxes(sample), size)
        name = file_name_of(sample)
        features = {
            "image/encoded": data,
            "image/format": b"jpeg",
            "image/filename": as_bytes(name),
            "image/source_id": as_bytes(str(sample.get("image_id", sample.key or name))),
            "image/key/sha256": sha256(data).hexdigest().encode(),
            "image/height": size[0],
            "image/width": size[1],
        }
        return make_sample(features | self._objects(sample, corners, size), sample.origin, _INFO)

    def _objects(self, sample: Sample, corners: NDArray[Any], size: tuple[int, int]) -> dict[str, Any]:
        clipped = np.clip(corners, 0, size[::-1])
        sides = clipped[:, 1] - clipped[:, 0]
        # After a crop or a resize, the annotated areas are those of another picture.
        has_areas = (
            "areas" in sample and (sample.get("height", size[0]), sample.get("width", size[1])) == size
        )
        columns: dict[str, Any] = {
            "labels": as_int64_array(sample["labels"]),
            "areas": as_float32_array(sample["areas"] if has_areas else sides.prod(axis=1)),
            "is_crowd": as_int64_array(sample.get("is_crowd", [0] * len(corners))),
        }
        for name, column in (columns | ({"masks": sample["masks"]} if "masks" in sample else {})).items():
            if len(column) != len(corners):
                raise TFDataError(f"there are {len(column)} rows for {len(corners)} boxes", field=name)
        kept = np.flatnonzero((sides > 0).all(axis=1))
        note("empty boxes dropped", len(corners) - len(kept))
        note(
            "boxes clipped to their image", int((abs(clipped - corners) > 0.01).any(axis=(1, 2))[kept].sum())
        )
        labels = columns["labels"][kept]
        if unknown := set(labels.tolist()) - self.classes.keys():
            raise TFDataError(f"{min(unknown)} is not among the classes", field="labels")
        edges = (clipped[kept] / size[::-1]).reshape(-1, 4).T.astype(np.float32)
        objects: dict[str, Any] = dict(zip(_EDGES, edges)) | {
            "image/object/area": columns["areas"][kept],
            "image/object/class/label": labels,
            "image/object/class/text": [as_bytes(self.classes[label]) for label in labels.tolist()],
            "image/object/is_crowd": columns["is_crowd"][kept],
        }
        if "masks" in sample:
            objects[_MASK] = [sample["masks"][row] for row in kept]
            if not all(isinstance(mask, bytes) for mask in objects[_MASK]):
                raise TFDataError('expected PNGs; put image.Encode("png", key="masks") first', field="masks")
        return objects


def _boxes(sample: Sample) -> NDArray[np.float32]:
    boxes = as_float32_array(sample["boxes"])
    if boxes.size % 4 or not np.isfinite(boxes).all():
        raise TFDataError("expected four finite numbers for each box", field="boxes")
    return boxes


def _annotated_size(sample: Sample, header: ImageHeader) -> tuple[int, int]:
    stored = header.height, header.width
    size = sample.get("height", header.upright_size[0]), sample.get("width", header.upright_size[1])
    if size not in (stored, header.upright_size):
        raise TFDataError(
            f"the boxes are for an image of {size[0]} × {size[1]}, not {stored[0]} × {stored[1]}"
        )
    return int(size[0]), int(size[1])


def write_detection(
    pipeline: Pipeline, output: Any, *, classes: Mapping[int, str] | None = None, **options: Any
) -> Report:
    """Write `Detection` records, and `label_map-<name>.pbtxt` beside them. Returns the `Report`.

    `classes` is for a source other than COCO. `options` are `write_tfrecord`'s.
    """
    layout = Detection(pipeline.classes if classes is None else classes)
    companion = label_map_of(output, layout.classes, options.get("overwrite", False))
    report = pipeline.transform(layout).write_tfrecord(output, **options)
    companion.write()
    return report
