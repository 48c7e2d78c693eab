from collections import Counter

import numpy as np
import pytest
from scipy import fft, signal

from tests.audio.signals import RATE, babble, clip, tone, wav_file
from tests.operators.shared import run
from tfdata import audio, tensor
from tfdata.core import Random, TFDataError, UsageError
from tfdata.core.notes import collecting_notes
from tfdata.transform import SampleTransformer

SPECTROGRAM = audio.Spectrogram(512, 400, 160)
MELS = audio.MelFilterBank(80, RATE)


def assert_near(found, expected, share_of_peak):
    assert (found.shape, found.dtype) == (expected.shape, np.float32)
    assert np.abs(found - expected).max() <= share_of_peak * np.abs(expected).max()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nfft": 512, "window_length": 400, "window_step": 160},
        {"nfft": 1024, "window_length": 401, "window_step": 100, "power": 1, "reflect_padding": False},
        {"nfft": 512, "window_length": 320, "window_step": 400, "center_windows": False, "layout": "TF"},
        {"window_length": 128, "window_fn": np.blackman(128).tolist()},
    ],
    ids=["default", "speech", "magnitude", "uncentred", "own window"],
)
def test_spectrogram_matches_dali(dali, clips, options):
    theirs = options | {"layout": options.get("layout", "FT").lower()}
    for samples, expected in zip(clips, dali(lambda fn, x: fn.spectrogram(x, **theirs), clips)):
        assert_near(audio.Spectrogram(**options)(samples), expected, 2e-6)


@pytest.mark.parametrize(("nfft", "window"), [(400, "hann"), (512, "hamming"), (2048, "hann")])
@pytest.mark.parametrize("padding", ["reflect", "constant"])
def test_spectrogram_matches_librosa(librosa, clips, nfft, window, padding):
    spectrogram = audio.Spectrogram(nfft, 400, 160, window_fn=window, reflect_padding=padding == "reflect")
    options = {"n_fft": nfft, "win_length": 400, "hop_length": 160, "window": window, "pad_mode": padding}
    for samples in clips:
        assert_near(spectrogram(samples), np.abs(librosa.stft(samples.astype(float), **options)) ** 2, 2e-6)


