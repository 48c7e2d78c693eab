"""Plain text, with a record on each line."""

from tfdata.core.fields import FeatureType, Found
from tfdata.formats.manifest.table import LINE, Cells, TextTable
from tfdata.storage.inputs import InputFile

TEXT = "text"


class LinesTable(TextTable):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        self.fields = {TEXT: Found(FeatureType.TEXT)}
        if (last := self.add_rows(LINE, 1, lambda data: not data.strip())) is not None:
            self.notes["blank lines left out"] += last.line - self.count()

    def parse(self, text: str) -> Cells:
        return {TEXT: text}
