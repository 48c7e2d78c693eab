"""tfdata inspect"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Any

import typer

from tfdata.cli.entries import Entry, content_of, entries_of
from tfdata.cli.sources import From, Sources, open_input
from tfdata.cli.terminal import Json, progress_bar, show, show_json, show_table
from tfdata.engines.report import Progress, readable_size

_RECORDS_PER_PROGRESS = 256


@dataclass
class Spread:
    count: int = 0
    total: float = 0
    least: float = 0
    most: float = 0

    def add(self, value: float) -> None:
        self.least, self.most = (
            (min(self.least, value), max(self.most, value)) if self.count else (value, value)
        )
        self.count += 1
        self.total += value

    def to_json(self) -> dict[str, float] | None:
        return (
            {"min": self.least, "mean": self.total / self.count, "max": self.most, "total": self.total}
            if self.count
            else None
        )


@dataclass
class FeatureSummary:
    types: Counter[str] = field(default_factory=Counter)
    lengths: Spread = field(default_factory=Spread)
    sizes: Spread = field(default_factory=Spread)
    contents: Counter[str] = field(default_factory=Counter)

    def add(self, entry: Entry) -> None:
        self.types[entry.type] += 1
        self.lengths.add(len(entry.values))
        for value in entry.values if entry.type in ("bytes", "text") else ():
            self.sizes.add(len(value))
            self.contents[content_of(value) if isinstance(value, bytes) else "text"] += 1

    def to_json(self) -> dict[str, Any]:
        return {
            "records": self.lengths.count,
            "types": dict(self.types),
            "length": self.lengths.to_json(),
            "size": self.sizes.to_json(),
            "contents": dict(self.contents),
        }

    def cells(self) -> list[str]:
        lengths = _range(f"{self.lengths.least:,}", f"{self.lengths.most:,}")
        sizes = (
            _range(readable_size(self.sizes.least), readable_size(self.sizes.most))
            if self.sizes.count
            else ""
        )
        return [_mixture(self.types), f"{self.lengths.count:,}", lengths, sizes, _mixture(self.contents)]


def inspect(
    sources: Sources,
    limit: Annotated[int | None, typer.Option(min=0, help="Look at only this many records.")] = None,
    source_kind: From = None,
    as_json: Json = False,
) -> None:
    """Count the records, and describe each feature: its type, lengths and sizes."""
    source = open_input(sources, source_kind)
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
    sizes = [file.size for file in source.files]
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
    for what, number in notes.items():
        show(f"{number:,} {what}")


def _range(least: str, most: str) -> str:
    return least if least == most else f"{least} to {most}"


def _mixture(counts: Counter[str]) -> str:
    return ", ".join(
        name if len(counts) == 1 else f"{name} ({count:,})" for name, count in counts.most_common()
    )
