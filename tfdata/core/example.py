"""TensorFlow's Example and SequenceExample records."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import filterfalse
from typing import Any, Self

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from tfdata.core import messages, values, wire
from tfdata.core.errors import MissingEntryError, TFDataError, UsageError, shown
from tfdata.core.fields import Kind
from tfdata.core.origin import Origin
from tfdata.core.sample import KEY
from tfdata.core.schema import OPAQUE, Contents

_NO_ORIGIN = Origin()
_BITS_TAG, _PLANAR_TAG = 258, 284
_KINDS: dict[bytes, Kind] = {
    wire.FIELD_1: "bytes_list",
    wire.FIELD_2: "float_list",
    wire.FIELD_3: "int64_list",
}


class TFExample:
    """Named lists of int64, float32 or bytes.

    `add_*` sets a feature, replacing one of that name. `get_*` raises if it is absent, is of another kind
    or, for the single-value forms, does not hold exactly one value. Iterating gives the sorted names.

    >>> example = TFExample()
    >>> example.add_int64("label", 3)
    >>> TFExample.parse(example.serialize()).get_int64("label")
    3
    """

    __slots__ = ("_contents", "_message", "_pieces", "origin")

    def __init__(self) -> None:
        self._message: Any = None
        # Until someone looks inside, a converted sample stays in the pieces that a writer wants.
        self._pieces: Sequence[bytes] | None = None
        self._contents = OPAQUE
        self.origin = _NO_ORIGIN

    @classmethod
    def parse(cls, data: bytes | bytearray | memoryview) -> Self:
        """The example that these bytes of a serialized message hold."""
        example = cls.__new__(cls)
        try:
            example._message = message = messages.SequenceExample.FromString(data)
        except DecodeError as error:
            raise TFDataError(
                'not an Example; from Python, record_type="raw" reads other messages'
            ) from error
        if message.HasField("feature_lists") and not issubclass(cls, TFSequenceExample):
            raise TFDataError(
                'a SequenceExample, whose feature lists would be lost; read it with record_type="sequence"'
            )
        example._pieces = None
        example.origin = _NO_ORIGIN
        return example

    @classmethod
    def _of_pieces(cls, pieces: Sequence[bytes], origin: Origin, contents: Contents) -> Self:
        example = cls.__new__(cls)
        example._message = None
        example._pieces = pieces
        example._contents = contents
        example.origin = origin
        return example

    def _parsed(self) -> Any:
        if self._message is None:
            self._message = messages.SequenceExample.FromString(b"".join(self._pieces or ()))
            self._pieces = None
        return self._message

    @property
    def features(self) -> Any:
        """The protobuf map from names to Feature messages."""
        return (self._message or self._parsed()).context.feature

    @property
    def key(self) -> str | None:
        """The record's name, if it has a `__key__` feature."""
        names = self.features[KEY].bytes_list.value if KEY in self.features else ()
        return names[0].decode(errors="replace") if names else None

    def serialize(self) -> bytes:
        """The message with its features sorted by name, so that equal examples give equal bytes."""
        return b"".join(self._serialized()[0])

    def _serialized(self) -> tuple[Sequence[bytes], Contents]:
        if self._pieces is not None:
            return self._pieces, self._contents
        names, entries = _map_entries(self.features)
        pieces = [wire.features_opening(sum(map(len, entries))), *entries]
        tags = tuple([body[:1] for body in entries[1::2]])
        if self._message.feature_lists.feature_list:
            lists, entries = _map_entries(self._message.feature_lists.feature_list)
            pieces, names = wire.with_feature_lists(pieces, entries), names + lists
        return pieces, _contents_by_tags(names, tags)

    def copy(self) -> Self:
        """An independent copy, with the same origin."""
        duplicate = type(self)()
        duplicate._parsed().CopyFrom(self._parsed())
        duplicate.origin = self.origin
        return duplicate

    def has_feature(self, name: str) -> bool:
        """Whether it has this feature. `name in example` says the same."""
        return name in self.features

    def get_feature(self, name: str) -> Any:
        """The Feature message. Changing it changes the example."""
        feature = (self._message or self._parsed()).context.feature.get(name)
        if feature is None:
            raise self._located(MissingEntryError.among(name, self))
        return feature

    def set_feature(self, name: str, feature: Any) -> None:
        """Set a Feature message: ours, TensorFlow's or the tfrecord package's."""
        self._set(name, feature.SerializeToString())

    def remove_feature(self, name: str) -> None:
        """Remove a feature. It is an error if there is none of this name."""
        self.get_feature(name)
        del self.features[name]

    def _set(self, name: str, serialized: bytes) -> None:
        self.features[name].ParseFromString(serialized)

    def add_int64(self, name: str, value: int) -> None:
        """Set an Int64List of one value."""
        self.add_int64_list(name, [values.as_int64(value)])

    def add_int64_list(self, name: str, numbers: Iterable[int]) -> None:
        """Set an Int64List. An array is flattened."""
        self._set(name, wire.int64_feature(values.as_int64_array(_sized(numbers)).ravel().tolist()))

    def add_float(self, name: str, value: float) -> None:
        """Set a FloatList of one value, which is rounded to float32."""
        self.add_float_list(name, [value])

    def add_float_list(self, name: str, numbers: Iterable[float]) -> None:
        """Set a FloatList, whose values are rounded to float32. An array is flattened."""
        self._set(name, wire.float_feature(values.as_float32_array(_sized(numbers)).astype("<f4").tobytes()))

    def add_bytes(self, name: str, value: bytes | str) -> None:
        """Set a BytesList of one value. Text is stored as UTF-8."""
        self.add_bytes_list(name, [value])

    def add_bytes_list(self, name: str, strings: Iterable[bytes | str]) -> None:
        """Set a BytesList. Text is stored as UTF-8."""
        strings = _sized(strings)
        for value in strings:
            if not isinstance(value, (str, *values.BYTES_LIKE)):
                raise TFDataError(f"{shown(value)} is neither bytes nor text", field=name)
        self._set(name, wire.bytes_feature(map(values.as_bytes, strings)))

    def add_image(self, name: str, image: Any) -> None:
        """Store a Pillow image or an (H, W) or (H, W, C) array as PNG."""
        from PIL import Image

        if isinstance(image, np.ndarray):
            image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
        encoded = io.BytesIO()
        image.save(encoded, "PNG")
        self.add_bytes(name, encoded.getvalue())

    def get_int64(self, name: str) -> int:
        """The one value of an Int64List."""
        value: int = self._single(name, "int64_list")
        return value

    def get_int64_list(self, name: str) -> list[int]:
        """The values of an Int64List."""
        return self._list(name, "int64_list")

    def get_float(self, name: str) -> float:
        """The one value of a FloatList."""
        value: float = self._single(name, "float_list")
        return value

    def get_float_list(self, name: str) -> list[float]:
        """The values of a FloatList."""
        return self._list(name, "float_list")

    def get_bytes(self, name: str) -> bytes:
        """The one value of a BytesList."""
        value: bytes = self._single(name, "bytes_list")
        return value

    def get_bytes_list(self, name: str) -> list[bytes]:
        """The values of a BytesList."""
        return self._list(name, "bytes_list")

    def get_image(self, name: str) -> NDArray[Any]:
        """The stored image's pixels, as Pillow gives them. For training use `image.Decode`."""
        from PIL import Image

        data = self.get_bytes(name)
        try:
            with Image.open(io.BytesIO(data)) as image:
                tags = getattr(image, "tag_v2", {})
                if tags.get(_PLANAR_TAG) == 2 and len(bits := tags.get(_BITS_TAG, ())) > 1 and max(bits) > 8:
                    raise OSError("Pillow scrambles a deep TIFF that is stored by planes; use image.Decode")
                return np.array(image.convert("RGB") if image.mode in ("P", "CMYK") else image)
        except (OSError, Image.DecompressionBombError) as error:
            raise self._located(TFDataError(f"not a readable image: {error}", field=name)) from error

    def _list(self, name: str, kind: Kind) -> list[Any]:
        feature = self.get_feature(name)
        found: list[Any] = getattr(feature, kind).value[:]
        if not found and (stored := feature.WhichOneof("kind")) != kind:
            if stored is None:
                raise self._located(MissingEntryError("the feature has no kind, so no values", field=name))
            raise self._located(TFDataError(f"expected {kind}, found {stored}", field=name))
        return found

    def _single(self, name: str, kind: Kind) -> Any:
        found = self._list(name, kind)
        if len(found) != 1:
            raise self._located(TFDataError(f"expected one value, found {len(found)}", field=name))
        return found[0]

    def _located(self, error: TFDataError) -> TFDataError:
        return error.at(self.origin if self.origin.path else None, key=self.key)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.features))

    def __len__(self) -> int:
        return len(self.features)

    def __bool__(self) -> bool:
        # An example with no features must not end `while example := reader.read()`.
        return True

    def __contains__(self, name: str) -> bool:
        return name in self.features

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TFExample) and self.serialize() == other.serialize()

    def __repr__(self) -> str:
        features = ", ".join(f"{name!r}: {shown(feature_values(self.features[name]))}" for name in self)
        return f"{type(self).__name__}({{{features}}})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Classes from a private descriptor pool cannot be pickled.
        pieces, contents = self._serialized()
        return type(self)._of_pieces, ([b"".join(pieces)], self.origin, contents)


