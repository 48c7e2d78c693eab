"""Class lists and label maps, written beside the shards."""

import posixpath
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from tfdata.core.errors import StorageError, TFDataWarning, UsageError
from tfdata.storage.files import listing, write_file
from tfdata.storage.inputs import input_file
from tfdata.storage.locations import as_location, display_name
from tfdata.storage.paths import PathLike

_ITEM = re.compile(rb'id: (-?\d+)\n  name: "(.*)"')
_NEIGHBOURS_COMPARED = 16
_PLAIN_BYTES = frozenset(range(0x20, 0x7F)) - set(b'"\\')


def beside(output: PathLike, kind: str, extension: str) -> str:
    """`out/train` has `out/<kind>-train.<extension>`, which the pattern `out/train*` does not match."""
    folder, name = posixpath.split(as_location(output))
    return posixpath.join(folder, "_" * f"{kind}-{name}".startswith(name) + f"{kind}-{name}.{extension}")


def class_list(names: Iterable[str]) -> bytes:
    lines = [name.encode(errors="surrogateescape") for name in names]
    for line in lines:
        if line.splitlines() != [line] or line != line.strip():
            problem = "has a line break, or a space at one end, so a class list cannot hold it"
            raise UsageError(f"the class {line.decode(errors='replace')!r} {problem}; rename it")
    return b"".join(line + b"\n" for line in lines)


def label_map(classes: Mapping[int, str]) -> bytes:
    """In protobuf's text format. All but plain ASCII is escaped, so that no name can end its string."""

    def quoted(name: str) -> str:
        data = name.encode(errors="backslashreplace")
        return "".join(chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in data)

    items = (
        f'item {{\n  id: {label}\n  name: "{quoted(name)}"\n}}\n' for label, name in sorted(classes.items())
    )
    return "".join(items).encode()


class Companion:
    """A file that is written after its shards. What would stop that is found out before them."""

    def __init__(self, output: Any, kind: str, extension: str, data: bytes, overwrite: bool) -> None:
        self._data = data
        self._kind = kind
        self.location = None if hasattr(output, "write") else beside(output, kind, extension)
        if self.location is None:
            return
        folder, name = posixpath.split(self.location)
        names = listing(folder or ".")
        if name in names and not data:
            _warn(self.location, "this is not from this conversion, which has no classes")
        elif name in names and not overwrite and input_file(self.location).read_bytes() != data:
            reason = "this lists other classes; pass overwrite=True (--overwrite) to replace it"
            raise StorageError(reason, file=display_name(self.location))
        pattern = re.compile(rf"_?{kind}-.*\.{extension}")
        others = [
            other for other in sorted(names) if other != name and names[other] and pattern.fullmatch(other)
        ]
        for other in others[:_NEIGHBOURS_COMPARED] if data else ():
            if self._disagrees_with(posixpath.join(folder, other)):
                break

    def _labels(self, data: bytes) -> dict[bytes, int]:
        if self._kind == "classes":
            return {name: position for position, name in enumerate(data.splitlines())}
        return {name: int(label) for label, name in _ITEM.findall(data)}

    def _disagrees_with(self, other: str) -> bool:
        """A validation set that lacks a class numbers the rest otherwise than its training set."""
        theirs = self._labels(input_file(other).read_bytes())
        for name, label in self._labels(self._data).items():
            if theirs.get(name, label) != label:
                advice = "; for splits of one dataset, pass that file as classes= (--classes)"
                text = name.decode(errors="replace")
                doubt = f"this has {text!r} as {theirs[name]}, and the new output as {label}"
                _warn(other, doubt + advice * (self._kind == "classes"))
                return True
        return False

    def write(self) -> None:
        if self.location is not None and self._data:
            write_file(self.location, self._data)


def _warn(location: str, doubt: str) -> None:
    warnings.warn(f"{display_name(location)}: {doubt}", TFDataWarning, stacklevel=3)


def class_list_of(output: Any, names: Iterable[str], overwrite: bool) -> Companion:
    return Companion(output, "classes", "txt", class_list(names), overwrite)


def label_map_of(output: Any, classes: Mapping[int, str], overwrite: bool) -> Companion:
    companion = Companion(output, "label_map", "pbtxt", label_map(classes), overwrite)
    if companion.location is not None and classes.get(0, "background") != "background":
        doubt = f"{classes[0]!r} has the id 0, which the Object Detection API keeps for the background"
        _warn(companion.location, doubt)
    return companion
