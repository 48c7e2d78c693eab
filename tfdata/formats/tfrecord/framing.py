"""TFRecord framing: u64 length, its masked CRC32C, the payload, and the payload's masked CRC32C."""

import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, overload

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from tfdata.formats.source import Ordinals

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


class Spans(Sequence[memoryview]):
    """Framed records that lie next to each other in one buffer. Slicing makes no object per record."""

    __slots__ = ("bounds", "buffer")

    def __init__(self, buffer: Any, bounds: Ordinals) -> None:
        self.buffer = buffer
        self.bounds = bounds

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def sizes(self) -> Ordinals:
        return self.bounds[1:] - self.bounds[:-1]

    @overload
    def __getitem__(self, slots: int) -> memoryview: ...
    @overload
    def __getitem__(self, slots: slice) -> "Spans": ...
    def __getitem__(self, slots: int | slice) -> "memoryview | Spans":
        if isinstance(slots, slice):
            start, stop, _ = slots.indices(len(self))
            return Spans(self.buffer, self.bounds[start : max(start, stop) + 1])
        return memoryview(self.buffer)[self.bounds[slots] : self.bounds[slots + 1]]

    def __iter__(self) -> Iterator[memoryview]:
        bounds = self.bounds.tolist()
        return map(memoryview(self.buffer).__getitem__, map(slice, bounds, bounds[1:]))
