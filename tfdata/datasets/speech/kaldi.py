"""Kaldi's data folders as a source."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfdata.core.errors import TFDataError, UsageError, shown
from tfdata.core.sample import KEY
from tfdata.datasets.speech.lines import Line, Lines
from tfdata.datasets.speech.segments import Sharing, seconds_in
from tfdata.datasets.speech.signs import KALDI_RECORDINGS as RECORDINGS
from tfdata.datasets.speech.utterances import FIELDS, INFO, NEVER_RUN, Handles, UtterancesPart
from tfdata.formats.listed import Listed, listed_source
from tfdata.formats.root import as_path
from tfdata.formats.source import Source
from tfdata.storage.files import listing
from tfdata.storage.inputs import input_file
from tfdata.storage.locations import as_location, display_name, joined
from tfdata.storage.paths import PathLike

_OF_UTTERANCES = {"text": "text", "utt2spk": "speaker", "utt2lang": "language"}
_READ = ("segments", RECORDINGS, *_OF_UTTERANCES, "utt2dur", "spk2gender")
_DERIVED = ("spk2utt", "reco2dur")
_IN_AN_ARCHIVE = re.compile(r".*\.ark:\d+|(ark|scp)[,:].*")


def kaldi_source(folder: PathLike, root: PathLike | None = None) -> Source:
    location = as_location(folder).removesuffix(RECORDINGS) or "."
    names = {name for name, size in listing(location).items() if size is not None and name[0] != "."}
    if RECORDINGS not in names:
        raise UsageError(
            f"this is not a Kaldi data folder: it has no {RECORDINGS}", file=display_name(location)
        )
    tables = {name: Lines(input_file(joined(location, name)), _key_of) for name in _READ if name in names}
    part = _KaldiPart(tables, root)
    for name in sorted(names - {*_READ, *_DERIVED}):
        part.notes[f"files left out: {name!r}"] = 1
    utterances = next(iter(tables.values())).hashes
    for name in _OF_UTTERANCES.keys() & tables.keys():
        part.notes[f"lines of {name!r} left out, since they have no audio"] = int(
            (~np.isin(tables[name].hashes, utterances)).sum()
        )
    return listed_source("kaldi", [part], fields=FIELDS, slow_to_load=True)


def _key_of(line: str) -> str:
    return "".join(line.split(maxsplit=1)[:1])


def _value_of(line: str) -> str:
    return "".join(line.split(maxsplit=1)[1:])


class _KaldiPart(UtterancesPart):
    def paths(self) -> Iterator[str]:
        values = map(_value_of, self.tables[RECORDINGS])
        return (as_path(value) for value in values if value and not value.endswith("|"))

    def item(self, line: Line, handles: Handles, sharing: Sharing) -> Listed:
        key = _key_of(line.text)
        try:
            return Listed({KEY: key} | self._entries(key, handles, sharing), INFO)
        except TFDataError as error:
            raise error.at(key=key)  # noqa: B904

    def _entries(self, key: str, handles: Handles, sharing: Sharing) -> dict[str, Any]:
        if "segments" in self.tables:
            recording, *place = _segment_in(self._value("segments", key, handles))
        else:
            recording, place = key, [None, None, None]
        segment = sharing.segment(self._path(recording, handles), *place)
        entries = {"audio": segment, **segment.times(), "recording_id": recording}
        if "segments" not in self.tables and "utt2dur" in self.tables:
            entries["duration"] = seconds_in(self._value("utt2dur", key, handles), "utt2dur")
        entries |= {
            entry: self._value(name, key, handles)
            for name, entry in _OF_UTTERANCES.items()
            if name in self.tables
        }
        if "speaker" in entries and "spk2gender" in self.tables:
            entries["gender"] = self._value("spk2gender", entries["speaker"], handles)
        return entries

    def _value(self, table: str, key: str, handles: Handles) -> str:
        if (line := self.tables[table].find(handles[table], key)) is None:
            raise TFDataError(f"{table!r} has no line for {key!r}")
        return _value_of(line.text)

    def _path(self, recording: str, handles: Handles) -> str:
        value = self._value(RECORDINGS, recording, handles)
        if value.endswith("|") or value.startswith("|"):
            raise TFDataError(f"{RECORDINGS} has the command {shown(value)} for {recording!r}; {NEVER_RUN}")
        if _IN_AN_ARCHIVE.fullmatch(value):
            raise TFDataError(f"{RECORDINGS} has {shown(value)}, but Kaldi's archives are not supported")
        if not value:
            raise TFDataError(f"{RECORDINGS} has no path for {recording!r}")
        return as_path(value)


def _segment_in(text: str) -> tuple[Any, ...]:
    """The recording, the offset, the duration and the channels. An end of -1 is the recording's."""
    words = text.split()
    if len(words) not in (3, 4) or not "".join(words[3:] or "0").isdecimal():
        raise TFDataError(f"expected a recording, a start, an end and perhaps a channel, not {shown(text)}")
    start = seconds_in(words[1], "offset")
    end = None if re.fullmatch(r"-1(\.0*)?", words[2]) else seconds_in(words[2], "duration")
    if end is not None and end <= start:
        raise TFDataError(f"the segment ends at {end:g} s, which is not after its start at {start:g} s")
    return words[0], start, end and round(end - start, 9), list(map(int, words[3:])) or None