def test_spectrogram_matches_scipy_for_any_sizes():
    draws = np.random.default_rng(0)
    for nfft in [*range(1, 70), 2 * 169, 2 * 7 * 11, 551, 882, 1200]:
        length, size, step = (int(draws.integers(1, limit + 1)) for limit in (4 * nfft + 40, nfft, 20))
        samples, window = draws.normal(size=length).astype(np.float32), draws.normal(size=size)
        reflect, power = bool(draws.integers(2)), int(draws.integers(1, 3))
        padded = np.pad(samples.astype(float), size, "reflect" if reflect else "constant")
        transform = signal.ShortTimeFFT(window, step, RATE, mfft=nfft)
        expected = transform.stft(np.append(padded, np.zeros(4 * size)), 0, length // step + 1, k_offset=size)
        spectrogram = audio.Spectrogram(
            nfft, size, step, window_fn=window, power=power, reflect_padding=reflect
        )
        assert_near(spectrogram(samples), np.abs(expected) ** power, 2e-6)


def test_the_default_window_is_a_hann_half_a_sample_later():
    impulse = np.array([0, 0, 0, 1, 0, 0, 0], np.float32)
    found = audio.Spectrogram(4, 4, 1, power=1, center_windows=False)(impulse)[0]
    np.testing.assert_allclose(found, [0.1464, 0.8536, 0.8536, 0.1464], atol=1e-4)


def test_a_quiet_frame_beside_a_loud_one_keeps_its_precision():
    quiet = babble(4096) * np.float32(1e-7)
    spectrogram = audio.Spectrogram(256, 256, 256, center_windows=False)
    beside = spectrogram(np.concatenate([babble(256), quiet]))
    np.testing.assert_array_equal(beside[:, 1:], spectrogram(quiet))


@pytest.mark.parametrize("formula", ["slaney", "htk"])
@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize(("low", "high"), [(0.0, 8000.0), (1100.0, 7600.0)])
def test_mel_filters_match_librosa_and_dali(librosa, dali, clips, formula, normalize, low, high):
    options = {
        "nfilter": 40,
        "freq_low": low,
        "freq_high": high,
        "mel_formula": formula,
        "normalize": normalize,
    }
    spectra = [SPECTROGRAM(samples) for samples in clips]
    from_dali = dali(lambda fn, x: fn.mel_filter_bank(x, sample_rate=RATE, **options), spectra, "ft")
    norm = "slaney" if normalize else None
    filters = librosa.filters.mel(
        sr=RATE, n_fft=512, n_mels=40, fmin=low, fmax=high, htk=formula == "htk", norm=norm
    )
    mels = audio.MelFilterBank(sample_rate=RATE, **options)
    for spectrum, expected in zip(spectra, from_dali):
        np.testing.assert_allclose(mels(spectrum), filters @ spectrum, rtol=1e-5, strict=True)
        assert_near(mels(spectrum), expected, 1e-4)
        np.testing.assert_array_equal(mels(spectrum.T, layout="TF").T, mels(spectrum))


def test_mel_filters_take_the_rate_from_the_audio(librosa):
    chain = [audio.Decode(), audio.Resample(22_050), SPECTROGRAM]
    sample = {"audio": wav_file(babble(4000), rate=8000)}
    expected = librosa.filters.mel(sr=22_050, n_fft=512, n_mels=20) @ run(chain, sample)["audio"]
    np.testing.assert_allclose(run([*chain, audio.MelFilterBank(20)], sample)["audio"], expected, rtol=1e-5)
    with collecting_notes(notes := Counter()):
        run([*chain, MELS], sample)
    assert notes == {"clips whose own rate MelFilterBank overrode": 1}
    with pytest.raises(TFDataError, match="audio ends at 11025"):
        run([*chain, audio.MelFilterBank(freq_high=12_000)], sample)
    with pytest.raises(UsageError, match="rate is unknown"):
        audio.MelFilterBank()(SPECTROGRAM(tone()))


@pytest.mark.parametrize("options", [{}, {"cutoff_db": -80.0}, {"multiplier": 20.0, "reference": 0.5}])
def test_decibels_match_dali(dali, clips, options):
    spectra = [SPECTROGRAM(samples) for samples in clips] + [clips[0]]
    for spectrum in spectra:
        (expected,) = dali(lambda fn, x: fn.to_decibels(x, **options), [spectrum])
        np.testing.assert_allclose(audio.ToDecibels(**options)(spectrum), expected, rtol=0, atol=1e-4)


def test_decibels_match_librosa(librosa, clips):
    for spectrum in map(SPECTROGRAM, clips):
        found = audio.ToDecibels(-100, reference=1, top_db=80)(spectrum)
        np.testing.assert_allclose(found, librosa.power_to_db(spectrum.astype(float)), rtol=0, atol=1e-4)


def test_decibels_over_the_whole_range_of_floats():
    values = np.geomspace(2e-38, 3e38, 100_001).astype(np.float32)
    found = audio.ToDecibels(-1000, reference=1)(values)
    np.testing.assert_allclose(found, 10 * np.log10(values.astype(float)), rtol=3e-7, atol=1e-6)
    found = audio.ToDecibels(-90)(np.array([4, 0.4, 0, -0.0, -7]))
    np.testing.assert_allclose(found, [0, -10, -90, -90, -90], rtol=1e-6, atol=0)
    assert np.isnan(audio.ToDecibels()(np.array([1, np.nan]))[1])


@pytest.mark.parametrize(("normalize", "lifter"), [(True, 0.0), (False, 0.0), (True, 22.0)])
def test_mfcc_matches_dali_librosa_and_scipy(dali, librosa, clips, normalize, lifter):
    levels = [audio.ToDecibels(-80)(MELS(SPECTROGRAM(samples))) for samples in clips]
    from_dali = dali(lambda fn, x: fn.mfcc(x, n_mfcc=13, normalize=normalize, lifter=lifter), levels)
    for level, expected in zip(levels, from_dali):
        found = audio.MFCC(13, normalize, lifter)(level)
        assert_near(found, expected, 1e-5)
        if normalize:
            assert_near(found, librosa.feature.mfcc(S=level.astype(float), n_mfcc=13, lifter=lifter), 1e-5)
        else:
            assert_near(found, fft.dct(level.astype(float), axis=0)[:13] / 2, 1e-5)


@pytest.mark.parametrize("nfilter", [80, 128])
def test_whisper_matches_transformers(clips, nfilter):
    extractor = pytest.importorskip("transformers").WhisperFeatureExtractor(feature_size=nfilter)
    for samples in [*clips, np.resize(clips[0], 500_000), np.zeros(100, np.float32)]:
        (expected,) = extractor(samples, sampling_rate=RATE, return_tensors="np").input_features
        assert expected.shape == (nfilter, 3000)
        np.testing.assert_allclose(
            audio.WhisperLogMel(nfilter)(samples), expected, rtol=0, atol=2e-4, strict=True
        )
    (expected,) = extractor(
        clips[0], sampling_rate=RATE, return_tensors="np", padding="longest"
    ).input_features
    found = audio.WhisperLogMel(nfilter, length=None)(clips[0])
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-4, strict=True)


