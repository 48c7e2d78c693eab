"""Manifests as a source."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, get_args

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError, UsageError, check_choice, listed, shown
from tfdata.core.fields import FeatureType, Field, Types, as_fields
from tfdata.core.policy import Skip
from tfdata.core.sample import KEY
from tfdata.core.values import as_text
from tfdata.formats.listed import Listed, ListedPart, info_of, listed_source
from tfdata.formats.manifest import parquet
from tfdata.formats.manifest.cells import converter, plain_column
from tfdata.formats.manifest.delimited import DelimitedTable
from tfdata.formats.manifest.jsonl import JsonLinesTable
from tfdata.formats.manifest.pairs import PairsTable, first_lines, heading_of, looks_like_pair
from tfdata.formats.manifest.table import Cells, CellTable
from tfdata.formats.media import without_extension
from tfdata.formats.root import Root, as_path, root_of
from tfdata.formats.seekable import seekable
from tfdata.formats.source import Source, SourceReader
from tfdata.storage.inputs import InputFile, peek
from tfdata.storage.locations import display_name
from tfdata.storage.paths import PathLike, Paths, expand

ManifestFormat: TypeAlias = Literal["csv", "tsv", "jsonl", "parquet", "list"]

FORMATS_BY_EXTENSION: dict[str, ManifestFormat | None] = {
    "csv": "csv",
    "tsv": "csv",
    "tab": "csv",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
    "txt": None,
    "lst": None,
    "list": None,
}
_DIALECT_OPTIONS = ("separator", "quotes", "header_row", "columns")
_NARROW_AND_WIDE = [
    {Field(FeatureType.INT64), Field(FeatureType.FLOAT32)},
    {Field(FeatureType.INT64_LIST), Field(FeatureType.FLOAT32_LIST)},
]


class ManifestOptions(TypedDict, total=False):
    types: Types | None
    file_columns: str | Sequence[str] | Mapping[str, str]
    root: PathLike | None
    key_column: str | None
    format: ManifestFormat | None
    separator: str | None
    decimal: Literal[".", ","] | None
    quotes: bool
    header_row: int | None
    columns: Sequence[str] | None


class ManifestReader(SourceReader):
    """Reads CSV, TSV, JSON Lines, Parquet or "path label" lists as a sample for each row.

    A blank cell or a null gives no entry. The names in a CSV's header become lower case, unless an option
    spells them otherwise.

    - `types`: for columns that are not text in a CSV, or not what JSON or Parquet has them as.
    - `file_columns`: columns of paths, which are replaced by the files' bytes. `{"image": "path"}` keeps the
      column and adds an entry. Paths are relative to the manifest, or to `root`, a folder or an archive.
    - `key_column`: what gives `__key__`. By default, the first file's path without its extension.
    - `format`, `separator`: where they are not to be recognised. `quotes=False` takes quotes as plain text.
    - `decimal`: "," for numbers such as `1,5` and `1.000,5`.
    - `header_row`: the header's line, from 1. `columns`: the names, for a file without a header.
    """

    def __init__(
        self, paths: Paths, *, on_error: Skip | None = None, **options: Unpack[ManifestOptions]
    ) -> None:
        super().__init__(manifest_source(paths, **options), on_error)


def manifest_source(
    paths: Paths, spellings: Collection[str] = (), **options: Unpack[ManifestOptions]
) -> Source:
    """`spellings` are names by which later stages may ask for columns."""
    if unknown := options.keys() - ManifestOptions.__annotations__.keys():
        raise UsageError(
            f"{listed(sorted(unknown))} is not among the options {listed(ManifestOptions.__annotations__)}"
        )
    check_choice("format", options.get("format"), (None, *get_args(ManifestFormat)))
    check_choice("decimal", decimal := options.get("decimal"), (None, ".", ","))
    declared, given = as_fields(options.get("types")), options.get("file_columns") or ()
    names = [given] if isinstance(given, str) else given
    loaded = dict(names) if isinstance(names, Mapping) else {name: name for name in names}
    key_column = options.get("key_column")
    wanted = [
        *loaded.values(),
        *(name for name in declared if name not in loaded),
        *filter(None, [key_column]),
    ]
    files = [seekable(file, local=peek(file, 4) != parquet.MAGIC) for file in expand(paths)]
    tables = [_open_table(file, wanted, spellings, loaded, options) for file in files]
    if not loaded and isinstance(tables[0], PairsTable):
        loaded = {tables[0].path_column: tables[0].path_column}
    fields = _agreed_fields(files, tables, declared, loaded)
    shared_root = root_of(files[0], options["root"]) if options.get("root") is not None else None
    parts = [
        ManifestPart(file, table, shared_root or root_of(file, None), fields, loaded, key_column, decimal)
        for file, table in zip(files, tables)
    ]
    settings: dict[str, Any] = {name: field.type.value for name, field in declared.items()} | _dialect_of(
        options
    )
    settings |= {name: f"file({column})" for name, column in loaded.items()} | {KEY: key_column}
    settings |= {"decimal mark": decimal}
    description = (
        f"manifest({', '.join(f'{name}={value}' for name, value in settings.items() if value is not None)})"
    )
    return listed_source(description, parts, fields=fields, slow_to_load=bool(loaded))


def _dialect_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options about CSV that are not at their defaults."""
    given = {name: options.get(name) for name in _DIALECT_OPTIONS}
    return {name: value for name, value in given.items() if value is not None and value is not True}


