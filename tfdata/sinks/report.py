"""What a conversion says while it runs and when it ends."""

import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfdata.core.errors import TFDataError, TFDataWarning
from tfdata.core.schema import FeatureTally
from tfdata.core.stats import Stats
from tfdata.storage.locations import display_name

_SHOWN_ERRORS = 5


class Progress(NamedTuple):
    """How far a conversion is: the input records that are `done`, and their `total` if that is known."""

    done: int
    """Input records so far."""
    total: int | None


@dataclass(frozen=True)
class Report:
    """What a `write_` method of `Pipeline` did. Print it for a summary."""

    paths: list[str]
    """The files that were written."""
    records: list[int]
    """How many each of `paths` holds."""
    bytes: int
    """The size of all the files."""
    read: int
    """How many records the source gave."""
    filtered: int
    """How many records were filtered out."""
    skipped: int
    """How many bad records were skipped."""
    errors: list[TFDataError] = field(repr=False)
    """The errors of the first 1,000 skipped records."""
    features: list[str]
    """The names of the features or entries that were written."""
    missing: dict[str, int]
    """For each feature that some or all records lack, how many do."""
    notes: dict[str, int]
    """Counts of what was left out or corrected without being an error."""
    stats: Stats = field(repr=False)
    """Time and counts by stage. Print it for a table."""
    resumed: int = 0
    """Shards kept from an interrupted conversion."""
    retried: int = 0
    """Ray tasks that were run again, after their node or their storage had failed."""
    seconds: float = 0.0
    """How long it all took."""

    @property
    def written(self) -> int:
        """How many records all the files hold."""
        return sum(self.records)

    def warn_if_empty(self) -> None:
        if not self.written:
            counts = f"of {self.read:,}, {self.filtered:,} were filtered out and {self.skipped:,} skipped"
            place = f"{display_name(self.paths[0])}: " if self.paths else ""
            why = counts if self.read else "the source gave none"
            warnings.warn(f"{place}no records were written; {why}", TFDataWarning, stacklevel=4)

    def to_json(self) -> dict[str, Any]:
        """The attributes but `stats`, as a dict that `json.dumps` takes."""
        plain = {name: value for name, value in vars(self).items() if name != "stats"}
        return plain | {"written": self.written, "errors": [error.to_json() for error in self.errors]}

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        counts = f"read {self.read:,}, wrote {self.written:,}, skipped {self.skipped:,}"
        lines = [counts + (f", filtered out {self.filtered:,}" if self.filtered else "")]
        place = f" in {self.paths[0]}" if self.paths else ""
        if len(self.paths) > 1:
            place = f" in {len(self.paths):,} shards, {self.paths[0]} and on"
        lines[0] += f": {readable_size(self.bytes)}{place} ({self.seconds:.1f} s)"
        if self.resumed:
            lines.append(f"  {self.resumed:,} finished shards were kept")
        if self.retried:
            lines.append(f"  {self.retried:,} failed tasks were run again")
        lines += [f"  {count:,} {what}" for what, count in self.notes.items()]
        lines += [
            f"  {count:,} of {self.written:,} records lack {name!r}" for name, count in self.missing.items()
        ]
        lines += [f"  skipped {error}" for error in self.errors[:_SHOWN_ERRORS]]
        if self.skipped > _SHOWN_ERRORS:
            lines.append(f"  and {self.skipped - _SHOWN_ERRORS:,} more")
        return lines


def warn_of_mixed_kinds(features: FeatureTally, paths: list[str]) -> None:
    """Examples that come finished are written as they are, whatever their kinds."""
    for name, kinds in features.kinds.items():
        if len(kinds) > 1:
            place = f"{display_name(paths[0])}: " if paths else ""
            doubt = f"{name!r} is {' in some records and '.join(sorted(kinds))} in others"
            advice = "TensorFlow cannot parse that, so give it one type"
            warnings.warn(f"{place}{doubt}; {advice}", TFDataWarning, stacklevel=2)


def readable_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.95 or unit == "TB":
            break
        size /= 1000
    return f"{size:,.0f} B" if unit == "B" else f"{size:,.1f} {unit}"
