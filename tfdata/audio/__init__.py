"""Decoding audio, augmenting it, and computing features from it.

A waveform is (samples,) or (samples, channels), and a spectrogram (bins, frames) or (frames, bins). Operators
compute in float32, where full scale is 1, and the sample rate travels with the entry. Every operator takes
`key`, the entry to work on, and `out`, another name for the result. The argument `p` is the probability that
it is applied. Give operators to `Pipeline.transform`, or call them on an array.

>>> tunes = Pipeline.from_tar("testdata/tunes.tar").transform(audio.Decode(key="flac", downmix=True))
>>> features = tunes.transform(audio.Spectrogram(), audio.MelFilterBank(nfilter=40), audio.ToDecibels())
>>> len(features[0]["audio"]), features[0]["audio"].dtype
(40, dtype('float32'))
"""

from tfdata.audio.coding import Decode, Encode
from tfdata.audio.kaldi import KaldiFbank
from tfdata.audio.masks import FrequencyMask, TimeMask
from tfdata.audio.resampling import Resample
from tfdata.audio.silence import NonsilentRegion, Trim
from tfdata.audio.spectra import MFCC, MelFilterBank, Spectrogram, ToDecibels, WhisperLogMel
from tfdata.audio.waveform import AddNoise, Gain, PreemphasisFilter, Reverb
from tfdata.operators.containers import Compose, OneOf

__all__ = [
    "MFCC",
    "AddNoise",
    "Compose",
    "Decode",
    "Encode",
    "FrequencyMask",
    "Gain",
    "KaldiFbank",
    "MelFilterBank",
    "NonsilentRegion",
    "OneOf",
    "PreemphasisFilter",
    "Resample",
    "Reverb",
    "Spectrogram",
    "TimeMask",
    "ToDecibels",
    "Trim",
    "WhisperLogMel",
]
