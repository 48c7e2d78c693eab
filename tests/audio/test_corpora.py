import shutil
from collections import Counter

import numpy as np
import pytest
from scipy import signal, stats

from tests.audio.signals import RATE, babble, by_ffmpeg, clip, encoded, level_db, tone, wav_file
from tests.operators.shared import run
from tests.oracles import in_new_process
from tfdata import Pipeline, audio
from tfdata.audio.files.ffmpeg import FfmpegRecording
from tfdata.core import Skip, TFDataError, UsageError
from tfdata.core.notes import collecting_notes


def corpus(*recordings):
    return Pipeline.from_samples([each if isinstance(each, dict) else {"audio": each} for each in recordings])


def hiss(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, shape).astype(np.float32)


def room(taps, channels=1, delay=40, seed=0):
    """The direct sound after `delay` samples, and then echoes that die away."""
    response = (
        hiss(taps, channels, seed=seed) * np.exp(-5 * np.arange(taps, dtype=np.float32) / taps)[:, None]
    )
    response[:delay] *= 0.01
    response[delay] = -0.9
    return response


def applied(operator, samples, seed=0):
    return run([operator], clip(samples), seed=seed)["audio"]


def added(noises, samples, seed=0):
    return applied(audio.AddNoise(6, noises), samples, seed) - samples


def assert_is_a_stretch(found, recording, samples, tolerance=1e-5):
    """That `found` is a part of `recording`, 6 dB below `samples`. Gives where it starts."""
    start = signal.correlate(recording, found, "valid").argmax()
    stretch = recording[start : start + len(found)]
    expected = stretch * 10 ** ((level_db(samples) - 6 - level_db(stretch)) / 20)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
    return start


@pytest.mark.parametrize("length", [700, 5000, 30_000])
def test_noise_is_a_stretch_of_a_recording_which_repeats_if_short(length):
    samples, noise = babble(5000), (hiss(length) * 32767).astype(np.int16)
    forms = clip(noise), {"flac": encoded(noise, "FLAC"), "txt": b"fan"}, {"sound": encoded(noise, "WAV")}
    first, *others = (added(corpus(form), samples) for form in forms)
    assert_is_a_stretch(first, np.tile(noise, 9 if length < 5000 else 1).astype(float), samples)
    np.testing.assert_equal(others, [first, first])


@pytest.mark.parametrize("rate", [8000, 44_100, 15_999.5])
@pytest.mark.parametrize("seconds", [0.1, 2])
def test_noise_at_another_rate_is_a_stretch_of_all_of_it_resampled(rate, seconds):
    samples, noise = babble(5000), hiss(round(rate * seconds))
    whole = audio.Resample(RATE, in_rate=rate)(noise)
    for seed in range(3):
        found = added(corpus(clip(noise, rate)), samples, seed)
        assert_is_a_stretch(found, np.tile(whole, 5 if seconds < 1 else 1), samples)


def test_noise_from_a_file_that_states_no_length():
    data, samples = by_ffmpeg(hiss(9000, 1), "adts", "aac"), babble(3000)
    assert_is_a_stretch(added(corpus(data), samples), audio.Decode(downmix=True)(data), samples)


def test_a_long_one_is_decoded_whole_only_once(monkeypatch):
    data, samples = by_ffmpeg(hiss(120_000, 1), "ipod", "alac"), babble(3000)
    whole, reads, read = audio.Decode(downmix=True)(data), [], FfmpegRecording.read
    monkeypatch.setattr(FfmpegRecording, "read", lambda *arguments: reads.append(1) or read(*arguments))
    starts = {assert_is_a_stretch(added(corpus(data), samples, seed), whole, samples) for seed in range(4)}
    assert len(starts) == 4 and len(reads) == 1


@pytest.mark.parametrize(("channels", "used"), [(1, [0, 0]), (2, [0, 1]), (3, [0, 0])])
def test_noise_has_the_clips_channels_or_else_its_first_serves(channels, used):
    samples, noise = babble(900, channels=2), hiss(900, channels)
    gain = 10 ** ((level_db(samples) - 6 - level_db(noise[:, used])) / 20)
    np.testing.assert_allclose(
        added(corpus(wav_file(noise, "f32")), samples), noise[:, used] * gain, atol=1e-6
    )


