"""Writing TFRecord files."""

from itertools import repeat
from typing import Any

import numpy as np
from crc32c import crc32c

from tfdata.core.example import TFExample, as_example, pieces_of
from tfdata.core.values import BYTES_LIKE
from tfdata.formats.encoded import Encoded
from tfdata.formats.tfrecord.framing import header, masked, masked_all

LARGE_RECORD = 16 << 10


class TFRecordFormat:
    name = "tfrecord"
    header = trailer = b""
    is_light = True
    has_checksums = True

    def options(self) -> dict[str, Any]:
        return {}

    def encode(self, record: Any) -> Encoded:
        if type(record) is not TFExample and isinstance(record, BYTES_LIKE):
            pieces, names = [bytes(record)], ()
        else:
            pieces, names = pieces_of(as_example(record))  # type: ignore[assignment]
        size = sum(map(len, pieces))
        if size < LARGE_RECORD:
            payload = b"".join(pieces)
            return b"".join((header(size), payload, masked(crc32c(payload)))), names, None
        crc = 0
        for piece in pieces:
            crc = crc32c(piece, crc)
        return [header(size), *pieces, masked(crc)], names, None


def encode_payloads(payloads: list[bytes], names: tuple[str, ...]) -> list[Encoded]:
    """What `TFRecordFormat.encode` gives for each of many small Examples with the same features."""
    footers = masked_all(np.array(list(map(crc32c, payloads)), np.uint32))
    records = map(b"".join, zip(map(header, map(len, payloads)), payloads, footers))
    return list(zip(records, repeat(names), repeat(None)))
