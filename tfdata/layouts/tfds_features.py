"""The features of a TensorFlow Datasets folder: found from some samples, enforced on all, and described."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.example import TFExample
from tfdata.core.fields import REQUIRED, FeatureType, Field
from tfdata.core.identity import Setting, tagged
from tfdata.core.notes import note
from tfdata.core.sample import NO_INFO, EntryInfo, Sample, make_sample
from tfdata.core.schema import declared
from tfdata.formats.classes import LABEL
from tfdata.formats.listed import info_of
from tfdata.image.decoders import Decode, checked_header
from tfdata.image.encoders import Encode
from tfdata.kernels.headers import image_format
from tfdata.layouts.pictures import is_plain_jpeg, with_proper_end
from tfdata.transform.encoding import inferred_field

_PACKAGE = "tensorflow_datasets.core.features"
_BYTES = Field(FeatureType.BYTES)
_PNG_DEPTH, _PNG_COLOUR = 24, 25
_HEADER_BYTES = 1 << 20


@tagged("Features")
@dataclass(frozen=True)
class Features:
    """As a transformation, gives each entry its type, and refuses one that has none."""

    fields: Mapping[str, Field]
    images: Mapping[str, tuple[int, str]]
    """The entries that TFDS is to decode, with their channels (-1 for as stored) and dtype."""

    def settings(self) -> dict[str, Setting]:
        return {"fields": Setting(self.fields), "images": Setting(self.images)}

    @cached_property
    def _info(self) -> dict[str, EntryInfo]:
        return info_of(self.fields)

    def transform_sample(self, sample: Sample) -> Sample:
        result = make_sample(sample, sample.origin, self._info)
        for name, value in sample.items():
            try:
                if (field := self.fields.get(name)) is None:
                    raise UsageError("the first records lack this entry, so its type is unknown; declare it")
                if field.is_scalar and field.encoding is None and isinstance(value, list) and len(value) == 1:
                    result[name] = value = value[0]
                if name in self.images and value is not None:
                    result[name] = _decodable(value)
            except TFDataError as error:
                raise error.at(field=name)  # noqa: B904
        return result

    def describe(self, written: Collection[str], optional: Collection[str], classes: int) -> dict[str, Any]:
        """The contents of `features.json`."""
        described = {name: self._describe(name, name in optional, classes) for name in sorted(written)}
        return _feature("features_dict.FeaturesDict", "featuresDict", features=described)

    def _describe(self, name: str, optional: bool, classes: int) -> dict[str, Any]:
        field = self.fields[name]
        # Of TFDS's features, only a Tensor may be absent.
        if name in self.images and not optional:
            channels, dtype = self.images[name]
            return _feature("image_feature.Image", "image", shape=_shape((None, None, channels)), dtype=dtype)
        if name == LABEL and classes and field == Field(FeatureType.INT64) and not optional:
            return _feature("class_label_feature.ClassLabel", "classLabel", numClasses=str(classes))
        if field.type is FeatureType.TEXT and not optional:
            return _feature("text_feature.Text", "text")
        shape = field.shape if field.shape is not None else (None,) * (field.ragged_axis is not None)
        encoding = "none"
        if field.type.kind != "bytes_list":
            is_narrow = field.dtype is not None and field.encoding is None and field.type.kind == "int64_list"
            dtype = field.dtype.name if is_narrow else field.type.value.removesuffix("_list")
        elif (
            field.encoding == "raw"
            and not field.type.is_list
            and field.dtype.kind in "biufc"
            and not optional
        ):
            dtype, encoding = field.dtype.name, "bytes"
        else:
            dtype, shape = "string", (None,) * field.type.is_list
        tensor: dict[str, Any] = {"shape": _shape(shape), "dtype": dtype, "encoding": encoding}
        if optional and None not in shape:  # An absent list is read as an empty one in any case.
            tensor["optional"] = True
        return _feature("tensor_feature.Tensor", "tensor", **tensor)


def _feature(python_class: str, kind: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"{_PACKAGE}.{python_class}", kind: content}


def _shape(lengths: Sequence[int | None]) -> dict[str, list[str]]:
    return {"dimensions": [str(-1 if length is None else length) for length in lengths]} if lengths else {}


def _decodable(data: Any) -> bytes:
    if not isinstance(data, bytes):
        raise TFDataError(f"expected an encoded image, found {type(data).__name__}")
    header = checked_header(data)
    if header.format == "PNG" or is_plain_jpeg(header):
        return with_proper_end(data, header)
    note("images re-encoded as PNG")
    return bytes(Encode("png")(Decode()(data), layout="HWC"))


def slimmed(sample: Any) -> Any:
    """All that `find_features` needs of a sample: a large file is told by its header."""
    if not isinstance(sample, Sample):
        return sample
    return sample.with_entries({name: _slim(value) for name, value in sample.items()})


def _slim(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.nbytes > _HEADER_BYTES:
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)
    return value[:_HEADER_BYTES] if isinstance(value, bytes) else value


def find_features(
    samples: Sequence[Any], declared: Mapping[str, Field], known: Mapping[str, Field]
) -> Features:
    """`known` are the source's types, which cover the columns that these samples have blank."""
    seen: dict[str, list[tuple[Any, EntryInfo]]] = {}
    for sample in samples:
        if isinstance(sample, TFExample | bytes):
            raise UsageError("the tfds layout takes samples; put to_samples() before it")
        for name, value in sample.items():
            if value is not None:
                seen.setdefault(name, []).append((value, sample.info.get(name, NO_INFO)))
    found = {name: _field(name, pairs) for name, pairs in seen.items() if name not in declared}
    images = {
        name: _image([value for value, _ in seen[name]])
        for name, field in found.items()
        if field == _BYTES and 2 * sum(_is_image(value) for value, _ in seen[name]) > len(seen[name])
    }
    return Features(
        {name: _storable(field) for name, field in {**known, **found, **declared}.items()}, images
    )