def test_whisper_counts_what_it_cuts_and_refuses_other_rates():
    reader = SampleTransformer(
        [clip(tone(samples=n)) for n in (1599, 1600, 1601)], audio.WhisperLogMel(80, 1600)
    )
    assert [sample["audio"].shape for sample in reader] == [(80, 10)] * 3
    assert reader.notes == {"clips cut to WhisperLogMel's length": 1}
    with pytest.raises(TFDataError, match="16 kHz, not 8000"):
        run([audio.WhisperLogMel()], clip(tone(), 8000))


def test_the_fused_chain_matches_dali(dali, clips):
    def build(fn, x):
        spectrum = fn.spectrogram(fn.preemphasis_filter(x), nfft=512, window_length=400, window_step=160)
        return fn.to_decibels(fn.mel_filter_bank(spectrum, nfilter=80, sample_rate=RATE), cutoff_db=-80)

    chain = [audio.PreemphasisFilter(), SPECTROGRAM, MELS, audio.ToDecibels(-80)]
    for samples, expected in zip(clips, dali(build, clips)):
        np.testing.assert_allclose(
            run(chain, clip(samples))["audio"], expected, rtol=0, atol=0.01, strict=True
        )


@pytest.mark.parametrize("nfft", [64, 60, 67])
@pytest.mark.parametrize("layout", ["FT", "TF"])
def test_four_operators_are_one_primitive_with_the_same_result(nfft, layout):
    draws = np.random.default_rng(nfft)
    for length in (1, 2, 17, 49, 16 * 20 - 1, 16 * 20, 1000, 3000):
        chain = [
            audio.PreemphasisFilter(border=str(draws.choice(["zero", "clamp", "reflect"]))),
            audio.Spectrogram(nfft, 50, 20, layout=layout, reflect_padding=bool(draws.integers(2))),
            audio.MelFilterBank(10),
            audio.ToDecibels(-70, reference=[None, 0.1][draws.integers(2)], top_db=50),
        ]
        sample = clip(babble(length))
        traced = sample.copy()
        for operator in chain:
            operator.apply(traced, Random(0))
        assert len(traced["audio"].primitives) == 1
        (unfused,) = SampleTransformer([sample], *chain)
        np.testing.assert_allclose(run(chain, sample)["audio"], unfused["audio"], atol=0.01, strict=True)


def test_samples_after_the_last_frame_do_not_set_the_reference():
    # The click lies where the last window fades out, but in the middle of a window that would follow it.
    samples = tone(samples=400, level=1e-3)
    samples[-1] = 1
    chain = [audio.Spectrogram(400, 400, 160, center_windows=False), audio.ToDecibels()]
    assert run(chain, clip(samples))["audio"].max() == 0


