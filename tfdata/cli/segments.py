"""`tfdata convert --segment`: each row stores its own part of a long recording."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata import audio
from tfdata.audio.files.signatures import looks_like_audio, may_hold_floats
from tfdata.core.errors import TFDataError, as_error
from tfdata.core.identity import tagged
from tfdata.core.sample import KEY, Sample
from tfdata.formats.media import may_be_audio, without_extension
from tfdata.operators import Entry
from tfdata.transform.stages import Transformation

_MOST_FLAC_CHANNELS = 8


@tagged("CutSegments")
@dataclass(frozen=True)
class CutSegments(Transformation):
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
        offset, duration = (None if sample.get(name) is None else Entry(name) for name in self.exact_entries)
        result = sample.copy()
        for name in names:
            decode = audio.Decode(key=name, out=name, offset=offset, duration=duration)
            try:
                decoded = decode.transform_sample(sample)
                encode = _encoder(name, decoded[name], sample[name])
                result[name] = encode.transform_sample(decoded)[name]
            except Exception as error:
                raise as_error(error).at(field=name)  # noqa: B904
            result.describe(name, file_name=None)
        if sample.get(KEY) in {without_extension(sample.info_of(name).file_name or "") for name in names}:
            # The key is the file's, which the other segments have too.
            result[KEY] += f"-{round(float(sample.get(self.offset) or 0) * 1000):08d}"
        if offset is not None:
            result[self.offset] = type(sample[self.offset])(0)
        return result


def _is_recording(sample: Sample, name: str) -> bool:
    file_name = sample.info_of(name).file_name
    return file_name is not None and (may_be_audio(file_name) or looks_like_audio(sample[name]))


def _encoder(name: str, samples: NDArray[Any], source: bytes) -> audio.Encode:
    """The smallest format that loses nothing. What was lossy already gets 16 bits."""
    fitting = (bits for bits in (16, 24) if _are_whole(samples * np.float32(2 ** (bits - 1)), bits))
    bits = next(fitting, 32 if may_hold_floats(source) else 16)
    # In a tar the name is the extension, by which other programs choose their decoder.
    is_flac = bits < 32 and samples.shape[1] <= _MOST_FLAC_CHANNELS and name.lower() != "wav"
    return audio.Encode("flac" if is_flac else "wav", bits=bits, key=name)


def _are_whole(values: NDArray[Any], bits: int) -> bool:
    most = 2 ** (bits - 1)
    return -most <= values.min() and values.max() < most and not np.modf(values)[0].any()
