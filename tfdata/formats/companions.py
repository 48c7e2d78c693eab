"""Class lists and label maps, written beside the shards."""

import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

from tfdata.core.errors import StorageError, UsageError
from tfdata.formats.output.files import listing, write_file
from tfdata.formats.paths import PathLike
from tfdata.formats.storage import as_location, display_name, input_file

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
        self.location = None if hasattr(output, "write") or not data else beside(output, kind, extension)
        if self.location is None or overwrite:
            return
        folder, name = posixpath.split(self.location)
        if name in listing(folder or ".") and input_file(self.location).read_bytes() != data:
            reason = "this lists other classes; pass overwrite=True (--overwrite) to replace it"
            raise StorageError(reason, file=display_name(self.location))

    def write(self) -> None:
        if self.location is not None:
            write_file(self.location, self._data)


def class_list_of(output: Any, names: Iterable[str], overwrite: bool) -> Companion:
    return Companion(output, "classes", "txt", class_list(names), overwrite)


def label_map_of(output: Any, classes: Mapping[int, str], overwrite: bool) -> Companion:
    return Companion(output, "label_map", "pbtxt", label_map(classes), overwrite)
