"""TFRecord framing: u64 length, its masked CRC32C, the payload, and the payload's masked CRC32C."""

import struct
from functools import lru_cache

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from tfdata.core.columns import Ordinals

HEADER_BYTES = 12
FOOTER_BYTES = 4
OVERHEAD = HEADER_BYTES + FOOTER_BYTES
MASK_DELTA = 0xA282EAD8

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
stored_checksum = _CHECKSUM.unpack_from


def masked(crc: int) -> bytes:
    return _CHECKSUM.pack(((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF)


def masked_all(crcs: NDArray[np.uint32]) -> list[bytes]:
    checksums: list[bytes] = (
        ((crcs >> 15 | crcs << 17) + np.uint32(MASK_DELTA)).astype("<u4").view("V4").tolist()
    )
    return checksums


@lru_cache(maxsize=1 << 14)
def header(length: int) -> bytes:
    packed = _LENGTH.pack(length)
    return packed + masked(crc32c(packed))


@lru_cache(maxsize=1 << 14)
def framed_size(head: bytes) -> int:
    """The size of the record whose header is `head`, or 0 if that is no valid header."""
    if len(head) != HEADER_BYTES or masked(crc32c(head[:8])) != head[8:]:
        return 0
    return int.from_bytes(head[:8], "little") + OVERHEAD


def find_records(buffer: bytes | memoryview) -> Ordinals:
    """The bounds of the whole records at the start of `buffer`. Stops at a damaged header."""
    bounds = [0]
    position, end = 0, len(buffer)
    while (size := framed_size(bytes(buffer[position : position + HEADER_BYTES]))) and position + size <= end:
        position += size
        bounds.append(position)
    return np.array(bounds, np.int64)
