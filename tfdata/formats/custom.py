"""A user's own source and output format: the base classes, and how the library uses one of each."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from tfdata.core.adoption import with_origin
from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError, UsageError, as_error, shown
from tfdata.core.example import TFExample
from tfdata.core.origin import Origin
from tfdata.core.sample import Sample
from tfdata.core.schema import untyped_contents
from tfdata.core.sizes import approximate_size
from tfdata.formats import source as sources
from tfdata.formats.encoded import Encoded
from tfdata.formats.iterable import digest_of

_MOST_ITEMS = 256
_NOTHING = object()


class Source(ABC):
    """Files of records that can be counted, and read from any record on. Give one to `Pipeline.from_source`.

    That is all that `len`, `shard`, `shuffle`, resuming and Ray need. Its methods are called from several
    threads at once, and it must be picklable to reach other processes.
    """

    classes: ClassVar[Mapping[int, str] | Sequence[str]] = {}
    """The name of each label, as a dict or a list, if it knows them."""

    @abstractmethod
    def files(self) -> Sequence[str]:
        """The paths of its files, or any other names for its parts, always in the same order."""

    @abstractmethod
    def count(self, file: str) -> int:
        """How many records that file has. It is asked once."""

    @abstractmethod
    def read(self, file: str, start: int, stop: int) -> Iterable[Any]:
        """One item for each record from `start` up to `stop`, as cheaply as it can be had."""

    def load(self, item: Any) -> Mapping[str, Any] | TFExample:
        """The record that an item stands for. This runs on the workers, and what it raises can be skipped."""
        record: Mapping[str, Any] = item
        return record


class Format(ABC):
    """A kind of file that is a header, each record's bytes and a trailer. Give one to `Pipeline.write`."""

    @abstractmethod
    def encode(self, record: Any) -> bytes:
        """The bytes of one sample or Example. This runs on the workers, and what it raises can be skipped."""

    def header(self) -> bytes:
        """What each file starts with."""
        return b""

    def trailer(self) -> bytes:
        """What each file ends with."""
        return b""


def users_source(source: Source) -> sources.Source:
    _require_instance(source, Source)
    name, files = type(source).__name__, source.files()
    if (
        not isinstance(files, Iterable)
        or isinstance(files, str | set | frozenset)
        or not (files := list(files))
    ):
        raise UsageError(
            f"{name}.files() must return a list of one name or more, in a fixed order, not {shown(files)}"
        )
    parts = [_UsersPart(source, file) for file in files]
    return sources.Source(
        name,
        parts,
        partial(_load, source),
        classes=dict(source.classes if isinstance(source.classes, Mapping) else enumerate(source.classes)),
        definition=[source.read, source.load],
    )


def _load(source: Source, item: Any, origin: Origin) -> Any:
    loaded = source.load(item)
    if isinstance(record := with_origin(loaded, origin), TFDataError | bytes):
        raise UsageError(
            f"{type(source).__name__}.load() must return a dict or a TFExample, not {shown(loaded)}"
        )
    return record


class _UsersPart(sources.Part):
    def __init__(self, source: Source, file: str) -> None:
        self.name = str(file)
        self._source = source
        self._file = file
        self._count: int | None = None
        self._sizes: Ordinals | None = None

    def count(self) -> int:
        if self._count is None:
            try:
                count = self._source.count(self._file)
            except Exception as error:
                raise as_error(error).at(file=self.name)  # noqa: B904
            if not isinstance(count, Integral) or count < 0:
                raise self._wrong(f"count() must return a whole number, not {shown(count)}")
            self._count = int(count)
        return self._count

    def known_count(self) -> int:
        return self.count()

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Any]]:
        items, size = [], 0
        try:
            for item in self._items(start, self.count() if stop is None else min(stop, self.count())):
                items.append(item)
                size += approximate_size(item)
                if size >= sources.READ_BYTES or len(items) >= _MOST_ITEMS:
                    yield items
                    items, size = [], 0
        except TFDataError:
            yield items
            raise
        yield items

    def _items(self, start: int, stop: int) -> Iterator[Any]:
        if start >= stop:
            return
        ordinal = start
        try:
            items = iter(self._source.read(self._file, start, stop))
            for item in islice(items, stop - start):
                yield item
                ordinal += 1
            has_more = next(items, _NOTHING) is not _NOTHING
        except Exception as error:
            # What the rest of the file holds is unknown, so this is no fault of one record.
            fatal = as_error(error).at(file=self.name, record=ordinal)
            fatal.skippable = False
            raise fatal from fatal.__cause__
        if has_more or ordinal < stop:
            found = "more" if has_more else f"only {ordinal - start:,}"
            raise self._wrong(
                f"read(file, {start}, {stop}) must give {stop - start:,} items, but gave {found}"
            )

    def _wrong(self, reason: str) -> UsageError:
        return UsageError(f"{type(self._source).__name__}.{reason}", file=self.name)

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        runs = np.split(ordinals, np.flatnonzero(np.diff(ordinals) != 1) + 1)
        return [item for run in runs for item in self._items(int(run[0]), int(run[-1]) + 1)]

    def sizes(self) -> Ordinals:
        if self._sizes is None:
            self._sizes = np.fromiter(map(approximate_size, self._items(0, self.count())), np.int64)
        return self._sizes

    def identity(self, thorough: bool) -> object:
        return [self.count(), digest_of(self._items(0, min(self.count(), 1))) if thorough else None]

    def stamp(self) -> object:
        if os.path.isfile(self.name):
            status = os.stat(self.name)
            return [self.count(), status.st_size, status.st_mtime_ns]
        return digest_of(self._items(0, self.count()))


class UsersFormat:
    has_checksums = is_light = False

    def __init__(self, format: Format) -> None:
        _require_instance(format, Format)
        self.name = type(format).__name__
        self._format = format
        self.header = self._checked("header", format.header())
        self.trailer = self._checked("trailer", format.trailer())

    def options(self) -> dict[str, Any]:
        return {"encode": self._format.encode, "header": self.header, "trailer": self.trailer}

    def encode(self, record: Any) -> Encoded:
        names = tuple(sorted(record)) if isinstance(record, Sample | TFExample) else ()
        return self._checked("encode", self._format.encode(record)), untyped_contents(names), None, None

    def _checked(self, method: str, data: object) -> bytes:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise UsageError(f"{self.name}.{method}() must return bytes, not {shown(data)}")
        return bytes(data)


def _require_instance(candidate: object, kind: type) -> None:
    if isinstance(candidate, type):
        raise UsageError(f"{candidate.__name__} is a class; pass an instance: {candidate.__name__}(...)")
    if not isinstance(candidate, kind):
        raise UsageError(
            f"expected an instance of a subclass of tfdata.extend.{kind.__name__}, not {shown(candidate)}"
        )
