"""Reading TFRecord files."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from crc32c import crc32c

from tfdata.core.errors import StorageError, TFDataError, UsageError, check_choice
from tfdata.core.example import TFExample, TFSequenceExample
from tfdata.core.origin import Origin
from tfdata.core.policy import Skip
from tfdata.core.readers import OutcomeReader, TFExampleReader
from tfdata.formats.shard_folders import data_files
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

    >>> report = Pipeline.from_tar("testdata/shapes.tar").write_tfrecord("shapes.tfrecord")
    >>> with TFRecordReader("shapes.tfrecord") as reader:
    ...     reader.read().get_bytes("txt")
    b'circle'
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
    files, _ = data_files(paths, asks_stores=False)
    files = [SpooledFile(file) if spool and not file.is_local else file for file in files]
    indexes: list[InputFile | None] = [None] * len(files) if index is None else list(expand(index))
    if len(indexes) != len(files):
        raise UsageError(f"{len(files)} TFRecord files need as many index files, not {len(indexes)}")
    sidecars = Sidecars()
    parts = [TFRecordPart(file, sidecars, index) for file, index in zip(files, indexes)]
    load, classes = RecordLoader(record_type, checksums), _StoredClasses(files[0])
    return Source(f"tfrecord({record_type})", parts, load, record_type, classes=classes)


def as_sequences(source: Source) -> Source:
    """`source`, reading feature lists too if it is of Examples in TFRecords."""
    if not isinstance(source.load, RecordLoader) or source.record_type != "example":
        return source
    return replace(source, load=replace(source.load, record_type="sequence"), record_type="sequence")


class _StoredClasses(Mapping[int, str]):
    """The names in a shard's manifest, which is read only if they are asked for."""

    def __init__(self, file: InputFile) -> None:
        self._file = file

    @cached_property
    def _names(self) -> Mapping[int, str]:
        with suppress(StorageError):  # Reading the shard will say so.
            if (manifest := Sidecars().manifest_if_current(self._file)) is not None:
                return manifest.classes
        return {}

    def __getitem__(self, label: int) -> str:
        return self._names[label]

    def __iter__(self) -> Iterator[int]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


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
