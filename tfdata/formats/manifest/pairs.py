"""Lists with a path and a label on each line."""

import re
from itertools import islice

from tfdata.core.fields import FeatureType, Found
from tfdata.formats.classes import LABEL
from tfdata.formats.manifest.table import LINE, Cells, TextTable, text_rows
from tfdata.formats.media import MEDIA_BY_EXTENSION, media_of
from tfdata.storage.inputs import InputFile

# Both may hold spaces, so the cut is after the last media extension, or else at the last space.
_AFTER_MEDIA = re.compile(rf"""(["']?)(.*\.(?:{"|".join(MEDIA_BY_EXTENSION)}))\1(?:\s++(.*))?""", re.I)
_HEADER = re.compile(r"[^\W\d]\w* +[^\W\d]\w*")
_MOST_HEADING_LINES = 20
_WHOLE_NUMBER = re.compile(r"[+-]?\d+", re.A)


def path_and_label(line: str) -> tuple[str, str | None]:
    if match := _AFTER_MEDIA.fullmatch(line.strip()):
        return match[2], match[3]
    path, *label = line.strip().rsplit(maxsplit=1) or [""]
    return path, label[0] if label else None


def looks_like_pair(line: str) -> bool:
    path, label = path_and_label(line)
    if "\t" in path or (label or "").startswith((",", ";", "|")) or "\t" in (label or ""):
        return False
    return media_of(path) is not None or ("." in path and _WHOLE_NUMBER.fullmatch(label or "") is not None)


def first_lines(file: InputFile) -> list[str]:
    filled = filter(None, (row.data.strip() for row in text_rows(file)))
    return [line.decode(errors="replace") for line in islice(filled, _MOST_HEADING_LINES + 1)]


def heading_of(lines: list[str]) -> int:
    """How many lines above the first pair are comments, or a header such as `path label`."""
    for count, line in enumerate(lines):
        if looks_like_pair(line) and not line.startswith("# "):
            # One name above bare paths, or names between tabs or commas, make a CSV.
            return count if path_and_label(line)[1] is not None else 0
        if not line.startswith("#") and not _HEADER.fullmatch(line):
            break
    return 0


class PairsTable(TextTable):
    """The first pair says whether labels are numbers or names, and whether files are images or audio."""

    def __init__(self, file: InputFile, path_column: str | None) -> None:
        super().__init__(file)
        lines = first_lines(file)
        self.notes["rows above the list left out"] += (heading := heading_of(lines))
        first = next(islice((row for row in text_rows(file) if row.data.strip()), heading, None), None)
        self.add_rows(LINE, first.line if first else 1, lambda data: not data.strip())
        path, label = path_and_label(lines[heading] if lines else "")
        self.path_column = path_column or media_of(path) or "file"
        is_name = label is not None and not _WHOLE_NUMBER.fullmatch(label)
        self.fields = {
            self.path_column: Found(FeatureType.TEXT),
            LABEL: Found(FeatureType.TEXT if is_name else FeatureType.INT64),
        }

    def parse(self, text: str) -> Cells:
        path, label = path_and_label(text)
        return {self.path_column: path} if label is None else {self.path_column: path, LABEL: label}
