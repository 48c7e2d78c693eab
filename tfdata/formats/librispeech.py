"""LibriSpeech: utterances joined by their ids with the lines of each chapter's transcript."""

import posixpath
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError, UsageError, shown
from tfdata.core.fields import FeatureType, Field
from tfdata.core.policy import Skip
from tfdata.core.sample import KEY
from tfdata.formats.listed import Listed, Texts, digest, info_of, listed_source
from tfdata.formats.media import media_of, without_extension
from tfdata.formats.source import Source, SourceReader
from tfdata.formats.trees import open_trees
from tfdata.formats.trees.tree import Tree, TreePart
from tfdata.storage.paths import Paths

TRANSCRIPT_ENDING = ".trans.txt"
UTTERANCE = re.compile(r"(\d{1,18})-(\d{1,18})-\d+", re.A)
_FIELDS = {
    "text": Field(FeatureType.TEXT),
    "speaker_id": Field(FeatureType.INT64),
    "chapter_id": Field(FeatureType.INT64),
}
_INFO = info_of(_FIELDS)
_NO_FILE = -1


class LibriSpeechReader(SourceReader):
    """Reads LibriSpeech folders or archives as samples of `audio`, `text`, `speaker_id` and `chapter_id`.

    The key is the utterance's id. A file without its line, or a line without its file, is a bad record.

    >>> [sample["speaker_id"] for sample in LibriSpeechReader("testdata/whistling")]
    [1, 1, 2, 2]
    """

    def __init__(self, paths: Paths, *, on_error: Skip | None = None) -> None:
        super().__init__(librispeech_source(paths), on_error)


def librispeech_source(paths: Paths | list[Tree]) -> Source:
    parts = [LibriSpeechPart(tree) for tree in open_trees(paths)]
    return listed_source("librispeech", parts, fields=_FIELDS, slow_to_load=True)


def has_transcripts(tree: Tree) -> bool:
    return TRANSCRIPT_ENDING.encode() in tree.names.data


class LibriSpeechPart(TreePart):
    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        if not has_transcripts(tree):
            raise UsageError(f"this is not LibriSpeech: no file ends in {TRANSCRIPT_ENDING}", file=self.name)
        self._ids, self._texts, self._files = Texts(), Texts(), array("q")
        self._problems: dict[int, str] = {}
        for _, chapter in groupby(self._used_files(), lambda index: posixpath.dirname(tree.names[index])):
            self._add_chapter(list(chapter))

    def _used_files(self) -> Iterator[int]:
        for index, name in enumerate(self.tree.names):
            if name.endswith(TRANSCRIPT_ENDING) or media_of(name) == "audio":
                yield index
            else:
                self.notes["files that are neither audio nor transcripts left out"] += 1

    def _add_chapter(self, indexes: list[int]) -> None:
        files: dict[str, list[int]] = {}
        texts: dict[str, list[str]] = {}
        for index in indexes:
            name = posixpath.basename(self.tree.names[index])
            if name.endswith(TRANSCRIPT_ENDING):
                for utterance, text in self._lines(index):
                    texts.setdefault(utterance, []).append(text)
            else:
                files.setdefault(without_extension(name), []).append(index)
        folder = posixpath.dirname(self.tree.names[indexes[0]]) or "."
        for utterance in sorted(files.keys() | texts.keys()):
            found, lines = files.get(utterance, []), texts.get(utterance, [])
            if not UTTERANCE.fullmatch(utterance):
                self._problems[len(self._ids)] = (
                    f"{shown(utterance)} in {folder!r} is not speaker-chapter-number"
                )
            elif len(found) != 1 or len(lines) != 1:
                counts = f"{len(found)} audio files and {len(lines)} transcript lines"
                self._problems[len(self._ids)] = f"{folder!r} has {counts} for this id, not one of each"
            self._ids.append(utterance)
            self._texts.append(lines[0] if lines else "")
            self._files.append(found[0] if found else _NO_FILE)

    def _lines(self, index: int) -> Iterator[tuple[str, str]]:
        for words in filter(None, (line.split(maxsplit=1) for line in self.tree.lines(index))):
            yield words[0], "".join(words[1:]).rstrip()

    def count(self) -> int:
        return len(self._ids)

    def sizes(self) -> Ordinals:
        files = np.asarray(self._files)
        return np.where(files == _NO_FILE, 0, self.tree.sizes[files]) + np.diff(self._texts.bounds)

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        self.check_unchanged()
        return list(map(self._item, ordinals.tolist()))

    def _item(self, ordinal: int) -> Listed | TFDataError:
        key = self._ids[ordinal]
        if ordinal in self._problems:
            return TFDataError(self._problems[ordinal], key=key)
        speaker, chapter, _ = key.split("-")
        entries = {KEY: key, "audio": self.tree.content(self._files[ordinal]), "text": self._texts[ordinal]}
        return Listed(entries | {"speaker_id": int(speaker), "chapter_id": int(chapter)}, _INFO)

    def identity(self, thorough: bool) -> object:
        return [super().identity(thorough), digest(self._texts.data)]