def extension_of(name: str) -> str:
    name = name.lower()
    for ending in (".gz", ".bz2", ".xz", ".zst"):
        name = name.removesuffix(ending)
    return name.rpartition(".")[2]


def _format_of(file: InputFile) -> ManifestFormat:
    if peek(file, 4) == parquet.MAGIC:
        return "parquet"
    if named := FORMATS_BY_EXTENSION.get(extension_of(file.name)):
        return named
    lines = first_lines(file)
    if lines and lines[0].startswith(("{", "[")):
        return "jsonl"
    return "list" if lines and looks_like_pair(lines[heading_of(lines)]) else "csv"


def _open_table(
    file: InputFile,
    wanted: list[str],
    spellings: Collection[str],
    loaded: dict[str, str],
    options: ManifestOptions,
) -> CellTable:
    dialect = _dialect_of(options)
    is_delimited = bool(dialect)
    try:
        format = options.get("format") or _format_of(file)
        table: CellTable
        if format in ("csv", "tsv") or (is_delimited and format == "list" and not options.get("format")):
            dialect["separator"] = dialect.get("separator") or ("\t" if format == "tsv" else None)
            table = DelimitedTable(file, wanted, spellings, **dialect)
        elif is_delimited:
            raise UsageError(f"{listed(_DIALECT_OPTIONS)} are for CSV and TSV, but this is {format}")
        elif format == "list":
            table = PairsTable(file, next(iter(loaded.values()), None))
        else:
            table = JsonLinesTable(file) if format == "jsonl" else parquet.ParquetTable(file)
        if table.fields and (absent := [name for name in wanted if name not in table.fields]):
            raise UsageError(f"there is no column {listed(absent)}; the columns are {listed(table.fields)}")
    except TFDataError as error:
        raise error.at(file=file.name)  # noqa: B904
    return table


def _agreed_fields(
    files: list[InputFile], tables: list[CellTable], declared: dict[str, Field], loaded: dict[str, str]
) -> dict[str, Field]:
    fields: dict[str, Field] = {}
    for file, table in zip(files, tables):
        for name, field in table.fields.items():
            if loaded.get(name, name) != name:
                raise UsageError(
                    "a file would replace this column; load it under another name", file=file.name, field=name
                )
            if name in declared or name in loaded or name == KEY:
                continue
            if field is None:
                reason = f"this column holds {table.disagreement(name)}; declare its type"
                raise UsageError(reason, file=file.name, field=name)
            earlier = fields.setdefault(name, field)
            if {earlier, field} in _NARROW_AND_WIDE:
                fields[name] = field if field.type.kind == "float_list" else earlier
            elif earlier != field:
                reason = (
                    f"this column is {field.type.name} here, but {earlier.type.name} before; declare its type"
                )
                raise UsageError(reason, file=file.name, field=name)
    return fields | declared


