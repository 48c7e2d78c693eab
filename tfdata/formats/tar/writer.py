"""Writing tars that read back as the same samples."""

import tarfile
from collections.abc import Iterator, Mapping
from typing import Any

from tfdata.core import values
from tfdata.core.errors import TFDataError, as_error, check_choice
from tfdata.core.example import TFExample
from tfdata.core.origin import Origin
from tfdata.core.sample import KEY
from tfdata.core.schema import untyped_contents
from tfdata.formats.encoded import Encoded
from tfdata.formats.tar.grouping import Split, is_litter
from tfdata.formats.tar.tables import BLOCK
from tfdata.transform.decoding import ExampleDecoder

_all_features = ExampleDecoder()


class TarFormat:
    name = "tar"
    is_light = True
    header = b""
    trailer = bytes(2 * BLOCK)
    has_checksums = False

    def __init__(self, split: Split = "first") -> None:
        check_choice("split", split, ("first", "last"))
        self._split = split

    def options(self) -> dict[str, Any]:
        return {"_split": self._split}

    def encode(self, record: Any) -> Encoded:
        entries = _example_entries(record) if isinstance(record, TFExample) else record
        if not isinstance(entries, Mapping):
            raise TFDataError(f"a tar holds samples or Examples, not {type(record).__name__}")
        key = self._checked_key(entries[KEY] if KEY in entries else _position_key(record.origin))
        names = [name for name, value in entries.items() if not values.is_null(value)]
        pieces: list[bytes] = []
        extensions = set()
        for field, value in (pair for name in names if name != KEY for pair in _members(name, entries[name])):
            try:
                extension = self._extension(field)
                if extension.lower() in extensions:
                    raise TFDataError(f"another field would also be read back as {extension.lower()!r}")
                data = values.as_bytes(value)
            except Exception as error:
                raise as_error(error).at(field=field)  # noqa: B904
            extensions.add(extension.lower())
            member = tarfile.TarInfo(f"{key}.{extension}")
            member.size = len(data)
            pieces += member.tobuf(tarfile.PAX_FORMAT, "utf-8"), data, bytes(-len(data) % BLOCK)
        if not pieces:
            raise TFDataError("a sample without entries cannot be stored in a tar; use filter_empty()")
        return pieces, untyped_contents(tuple(names)), key, None

    def _checked_key(self, value: Any) -> str:
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        key = bytes(value).decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
        parts = key.split("/")
        if "\0" in key or is_litter(key) or any(part in ("", ".", "..") for part in parts):
            raise TFDataError("a key must be a plain relative path, and not a hidden one", key=key)
        if self._split == "first" and "." in parts[-1]:
            raise TFDataError('the dot in this key would read back as a field; use split="last"', key=key)
        return key

    def _extension(self, field: str) -> str:
        # Feature names such as "image/encoded" are common, and a slash would start a folder.
        extension = field.replace("/", "." if self._split == "first" else "_")
        if not extension or "\0" in extension or (self._split == "last" and "." in extension):
            raise TFDataError("this name would not read back from a tar")
        return extension


def _position_key(origin: Origin) -> str:
    return f"{origin.file:05d}-{origin.record:09d}" + (f"-{origin.child}" if origin.child else "")


def _example_entries(example: TFExample) -> dict[str, Any]:
    """A single value as itself, and several as a list."""
    lists = _all_features(example)
    return {name: found[0] if len(found) == 1 and name in example else found for name, found in lists.items()}


def _members(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Several byte strings become numbered members."""
    if not isinstance(value, list) or not _holds_bytes(value):
        yield name, value
        return
    for position, item in enumerate(value):
        yield from _members(name if len(value) == 1 else f"{name}/{position}", item)


def _holds_bytes(value: Any) -> bool:
    return any(map(_holds_bytes, value)) if isinstance(value, list) else isinstance(value, bytes)