class TFSequenceExample(TFExample):
    """A SequenceExample: a context, which the methods of `TFExample` work on, and lists of a feature a step.

    >>> example = TFSequenceExample()
    >>> example.add_int64_steps("tokens", [[1, 2], [3]])
    >>> example.get_feature_list("tokens")
    [[1, 2], [3]]
    """

    __slots__ = ()

    @property
    def feature_lists(self) -> Any:
        """The protobuf map from names to FeatureList messages."""
        return self._parsed().feature_lists.feature_list

    def has_feature_list(self, name: str) -> bool:
        """Whether it has this feature list."""
        return name in self.feature_lists

    def get_feature_list(self, name: str) -> list[list[Any]]:
        """The values of each step."""
        if name not in self.feature_lists:
            raise self._located(MissingEntryError.among(name, sorted(self.feature_lists)))
        return [feature_values(step) or [] for step in self.feature_lists[name].feature]

    def add_int64_steps(self, name: str, steps: Iterable[Iterable[int]]) -> None:
        """Set a feature list that has an Int64List for each step."""
        self._add_steps(name, steps, TFExample.add_int64_list)

    def add_float_steps(self, name: str, steps: Iterable[Iterable[float]]) -> None:
        """Set a feature list that has a FloatList for each step."""
        self._add_steps(name, steps, TFExample.add_float_list)

    def add_bytes_steps(self, name: str, steps: Iterable[Iterable[bytes | str]]) -> None:
        """Set a feature list that has a BytesList for each step. Text is stored as UTF-8."""
        self._add_steps(name, steps, TFExample.add_bytes_list)

    def _add_steps(self, name: str, steps: Iterable[Any], add_list: Any) -> None:
        scratch = TFExample()
        serialized = []
        for step in steps:
            add_list(scratch, name, step)
            serialized.append(wire.delimited(wire.FIELD_1, scratch.get_feature(name).SerializeToString()))
        self.feature_lists[name].ParseFromString(b"".join(serialized))


