"""Where a run spends its time."""

import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfdata.core.errors import TFDataWarning, listed


@dataclass(frozen=True)
class StageStats:
    seconds: float = 0.0
    """Summed over the workers."""
    records_in: int = 0
    records_out: int = 0

    def __add__(self, other: "StageStats") -> "StageStats":
        return StageStats(
            self.seconds + other.seconds,
            self.records_in + other.records_in,
            self.records_out + other.records_out,
        )


class Stats(Mapping[str, StageStats]):
    """Timings and counts by stage, in the order of the chain. Print it for a table."""

    def __init__(self) -> None:
        self._stages: dict[str, StageStats] = {}
        self.names_found: dict[tuple[str, str], bool] = {}
        """For a stage and an entry that it names, whether any of the records that it met had that entry."""

    def add(self, name: str, started: float, records_in: int, records_out: int) -> float:
        """Count work that began at `started` and ends now, and return now."""
        now = time.perf_counter()
        self._include(name, StageStats(now - started, records_in, records_out))
        return now

    def merge(self, other: "Stats") -> None:
        for name, stage in list(other._stages.items()):
            self._include(name, stage)
        for named, is_found in list(other.names_found.items()):
            self.look_for(*named, is_found)

    def look_for(self, stage: str, name: str, is_found: bool) -> None:
        self.names_found[stage, name] = is_found or self.names_found.get((stage, name), False)

    def warn_of_unfound_names(self, stacklevel: int) -> None:
        unfound: dict[str, list[str]] = {}
        for (stage, name), is_found in list(self.names_found.items()):
            if not is_found:
                unfound.setdefault(stage, []).append(name)
                self.names_found[stage, name] = True  # Once is enough.
        for stage, names in unfound.items():
            message = f"{stage} names {listed(names)}, which no record that was read has"
            warnings.warn(message, TFDataWarning, stacklevel=stacklevel + 1)

    def _include(self, name: str, stage: StageStats) -> None:
        self._stages[name] = self._stages[name] + stage if name in self._stages else stage

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self._stages.values())

    @property
    def bottleneck(self) -> str | None:
        """The stage that took the most time."""
        return max(self._stages, key=lambda name: self._stages[name].seconds, default=None)

    def __getitem__(self, name: str) -> StageStats:
        return self._stages[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stages)

    def __len__(self) -> int:
        return len(self._stages)

    def __repr__(self) -> str:
        width = max(map(len, ["stage", *self._stages]))
        lines = [f"{'stage':{width}}  {'in':>11}  {'out':>11}  {'seconds':>8}  {'µs/record':>9}  share"]
        for name, stage in self._stages.items():
            each, share = 1e6 * stage.seconds / max(stage.records_in, 1), stage.seconds / (self.seconds or 1)
            counts = f"{stage.records_in:11,}  {stage.records_out:11,}"
            lines.append(f"{name:{width}}  {counts}  {stage.seconds:8.3f}  {each:9.1f}  {share:5.0%}")
        return "\n".join(lines)
