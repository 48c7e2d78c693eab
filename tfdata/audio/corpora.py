"""Drawing a recording from a corpus, and fitting it to a clip's rate and channels."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.audio.base import MAX_CHANNELS, MAX_VALUES, WAVEFORMS, full_scale
from tfdata.audio.files.recording import Recording
from tfdata.audio.files.signatures import looks_like_audio
from tfdata.audio.resampling import resampled, resampled_length
from tfdata.core.corpus import Corpus, GivesCorpus
from tfdata.core.errors import StorageError, TFDataError, UsageError, as_error, listed, shown
from tfdata.core.notes import note
from tfdata.core.random import Random
from tfdata.core.sample import KEY, Sample
from tfdata.formats.media import may_be_audio
from tfdata.operators.trace import Trace, as_array, encoded_bytes

Floats = NDArray[np.float32]

_FILTER_REACH = 256
"""The samples, at the lower of two rates, beyond which the resampling filter is as good as 0."""
_SHORT_FILE_BYTES = 1 << 17
"""A shorter file that states no length is decoded whole. A longer one is counted once, and then sought in."""


def checked_corpus(name: str, given: Any, expected: str = "a Pipeline") -> Corpus:
    if not isinstance(given, GivesCorpus):
        raise UsageError(f"{name} must be {expected}, not {shown(given)}")
    try:
        corpus = given.__corpus__()
        count = len(corpus)
    except UsageError as error:
        raise UsageError(f"{name} must be a Pipeline whose records have positions: {error}") from error
    if not count:
        raise UsageError(f"{name} has no records")
    return corpus


@contextmanager
def drawn_from(corpus: Corpus, name: str, trace: Trace, random: Random) -> Iterator["Drawn"]:
    """Any of the recordings, each as likely as another. An error meanwhile names its file and record."""
    record = entry = None
    try:
        record = corpus[random.integer(0, len(corpus) - 1)]
        entry = _audio_entry(record)
        with _opened(record, entry) as (recording, length, rate):
            yield Drawn(recording, length, rate, trace)
    except Exception as error:
        cause = as_error(error)
        if record is not None:
            cause.at(record.origin, key=record.key, field=entry)
        kind = (
            TFDataError if cause.skippable else UsageError if isinstance(cause, UsageError) else StorageError
        )
        # This error's own place will be that of the clip.
        raise kind(f"in the corpus {name}: {cause}") from cause


def _audio_entry(record: Sample) -> str:
    if "audio" in record:
        return "audio"
    names = [name for name in record if name != KEY and _is_audio(record, name)]
    if len(names) != 1:
        raise TFDataError(
            f"expected an entry 'audio', or one audio file or waveform, among {listed(record)}; "
            "use Rename, or file_columns= for the paths in a manifest"
        )
    return names[0]


def _is_audio(record: Sample, name: str) -> bool:
    value, info = record[name], record.info_of(name)
    if isinstance(value, bytes):
        return may_be_audio(f".{name}") or may_be_audio(info.file_name or "") or looks_like_audio(value)
    return bool(info.sample_rate) or info.layout in WAVEFORMS


@contextmanager
def _opened(record: Sample, entry: str) -> Iterator[tuple[Recording | NDArray[Any], int, float | None]]:
    """A file, or else (samples, channels); its length; and its rate, if that is known."""
    value, info = record[entry], record.info_of(entry)
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, bytes | bytearray | memoryview):
        from tfdata.audio.files.reading import counted_length, open_audio

        data = bytes(encoded_bytes(value, entry))
        with open_audio(data, for_segment=True) as file:
            _, rate, channels, _ = file.header
            if file.exact_length is None and len(data) < _SHORT_FILE_BYTES:
                samples = file.read(MAX_VALUES // channels)
                yield samples, len(samples), rate
            else:
                yield file, counted_length(data) if file.exact_length is None else file.exact_length, rate
        return
    array = as_array(value, entry)
    if info.layout not in (None, *WAVEFORMS) or array.ndim not in (1, 2) or array[:1].size > MAX_CHANNELS:
        raise TFDataError(f"expected (samples,) or (samples, channels), not {info.layout or array.shape}")
    yield array[:, None] if array.ndim == 1 else array, len(array), info.sample_rate


class Drawn:
    """A recording as a clip needs it: at the clip's rate, and with its channels or else only the first."""

    def __init__(
        self, recording: Recording | NDArray[Any], stored: int, rate: float | None, trace: Trace
    ) -> None:
        self._recording, self._stored = recording, stored
        if not self._stored or (isinstance(recording, np.ndarray) and not recording.size):
            raise TFDataError("the audio has no samples")
        self._channels = math.prod(trace.shape[1:])
        self._rates = (rate, trace.sample_rate) if rate and trace.sample_rate else (1.0, 1.0)
        note(
            "recordings of a corpus that were taken to have their clip's rate",
            not (rate and trace.sample_rate),
        )
        self.ratio = Fraction(self._rates[1]) / Fraction(self._rates[0])
        """New samples for each stored one. Both kinds fall together once in `ratio.numerator` new ones."""
        self.length = resampled_length(self._stored, *self._rates)
        self._reach = 0 if self.ratio == 1 else math.ceil(_FILTER_REACH * max(1.0, float(self.ratio)))

    def stretch(self, start: int, count: int) -> Floats:
        """(count, channels or 1) of the resampled recording, of which only that much is decoded."""
        periods = max(0, start - self._reach) // self.ratio.numerator
        first, stop = periods * self.ratio.denominator, math.ceil((start + count + self._reach) / self.ratio)
        start -= periods * self.ratio.numerator
        return resampled(self._read(first, stop), *self._rates)[start : start + count]

    def with_ringing(self) -> tuple[Floats, int]:
        """All of it, with what resampling spreads beyond its ends, and how many samples precede its start."""
        samples = self._read(0, self._stored)
        # Rates that are no whole numbers may never fall together, and then the start is off by a fraction.
        period = self.ratio.denominator if self.ratio.denominator <= self._rates[0] else 1
        margin = math.ceil(self._reach / self.ratio / period) * period
        padded = np.pad(samples, ((margin, margin), (0, 0)))
        return resampled(padded, *self._rates), round(margin * self.ratio)

    def _read(self, start: int, stop: int) -> Floats:
        recording, count = self._recording, min(stop, self._stored) - start
        if isinstance(recording, Recording):
            if count * recording.header.channels > MAX_VALUES:
                raise TFDataError(f"the file has over {MAX_VALUES:,} samples")
            stored = recording.read_segment(start, count)
        else:
            stored = recording[start : start + count]
        stored = stored if stored.shape[1] == self._channels else stored[:, :1]
        samples: Floats = np.multiply(stored, 1 / full_scale(stored.dtype), dtype=np.float32, order="C")
        if not np.isfinite(samples).all():
            raise TFDataError("the audio holds NaN or infinite samples")
        return samples
