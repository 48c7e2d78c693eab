"""The writers that users call record by record."""

from collections.abc import Mapping
from typing import Any, Literal

from tfdata.core.adoption import with_origin
from tfdata.core.errors import check_choice
from tfdata.core.example import TFExample
from tfdata.core.origin import Origin
from tfdata.core.policy import Skip
from tfdata.formats.tar.grouping import Split
from tfdata.formats.tar.writer import TarFormat
from tfdata.formats.tfrecord.writer import TFRecordFormat
from tfdata.sinks.record_writer import Output, RecordWriter
from tfdata.sinks.shard import ShardFormat
from tfdata.storage.compression import Compression


class TFRecordWriter(RecordWriter):
    """Writes Examples (ours, TensorFlow's or the tfrecord package's), or bytes as raw payloads.

    `shard_size` starts a new shard before one would outgrow it. `shards` makes that many of equal record
    counts, holding the records in a temporary file until their number is known. Files get their names when
    the writer is closed; after an exception in its `with` block, none does.

    >>> with TFRecordWriter("shapes.tfrecord") as writer:
    ...     writer.write_all(transform.SamplesToTFExample(TarReader("testdata/shapes.tar")))
    24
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


class TarWriter(RecordWriter):
    """Writes each entry of a sample as the member `<key>.<entry>`. The options are `TFRecordWriter`'s.

    Bytes are written as they are, text as UTF-8, an array as .npy and anything else as JSON.
    A sample without a `__key__` is named after its position.

    >>> with TarWriter("notes.tar") as writer:
    ...     writer.write({"__key__": "a", "txt": "do re mi"})
    >>> next(TarReader("notes.tar"))["txt"]
    b'do re mi'
    """

    def __init__(
        self,
        output: Output,
        *,
        compression: Literal["gzip"] | None = None,
        shards: int | None = None,
        shard_size: int | str | None = None,
        name_template: str | None = None,
        split: Split = "first",
        overwrite: bool = False,
        on_error: Skip | None = None,
    ) -> None:
        super().__init__(
            output,
            tar_shard_format(compression, split),
            shards=shards,
            shard_size=shard_size,
            name_template=name_template,
            overwrite=overwrite,
            on_error=on_error,
        )
        self._position = 0

    def write(self, record: Any) -> None:
        if isinstance(record, Mapping | TFExample) and getattr(record, "origin", Origin()) == Origin():
            record = with_origin(record, Origin(0, self._position))
        self._position += 1
        super().write(record)


def tar_shard_format(compression: Literal["gzip"] | None, split: Split) -> ShardFormat:
    check_choice("compression", compression, (None, "gzip"))
    return ShardFormat(TarFormat(split), compression)
