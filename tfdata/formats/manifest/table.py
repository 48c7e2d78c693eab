"""What each kind of manifest offers, and what those in text share."""

import codecs
import re
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import accumulate, chain, islice, repeat
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfdata.core.columns import Column, Ordinals
from tfdata.core.errors import TFDataError
from tfdata.core.fields import Found
from tfdata.formats.signatures import what_it_looks_like
from tfdata.formats.source import READ_BYTES
from tfdata.storage.inputs import InputFile

Cells: TypeAlias = dict[str, Any]
"""A row's values by column, with `None` or nothing for a blank one."""

MAX_ROW_BYTES = 16 << 20
BOM = codecs.BOM_UTF8
"""Where files have been joined, any row may start with one."""
LINE_END = rb"(?:\r\n?|\n|\Z)"
LINE = re.compile(rb"[^\r\n]*+" + LINE_END)
_SCAN_BYTES = 4 << 20
_MATCHED_AT_ONCE = 256
_MOST_BLANKS = 1 << 16
_SURELY_FILLED = re.compile(rb'"?[A-Za-z0-9{]')
_ZEROS = bytes(16)


class Block(NamedTuple):
    """Some rows, as a column of cells for each name. A blank cell is a null."""

    columns: dict[str, Column]
    numbers: Ordinals
    """Of the rows, for messages."""
    errors: Mapping[int, TFDataError]


class CellTable:
    fields: dict[str, Found]
    """The type that holds each column's values exactly."""
    stored: set[str]
    """The columns whose type tfdata has stored with the file."""
    untyped: set[str]
    """Those that have only nulls, and so take the type that they have in other files."""
    unreadable: dict[str, TFDataError]
    """Those that have no type, each with the reason."""
    notes: Counter[str]
    holds_typed_values = False
    """Whether its columns are in their types already, and are no cells to be converted."""

    def has_values(self, column: str) -> bool:
        return column in self.unreadable or (column in self.fields and column not in self.untyped)

    def sizes(self) -> Ordinals:
        raise NotImplementedError

    def sizes_at(self, ordinals: Ordinals) -> Ordinals:
        """`sizes()[ordinals]`, without making them all."""
        raise NotImplementedError

    def count(self) -> int:
        raise NotImplementedError

    def blocks(self, ordinals: Ordinals, names: Collection[str]) -> Iterator[Block]:
        """These rows, with at least those of the named columns that they have values in."""
        raise NotImplementedError


class TextRow(NamedTuple):
    line: int
    """Where it starts, from 1."""
    offset: int
    data: bytes


class TextRows(NamedTuple):
    """Rows that follow one another."""

    lines: list[int]
    offsets: list[int]
    data: list[bytes]

    @classmethod
    def of(cls, rows: Sequence[tuple[int, int, bytes]]) -> "TextRows":
        return cls(*map(list, zip(*rows))) if rows else cls([], [], [])


def text_rows(file: InputFile, pattern: re.Pattern[bytes] = LINE) -> Iterator[TextRow]:
    """The file cut into matches of `pattern`, which must match anywhere and take its line end."""
    return chain.from_iterable(map(TextRow, *rows) for rows in _text_batches(file, pattern))


def _text_batches(file: InputFile, pattern: re.Pattern[bytes]) -> Iterator[TextRows]:
    line = 1
    with file.open() as handle:
        head = handle.read_at(0, 512)
        check_is_text(head, file.name, "a manifest")
        offset = len(BOM) * head.startswith(BOM)
        # A row is matched with its longest allowed length in sight, so that no quote is cut in two.
        while buffer := handle.read_at(offset, _SCAN_BYTES + MAX_ROW_BYTES + 2):
            matches, stop = pattern.finditer(buffer), offset + min(len(buffer), _SCAN_BYTES)
            while offset < stop:
                data = list(map(itemgetter(0), islice(matches, _MATCHED_AT_ONCE)))
                offsets = list(accumulate(map(len, data), initial=offset))
                del data[bisect_left(offsets, stop) :]
                heights = repeat(1, len(data)) if pattern is LINE else map(len, map(bytes.splitlines, data))
                lines = list(accumulate(heights, initial=line))
                if len(longest := max(data, key=len)) > MAX_ROW_BYTES:
                    row = lines[data.index(longest)]
                    raise TFDataError("this row is over the limit of 16 MiB", file=file.name, row=row)
                yield TextRows(lines[:-1], offsets[: len(data)], data)
                line, offset = lines[-1], offsets[len(data)]


def check_is_text(head: bytes, name: str, expected: str) -> None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise TFDataError("this is UTF-16 text; save it as UTF-8", file=name)
    if clue := what_it_looks_like(head):
        advice = "; save a spreadsheet as CSV" if head.startswith(b"PK") else ""
        raise TFDataError(f"not {expected}{clue}{advice}", file=name)


