"""Manifests as a source."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack, get_args

from tfdata.core.errors import TFDataError, UsageError, check_choice, listed
from tfdata.core.fields import FeatureType, Field, Found, Types, as_fields
from tfdata.core.policy import Skip
from tfdata.core.sample import KEY
from tfdata.core.schema import Schema, merged
from tfdata.formats.listed import listed_source
from tfdata.formats.manifest import parquet
from tfdata.formats.manifest.delimited import DelimitedTable
from tfdata.formats.manifest.file_columns import PathTemplate
from tfdata.formats.manifest.folders import Partition, partitions_of
from tfdata.formats.manifest.jsonl import JsonArrayTable, JsonLinesTable
from tfdata.formats.manifest.lines import TEXT, LinesTable
from tfdata.formats.manifest.pairs import PairsTable
from tfdata.formats.manifest.part import ManifestPart, Reading
from tfdata.formats.manifest.recognition import ManifestFormat, format_of
from tfdata.formats.manifest.table import CellTable
from tfdata.formats.root import Root, root_of
from tfdata.formats.seekable import seekable
from tfdata.formats.shard_folders import found_files
from tfdata.formats.source import Source, SourceReader
from tfdata.storage.inputs import InputFile, peek
from tfdata.storage.paths import PathLike, Paths
from tfdata.storage.sidecars import Sidecars

_DIALECT_OPTIONS = ("separator", "quotes", "header_row", "columns")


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
    """Reads CSV, TSV, JSON, JSON Lines, Parquet, "path label" lists or lines of text: a sample for each row.

    `paths` may be a folder of such files, and names such as `label=cat` in such a folder are columns.
    A blank cell or a null gives no entry. The names in a CSV's header become lower case, unless an option
    spells them otherwise.

    - `types`: for columns that are not text in a CSV, or not what JSON or Parquet has them as.
    - `file_columns`: columns of paths, which are replaced by the files' bytes. `{"image": "path"}` keeps the
      column and adds an entry. Paths are relative to the manifest, or to `root`, a folder or an archive.
      A path may lack its extension if one file fits, and `{"audio": "wavs/{id}.wav"}` is made from a cell.
    - `key_column`: what gives `__key__`. By default, the first file's path without its extension.
    - `format`, `separator`: where they are not to be recognised. `quotes=False` takes quotes as plain text.
    - `decimal`: "," for numbers such as `1,5` and `1.000,5`.
    - `header_row`: the header's line, from 1. `columns`: the names, for a file without a header.

    >>> ManifestReader("testdata/shapes.csv", types={"corners": "int64"}).read()["corners"]
    0
    """

    def __init__(
        self, paths: Paths, *, on_error: Skip | None = None, **options: Unpack[ManifestOptions]
    ) -> None:
        super().__init__(manifest_source(paths, **options), on_error)


def manifest_source(
    paths: Paths,
    spellings: Collection[str] = (),
    opens_binaries: bool = False,
    **options: Unpack[ManifestOptions],
) -> Source:
    """`spellings` are names by which later stages may ask for columns. See `ParquetTable` for the other."""
    if unknown := options.keys() - ManifestOptions.__annotations__.keys():
        raise UsageError(
            f"{listed(sorted(unknown))} is not among the options {listed(ManifestOptions.__annotations__)}"
        )
    check_choice("format", options.get("format"), (None, *get_args(ManifestFormat)))
    check_choice("decimal", decimal := options.get("decimal"), (None, ".", ","))
    declared, given = as_fields(options.get("types")), options.get("file_columns") or ()
    names = [given] if isinstance(given, str) else given
    loaded = (
        dict(names) if isinstance(names, Mapping) else {PathTemplate.of(each).column: each for each in names}
    )
    key_column = options.get("key_column")
    path_columns = {name: PathTemplate.of(text).column for name, text in loaded.items()}
    wanted = [
        *path_columns.values(),
        *(name for name in declared if name not in loaded),
        *filter(None, [key_column]),
    ]
    originals = found_files(paths)
    files = [seekable(file, local=peek(file, 4) != parquet.MAGIC) for file in originals]
    opener = _Opener(wanted, spellings, path_columns, opens_binaries, options)
    partitions = partitions_of(originals, originals.base, list(declared))
    tables = list(map(opener.table, files, originals, partitions))
    parquet.unify_nested_types([table for table in tables if isinstance(table, parquet.ParquetTable)])
    if not loaded and isinstance(tables[0], PairsTable):
        loaded = path_columns = {tables[0].path_column: tables[0].path_column}
    found, unreadable = _agreed_fields(files, tables, {*declared, *loaded}, path_columns)
    found = {name: _with_room(each) for name, each in found.items()}
    stored = {name for table in tables for name in table.stored}
    if key_column or KEY not in stored:
        found.pop(KEY, None)
    fields = {name: each if name in stored else _as_feature(each) for name, each in found.items()} | declared
    reading = Reading(fields, found | declared, loaded, key_column, decimal, list(unreadable))
    roots = _roots(files, options.get("root"))
    parts = [ManifestPart(*each, reading) for each in zip(files, tables, roots)]
    has_key = key_column or loaded or any(table.has_values(KEY) for table in tables)
    schema: Schema = {KEY: Found(FeatureType.TEXT)} if has_key else {}
    schema |= {**dict.fromkeys(loaded, Found(FeatureType.BYTES)), **reading.exact_fields}
    settings: dict[str, Any] = {name: field.type.value for name, field in declared.items()} | _dialect_of(
        options
    )
    settings |= {name: f"file({column})" for name, column in loaded.items()} | {KEY: key_column}
    settings |= {"decimal mark": decimal}
    description = (
        f"manifest({', '.join(f'{name}={value}' for name, value in settings.items() if value is not None)})"
    )
    known = {"fields": fields, "schema": schema, "unreadable": unreadable}
    if loaded:
        return listed_source(description, parts, slow_to_load=True, **known)
    return replace(listed_source(description, parts, gives_columns=True, **known), load_only=None)


def _roots(files: list[InputFile], root: PathLike | None) -> list[Root]:
    """Manifests share a root where they can, and so what it has listed."""
    folders = [posixpath.dirname(file.location or "") if root is None else "" for file in files]
    roots = {folder: root_of(file, root) for folder, file in dict(zip(folders, files)).items()}
    return [roots[folder] for folder in folders]


def _dialect_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options about CSV that are not at their defaults."""
    given = {name: options.get(name) for name in _DIALECT_OPTIONS}
    return {name: value for name, value in given.items() if value is not None and value is not True}


