"""What the sources share whose records are listed up front: folders, manifests, COCO and the like.

Their items hold the cheap entries. Files stay unread until a worker loads the record.
"""

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError
from tfdata.core.fields import Field
from tfdata.core.notes import note
from tfdata.core.origin import Origin
from tfdata.core.sample import KEY, EntryInfo, Sample, make_sample
from tfdata.core.sizes import approximate_size, runs_within
from tfdata.formats.source import READ_BYTES, Part, Source
from tfdata.storage.inputs import InputFile


class Deferred:
    """An entry's value that is costly to get. It must survive pickling."""

    file_name: str | None

    def load(self) -> Any:
        raise NotImplementedError

    def as_file(self) -> InputFile | None:
        """The file, if the value is its bytes, so that a part of it can be read alone."""
        return None

    def size(self) -> int:
        """The stored bytes, or 0 if there are none."""
        return 0

    @property
    def nbytes(self) -> int:
        return self.size()

    def stamp(self) -> object:
        """Changes when the value does, as far as that is cheap to tell."""
        return None


class Listed(NamedTuple):
    """An item: a sample's entries, of which some may be `Deferred`."""

    entries: dict[str, Any]
    info: Mapping[str, EntryInfo]
    row: int | None = None
    notes: Mapping[str, int] = {}
    """What is counted when the record is loaded."""

    @property
    def nbytes(self) -> int:
        """About how large the sample will be."""
        return sum(map(approximate_size, self.entries.values()))

    def deferred(self) -> list[Deferred]:
        return [value for value in self.entries.values() if isinstance(value, Deferred)]


def load_listed(item: Listed | Sample, origin: Origin) -> Sample:
    if isinstance(item, Sample):  # A row of columns, which names no file.
        item.origin = origin
        return item
    sample = make_sample(item.entries, origin, item.info)
    for what, count in item.notes.items():
        note(what, count)
    for name, value in item.entries.items():
        if isinstance(value, Deferred):
            try:
                sample[name] = value.load()
            except TFDataError as error:
                raise error.at(row=item.row, key=sample.get(KEY), field=name)  # noqa: B904
            if value.file_name is not None:
                sample.set_info(name, EntryInfo(file_name=value.file_name))
    return sample


def load_listed_only(keeps: Callable[[str], bool], item: Listed, origin: Origin) -> Sample:
    """The files of the entries that are not wanted stay unread."""
    entries = {
        name: None if isinstance(value, Deferred) and not keeps(name) else value
        for name, value in item.entries.items()
    }
    return load_listed(item._replace(entries=entries), origin)


def listed_source(description: str, parts: Sequence[Part], **known: Any) -> Source:
    return Source(description, parts, load_listed, load_only=load_listed_only, **known)


def info_of(fields: Mapping[str, Field]) -> dict[str, EntryInfo]:
    return {name: EntryInfo(field, ragged_axis=field.ragged_axis) for name, field in fields.items()}


class ListedPart(Part):
    """A part that knows its count, and can `fetch` any item."""

    items_at_once = 256

    def count(self) -> int:
        raise NotImplementedError

    def known_count(self) -> int:
        return self.count()

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Any]]:
        stop = self.count() if stop is None else min(stop, self.count())
        for first in range(start, stop, self.items_at_once):
            ordinals = np.arange(first, min(first + self.items_at_once, stop))
            for low, high, _ in runs_within(READ_BYTES, self.sizes_at(ordinals)):
                yield self.fetch(ordinals[low:high])

    def _deferred(self) -> Iterator[list[Deferred]]:
        for items in self.read():
            yield from (item.deferred() if isinstance(item, Listed) else [] for item in items)

    def file_sizes(self) -> Ordinals:
        """For each record, the bytes of the files that it names."""
        return np.fromiter((sum(value.size() for value in values) for values in self._deferred()), np.int64)

    def file_stamps(self) -> str:
        stamps = blake2b(digest_size=8)
        for values in self._deferred():
            stamps.update(repr([value.stamp() for value in values]).encode())
        return stamps.hexdigest()


class Texts(Sequence[str]):
    """Many strings, in 8 bytes each besides their own."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.bounds = array("q", [0])

    def append(self, text: str) -> None:
        self.data += text.encode(errors="surrogateescape")
        self.bounds.append(len(self.data))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> str:  # type: ignore[override]
        return self.data[self.bounds[index] : self.bounds[index + 1]].decode(errors="surrogateescape")

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))


def digest(*buffers: Any) -> str:
    whole = blake2b(digest_size=8)
    for buffer in buffers:
        whole.update(buffer.tobytes() if isinstance(buffer, np.ndarray) else buffer)
    return whole.hexdigest()
