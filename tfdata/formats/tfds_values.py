"""The values of TFDS's features. A `Field` reads most, and the others are put together afterwards."""

import io
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core import values
from tfdata.core.errors import TFDataError
from tfdata.core.faults import is_machine_fault
from tfdata.core.fields import FeatureType, Field
from tfdata.core.identity import Setting, settings_of, tagged
from tfdata.core.sample import EntryInfo, Sample, make_sample
from tfdata.core.sizes import MAX_RECORD_BYTES
from tfdata.formats.tfds_schema import Leaf, Shape, unsupported

_WHOLE_NUMBERS = Field(FeatureType.INT64_LIST)


@tagged("Field")
class _EmptyIfAbsent(Field):
    """A list, which TFDS reads as empty where a record lacks it. States count it as one with no default."""

    def settings(self) -> dict[str, Setting]:
        return settings_of(Field(self.type, self.shape, self.dtype, self.encoding))


def stored_fields(leaf: Leaf) -> dict[str, Field]:
    """The features of an Example that hold this one."""
    if (field := plain_field(leaf)) is not None:
        return {leaf.name: field}
    if _has_stored_shape(leaf):
        parts = {f"{leaf.name}/value": _flat_field(leaf), f"{leaf.name}/shape": _WHOLE_NUMBERS}
    else:
        parts = {leaf.name: _flat_field(leaf)}
    if len(leaf.lengths) > 1:
        rows = {f"{next(iter(parts))}/{name}": _WHOLE_NUMBERS for name in _row_length_names(leaf)}
        return {f"{name}/ragged_flat_values": field for name, field in parts.items()} | rows
    return {name: replace(field, default=None) if leaf.optional else field for name, field in parts.items()}


def plain_field(leaf: Leaf) -> Field | None:
    """The type that gives the value as it is stored, if there is one."""
    if leaf.encoding == "none" and _shape(leaf).count(None) > 1:
        raise unsupported(leaf.name, "of several unknown lengths, with no encoding")
    if len(leaf.lengths) > 1 or _has_stored_shape(leaf) or leaf.encoding in ("zlib", "png"):
        return None
    options: dict[str, Any] = {"default": None} if leaf.optional else {}
    if leaf.encoding == "bytes":
        kind = FeatureType.BYTES_LIST if leaf.lengths else FeatureType.BYTES
        return None if leaf.dtype == "bfloat16" else Field(kind, leaf.shape, leaf.dtype, "raw", **options)
    axes = len(leaf.lengths) + len(leaf.shape)
    if leaf.dtype == "uint64" or (leaf.dtype in ("string", "text") and axes > 1):
        return None
    kind = FeatureType(_flat_field(leaf).type.value.removesuffix("" if axes else "_list"))
    if kind.kind != "bytes_list" and not (leaf.is_audio and axes == 1):
        options |= {"shape": _shape(leaf) if leaf.shape else None, "dtype": _narrow_dtype(leaf)}
    if None in _shape(leaf) and not leaf.optional:
        return _EmptyIfAbsent(kind, default=(), **options)
    return Field(kind, **options)


def _has_stored_shape(leaf: Leaf) -> bool:
    return leaf.shape.count(None) > 1


def _row_length_names(leaf: Leaf) -> list[str]:
    return [f"ragged_row_lengths_{level}" for level in range(len(leaf.lengths) - 1)]


def _shape(leaf: Leaf) -> Shape:
    """Of all the numbers or strings of an unencoded feature, with one axis for its sequences."""
    if not leaf.lengths:
        return leaf.shape
    return (leaf.lengths[0] if None in leaf.shape and len(leaf.lengths) == 1 else None, *leaf.shape)


def _flat_field(leaf: Leaf) -> Field:
    if leaf.encoding != "none" or leaf.dtype == "string":
        return Field(FeatureType.BYTES_LIST)
    if leaf.dtype == "text":
        return Field(FeatureType.TEXT_LIST)
    # TFDS stores every float as float32, whatever it calls it.
    return Field(FeatureType.FLOAT32_LIST) if "float" in leaf.dtype else _WHOLE_NUMBERS


def _narrow_dtype(leaf: Leaf) -> str | None:
    return None if "float" in leaf.dtype or leaf.dtype == "int64" or leaf.is_audio else leaf.dtype


@tagged("TfdsValues")
@dataclass(frozen=True)
class TfdsValues:
    """As a transformation, puts each of `leaves` in place of its `stored_fields`."""

    leaves: tuple[Leaf, ...]

    def settings(self) -> dict[str, Setting]:
        return {"leaves": Setting(self.leaves)}

    @cached_property
    def _stored_names(self) -> list[list[str]]:
        return [list(stored_fields(leaf)) for leaf in self.leaves]

    @cached_property
    def _info(self) -> dict[str, EntryInfo]:
        return {leaf.name: _info(leaf) for leaf in self.leaves}

    def transform_sample(self, sample: Sample) -> Sample:
        result = make_sample(sample, sample.origin, {**sample.info, **self._info})
        for leaf, names in zip(self.leaves, self._stored_names):
            stored = [sample[name] for name in names]
            for name in names:
                if name != leaf.name:
                    del result[name]
            try:
                result[leaf.name] = None if stored[0] is None else _value(leaf, *stored)
            except TFDataError as error:
                raise error.at(field=leaf.name)  # noqa: B904
        return result


