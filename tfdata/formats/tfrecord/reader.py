"""Reading TFRecord files."""

from dataclasses import dataclass
from typing import Any, Literal

from crc32c import crc32c

from tfdata.core.errors import TFDataError, UsageError, check_choice
from tfdata.core.example import TFExample, TFSequenceExample
from tfdata.core.origin import Origin
from tfdata.core.policy import Skip
from tfdata.core.readers import OutcomeReader, TFExampleReader
from tfdata.formats.source import Source
from tfdata.formats.tfrecord.framing import FOOTER_BYTES, HEADER_BYTES, MASK_DELTA, stored_checksum
from tfdata.formats.tfrecord.part import TFRecordPart
from tfdata.storage.inputs import InputFile, SpooledFile
from tfdata.storage.paths import Paths, expand
from tfdata.storage.sidecars import Sidecars

TFRecordType = Literal["example", "sequence", "raw"]


class TFRecordReader(OutcomeReader[TFExample], TFExampleReader):
    """Reads the Examples in TFRecord files, plain or compressed, checking both checksums of each.

    `record_type="sequence"` yields `TFSequenceExample`s, and `"raw"` each payload as bytes.
    `checksums=False` skips the payload's checksum. `index` names an index file for each file.
    """

    def __init__(
        self,
        paths: Paths,
        *,
        record_type: TFRecordType = "example",
        checksums: bool = True,
        index: Paths | None = None,
        on_error: Skip | None = None,
    ) -> None:
        source = tfrecord_source(paths, record_type=record_type, checksums=checksums, index=index)
        super().__init__(source.outcomes(), on_error)


def tfrecord_source(
    paths: Paths,
    *,
    record_type: TFRecordType = "example",
    checksums: bool = True,
    index: Paths | None = None,
    spool: bool = False,
) -> Source:
    check_choice("record_type", record_type, ("example", "sequence", "raw"))
    files = [SpooledFile(file) if spool and not file.is_local else file for file in expand(paths)]
    indexes: list[InputFile | None] = [None] * len(files) if index is None else list(expand(index))
    if len(indexes) != len(files):
        raise UsageError(f"{len(files)} TFRecord files need as many index files, not {len(indexes)}")
    sidecars = Sidecars()
    parts = [TFRecordPart(file, sidecars, index) for file, index in zip(files, indexes)]
    return Source(f"tfrecord({record_type})", parts, RecordLoader(record_type, checksums), record_type)


@dataclass(frozen=True)
class RecordLoader:
    record_type: TFRecordType
    checksums: bool

    def __call__(self, record: Any, origin: Origin) -> Any:
        payload = record[HEADER_BYTES:-FOOTER_BYTES]
        if self.checksums:
            crc = crc32c(payload)
            if ((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF != stored_checksum(record, -FOOTER_BYTES)[
                0
            ]:
                raise TFDataError("the payload does not match its checksum")
        if self.record_type == "raw":
            return bytes(payload)
        example = (TFExample if self.record_type == "example" else TFSequenceExample).parse(payload)
        example.origin = origin
        return example
