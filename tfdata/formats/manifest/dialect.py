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
        joins_lines = self.separator == "\t" and "\n" in "".join(cells)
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
        lines = text.split("\n") if self.separator == "\t" and len(cells) > 1 else []
        if len(lines) > 1 and all(line.count("\t") == len(cells) - 1 for line in lines):
            raise TFDataError(f"quotes join {len(lines)} lines that each look like a row; {_ADVICE}")
        return cells
