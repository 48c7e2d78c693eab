"""Declared types of features."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from tfdata.core.errors import UsageError, check_choice, listed
from tfdata.core.identity import tagged

Kind: TypeAlias = Literal["bytes_list", "float_list", "int64_list"]
Encoding: TypeAlias = Literal["raw", "npy", "json", "tensor"]


@tagged("FeatureType")
class FeatureType(enum.Enum):
    """How an entry is stored in an Example. `TEXT` is a BytesList that holds UTF-8."""

    INT64 = "int64"
    FLOAT32 = "float32"
    BYTES = "bytes"
    TEXT = "text"
    INT64_LIST = "int64_list"
    FLOAT32_LIST = "float32_list"
    BYTES_LIST = "bytes_list"
    TEXT_LIST = "text_list"

    @cached_property
    def is_list(self) -> bool:
        """Whether the entry holds any number of values, and not just one."""
        return self.value.endswith("_list")

    @cached_property
    def is_text(self) -> bool:
        """Whether the entry is `str`, stored as UTF-8."""
        return self.value.startswith("text")

    @cached_property
    def kind(self) -> Kind:
        """The member of the Feature message that holds this type."""
        if self.value.startswith("int64"):
            return "int64_list"
        return "float_list" if self.value.startswith("float32") else "bytes_list"


@tagged("_Required")
class _Required(enum.Enum):
    REQUIRED = "required"

    def __repr__(self) -> str:
        return "<required>"


REQUIRED = _Required.REQUIRED


@tagged("Field")
@dataclass(frozen=True)
class Field:
    """A feature type with details.

    - `shape`: the shape of an array entry. One axis may be `None` or -1, for any length.
    - `dtype`: the array's dtype in the sample.
    - `encoding`: how bytes hold a value: "raw" (little-endian, with `dtype`), "npy", "json", or "tensor",
      which `tf.io.serialize_tensor` writes. For a number type those bytes are the sample's entry; for `BYTES`
      they are the stored feature.
    - `default`: what reading gives when the feature is absent.
    - `steps`: it is a feature list of a SequenceExample, and the rest describes one step.

    >>> types = {"points": Field(FeatureType.FLOAT32_LIST, shape=(None, 2))}
    >>> examples = Pipeline.from_samples([{"points": np.zeros((5, 2), np.float32)}]).to_examples(types)
    >>> examples.to_samples(types)[0]["points"].shape
    (5, 2)
    """

    type: FeatureType
    shape: tuple[int | None, ...] | None = None
    dtype: Any = None
    encoding: Encoding | None = None
    default: Any = REQUIRED
    steps: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "type", _feature_type(self.type))
        check_choice("encoding", self.encoding, (None, *get_args(Encoding)))
        if self.shape is not None:
            object.__setattr__(self, "shape", _checked_shape(self.shape))
        if self.dtype is not None:
            object.__setattr__(self, "dtype", _checked_dtype(self.dtype))
        if self.encoding == "raw" and self.dtype is None:
            raise UsageError('encoding="raw" needs a dtype')
        if self.type.kind != "bytes_list":
            self._check_numbers_fit()
        elif self.dtype is not None and self.encoding is None and not self.type.is_text:
            object.__setattr__(self, "encoding", "raw")

    def _check_numbers_fit(self) -> None:
        if self.dtype is None or self.encoding is not None:
            return
        if self.type.kind == "int64_list" and self.dtype.kind in "biu":
            return
        if self.type.kind == "float_list" and np.can_cast(self.dtype, np.float32):
            return
        raise UsageError(
            f"{self.type.name} cannot hold {self.dtype} exactly; "
            'declare Field(FeatureType.BYTES, encoding="npy") instead'
        )

    @property
    def has_default(self) -> bool:
        """Whether a record may lack the feature."""
        return self.default is not REQUIRED

    @property
    def is_scalar(self) -> bool:
        """Whether the entry is one plain value, not a list or an array."""
        return not self.type.is_list and not self.shape and not self.steps

    @property
    def ragged_axis(self) -> int | None:
        """The axis whose length may differ between records."""
        if self.steps:
            return 0
        if self.shape is not None:
            return self.shape.index(None) if None in self.shape else None
        return 0 if self.type.is_list or (self.encoding == "raw" and self.type.kind == "bytes_list") else None

    @property
    def fixed_size(self) -> int:
        """The product of the known axes."""
        return math.prod(length for length in self.shape or () if length is not None)

    @cached_property
    def is_wide(self) -> bool:
        """Whether the sample holds float64, which is rounded only when it is stored as a feature."""
        return self.type.kind == "float_list" and self.encoding is None and str(self.dtype) == "float64"

    @cached_property
    def step(self) -> "Field":
        """The type of one step of a feature list."""
        return replace(self, steps=False, default=REQUIRED)


@tagged("Found")
@dataclass(frozen=True)
class Found(Field):
    """A type that no user has declared: it comes from a table's schema, a manifest or the values."""

    arrow: str | None = None
    """The Arrow column that the entry was made of, if the rest does not tell its type."""
    keeps_name: bool = False
    """Whether a null is stored as a feature with no kind, as TFX does, and not left out."""

    def _check_numbers_fit(self) -> None:
        if not self.is_wide:
            super()._check_numbers_fit()


TypeSpec: TypeAlias = FeatureType | Field | str
"""A `FeatureType`, its name such as "int64" or "text_list", or a `Field`."""
Types: TypeAlias = Mapping[str, TypeSpec]
"""The type of each entry, by its name."""

# "int", "float" and "byte" are the tfrecord package's names.
_TYPE_NAMES = {member.value: member for member in FeatureType} | {
    "int": FeatureType.INT64_LIST,
    "float": FeatureType.FLOAT32_LIST,
    "byte": FeatureType.BYTES,
}


def as_fields(types: Types | None) -> dict[str, Field]:
    if types is not None and not isinstance(types, Mapping):
        raise UsageError(
            f"types must map names to types, such as {{'cls': FeatureType.INT64}}, not {types!r}"
        )
    return {
        name: spec if isinstance(spec, Field) else Field(_feature_type(spec))
        for name, spec in (types or {}).items()
    }


def _feature_type(spec: object) -> FeatureType:
    if isinstance(spec, FeatureType):
        return spec
    if isinstance(spec, str) and spec.lower() in _TYPE_NAMES:
        return _TYPE_NAMES[spec.lower()]
    raise UsageError(f"{spec!r} is no feature type; use a FeatureType or one of {listed(_TYPE_NAMES)}")


def _checked_shape(shape: Any) -> tuple[int | None, ...]:
    lengths = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    lengths = tuple(None if length == -1 else length for length in lengths)
    known = [length for length in lengths if length is not None]
    if len(known) < len(lengths) - 1 or not all(isinstance(n, int | np.integer) and n >= 0 for n in known):
        raise UsageError(f"shape must be whole numbers with at most one None, not {shape!r}")
    return tuple(None if length is None else int(length) for length in lengths)


def _checked_dtype(name: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(name)
    except TypeError as error:
        raise UsageError(f"{name!r} is no NumPy dtype") from error
    if dtype.hasobject:
        raise UsageError("object arrays cannot be stored: they would need pickle")
    return dtype
