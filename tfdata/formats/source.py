"""Sources: what every format offers, so that all can be sharded, shuffled, resumed and converted alike.

A source is a list of parts, usually one per file. A part gives *items*: records as cheaply as they can be
had, such as framed bytes or a path and a label. The source's `load` makes a record of an item, on a worker
thread, and only if the record is wanted. A `TFDataError` may stand in for an item. It keeps the item's
ordinal, so exactly one rank meets it; damage that ends a file is one last such item.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import TFDataError, UsageError, as_error
from tfdata.core.fields import Field
from tfdata.core.origin import Origin
from tfdata.core.policy import Skip
from tfdata.core.readers import OutcomeReader, SampleReader
from tfdata.core.sample import Sample
from tfdata.storage.inputs import InputFile

RecordType: TypeAlias = Literal["sample", "example", "sequence", "raw"]
Ordinals: TypeAlias = NDArray[np.int64]

READ_BYTES = 2 << 20
"""About how much a part reads at a time."""
_CONTENT_SAMPLES = 8
_LOADED_AT_ONCE = 128
_NO_INFO: Mapping[str, Any] = {}


class Part:
    """One file of a source. It may be used from several threads at once, and must survive pickling."""

    name: str
    file: InputFile | None = None
    notes: Mapping[str, int] = {}
    """What has been left out so far, by kind."""
    thread_bound = False
    """Whether only the caller's thread may read it, as with a generator over a database cursor."""
    has_listed_sizes = False
    """Whether the size of each file that its records name is known without asking a disk or a store."""

    @property
    def one_shot(self) -> bool:
        return self.file is not None and self.file.one_shot

    @property
    def byte_size(self) -> int | None:
        """The stored size, if it is known without reading."""
        return None if self.file is None else self.file.size

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Any]]:
        """Items `start` to `stop` in order, in lists of about `READ_BYTES`."""
        raise NotImplementedError

    def read_mapped(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Any]]:
        """The same items, which may be views of a mapped file and come in longer lists."""
        return self.read(start, stop)

    def sizes(self) -> Ordinals:
        """The input bytes of each item. May scan the file, once."""
        raise NotImplementedError

    def sizes_at(self, ordinals: Ordinals) -> Ordinals:
        """About how many bytes these items take, without the files that they name. 0 if unknown. May scan."""
        return np.zeros(len(ordinals), np.int64)

    def count(self) -> int:
        return len(self.sizes())

    def known_count(self) -> int | None:
        """`count()`, if that takes no scan."""
        return None

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        """The items with these ordinals."""
        raise NotImplementedError

    def offset_of(self, ordinal: int) -> int | None:
        """Where an item that has just been read starts, for messages."""
        return None

    def final_damage(self) -> TFDataError | None:
        """The last item, if it stands for an unreadable rest of the file."""
        return None

    def check_unchanged(self) -> None:
        """Call before scanning a file, and before each use of what the scan found."""
        if self.file is not None:
            self.file.pin()

    def identity(self, thorough: bool) -> object:
        """JSON that tells this part from others, wherever it is stored. Only if `thorough` may it read."""
        assert self.file is not None
        return [self.file.size, self.file.content_sample() if thorough else None]

    def stamp(self) -> object:
        """JSON that changes when anything that this part reads is changed."""
        return self.identity(thorough=True) if self.file is None else self.file.stamp


