"""`tfdata convert --segment`: each row stores its own part of a long recording."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata import audio
from tfdata.audio.files import wav
from tfdata.audio.files.signatures import looks_like_audio
from tfdata.core.errors import TFDataError, as_error, shown
from tfdata.core.identity import tagged
from tfdata.core.sample import KEY, Sample
from tfdata.formats.media import media_of, without_extension
from tfdata.operators import Entry

_MOST_FLAC_CHANNELS = 8


@tagged("CutSegments")
@dataclass(frozen=True)
class CutSegments:
    """Replaces each audio file that a row names by the row's segment of it, and makes its offset 0.

    `offset` and `duration` name entries in seconds. A blank one stands for the start or the end.
    """

    offset: str
    duration: str

    @property
    def exact_entries(self) -> tuple[str, str]:
        return self.offset, self.duration

    def transform_sample(self, sample: Sample) -> Sample:
        names = [name for name in sample if _is_recording(sample, name)]
        if not names:
            raise TFDataError("the row names no audio file to take a segment of")
        seconds = {
            name: _seconds(sample, name) for name in self.exact_entries if sample.get(name) is not None
        }
        offset, duration = (Entry(name) if name in seconds else None for name in self.exact_entries)
        result = sample.copy()
        for name in names:
            decode = audio.Decode(key=name, out=name, offset=offset, duration=duration)
            try:
                decoded = decode.transform_sample(sample.with_entries(sample | seconds))
                encode = _encoder(name, decoded[name], wav.is_wav(sample[name]))
                result[name] = encode.transform_sample(decoded)[name]
            except Exception as error:
                raise as_error(error).at(field=name)  # noqa: B904
            result.describe(name, file_name=None)
        if sample.get(KEY) in {without_extension(sample.info_of(name).file_name or "") for name in names}:
            # The key is the file's, which the other segments have too.
            result[KEY] += f"-{round(seconds.get(self.offset, 0) * 1000):08d}"
        if offset is not None:
            result[self.offset] = type(sample[self.offset])(0)
        return result


def _is_recording(sample: Sample, name: str) -> bool:
    file_name = sample.info_of(name).file_name
    return file_name is not None and (media_of(file_name) == "audio" or looks_like_audio(sample[name]))


def _seconds(sample: Sample, name: str) -> float:
    """The cells of a CSV file are text, unless they are declared."""
    try:
        return float(sample[name])
    except (TypeError, ValueError):
        raise TFDataError(f"{shown(sample[name])} is not a number of seconds", field=name) from None


def _encoder(name: str, samples: NDArray[Any], was_wav: bool) -> audio.Encode:
    """The smallest format that loses nothing. What was lossy already gets 16 bits."""
    fitting = (bits for bits in (16, 24) if not np.modf(samples * np.float32(2 ** (bits - 1)))[0].any())
    bits = next(fitting, 32 if was_wav else 16)
    is_flac = bits < 32 and samples.shape[1] <= _MOST_FLAC_CHANNELS
    return audio.Encode("flac" if is_flac else "wav", bits=bits, key=name)
