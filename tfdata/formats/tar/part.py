"""One tar as a part of a source. Its items are samples of bytes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import StorageError, TFDataError
from tfdata.core.sample import KEY, Sample
from tfdata.core.samples import Samples
from tfdata.formats.source import READ_BYTES, Part
from tfdata.formats.tar.grouping import Split
from tfdata.formats.tar.headers import is_header
from tfdata.formats.tar.index import TarIndex, scan
from tfdata.formats.tar.stream import stream_samples
from tfdata.formats.tar.tables import BLOCK
from tfdata.storage import compression
from tfdata.storage.handles import Handle
from tfdata.storage.inputs import InputFile, peek
from tfdata.storage.sidecars import Sidecars
from tfdata.storage.spool import Spool

_LARGE_MEMBER = 16 << 10


class TarPart(Part):
    """A local tar is scanned first, so its members may come in any order. A pipe or URL is streamed."""

    file: InputFile

    def __init__(self, file: InputFile, split: Split, sidecars: Sidecars) -> None:
        self.name = file.name
        self.file = file
        self._split: Split = split
        self._index: TarIndex | None = None
        self._count: int | None = None
        self._sidecars = sidecars
        self._spool = Spool()
        self._keeps: Callable[[str], bool] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Parts travel to a cluster one by one.
        return vars(self) | {"_sidecars": self._sidecars.about(self.file)}

    def selecting(self, keeps: Callable[[str], bool]) -> Part:
        narrowed = copy(self)
        narrowed._keeps, narrowed._sidecars = keeps, self._sidecars
        return narrowed

    def _is_compressed(self) -> bool:
        return compression_of(peek(self.file, BLOCK)) is not None

    def _open_seekable(self, file: InputFile, spool: Spool) -> Handle:
        if spool.is_filled or self._is_compressed():
            return spool.open(self.name, partial(open_archive, file))
        return file.open()

    def _scanned(self, file: InputFile | None = None) -> TarIndex:
        """Given a `file` that is pinned for one pass, the index is not kept beyond that pass."""
        if file is None or self._index is not None:
            self.check_unchanged()
        index = self._index
        if index is None:
            self._sidecars.check_size(self.file)
            opener = partial(open_archive, file or self.file)
            index = scan(opener, self.name, self._split, regroup=self.file.is_local)
            self.notes, self._count = index.left_out, len(index) + bool(index.damage)
            self._index = index if file is None else None
        return index

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Any]]:
        if self._index is None and not self.file.is_local:
            return self._stream(start, stop)
        return self._read_indexed(start, stop)

    def _stream(self, start: int, stop: int | None) -> Iterator[Sequence[Any]]:
        self.notes = left_out = Counter[str]()
        items: list[Any] = []
        size = 0
        self._sidecars.check_size(self.file)
        with open_archive(self.file) as handle:
            for item in islice(stream_samples(handle, self.name, self._split, left_out), start, stop):
                items.append(item)
                size += BLOCK + (sum(map(len, item.values())) if isinstance(item, Sample) else 0)
                if size >= READ_BYTES:
                    yield items
                    items, size = [], 0
        yield items

    def _read_indexed(self, start: int, stop: int | None) -> Iterator[Sequence[Any]]:
        # Reading whole files in turn holds one listing at a time, unless making it again would be slow.
        file, keeps = self.file.pinned(), bool(start) or stop is not None or self._is_compressed()
        index = self._scanned(None if keeps else file)
        spool = self._spool if self._spool.is_filled or start or stop is not None else Spool()
        end = len(index) if stop is None else min(stop, len(index))
        if start < end:
            with open_archive(file) if index.is_sequential() else self._open_seekable(file, spool) as handle:
                totals = np.cumsum(index.sample_sizes()[start:end] + 2 * BLOCK) // READ_BYTES
                cuts = [start, *(np.flatnonzero(np.diff(totals)) + 1 + start).tolist(), end]
                for first, last in pairwise(cuts):
                    yield _confirmed(handle, self._samples(index, handle, first, last))
        if index.damage and start <= len(index) and (stop is None or stop > len(index)):
            yield [TFDataError(**index.damage)]

    def _samples(self, index: TarIndex, handle: Handle, start: int, stop: int) -> Sequence[Any]:
        bounds = index.member_bounds[start : stop + 1]
        held = slice(bounds[0], bounds[-1])
        sizes = index.sizes[held]
        if index.problems:  # A bad sample's bytes are not wanted, and may be too many to hold.
            is_good = [ordinal not in index.problems for ordinal in range(start, stop)]
            sizes = sizes * np.repeat(is_good, np.diff(bounds))
        if self._keeps is not None:
            present, where = np.unique(index.field_ids[held], return_inverse=True)
            sizes = sizes * np.array([self._keeps(index.fields[each]) for each in present.tolist()])[where]
        values = self._member_bytes(handle, index.offsets[held], sizes)
        key_spans = zip(index.key_starts[start:stop].tolist(), index.key_stops[start:stop].tolist())
        keys = [index.keys[first:last].decode("utf-8", "surrogateescape") for first, last in key_spans]
        samples = _assembled(keys, index.fields, index.field_ids[held], values, bounds - bounds[0])
        if not index.problems:
            return samples
        problems = map(index.problems.get, range(start, stop))
        return [
            TFDataError(key=key, **bad) if bad else sample
            for key, sample, bad in zip(keys, samples, problems)
        ]

    def _member_bytes(self, handle: Handle, offsets: Ordinals, sizes: Ordinals) -> list[bytes]:
        first, stops = int(offsets.min()), offsets + sizes
        span = int(stops.max()) - first
        saves_requests = not self.file.is_local and span <= sizes.sum() + len(sizes) * _LARGE_MEMBER
        if saves_requests or span <= min(len(sizes) * _LARGE_MEMBER, 4 * READ_BYTES):
            buffer = handle.read_at(first, span)
            values = [buffer[a:b] for a, b in zip((offsets - first).tolist(), (stops - first).tolist())]
        else:
            values = list(map(handle.read_at, offsets.tolist(), sizes.tolist()))
        if sum(map(len, values)) != sizes.sum():
            raise StorageError("the file has changed since it was scanned", file=self.name, offset=first)
        return values

    def sizes(self) -> Ordinals:
        index = self._scanned()
        return np.append(index.sample_sizes(), 0) if index.damage else index.sample_sizes()

    def sizes_at(self, ordinals: Ordinals) -> Ordinals:
        index = self._scanned() if self._index is None else self._index
        starts, stops = (index.member_bounds.take(ordinals + end, mode="clip").tolist() for end in (0, 1))
        return np.array([sum(index.sizes[a:b].tolist()) for a, b in zip(starts, stops)], np.int64)

    def count(self) -> int:
        index = self._scanned()
        return len(index) + bool(index.damage)

    def known_count(self) -> int | None:
        return self._count

    def final_damage(self) -> TFDataError | None:
        damage = self._scanned().damage
        return TFDataError(**damage) if damage else None

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        index = self._scanned()
        with self._open_seekable(self.file, self._spool) as handle:
            handle.expect_jumps()
            return [
                self._samples(index, handle, ordinal, ordinal + 1)[0]
                if ordinal < len(index)
                else self.final_damage()
                for ordinal in ordinals.tolist()
            ]


def _confirmed(handle: Handle, samples: Sequence[Any]) -> Sequence[Any]:
    handle.confirm()
    return samples


def _assembled(
    keys: list[str], fields: list[str], field_ids: Any, values: list[bytes], edges: Ordinals
) -> Sequence[Any]:
    width = int(edges[1])
    if len(keys) > 1 and (np.diff(edges) == width).all() and (field_ids[width:] == field_ids[:-width]).all():
        names = [fields[field_id] for field_id in field_ids[:width].tolist()]
        return Samples({KEY: keys, **{name: values[at::width] for at, name in enumerate(names)}}, len(keys))
    entries = list(zip(map(fields.__getitem__, field_ids.tolist()), values))
    return [
        Sample([(KEY, key), *entries[first:last]])
        for key, (first, last) in zip(keys, pairwise(edges.tolist()))
    ]


def compression_of(head: bytes) -> str | None:
    # A valid header goes first: a member may well be called "BZh...".
    return None if is_header(head) else compression.recognise(head)


def open_archive(file: InputFile) -> Handle:
    """The uncompressed bytes of a tar."""
    raw = file.open()
    codec = compression_of(raw.read_at(0, BLOCK))
    return compression.decompressed(raw, codec) if codec else raw
