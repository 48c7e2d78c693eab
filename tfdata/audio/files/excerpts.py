"""A mark in a WAV or FLAC that says where it was cut from its recording. Decoders pass over it."""

import math
import struct

_MARK = b"tfdata: cut at "
_PAYLOAD = struct.Struct(f"<{len(_MARK) + 1}sd")
_FLAC_HEADER_BYTES, _LAST_BLOCK, _APPLICATION = 42, 0x80, 2


def marked(data: bytes, offset: float) -> bytes:
    payload = _PAYLOAD.pack(_MARK, offset)
    if data.startswith(b"fLaC"):
        block = bytes([_APPLICATION | data[4] & _LAST_BLOCK, 0, 0, len(payload)]) + payload
        first = bytes([data[4] & ~_LAST_BLOCK]) + data[5:_FLAC_HEADER_BYTES]
        return b"fLaC" + first + block + data[_FLAC_HEADER_BYTES:]
    # TensorFlow refuses a WAV that has a chunk of a kind that it does not know.
    body = data[8:] + bytes(len(data) % 2) + b"JUNK" + struct.pack("<I", len(payload)) + payload
    return b"RIFF" + struct.pack("<I", len(body)) + body


def is_cut_at(data: bytes, offset: float) -> bool:
    """`offset` may have been rounded to float32 since."""
    start = _FLAC_HEADER_BYTES + 4 if data.startswith(b"fLaC") else max(len(data) - _PAYLOAD.size, 0)
    payload = data[start : start + _PAYLOAD.size]
    is_marked = len(payload) == _PAYLOAD.size and payload.startswith(_MARK)
    return is_marked and math.isclose(_PAYLOAD.unpack(payload)[1], offset, rel_tol=1e-6)