def example_of_pieces(pieces: Sequence[bytes], origin: Origin, contents: Contents, steps: bool) -> TFExample:
    """The Example whose message is `pieces`, joined. With `steps`, it is a SequenceExample."""
    return (TFSequenceExample if steps else TFExample)._of_pieces(pieces, origin, contents)


def pieces_of(example: TFExample) -> tuple[Sequence[bytes], Contents]:
    """What `example_of_pieces` takes. A large value is a piece of its own, and has not been copied."""
    return example._serialized()


@lru_cache(maxsize=1024)
def _contents_by_tags(names: tuple[str, ...], tags: tuple[bytes, ...]) -> Contents:
    return Contents(names, kinds={name: _KINDS[tag] for name, tag in zip(names, tags) if tag in _KINDS})


def names_in(example: TFExample) -> list[str]:
    """Those of its features, and then of any feature lists."""
    return (
        [*example, *sorted(example.feature_lists)] if isinstance(example, TFSequenceExample) else [*example]
    )


def holders_of(example: TFExample, name: str) -> list[Any]:
    """The maps that have this name: that of its features, that of its feature lists, both or neither."""
    lists = example.feature_lists if isinstance(example, TFSequenceExample) else ()
    return [holder for holder in (example.features, lists) if name in holder]


def only(example: TFExample, keeps: Callable[[str], bool]) -> TFExample:
    """A copy with only those of its features and feature lists."""
    selected = example.copy()
    for name in filterfalse(keeps, names_in(example)):
        for holder in holders_of(selected, name):
            del holder[name]
    return selected


def copy_named(source: TFExample, name: str, target: TFExample, new_name: str) -> None:
    """Give `target` the feature or feature list `name` of `source`, in place of what it has as `new_name`."""
    for holder in holders_of(target, new_name):
        del holder[new_name]
    if name in source:
        target.features[new_name].CopyFrom(source.features[name])
    if isinstance(source, TFSequenceExample) and source.has_feature_list(name):
        assert isinstance(target, TFSequenceExample)
        target.feature_lists[new_name].CopyFrom(source.feature_lists[name])


def feature_values(feature: Any) -> list[Any] | None:
    """The values of a Feature message, or `None` if it has no kind."""
    kind = feature.WhichOneof("kind")
    return None if kind is None else getattr(feature, kind).value[:]


def as_example(record: Any) -> TFExample:
    """`record` as ours, if it is an Example or SequenceExample of TensorFlow or the tfrecord package."""
    if isinstance(record, TFExample):
        return record
    name = getattr(getattr(record, "DESCRIPTOR", None), "name", None)
    if name not in ("Example", "SequenceExample"):
        advice = "; convert samples with SamplesToTFExample" if isinstance(record, dict) else ""
        raise TFDataError(f"expected a TFExample, found {type(record).__name__}{advice}")
    return (TFExample if name == "Example" else TFSequenceExample).parse(record.SerializeToString())


def _map_entries(messages_by_name: Any) -> tuple[tuple[str, ...], list[bytes]]:
    names, pieces = tuple(sorted(messages_by_name)), []
    for name in names:
        body = messages_by_name[name].SerializeToString()
        pieces += [wire.entry_opening(name, b"", len(body)), body]
    return names, pieces


def _sized(items: Iterable[Any]) -> Any:
    if isinstance(items, str | bytes):
        raise UsageError(f"expected a list of values, not the one value {shown(items)}")
    return items if isinstance(items, np.ndarray) else list(items)
