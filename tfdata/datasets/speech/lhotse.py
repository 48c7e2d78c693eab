"""Lhotse's manifests of cuts, supervisions and recordings as a source."""

import json
import posixpath
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tfdata.core.errors import StorageError, TFDataError, UsageError, shown
from tfdata.core.sample import KEY
from tfdata.datasets.speech.lines import Line, Lines
from tfdata.datasets.speech.segments import Sharing, seconds_in
from tfdata.datasets.speech.signs import lhotse_kind
from tfdata.datasets.speech.utterances import FIELDS, INFO, NEVER_RUN, Handles, UtterancesPart
from tfdata.formats.listed import Listed, listed_source
from tfdata.formats.root import as_path
from tfdata.formats.source import Source
from tfdata.storage.inputs import InputFile
from tfdata.storage.paths import Path, PathLike, Paths, expand

_SAID = ("speaker", "gender", "language")
_PLACING = {"id", "start", "duration", "channel", "recording_id"}
_READ_OF_CUTS = {*_PLACING, "type", "recording", "supervisions"}


def lhotse_source(paths: Paths, recordings: Path | None = None, root: PathLike | None = None) -> Source:
    given = None if recordings is None else _recordings_in(expand(recordings))
    parts = []
    for file in expand(paths):
        lines, first = Lines(file), None
        with suppress(TFDataError):
            first = _parsed(next(iter(lines), ""))
        if len(lines) and lhotse_kind(first) is None:
            advice = (
                "expected JSON Lines of cuts, supervisions or recordings, as to_file('x.jsonl') writes them"
            )
            raise UsageError(f"this is not a Lhotse manifest: {advice}", file=file.name)
        tables = {"rows": lines}
        if lhotse_kind(first) == "supervisions":
            tables["recordings"] = _recordings_beside(file) if given is None else given
        parts.append(_LhotsePart(tables, root))
    return listed_source("lhotse", parts, fields=FIELDS, slow_to_load=True)


def _recordings_in(files: list[InputFile]) -> Lines:
    if len(files) > 1:
        raise UsageError(f"expected one manifest of recordings, not {len(files):,}")
    return Lines(files[0], _id_of)


def _recordings_beside(supervisions: InputFile) -> Lines:
    folder, name = posixpath.split(supervisions.location or "")
    with suppress(UsageError, StorageError):
        if "supervisions" in name:
            return _recordings_in(expand(posixpath.join(folder, name.replace("supervisions", "recordings"))))
    advice = "pass their manifest as recordings= (--recordings)"
    raise UsageError(f"these supervisions need their recordings; {advice}", file=supervisions.name)


def _parsed(text: str) -> dict[str, Any]:
    try:
        if isinstance(row := json.loads(text), dict):
            return row
    except (ValueError, RecursionError):
        pass
    raise TFDataError(f"{shown(text)} is not one JSON object")


def _id_of(text: str) -> str:
    return str(_parsed(text).get("id"))


class _LhotsePart(UtterancesPart):
    def paths(self) -> Iterator[str]:
        for text in self.tables.get("recordings") or self.tables["rows"]:
            with suppress(TFDataError, KeyError, TypeError):  # Loading the record will say so.
                sources = (row := _parsed(text)).get("recording", row)["sources"]
                yield from (as_path(each["source"]) for each in sources if each["type"] == "file")

    def item(self, line: Line, handles: Handles, sharing: Sharing) -> Listed:
        row = _parsed(line.text)
        key = str(row["id"]) if "id" in row else None
        try:
            return self._item(row, handles, sharing)
        except KeyError as error:
            raise TFDataError(f'"{error.args[0]}" is missing', key=key) from error
        except (TypeError, AttributeError) as error:
            raise TFDataError(f"this is not as Lhotse writes it: {error}", key=key) from error
        except TFDataError as error:
            raise error.at(key=key)  # noqa: B904

    def _item(self, row: dict[str, Any], handles: Handles, sharing: Sharing) -> Listed:
        kind, notes = lhotse_kind(row), Counter[str]()
        if kind == "cuts":
            recording, supervisions = _recording_of(row), row.get("supervisions") or []
            notes.update(
                f'cuts\' "{name}" left out' for name in row if row[name] and name not in _READ_OF_CUTS
            )
        elif "recordings" in self.tables:
            line = self.tables["recordings"].find(handles["recordings"], name := str(row["recording_id"]))
            if line is None:
                raise TFDataError(f"{self.tables['recordings'].file.name!r} has no recording {name!r}")
            recording, supervisions = _parsed(line.text), [row]
        else:
            recording, supervisions = row, []
        path, channels = _file_of(recording, row.get("channel"))
        offset = seconds_in(row["start"], "start") if "start" in row else None
        segment = sharing.segment(path, offset, seconds_in(row["duration"], "duration"), channels)
        entries = {
            KEY: str(row["id"]),
            "audio": segment,
            **segment.times(),
            "recording_id": str(recording["id"]),
        }
        return Listed(entries | _what_is_said(supervisions, row, notes), INFO, notes=notes)


def _recording_of(cut: dict[str, Any]) -> Any:
    if cut["type"] not in ("MonoCut", "MultiCut", "Cut") or "recording" not in cut:
        found = "a cut of features alone" if cut["type"] in ("MonoCut", "MultiCut") else f"a {cut['type']}"
        raise TFDataError(f"{found} has no one recording; store its audio with Lhotse's save_audios first")
    return cut["recording"]


def _file_of(recording: dict[str, Any], channel: Any) -> tuple[str, list[int] | None]:
    """The path, and where the wanted channels are in that file."""
    if recording.get("transforms"):
        names = ", ".join(str(each.get("name")) for each in recording["transforms"])
        raise TFDataError(
            f"the recording has transforms ({names}); apply them with Lhotse's save_audios first"
        )
    sources = recording["sources"]
    everything = [number for each in sources for number in each["channels"]]
    wanted = everything if channel is None else channel if isinstance(channel, list) else [channel]
    source = next((each for each in sources if set(wanted) <= set(each["channels"])), None)
    if source is None:
        raise TFDataError(
            f"no one file has the channels {wanted}; store them with Lhotse's save_audios first"
        )
    if source["type"] == "command":
        raise TFDataError(f"the recording is the command {shown(source['source'])}; {NEVER_RUN}")
    if source["type"] not in ("file", "url"):
        raise TFDataError(
            f"a source of the type {shown(source['type'])} is not supported, only files and URLs"
        )
    return as_path(source["source"]), list(map(source["channels"].index, wanted))


def _what_is_said(supervisions: list[Any], row: dict[str, Any], notes: Counter[str]) -> dict[str, str]:
    ordered = sorted(supervisions, key=lambda each: each["start"])
    texts = [str(each["text"]) for each in ordered if each.get("text") is not None]
    entries = {"text": " ".join(texts)} if texts else {}
    for name in _SAID:
        values = {str(each[name]) for each in ordered if each.get(name) is not None}
        if len(values) == 1:
            entries[name] = values.pop()
        elif values:
            notes[f'cuts\' "{name}" left out, since their supervisions differ in it'] += 1
    if any(each is not row and abs(each["duration"] - row["duration"]) > 0.01 for each in ordered):
        notes["cuts' supervisions joined, and their times left out"] += 1
    others = (
        name for each in ordered for name in each if each[name] and name not in {*_PLACING, *_SAID, "text"}
    )
    notes.update(f'supervisions\' "{name}" left out' for name in others)
    return entries
