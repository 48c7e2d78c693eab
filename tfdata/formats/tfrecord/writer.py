"""Writing TFRecord files."""

from typing import Any

from crc32c import crc32c

from tfdata.core.example import TFExample, as_example, pieces_of
from tfdata.core.schema import OPAQUE
from tfdata.core.values import BYTES_LIKE
from tfdata.formats.encoded import Encoded
from tfdata.formats.tfrecord.framing import header, masked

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
            pieces, contents = [bytes(record)], OPAQUE
        else:
            pieces, contents = pieces_of(as_example(record))  # type: ignore[assignment]
        size, origin = sum(map(len, pieces)), record.origin if contents.fields else None
        if size < LARGE_RECORD:
            payload = b"".join(pieces)
            return b"".join((header(size), payload, masked(crc32c(payload)))), contents, None, origin
        crc = 0
        for piece in pieces:
            crc = crc32c(piece, crc)
        return [header(size), *pieces, masked(crc)], contents, None, origin
