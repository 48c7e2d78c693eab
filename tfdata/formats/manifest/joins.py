"""Headers among the rows, which `cat` leaves there when it joins files."""

import re
from collections.abc import Sequence

from tfdata.core.errors import TFDataError
from tfdata.formats.manifest import header
from tfdata.formats.manifest.dialect import Dialect
from tfdata.formats.manifest.table import BOM, TextRow, TextRows

_ADVICE = "give the files themselves, as a list or a pattern"


class RepeatedHeaders:
    """`names` are the header's cells. `is_written` says that the file has them, and not only the user."""

    def __init__(self, names: Sequence[str], dialect: Dialect, is_written: bool) -> None:
        self._names = _folded(names)
        self._dialect = dialect
        self._is_written = is_written
        self.left_out = 0
        self.doubtful_line: int | None = None
        """Of a row that is kept. In a single column, such as `word`, the name may well be a value too."""
        encoded = [name.encode(errors="surrogateescape") for name in names]
        self._clue = max(b'"'.join(encoded).lower().split(b'"'), key=len)
        """What every header holds, however it is quoted."""
        spellings = b"|".join(map(re.escape, set(encoded)))
        cell = rb'[ "]*+(?:%s)[ "]*+(?:[%s\r\n]|\Z)' % (spellings, re.escape(dialect.separator).encode())
        self._starts_alike = re.compile(b"(?:%s)?%s" % (BOM, cell * min(len(self._names), 2)), re.I).match

    def without(self, rows: TextRows) -> TextRows:
        if self._clue not in b"".join(rows.data).lower() or not any(map(self._starts_alike, rows.data)):
            return rows
        return TextRows.of([row for row in map(TextRow, *rows) if not self._is_header(row)])

    def _is_header(self, row: TextRow) -> bool:
        if not self._starts_alike(row.data):
            return False
        cells = _folded(header.cut(row, self._dialect).cells)
        if cells != self._names:
            if self._is_written and sorted(cells) == sorted(self._names):
                reason = "this row repeats the header in another order, as if files had been joined"
                raise TFDataError(f"{reason}; {_ADVICE}", row=row.line)
            return False
        if len(cells) == 1 and not row.data.startswith(BOM):
            self.doubtful_line = self.doubtful_line or (row.line if self._is_written else None)
            return False
        self.left_out += 1
        return True

    def are_names(self, cells: Sequence[str]) -> bool:
        return _folded(cells) == self._names

    def check_end(self, cells: Sequence[str]) -> None:
        """For a row with too many cells: the file that it ended may have had no line end."""
        glued, *rest = _folded(cells)[-len(self._names) :] or [""]
        if rest and rest == self._names[1:] and glued.rstrip('"').endswith(self._names[0]):
            raise TFDataError(f"this row runs into a header, as if files had been joined; {_ADVICE}")


def _folded(cells: Sequence[str]) -> list[str]:
    names = [cell.strip().casefold() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names