class _Opener:
    def __init__(
        self,
        wanted: list[str],
        spellings: Collection[str],
        loaded: dict[str, str],
        opens_binaries: bool,
        options: ManifestOptions,
    ) -> None:
        self._wanted = wanted
        self._spellings = spellings
        self._path_column = next(iter(loaded.values()), None)
        self._opens_binaries = opens_binaries
        self._format = options.get("format")
        self._dialect = _dialect_of(options)
        self._sidecars = Sidecars()

    def table(self, file: InputFile, original: InputFile, partition: Partition) -> CellTable:
        """`original` is the file as it is stored, which may be compressed."""
        try:
            table = self._opened(file, original, partition)
            if isinstance(table, DelimitedTable | JsonLinesTable) and (table.fields or table.count()):
                table.add_constants(partition)
            names = [*table.fields, *table.unreadable]
            if names and (absent := [name for name in self._wanted if name not in names]):
                raise UsageError(f"there is no column {listed(absent)}; the columns are {listed(names)}")
        except TFDataError as error:
            raise error.at(file=file.name)  # noqa: B904
        return table

    def _opened(self, file: InputFile, original: InputFile, partition: Partition) -> CellTable:
        dialect = dict(self._dialect)
        has_columns = bool(dialect or {*self._wanted, *self._spellings} - {TEXT, KEY})
        format = self._format or format_of(file, has_columns)
        if format in ("csv", "tsv") or (dialect and format == "list" and not self._format):
            dialect["separator"] = dialect.get("separator") or ("\t" if format == "tsv" else None)
            return DelimitedTable(file, self._wanted, self._spellings, **dialect)
        if dialect:
            raise UsageError(f"{listed(_DIALECT_OPTIONS)} are for CSV and TSV, but this is {format}")
        if format == "parquet":
            return parquet.ParquetTable(file, partition, self._opens_binaries)
        if format == "jsonl":
            return JsonLinesTable(file, self._sidecars.types_of(original))
        if format == "list":
            return PairsTable(file, self._path_column)
        return JsonArrayTable(file) if format == "json" else LinesTable(file)