class TextTable(CellTable):
    """Keeps only where each row lies, and parses it again when asked."""

    def __init__(self, file: InputFile) -> None:
        self.fields, self.stored, self.untyped, self.unreadable = {}, set(), set(), {}
        self.notes = Counter()
        self._file = file
        self._constants: dict[str, str | None] = {}
        self._offsets, self._sizes = array("q"), array("i")
        # From the row `_jumps[i]` on, a row's line is its ordinal plus `_leads[i]`.
        self._jumps, self._leads = array("q"), array("q")

    def add_constants(self, columns: Mapping[str, tuple[Found, str | None]]) -> None:
        """Columns with one value, which the file's folders give, unless the file has them itself."""
        for name, (field, cell) in columns.items():
            if name not in self.fields and name not in self.unreadable:
                self.fields[name], self._constants[name] = field, cell

    def add(self, rows: TextRows) -> None:
        are_adjacent = rows.lines[-1] - rows.lines[0] == len(rows.lines) - 1
        for ordinal, line in enumerate(rows.lines[:1] if are_adjacent else rows.lines, self.count()):
            if not self._leads or self._leads[-1] != line - ordinal:
                self._jumps.append(ordinal)
                self._leads.append(line - ordinal)
        self._offsets.extend(rows.offsets)
        self._sizes.extend(map(len, rows.data))

    def add_rows(
        self, pattern: re.Pattern[bytes], first_line: int, is_blank: Callable[[bytes], bool]
    ) -> TextRow | None:
        """Add the rows from `first_line` on that are not blank, and return the last."""
        last = None
        for rows in self.filled_rows(pattern, first_line, is_blank):
            self.add(rows)
            last = TextRow(rows.lines[-1], rows.offsets[-1], rows.data[-1])
        return last

    def filled_rows(
        self, pattern: re.Pattern[bytes], first_line: int, is_blank: Callable[[bytes], bool]
    ) -> Iterator[TextRows]:
        for rows in _text_batches(self._file, pattern):
            if rows.lines[0] < first_line or not all(map(_SURELY_FILLED.match, rows.data)):
                below = (row for row in zip(*rows) if row[0] >= first_line)
                rows = TextRows.of([row for row in below if not is_blank(row[2].removeprefix(BOM))])
            if rows.data:
                yield rows

    def parse(self, text: str) -> Cells:
        raise NotImplementedError

    def count(self) -> int:
        return len(self._offsets)

    def sizes(self) -> Ordinals:
        return np.asarray(self._sizes)

    def sizes_at(self, ordinals: Ordinals) -> Ordinals:
        return np.asarray(self._sizes)[ordinals].astype(np.int64)

    def blocks(self, ordinals: Ordinals, names: Collection[str]) -> Iterator[Block]:
        for block in self._blocks(ordinals, names):
            block.columns.update(
                {name: [cell] * len(block.numbers) for name, cell in self._constants.items()}
            )
            yield block

    def _blocks(self, ordinals: Ordinals, names: Collection[str]) -> Iterator[Block]:
        starts = np.asarray(self._offsets)[ordinals]
        stops = starts + np.asarray(self._sizes)[ordinals]
        first, span = int(starts.min()), int(stops.max() - starts.min())
        with self._file.open() as handle:
            if span <= READ_BYTES:
                slices = map(slice, (starts - first).tolist(), (stops - first).tolist())
                pieces = list(map(handle.read_at(first, span).__getitem__, slices))
            else:
                pieces = list(map(handle.read_at, starts.tolist(), (stops - starts).tolist()))
        numbers = ordinals + np.asarray(self._leads)[np.searchsorted(self._jumps, ordinals, side="right") - 1]
        if _ZEROS in (joined := b"".join(pieces)) or (not joined.isascii() and BOM in joined):
            return _as_blocks(list(map(self._cells, pieces)), numbers, names)
        if (columns := self.tidy_columns(pieces)) is not None:
            return iter([Block(columns, numbers, {})])
        return _as_blocks(self.parse_all(pieces), numbers, names)

    def parse_all(self, rows: list[bytes]) -> list[Cells | TFDataError]:
        return list(map(self._cells, rows))

    def tidy_columns(self, rows: list[bytes]) -> dict[str, Column] | None:
        """What `parse` gives for each row, as columns, if there is a quicker way to them."""
        return None

    def _cells(self, data: bytes) -> Cells | TFDataError:
        if _ZEROS in data:
            zeros = f"this row runs into {data.count(0):,} zero bytes"
            return TFDataError(f"{zeros}; if a download or a copy stopped there, rows are missing")
        try:
            return self.parse(decoded(data))
        except TFDataError as error:
            return error


def _as_blocks(rows: list[Any], numbers: Ordinals, names: Collection[str]) -> Iterator[Block]:
    errors = {slot: row for slot, row in enumerate(rows) if type(row) is not dict}
    cells = [{} if slot in errors else row for slot, row in enumerate(rows)] if errors else rows
    held = [name for name in dict.fromkeys(chain.from_iterable(cells)) if name in names]
    if len(held) * len(rows) <= _MOST_BLANKS + 8 * sum(map(len, cells)):
        yield Block({name: list(map(dict.get, cells, repeat(name))) for name in held}, numbers, errors)
    else:  # Rows with few names in common would make columns of little but blanks.
        half = len(rows) // 2
        yield from _as_blocks(rows[:half], numbers[:half], names)
        yield from _as_blocks(rows[half:], numbers[half:], names)


def decoded(data: bytes) -> str:
    try:
        return data.removeprefix(BOM).decode().rstrip("\r\n")
    except UnicodeDecodeError as error:
        raise TFDataError(f"this is not UTF-8 text ({error.reason}); save the file as UTF-8") from error
