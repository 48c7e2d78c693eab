"""Sources: what every format offers, so that all can be sharded, shuffled, resumed and converted alike.

A source is a list of parts, usually one per file. A part gives *items*: records as cheaply as they can be
had, such as framed bytes or a path and a label. The source's `load` makes a record of an item, on a worker
thread, and only if the record is wanted. A `TFDataError` may stand in for an item. It keeps the item's
ordinal, so exactly one rank meets it; damage that ends a file is one last such item.
"""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, TypeAlias

import numpy as np

from tfdata.core.columns import Column, FileList, Ordinals, Origins, joined, taken
from tfdata.core.errors import TFDataError, UsageError, as_error
from tfdata.core.fields import Field
from tfdata.core.notes import collecting_notes
from tfdata.core.origin import Origin
from tfdata.core.policy import Skip
from tfdata.core.readers import OutcomeReader, SampleReader
from tfdata.core.sample import Sample
from tfdata.core.schema import Schema
from tfdata.core.table import Outcome, Table
from tfdata.storage.inputs import InputFile

RecordType: TypeAlias = Literal["sample", "example", "sequence", "raw"]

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
    is_in_memory = False
    """Whether it is a program's own data, whose `stamp` takes a look at all of it."""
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

    def rough_count(self) -> int:
        """A guess at `count()` that reads next to nothing, for choices of speed alone. 0 if there is none."""
        return 0

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        """The items with these ordinals."""
        raise NotImplementedError

    def fetch_among(self, parts: Sequence["Part"], table: Table, by_place: Ordinals) -> Column | None:
        """All the items of `table`, if this part, which has some, knows a quicker way than `fetch`.

        `by_place` sorts the slots by part and ordinal.
        """
        return None

    def selecting(self, keeps: Callable[[str], bool]) -> "Part":
        """This part for a plan that wants only some entries. The others may come with any value."""
        return self

    def exactly(self, names: Collection[str] | None) -> "Part":
        """This part with these entries, or all, as they are and not as features would hold them."""
        return self

    def use_compiled_code(self, waits: bool = True) -> None:
        """The plan loads compiled code anyway, so reading may too. Unless it `waits`, once that is ready."""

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
    counts_from_zero: bool = False
    """Whether its format makes 0 an object's label, where the detection layout means the background."""
    numbers: Ordinals | None = None
    """Each part's `Origin.file`, if that is not its position, as in a `concat`."""
    load_only: Callable[[Callable[[str], bool], Any, Origin], Any] | None = None
    """Like `load`, but it may leave the entries unread for whose names the first argument is false."""
    definition: object = None
    """The user's code behind this source, which a resumed conversion must find unchanged."""
    schema: Schema | None = None
    """Every entry that its samples may have, if it knows them, with its type when it is read `exactly`."""
    unreadable: Mapping[str, TFDataError] = field(default_factory=dict)
    """The columns that it leaves out, each with the error for a plan that wants it."""
    gives_columns: bool = False
    """Whether its items are `Samples` as a rule, which only lack their origins."""

    def check_readable(self, keeps: Callable[[str], bool] | None = None) -> None:
        for name, error in self.unreadable.items():
            if keeps is None or keeps(name):
                raise copy(error)

    @property
    def one_shot(self) -> bool:
        return any(part.one_shot for part in self.parts)

    @property
    def may_wait(self) -> bool:
        """Whether it may be a pipe or a generator, whose records must not wait for those that follow them."""
        return any(part.one_shot or part.thread_bound for part in self.parts)

    def require_rereadable(self, purpose: str) -> None:
        for part in self.parts:
            if part.one_shot:
                advice = (
                    "pass spool=True"
                    if part.file or self.gives_columns
                    else "make it a list, or write it to a file first"
                )
                reason = f"{purpose} needs a source that can be read more than once; {advice}"
                raise UsageError(reason, file=part.name)

    def notes(self) -> Counter[str]:
        return sum((Counter(part.notes) for part in self.parts), Counter())

    def identity(self) -> object:
        step = -(-len(self.parts) // _CONTENT_SAMPLES)
        return [self.description, [part.identity(i % step == 0) for i, part in enumerate(self.parts)]]

    def read(self, file: int, start: int = 0, stop: int | None = None) -> Generator[Table, None, None]:
        part = self.parts[file]
        for items in (part.read_mapped if self.mapped else part.read)(start, stop):
            if count := len(items):
                yield Table(items, np.full(count, file), np.arange(start, start + count))
                start += count

    def fetch(self, table: Table) -> Table:
        """`table` with its items, if it had only their places."""
        if table.items is not None:
            return table
        by_place = np.lexsort((table.records, table.files))
        if (items := self.parts[table.files[0]].fetch_among(self.parts, table, by_place)) is not None:
            return table.with_items(items)
        fetched = [
            self.parts[table.files[slots[0]]].fetch(table.records[slots])
            for slots in _by_file(table, by_place)
        ]
        return table.with_items(taken(joined(fetched), np.argsort(by_place)))

    def selecting(self, keeps: Callable[[str], bool]) -> "Source":
        """This source for a plan that wants only the entries for whose names `keeps` is true."""
        parts = [part.selecting(keeps) for part in self.parts]
        load = self.load if self.load_only is None else partial(self.load_only, keeps)
        return replace(self, parts=parts, load=load, load_only=None)

    def exactly(self, names: Collection[str] | None) -> "Source":
        return replace(self, parts=[part.exactly(names) for part in self.parts])

    def sizes_in(self, table: Table) -> Ordinals:
        """`Part.sizes_at` for each slot of `table`."""
        sizes = np.empty(len(table), np.int64)
        for slots in _by_file(table, np.argsort(table.files, kind="stable")):
            sizes[slots] = self.parts[table.files[slots[0]]].sizes_at(table.records[slots])
        return sizes

    def loader(self) -> "Loader":
        return Loader(self.load, self.files, self.parts)

    @cached_property
    def files(self) -> FileList:
        return FileList([part.name for part in self.parts], self.numbers)

    def outcomes(self, notes: Counter[str] | None = None) -> Iterator[Any]:
        """Every record in order, with errors in place. `notes` gets what loading them counts."""
        load = self.loader()
        for file in range(len(self.parts)):
            for table in self.read(file):
                for few in self.few_at_a_time(table):
                    with nullcontext() if notes is None else collecting_notes(notes):
                        loaded = load(few)
                    yield from loaded

    def few_at_a_time(self, table: Table) -> Iterator[Table]:
        """`table` in pieces that take little memory once they are loaded."""
        step = 1 if self.slow_to_load else _LOADED_AT_ONCE
        return (table[start : start + step] for start in range(0, len(table), step))


def _by_file(table: Table, sorted_slots: Ordinals) -> list[Ordinals]:
    return np.split(sorted_slots, np.flatnonzero(np.diff(table.files[sorted_slots])) + 1)


@dataclass(frozen=True)
class Loader:
    """Makes outcomes of a table's items."""

    load: Callable[[Any, Origin], Any]
    files: FileList
    parts: Sequence[Part] = ()
    """Only to find the offsets of bad records."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Loader, (self.load, self.files)  # The parts hold indexes, and stay in this process.

    def origins(self, table: Table) -> Origins:
        return Origins(table.files, table.records, self.files, table.offset)

    def __call__(self, table: Table) -> list[Outcome]:
        assert table.items is not None
        load, outcomes = self.load, list[Outcome]()
        for item, origin in zip(table.items, self.origins(table)):
            try:
                outcomes.append(item.at(origin) if isinstance(item, TFDataError) else load(item, origin))
            except Exception as error:
                offset = (
                    self.parts[table.files[len(outcomes)]].offset_of(origin.record) if self.parts else None
                )
                outcomes.append(as_error(error).at(origin, offset=offset))
        return outcomes


class SourceReader(OutcomeReader[Sample], SampleReader):
    """A source of samples, read in order on the calling thread. `notes` counts what it left out."""

    def __init__(self, source: Source, on_error: Skip | None) -> None:
        source.check_readable()
        notes = Counter[str]()
        super().__init__(source.outcomes(notes), on_error)
        self._source, self._notes = source, notes

    @property
    def notes(self) -> Counter[str]:
        return self._source.notes() + self._notes

    @property
    def classes(self) -> dict[int, str]:
        """The name of each label, if the source knows them."""
        return dict(self._source.classes)


def place_sample(sample: Sample, origin: Origin) -> Sample:
    """The `load` of a source whose items are fresh samples already, with no info."""
    sample.origin, sample.info = origin, _NO_INFO
    return sample