@dataclass(frozen=True)
class Source:
    description: str
    """The format and every option that affects the records, but no path: saved states compare it."""
    parts: Sequence[Part]
    load: Callable[[Any, Origin], Any]
    """From an item to a record that carries the origin. Picklable and light: worker processes get it."""
    record_type: RecordType = "sample"
    fields: Mapping[str, Field] = field(default_factory=dict)
    """The types that the source knows. Its samples carry them in their `info` too."""
    slow_to_load: bool = False
    """Whether `load` reads files, so that workers should get few items at a time."""
    mapped: bool = False
    """Whether to map files where parts can. One thread cannot copy them as fast as a GPU decodes them."""
    scan_parts: Callable[[Sequence[int]], None] | None = None
    """Has these parts scanned on other machines, and puts the scanned ones in their places."""
    classes: Mapping[int, str] = field(default_factory=dict)
    """The name of each label, if the source knows them."""

    @property
    def one_shot(self) -> bool:
        return any(part.one_shot for part in self.parts)

    def require_rereadable(self, purpose: str) -> None:
        for part in self.parts:
            if part.one_shot:
                advice = "pass spool=True" if part.file else "make it a list, or write it to a file first"
                reason = f"{purpose} needs a source that can be read more than once; {advice}"
                raise UsageError(reason, file=part.name)

    def notes(self) -> Counter[str]:
        return sum((Counter(part.notes) for part in self.parts), Counter())

    def identity(self) -> object:
        step = -(-len(self.parts) // _CONTENT_SAMPLES)
        return [self.description, [part.identity(i % step == 0) for i, part in enumerate(self.parts)]]

    def read(self, file: int, start: int = 0, stop: int | None = None) -> Generator["Block", None, None]:
        part = self.parts[file]
        for items in (part.read_mapped if self.mapped else part.read)(start, stop):
            if count := len(items):
                yield Block(items, np.full(count, file), np.arange(start, start + count))
                start += count

    def fetch(self, block: "Block") -> "Block":
        """`block` with its items, if it had only their places."""
        if block.items is not None:
            return block
        items: list[Any] = [None] * len(block)
        for slots in _by_file(block, np.lexsort((block.records, block.files))):
            fetched = self.parts[block.files[slots[0]]].fetch(block.records[slots])
            for slot, item in zip(slots.tolist(), fetched):
                items[slot] = item
        return Block(items, block.files, block.records)

    def sizes_in(self, block: "Block") -> Ordinals:
        """`Part.sizes_at` for each slot of `block`."""
        sizes = np.empty(len(block), np.int64)
        for slots in _by_file(block, np.argsort(block.files, kind="stable")):
            sizes[slots] = self.parts[block.files[slots[0]]].sizes_at(block.records[slots])
        return sizes

    def loader(self) -> "Loader":
        return Loader(self.load, [part.name for part in self.parts], self.parts)

    def outcomes(self) -> Iterator[Any]:
        """Every record in order, with errors in place."""
        load = self.loader()
        for file in range(len(self.parts)):
            for block in self.read(file):
                for few in self.few_at_a_time(block):
                    yield from load(few)

    def few_at_a_time(self, block: "Block") -> Iterator["Block"]:
        """`block` in pieces that take little memory once they are loaded."""
        step = 1 if self.slow_to_load else _LOADED_AT_ONCE
        return (block[start : start + step] for start in range(0, len(block), step))


def _by_file(block: "Block", sorted_slots: Ordinals) -> list[Ordinals]:
    return np.split(sorted_slots, np.flatnonzero(np.diff(block.files[sorted_slots])) + 1)


@dataclass(frozen=True)
class Loader:
    """Makes outcomes of a block's items."""

    load: Callable[[Any, Origin], Any]
    names: Sequence[str]
    parts: Sequence[Part] = ()
    """Only to find the offsets of bad records."""

    def __call__(self, block: "Block") -> list[Any]:
        assert block.items is not None
        load, names, new = self.load, self.names, tuple.__new__
        outcomes = []
        for item, file, record in zip(block.items, block.files.tolist(), block.records.tolist()):
            origin = new(Origin, (file, record, 0, names[file]))
            try:
                outcomes.append(item.at(origin) if isinstance(item, TFDataError) else load(item, origin))
            except Exception as error:
                offset = self.parts[file].offset_of(record) if self.parts else None
                outcomes.append(as_error(error).at(origin, offset=offset))
        return outcomes


class SourceReader(OutcomeReader[Sample], SampleReader):
    """A source of samples, read in order on the calling thread. `notes` counts what it left out."""

    def __init__(self, source: Source, on_error: Skip | None) -> None:
        super().__init__(source.outcomes(), on_error)
        self._source = source

    @property
    def notes(self) -> Counter[str]:
        return self._source.notes()

    @property
    def classes(self) -> dict[int, str]:
        """The name of each label, if the source knows them."""
        return dict(self._source.classes)


def place_sample(sample: Sample, origin: Origin) -> Sample:
    """The `load` of a source whose items are fresh samples already, with no info."""
    sample.origin, sample.info = origin, _NO_INFO
    return sample


class Block:
    """Items with their file and record ordinals. `items` is `None` until they have been fetched."""

    __slots__ = ("files", "items", "records")

    def __init__(self, items: Sequence[Any] | None, files: Ordinals, records: Ordinals) -> None:
        self.items = items
        self.files = files
        self.records = records

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, slots: slice) -> "Block":
        items = None if self.items is None else self.items[slots]
        return Block(items, self.files[slots], self.records[slots])

    def take(self, slots: Ordinals) -> "Block":
        items = None if self.items is None else list(map(list(self.items).__getitem__, slots.tolist()))
        return Block(items, self.files[slots], self.records[slots])

    @staticmethod
    def join(blocks: Sequence["Block"]) -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        items = None if blocks[0].items is None else list(chain.from_iterable(b.items or () for b in blocks))
        files = np.concatenate([block.files for block in blocks])
        return Block(items, files, np.concatenate([block.records for block in blocks]))

    def __reduce__(self) -> tuple[Any, ...]:
        items = self.items and [bytes(item) if isinstance(item, memoryview) else item for item in self.items]
        return Block, (items, self.files, self.records)
