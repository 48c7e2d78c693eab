"""Finding the separator and the header of a CSV or TSV file from its first rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from tfdata.core.errors import TFDataError, UsageError, listed, shown
from tfdata.formats.manifest.dialect import Dialect
from tfdata.formats.manifest.table import BOM, TextRow, text_rows
from tfdata.formats.media import media_of
from tfdata.storage.inputs import InputFile

_SEPARATORS = "\t,;|"
_ROWS_LOOKED_AT = 200
_MOST_TITLE_ROWS = 20
_MOST_WORDS = 4
_NUMBER = re.compile(r"[+-]?\d[\d.,]*(e[+-]?\d+)?", re.I)
_URL = re.compile(r"[a-z][a-z\d]*://\S+", re.I)
_HASH = re.compile(r"(?=.*\d)[\da-f-]{8,}", re.I)
_FILE_NAME = re.compile(r".*[/\\\d].*(\.[a-z]\w{1,4})", re.I)
_DIGITS = re.compile(r"\d+")
_LONGEST_ID = 256
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.I)
_EXCEL_HINT = re.compile(rb"sep=([^\r\n\x80-\xff])[\r\n]+", re.I)
_ADVICE = "pass header_row= (--header-row) or, if there is no header, columns= (--column-names)"


class CutRow(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_data(self) -> bool:
        """Whether some cell is a number, a URL or a media file's name, as a column's name rarely is."""
        return any(map(_is_data, self.cells))


def _is_data(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or media_of(cell) or _URL.fullmatch(cell))


def cut(row: TextRow, dialect: Dialect) -> CutRow:
    text = row.data.removeprefix(BOM).decode(errors="surrogateescape").rstrip("\r\n")
    try:
        return CutRow(row.line, dialect.cells(text))
    except TFDataError:  # Reading the row will say so.
        return CutRow(row.line, [])


def first_rows(file: InputFile, dialect: Dialect, from_line: int = 1) -> list[CutRow]:
    rows = (row for row in text_rows(file, dialect.row) if row.line >= from_line)
    filled = (row for row in rows if not dialect.is_blank(row.data))
    return [cut(row, dialect) for row in islice(filled, _ROWS_LOOKED_AT)]


def excel_separator(file: InputFile) -> str | None:
    """The separator that a first line such as `sep=;` declares."""
    first = next(text_rows(file), None)
    hint = first and _EXCEL_HINT.fullmatch(first.data)
    return hint[1].decode() if hint else None


def find_separator(file: InputFile, quotes: bool, from_line: int, named: int) -> str:
    """The one that cuts the most rows alike. In a tie, the one with no stray quotes wins, then the one that
    makes as many columns as are `named`, then the tab, and then the one that cuts more.
    """

    def merit(separator: str) -> tuple[float, bool, bool, bool, int]:
        rows = first_rows(file, Dialect(separator, quotes), from_line)
        if not (is_clean := all(row.cells for row in rows)):
            plain = first_rows(file, Dialect(separator, quotes=False), from_line)
            rows = plain if len({len(row.cells) for row in plain}) == 1 else rows
        width = _usual_width(rows)
        alike = sum(len(row.cells) == width for row in rows) / len(rows) if width > 1 else 0
        return alike, is_clean, width == named, bool(alike) and separator == "\t", width

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = [separator for separator in merits if merits[separator] == max(merits.values())]
    if not merits[best[0]][0]:
        return "\t" if file.name.lower().endswith((".tsv", ".tab")) else ","
    if len(best) > 1:
        reason = f"the separator could be any of {listed(best)}; pass separator= (--separator)"
        raise UsageError(reason, file=file.name)
    return best[0]


def looks_like_table(file: InputFile) -> bool:
    """Whether a separator cuts nearly all the first rows alike, and not as commas do in sentences."""
    for separator in _SEPARATORS:
        rows = first_rows(file, Dialect(separator))
        width = _usual_width(rows)
        titles = next((number for number, row in enumerate(rows) if len(row.cells) == width), 0)
        table = [row for row in rows[titles:] if len(row.cells) == width]
        if width < 2 or titles > _MOST_TITLE_ROWS or len(table) < max(0.8 * (len(rows) - titles), titles + 1):
            continue
        names = table[0].cells
        has_data = len(table) > 1 and any(
            all(map(_is_data, cells[1:])) for cells in zip(*(row.cells for row in table))
        )
        reads_as_sentence = any(map(_is_prose, names)) or (
            " " in "".join(names) and _is_spaced(file, separator)
        )
        if has_data or not reads_as_sentence:
            return True
    return False


def _is_prose(cell: str) -> bool:
    return len(cell.split()) > _MOST_WORDS or cell.endswith((".", "!", "?"))


def _is_spaced(file: InputFile, separator: str) -> bool:
    text = b"".join(row.data for row in islice(text_rows(file), _ROWS_LOOKED_AT))
    return text.count(separator.encode()) == text.count(f"{separator} ".encode())


def _usual_width(rows: Sequence[CutRow]) -> int:
    """The commonest number of cells, among the rows that have several if those are a good share."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    is_table = widths and (len(rows[0].cells) > 1 or 2 * widths.total() >= len(rows))
    return max(widths, key=lambda width: (widths[width], width)) if is_table else 1


