import math

import numpy as np
import pytest
from scipy import signal, stats

from tests.audio.signals import RATE, babble, clip, level_db, pitch_of, tone
from tests.operators.shared import run
from tfdata import audio, tensor
from tfdata.core import TFDataError, UsageError
from tfdata.operators import Choice, Entry, Uniform
from tfdata.transform import SampleTransformer


@pytest.mark.parametrize("border", ["zero", "clamp", "reflect"])
def test_preemphasis_matches_dali(dali, clips, border):
    clips = [samples + np.float32(0.1) for samples in clips]
    expected = dali(lambda fn, x: fn.preemphasis_filter(x, preemph_coeff=0.9, border=border), clips)
    for samples, reference in zip(clips, expected):
        found = audio.PreemphasisFilter(0.9, border)(samples)
        np.testing.assert_allclose(found, reference, rtol=0, atol=1e-7, strict=True)


def test_preemphasis_filters_each_channel_as_scipy_does():
    samples = babble(1000, channels=8)
    expected = signal.lfilter([1, -0.97], [1], samples, axis=0)
    np.testing.assert_allclose(audio.PreemphasisFilter(border="zero")(samples), expected, atol=1e-7)


def test_preemphasis_of_one_sample_clamps():
    assert audio.PreemphasisFilter(0.75, "reflect")(np.array([2.0])).tolist() == [0.5]


def test_gain_is_in_decibels_and_pcm_is_scaled():
    np.testing.assert_allclose(audio.Gain(20)(np.array([0.5, -0.01])), [5, -0.1], rtol=1e-6)
    assert audio.Gain(0)(np.array([-32768, 16384], np.int16)).tolist() == [-1, 0.5]
    gains = 20 * np.log10(audio.Gain()(np.ones((300, 1)), layout="NT")[:, 0])
    assert stats.kstest(gains, stats.uniform(-6, 12).cdf).pvalue > 0.01


@pytest.mark.parametrize("snr_db", [-5, 0, 25])
def test_white_noise_has_the_ratio_asked_for(clips, snr_db):
    noise = audio.AddNoise(snr_db)(clips[0]) - clips[0]
    assert level_db(clips[0]) - level_db(noise) == pytest.approx(snr_db, abs=1e-3)
    assert stats.normaltest(noise).pvalue > 0.001
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.03


@pytest.mark.parametrize("length", [700, 5000, 9000])
def test_recorded_noise_is_a_stretch_of_the_recording(length):
    samples, ramp = babble(5000, channels=2), np.arange(1.0, length + 1)
    noise = audio.AddNoise(0, noise="room")(samples, room=ramp, seed=3) - samples
    assert level_db(noise) == pytest.approx(level_db(samples), abs=1e-3)
    np.testing.assert_allclose(noise[:, 0], noise[:, 1], atol=1e-6)
    slope = np.polyfit(np.arange(50), noise[:50, 0], 1)[0]
    start = round(noise[0, 0] / slope) - 1
    np.testing.assert_allclose(noise[:, 0] / slope, ramp[(start + np.arange(5000)) % length], atol=2)
    assert length < 5000 or start + 5000 <= length


def test_noise_at_another_rate_or_with_other_channels_is_refused():
    sample = clip(tone())
    sample["room"] = tone()
    sample.describe("room", sample_rate=8000)
    with pytest.raises(TFDataError, match="noise is at 8000 Hz"):
        run([audio.AddNoise(noise="room")], sample)
    with pytest.raises(TFDataError, match="does not suit"):
        audio.AddNoise(noise="room")(tone(), room=babble(100, channels=2))


def test_silence_gets_no_noise_and_silent_noise_adds_none():
    assert not audio.AddNoise()(np.zeros(100)).any()
    np.testing.assert_array_equal(audio.AddNoise(noise="room")(tone(), room=np.zeros(9)), tone())


@pytest.mark.parametrize("quality", [0, 25, 50, 100])
@pytest.mark.parametrize(
    ("old", "new", "hz"), [(48_000, 16_000, 8200), (44_100, 16_000, 12_000), (16_000, 8000, 4100)]
)
def test_a_tone_above_the_new_nyquist_limit_is_removed(quality, old, new, hz):
    # The fade keeps the clicks of a sudden start and end out of the measurement.
    faded = tone(hz, old, old) * signal.windows.tukey(old, 0.2)
    assert level_db(audio.Resample(new, quality, in_rate=old)(faded)) < level_db(faded) - 90


@pytest.mark.parametrize("rate", [8000, 15_999.5, 22_050, 48_000])
def test_a_tone_below_it_keeps_its_level_and_phase(rate):
    found = audio.Resample(rate, in_rate=RATE)(tone(1000))
    np.testing.assert_allclose(found[500:-500], tone(1000, len(found), rate)[500:-500], atol=1e-4)


