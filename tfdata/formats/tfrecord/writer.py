"""Writing TFRecord files."""

from itertools import repeat
from typing import Any

import numpy as np
from crc32c import crc32c

from tfdata.core.example import TFExample, as_example
from tfdata.core.policy import Skip
from tfdata.core.values import BYTES_LIKE
from tfdata.formats.compression import Compression
from tfdata.formats.output.shard import Encoded, ShardFormat
from tfdata.formats.output.writer import Output, RecordWriter
from tfdata.formats.tfrecord.framing import header, masked, masked_all

LARGE_RECORD = 16 << 10


class TFRecordFormat:
    name = "tfrecord"
    trailer = b""
    has_checksums = True

    def options(self) -> dict[str, Any]:
        return {}

    def encode(self, record: Any) -> Encoded:
        if type(record) is not TFExample and isinstance(record, BYTES_LIKE):
            pieces, names = [bytes(record)], ()
        else:
            example = as_example(record)
            pieces, names = example._serialized_pieces(), example._sorted_names()  # type: ignore[assignment]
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


class TFRecordWriter(RecordWriter):
    """Writes Examples (ours, TensorFlow's or the tfrecord package's), or bytes as raw payloads.

    `shard_size` starts a new shard before one would outgrow it. `shards` makes that many of equal record
    counts, holding the records in a temporary file until their number is known. Files get their names when
    the writer is closed; after an exception in its `with` block, none does.
    """

    def __init__(
        self,
        output: Output,
        *,
        compression: Compression | None = None,
        shards: int | None = None,
        shard_size: int | str | None = None,
        name_template: str | None = None,
        index: bool = False,
        overwrite: bool = False,
        on_error: Skip | None = None,
    ) -> None:
        super().__init__(
            output,
            ShardFormat(TFRecordFormat(), compression, index),
            shards=shards,
            shard_size=shard_size,
            name_template=name_template,
            overwrite=overwrite,
            on_error=on_error,
        )
