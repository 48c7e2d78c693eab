"""The records of TensorFlow's ImageNet models."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from tfdata.core.errors import TFDataError, UsageError, check_count, shown
from tfdata.core.fields import FeatureType, Field
from tfdata.core.identity import tagged
from tfdata.core.sample import Sample, make_sample
from tfdata.core.values import as_numbers
from tfdata.formats.classes import LABEL, Names, class_name, read_classes
from tfdata.formats.companions import class_list_of
from tfdata.formats.listed import info_of
from tfdata.layouts.pictures import as_rgb_jpeg, as_sample, encoded_image, file_name_of, is_plain_jpeg
from tfdata.pipeline.pipeline import Pipeline
from tfdata.sinks.report import Report

_BYTES, _INT64 = Field(FeatureType.BYTES), Field(FeatureType.INT64)
_TYPES = {
    "image/encoded": _BYTES,
    "image/format": _BYTES,
    "image/colorspace": _BYTES,
    "image/filename": _BYTES,
    "image/height": _INT64,
    "image/width": _INT64,
    "image/channels": _INT64,
    "image/class/label": _INT64,
    "image/class/synset": _BYTES,
}
_INFO = info_of(_TYPES)


@tagged("ImageNet")
@dataclass(frozen=True)
class ImageNet:
    """Turns a sample of `image` bytes and a `label` into the ImageNet features, whose types are `TYPES`.

    `label` is one of the `classes`, or a position among them. The stored label is that position plus
    `label_offset`, which by default leaves 0 for the background. The bytes stay as they are, except that a
    CMYK JPEG or another format is re-encoded as an RGB JPEG at quality 100.
    """

    classes: Names
    label_offset: int = 1

    TYPES: ClassVar[Mapping[str, Field]] = _TYPES
    """The type of each feature, for `to_samples`."""

    def __post_init__(self) -> None:
        check_count("label_offset", self.label_offset, minimum=0)
        object.__setattr__(self, "classes", tuple(read_classes(self.classes)))
        if not self.classes:
            raise UsageError(
                "the imagenet layout needs class names: use class folders, labels= (--labels) for a flat "
                "folder, or classes= (--classes)"
            )

    @cached_property
    def _names(self) -> list[str]:
        return read_classes(self.classes)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self._names)}

    def _position(self, label: Any) -> int:
        if isinstance(label, str):
            if (label := class_name(label)) not in self._positions:
                advice = "; if it is a position, declare it as INT64" * label.isdigit()
                raise TFDataError(f"{shown(label)} is not among the classes{advice}", field=LABEL)
            return self._positions[label]
        position: int = label if type(label) is int else as_numbers(label, _INT64).item()
        if not 0 <= position < len(self._names):
            raise TFDataError(f"{position} is no position among {len(self._names):,} classes", field=LABEL)
        return position

    def transform_sample(self, sample: Mapping[str, Any]) -> Sample:
        sample = as_sample(sample)
        position = self._position(sample[LABEL])
        data, header = encoded_image(sample)
        height, width = header.height, header.width
        if not is_plain_jpeg(header):
            data, (height, width) = as_rgb_jpeg(data), header.upright_size
        features = {
            "image/encoded": data,
            "image/format": b"JPEG",
            "image/colorspace": b"RGB",
            "image/filename": posixpath.basename(file_name_of(sample)).encode(errors="surrogateescape"),
            "image/height": height,
            "image/width": width,
            "image/channels": 3,
            "image/class/label": position + self.label_offset,
            "image/class/synset": self._names[position].encode(errors="surrogateescape"),
        }
        return make_sample(features, sample.origin, _INFO)


def imagenet_for(pipeline: Pipeline, classes: Names | None, label_offset: int) -> ImageNet:
    known = list(pipeline.classes.values())
    if classes is not None and known and read_classes(classes) != known:
        raise UsageError("the source has numbered its classes otherwise; pass classes= to the source instead")
    return ImageNet(known if classes is None else classes, label_offset)


def write_imagenet(
    pipeline: Pipeline,
    output: Any,
    *,
    classes: Names | None = None,
    label_offset: int = 1,
    **options: Any,
) -> Report:
    """Write `ImageNet` records, and `classes-<name>.txt` beside them. Returns the `Report`.

    `classes` is for a source that does not know them, such as a manifest. `options` are `write_tfrecord`'s.
    """
    layout = imagenet_for(pipeline, classes, label_offset)
    companion = class_list_of(output, read_classes(layout.classes), options.get("overwrite", False))
    report = pipeline.transform(layout).write_tfrecord(output, **options)
    companion.write()
    return report
