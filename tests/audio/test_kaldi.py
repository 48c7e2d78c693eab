from collections import Counter

import numpy as np
import pytest

from tests.audio.signals import RATE, babble, clip
from tests.operators.shared import run
from tfdata import Pipeline, audio
from tfdata.core import TFDataError
from tfdata.core.notes import collecting_notes


def from_kaldi(samples, rate=RATE, nfilter=80, scale=32768, **given):
    knf = pytest.importorskip("kaldi_native_fbank")
    options = knf.FbankOptions()
    for name, value in ({"samp_freq": rate, "num_bins": nfilter, "dither": 0} | given).items():
        (group,) = (each for each in (options, options.frame_opts, options.mel_opts) if hasattr(each, name))
        setattr(group, name, value)
    bank = knf.OnlineFbank(options)
    bank.accept_waveform(rate, (samples * scale).tolist())
    bank.input_finished()
    return np.stack([bank.get_frame(frame) for frame in range(bank.num_frames_ready)])


def assert_as_kaldi(samples, rate=RATE, **options):
    found = run([audio.KaldiFbank(**options)], clip(samples, rate))["audio"]
    expected = from_kaldi(samples, rate, **options)
    # Both sides round in float32, which shows in a filter that happens to hold next to nothing.
    np.testing.assert_allclose(found, expected, rtol=0, atol=0.02, strict=True)
    assert np.abs(found - expected).mean() < 1e-4


def test_the_defaults_are_kaldis(clips):
    for samples in clips:
        assert_as_kaldi(samples)


@pytest.mark.parametrize(
    "options",
    [
        {"nfilter": 23},
        {"nfilter": 100},
        {"frame_length_ms": 32, "frame_shift_ms": 12.5},
        {"frame_length_ms": 8, "frame_shift_ms": 20, "snip_edges": False, "nfilter": 20},
        {"snip_edges": False, "high_freq": -400, "scale": 1},
        {"low_freq": 0, "high_freq": 4000},
        {"low_freq": 300},
        *(
            {"window_type": name}
            for name in ("hanning", "hann", "hamming", "blackman", "sine", "rectangular")
        ),
        {"preemph_coeff": 0},
        {"preemph_coeff": 0.5, "window_type": "rectangular"},
        {"remove_dc_offset": False},
        {"round_to_power_of_two": False},
        {"use_power": False},
        # 544 and 272 samples have the factor 17, so they go through SciPy's transform.
        {
            "round_to_power_of_two": False,
            "frame_length_ms": 34,
            "snip_edges": False,
            "window_type": "hamming",
        },
        {
            "round_to_power_of_two": False,
            "frame_length_ms": 17,
            "frame_shift_ms": 30,
            "nfilter": 23,
            "snip_edges": False,
        },
    ],
    ids=str,
)
def test_each_option_is_kaldis(options):
    assert_as_kaldi(babble(7001) + np.float32(0.05), **options)


def test_without_the_logarithm_it_gives_kaldis_energies():
    found = audio.KaldiFbank(40, use_log_fbank=False)(babble(5000))
    np.testing.assert_allclose(found, from_kaldi(babble(5000), nfilter=40, use_log_fbank=False), rtol=1e-3)


@pytest.mark.parametrize("rate", [8000, 11_025, 22_050, 44_100, 48_000])
def test_the_frames_follow_the_clips_rate(rate):
    assert_as_kaldi(babble(9000), rate, nfilter=40)
    assert_as_kaldi(babble(9000), rate, nfilter=40, frame_length_ms=20, snip_edges=False)


@pytest.mark.parametrize(
    ("snip_edges", "lengths"), [(True, (400, 559, 560, 2800, 2960)), (False, (80, 119, 239, 240, 2560, 2640))]
)
def test_short_clips_have_kaldis_frames_or_are_an_error(snip_edges, lengths):
    for length in lengths:
        assert_as_kaldi(babble(length), snip_edges=snip_edges)
    with pytest.raises(TFDataError, match=f"fewer than the {lengths[0]} that give one frame"):
        audio.KaldiFbank(snip_edges=snip_edges)(babble(lengths[0] - 1))


def test_dither_lifts_silence_as_far_as_kaldis_does():
    silence = np.zeros(20 * RATE, np.float32)
    found = audio.KaldiFbank(23, dither=3)(silence, seed=1)
    np.testing.assert_allclose(
        found.mean(axis=0), from_kaldi(silence, nfilter=23, dither=3).mean(axis=0), atol=0.2
    )


def test_an_earlier_preemphasis_filter_still_counts():
    fused = run([audio.PreemphasisFilter(0.5), audio.KaldiFbank(snip_edges=False)], clip(babble(3000)))
    expected = from_kaldi(audio.PreemphasisFilter(0.5)(babble(3000)), snip_edges=False)
    np.testing.assert_allclose(fused["audio"], expected, atol=0.02)


def test_a_filter_that_holds_no_bin_gives_the_floor_and_is_noted():
    with collecting_notes(notes := Counter()):
        found = run([audio.KaldiFbank(128)], clip(babble(2000)))["audio"]
    assert np.isclose(found, np.log(2.0**-23)).all(axis=0).sum() == 1
    assert notes == {"clips with a KaldiFbank filter too narrow to hold a bin": 1}


def test_batches_are_padded_along_the_frames():
    clips = Pipeline.from_samples([clip(babble(length)) for length in (1000, 4000)])
    (batch,) = clips.transform(audio.KaldiFbank(40)).batch(2)
    assert (batch["audio"].shape, batch["audio__length"].tolist()) == ((2, 23, 40), [4, 23])


def test_a_rate_that_is_unknown_is_noted_and_one_that_does_not_suit_is_refused():
    with collecting_notes(notes := Counter()):
        assert len(audio.KaldiFbank(sample_rate=8000)(babble(8000))) == 98 and not notes
        assert len(audio.KaldiFbank()(babble(8000))) == 48
    assert notes == {"clips of unknown rate that KaldiFbank took for 16 kHz": 1}
    for options, reason in [
        ({"sample_rate": RATE}, "the audio's is 8000"),
        ({"high_freq": 7600}, "the audio ends at 4000"),
        ({"frame_shift_ms": 0.01}, "frame_shift_ms=0.01 is 0 samples"),
    ]:
        with pytest.raises(TFDataError, match=reason):
            run([audio.KaldiFbank(**options)], clip(babble(8000), 8000))
