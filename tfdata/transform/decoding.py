"""Examples as samples."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tfdata.core import values
from tfdata.core.errors import MissingEntryError, TFDataError, UsageError, as_error
from tfdata.core.example import TFExample, TFSequenceExample, feature_values, names_in
from tfdata.core.fields import FeatureType, Field, Types, as_fields
from tfdata.core.sample import KEY, EntryInfo, Sample, make_sample
from tfdata.transform.encoding import ANY_STEPS, ExampleEncoder, NoKind

_LIST_TYPES = {
    "bytes_list": FeatureType.BYTES_LIST,
    "float_list": FeatureType.FLOAT32_LIST,
    "int64_list": FeatureType.INT64_LIST,
}


class ExampleDecoder:
    """Turns a `TFExample` into a `Sample`: the declared features, or without types all of them as lists."""

    def __init__(self, types: Types | None = None) -> None:
        self.fields = None if types is None else as_fields(types)
        fields = self.fields or {}
        self.defaults = {name: _default(name, field) for name, field in fields.items() if field.has_default}
        self.info = {name: EntryInfo(field, ragged_axis=field.ragged_axis) for name, field in fields.items()}
        self._decoders = [
            (name, None if field.steps else field.type.kind, _is_plain_scalar(field), _decoder(field))
            for name, field in fields.items()
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return ExampleDecoder, (self.fields,)

    def __call__(self, example: TFExample) -> Sample:
        if not isinstance(example, TFExample):
            raise UsageError(f"expected TFExamples to convert, found {type(example).__name__}")
        if self.fields is None:
            return _all_as_lists(example)
        features = example.features
        sample = Sample()
        sample.origin, sample.info = example.origin, self.info
        try:
            for name, kind, is_scalar, decode in self._decoders:
                count = len(found := getattr(features[name], kind).value) if kind and name in features else 0
                if is_scalar and count == 1:
                    sample[name] = found[0]
                else:
                    sample[name] = decode(found) if count else self._without_values(name, example, sample)
        except Exception as error:
            raise as_error(error).at(field=name)  # noqa: B904
        return sample

    def _without_values(self, name: str, example: TFExample, sample: Sample) -> Any:
        """The entry for a feature that is empty, of another kind, a feature list or absent."""
        field = (self.fields or {})[name]
        feature = example.features.get(name)
        has_list = isinstance(example, TFSequenceExample) and example.has_feature_list(name)
        if feature is not None and feature.WhichOneof("kind") and not (field.steps and has_list):
            if field.steps:
                raise TFDataError("declared with steps=True, but stored as a plain feature")
            return _decode_feature(feature, field)
        if has_list:
            steps = example.feature_lists[name].feature  # type: ignore[attr-defined]
            if not field.steps:
                sample.set_info(name, EntryInfo(replace(field, steps=True), ragged_axis=0))
            return _decode_steps(steps, field)
        if name in self.defaults:
            default = self.defaults[name]
            return default.copy() if isinstance(default, list | np.ndarray) else default
        if feature is not None:
            raise MissingEntryError("the feature has no kind, which counts as absent; declare a default")
        raise MissingEntryError.among(name, names_in(example))


def _decoder(field: Field) -> Callable[[Any], Any]:
    """A function from a feature's values to the entry, with shortcuts for the plain types."""
    general = partial(_decode_values, field=field)
    if field.dtype is not None or field.encoding is not None:
        return general
    if field.type.kind == "bytes_list":
        return list if field.type is FeatureType.BYTES_LIST else general
    dtype, shape, size = np.dtype(_stored_dtype(field)), field.shape, field.fixed_size
    if field.is_scalar:
        return general
    if shape is None or shape == (None,):
        return lambda found: np.fromiter(found, dtype, len(found))
    if len(shape) == 1:
        return lambda found: np.fromiter(found, dtype, size) if len(found) == size else general(found)
    return general


def _is_plain_scalar(field: Field) -> bool:
    return field.is_scalar and field.dtype is None and field.encoding is None and not field.type.is_text


def _stored_dtype(field: Field) -> type:
    return np.int64 if field.type.kind == "int64_list" else np.float32


def _decode_feature(feature: Any, field: Field) -> Any:
    kind = feature.WhichOneof("kind") or field.type.kind
    found = getattr(feature, kind).value
    if kind == field.type.kind:
        return _decode_values(found, field)
    if kind == "bytes_list" and len(found) == 1:
        return _decode_values(values.as_numbers(found[0], field).ravel().tolist(), field)
    raise TFDataError(f"declared as {field.type.name}, but stored as {kind}")