class ManifestPart(ListedPart):
    file: InputFile

    def __init__(
        self,
        file: InputFile,
        table: CellTable,
        root: Root,
        fields: dict[str, Field],
        loaded: dict[str, str],
        key_column: str | None,
        decimal: str | None,
    ) -> None:
        self.name = file.name
        self.file = file
        self.notes = table.notes
        self._table = table
        self._root = root
        self._loaded = loaded
        self._key_column = key_column or (KEY if KEY in table.fields else None)
        self._fields = fields
        self._decimal = decimal
        separator = table.separator if isinstance(table, DelimitedTable) else None
        self._converters = {
            name: converter(field, decimal, separator) for name, field in fields.items() if name not in loaded
        }
        self._defaults = {name: field.default for name, field in fields.items() if field.has_default}
        self._info = info_of(fields)
        self._sizes: Ordinals | None = None
        self.check_unchanged()

    def count(self) -> int:
        return self._table.count()

    def sizes(self) -> Ordinals:
        if self._sizes is None:
            self._sizes = self._table.sizes() + (self.file_sizes() if self._loaded else 0)
        return self._sizes

    def sizes_at(self, ordinals: Ordinals) -> Ordinals:
        return self._table.sizes_at(ordinals)

    def stamp(self) -> object:
        return [self.file.stamp, self._loaded and (self._root.stamp() or self.file_stamps())]

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Any]]:
        if not isinstance(self._table, parquet.ParquetTable):
            return super().read(start, stop)
        self.check_unchanged()
        self._root.check_unchanged()
        return map(self._items, self._table.rows_in_order(start, self.count() if stop is None else stop))

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        self.check_unchanged()
        self._root.check_unchanged()
        return self._items(self._table.rows(np.asarray(ordinals))) if len(ordinals) else []

    def _items(self, rows: Iterable[tuple[int, Cells | TFDataError]]) -> Sequence[Listed | TFDataError]:
        rows = list(rows)
        if alike := self._alike_items(rows):
            return alike
        return [
            cells.at(row=row) if isinstance(cells, TFDataError) else self._item(row, cells)
            for row, cells in rows
        ]

    def _alike_items(self, rows: list[tuple[int, Any]]) -> list[Listed] | None:
        """What `_item` gives for good rows that fill the same columns, made a column at a time."""
        numbers, cells = [row[0] for row in rows], [row[1] for row in rows]
        if self._loaded or self._defaults or self._key_column or set(map(type, cells)) != {dict}:
            return None
        names = tuple(cells[0])
        if set(map(tuple, cells)) != {names} or not names or not self._converters.keys() >= set(names):
            return None
        columns = []
        for name, column in zip(names, map(list, zip(*map(dict.values, cells)))):
            converted = plain_column(self._fields[name], column, self._decimal)
            if converted is None:
                try:
                    converted = list(map(self._converters[name], column))
                except TFDataError:
                    return None
                if type(None) in map(type, converted):
                    return None
            columns.append(converted)
        entries = map(dict, map(zip, repeat(names), zip(*columns)))
        return list(map(tuple.__new__, repeat(Listed), zip(entries, repeat(self._info), numbers)))

    def _item(self, row: int, cells: Cells) -> Listed | TFDataError:
        entries: dict[str, Any] = {}
        name = self._key_column
        try:
            if name is not None:
                if name not in cells:
                    raise TFDataError("the key's cell is blank")
                entries[KEY] = as_text(cells[name])
            for name, column in self._loaded.items():
                if (cell := cells.get(column, "")) != "":
                    if not isinstance(cell, str):
                        raise TFDataError(f"{shown(cell)} is not a path")
                    path = as_path(cell)
                    entries.setdefault(KEY, without_extension(display_name(path)))
                    entries[name] = self._root.file(path)
            for name, cell in (self._defaults | cells if self._defaults else cells).items():
                convert = self._converters.get(name)
                if convert is not None and cell is not None and (value := convert(cell)) is not None:
                    entries[name] = value
        except TFDataError as error:
            return error.at(row=row, key=entries.get(KEY), field=name)
        return Listed(entries, self._info, row)
