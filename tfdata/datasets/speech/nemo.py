"""Manifests whose rows are segments of recordings, as NeMo's are."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tfdata.core.columns import Ordinals
from tfdata.core.errors import TFDataError
from tfdata.core.fields import FeatureType, Field, Found
from tfdata.core.sample import KEY
from tfdata.datasets.speech.segments import Segment, names_audio, seconds_in
from tfdata.datasets.speech.signs import NEMO_PATH
from tfdata.formats.listed import Deferred, Listed, ListedPart, info_of
from tfdata.formats.manifest.reader import manifest_source
from tfdata.formats.media import without_extension
from tfdata.formats.source import Part, Source
from tfdata.storage.paths import PathLike, Paths

_SECONDS = Field(FeatureType.FLOAT32)


def nemo_source(paths: Paths, root: PathLike | None = None) -> Source:
    return segments_of(manifest_source(paths, file_columns={"audio": NEMO_PATH}, root=root))


def segments_of(manifest: Source, offset: str = "offset", duration: str = "duration") -> Source:
    """Each row has only its own part of its audio files. The two columns are in seconds, and may be blank."""
    times = offset, duration
    return replace(
        manifest,
        description=f"segments({offset}, {duration}) of {manifest.description}",
        parts=[_SegmentsPart(part, times) for part in manifest.parts],
        fields={**manifest.fields, **dict.fromkeys(times, _SECONDS)},
        schema={
            **(manifest.schema or {}),
            **dict.fromkeys(times, Found(FeatureType.FLOAT32, dtype="float64")),
        },
    )


class _SegmentsPart(ListedPart):
    def __init__(self, manifest: Part, times: tuple[str, str]) -> None:
        self.name, self.file, self.notes = manifest.name, manifest.file, manifest.notes
        self._manifest, self._times = manifest, times
        # As float32, an offset of an hour would be off by several samples.
        self._rows = manifest.exactly(times)
        self._info = info_of(dict.fromkeys(times, _SECONDS))
        self._sizes: Ordinals | None = None

    def selecting(self, keeps: Callable[[str], bool]) -> Part:
        return _SegmentsPart(self._manifest.selecting(partial(_is_wanted, keeps, self._times)), self._times)

    def exactly(self, names: Collection[str] | None) -> Part:
        part = _SegmentsPart(self._manifest, self._times)
        part._rows = self._manifest.exactly(None if names is None else [*names, *self._times])
        return part

    def count(self) -> int:
        return self._rows.count()

    def sizes(self) -> Ordinals:
        if self._sizes is None:
            self._sizes = self._rows.sizes_at(np.arange(self.count())) + self.file_sizes()
        return self._sizes

    def sizes_at(self, ordinals: Ordinals) -> Ordinals:
        return self._rows.sizes_at(ordinals)

    def stamp(self) -> object:
        return self._rows.stamp()

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Sequence[Any]]:
        return (list(map(self._item, rows)) for rows in self._rows.read(start, stop))

    def fetch(self, ordinals: Ordinals) -> Sequence[Any]:
        return list(map(self._item, self._rows.fetch(ordinals)))

    def _item(self, row: Listed | TFDataError) -> Listed | TFDataError:
        if isinstance(row, TFDataError):
            return row
        entries = dict(row.entries)
        files = {name: each for name, each in entries.items() if isinstance(each, Deferred)}
        files = (
            files if len(files) == 1 else {name: each for name, each in files.items() if names_audio(each)}
        )
        try:
            if not files:
                raise TFDataError("the row names no audio file to take a segment of")
            offset, duration = (
                None if entries.get(name) is None else seconds_in(entries[name], name) for name in self._times
            )
        except TFDataError as error:
            return error.at(row=row.row, key=entries.get(KEY))
        for name, file in files.items():
            # In a tar the name is the extension, by which other programs choose their decoder.
            segment = entries[name] = Segment(file, offset, duration, must_be_wav=name.lower() == "wav")
        entries |= zip(self._times, segment.times().values())
        is_named_by_file = entries.get(KEY) in {
            without_extension(each.file_name or "") for each in files.values()
        }
        if offset is not None and is_named_by_file:
            end = "end" if duration is None else f"{round((offset + duration) * 1000):08d}"
            entries[KEY] += f"-{round(offset * 1000):08d}-{end}"
        return Listed(entries, {**row.info, **self._info}, row.row)


def _is_wanted(keeps: Callable[[str], bool], times: tuple[str, str], name: str) -> bool:
    return name in times or keeps(name)
