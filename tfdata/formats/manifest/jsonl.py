"""JSON Lines, and JSON arrays of objects."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, shown
from tfdata.core.fields import REQUIRED, FeatureType, Field, Found
from tfdata.core.schema import Schema, found
from tfdata.formats.json_elements import array_elements
from tfdata.formats.json_values import TAG_START, Steps, untagged
from tfdata.formats.manifest.table import LINE, MAX_ROW_BYTES, Cells, TextRows, TextTable
from tfdata.storage.inputs import InputFile

MAX_COLUMNS = 100_000
_BATCH_BYTES = 64 << 10
_decode = json.JSONDecoder().raw_decode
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
        for rows in self._rows():
            self.add(rows)
            # Reading a bad row will say what is wrong with it.
            parsed = [row if type(row) is dict else {} for row in self.parse_all(rows.data)]
            for name, lines, cells in _cells_by_name(parsed, rows.lines):
                _note_kinds(kinds.setdefault(name, {}), lines, cells)
            if len(kinds) > MAX_COLUMNS:
                raise TFDataError(f"the rows have over {MAX_COLUMNS:,} different names", row=rows.lines[-1])
        for name, seen in kinds.items():
            self._add_column(name, seen, (stored or {}).get(name))

    def _rows(self) -> Iterator[TextRows]:
        for rows in self.filled_rows(LINE, 1, lambda data: not data.strip()):
            if not self.count() and rows.data[0].lstrip().startswith(b"["):
                raise TFDataError('this is a JSON array, not JSON Lines; pass format="json" (--from json)')
            yield rows

    def _add_column(self, name: str, kinds: dict[_Kind, int], stored: Field | None) -> None:
        field = _field(set(kinds))
        if field is None:
            held = " and ".join(f"{kind} (row {row})" for kind, row in kinds.items())
            self.unreadable[name] = UsageError(f"this column holds {held}; declare its type", field=name)
        elif stored is not None and _agrees(stored, field, set(kinds)):
            self.fields[name] = _as_written(found(stored), field)
            self.stored.add(name)
        else:
            self.fields[name] = field
            self.untyped.update([] if kinds else [name])

    def parse_all(self, rows: list[bytes]) -> list[Cells | TFDataError]:
        """Twice as fast where every row is a plain object, with no space before it."""
        with suppress(ValueError, RecursionError):
            if TAG_START.encode() not in b"".join(rows):
                texts = list(map(bytes.decode, map(bytes.rstrip, rows, repeat(b" \t\r\n"))))
                parsed, ends = zip(*map(_decode, texts))
                if ends == tuple(map(len, texts)) and set(map(type, parsed)) == {dict}:
                    return list(parsed)
        return super().parse_all(rows)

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

    def _rows(self) -> Iterator[TextRows]:
        with self._file.open() as handle:
            rows, size = TextRows([], [], []), 0
            for number, (start, stop) in enumerate(array_elements(handle), start=1):
                if stop - start > MAX_ROW_BYTES:
                    raise TFDataError("this row is over the limit of 16 MiB", row=number)
                for column, value in zip(rows, (number, start, handle.read_at(start, stop - start))):
                    column.append(value)  # type: ignore[attr-defined]
                if (size := size + stop - start) >= _BATCH_BYTES:
                    yield rows
                    rows, size = TextRows([], [], []), 0
            if rows.data:
                yield rows


def _cells_by_name(rows: list[Cells], lines: list[int]) -> Iterator[tuple[str, list[int], list[Any]]]:
    """Each name, with the lines that have it and their values."""
    if len(set(map(tuple, rows))) == 1:
        return ((name, lines, list(map(itemgetter(name), rows))) for name in rows[0])
    return ((name, [line], [cell]) for line, row in zip(lines, rows) for name, cell in row.items())


def _note_kinds(seen: dict[_Kind, int], lines: list[int], cells: list[Any]) -> None:
    """Give each kind that is new its first line."""
    types = set(map(type, cells)) - {type(None)}
    if types == {list}:
        items = set(map(type, chain.from_iterable(filter(None, cells))))
        if all(_Kind(item, is_list=True) in seen for item in items) and len(items) == 1:
            return
    elif list not in types and all(_Kind(each) in seen for each in types):
        return
    for line, cell in zip(lines, cells):
        if cell is not None:
            seen.setdefault(_kind(cell), line)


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


def _as_written(stored: Found, seen: Found) -> Found:
    """A number is read as the line has it, which a function may have made too large for its old dtype."""
    if stored.type.kind == "bytes_list" or seen.encoding or str(stored.dtype) == "uint64":
        return replace(stored, default=REQUIRED)
    dtype = seen.dtype if seen.type.kind == stored.type.kind else None
    return replace(stored, dtype=dtype, arrow=None, default=REQUIRED)
