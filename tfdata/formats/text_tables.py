"""Writing JSON Lines and CSV."""

import csv
import io
import json
import re
from collections.abc import Mapping
from typing import Any

from tfdata.core import values
from tfdata.core.errors import TFDataError, as_error, shown
from tfdata.core.fields import Field, Found
from tfdata.core.notes import note
from tfdata.core.sample import Sample
from tfdata.core.schema import Contents, Schema, untyped_contents
from tfdata.formats.encoded import Encoded
from tfdata.formats.json_values import entry_as_json
from tfdata.formats.manifest.table import MAX_ROW_BYTES
from tfdata.transform.decoding import as_sample

_MOST_NULLS = 1024
"""A table with more columns is sparse, and its lines have only the entries that their records have."""
_MAX_REMEMBERED = 4096
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.I | re.A)
_dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class _TextFormat:
    header = trailer = b""
    is_light = True
    has_checksums = False

    def _json(self, entries: Mapping[str, Any], fields: Schema) -> dict[str, Any]:
        row = {}
        for name, value in entries.items():
            try:
                row[name] = entry_as_json(value, fields.get(name))
            except Exception as error:
                raise as_error(error).at(field=name)  # noqa: B904
        return row


def _encoded(line: str, row: Mapping[str, Any]) -> bytes:
    try:
        return line.encode()
    except UnicodeEncodeError as error:
        odd = error.object[error.start]
        name = next((name for name, value in row.items() if odd in _dumps([name, value])), None)
        raise TFDataError("this text cannot be written as UTF-8", field=name) from error


class JsonLinesFormat(_TextFormat):
    """`foreseen` are the entries that the plan knows of. A record that lacks one gets a null for it."""

    name = "jsonl"

    def __init__(self, foreseen: Schema | None) -> None:
        self._foreseen = foreseen
        self._nulls = dict.fromkeys(foreseen) if foreseen and len(foreseen) <= _MOST_NULLS else {}
        self._contents: dict[tuple[Any, ...], tuple[Contents, Schema]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return JsonLinesFormat, (self._foreseen,)

    def options(self) -> dict[str, Any]:
        return {}

    def encode(self, record: Any) -> Encoded:
        sample = as_sample(record)
        entries = self._nulls | sample
        fields = {name: sample.info_of(name).field or (self._foreseen or {}).get(name) for name in entries}
        if any(isinstance(field, Found) and field.arrow for field in fields.values()):
            entries, fields = self._regrouped(entries, fields)
        row = self._json(entries, fields)
        line = _encoded(_dumps(row) + "\n", row)
        if len(line) > MAX_ROW_BYTES:
            largest = max(row, key=lambda name: len(_dumps(row[name])))
            reason = "a line of over 16 MiB could not be read back; write Parquet or TFRecord"
            raise TFDataError(reason, field=largest)
        return line, self._contents_of(row, fields), None, None

    def _regrouped(self, entries: dict[str, Any], fields: Schema) -> tuple[dict[str, Any], Schema]:
        from tfdata.formats.arrow.writing import regrouped

        columns = regrouped({name: [value] for name, value in entries.items()}, fields, bool(self._foreseen))
        return (
            {name: column[0] for name, (column, _) in columns.items()},
            {
                name: None if field and field.encoding == "json" else field
                for name, (_, field) in columns.items()
            },
        )

    def _contents_of(self, row: Mapping[str, Any], fields: Schema) -> Contents:
        names = tuple([name for name, value in row.items() if value is not None])
        # By their ids, since hashing a type takes long. What is remembered keeps them alive.
        if (known := self._contents.get(key := (names, *fields, *map(id, fields.values())))) is None:
            if len(self._contents) >= _MAX_REMEMBERED:
                self._contents.clear()
            typed: dict[str, Field] = {name: field for name, field in fields.items() if field is not None}
            known = self._contents[key] = Contents(names, typed), fields
        return known[0]


class CsvFormat(_TextFormat):
    """For spreadsheets. A list is its JSON, and text that would pass for a formula gets a `'` before it."""

    name = "csv"

    def __init__(self, names: list[str], separator: str) -> None:
        self._names = names
        self._separator = separator
        self.header = _encoded(self._line(list(map(_as_text_cell, names))), {}) if names else b""

    def options(self) -> dict[str, Any]:
        return {"names": self._names, "separator": self._separator}

    def _line(self, cells: list[Any]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._separator).writerow(cells)
        return line.getvalue()

    def encode(self, record: Any) -> Encoded:
        sample: Sample = as_sample(record)
        row = self._json(
            sample, {name: known.field and known.field.step for name, known in sample.info.items()}
        )
        for name, value in sample.items():
            if isinstance(value, values.BYTES_LIKE) and type(row[name]) is not str:
                advice = "leave it out with --select, or write JSON Lines or Parquet"
                raise TFDataError(f"{shown(value)} is no text, which a CSV needs; {advice}", field=name)
            if isinstance(value, float) and type(row[name]) is dict:
                row[name] = value
        cells = [_cell(row.get(name)) for name in self._names]
        names = tuple([name for name, value in row.items() if value is not None])
        return _encoded(self._line(cells), row), untyped_contents(names), None, None


def _cell(value: Any) -> Any:
    if type(value) is str:
        return _as_text_cell(value)
    if type(value) is float and value == float("-inf"):
        return _as_text_cell("-inf")
    return _dumps(value) if isinstance(value, list | dict | bool) else value


def _as_text_cell(text: str) -> str:
    if not _FORMULA.match(text) or _NUMBER.fullmatch(text):
        return text
    note("cells that look like formulas were written after a '")
    return f"'{text}"
