"""Decoding audio, augmenting it, and computing features from it."""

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
