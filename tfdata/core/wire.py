"""Example messages written directly in protobuf's wire format.

Protobuf promises no order for map keys, and would copy each large value into a message and out again.
"""

import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache

from tfdata.core.errors import TFDataError

MAX_MESSAGE_BYTES = 2**31 - 1
FIELD_1, FIELD_2, FIELD_3 = b"\x0a", b"\x12", b"\x1a"
_ONE_BYTE = [bytes([value]) for value in range(0x80)]


def varint(value: int) -> bytes:
    if 0 <= value < 0x80:
        return _ONE_BYTE[value]
    value &= 2**64 - 1
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def delimited(tag: bytes, body: bytes) -> bytes:
    return tag + varint(len(body)) + body


def _opening(tag: bytes, head: bytes, rest: int) -> bytes:
    """The start of a field whose body is `head` and then `rest` more bytes."""
    return tag + varint(len(head) + rest) + head


@lru_cache(maxsize=4096)
def entry_opening(name: str, head: bytes, rest: int = 0) -> bytes:
    """The start of a map entry whose value is `head` and then `rest` more bytes."""
    return _opening(FIELD_1, delimited(FIELD_1, name.encode()) + _opening(FIELD_2, head, rest), rest)


@lru_cache(maxsize=4096)
def bytes_entry_opening(name: str, size: int) -> bytes:
    """What stands before the value in the entry of a BytesList with one value."""
    return entry_opening(name, _opening(FIELD_1, _opening(FIELD_1, b"", size), size), size)


@lru_cache(maxsize=4096)
def features_opening(size: int) -> bytes:
    """What stands before `size` bytes of map entries in an Example."""
    opening = _opening(FIELD_1, b"", size)
    check_message_size(len(opening) + size)
    return opening


def with_feature_lists(example: list[bytes], entries: list[bytes]) -> list[bytes]:
    """The pieces of a SequenceExample, from those of its context and the map entries of its lists."""
    pieces = [*example, FIELD_2 + varint(sum(map(len, entries))), *entries]
    check_message_size(sum(map(len, pieces)))
    return pieces


def check_message_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise TFDataError(f"the Example is {size:,} bytes, and protobuf cannot read one over 2 GiB")


def bytes_feature(values: Iterable[bytes]) -> bytes:
    return delimited(FIELD_1, b"".join([delimited(FIELD_1, value) for value in values]))


def float_feature(little_endian: bytes) -> bytes:
    return delimited(FIELD_2, delimited(FIELD_1, little_endian) if little_endian else b"")


def int64_feature(values: Sequence[int]) -> bytes:
    return delimited(FIELD_3, delimited(FIELD_1, b"".join(map(varint, values))) if values else b"")


pack_float = struct.Struct("<f").pack
