"""The rates and durations of audio files, for `tfdata inspect`."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from tfdata.audio.base import MAX_VALUES
from tfdata.audio.files.signatures import looks_like_audio
from tfdata.cli.tallies import Spread, mixture, span
from tfdata.core.errors import TFDataError


@dataclass
class Recordings:
    """What the headers say. Only a file that does not state its length is decoded."""

    sample_rates: Counter[str] = field(default_factory=Counter)
    channels: Counter[str] = field(default_factory=Counter)
    seconds: Spread = field(default_factory=Spread)
    unreadable: int = 0

    def __bool__(self) -> bool:
        return bool(self.seconds.count or self.unreadable)

    def add(self, data: bytes) -> str | None:
        """Count the bytes if they are an audio file, and give its format if it is readable."""
        if not looks_like_audio(data):
            return None
        from tfdata.audio.files.reading import open_audio

        try:
            with open_audio(data) as file:
                name, rate, channels, samples = file.header
                samples = len(file.read(MAX_VALUES // channels)) if samples is None else samples
        except TFDataError:
            self.unreadable += 1
            return None
        self.sample_rates[str(rate)] += 1
        self.channels[str(channels)] += 1
        self.seconds.add(samples / rate)
        return name

    def to_json(self) -> dict[str, Any]:
        return {
            "sample_rates": dict(self.sample_rates),
            "channels": dict(self.channels),
            "seconds": self.seconds.to_json(),
            "unreadable": self.unreadable,
        }

    def cells(self) -> list[str]:
        seconds = self.seconds
        if not seconds.count:
            return ["", "", "", "", f"{self.unreadable:,}"]
        durations = span(f"{seconds.least:,.2f}", f"{seconds.most:,.2f}")
        total = _readable_duration(seconds.total)
        return [mixture(self.sample_rates), mixture(self.channels), durations, total, f"{self.unreadable:,}"]


HEADER = ["audio", "rate (Hz)", "channels", "seconds", "in all", "unreadable"]


def _readable_duration(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds >= 3600 else ("min", 60) if seconds >= 60 else ("s", 1)
    return f"{seconds / size:,.1f} {unit}"