def _agreed_fields(
    files: list[InputFile], tables: list[CellTable], given: set[str], loaded: dict[str, str]
) -> tuple[dict[str, Field], dict[str, TFDataError]]:
    """The types of the columns, and the errors of those with none. `given` ones only keep their place."""
    fields: dict[str, Field] = {}
    typed: set[str] = set()
    unreadable: dict[str, TFDataError] = {}
    for file, table in zip(files, tables):
        for name, error in table.unreadable.items():
            if name not in given and name != KEY:
                unreadable.setdefault(name, error.at(file=file.name))
        for name, field in table.fields.items():
            if loaded.get(name, name) != name:
                raise UsageError(
                    "a file would replace this column; load it under another name", file=file.name, field=name
                )
            earlier = fields.setdefault(name, field)
            if name in table.untyped or name in given:
                continue
            if (both := _widened(earlier, field) if name in typed else field) is not None:
                fields[name] = both
            elif name != KEY:
                reason = f"this column is {field.type.name} here, but {earlier.type.name} before"
                reason = (
                    reason if field.type != earlier.type else "this column has another type here than before"
                )
                unreadable.setdefault(
                    name, UsageError(f"{reason}; declare its type", file=file.name, field=name)
                )
            typed.add(name)
    return {
        name: each for name, each in fields.items() if name not in unreadable and name not in loaded
    }, unreadable


def _widened(one: Field, other: Field) -> Field | None:
    if (one.type.is_list, one.encoding, one.steps) != (other.type.is_list, other.encoding, other.steps):
        return None
    if (
        isinstance(one, Found)
        and isinstance(other, Found)
        and one.arrow
        and other.arrow
        and one.arrow != other.arrow
    ):
        from tfdata.formats.arrow.unifying import common_column

        if one.type.is_text and other.type.is_text:  # Such as times in two units.
            return common_column(one, other)
    kinds = {one.type.kind, other.type.kind}
    dtypes = {str(one.dtype), str(other.dtype)}
    if "uint64" in dtypes and all(name.startswith("uint") for name in dtypes) and one.shape == other.shape:
        return one if str(one.dtype) == "uint64" else other
    if (
        "bytes_list" in kinds
        or "float_list" not in kinds
        or (len(kinds) == 1 and str(one.dtype) == str(other.dtype))
    ):
        return merged(one, other)
    return Found(FeatureType("float32" + "_list" * one.type.is_list), dtype="float64", steps=one.steps)


def _with_room(field: Field) -> Field:
    """A function gets int64 for any output, so that its sums do not wrap. A table gets the type back."""
    is_narrow = field.dtype is not None and field.dtype.kind in "iu" and field.dtype.itemsize < 8
    return replace(field, dtype=None) if is_narrow and field.encoding is None else field


def _as_feature(field: Field) -> Field:
    """As an Example holds it: numbers are int64 or float32, and lists are flat."""
    return replace(field, shape=None, dtype=None)
