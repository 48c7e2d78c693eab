"""The records of TensorFlow's Object Detection API."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError, UsageError, check_count
from tfdata.core.fields import FeatureType, Field
from tfdata.core.identity import tagged
from tfdata.core.notes import note
from tfdata.core.sample import Sample, make_sample
from tfdata.core.values import as_bytes, as_float32_array, as_int64_array
from tfdata.datasets.detection.objects import FLIP_PAIRS
from tfdata.formats.companions import label_map_of
from tfdata.formats.listed import info_of
from tfdata.image.annotations import Boxes
from tfdata.kernels.headers import ImageHeader
from tfdata.layouts.pictures import as_rgb_jpeg, as_sample, encoded_image, file_name_of, is_plain_jpeg
from tfdata.pipeline.pipeline import Pipeline, plan_of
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
_POINT = "image/object/keypoint/"
_INFO = info_of(
    _TYPES
    | dict.fromkeys((_MASK, "image/caption"), _STRINGS)
    | dict.fromkeys((f"{_POINT}x", f"{_POINT}y"), _FLOATS)
    | dict.fromkeys((f"{_POINT}visibility", f"{_POINT}num", "image/object/difficult"), _INT64S)
)
_AS_IN_COCO = Boxes(format="xywh")


@tagged("Detection")
@dataclass(frozen=True)
class Detection:
    """Turns a sample as `CocoReader` gives it into the Object Detection features, whose types are `TYPES`.

    `classes` names each label. `boxes` are COCO's unless `image.Boxes` has declared them otherwise; they are
    clipped to the image, and empty ones are dropped and counted. `image_id`, `areas`, `is_crowd`, `masks`,
    `keypoints`, `difficult` and `captions` may be absent. `label_offset` is added to each label.
    An image that TensorFlow would not decode as it was annotated is re-encoded.
    """

    classes: Mapping[int, str]
    label_offset: int = 0

    TYPES: ClassVar[Mapping[str, Field]] = _TYPES
    """The type of each feature, for `to_samples`."""
    BOXES: ClassVar[tuple[str, ...]] = _EDGES
    """The four lists of edges, in the order that `image.Boxes` takes as "ltrb"."""

    def __post_init__(self) -> None:
        if not isinstance(self.classes, Mapping) or not self.classes:
            raise UsageError(
                "the detection layout needs a COCO, VOC or YOLO source, or classes={label: name, ...}"
            )
        check_count("label_offset", self.label_offset, 0)

    @property
    def label_map(self) -> dict[int, str]:
        """The name of each label as it is written."""
        return {label + self.label_offset: name for label, name in self.classes.items()}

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
        if "captions" in _extras(sample):
            features["image/caption"] = list(map(as_bytes, sample["captions"]))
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
        extras = _extras(sample) - {"captions"}
        columns |= {name: sample[name] for name in ("masks", *sorted(extras)) if name in sample}
        for name, column in columns.items():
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
            "image/object/class/label": labels + self.label_offset,
            "image/object/class/text": [as_bytes(self.classes[label]) for label in labels.tolist()],
            "image/object/is_crowd": columns["is_crowd"][kept],
        }
        if "difficult" in extras:
            objects["image/object/difficult"] = as_int64_array(sample["difficult"])[kept]
        if "keypoints" in extras:
            objects |= _keypoints(sample, kept, size)
        if "masks" in sample:
            objects[_MASK] = [sample["masks"][row] for row in kept]
            if not all(isinstance(mask, bytes) for mask in objects[_MASK]):
                raise TFDataError('expected PNGs; put image.Encode("png", key="masks") first', field="masks")
        return objects


def _extras(sample: Sample) -> set[str]:
    """The entries that a source has given. A program's own of these names may mean anything."""
    typed = {name for name in ("captions", "difficult") if name in sample and sample.info_of(name).field}
    return typed | ({"keypoints"} if sample.keys() >= {"keypoints", FLIP_PAIRS} else set())


def _keypoints(sample: Sample, kept: NDArray[Any], size: tuple[int, int]) -> dict[str, Any]:
    points = as_float32_array(sample["keypoints"])
    if points.ndim != 3 or points.shape[2] not in (2, 3):
        raise TFDataError(f"expected (objects, points, 2 or 3), not {points.shape}", field="keypoints")
    points, declaration = points[kept], sample.info_of("keypoints").annotation
    places = (declaration.operator.positions(points, size) if declaration else points[..., :2]) / size[::-1]
    visibility = points[..., 2] if points.shape[2] == 3 else np.full(points.shape[:2], 2)
    return {
        f"{_POINT}x": places[..., 0].ravel().astype(np.float32),
        f"{_POINT}y": places[..., 1].ravel().astype(np.float32),
        f"{_POINT}visibility": visibility.ravel().astype(np.int64),
        f"{_POINT}num": np.count_nonzero(visibility, axis=1).astype(np.int64),
    }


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


def detection_for(
    pipeline: Pipeline, classes: Mapping[int, str] | None, label_offset: int | None
) -> Detection:
    usual = int(classes is None and plan_of(pipeline).source.counts_from_zero)
    return Detection(
        pipeline.classes if classes is None else classes, usual if label_offset is None else label_offset
    )


def write_detection(
    pipeline: Pipeline,
    output: Any,
    *,
    classes: Mapping[int, str] | None = None,
    label_offset: int | None = None,
    **options: Any,
) -> Report:
    """Write `Detection` records, and `label_map-<name>.pbtxt` beside them. Returns the `Report`.

    `classes` is for a source that knows none. `label_offset` is by default 1 for YOLO's own classes, since
    the label 0 is the background, and otherwise 0. `options` are `write_tfrecord`'s.

    >>> train = Pipeline.from_yolo("testdata/scenes_yolo", "train")
    >>> layouts.write_detection(train, "scenes.tfrecord").written
    4
    """
    layout = detection_for(pipeline, classes, label_offset)
    companion = label_map_of(output, layout.label_map, options.get("overwrite", False))
    report = pipeline.transform(layout).write_tfrecord(output, **options)
    companion.write()
    return report