@pytest.mark.parametrize(("length", "taps"), [(1, 50), (300, 3000), (5000, 41), (20_011, 1500)])
@pytest.mark.parametrize(("channels", "used"), [(1, [0, 0]), (2, [0, 1]), (3, [0, 0])])
def test_reverb_is_scipys_convolution(length, taps, channels, used):
    samples, response = babble(length, channels=2), room(taps, channels)
    rirs = corpus(wav_file(response, "f32"))
    full = np.stack(
        [signal.convolve(samples[:, n].astype(float), response[:, used[n]], method="direct") for n in (0, 1)],
        1,
    )
    plain = applied(audio.Reverb(rirs, align=False, normalize=False), samples)
    np.testing.assert_allclose(plain, full[:length], rtol=0, atol=2e-6)
    aligned = full[40 : 40 + length]
    expected = aligned * 10 ** ((level_db(samples) - level_db(aligned)) / 20)
    np.testing.assert_allclose(applied(audio.Reverb(rirs), samples), expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize("rate", [8000, 44_100, 48_000])
@pytest.mark.parametrize("delay", [0, 40])
def test_a_response_at_another_rate_has_the_same_gain_and_phase(rate, delay):
    response = room(rate // 20, delay=delay)[:, 0]
    (gain,) = signal.freqz(response, worN=[1000], fs=rate)[1]
    found = applied(
        audio.Reverb(corpus(clip(response, rate)), align=False, normalize=False), tone(1000, 4000)
    )
    expected = 0.5 * np.abs(gain) * np.sin(2 * np.pi * 1000 / RATE * np.arange(4000) + np.angle(gain))
    np.testing.assert_allclose(found[1500:-500], expected[1500:-500], atol=2e-3)


def test_silence():
    silence, samples = np.zeros(500, np.float32), babble(500)
    for kind in (lambda rirs: audio.AddNoise(noise=rirs), audio.Reverb):
        np.testing.assert_array_equal(applied(kind(corpus(clip(room(99)))), silence), silence)
    with collecting_notes(notes := Counter()):
        assert not added(corpus(clip(silence)), samples).any()
    assert notes == {"clips left without noise, as their stretch of it was silent": 1}
    with pytest.raises(TFDataError, match=r"corpus rirs: <samples>, record 0.* is silent"):
        applied(audio.Reverb(corpus(clip(silence))), samples)


def test_a_rate_that_is_unknown_is_noted():
    with collecting_notes(notes := Counter()):
        np.testing.assert_allclose(
            applied(audio.Reverb(corpus([0.0, 0.5])), babble(99)), babble(99), atol=1e-6
        )
    assert notes == {"recordings of a corpus that were taken to have their clip's rate": 1}


def test_records_and_places_are_drawn_evenly_and_apart():
    # Each recording is a ramp with a range of its own, so two samples tell the record and the place.
    ramps = corpus(*(clip(np.arange(1.0, 6) + 5 * n) for n in range(4)))
    echoes = corpus(*(clip(np.array([1, 0.1 * n])) for n in range(4)))
    clips = Pipeline.from_samples([clip(np.array([1.0, 0]))] * 800).transform(
        audio.Reverb(echoes, normalize=False, out="wet"), audio.AddNoise(0, ramps)
    )
    (batch,) = clips.batch(800).run(seed=1, workers=0)
    first, second = (batch["audio"] - [1, 0]).T
    records, places = np.divmod(np.rint(first / (second - first)).astype(int) - 1, 5)
    draws = Counter(zip(records, places, np.rint(batch["wet"][:, 1] * 10)))
    assert len(draws) == 4 * 4 * 4 and stats.chisquare(list(draws.values())).pvalue > 0.01


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"wav": b"no sound"}, "field 'wav': this is not WAV"),
        ({"wav": wav_file(tone())[:99]}, "cut short"),
        ({"wav": wav_file(tone(samples=0))}, "no samples"),
        ({"wav": wav_file(np.array([1, np.nan]), "f32")}, "NaN"),
        ({"txt": b"words"}, "expected an entry 'audio'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize(
    "kind", [lambda noises: audio.AddNoise(noise=noises), audio.Reverb], ids=["noise", "rirs"]
)
def test_a_bad_record_is_named_and_can_be_skipped(kind, record, reason, here):
    good = {"__key__": "good", "wav": wav_file(room(99))}
    Pipeline.from_samples([good, {"__key__": "bad"} | record]).write_tar("rooms.tar")
    clips = Pipeline.from_samples([clip(babble(200))] * 12).transform(kind(Pipeline.from_tar("rooms.tar")))
    kept = list(clips.run(on_error=(skip := Skip()), workers=0))
    assert kept and skip.count == 12 - len(kept) > 0
    for error in skip.errors:
        assert error.file == "<samples>" and "rooms.tar, record 1, key 'bad'" in error.reason
        assert reason in error.reason


