"""One manifest as a part of a source. Its items are columns of samples, unless they name files."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tfdata.core import values
from tfdata.core.columns import Column, Grouped, Nullable, Ordinals, joined
from tfdata.core.errors import TFDataError
from tfdata.core.fields import FeatureType, Field, Found
from tfdata.core.sample import KEY, EntryInfo
from tfdata.core.samples import Samples
from tfdata.formats.listed import Listed, ListedPart, info_of
from tfdata.formats.manifest.cells import Convert, converter, typed_column
from tfdata.formats.manifest.delimited import DelimitedTable
from tfdata.formats.manifest.file_columns import FileColumn, PathTemplate
from tfdata.formats.manifest.parquet import ParquetTable
from tfdata.formats.manifest.table import Block, CellTable
from tfdata.formats.root import Root
from tfdata.formats.shared_files import SharedFile
from tfdata.storage.inputs import InputFile

_ROWS_AT_ONCE = 4096
_TEXT = Field(FeatureType.TEXT)


@dataclass(frozen=True)
class Reading:
    """What the parts of one source make of their columns."""

    fields: Mapping[str, Field]
    exact_fields: Mapping[str, Field]
    """For a table as output, which can hold what the files do."""
    loaded: Mapping[str, str]
    """For each entry that holds a file, the column with its path, or a template such as `{id}.wav`."""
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
        templates = {name: PathTemplate.of(text) for name, text in reading.loaded.items()}
        self._file_columns = {
            name: FileColumn(name, each, root, partial(_first_cell, table, each.column))
            for name, each in templates.items()
        }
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
        of_paths = (each.column for each in self._file_columns.values())
        self._columns = {*wanted, *of_paths, *filter(None, [self._key_column])}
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
        files = self._files(block, blank, errors)
        rows = zip(samples.rows(), block.numbers.tolist(), files)
        return [self._with_files(*row, errors.get(slot)) for slot, row in enumerate(rows)]

    def _files(self, block: Block, blank: Column, errors: dict[int, TFDataError]) -> list[dict[str, Any]]:
        """For each row, its files and the key that the first gives. Adds to `errors`."""
        rows: list[dict[str, Any]] = [{} for _ in block.numbers]
        first_uses: dict[str, tuple[dict[str, Any], str]] = {}
        for name, column in self._file_columns.items():
            for slot, (row, cell) in enumerate(zip(rows, block.columns.get(column.column, blank))):
                if cell is None or (isinstance(cell, str) and not cell):
                    continue
                try:
                    key, file = column.key_and_file(cell)
                except TFDataError as error:
                    if not error.skippable:
                        raise
                    errors.setdefault(slot, error.at(row=int(block.numbers[slot]), field=name))
                    continue
                row.setdefault(KEY, key)
                row[name] = file
                if (place := getattr(file, "location", file.file_name)) is None:
                    continue
                first_row, first_name = first_uses.setdefault(place, (row, name))
                if (first := first_row[first_name]) is not file:
                    shared = first if isinstance(first, SharedFile) else SharedFile(first)
                    row[name] = first_row[first_name] = shared
        return rows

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
        self, row: dict[str, Any], number: int, files: dict[str, Any], error: TFDataError | None
    ) -> Listed | TFDataError:
        entries = files | row
        if error is not None:
            return error if error.field in (None, self._key_column) else error.at(key=entries.get(KEY))
        return Listed(entries, self._reading.info, number)


def _first_cell(table: CellTable, column: str) -> Any:
    if isinstance(table, ParquetTable):
        blocks = table.blocks_in_order(0, 1, [column])
    else:
        blocks = table.blocks(np.arange(1), [column])
    return next((cell for block in blocks for cell in block.columns.get(column, ())), None)


def _with_int64(column: Column) -> Column:
    if isinstance(column, Grouped):
        return replace(column, values=_with_int64(column.held), bounds=column.bounds - column.bounds[0])
    return (
        column.astype(np.int64, copy=False)
        if isinstance(column, np.ndarray) and column.dtype != np.uint64
        else column
    )