@pytest.mark.parametrize("rate", [12_000, 44_100])
def test_resampling_matches_scipy_and_dali_in_the_pass_band(dali, clips, rate):
    low_pass = signal.firwin(255, 4000, fs=RATE, window=("kaiser", 10))
    clips = [signal.fftconvolve(samples, low_pass).astype(np.float32) for samples in clips]
    from_dali = dali(lambda fn, x: fn.audio_resample(x, in_rate=RATE, out_rate=rate), clips)
    for samples, reference in zip(clips, from_dali):
        found = audio.Resample(rate, in_rate=RATE)(samples)
        np.testing.assert_allclose(found, reference, rtol=0, atol=1e-3, strict=True)
        polyphase = signal.resample_poly(samples, rate, RATE, window=("kaiser", 10))
        np.testing.assert_allclose(found, polyphase, rtol=0, atol=1e-4)


def test_the_length_is_the_ceiling_for_any_rates():
    draws = np.random.default_rng(0)
    for length, old, new in draws.integers((1, 1000, 1000), (60, 50_000, 50_000), (60, 3)).tolist():
        found = audio.Resample(new, in_rate=old)(babble(length, channels=2))
        assert found.shape == (-(-length * new // old), 2)
    assert len(audio.Resample(speed=0.9)(tone(samples=9000))) == 10_000


def test_channels_are_resampled_apart_and_equal_rates_change_nothing():
    samples, resample = babble(3000, channels=3), audio.Resample(11_025, in_rate=RATE)
    np.testing.assert_allclose(resample(samples)[:, 1], resample(samples[:, 1]), atol=1e-6)
    np.testing.assert_array_equal(audio.Resample(RATE, in_rate=RATE)(samples), samples)


def test_speed_changes_length_and_pitch_but_not_the_rate():
    perturb = audio.Resample(speed=Choice([0.9, 1.0, 1.1]))
    found = {
        (
            len(sample["audio"]),
            round(pitch_of(sample["audio"], RATE), -1),
            sample.info_of("audio").sample_rate,
        )
        for sample in SampleTransformer([clip(tone(1000)) for _ in range(20)], perturb)
    }
    assert found == {(17_778, 900, RATE), (16_000, 1000, RATE), (14_546, 1100, RATE)}


def test_each_sample_can_have_its_own_rate():
    samples = list(
        SampleTransformer([clip(tone()) for _ in range(5)], audio.Resample(Uniform(14_400, 17_600)))
    )
    rates = [sample.info_of("audio").sample_rate for sample in samples]
    assert len(set(rates)) == 5
    assert [len(sample["audio"]) for sample in samples] == list(map(math.ceil, rates))
    assert len(audio.Resample(Entry("to"), in_rate=Entry("rate"))(tone(), to=4000, rate=RATE)) == 4000


def test_an_unknown_rate_is_not_guessed():
    with pytest.raises(UsageError, match="in_rate="):
        audio.Resample(8000)(tone())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cutoff_db": -20.0},
        {"cutoff_db": -30.0, "reference_power": 0.1, "window_length": 512, "reset_interval": 1024},
        {"cutoff_db": -10.0, "window_length": 1, "reset_interval": -1},
    ],
)
def test_the_nonsilent_region_is_dalis(dali, clips, options):
    for samples, region in zip(clips, dali(lambda fn, x: fn.nonsilent_region(x, **options), clips)):
        assert audio.NonsilentRegion(**options)(samples).tolist() == list(region)


@pytest.mark.parametrize("channels", [None, 2])
def test_the_region_feeds_slice_and_trim_does_both(channels):
    samples = np.zeros((20_000, channels) if channels else 20_000, np.float32)
    samples[9000:12_000] = 0.5
    cut = tensor.Slice(Entry("region_begin"), Entry("region_length"), key="audio")
    sliced = run([audio.NonsilentRegion(window_length=100), cut], clip(samples))
    assert sliced["region"].tolist() == [8901, 3198]
    np.testing.assert_array_equal(sliced["audio"], samples[8901:12_099])
    np.testing.assert_array_equal(audio.Trim(window_length=100)(samples), sliced["audio"], strict=True)


def test_silence_has_no_region():
    assert audio.NonsilentRegion()(np.zeros(5000)).tolist() == [0, 0]
    assert audio.NonsilentRegion(reference_power=1)(tone(level=1e-4)).tolist() == [0, 0]
    with pytest.raises(TFDataError, match="silent"):
        audio.Trim()(np.zeros(5000))


def test_channels_first_is_refused():
    with pytest.raises(TFDataError, match="transpose"):
        audio.Gain()(babble(1000, channels=2).T)
