"""One manifest as a part of a source. Its items are columns of samples, unless they name files."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tfdata.core import values
from tfdata.core.columns import Column, Grouped, Nullable, Ordinals, joined
from tfdata.core.errors import TFDataError, shown
from tfdata.core.fields import FeatureType, Field, Found
from tfdata.core.sample import KEY, EntryInfo
from tfdata.core.samples import Samples
from tfdata.formats.listed import Deferred, Listed, ListedPart, info_of
from tfdata.formats.manifest.cells import Convert, converter, typed_column
from tfdata.formats.manifest.delimited import DelimitedTable
from tfdata.formats.manifest.parquet import ParquetTable
from tfdata.formats.manifest.table import Block, CellTable
from tfdata.formats.media import without_extension
from tfdata.formats.root import Root, as_path
from tfdata.formats.shared_files import SharedFile
from tfdata.storage.inputs import InputFile
from tfdata.storage.locations import display_name

_ROWS_AT_ONCE = 4096
_TEXT = Field(FeatureType.TEXT)


@dataclass(frozen=True)
class Reading:
    """What the parts of one source make of their columns."""

    fields: Mapping[str, Field]
    exact_fields: Mapping[str, Field]
    """For a table as output, which can hold what the files do."""
    loaded: Mapping[str, str]
    """For each entry that holds a file, the column with its path."""
    key_column: str | None
    decimal: str | None
    unreadable: Collection[str]
    roundings: values.Roundings = field(default_factory=values.Roundings)
    _exact: dict[tuple[str, ...] | None, "Reading"] = field(default_factory=dict, init=False)

    @cached_property
    def info(self) -> dict[str, EntryInfo]:
        return info_of(self.fields)

    def exact_in(self, names: tuple[str, ...] | None) -> "Reading":
        if names not in self._exact:  # The parts are to share it, and so their info.
            wide = {
                name: each
                for name, each in self.exact_fields.items()
                if name in (names or ()) and each.is_wide
            }
            fields = self.exact_fields if names is None else {**self.fields, **wide}
            self._exact[names] = replace(self, fields=fields)
        return self._exact[names]


class ManifestPart(ListedPart):
    file: InputFile

    def __init__(self, file: InputFile, table: CellTable, root: Root, reading: Reading) -> None:
        self.name = file.name
        self.file = file
        self.notes = table.notes
        self._table = table
        self._root = root
        self._reading = reading
        has_plain_key = table.has_values(KEY) and KEY not in reading.fields
        self._key_column = reading.key_column or (KEY if has_plain_key else None)
        self._keeps: Callable[[str], bool] | None = None
        self._sizes: Ordinals | None = None
        self._plan_columns()
        self.check_unchanged()

    def _plan_columns(self) -> None:
        reading, table = self._reading, self._table
        separator = table.separator if isinstance(table, DelimitedTable) else None
        self._converters: dict[str, Convert | None] = {
            name: converter(field, reading.decimal, separator)
            if not self._keeps or self._keeps(name)
            else None
            for name, field in reading.fields.items()
            if name not in reading.loaded and (name != KEY or self._key_column is None)
        }
        self._converters |= dict.fromkeys(reading.unreadable if self._keeps else ())
        wanted = [name for name, convert in self._converters.items() if convert is not None]
        self._columns = {*wanted, *reading.loaded.values(), *filter(None, [self._key_column])}
        if not reading.loaded:
            self.items_at_once = _ROWS_AT_ONCE

    def _changed(self, reading: Reading, keeps: Callable[[str], bool] | None) -> "ManifestPart":
        part = copy(self)
        part._reading, part._keeps = reading, keeps
        part._plan_columns()
        return part

    def selecting(self, keeps: Callable[[str], bool]) -> "ManifestPart":
        return self._changed(self._reading, keeps)

    def exactly(self, names: Collection[str] | None) -> "ManifestPart":
        return self._changed(self._reading.exact_in(None if names is None else tuple(names)), self._keeps)

    def count(self) -> int:
        return self._table.count()

    def sizes(self) -> Ordinals:
        if not self._reading.loaded:
            return self._table.sizes()
        if self._sizes is None:
            self._sizes = self._table.sizes() + self.file_sizes()
        return self._sizes

    def sizes_at(self, ordinals: Ordinals) -> Ordinals:
        return self._table.sizes_at(ordinals)

    def stamp(self) -> object:
        return [self.file.stamp, self._reading.loaded and (self._root.stamp() or self.file_stamps())]

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Any]]:
        if not isinstance(self._table, ParquetTable):
            return super().read(start, stop)
        self.check_unchanged()
        self._root.check_unchanged()
        stop = self.count() if stop is None else stop
        return map(self._items, self._table.blocks_in_order(start, stop, self._columns))

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        self.check_unchanged()
        self._root.check_unchanged()
        if not len(ordinals):
            return []
        items: Any = joined(list(map(self._items, self._table.blocks(np.asarray(ordinals), self._columns))))
        return items  # type: ignore[no-any-return]

    def _items(self, block: Block) -> Sequence[Any]:
        errors, count = dict(block.errors), len(block.numbers)
        blank = Nullable.of([], np.zeros(count, bool))
        entries: dict[str, Column] = {}
        if (key_column := self._key_column) is not None:
            entries[KEY] = self._typed(
                key_column, _TEXT, values.as_text, block.columns.get(key_column, blank), errors
            )
            for slot in np.flatnonzero(~Nullable.around(entries[KEY]).present).tolist():
                errors.setdefault(slot, TFDataError("the key's cell is blank", field=key_column))
        for name, convert in self._converters.items():
            if convert is None:  # A selection is to find the name, and drop it.
                entries[name] = np.broadcast_to(False, count)
                continue
            field = self._reading.fields[name]
            if name in block.columns or field.has_default or (isinstance(field, Found) and field.keeps_name):
                entries[name] = self._typed(name, field, convert, block.columns.get(name, blank), errors)
        samples = Samples(entries, count, None, self._reading.info)
        for slot, error in errors.items():
            is_named = key_column is not None and error.field not in (None, key_column)
            error.at(row=int(block.numbers[slot]), key=entries[KEY][slot] if is_named else None)
        if not self._reading.loaded:
            return replace(samples, gaps=errors)
        paths = {
            name: list(block.columns.get(column, blank)) for name, column in self._reading.loaded.items()
        }
        uses = Counter(cell for cells in paths.values() for cell in cells if isinstance(cell, str) and cell)
        shared = {cell: SharedFile(self._root.file(as_path(cell))) for cell in uses if uses[cell] > 1}
        rows = zip(samples.rows(), block.numbers.tolist())
        return [
            self._with_files(
                row, number, {name: cells[slot] for name, cells in paths.items()}, shared, errors.get(slot)
            )
            for slot, (row, number) in enumerate(rows)
        ]

    def _typed(
        self, name: str, field: Field, convert: Convert, column: Column, errors: dict[int, TFDataError]
    ) -> Column:
        """Adds to `errors`, where a row keeps its first."""
        reading = self._reading
        is_own = self._table.holds_typed_values and type(field) is Found and name not in self._table.stored
        if is_own and reading.fields is reading.exact_fields:
            column = (
                _with_int64(column) if field.type.kind == "int64_list" and field.dtype is None else column
            )
            return replace(column, omits=True) if type(column) is Nullable else column
        check = partial(reading.roundings.check, name) if type(field) is Found and not field.is_wide else None
        typed, failures = typed_column(field, column, convert, reading.decimal, check)
        for slot, error in failures.items():
            errors.setdefault(slot, error.at(field=name))
        return typed

    def _with_files(
        self,
        row: dict[str, Any],
        number: int,
        paths: Mapping[str, Any],
        shared: Mapping[str, Deferred],
        error: TFDataError | None,
    ) -> Listed | TFDataError:
        entries = {KEY: row[KEY]} if KEY in row else {}
        for name, cell in paths.items():
            if cell is not None and cell != "":
                if not isinstance(cell, str):
                    return error or TFDataError(f"{shown(cell)} is not a path", row=number, field=name)
                path = as_path(cell)
                entries.setdefault(KEY, without_extension(display_name(path)))
                entries[name] = shared.get(cell) or self._root.file(path)
        if error is not None:
            return error if error.field in (None, self._key_column) else error.at(key=entries.get(KEY))
        return Listed(entries | row, self._reading.info, number)


def _with_int64(column: Column) -> Column:
    if isinstance(column, Grouped):
        return replace(column, values=_with_int64(column.held), bounds=column.bounds - column.bounds[0])
    return (
        column.astype(np.int64, copy=False)
        if isinstance(column, np.ndarray) and column.dtype != np.uint64
        else column
    )
