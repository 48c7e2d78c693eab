"""CSV and TSV."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from tfdata.core.columns import Column
from tfdata.core.errors import TFDataError, TFDataWarning, UsageError, check_count, listed
from tfdata.core.fields import FeatureType, Found
from tfdata.formats.manifest import header
from tfdata.formats.manifest.dialect import Dialect, QuotesInTabs
from tfdata.formats.manifest.joins import RepeatedHeaders
from tfdata.formats.manifest.table import Cells, TextRows, TextTable, decoded
from tfdata.storage.inputs import InputFile


class DelimitedTable(TextTable):
    """`wanted` are columns that must be there, and `spellings` others that may be."""

    def __init__(
        self,
        file: InputFile,
        wanted: Collection[str],
        spellings: Collection[str],
        separator: str | None = None,
        quotes: bool = True,
        header_row: int | None = None,
        columns: Sequence[str] | None = None,
    ) -> None:
        super().__init__(file)
        if separator is not None and (
            len(separator) != 1 or not separator.isascii() or separator in ' "\r\n'
        ):
            raise UsageError(
                f"separator must be one ASCII character other than a space or quote, not {separator!r}"
            )
        hinted = header.excel_separator(file)
        first_line = 1 + bool(hinted) if header_row is None else check_count("header_row", header_row)
        self._dialect = dialect = Dialect(
            separator or hinted or header.find_separator(file, quotes, first_line, len(columns or ())), quotes
        )
        doubts: list[str] = []
        found = None
        if columns is None or header_row is not None:
            rows = header.first_rows(file, dialect, first_line)
            if not rows:
                raise TFDataError("there is no header: the file has no rows" + " that far" * bool(header_row))
            found = rows[0] if header_row is not None else header.find_header(rows, wanted)
            self.notes["rows above the header left out"] += rows.index(found)
            first_line = found.line + 1
            if header_row is None:
                doubts += header.doubts_of_names(rows[rows.index(found) :], wanted)
            if columns is None:
                names = [decoded(cell.encode(errors="surrogateescape")) for cell in found.cells]
                columns = header.column_names(names, [*spellings, *wanted])
        if repeated := [name for name, count in Counter(columns).items() if count > 1]:
            raise UsageError(
                f"several columns are called {listed(repeated)}; rename them with columns= (--column-names)"
            )
        self._names = list(columns)
        self.separator = dialect.separator
        self.fields = dict.fromkeys(columns, Found(FeatureType.TEXT))
        self._headers = RepeatedHeaders(found.cells if found else columns, dialect, found is not None)
        self._quotes = QuotesInTabs()
        last = self.add_rows(dialect.row, first_line, dialect.is_blank)
        if self._headers.left_out:
            self.notes["repeated headers left out"] += self._headers.left_out
        if line := self._headers.doubtful_line:
            doubts.append(f"row {line} repeats the header, and is read as a record; if it is none, delete it")
        if last is not None:
            below = header.first_rows(file, dialect, first_line)
            records = [row for row in below if not self._headers.are_names(row.cells)]
            doubts += header.doubts(records, header.cut(last, dialect))
        for doubt in (*doubts, *self._quotes.doubts()):
            warnings.warn(f"{file.name}: {doubt}", TFDataWarning, stacklevel=2)

    def filled_rows(
        self, pattern: re.Pattern[bytes], first_line: int, is_blank: Callable[[bytes], bool]
    ) -> Iterator[TextRows]:
        for rows in map(self._headers.without, super().filled_rows(pattern, first_line, is_blank)):
            if self._dialect.quotes and self.separator == "\t":
                self._quotes.look_at(rows.data)
            if rows.data:
                yield rows

    def tidy_columns(self, rows: list[bytes]) -> dict[str, Column] | None:
        if (cells := self._dialect.tidy_cells(rows, width := len(self._names))) is None:
            return None
        columns = (cells[first::width] for first in range(width))
        return {
            name: each if all(each) else [cell or None for cell in each]
            for name, each in zip(self._names, columns)
        }

    def parse(self, text: str) -> Cells:
        cells, names = self._dialect.cells(text), self._names
        if len(cells) != len(names) and (len(cells) < len(names) or any(cells[len(names) :])):
            self._headers.check_end(cells)
            self._dialect.check_quotes(text, len(names))
            advice = f"; a cell that holds {self._dialect.separator!r} needs quotes" * (
                len(cells) > len(names)
            )
            raise TFDataError(f"expected {len(names)} cells, found {len(cells)}{advice}")
        return {name: cell for name, cell in zip(names, cells) if cell}
