"""JSON Lines."""

import json
from contextlib import suppress
from typing import Any

from tfdata.core.errors import TFDataError, shown
from tfdata.core.fields import FeatureType, Field
from tfdata.formats.manifest.table import Cells, TextTable, decoded, text_rows
from tfdata.storage.inputs import InputFile

MAX_COLUMNS = 100_000
_REMEMBERED_SHAPES = 1024
JSON = Field(FeatureType.BYTES, encoding="json")
_SCALARS = {bool: "whole numbers", int: "whole numbers", float: "numbers", str: "text"}
_LISTS = {"whole numbers": "int64_list", "numbers": "float32_list", "text": "text_list"}
_FIELDS = {
    "whole numbers": Field(FeatureType.INT64),
    "numbers": Field(FeatureType.FLOAT32),
    "text": Field(FeatureType.TEXT),
    "empty lists": Field(FeatureType.TEXT_LIST),
    "nested values": JSON,
} | {f"lists of {kind}": Field(FeatureType(name)) for kind, name in _LISTS.items()}


class JsonLinesTable(TextTable):
    """Every row is parsed once beforehand, since the last one may be the first with a fraction."""

    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        self._kinds: dict[str, dict[str, int]] = {}
        """For each column, the first row with each kind of value."""
        shapes: set[tuple[Any, ...]] = set()
        for row in text_rows(file):
            if not row.data.strip():
                continue
            if not self.count() and row.data.lstrip().startswith(b"["):
                raise TFDataError("this is a JSON array; write one object on each line, as `jq -c .[]` does")
            self.add(row)
            with suppress(TFDataError):  # Reading the row will say so.
                cells = self.parse(decoded(row.data))
                shape = (*cells, *map(type, cells.values()))
                if list in shape or shape not in shapes:
                    if len(shapes) < _REMEMBERED_SHAPES:
                        shapes.add(shape)
                    for name, value in cells.items():
                        self._kinds.setdefault(name, {}).setdefault(_kind(value), row.line)
            if len(self._kinds) > MAX_COLUMNS:
                raise TFDataError(f"the rows have over {MAX_COLUMNS:,} different names", row=row.line)
        self.fields = {name: _field(set(kinds)) for name, kinds in self._kinds.items()}

    def parse(self, text: str) -> Cells:
        try:
            row = json.loads(text)
        except (ValueError, RecursionError) as error:
            problem = (
                f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            )
            raise TFDataError(f"{shown(text)} is not one JSON object: {problem}") from error
        if not isinstance(row, dict):
            raise TFDataError(f"{shown(text)} is not a JSON object")
        return (
            {name: value for name, value in row.items() if value is not None} if None in row.values() else row
        )

    def disagreement(self, column: str) -> str:
        return " and ".join(f"{kind} (row {row})" for kind, row in self._kinds[column].items())


def _kind(value: Any) -> str:
    if not isinstance(value, list):
        return _SCALARS.get(type(value), "nested values")
    kinds = {_SCALARS.get(kind) for kind in set(map(type, value))}
    if "numbers" in kinds:
        kinds.discard("whole numbers")
    if not kinds:
        return "empty lists"
    return f"lists of {kinds.pop()}" if len(kinds) == 1 and None not in kinds else "nested values"


def _field(kinds: set[str]) -> Field | None:
    if "nested values" in kinds:
        return JSON
    for narrow, wide in (("whole numbers", "numbers"), ("lists of whole numbers", "lists of numbers")):
        if wide in kinds:
            kinds.discard(narrow)
    if any(kind.startswith("lists") for kind in kinds):
        kinds.discard("empty lists")
    return _FIELDS[kinds.pop()] if len(kinds) == 1 else None