def test_an_error_of_the_corpuss_own_stages_is_named():
    rirs = corpus(b"no sound").transform(audio.Decode())
    with pytest.raises(TFDataError, match=r"corpus rirs: <samples>, record 0, field 'audio', in Decode"):
        applied(audio.Reverb(rirs), babble(99))
    with pytest.raises(TFDataError, match=r"not \(2, 5000\)"):
        applied(audio.Reverb(corpus(hiss(2, 5000))), babble(99))


def test_a_corpus_without_positions_is_refused_at_once():
    rooms = corpus(clip(room(99)))
    for rirs in (rooms.filter(bool), rooms.batch(1), rooms.repeat(), Pipeline.from_samples(iter(rooms))):
        with pytest.raises(UsageError, match="rirs must be a Pipeline whose records have positions"):
            audio.Reverb(rirs)


TRAIN = """
from tfdata import Pipeline, audio
def train(folder):
    noises = Pipeline.from_tfrecord(f"{folder}/noises.tfrecord")
    rirs = Pipeline.from_folder(f"{folder}/rooms")
    return Pipeline.from_tar(f"{folder}/clips.tar").shuffle().transform(
        audio.Decode(key="wav"), audio.Reverb(rirs.transform(audio.Decode())), audio.AddNoise(noise=noises)
    )
"""


@pytest.fixture
def train(here):
    (here / "data/rooms").mkdir(parents=True)
    for n in range(3):
        (here / f"data/rooms/{n}.wav").write_bytes(wav_file(room(300, seed=n)))
    corpus(*(encoded(hiss(4000, seed=n), "FLAC") for n in range(3))).write_tfrecord("data/noises.tfrecord")
    corpus(*({"__key__": str(n), "wav": wav_file(babble(999))} for n in range(8))).write_tar("data/clips.tar")
    exec(TRAIN, names := {})
    return names["train"]


def sums(samples):
    return [float(np.abs(sample["audio"]).sum()) for sample in samples]


def test_the_draws_are_the_same_with_any_workers_and_on_resuming_elsewhere(train):
    with train("data").run(seed=5, workers=0) as samples:
        expected, state = sums([next(samples), next(samples)]), samples.state()
        expected += sums(samples)
    assert len(set(expected)) == 8 and sums(train("data").run(seed=5, epoch=1)) != expected
    assert sums(train("data").run(seed=5, workers=3)) == expected
    assert sums(train("data").run(seed=5, workers=1, processes=True)) == expected
    moved = shutil.copytree("data", "moved")
    rest = f"result = [float(abs(each['audio']).sum()) for each in train({moved!r}).run(state={state})]"
    assert in_new_process(TRAIN + rest) == expected[2:]


@pytest.mark.parametrize("stage", ["Reverb", "AddNoise"])
def test_a_state_is_refused_once_a_corpus_has_changed(train, stage, here):
    with train("data").run(workers=0) as samples:
        state = samples.state()
    if stage == "Reverb":
        (here / "data/rooms/3.wav").write_bytes(wav_file(room(300)))
    else:
        corpus(encoded(hiss(4000), "FLAC")).write_tfrecord("data/noises.tfrecord", overwrite=True)
    with pytest.raises(UsageError, match=f"{stage}, differs"):
        train("data").run(state=state)


def test_so_it_is_for_other_stages_and_for_one_other_record_in_memory():
    def state_with(rirs):
        with corpus(clip(tone())).transform(audio.Reverb(rirs)).run(workers=0) as samples:
            return samples.state()["plan"]

    rooms = [clip(np.full(3, n + 1.0)) for n in range(200)]
    others = corpus(*rooms), corpus(*rooms).take(9), corpus(rooms[0], rooms[5], *rooms[2:])
    assert len(set(map(state_with, (corpus(*rooms), *others)))) == 3
