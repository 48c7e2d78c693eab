"""Tar headers: V7, USTAR, GNU and PAX. `tarfile` does the same in about 40 µs a member."""

import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple
from zlib import adler32

from tfdata.core.errors import LossWarning, TFDataError, TFDataWarning
from tfdata.formats.signatures import what_it_looks_like
from tfdata.formats.tar.tables import BLOCK as BLOCK
from tfdata.formats.tar.tables import MemberTable, hopped_table, member_table
from tfdata.storage.handles import DescriptorHandle, Handle

MAX_EXTENDED_HEADER_BYTES = 1 << 20
MAX_MEMBER_BYTES = 1 << 50

FILE, HARD_LINK, SYMBOLIC_LINK, DIRECTORY, SPARSE = b"0125S"
AFTER_END_MARK = -1
"""The kind of a stand-in member that says that the archive goes on past an end mark."""
_FILE_KINDS = b"0\x007"
_KINDS_WITHOUT_DATA = b"123456"
_LONG_NAME, _LONG_LINK = b"LK"
_EXTENDED_KINDS = b"xXgLK"

_ZERO_BLOCK = bytes(BLOCK)
_ZEROS = re.compile(rb"\0*")
_USUAL_RECORD = 20 * BLOCK
_OTHER_RECORDS = [
    BLOCK * n for n in (40, 60, 80, 100, 126, 200, 400, 1000, 2000, *(32 << p for p in range(9)))
]
"""Archives are filled up to whole records. These are the other sizes that people choose, up to 4 MiB."""
_DENSE_READ, _SPARSE_READ = 1 << 20, 4 << 10
_LARGE_MEMBER = 32 << 10
_TABLE_BYTES = 64 << 10


class Member(NamedTuple):
    name: bytes
    offset: int
    """Of its data."""
    size: int
    kind: int
    target: bytes
    """What a link points to."""


class TarDamage(TFDataError):
    """The archive cannot be read past this point. `inside` is the member that it cuts short, if any."""

    inside: bytes | None = None


def is_header(block: bytes) -> bool:
    if len(block) < BLOCK:
        return False
    try:
        stored = _number(block[148:156])
    except ValueError:
        return False
    rest = block[:148] + block[156:BLOCK]
    unsigned = sum(rest) + 8 * ord(" ")
    return stored in (unsigned, unsigned - 256 * sum(byte > 127 for byte in rest))


def members(handle: Handle, name: str, warn: bool = True) -> Iterator[Member]:
    """Every member in order. Raises `TarDamage` where the archive stops making sense."""
    return _walk(handle, name, warn, tables=False)


def members_and_tables(handle: Handle, name: str) -> Iterator[Member | MemberTable]:
    """As `members`, but with stretches of ordinary files as tables, which is several times faster."""
    return _walk(handle, name, warn=True, tables=True)


def members_of(table: MemberTable) -> Iterator[Member]:
    for name, offset, size in zip(table.names, table.offsets.tolist(), table.sizes.tolist()):
        yield Member(name.partition(b"\0")[0], offset, size, FILE, b"")


def _walk(handle: Handle, name: str, warn: bool, tables: bool) -> Iterator[Any]:
    new = tuple.__new__
    checksums: dict[bytes, int] = {}
    buffer, base, offset = b"", 0, 0
    extended: dict[bytes, bytes] = {}
    last: Member | None = None
    closed, can_hop = False, isinstance(handle, DescriptorHandle)
    archive_start = zeros_start = 0
    read_size = _DENSE_READ
    while True:
        at = offset - base
        block = buffer[at : at + BLOCK]
        if len(block) < BLOCK:
            buffer, base = handle.read_at(offset, read_size), offset
            block = buffer[:BLOCK]
            # Large members are stepped over; small ones are quicker to read along with their headers.
            read_size = min(read_size * 4, _DENSE_READ)
            if len(block) < BLOCK:
                _check_the_end(handle, offset, block, last, bool(extended))
                if warn and not closed:
                    message = f"{name}: the archive has no end mark; if it was cut short, members are missing"
                    warnings.warn(message, TFDataWarning, stacklevel=2)
                elif warn:
                    _check_padding(name, archive_start, zeros_start, offset + len(block))
                return
            if tables and not extended and not closed and (len(buffer) >= _TABLE_BYTES or can_hop):
                is_dense = len(buffer) >= _TABLE_BYTES
                table = member_table(buffer, base) if is_dense else hopped_table(handle.read_at, offset)
                # Where headers are unusual, trying would only cost a second read of each.
                can_hop = can_hop and (is_dense or bool(table.names))
                if table.names:
                    yield table
                    last = next(
                        members_of(MemberTable(table.names[-1:], table.offsets[-1:], table.sizes[-1:]))
                    )
                    offset = last.offset + last.size + -last.size % BLOCK
                    read_size = _SPARSE_READ if table.sizes.mean() > _SPARSE_READ else _DENSE_READ
                    continue
        # The low half of Adler-32 is a byte sum, computed in C.
        field = block[148:156]
        if adler32(block) & 0xFFFF != checksums.get(field):
            if block == _ZERO_BLOCK:
                # Archives joined with `cat` go on after their end marks.
                zeros_start, closed = zeros_start if closed else offset, True
                offset += _zeros_at(buffer, offset - base) // BLOCK * BLOCK
                continue
            checksums[field] = _verified_sum(block, offset, closed)
        if closed:
            if warn:
                _check_padding(name, archive_start, zeros_start, offset)
            archive_start = offset
            yield Member(b"", offset, 0, AFTER_END_MARK, b"")
        closed = False
        kind = block[156]
        try:
            size = _number(block[124:136]) if block[124] > 127 else int(block[124:136].rstrip(b"\0 "), 8)
        except ValueError:
            size = _careful_size(block, offset)
        offset += BLOCK
        if kind in _EXTENDED_KINDS:
            _read_extension(extended, kind, handle, offset, size)
            offset += -size % BLOCK + size
            continue
        path, target = block[:100].partition(b"\0")[0], b""
        if block[345] and block[257:263] == b"ustar\0":
            path = block[345:500].partition(b"\0")[0] + b"/" + path
        if kind != FILE or extended or not 0 <= size < MAX_MEMBER_BYTES:
            path, size, kind, target = _unusual_member(block, path, size, extended, offset)
            extended = {}
        last = new(Member, (path, offset, size, kind, target))
        yield last
        offset += -size % BLOCK + size
        if size > _LARGE_MEMBER:
            read_size = _SPARSE_READ


