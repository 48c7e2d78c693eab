"""What Kaldi and Lhotse share: a line for each utterance, which other files say more of."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError
from tfdata.core.fields import FeatureType, Field
from tfdata.datasets.finding import Finder
from tfdata.datasets.speech.lines import Line, Lines
from tfdata.datasets.speech.segments import TIMES, Sharing
from tfdata.formats.listed import Listed, ListedPart, info_of
from tfdata.formats.root import FolderRoot, Root, root_of
from tfdata.storage.handles import Handle
from tfdata.storage.locations import is_url
from tfdata.storage.paths import PathLike

FIELDS = TIMES | dict.fromkeys(
    ("recording_id", "text", "speaker", "gender", "language"), Field(FeatureType.TEXT)
)
INFO = info_of(FIELDS)
NEVER_RUN = "tfdata never runs a command from a data file; name an audio file instead, in any usual format"
_PATHS_TRIED = 8

Handles = Mapping[str, Handle]


class UtterancesPart(ListedPart):
    """The first of `tables` has a line for each record."""

    def __init__(self, tables: dict[str, Lines], root: PathLike | None) -> None:
        self.tables = tables
        self._first = next(iter(tables))
        self.file = tables[self._first].file
        self.name = self.file.name
        self.notes: Counter[str] = Counter()
        self._sizes: Ordinals | None = None
        self._finder = Finder(
            self._usual_root() if root is None else root_of(self.file, root), self.paths, "root= (--root)"
        )

    def paths(self) -> Iterator[str]:
        """Those of all the recordings."""
        raise NotImplementedError

    def item(self, line: Line, handles: Handles, sharing: Sharing) -> Listed:
        raise NotImplementedError

    def _usual_root(self) -> Root:
        """Paths start where the recipe was run, which as a rule is a folder above its data."""
        assert self.file is not None
        folder = posixpath.dirname(self.file.location or "")
        if is_url(folder):
            depth = folder.partition("://")[2].count("/")
            places = [folder.rsplit("/", up)[0] for up in range(depth + 1)]
        else:
            places = [folder, *map(str, Path(folder).parents), os.getcwd()]
        roots, paths = list(map(FolderRoot, places)), islice(self.paths(), _PATHS_TRIED)
        return next((root for path in paths for root in roots if root.file(path).size()), roots[0])

    def count(self) -> int:
        return len(self.tables[self._first])

    def sizes(self) -> Ordinals:
        if self._sizes is None:
            self._sizes = self.tables[self._first].sizes() + self.file_sizes()
        return self._sizes

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        self._finder.root.check_unchanged()
        sharing = Sharing(self._finder.file)
        with ExitStack() as stack:
            handles = {name: stack.enter_context(each.file.open()) for name, each in self.tables.items()}
            return [self._item_or_error(ordinal, handles, sharing) for ordinal in ordinals.tolist()]

    def _item_or_error(self, ordinal: int, handles: Handles, sharing: Sharing) -> Listed | TFDataError:
        number = None
        try:
            number, _ = line = self.tables[self._first].at(handles[self._first], ordinal)
            return self.item(line, handles, sharing)._replace(row=number)
        except TFDataError as error:
            return error.at(row=number) if error.file is None else error

    def identity(self, thorough: bool) -> object:
        files = [each.file for each in self.tables.values()]
        return [[file.size, file.content_sample() if thorough else None] for file in files]

    def stamp(self) -> object:
        return [
            [each.file.stamp for each in self.tables.values()],
            self._finder.root.stamp() or self.file_stamps(),
        ]
