"""A record of any kind as named lists of values, for the commands that show records."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfdata.core.example import TFExample, TFSequenceExample, feature_values
from tfdata.core.values import readable_text

_CONTENTS = {
    b"\xff\xd8\xff": "JPEG",
    b"\x89PNG": "PNG",
    b"GIF8": "GIF",
    b"II*\0": "TIFF",
    b"MM\0*": "TIFF",
    b"fLaC": "FLAC",
    b"OggS": "Ogg",
    b"ID3": "MP3",
    b"\x93NUMPY": "npy",
}
_RIFF_CONTENTS = {b"WEBP": "WebP", b"WAVE": "WAV"}
_MAX_TEXT_BYTES = 1 << 16


class Entry(NamedTuple):
    name: str
    type: str
    values: list[Any]
    """For a feature list, a list for each step."""
    is_list: bool = True


def entries_of(record: TFExample | Mapping[str, Any]) -> Iterator[Entry]:
    if isinstance(record, Mapping):
        yield from (_plain_entry(name, value) for name, value in record.items() if value is not None)
        return
    for name in record:
        feature = record.get_feature(name)
        yield Entry(name, _type_of(feature), feature_values(feature) or [])
    if isinstance(record, TFSequenceExample):
        for name, steps in sorted(record.feature_lists.items()):
            kinds = sorted({_type_of(step) for step in steps.feature} - {"no kind"})
            yield Entry(name, f"{'/'.join(kinds) or 'no'} steps", record.get_feature_list(name))


def _type_of(feature: Any) -> str:
    return {"int64_list": "int64", "float_list": "float32", "bytes_list": "bytes"}.get(
        feature.WhichOneof("kind"), "no kind"
    )


def _plain_entry(name: str, value: Any) -> Entry:
    if isinstance(value, np.ndarray):
        return Entry(name, str(value.dtype), value.ravel().tolist())
    values = list(value) if isinstance(value, list | tuple) else [value]
    names = {bytes: "bytes", str: "text", int: "int64", float: "float32"}
    kind = names.get(type(values[0]), type(values[0]).__name__) if values else "empty"
    return Entry(name, kind, values, isinstance(value, list | tuple))


def content_of(data: bytes) -> str:
    """What some bytes seem to hold: a media format, "text" or "binary"."""
    if data[:4] == b"RIFF" and data[8:12] in _RIFF_CONTENTS:
        return _RIFF_CONTENTS[data[8:12]]
    if len(data) <= _MAX_TEXT_BYTES and readable_text(data) is not None:
        return "text"
    return next((name for magic, name in _CONTENTS.items() if data.startswith(magic)), "binary")
