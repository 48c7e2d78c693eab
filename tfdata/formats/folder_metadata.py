"""Hugging Face's image and audio folders, whose metadata file has a row for each file."""

import io
import posixpath
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError, UsageError, shown
from tfdata.core.fields import FeatureType, Field, Types, as_fields
from tfdata.core.sample import KEY, Sample
from tfdata.formats.listed import Deferred, Listed, info_of
from tfdata.formats.manifest.reader import manifest_source
from tfdata.formats.media import Media, media_of, without_extension
from tfdata.formats.root import as_path
from tfdata.formats.source import Source
from tfdata.formats.trees.tree import Tree, Unreadable
from tfdata.storage.inputs import BorrowedFile, InputFile

NO_ROW = -1
_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_FILE_COLUMN = re.compile(r"(?:(.+)_)?file_name(s?)")
_NUMBERS = {
    FeatureType.INT64: re.compile(r"0|-?[1-9]\d{0,17}", re.A),
    FeatureType.FLOAT32: re.compile(r"-?(0|[1-9]\d{0,6})(\.\d*)?([eE][-+]?\d{1,2})?", re.A),
}


@dataclass
class _Files(Deferred):
    files: list[Deferred]
    file_name = None

    def load(self) -> list[bytes]:
        return [file.load() for file in self.files]

    def size(self) -> int:
        return sum(file.size() for file in self.files)


def metadata_files(tree: Tree) -> list[int]:
    """Those that have a column of file names. Many other datasets have a `metadata.csv` too."""
    return [index for index in tree.called(*_NAMES) if _names_files(_opened(tree, index))]


def _opened(tree: Tree, index: int) -> InputFile:
    content = tree.content(index)
    return content.as_file() or BorrowedFile(io.BytesIO(content.load()), tree.path_of(index))


def _names_files(file: InputFile) -> bool:
    with file.open() as handle:
        # Parquet names its columns at its end.
        start = max((file.size or 0) - (1 << 16), 0) if file.name.endswith(".parquet") else 0
        return b"file_name" in handle.read_at(start, 1 << 16).lower()


