"""A TFDS `features.json`, in any of its forms, as a flat list. No class that it names is imported."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tfdata.core.errors import UsageError
from tfdata.core.identity import tagged

Shape = tuple[int | None, ...]

_PACKAGE = "tensorflow_datasets."
_KINDS_BY_CLASS = {
    "Audio": "audio",
    "BBoxFeature": "boundingBox",
    "ClassLabel": "classLabel",
    "Dataset": "sequence",
    "FeaturesDict": "featuresDict",
    "Image": "image",
    "LabeledImage": "image",
    "Scalar": "tensor",
    "Sequence": "sequence",
    "Tensor": "tensor",
    "Text": "text",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
    "Video": "video",
}
_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|bfloat16|complex(64|128)|string")
_DTYPE_ALIASES = {"object": "string", "str": "string", "bool_": "bool"}


@tagged("TfdsLeaf")
@dataclass(frozen=True)
class Leaf:
    """A feature that holds no others."""

    name: str
    dtype: str
    """NumPy's name, or "bfloat16", "string" or "text"."""
    shape: Shape = ()
    encoding: str = "none"
    """Or "bytes" or "zlib", or "png" for a float32 image, whose pixels' bytes are stored as RGBA."""
    lengths: Shape = ()
    """Of the sequences around it, from the outermost."""
    optional: bool = False
    is_audio: bool = False


def leaves(feature: Mapping[str, Any], name: str = "") -> Iterator[Leaf]:
    class_name, kind, content, is_proto = _opened(feature)
    if kind == "featuresDict":
        for inner, each in (content.get("features", {}) if is_proto else content).items():
            yield from leaves(each, posixpath.join(name, inner))
        return
    options = {_camel_case(key): value for key, value in content.items()}
    if kind == "sequence":
        for leaf in leaves(options["feature"], name):
            yield replace(leaf, lengths=(_length(options.get("length")), *leaf.lengths))
    elif kind == "translation":
        if options.get("variableLanguagesPerExample") or class_name.endswith("VariableLanguages"):
            for inner in ("language", "translation"):
                yield Leaf(posixpath.join(name, inner), "text", lengths=(None,))
        else:
            yield from (Leaf(posixpath.join(name, inner), "text") for inner in options["languages"])
    elif kind in ("image", "video"):
        frame = (
            Leaf(name, "float32", encoding="png")
            if options.get("dtype") == "float32"
            else Leaf(name, "string")
        )
        yield replace(frame, lengths=(None,) * (kind == "video"))
    elif kind == "audio" and options.get("lazyDecode"):
        yield Leaf(name, "string")
    elif kind in ("tensor", "audio"):
        yield _tensor(name, options, kind == "audio")
    elif kind == "text":
        yield Leaf(name, "int64", (None,)) if options.get("useEncoder") else Leaf(name, "text")
    elif kind == "classLabel":
        yield Leaf(name, "int64")
    elif kind == "boundingBox":
        yield Leaf(name, "float32", (4,))
    else:
        raise unsupported(name, f"of the class {class_name!r}")


def _opened(feature: Mapping[str, Any]) -> tuple[str, str | None, Mapping[str, Any], bool]:
    """Its class's name, its kind, its content, and whether that was a protobuf message."""
    if "type" in feature:  # The form that TFDS wrote up to version 4.4.
        class_name, content, is_proto = feature["type"], feature["content"], bool(feature.get("proto_cls"))
    else:
        members = {_camel_case(key): value for key, value in feature.items()}
        class_name = members.get("pythonClassName", "")
        if kind := next((kind for kind in _KINDS_BY_CLASS.values() if kind in members), None):
            return class_name, kind, members[kind], True
        content, is_proto = members.get("jsonFeature", {}).get("json", {}), False
    kind = _KINDS_BY_CLASS.get(class_name.rpartition(".")[2]) if class_name.startswith(_PACKAGE) else None
    if kind is None:
        return class_name, None, {}, False
    return class_name, kind, json.loads(content) if isinstance(content, str) else content, is_proto


def _camel_case(key: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), key)


def _length(length: Any) -> int | None:
    return None if length is None or int(length) < 0 else int(length)


def _tensor(name: str, options: Mapping[str, Any], is_audio: bool) -> Leaf:
    shape = options.get("shape", ())
    lengths = tuple(map(_length, shape.get("dimensions", ()) if isinstance(shape, Mapping) else shape))
    dtype = _DTYPE_ALIASES.get(options["dtype"], options["dtype"])
    encoding = (options.get("encoding") or "none").lower()
    if not _DTYPE.fullmatch(dtype) or (encoding == "none" and dtype.startswith("complex")):
        raise unsupported(name, f"of the dtype {dtype!r}")
    if encoding not in ("none", "bytes", "zlib") or (encoding != "none" and dtype == "string"):
        raise unsupported(name, f"in the encoding {encoding!r}")
    return Leaf(name, dtype, lengths, encoding, optional=bool(options.get("optional")), is_audio=is_audio)


def unsupported(name: str, what: str) -> UsageError:
    return UsageError(
        f"this feature is {what}, which is not supported; pass types= to say what to read", field=name or None
    )
