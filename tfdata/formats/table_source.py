"""A table that a program holds, such as a DataFrame, as a source."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Protocol

import numpy as np
from crc32c import crc32c

from tfdata.core.columns import Column, Grouped, Ordinals
from tfdata.core.errors import TFDataError, UsageError, listed
from tfdata.core.fields import Field
from tfdata.core.packed import Strings
from tfdata.core.samples import Samples
from tfdata.formats.array_column import ArrayColumn
from tfdata.formats.arrow import require_pyarrow
from tfdata.formats.iterable import digest_of
from tfdata.formats.listed import ListedPart, info_of, load_listed
from tfdata.formats.source import Part, Source

NAME = "<table>"
_SAMPLED_ROWS = 64


class Columns(Protocol):
    """Some of a table's columns."""

    fields: Mapping[str, Field | None]
    unreadable: Mapping[str, TFDataError]

    def count(self) -> int: ...

    def row_bytes(self) -> int: ...

    def rows_at(self, ordinals: Ordinals, names: Collection[str]) -> Samples: ...


def table_source(data: Any, spool: bool = False) -> Source:
    library = type(data).__module__.partition(".")[0]
    classes: dict[int, str] = {}
    if library != "datasets" and isinstance(data, Mapping):
        groups = [_of_array(str(name), column) for name, column in data.items()]
    elif library == "datasets" or hasattr(data, "__arrow_c_stream__"):
        require_pyarrow("from_table")
        from tfdata.formats.arrow import tables

        if tables.is_reader(data) and not spool:
            stream = tables.StreamPart(data, NAME)
            return _source(stream, [stream.entries], classes)
        groups, classes = tables.columns_of(data, NAME)
    else:
        advice = "; call collect() first" if hasattr(data, "collect") else "; for dicts, use from_samples"
        paths = data if isinstance(data, list | tuple) and data else [data]
        if all(isinstance(path, str | os.PathLike) for path in paths):
            advice = "; for Parquet, CSV or JSON files, or a folder of them, use from_manifest"
        kinds = "an Arrow table or stream, a DataFrame, a Hugging Face dataset or a dict of arrays"
        raise UsageError(f"from_table takes {kinds}, not {type(data).__name__}{advice}")
    if not groups:
        raise UsageError("this table has no columns")
    if len(groups) > 1 and len({group.count() for group in groups}) > 1:
        counts = {next(iter({**each.fields, **each.unreadable})): each.count() for each in groups}
        raise UsageError(f"the columns differ in length: {listed(counts.items())}")
    return _source(TablePart(groups), groups, classes)


def _source(part: Part, groups: Sequence[Any], classes: Mapping[int, str]) -> Source:
    schema: dict[str, Field | None] = {}
    for name, field in (pair for group in groups for pair in group.fields.items()):
        if name in schema:
            raise UsageError(f"several columns are called {name!r}")
        schema[name] = field
    return Source(
        "table",
        [part],
        load_listed,
        fields={name: field for name, field in schema.items() if field is not None},
        classes=classes,
        schema=schema,
        unreadable={
            name: error.at(file=NAME) for group in groups for name, error in group.unreadable.items()
        },
        gives_columns=True,
    )


def _of_array(name: str, column: Any) -> Columns:
    is_plain = isinstance(column, np.ndarray) and column.ndim and column.dtype.kind in "biufcSU"
    if is_plain and (column.ndim == 1 or not np.ma.is_masked(column)):
        return ArrayColumn(name, column)
    if isinstance(column, str | bytes | Mapping) or not getattr(column, "ndim", hasattr(column, "__len__")):
        raise UsageError(
            f"a column needs a value for each row, and this is one {type(column).__name__}", field=name
        )
    require_pyarrow(f"the column {name!r}, which is no NumPy array of numbers or strings,")
    from tfdata.formats.arrow.tables import column_of_objects

    group: Columns = column_of_objects(name, column.tolist() if np.ma.isMaskedArray(column) else column)
    return group


class TablePart(ListedPart):
    name = NAME
    is_in_memory = True
    items_at_once = 16_384

    def __init__(self, groups: Sequence[Columns]) -> None:
        self._groups = groups
        fields = {name: field for group in groups for name, field in group.fields.items()}
        self._info = info_of({name: field for name, field in fields.items() if field is not None})
        self._names = [*fields, *(name for group in groups for name in group.unreadable)]
        self._wanted = set(fields)
        self._row_bytes: int | None = None

    def selecting(self, keeps: Callable[[str], bool]) -> "TablePart":
        part = copy(self)
        part._wanted = set(filter(keeps, self._names))
        return part

    def count(self) -> int:
        return self._groups[0].count()

    def sizes(self) -> Ordinals:
        return self.sizes_at(np.broadcast_to(0, self.count()))

    def sizes_at(self, ordinals: Ordinals) -> Ordinals:
        self._row_bytes = self._row_bytes or max(sum(group.row_bytes() for group in self._groups), 1)
        return np.broadcast_to(np.int64(self._row_bytes), len(ordinals))

    def fetch(self, ordinals: Ordinals) -> Samples:
        # A selection is to find the other names too, and drop them.
        entries: dict[str, Column] = dict.fromkeys(self._names, np.broadcast_to(False, len(ordinals)))
        gaps: dict[int, Any] = {}
        for group in self._groups if len(ordinals) else ():
            if not self._wanted.isdisjoint(group.fields):
                rows = group.rows_at(ordinals, self._wanted)
                entries, gaps = entries | rows.entries, {**rows.gaps, **gaps}
        return Samples(entries, len(ordinals), None, self._info, gaps)

    def identity(self, thorough: bool) -> object:
        sampled = np.arange(0, self.count(), self.count() // _SAMPLED_ROWS + 1)
        return [self.count(), digest_of(self.fetch(sampled).rows())]

    def stamp(self) -> object:
        checksum = 0
        for samples in self.read():
            assert isinstance(samples, Samples)
            for buffer in (each for column in samples.entries.values() for each in _buffers(column)):
                checksum = crc32c(buffer, checksum)
        return [self._names, self.identity(thorough=True), checksum]


def _buffers(column: Column) -> Iterator[Any]:
    if isinstance(column, Grouped):
        yield from (*_buffers(column.lengths), *_buffers(column.held))
    elif isinstance(column, Strings):
        yield from (*_buffers(column.sizes()), *_buffers(column.held))
    elif isinstance(column, np.ndarray):
        yield column.tobytes()
    else:
        yield digest_of(column).encode()
