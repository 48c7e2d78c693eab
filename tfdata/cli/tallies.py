"""Summaries of many values, and how a table shows them."""

from collections import Counter
from dataclasses import dataclass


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


def span(least: str, most: str) -> str:
    return least if least == most else f"{least} to {most}"


def mixture(counts: Counter[str]) -> str:
    return ", ".join(
        name if len(counts) == 1 else f"{name} ({count:,})" for name, count in counts.most_common()
    )