def _decode_values(found: Any, field: Field) -> Any:
    holds_one = field.is_scalar or (field.type.kind == "bytes_list" and not field.type.is_list)
    if holds_one and len(found) != 1:
        raise TFDataError(
            f"{field.type.name} is one value, but there are {len(found)}; "
            f"for a list declare {field.type.name}_LIST"
        )
    if field.type.kind == "bytes_list":
        items = [decode_bytes(item, field) for item in found]
        return items[0] if holds_one else items
    dtype = None if field.encoding else field.dtype
    if holds_one and dtype is None:
        return found[0]
    array = values.cast_exactly(np.fromiter(found, _stored_dtype(field), len(found)), dtype)
    return array[0] if holds_one else values.shaped(array, field)


def decode_bytes(data: bytes, field: Field) -> Any:
    """The entry that one stored value of a `BYTES` or `TEXT` field holds."""
    if field.type.is_text:
        return values.as_text(data)
    if field.encoding is None:
        return data
    value = values.decode(data, field)
    return (
        value if field.encoding == "json" else values.shaped(values.cast_exactly(value, field.dtype), field)
    )


def _decode_steps(steps: Any, field: Field) -> Any:
    """Numbers make one array, unless the steps may differ in length."""
    decoded = [_decode_feature(step, field.step) for step in steps]
    if field.type.kind == "bytes_list" or (field.steps and field.step.ragged_axis is not None):
        return decoded
    if len({np.shape(step) for step in decoded}) > 1:
        return decoded
    array = np.array(decoded, field.dtype or _stored_dtype(field))
    return array.reshape(len(decoded), *field.shape) if field.steps and field.shape else array


def _default(name: str, field: Field) -> Any:
    default = field.default
    try:
        if default is None or field.encoding == "json":
            return default
        if field.steps:
            stored = ExampleEncoder({name: field})(Sample({name: default}))
            return _decode_steps(stored.feature_lists[name].feature, field)  # type: ignore[attr-defined]
        if field.type.kind != "bytes_list":
            if field.shape and None not in field.shape and np.ndim(default) == 0:
                default = [default] * field.fixed_size
            return _decode_values(values.as_numbers(default, field).ravel().tolist(), field)
        if field.encoding is not None:
            return np.asarray(default, field.dtype)
        items = default if field.type.is_list and isinstance(default, list | tuple) else [default]
        return _decode_values([values.as_bytes(item) for item in items], field)
    except TFDataError as error:
        raise UsageError(f"the default does not suit the type: {error.reason}", field=name) from error


def _all_as_lists(example: TFExample) -> Sample:
    sample = make_sample((), example.origin, {})
    kinds = []
    features = example.features
    for name in sorted(features):
        feature = features[name]
        kind = feature.WhichOneof("kind")
        sample[name] = getattr(feature, kind).value[:] if kind else NoKind()
        kinds.append((name, kind, False))
    for name, steps in (
        sorted(example.feature_lists.items()) if isinstance(example, TFSequenceExample) else ()
    ):
        if name in sample:
            raise TFDataError("both a context feature and a feature list have this name", field=name)
        sample[name] = [
            NoKind() if (found := feature_values(step)) is None else found for step in steps.feature
        ]
        step_kinds = {step.WhichOneof("kind") for step in steps.feature} - {None}
        kinds.append((name, None if len(step_kinds) > 1 else next(iter(step_kinds), "any"), True))
    sample.info = _list_info(tuple(kinds))
    return sample


@lru_cache(maxsize=256)
def _list_info(kinds: tuple[tuple[str, str | None, bool], ...]) -> dict[str, EntryInfo]:
    return {
        name: EntryInfo(ANY_STEPS if kind == "any" else Field(_LIST_TYPES[kind], steps=steps), ragged_axis=0)
        for name, kind, steps in kinds
        if kind
    }


def as_sample(record: Any) -> Sample:
    """For an output that takes samples. An Example that nothing has given types has lists."""
    if isinstance(record, bytes):
        raise UsageError('records read with record_type="raw" have no columns')
    return record if isinstance(record, Sample) else _all_as_lists(record)


def is_empty(record: Any) -> bool:
    """Whether a record has nothing but, at most, its `__key__`."""
    if isinstance(record, TFSequenceExample) and record.feature_lists:
        return False
    return len(record) == (not isinstance(record, bytes) and KEY in record)
