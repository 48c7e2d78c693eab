"""From samples to the bytes of an audio file, which are the same on every run."""

import io
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from tfdata.audio.files import ogg
from tfdata.core.errors import TFDataError

_LOSSY = {"ogg": ("OGG", "VORBIS"), "opus": ("OGG", "OPUS"), "mp3": ("MP3", "MPEG_LAYER_III")}
_BLOCK_SAMPLES = 2**15
"""The Vorbis encoder copies each write onto the stack, which a long one overflows."""


def write_pcm(values: NDArray[np.int32], rate: int, format: str, bits: int) -> bytes:
    return _write(values << (32 - bits), rate, format.upper(), f"PCM_{bits}")


def write_float_wav(samples: NDArray[np.float32], rate: int) -> bytes:
    # libsndfile would add a chunk with the time of day.
    from scipy.io import wavfile

    file = io.BytesIO()
    wavfile.write(file, rate, samples)
    return file.getvalue()


def write_lossy(samples: NDArray[np.float32], rate: int, format: str, quality: float | None) -> bytes:
    # The MP3 encoder refuses a level of exactly 1.
    level = None if quality is None else min(1 - quality / 100, 0.999)
    data = _write(samples, rate, *_LOSSY[format], compression_level=level)
    return data if format == "mp3" else ogg.with_fixed_serial(data)


def _write(samples: NDArray[Any], rate: int, container: str, codec: str, **options: Any) -> bytes:
    file, channels = io.BytesIO(), samples[0].size
    try:
        with soundfile.SoundFile(file, "w", rate, channels, codec, format=container, **options) as writer:
            for start in range(0, len(samples), _BLOCK_SAMPLES):
                writer.write(samples[start : start + _BLOCK_SAMPLES])
    except soundfile.LibsndfileError as error:
        raise TFDataError(f"cannot encode {channels} channels at {rate} Hz: {error.error_string}") from error
    return file.getvalue()
