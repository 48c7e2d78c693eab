"""A zip as a tree. `zipfile` would keep 500 bytes a member, and read under one lock."""

import bz2
import posixpath
import stat
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from isal import isal_zlib

from tfdata.core.errors import TFDataError
from tfdata.formats.signatures import what_it_looks_like
from tfdata.formats.trees.tree import ArchiveMember, Listing, Tree, check_file_size, member_name
from tfdata.storage.handles import Handle
from tfdata.storage.inputs import InputFile

_END, _END_64, _LOCATOR_64 = b"PK\x05\x06", b"PK\x06\x06", b"PK\x06\x07"
_ENTRY_MARK, _MEMBER_MARK = b"PK\x01\x02", b"PK\x03\x04"
_ENTRY = struct.Struct("<4s4xHH4xIIIHHH4xII")
_MEMBER = struct.Struct("<4s22xHH")
_LONGEST_END = 22 + 0xFFFF + 76
_DIRECTORY_READ = 4 << 20
_LONGEST_ENTRY = _ENTRY.size + 3 * 0xFFFF
_LONGEST_LINK = 4096
_ELSEWHERE = 0xFFFFFFFF
_ENCRYPTED = 1
_ZIP64_FIELD, _UNICODE_PATH_FIELD = 0x0001, 0x7075
_STORED, _DEFLATE, _BZIP2 = 0, 8, 12


def is_zip(head: bytes) -> bool:
    return head.startswith((_MEMBER_MARK, _END, _END_64))


@dataclass
class ZipMember(ArchiveMember):
    stored: int
    method: int
    checksum: int

    def load(self) -> bytes:
        check_file_size(max(self.length, self.stored), self.file_name)
        with self.archive.open() as handle:
            # One request, if the name and the extra fields are of a usual length.
            start = handle.read_at(self.offset, _MEMBER.size + 512 + self.stored)
            if len(start) < _MEMBER.size or not start.startswith(_MEMBER_MARK):
                raise TFDataError(f"the header of {self.file_name!r} is damaged")
            skip = _MEMBER.size + sum(_MEMBER.unpack_from(start)[1:])
            data: bytes | memoryview = memoryview(start)[skip : skip + self.stored]
            if len(data) < self.stored:
                data = handle.read_at(self.offset + skip, self.stored)
        if self.method != _STORED:
            expander: Any = isal_zlib.decompressobj(-15) if self.method == _DEFLATE else bz2.BZ2Decompressor()
            try:
                data = expander.decompress(data, self.length + 1)
            except (isal_zlib.error, OSError) as error:  # type: ignore[misc]
                raise TFDataError(f"{self.file_name!r} is damaged ({error})") from error
        if len(data) != self.length or isal_zlib.crc32(data) != self.checksum:
            raise TFDataError(f"{self.file_name!r} is damaged: its size or checksum is wrong")
        return bytes(data)


def list_zip(file: InputFile) -> Tree:
    listing = Listing(width=5)
    try:
        with file.open() as handle:
            for name, flags, mode, numbers in _entries(handle):
                member = ZipMember(file, name, *numbers)
                if name.endswith("/") or not name:
                    listing.add_folder(name)
                elif flags & _ENCRYPTED:
                    listing.add_unreadable(name, "is encrypted; unpack the archive first")
                elif member.method not in (_STORED, _DEFLATE, _BZIP2):
                    problem = f"is compressed by method {member.method}, not deflate or bzip2"
                    listing.add_unreadable(name, f"{problem}; unpack the archive first")
                elif stat.S_ISLNK(mode) and member.length <= _LONGEST_LINK:
                    listing.add_link(name, posixpath.join(posixpath.dirname(name), _text(member.load())))
                else:
                    listing.add(name, *numbers)
    except (struct.error, OverflowError) as error:
        raise TFDataError("the zip's directory is damaged", file=file.name) from error
    except TFDataError as error:
        raise error.at(file=file.name)  # noqa: B904
    return listing.tree(file.name, file, partial(ZipMember, file))


def _directory(handle: Handle) -> tuple[int, int, int]:
    """Where the list of members starts and stops, and how many it has."""
    start = max((handle.length or 0) - _LONGEST_END, 0)
    tail = handle.read_at(start, _LONGEST_END)
    end = tail.rfind(_END)
    if end < 0:
        head = handle.read_at(0, 512)
        cut = "the zip is cut short: it has no directory"
        raise TFDataError(cut if is_zip(head) else f"not a zip archive{what_it_looks_like(head)}")
    disk, count, size, offset = struct.unpack_from("<4xH4xHII", tail, end)
    if end >= 20 and tail.startswith(_LOCATOR_64, end - 20):
        (place,) = struct.unpack_from("<Q", tail, end - 12)
        record = handle.read_at(place, 56)
        disk, count, size, offset = struct.unpack(
            "<16xI12xQQQ", record if record.startswith(_END_64) else b""
        )
    if disk:
        raise TFDataError("this is one piece of a split zip; join the pieces first")
    if not start + end - _LONGEST_END <= offset + size <= start + end:
        raise struct.error("the directory is not before its end mark")
    return offset, offset + size, count


def _entries(handle: Handle) -> Iterator[tuple[str, int, int, tuple[int, int, int, int, int]]]:
    position, stop, count = _directory(handle)
    while position < stop:
        buffer, at = handle.read_at(position, min(_DIRECTORY_READ + _LONGEST_ENTRY, stop - position)), 0
        while at < min(_DIRECTORY_READ, stop - position):
            mark, flags, method, checksum, stored, size, *lengths, attributes, offset = _ENTRY.unpack_from(
                buffer, at
            )
            if mark != _ENTRY_MARK:
                raise struct.error("an entry has no mark")
            name_end = at + _ENTRY.size + lengths[0]
            extra = buffer[name_end : name_end + lengths[1]]
            if _ELSEWHERE in (size, stored, offset):
                size, stored, offset = _widened([size, stored, offset], extra)
            name = member_name(_text(buffer[at + _ENTRY.size : name_end], extra).replace("\\", "/"))
            yield name, flags, attributes >> 16, (size, offset, stored, method, checksum)
            at, count = at + _ENTRY.size + sum(lengths), count - 1
        position += at
    # Some tools let the count wrap around instead of widening it.
    if position != stop or count % 0x10000:
        raise struct.error("the entries do not add up")


def _widened(numbers: list[int], extra: bytes) -> list[int]:
    """`numbers`, with those that need 64 bits taken from the extra fields."""
    wide = iter(struct.unpack_from(f"<{numbers.count(_ELSEWHERE)}Q", _extra_field(extra, _ZIP64_FIELD)))
    return [next(wide) if number == _ELSEWHERE else number for number in numbers]


def _extra_field(extra: bytes, wanted: int) -> bytes:
    at = 0
    while at + 4 <= len(extra):
        kind, size = struct.unpack_from("<HH", extra, at)
        if kind == wanted:
            return extra[at + 4 : at + 4 + size]
        at += 4 + size
    return b""


def _text(name: bytes, extra: bytes = b"") -> str:
    """The format's encoding is code page 437, but many tools write UTF-8 without the flag that says so."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        # Tools that write another code page often add the name in UTF-8, after a version and a checksum.
        unicode = _extra_field(extra, _UNICODE_PATH_FIELD)
        if len(unicode) > 5 and unicode[:5] == struct.pack("<BI", 1, isal_zlib.crc32(name)):
            return unicode[5:].decode(errors="surrogateescape")
        return name.decode("cp437")