def find_header(rows: Sequence[CutRow], wanted: Collection[str]) -> CutRow:
    """`wanted` are names that the header is known to have. Raises rather than take data for a header."""
    names = {name.casefold() for name in wanted}
    candidates = rows[: _MOST_TITLE_ROWS + 1]
    for row in candidates if names else ():
        if names <= {cell.casefold() for cell in row.cells}:
            return row
    first, width = rows[0], _usual_width(rows)
    fullest = max(row.filled for row in rows if len(row.cells) == width or row is first)
    # pandas leaves the first name blank, above its index.
    lacks_only_first = fullest > 2 and first.cells[:1] == [""] and first.filled == fullest - 1
    if first.filled >= fullest or lacks_only_first:
        if first.has_data or any(map(_are_ids, _columns(rows))):
            raise UsageError(f"{shown(first.cells)} looks like data, not names; {_ADVICE}", row=first.line)
        if len(rows) > 2 and rows[1].line > first.line + 1 and _heads(rows[1], rows[2:]):
            reason = f"the header could be {shown(first.cells)} or {shown(rows[1].cells)}; {_ADVICE}"
            raise UsageError(reason, row=first.line)
        return first
    for position, row in enumerate(candidates):
        if row.filled == fullest:
            stands_apart = row.line > rows[position - 1].line + 1
            if not row.has_data and (stands_apart or any(below.has_data for below in rows[position + 1 :])):
                return row
            break
    problem = f"this row has {first.filled} names, but rows below have {fullest} cells"
    raise UsageError(
        f"{problem}; is it a title, or is a name or a quote missing? If need be, {_ADVICE}", row=first.line
    )


def _columns(rows: Sequence[CutRow]) -> Iterator[tuple[str, ...]]:
    """Of the first row and those below it that are as wide, if there are any."""
    alike = [row.cells for row in rows if len(row.cells) == len(rows[0].cells)]
    return zip(*alike) if len(alike) > 1 else iter(())


def _are_ids(cells: Sequence[str]) -> bool:
    """Whether all have one form, as ids, dates, hashes and paths have, and a name above them has not."""
    return (form := _form(cells[0])) is not None and all(_form(cell) == form for cell in cells)


def _form(cell: str) -> object:
    if len(cell) > _LONGEST_ID:
        return None
    if _HASH.fullmatch(cell):
        return len(cell)
    if file_name := _FILE_NAME.fullmatch(cell):
        return file_name[1]
    return _DIGITS.split(cell) if sum(map(str.isdigit, cell)) > 2 else None


def _heads(row: CutRow, below: Sequence[CutRow]) -> bool:
    return all(row.cells) and not row.has_data and all(each.has_data for each in below)


def column_names(cells: Sequence[str], spellings: Collection[str]) -> list[str]:
    """Names in lower case, or as the user has spelt them. Two that differ only in case keep it."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    spelt, folded = {name.casefold(): name for name in spellings}, Counter(map(str.casefold, cells))
    names = [
        cell if folded[cell.casefold()] > 1 else spelt.get(cell.casefold(), cell.lower()) for cell in cells
    ]
    return [name or f"column_{number}" for number, name in enumerate(names, start=1)]


def doubts_of_names(rows: Sequence[CutRow], wanted: Collection[str]) -> Iterator[str]:
    """`rows` start with the header. Questions in a survey are sentences too, so this is no error."""
    for name, *cells in _columns(rows) if not wanted else ():
        sentences = sum(len(cell.split()) > _MOST_WORDS for cell in cells)
        if len(name.split()) > _MOST_WORDS and not name.endswith(("?", ":")) and 2 * sentences > len(cells):
            yield f"row {rows[0].line} is taken for the header, but reads like the rows below it; {_ADVICE}"
            return


def doubts(below: Sequence[CutRow], last: CutRow) -> Iterator[str]:
    """Rows that a spreadsheet has for its readers. Since any text may be data, they are only pointed out."""
    if len(below) > 2 and all(len(row.cells) == len(below[0].cells) for row in below):
        columns = zip(*(row.cells for row in below))
        tops = [top for top, *rest in columns if all(map(_is_data, rest))]
        if tops and not below[0].has_data and any(tops):
            yield (
                f"row {below[0].line} has no numbers or file names where all below do; if it holds units, "
                "delete it, and if it is the header, pass header_row= (--header-row)"
            )
    if last.cells and last.has_data and _TOTAL.fullmatch(last.cells[0]):
        yield f"row {last.line} looks like a total, and is read as a record; if it is a total, delete it"
