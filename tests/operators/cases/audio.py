"""The operators of `tfdata.audio`."""

import numpy as np

from tests.audio.signals import babble, encoded, wav_file
from tests.operators.case import Case, sample_of
from tfdata import Pipeline, audio
from tfdata.operators import Choice, Entry


def at_16k(array, layout=None, **entries):
    return sample_of({"audio": array} | entries, sample_rate=16_000, layout=layout)


_POWER = np.random.default_rng(0).gamma(0.5, 2.0, (65, 43)).astype(np.float32)

MONO = [
    at_16k(babble(5001)),
    at_16k(babble(3000, channels=1), "TC"),
    at_16k((babble(700) * 32767).astype(np.int16)),
    at_16k(babble(1234).astype(np.float64)),
]
WAVEFORMS = [MONO[0], at_16k(babble(2500, channels=3), "TC"), MONO[1], at_16k(babble(1)), *MONO[2:]]
PAUSED = [at_16k(np.pad(babble(3000), (4000, 5000))), *WAVEFORMS]
SPECTRA = [at_16k(_POWER, "FT"), at_16k(_POWER.T.copy(), "TF"), at_16k(_POWER[:, :1].copy())]
NOISY = [at_16k(babble(5001), room=babble(900, seed=1)), at_16k(babble(50, channels=2), room=babble(900))]
FILES = [
    sample_of({"audio": wav_file(babble(4000, channels=2))}),
    sample_of({"audio": wav_file(babble(4000), "s24")}),
    sample_of({"audio": encoded(babble(4000), "FLAC")}),
]
SEGMENTS = [sample_of(dict(file) | {"start": 0.05}) for file in FILES]
_DECAY = np.exp(-np.arange(2500) / 400)[:, None]
CORPUS = Pipeline.from_samples(
    [
        {"audio": wav_file(babble(2500, channels=3, seed=1) * _DECAY)},
        {"audio": encoded(babble(2500, channels=1, seed=2) * _DECAY, "FLAC", rate=22_050)},
        at_16k(babble(300, seed=3)),
    ]
)
ROOMS = Pipeline.from_samples(
    [at_16k(np.roll(babble(2500, channels=3) * _DECAY, delay, axis=0)) for delay in (1100, 2100)]
)


def case(operator, inputs, *bad, tolerance=1e-5, dtype="float32"):
    return Case(operator, inputs, dtype, list(bad), tolerance)


CASES = [
    case(audio.Decode(), FILES, {"dtype": "uint8"}, {"sample_rate": -1}, {"max_decoded_samples": 0}),
    case(audio.Decode(8000, downmix=True), FILES, {"quality": 101}),
    case(audio.Decode(dtype="int16"), FILES, dtype="int16"),
    case(audio.Decode(offset=Entry("start"), duration=(0.1, 0.2)), SEGMENTS, {"offset": -1}, {"duration": 0}),
    case(audio.Encode(), WAVEFORMS, {"format": "aac"}, {"bits": 32}, {"quality": 50}, dtype=bytes),
    case(audio.Encode("ogg", quality=40), MONO, {"bits": 16}, dtype=bytes),
    case(audio.PreemphasisFilter(), WAVEFORMS, {"border": "wrap"}),
    case(audio.PreemphasisFilter((0.9, 1.0), "reflect"), WAVEFORMS),
    case(audio.PreemphasisFilter(border="zero"), WAVEFORMS),
    case(audio.Gain(), WAVEFORMS, {"gain_db": 1000}),
    case(audio.AddNoise(), WAVEFORMS, {"snr_db": (30, 10)}),
    case(audio.AddNoise(5, noise="room"), NOISY),
    case(
        audio.AddNoise(5, noise=CORPUS), WAVEFORMS, {"noise": Pipeline.from_samples([])}, {"noise": ["a.wav"]}
    ),
    case(audio.Reverb(CORPUS), WAVEFORMS, {"rirs": CORPUS.filter(bool)}, {"rirs": None}),
    case(audio.Reverb(ROOMS, align=False, normalize=False), WAVEFORMS, tolerance=1e-4),
    case(audio.Reverb(ROOMS), [*WAVEFORMS, at_16k(np.zeros(50, np.float32))]),
    case(audio.Resample(22_050), WAVEFORMS, {"sample_rate": 0}, {"sample_rate": None}),
    case(audio.Resample(speed=Choice([0.9, 1.1])), WAVEFORMS, {"speed": 0}),
    case(audio.NonsilentRegion(), PAUSED, {"window_length": 0}, {"reset_interval": 0}, dtype="int64"),
    case(audio.Trim(-40, window_length=256), PAUSED, {"reference_power": -1}),
    case(
        audio.Spectrogram(512, 400, 160),
        MONO,
        {"nfft": 256},
        {"power": 3},
        {"window_fn": [1]},
        tolerance=0.01,
    ),
    case(audio.Spectrogram(400, 400, 99, window_fn="hann", power=1, layout="TF"), MONO, tolerance=1e-3),
    case(audio.Spectrogram(301, 255, 100, center_windows=False), MONO, tolerance=0.01),
    case(audio.Spectrogram(64, 50, 70, reflect_padding=False), MONO, {"layout": "CHW"}, tolerance=1e-3),
    case(audio.MelFilterBank(20), SPECTRA, {"nfilter": 0}, {"freq_high": -1}, {"mel_formula": "bark"}),
    case(audio.MelFilterBank(12, None, 100, 7000, "htk", normalize=False), SPECTRA, tolerance=1e-4),
    case(audio.ToDecibels(), SPECTRA + MONO, {"multiplier": 0}, {"reference": -1}, tolerance=1e-3),
    case(audio.ToDecibels(-50, 20, reference=2, top_db=40), SPECTRA, {"top_db": -1}, tolerance=1e-3),
    case(audio.MFCC(13, lifter=22), SPECTRA, {"n_mfcc": 0}, {"lifter": -1}, tolerance=1e-3),
    case(audio.WhisperLogMel(length=3200), MONO, {"length": 159}, tolerance=1e-3),
    case(audio.WhisperLogMel(128, length=None), MONO, tolerance=1e-3),
    case(
        audio.KaldiFbank(), MONO, {"nfilter": 0}, {"window_type": "kaiser"}, {"high_freq": 10}, tolerance=5e-3
    ),
    case(
        audio.KaldiFbank(23, snip_edges=False, remove_dc_offset=False, use_power=False, dither=100),
        [*MONO, at_16k(babble(90))],
        {"frame_shift_ms": 0},
        tolerance=1e-3,
    ),
    case(
        audio.KaldiFbank(23, snip_edges=False, window_type="hamming", round_to_power_of_two=False),
        [*MONO, at_16k(babble(90) + 0.3)],
        tolerance=1e-3,
    ),
    case(audio.TimeMask(10, count=2), SPECTRA + MONO, {"fill": "median"}, {"max_fraction": 2}),
    case(audio.FrequencyMask(count=(1, 3), fill=0), SPECTRA, {"max_width": -1}),
]