def _is_image(value: Any) -> bool:
    return isinstance(value, bytes) and image_format(value) is not None


def _image(files: list[Any]) -> tuple[int, str]:
    """Colour if any is. Otherwise as stored, so that a colour image further on is not made grey."""
    pngs = [
        data for data in filter(_is_image, files) if image_format(data) == "PNG" and len(data) > _PNG_COLOUR
    ]
    grey = sum(data[_PNG_COLOUR] == 0 for data in pngs) + sum(map(_is_grey_jpeg, filter(_is_image, files)))
    is_deep = any(data[_PNG_DEPTH] == 16 for data in pngs) and len(pngs) == len(files)
    return -1 if grey == sum(map(_is_image, files)) else 3, "uint16" if is_deep else "uint8"


def _is_grey_jpeg(data: bytes) -> bool:
    try:
        frame = checked_header(data).jpeg
    except TFDataError:
        return False
    return frame is not None and frame.components == 1


def _field(name: str, pairs: list[tuple[Any, EntryInfo]]) -> Field:
    first, info = pairs[0]
    if info.field is not None and not info.field.steps:
        return declared(info.field)
    if isinstance(first, np.ndarray):
        shapes = {np.shape(value) for value, _ in pairs}
        axes = [set(lengths) for lengths in zip(*shapes)]
        shape = [
            None if len(axis) > 1 or n == info.ragged_axis else axis.pop() for n, axis in enumerate(axes)
        ]
        if shape.count(None) > 1 or len(set(map(len, shapes))) > 1:
            reason = (
                'these arrays differ on several axes; encode them, or declare Field(BYTES, encoding="npy")'
            )
            raise UsageError(reason, field=name)
        return Field(FeatureType.BYTES, tuple(shape), first.dtype, "raw")
    values = [value for value, _ in pairs]
    is_list = all(isinstance(value, list | tuple) for value in values)
    items = [item for value in values for item in value] if is_list else values
    numbers = inferred_field(items)
    if numbers is not None:
        kind = numbers.type.value.removesuffix("_list")
    elif len(kinds := set(map(type, items))) == 1 and kinds <= {str, bytes}:
        kind = "text" if str in kinds else "bytes"
    elif not items or kinds & {bytes} or kinds <= {str, int, float}:
        raise UsageError("the first records do not tell this entry's type; declare it", field=name)
    else:
        return Field(FeatureType.BYTES, encoding="json")
    return Field(FeatureType(kind + "_list" * is_list))


def _storable(field: Field) -> Field:
    """TFDS can parse a list of numbers only if its first axis is the one that varies."""
    if field.type.kind != "bytes_list" and field.ragged_axis:
        dtype = field.dtype or (np.int64 if field.type.kind == "int64_list" else np.float32)
        return Field(FeatureType.BYTES, field.shape, dtype, "raw")
    return replace(field, default=REQUIRED)
