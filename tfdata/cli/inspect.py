"""tfdata inspect"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Any

import typer

from tfdata.cli.entries import Entry, content_of, entries_of
from tfdata.cli.recordings import HEADER, Recordings
from tfdata.cli.source_flags import SourceFlags, takes_source_flags
from tfdata.cli.sources import Sources, open_input
from tfdata.cli.tallies import Spread, mixture, span
from tfdata.cli.terminal import Json, progress_bar, show, show_json, show_table
from tfdata.sinks.report import Progress, readable_size

_RECORDS_PER_PROGRESS = 256


@dataclass
class FeatureSummary:
    types: Counter[str] = field(default_factory=Counter)
    lengths: Spread = field(default_factory=Spread)
    sizes: Spread = field(default_factory=Spread)
    contents: Counter[str] = field(default_factory=Counter)
    audio: Recordings = field(default_factory=Recordings)

    def add(self, entry: Entry) -> None:
        self.types[entry.type] += 1
        self.lengths.add(len(entry.values))
        for value in entry.values if entry.type in ("bytes", "text") else ():
            self.sizes.add(len(value))
            content = (self.audio.add(value) or content_of(value)) if isinstance(value, bytes) else "text"
            self.contents[content] += 1

    def to_json(self) -> dict[str, Any]:
        return {
            "records": self.lengths.count,
            "types": dict(self.types),
            "length": self.lengths.to_json(),
            "size": self.sizes.to_json(),
            "contents": dict(self.contents),
            **({"audio": self.audio.to_json()} if self.audio else {}),
        }

    def cells(self) -> list[str]:
        lengths = span(f"{self.lengths.least:,}", f"{self.lengths.most:,}")
        sizes = (
            span(readable_size(self.sizes.least), readable_size(self.sizes.most)) if self.sizes.count else ""
        )
        return [mixture(self.types), f"{self.lengths.count:,}", lengths, sizes, mixture(self.contents)]


@takes_source_flags
def inspect(
    sources: Sources,
    limit: Annotated[int | None, typer.Option(min=0, help="Look at only this many records.")] = None,
    as_json: Json = False,
    *,
    flags: SourceFlags,
) -> None:
    """Count the records and describe each feature: type, lengths, sizes, and audio rates and durations."""
    source = open_input(sources, flags)
    pipeline = source.pipeline() if limit is None else source.pipeline().take(limit)
    features: dict[str, FeatureSummary] = defaultdict(FeatureSummary)
    count = 0
    with progress_bar("reading") as progress, pipeline.run(workers=0) as records:
        for count, record in enumerate(records, start=1):
            for entry in entries_of(record):
                features[entry.name].add(entry)
            if progress is not None and count % _RECORDS_PER_PROGRESS == 0:
                progress(Progress(count, limit))
        notes = dict(records.notes)
    sizes = source.sizes()
    size = None if None in sizes else sum(filter(None, sizes))
    names = sorted(features)
    if as_json:
        totals = {"format": source.kind, "files": len(sizes), "bytes": size, "records": count, "notes": notes}
        show_json(totals | {"features": {name: features[name].to_json() for name in names}})
        return
    files = f"{len(sizes):,} {'file' if len(sizes) == 1 else 'files'}" + (
        f", {readable_size(size)}" if size else ""
    )
    show(f"{'the first ' if count == limit else ''}{count:,} records ({source.kind}, {files})")
    if names:
        header = ["feature", "type", "records", "length", "size", "content"]
        show_table([header, *([name, *features[name].cells()] for name in names)])
    if audio := [[name, *features[name].audio.cells()] for name in names if features[name].audio]:
        show("")
        show_table([HEADER, *audio])
    for what, number in notes.items():
        show(f"{number:,} {what}")