class Metadata:
    """The rows of a tree's metadata files, numbered through."""

    def __init__(self, tree: Tree, files: list[int], types: Types | None) -> None:
        self.tree = tree
        self._folders = [posixpath.dirname(tree.names[index]) for index in files]
        if len(set(self._folders)) < len(files):
            raise UsageError("a folder has metadata files in several formats; keep one", file=tree.name)
        opened, declared = [_opened(tree, index) for index in files], as_fields(types)
        source = manifest_source(opened, types=declared)
        source.check_readable()
        self.file_columns = list(filter(_FILE_COLUMN.fullmatch, source.fields))
        if not self.file_columns:
            raise UsageError(
                'there is no column "file_name"; pass metadata=False (--no-metadata)', file=opened[0].name
            )
        self.file_columns.sort(key=lambda column: column != "file_name")
        self._use(source)
        are_text = all(file.name.endswith(".csv") for file in opened)
        untyped = source.fields.keys() - declared.keys() - {KEY, *self.file_columns} if are_text else ()
        if numbers := self._scan(untyped):
            self._use(manifest_source(opened, types=numbers | declared))
        entries = (_entry_of(column, self.media or "image") for column in self.file_columns)
        for entry in filter(self.fields.__contains__, entries):
            advice = "rename it, or pass metadata=False (--no-metadata)"
            raise UsageError(f"a file would replace this column; {advice}", file=opened[0].name, field=entry)

    @property
    def fits_classes(self) -> bool:
        """Whether it can describe class folders: it labels their files anew, or names none twice."""
        found = self.files[self.files != NO_ROW]
        return bool(len(found)) and (not self.labels_are_folders or len(np.unique(found)) == len(self.files))

    def _use(self, source: Source) -> None:
        self._parts = source.parts
        self._bounds = np.cumsum([0, *(part.count() for part in source.parts)])
        self.notes = source.notes()
        self.fields = {name: each for name, each in source.fields.items() if name not in self.file_columns}

    def _scan(self, untyped: Any) -> dict[str, Field]:
        """Find each row's file. Returns the types of a CSV's columns of numbers, as `datasets` finds them."""
        fitting = {name: list(_NUMBERS) for name in untyped}
        seen, files, named = set[str](), array("q"), array("q")
        self.labels_are_folders = True
        for folder, row in self._rows():
            path = self._first_path(folder, row)
            files.append(NO_ROW if path is None or (index := self.tree.find(path)) is None else index)
            if isinstance(row, Sample):
                cells = (cell for name in self.file_columns for cell in np.ravel(row.get(name, [])))
                found = (self.tree.find(_path(folder, str(cell))) for cell in cells)
                named.extend(index for index in found if index is not None)
                for name in fitting.keys() & row.keys():
                    fitting[name] = [kind for kind in fitting[name] if _NUMBERS[kind].fullmatch(row[name])]
                    seen.add(name)
                if "label" in row and f"/{row['label']}/" not in f"/{path}":
                    self.labels_are_folders = False
        self.files: Ordinals = np.asarray(files)
        """For each row, its first file."""
        self.named: Ordinals = np.asarray(named)
        """Every file that a row names."""
        kinds = (media_of(self.tree.names[index]) for index in files if index != NO_ROW)
        self.media = next(filter(None, kinds), None)
        return {name: Field(kinds[0]) for name, kinds in sorted(fitting.items()) if kinds and name in seen}

    def _rows(self) -> Iterator[tuple[str, Any]]:
        for folder, part in zip(self._folders, self._parts):
            yield from ((folder, row) for rows in part.read() for row in rows)

    def _first_path(self, folder: str, row: Any) -> str | None:
        cell = row.get(self.file_columns[0]) if isinstance(row, Sample) else None
        cell = next(iter(cell), None) if isinstance(cell, list) else cell
        return _path(folder, cell) if isinstance(cell, str) else None

    def items(self, rows: Ordinals, media: Media, prefix: str) -> Sequence[Listed | TFDataError]:
        """`prefix` is what keys leave out."""
        numbers = np.searchsorted(self._bounds, rows, side="right") - 1
        items: list[Any] = [None] * len(rows)
        for number in np.unique(numbers).tolist():
            slots, part = np.flatnonzero(numbers == number), self._parts[number]
            for slot, row in zip(slots.tolist(), part.fetch(rows[slots] - self._bounds[number])):
                is_bad = isinstance(row, TFDataError)
                items[slot] = row.at(file=part.name) if is_bad else self._item(number, row, media, prefix)
        return items

    def _item(self, number: int, row: Sample, media: Media, prefix: str) -> Listed | TFDataError:
        folder, name = self._folders[number], self._parts[number].name
        if (first := self._first_path(folder, row)) is None:
            return TFDataError(f"the row {shown(dict(row))} names no file", file=name)
        entries: dict[str, Any] = {KEY: without_extension(first.removeprefix(prefix))}
        info = dict(row.info)
        for column in filter(row.__contains__, self.file_columns):
            entry, cell = _entry_of(column, media), row.pop(column)
            files = [self._file(_path(folder, str(each)), name) for each in np.ravel(cell).tolist()]
            entries[entry] = _Files(files) if isinstance(cell, list) else files[0]
            info |= info_of({entry: Field(FeatureType.BYTES_LIST)} if isinstance(cell, list) else {})
        return Listed(entries | row, info)

    def _file(self, path: str, table: str) -> Deferred:
        if (index := self.tree.find(path)) is None:
            return Unreadable(f"{path!r}, which {table!r} names, does not exist")
        return self.tree.content(index)


def _entry_of(column: str, media: Media) -> str:
    entry, plural = _FILE_COLUMN.fullmatch(column).groups()  # type: ignore[union-attr]
    return entry or media + plural


def _path(folder: str, cell: str) -> str:
    return posixpath.normpath(posixpath.join(folder, as_path(cell)))