@pytest.mark.parametrize(("mask", "letter"), [(audio.TimeMask, "T"), (audio.FrequencyMask, "F")])
@pytest.mark.parametrize("layout", ["FT", "TF"])
def test_masks_cover_one_band_of_any_width_at_any_place(mask, letter, layout):
    spectrum = np.random.default_rng(0).uniform(1, 2, (12, 12)).astype(np.float32)
    bands = set()
    for found in mask(3)(np.stack([spectrum] * 500), layout="N" + layout):
        changed = np.moveaxis(found != spectrum, layout.index(letter), 0)
        assert (changed.all(axis=1) == changed.any(axis=1)).all()
        np.testing.assert_allclose(found[found != spectrum], spectrum.mean(), rtol=1e-6)
        bands.add(tuple(np.flatnonzero(changed[:, 0])))
    assert bands == {tuple(range(start, start + width)) for width in range(4) for start in range(13 - width)}


def test_masks_keep_to_their_count_and_fraction():
    masked = audio.TimeMask(1000, count=3, max_fraction=0.02, fill=0)(np.ones((300, 100)), layout="NT")
    assert set((masked == 0).sum(axis=1)) == set(range(7))


AWKWARD = {
    "silence": np.zeros(8000, np.float32),
    "shorter than a window": babble(100),
    "one sample": babble(1),
    "no samples": np.zeros(0, np.float32),
    "eight channels": babble(8000, channels=8),
}
FEATURES = [
    audio.PreemphasisFilter(border="reflect"),
    SPECTROGRAM,
    audio.MelFilterBank(128),
    audio.ToDecibels(),
    audio.MFCC(),
    tensor.Normalize(axes="T", key="audio"),
    audio.TimeMask(),
    audio.FrequencyMask(),
]


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize(
    ("chain", "errors"),
    [
        (FEATURES, {"eight channels": "downmix=True"}),
        ([audio.WhisperLogMel()], {"eight channels": "downmix=True"}),
        (
            [audio.Spectrogram(center_windows=False)],
            {"eight channels": "downmix", "one sample": "one window", "shorter than a window": "one window"},
        ),
        ([audio.Gain(), audio.AddNoise(), audio.Resample(8000), audio.TimeMask()], {}),
        ([audio.Trim()], {"silence": "silent"}),
    ],
    ids=["features", "whisper", "uncentred", "augmentations", "trim"],
)
def test_awkward_audio_gives_finite_results_or_a_clear_error(kind, chain, errors):
    message = (errors | {"no samples": "no samples"}).get(kind)
    if message is None:
        found = run(chain, clip(AWKWARD[kind]))["audio"]
        assert found.size
        assert np.isfinite(found).all()
    else:
        with pytest.raises(TFDataError, match=message) as caught:
            run(chain, clip(AWKWARD[kind]))
        assert caught.value.skippable


def test_operators_in_the_wrong_order_say_so():
    with pytest.raises(UsageError, match="put a Spectrogram first"):
        run([audio.Decode(), MELS], {"audio": wav_file(tone())})
    with pytest.raises(UsageError, match="before the Spectrogram"):
        run([SPECTROGRAM, audio.Gain()], clip(tone()))
    with pytest.raises(TFDataError, match="put a Decode first"):
        SPECTROGRAM(wav_file(tone()))


def test_a_cutoff_with_the_sign_of_top_db_is_refused():
    with pytest.raises(UsageError, match="did you mean -80"):
        audio.ToDecibels(80)
    with pytest.raises(UsageError, match="did you mean -60"):
        audio.Trim(60)(np.ones(100, np.float32))
    assert audio.ToDecibels(10, reference=1)(np.float32([1, 100])).tolist() == pytest.approx([10, 20])


def test_whisper_counts_the_clips_whose_rate_it_assumed():
    with collecting_notes(notes := Counter()):
        audio.WhisperLogMel(length=None)(np.ones(400, np.float32))
    assert notes == {"clips of unknown rate that WhisperLogMel took for 16 kHz": 1}
