"""Many ordinary headers parsed at once, for archives of small members."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BLOCK = 512
_MAGIC = int.from_bytes(b"\0ustar\0\0", "little")
_MAGIC_MASK = 0x0000_FFFF_FFFF_FF00


class MemberTable(NamedTuple):
    """Regular files that follow each other."""

    names: list[bytes]
    """A name may still have a NUL in it, and what its field held after that."""
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]


def member_table(buffer: bytes, base: int) -> MemberTable:
    """The members from the start of `buffer`, at `base` in the archive, up to the first that is unusual."""
    blocks = np.frombuffer(buffer, np.uint8, len(buffer) // BLOCK * BLOCK).reshape(-1, BLOCK)
    # Data can look like a header too, so these count only while each leads to the next.
    rows = np.flatnonzero(blocks.view("<u8")[:, 32] & _MAGIC_MASK == _MAGIC)
    headers = blocks[rows]
    sizes, sizes_are_octal = _octal(headers[:, 124:136])
    checksums, checksums_are_octal = _octal(headers[:, 148:155])
    sums = (
        headers.sum(axis=1, dtype=np.uint32) - headers[:, 148:156].sum(axis=1, dtype=np.uint32) + 8 * ord(" ")
    )
    follows = rows == np.append(0, rows + 1 + -(-sizes // BLOCK))[:-1]
    is_plain_file = (headers[:, 156] == ord("0")) & (headers[:, 345] == 0)
    usual = follows & is_plain_file & sizes_are_octal & checksums_are_octal & (sums == checksums)
    count = int(np.argmin(np.append(usual & _ends_a_number(headers[:, 155]), False)))
    names = np.ascontiguousarray(headers[:count, :100]).view("S100").ravel().tolist()
    return MemberTable(names, base + (rows[:count] + 1) * BLOCK, sizes[:count])


def _octal(fields: NDArray[np.uint8]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The value of each row, and whether it is all digits up to its last byte."""
    digits = np.ascontiguousarray(fields[:, :-1].T) - np.uint8(ord("0"))
    values = 8 ** np.arange(len(digits))[::-1] @ digits
    return values, (digits.max(axis=0, initial=0) < 8) & _ends_a_number(fields[:, -1])


def _ends_a_number(column: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return np.asarray((column == 0) | (column == ord(" ")))
