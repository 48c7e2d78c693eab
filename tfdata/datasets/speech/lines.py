"""The lines of a large text file, by their number or by a key, in 16 to 24 bytes each."""

from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple
from zlib import crc32

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError
from tfdata.formats.manifest.table import decoded, text_rows
from tfdata.formats.seekable import seekable
from tfdata.storage.handles import Handle
from tfdata.storage.inputs import InputFile


class Line(NamedTuple):
    number: int
    text: str


class Lines:
    """Blank ones are left out. With `key_of`, they can be looked up."""

    def __init__(self, file: InputFile, key_of: Callable[[str], str] | None = None) -> None:
        self.file = seekable(file, local=True)
        self.file.pin()
        self._key_of = key_of
        self._offsets, self._sizes, self._numbers, hashes = array("q"), array("i"), array("I"), array("I")
        for row in text_rows(self.file):
            if row.data.strip():
                self._offsets.append(row.offset)
                self._sizes.append(len(row.data))
                self._numbers.append(row.line)
                if key_of is not None:
                    hashes.append(self._hash(row.data))
        self._order = np.argsort(hashes, kind="stable").astype(np.uint32)
        self.hashes = np.asarray(hashes)[self._order]

    def _hash(self, data: bytes) -> int:
        assert self._key_of is not None
        with suppress(TFDataError):  # Looking the key up will find that it is missing.
            return crc32(self._key_of(data.decode(errors="replace")).encode(errors="replace"))
        return 0

    def __len__(self) -> int:
        return len(self._offsets)

    def sizes(self) -> Ordinals:
        return np.asarray(self._sizes).astype(np.int64)

    def at(self, handle: Handle, ordinal: int) -> Line:
        try:
            data = handle.read_at(self._offsets[ordinal], self._sizes[ordinal])
            return Line(self._numbers[ordinal], decoded(data).strip())
        except TFDataError as error:
            raise error.at(file=self.file.name, row=self._numbers[ordinal])  # noqa: B904

    def find(self, handle: Handle, key: str) -> Line | None:
        """It is an error if several lines have the key."""
        assert self._key_of is not None
        wanted = np.uint32(crc32(key.encode(errors="replace")))
        near = self._order[self.hashes.searchsorted(wanted) : self.hashes.searchsorted(wanted, "right")]
        found: list[Line] = []
        for ordinal in near:
            if self._key_of((line := self.at(handle, int(ordinal))).text) == key:
                found.append(line)
            if len(found) > 1:
                reason = f"{key!r} is on line {found[0].number} and again on line {line.number}"
                raise TFDataError(reason, file=self.file.name)
        return found[0] if found else None

    def __iter__(self) -> Iterator[str]:
        texts = (row.data.decode(errors="replace").strip() for row in text_rows(self.file))
        return filter(None, texts)
