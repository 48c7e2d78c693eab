"""Rows and cells of CSV and TSV.

Unlike the `csv` module, this gives the rows' offsets, has no process-wide limit on a cell's length, and
never lets an unclosed quote swallow the rows below it.
"""

import csv
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

from tfdata.core.errors import TFDataError
from tfdata.formats.manifest.table import LINE, LINE_END

_SELDOM_QUOTED = "\t|"
_ADVICE = "if quotes are plain text in this file, pass quotes=False (--no-quotes)"


@dataclass(frozen=True)
class Dialect:
    separator: str
    quotes: bool = True

    @cached_property
    def _cell(self) -> str:
        separator = re.escape(self.separator)
        quoted = rf' *+"((?:[^"]++|"")*+)" *+(?=[{separator}\r\n]|\Z)'
        return rf"(?>{quoted}|([^{separator}\r\n]*+))"

    @cached_property
    def _ended_cell(self) -> re.Pattern[str]:
        return re.compile(self._cell + re.escape(self.separator))

    @cached_property
    def row(self) -> re.Pattern[bytes]:
        if not self.quotes:
            return LINE
        cell = self._cell.replace('"((', '"(?:(').replace("|([", "|(?:[")
        cells = rf"{cell}(?:{re.escape(self.separator)}{cell})*+".encode()
        return re.compile(rb'(?:[^"\r\n]*+(?!")|' + cells + b")" + LINE_END)

    def is_blank(self, data: bytes) -> bool:
        return not data.replace(b'""', b"").strip(b" \t\r\n" + self.separator.encode())

    def tidy_cells(self, rows: list[bytes], width: int) -> list[str] | None:
        """What `cells` gives for one row after another, many times as fast, if none is odd in any way."""
        if self.quotes and b'"' in b"".join(rows):
            cells = self._quoted_cells(rows, width)
        elif set(map(bytes.count, rows, repeat(self.separator.encode()))) == {width - 1}:
            data = self.separator.encode().join(map(bytes.rstrip, rows, repeat(b"\r\n")))
            try:
                cells = data.decode().split(self.separator)
            except UnicodeDecodeError:
                return None
        else:
            return None
        return cells if cells is not None and list(map(str.strip, cells)) == cells else None

    def _quoted_cells(self, rows: list[bytes], width: int) -> list[str] | None:
        cells: list[str] = []
        try:
            for row in csv.reader(map(bytes.decode, rows), delimiter=self.separator, strict=True):
                if len(row) != width:
                    return None
                cells += row
        except (csv.Error, UnicodeDecodeError):
            return None
        joins_lines = self.separator in _SELDOM_QUOTED and "\n" in "".join(cells)
        return cells if len(cells) == width * len(rows) and not joins_lines else None

    def cells(self, text: str) -> list[str]:
        """Spaces around a cell go, unless they are within its quotes."""
        if not self.quotes or '"' not in text:
            return [cell.strip() for cell in text.split(self.separator)]
        found = self._ended_cell.findall(text + self.separator)
        cells = [quoted.replace('""', '"') or plain.strip() for quoted, plain in found]
        # Most tools that write TSV do not quote at all.
        for number, (_, plain) in enumerate(found if self.separator != "\t" else (), start=1):
            if '"' in plain and plain.lstrip().startswith('"'):
                raise TFDataError(f"the quote that opens cell {number} does not close at its end; {_ADVICE}")
        if self.separator in _SELDOM_QUOTED and "\n" in text:
            self._check_lines(text, len(cells))
        return cells

    def _check_lines(self, text: str, width: int) -> None:
        lines = text.split("\n")
        if width > 1 and all(line.count(self.separator) == width - 1 for line in lines):
            raise TFDataError(f"quotes join {len(lines)} lines that each look like a row; {_ADVICE}")

    def check_quotes(self, text: str, width: int) -> None:
        """For a row that lacks the `width` of the others: raises if it has it but for its quotes."""
        if self.quotes and '"' in text:
            if "\n" in text:
                self._check_lines(text, width)
            elif text.count(self.separator) == width - 1:
                raise TFDataError(
                    f"quotes join cells of this row, which leaves fewer than {width}; {_ADVICE}"
                )


class QuotesInTabs:
    """Whether a TSV has both cells that lose their quotes and cells that show quotes to be plain text."""

    _ENDS_AS_TABS = bytes.maketrans(b"\r\n", b"\t\t")
    _QUOTED = re.compile(rb'"(?<![^\t\r\n]")[^"\t\r\n]*+"(?![^\t\r\n])')
    _WELL_QUOTED = re.compile(rb'(?:[^"]++|(?<=[^\t\r\n])"|"(?:[^"]++|"")*+" *+(?![^\t\r\n]))*+')

    def __init__(self) -> None:
        self._has_quoted = self._has_stray = False

    def look_at(self, rows: list[bytes]) -> None:
        if b'"' in (data := b"".join(rows)):
            self._has_quoted = self._has_quoted or self._QUOTED.search(data) is not None
            self._has_stray = self._has_stray or not self._is_well_quoted(data)

    def _is_well_quoted(self, data: bytes) -> bool:
        cells = data.translate(self._ENDS_AS_TABS)
        opening = cells.count(b'\t"') + cells.startswith(b'"')
        is_simple = opening == cells.count(b'"\t') == cells.count(b'"') / 2  # This is quicker to tell.
        return is_simple or self._WELL_QUOTED.fullmatch(data) is not None

    def doubts(self) -> list[str]:
        doubt = f"some cells start with a quote that is plain text, but others lose their quotes; {_ADVICE}"
        return [doubt] if self._has_quoted and self._has_stray else []