def _info(leaf: Leaf) -> EntryInfo:
    if leaf.encoding == "png" and not leaf.lengths:
        return EntryInfo(layout="HWC")
    if leaf.encoding != "none":
        if leaf.lengths:
            return EntryInfo(
                Field(FeatureType.BYTES_LIST, encoding="npy") if len(leaf.lengths) == 1 else None
            )
        return EntryInfo(ragged_axis=leaf.shape.index(None) if leaf.shape.count(None) == 1 else None)
    if leaf.dtype == "uint64" and len(leaf.lengths) < 2:
        # An Int64List cannot hold the upper half.
        field = Field(FeatureType.BYTES, _shape(leaf), "uint64", "raw")
        return EntryInfo(field, ragged_axis=field.ragged_axis)
    # A list of lists is what a feature list holds.
    step = _flat_field(leaf)
    if step.type.kind == "bytes_list":
        is_two_deep = len(leaf.lengths) + len(leaf.shape) == 2
    else:
        is_two_deep = len(leaf.lengths) == 2 and leaf.dtype != "uint64"
        step = Field(step.type, _shape(leaf) if leaf.shape else None, _narrow_dtype(leaf))
    return EntryInfo(replace(step, steps=True), ragged_axis=0) if is_two_deep else EntryInfo()


def _value(leaf: Leaf, items: Any, *others: NDArray[np.int64]) -> Any:
    if leaf.encoding == "none":
        items = _unencoded(leaf, items)
    else:
        shapes: Sequence[Any] = [leaf.shape] * len(items)
        if _has_stored_shape(leaf):
            shape_field = Field(FeatureType.INT64_LIST, (len(items), len(leaf.shape)))
            shapes, others = values.shaped(others[0], shape_field).tolist(), others[1:]
        items = _decoded(leaf, items, shapes)
        if not leaf.lengths:
            if len(items) != 1:
                raise TFDataError(f"expected one value, found {len(items)}")
            return items[0]
    for lengths in reversed(others):
        bounds = list(accumulate(lengths.tolist(), initial=0))
        if bounds[-1] != len(items) or (lengths < 0).any():
            raise TFDataError(f"the lengths of the rows do not add up to the {len(items)} values")
        items = [items[start:stop] for start, stop in pairwise(bounds)]
    return items


def _unencoded(leaf: Leaf, items: Any) -> Any:
    field = Field(FeatureType.BYTES, _shape(leaf))
    if isinstance(items, list):
        return values.shaped(np.array(items, object), field).tolist()
    if leaf.dtype == "uint64":
        return values.shaped(items.view(np.uint64), field)[()]
    dtype = _narrow_dtype(leaf)
    return values.shaped(values.cast_exactly(items, np.dtype(dtype) if dtype else None), field)


def _decoded(leaf: Leaf, items: list[bytes], shapes: Sequence[Any]) -> list[NDArray[Any]]:
    arrays, room = [], MAX_RECORD_BYTES
    for data, shape in zip(items, shapes):
        arrays.append(_float_image(data) if leaf.encoding == "png" else _array(leaf, data, shape, room))
        if (room := room - arrays[-1].nbytes) < 0:
            raise TFDataError("this feature expands to over 2 GiB")
    return arrays


def _array(leaf: Leaf, data: bytes, shape: Any, room: int) -> NDArray[Any]:
    dtype = np.dtype("uint16" if leaf.dtype == "bfloat16" else leaf.dtype)
    if any(length is not None and length < 0 for length in shape):
        raise TFDataError(f"the stored shape {shape} has a negative length")
    field = Field(FeatureType.BYTES, tuple(shape), dtype, "raw")
    if leaf.encoding == "zlib":
        data = _expanded(data, room if None in shape else min(math.prod(shape) * dtype.itemsize, room))
    array = values.shaped(values.decode(data, field), field)
    # NumPy has no bfloat16, which is the upper half of a float32.
    return np.asarray(array.astype(np.uint32) << 16).view(np.float32) if leaf.dtype == "bfloat16" else array


def _expanded(data: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj()
    try:
        expanded = stream.decompress(data, limit + 1)
    except zlib.error as error:
        raise TFDataError(f"the compressed tensor is damaged: {error}") from error
    if len(expanded) > limit:
        raise TFDataError(f"the compressed tensor expands to over the {limit:,} bytes that it may have")
    if not stream.eof:
        raise TFDataError("the compressed tensor is cut short")
    return expanded


def _float_image(data: bytes) -> NDArray[np.float32]:
    from PIL import PngImagePlugin

    try:
        with PngImagePlugin.PngImageFile(io.BytesIO(data)) as image:
            if image.mode != "RGBA" or 4 * image.width * image.height > MAX_RECORD_BYTES:
                raise ValueError(f"it is {image.mode} of {image.height:,} × {image.width:,} pixels")
            return np.array(image).view("<f4")
    except (OSError, SyntaxError, ValueError) as error:
        if is_machine_fault(error):
            raise
        raise TFDataError(f"not a float32 image as TFDS stores it, in a PNG of RGBA: {error}") from error
