"""Reading files to the end, and comparing them with their manifests and indexes."""

import posixpath
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field

import numpy as np
from crc32c import crc32c

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError
from tfdata.formats.source import Source
from tfdata.formats.tfrecord.framing import FOOTER_BYTES
from tfdata.formats.tfrecord.index import format_index, stale_index
from tfdata.storage.files import listing
from tfdata.storage.inputs import InputFile
from tfdata.storage.locations import folder_and_name
from tfdata.storage.sidecars import ShardEntry, Sidecars


@dataclass
class Verification:
    source: Source
    advance: Callable[[int], object] = bool
    """Takes the number of records so far."""
    records: int = 0
    with_manifest: int = 0
    _sidecars: Sidecars = field(default_factory=Sidecars)
    _sets_seen: set[str] = field(default_factory=set)

    def problems(self) -> Iterator[TFDataError]:
        for number, part in enumerate(self.source.parts):
            try:
                found, sizes = yield from self._read(number)
                if part.file is not None:
                    yield from self._compare(part.file, found, sizes)
            except TFDataError as error:
                yield error.at(file=part.name)

    def _read(self, number: int) -> Generator[TFDataError, None, tuple[ShardEntry, Ordinals]]:
        part, load = self.source.parts[number], self.source.loader()
        is_framed = self.source.record_type != "sample"
        count, checksum, sizes = 0, 0, [np.empty(0, np.int64)]
        for table in self.source.read(number):
            for few in self.source.few_at_a_time(table):
                yield from [outcome for outcome in load(few) if isinstance(outcome, TFDataError)]
            whole = [item for item in table.items or () if not isinstance(item, TFDataError)]
            if is_framed:
                checksum = crc32c(b"".join([record[-FOOTER_BYTES:] for record in whole]), checksum)
                sizes.append(np.fromiter(map(len, whole), np.int64))
            count += len(whole)
            self.records += len(whole)
            self.advance(self.records)
        found = ShardEntry(part.name, count, part.byte_size or 0, checksum if is_framed else None)
        return found, np.concatenate(sizes)

    def _compare(self, file: InputFile, found: ShardEntry, sizes: Ordinals) -> Iterator[TFDataError]:
        index = self._sidecars.index_of(file)
        if index is not None and index.read_bytes().split() != format_index(sizes).split():
            yield stale_index(index, file)
        sidecars, listed = self._sidecars.find(file) or ("", None)
        if listed is None:
            return
        self.with_manifest += 1
        for what, wanted, got in (
            ("records", listed.records, found.records),
            ("bytes", listed.bytes, found.bytes),
        ):
            if wanted != got:
                yield TFDataError(
                    f"the manifest lists {wanted:,} {what}, but there are {got:,}", file=file.name
                )
                break
        else:
            if listed.checksum != found.checksum:
                yield TFDataError("these are not the records that the manifest lists", file=file.name)
        if sidecars not in self._sets_seen:
            self._sets_seen.add(sidecars)
            yield from self._absent_siblings(file)

    def _absent_siblings(self, file: InputFile) -> Iterator[TFDataError]:
        manifest = self._sidecars.manifest_of(file)
        assert manifest is not None and file.location is not None
        present = listing(folder_and_name(file.location)[0])
        for shard in manifest.shards:
            if shard.name not in present:
                name = posixpath.join(posixpath.dirname(file.name), shard.name)
                yield TFDataError("the manifest lists this shard, but it is missing", file=name)
