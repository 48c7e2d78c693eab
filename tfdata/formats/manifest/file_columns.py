"""From a cell to the file that it names, by its path or by an id that lacks the extension."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tfdata.core.errors import TFDataError, listed, shown
from tfdata.formats.listed import Deferred
from tfdata.formats.media import media_of, without_extension
from tfdata.formats.root import Root, as_path
from tfdata.formats.trees.folder import StoredFile
from tfdata.formats.trees.tree import Unreadable
from tfdata.storage.locations import display_name, is_url, is_web

_TEMPLATE = re.compile(r"([^{}]*)\{([^{}]+)\}([^{}]*)")


class PathTemplate(NamedTuple):
    """A column, and what stands around its cells in a path: `wavs/{id}.wav`, or only `path`."""

    before: str
    column: str
    after: str

    @classmethod
    def of(cls, text: str) -> "PathTemplate":
        match = _TEMPLATE.fullmatch(text)
        return cls(*match.groups()) if match else cls("", text, "")


class FileColumn:
    """The files of the entry `name`. `first_cell` gives the column's first cell."""

    def __init__(self, name: str, template: PathTemplate, root: Root, first_cell: Callable[[], Any]) -> None:
        self.column = template.column
        self._name = name
        self._template = template
        self._root = root
        self._first_cell = first_cell

    def key_and_file(self, cell: Any) -> tuple[str, Deferred]:
        path = self._path(cell)
        name, file = display_name(path), self._root.file(path)
        if self._template.after or media_of(path):
            return without_extension(name), file
        if isinstance(file, StoredFile) and is_url(file.location):
            if is_web(file.location) and not is_url(path):
                file = _OnTheWeb(file.location, file.file_name, advice=self._advice(".jpg"))
            if is_web(file.location) or self._has_whole_urls:
                return without_extension(name), file
        elif file.size():  # It is there as it is written, and loading it will not ask again.
            return without_extension(name), file
        extensions = self._root.extensions_of(path)
        if not extensions or "" in extensions:
            return without_extension(name), file
        if len(extensions) > 1:
            fitting = listed([name + extension for extension in extensions])
            wanted = next(filter(media_of, extensions), extensions[0])
            return name, Unreadable(f"{shown(name)} could be any of {fitting}; {self._advice(wanted)}")
        return name, self._root.file(path + extensions[0])

    def _path(self, cell: Any) -> str:
        if not isinstance(cell, str) and type(cell) is not int:
            raise TFDataError(f"{shown(cell)} is not a path")
        return as_path(f"{self._template.before}{cell}{self._template.after}")

    @cached_property
    def _has_whole_urls(self) -> bool:
        """Listing a bucket can take long, and asking for each file longer, so the first row decides."""
        cell = self._first_cell()
        return isinstance(cell, str | int) and self._root.file(self._path(str(cell))).size() > 0

    def _advice(self, extension: str) -> str:
        template = f"{self._template.before}{{{self.column}}}{extension}"
        option = f'file_columns={{"{self._name}": "{template}"}}'
        return f"name the extension, as in {option} (--file-column '{self._name}={template}')"


@dataclass
class _OnTheWeb(StoredFile):
    advice: str = ""

    def load(self) -> bytes:
        try:
            return super().load()
        except TFDataError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                raise
            reason = f"{error.reason}; a web server cannot be searched, so if this is an id, {self.advice}"
            raise TFDataError(reason) from error.__cause__
