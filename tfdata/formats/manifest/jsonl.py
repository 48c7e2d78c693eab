"""JSON Lines, and JSON arrays of objects."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, shown
from tfdata.core.fields import REQUIRED, FeatureType, Field, Found
from tfdata.core.schema import Schema, found
from tfdata.formats.json_elements import array_elements
from tfdata.formats.json_values import TAG_START, Steps, untagged
from tfdata.formats.manifest.table import MAX_ROW_BYTES, Cells, TextRow, TextTable, decoded, text_rows
from tfdata.storage.inputs import InputFile

MAX_COLUMNS = 100_000
_REMEMBERED_SHAPES = 1024
_JSON = Found(FeatureType.BYTES, encoding="json")
_NUMBERS, _STRINGS = (bool, int, float), (str, bytes)
"""Each from the narrowest to the widest."""
_NAMES = {bool: "booleans", int: "whole numbers", float: "numbers", str: "text", bytes: "bytes"}
_TYPES = {bool: ("int64", bool), int: ("int64", None), float: ("float32", float), str: ("text", None)}


class _Kind(NamedTuple):
    item: type | None
    """`dict` for whatever is nested, and `None` if there are no items."""
    is_list: bool = False
    steps: bool = False

    def __str__(self) -> str:
        items = "nothing" if self.item is None else _NAMES.get(self.item, "nested values")
        return "steps of " * self.steps + "lists of " * self.is_list + items


class JsonLinesTable(TextTable):
    """Every row is parsed once beforehand, since the last one may be the first with a fraction.

    `stored` are the types that tfdata wrote the file with, if it did.
    """

    def __init__(self, file: InputFile, stored: Schema | None = None) -> None:
        super().__init__(file)
        kinds: dict[str, dict[_Kind, int]] = {}  # For each column, the first row with each kind of value.
        shapes: set[tuple[Any, ...]] = set()
        for row in self._rows():
            self.add(row)
            with suppress(TFDataError):  # Reading the row will say so.
                cells = self.parse(decoded(row.data))
                shape = (*cells, *map(type, cells.values()))
                if list in shape or Steps in shape or shape not in shapes:
                    if len(shapes) < _REMEMBERED_SHAPES:
                        shapes.add(shape)
                    for name, value in cells.items():
                        seen = kinds.setdefault(name, {})
                        if value is not None:
                            seen.setdefault(_kind(value), row.line)
            if len(kinds) > MAX_COLUMNS:
                raise TFDataError(f"the rows have over {MAX_COLUMNS:,} different names", row=row.line)
        for name, seen in kinds.items():
            self._add_column(name, seen, (stored or {}).get(name))

    def _rows(self) -> Iterator[TextRow]:
        for row in text_rows(self._file):
            if not self.count() and row.data.lstrip().startswith(b"["):
                raise TFDataError('this is a JSON array, not JSON Lines; pass format="json" (--from json)')
            if row.data.strip():
                yield row

    def _add_column(self, name: str, kinds: dict[_Kind, int], stored: Field | None) -> None:
        field = _field(set(kinds))
        if field is None:
            held = " and ".join(f"{kind} (row {row})" for kind, row in kinds.items())
            self.unreadable[name] = UsageError(f"this column holds {held}; declare its type", field=name)
        elif stored is not None and _agrees(stored, field, set(kinds)):
            self.fields[name] = replace(found(stored), default=REQUIRED)
            self.stored.add(name)
        else:
            self.fields[name] = field
            self.untyped.update([] if kinds else [name])

    def parse(self, text: str) -> Cells:
        try:
            row = json.loads(text, object_hook=untagged) if TAG_START in text else json.loads(text)
        except (ValueError, RecursionError) as error:
            problem = (
                f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            )
            raise TFDataError(f"{shown(text)} is not one JSON object: {problem}") from error
        if not isinstance(row, dict):
            raise TFDataError(f"{shown(text)} is not a JSON object")
        return row


class JsonArrayTable(JsonLinesTable):
    """Its rows are numbered by their place in the array."""

    def _rows(self) -> Iterator[TextRow]:
        with self._file.open() as handle:
            for number, (start, stop) in enumerate(array_elements(handle), start=1):
                if stop - start > MAX_ROW_BYTES:
                    raise TFDataError("this row is over the limit of 16 MiB", row=number)
                yield TextRow(number, start, handle.read_at(start, stop - start))


def _kind(value: Any) -> _Kind:
    if not isinstance(value, list):
        return _Kind(type(value))
    is_list = True
    if steps := type(value) is Steps:
        given = [step for step in value if step is not None]
        is_list = any(type(step) is list for step in given)
        value = list(chain.from_iterable(step if type(step) is list else [step] for step in given))
    items = set(map(type, value))
    item = _widest(items) if items else None
    return _Kind(dict) if items and item is None else _Kind(item, is_list, steps)


def _widest(items: set[Any]) -> type | None:
    family = next((family for family in (_NUMBERS, _STRINGS) if items.issubset(family)), ())
    return next((item for item in reversed(family) if item in items), None)


def _field(kinds: set[_Kind]) -> Found | None:
    if any(kind.item is dict for kind in kinds):
        return _JSON
    items = {kind.item for kind in kinds} - {None}
    item = _widest(items) if items else str
    forms = {(kind.steps, kind.is_list or kind.steps) for kind in kinds}
    if item is None or len(forms) > 1:
        return None
    name, dtype = _TYPES.get(item, ("bytes", None))
    suffix = "_list" * any(kind.is_list for kind in kinds)
    steps = any(kind.steps for kind in kinds)
    return Found(FeatureType(name + suffix), dtype=dtype and np.dtype(dtype), steps=steps)


def _agrees(stored: Field, seen: Found, kinds: set[_Kind]) -> bool:
    """Whether the values can be of the stored type. A function may have put others in the entry."""
    if stored.encoding is not None or seen.encoding is not None:
        return stored.encoding not in (None, "json") or (stored.shape is not None and not stored.steps)
    if all(kind.item is None for kind in kinds):
        return not kinds or (stored.steps == seen.steps and not stored.is_scalar)
    is_same_form = stored.steps == seen.steps and stored.step.is_scalar == seen.step.is_scalar
    return is_same_form and stored.type.kind == seen.type.kind and seen.type.is_text >= stored.type.is_text