def _zeros_at(buffer: bytes, start: int) -> int:
    found = _ZEROS.match(buffer, start)
    return found.end() - start if found else 0


def _check_padding(name: str, archive_start: int, start: int, stop: int) -> None:
    """Warn of more zeros than an end mark and the filling of the last record explain."""
    filling, length = stop - start - 2 * BLOCK, stop - archive_start
    if filling >= _USUAL_RECORD and not any(filling < size and length % size == 0 for size in _OTHER_RECORDS):
        reason = (
            f"{stop - start:,} bytes from offset {start:,} on are zeros, far more than an end mark; if a "
            "download or a copy stopped there, members are missing and the one before may be damaged"
        )
        warnings.warn(LossWarning(reason, name), stacklevel=3)


def _number(field: bytes) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    digits = field.partition(b"\0")[0].strip()
    if digits.strip(b"01234567"):
        raise ValueError(field)
    return int(digits or b"0", 8)


def _careful_size(block: bytes, offset: int) -> int:
    try:
        return _number(block[124:136])
    except ValueError:
        raise TarDamage("a member's size is not a number", offset=offset) from None


def _verified_sum(block: bytes, offset: int, closed: bool) -> int:
    """The sum that any valid header with this one's checksum field has."""
    total = adler32(block) & 0xFFFF
    digits = block[148:154]
    usual = not digits.strip(b"01234567") and block[154:156] == b"\0 "
    if (usual and total == 1 + int(digits, 8) - 7 * ord(" ") + sum(digits)) or is_header(block):
        return total
    if offset == 0:
        raise TarDamage(f"not a tar archive{what_it_looks_like(block)}", offset=0)
    if closed:
        raise TarDamage("data follows the end mark of the archive, and went unread", offset=offset)
    raise TarDamage(
        "a header is damaged; the rest went unread, and the sample before may lack members", offset=offset
    )


def _read_extension(extended: dict[bytes, bytes], kind: int, handle: Handle, offset: int, size: int) -> None:
    if not 0 <= size <= MAX_EXTENDED_HEADER_BYTES:
        raise TarDamage(
            f"an extended header claims {size:,} bytes; the limit is 1 MiB", offset=offset - BLOCK
        )
    data = handle.read_at(offset, size)
    if len(data) < size:
        raise TarDamage(handle.damage or "the archive is cut short inside a header", offset=offset - BLOCK)
    if kind in (_LONG_NAME, _LONG_LINK):
        extended[b"path" if kind == _LONG_NAME else b"linkpath"] = data.partition(b"\0")[0]
        return
    position = 0
    while kind != ord("g") and position < size and data[position]:
        space = data.find(b" ", position, position + 10)
        digits = data[position:space] if space > 0 else b""
        end = position + int(digits) if digits.isdigit() else 0
        if not space < end <= size or data[end - 1] != ord("\n"):
            raise TarDamage("a PAX header is damaged", offset=offset - BLOCK)
        keyword, _, value = data[space + 1 : end - 1].partition(b"=")
        extended[keyword] = value
        position = end


def _unusual_member(
    block: bytes, path: bytes, size: int, extended: dict[bytes, bytes], offset: int
) -> tuple[bytes, int, int, bytes]:
    kind = block[156]
    path = extended.get(b"path", path)
    declared = extended.get(b"size")
    if not 0 <= size < MAX_MEMBER_BYTES or (
        declared is not None and not re.fullmatch(rb"\d{1,15}", declared)
    ):
        raise TarDamage("a member's size is not a number under 1 PiB", offset=offset - BLOCK)
    if kind in _FILE_KINDS:
        kind = DIRECTORY if path.endswith(b"/") else FILE
    if b"GNU.sparse.name" in extended or b"GNU.sparse.size" in extended:
        kind, path = SPARSE, extended.get(b"GNU.sparse.name", path)
    size = 0 if block[156] in _KINDS_WITHOUT_DATA else int(declared or size)
    is_link = kind in (HARD_LINK, SYMBOLIC_LINK)
    return path, size, kind, extended.get(b"linkpath", block[157:257].partition(b"\0")[0]) if is_link else b""


def _check_the_end(handle: Handle, offset: int, rest: bytes, last: Member | None, in_header: bool) -> None:
    if last is not None and last.offset + last.size > (handle.length or 0):
        cut = f"the archive is cut short inside {last.name.decode(errors='replace')!r}"
        damage = TarDamage(f"{cut} ({handle.damage})" if handle.damage else cut, offset=last.offset)
        damage.inside = last.name
        raise damage
    if handle.damage:
        raise TarDamage(f"{handle.damage}; members before this point may be wrong too", offset=offset)
    if offset == 0:
        raise TarDamage(f"not a tar archive{what_it_looks_like(rest) if rest else ': it is empty'}", offset=0)
    if rest.strip(b"\0") or in_header:
        raise TarDamage("the archive is cut short inside a header", offset=offset)
