"""Many ordinary headers parsed at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BLOCK = 512
_MAGIC = int.from_bytes(b"\0ustar\0\0", "little")
_MAGIC_MASK = 0x0000_FFFF_FFFF_FF00
_HOPS, _HOP_BYTES, _SMALL_IN_A_ROW = 1024, 4 << 10, 16


class MemberTable(NamedTuple):
    """Regular files that follow each other."""

    names: list[bytes]
    """A name may still have a NUL in it, and what its field held after that."""
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]


_NO_MEMBERS = MemberTable([], np.empty(0, np.int64), np.empty(0, np.int64))


def member_table(buffer: bytes, base: int) -> MemberTable:
    """The members from the start of `buffer`, at `base` in the archive, up to the first that is unusual."""
    blocks = np.frombuffer(buffer, np.uint8, len(buffer) // BLOCK * BLOCK).reshape(-1, BLOCK)
    # Data can look like a header too, so these count only while each leads to the next.
    rows = np.flatnonzero(blocks.view("<u8")[:, 32] & _MAGIC_MASK == _MAGIC)
    return _leading_plain_files(blocks[rows], base + rows * BLOCK, base)


def hopped_table(read_at: Callable[[int, int], bytes], start: int) -> MemberTable:
    """As `member_table`, for large members, whose data is stepped over. It ends where small ones set in."""
    headers: list[bytes] = []
    positions, buffer, base, position = [], b"", start, start
    while len(headers) < _HOPS and position - start >= (len(headers) - _SMALL_IN_A_ROW) * _HOP_BYTES:
        if position - base >= len(buffer):
            buffer, base = read_at(position, _HOP_BYTES), position
        header = buffer[position - base : position - base + BLOCK]
        digits = header[124:135]
        if len(header) < BLOCK or header[156] != ord("0") or digits.strip(b"01234567"):
            break
        headers.append(header)
        positions.append(position)
        position += BLOCK - int(digits, 8) // -BLOCK * BLOCK
    if not headers:
        return _NO_MEMBERS
    blocks = np.frombuffer(b"".join(headers), np.uint8).reshape(-1, BLOCK)
    return _leading_plain_files(blocks, np.array(positions), start)


def _leading_plain_files(headers: NDArray[np.uint8], positions: NDArray[np.int64], start: int) -> MemberTable:
    sizes, sizes_are_octal = _octal(headers[:, 124:136])
    checksums, checksums_are_octal = _octal(headers[:, 148:155])
    sums = (
        headers.sum(axis=1, dtype=np.uint32) - headers[:, 148:156].sum(axis=1, dtype=np.uint32) + 8 * ord(" ")
    )
    follows = positions == np.append(start, positions + BLOCK + sizes + -sizes % BLOCK)[:-1]
    is_plain_file = (headers[:, 156] == ord("0")) & (headers[:, 345] == 0)
    usual = follows & is_plain_file & sizes_are_octal & checksums_are_octal & (sums == checksums)
    count = int(np.argmin(np.append(usual & _ends_a_number(headers[:, 155]), False)))
    names = np.ascontiguousarray(headers[:count, :100]).view("S100").ravel().tolist()
    return MemberTable(names, positions[:count] + BLOCK, sizes[:count])


def _octal(fields: NDArray[np.uint8]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The value of each row, and whether it is all digits up to its last byte."""
    digits = np.ascontiguousarray(fields[:, :-1].T) - np.uint8(ord("0"))
    values = 8 ** np.arange(len(digits))[::-1] @ digits
    return values, (digits.max(axis=0, initial=0) < 8) & _ends_a_number(fields[:, -1])


def _ends_a_number(column: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return np.asarray((column == 0) | (column == ord(" ")))
