"""Audio through whole pipelines: padding, bucketing, resuming, and features in TFRecords."""

import json

import numpy as np
import pytest

from tests.audio.signals import babble, encoded, wav_file
from tfdata import FeatureType, Field, Pipeline, Skip, audio, tensor
from tfdata.operators import Choice

LENGTHS = np.random.default_rng(0).integers(800, 16_000, 41).tolist()
TYPES = {"wav": FeatureType.BYTES, "id": FeatureType.INT64}
LOG_MEL = (
    audio.PreemphasisFilter(),
    audio.Spectrogram(512, 400, 160),
    audio.MelFilterBank(20),
    audio.ToDecibels(-80),
)
BAD = 13


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """FLAC and WAV by turns, of which one is cut short."""
    signals = [babble(length, seed=n) for n, length in enumerate(LENGTHS)]
    files = [wav_file(signal) if n % 2 else encoded(signal, "FLAC") for n, signal in enumerate(signals)]
    files[BAD] = files[BAD][:500]
    path = tmp_path_factory.mktemp("audio") / "clips.tfrecord"
    samples = [{"wav": data, "id": n} for n, data in enumerate(files)]
    Pipeline.from_samples(samples).to_examples(TYPES).write_tfrecord(path)
    return Pipeline.from_tfrecord(path).to_samples(TYPES)


def collect(pipeline, **options):
    with pipeline.run(on_error=Skip(), **options) as run:
        return list(run)


@pytest.mark.parametrize(
    ("operators", "time_axis"),
    [((), 0), (LOG_MEL, 1), ((audio.Spectrogram(layout="TF"),), 0), ((audio.WhisperLogMel(length=None),), 1)],
    ids=["waveforms", "FT", "TF", "whisper"],
)
def test_batches_are_padded_along_time_and_carry_their_lengths(clips, operators, time_axis):
    features = clips.transform(audio.Decode(key="wav"), *operators)
    alone = {sample["id"]: sample["audio"] for sample in collect(features)}
    assert len(alone) == len(LENGTHS) - 1
    for batch in collect(features.batch(6, pad_value={"audio": -80}), workers=2):
        assert batch["audio"].shape[1 + time_axis] == batch["audio__length"].max()
        for number, padded, length in zip(batch["id"], batch["audio"], batch["audio__length"]):
            content, padding = np.split(padded, [length], axis=time_axis)
            np.testing.assert_array_equal(content, alone.pop(number), strict=True)
            assert (padding == -80).all()
    assert not alone


def test_lengths_come_with_a_batch_of_one_but_not_with_a_fixed_size(clips):
    decoded = clips.take(4).transform(audio.Decode(key="wav", downmix=True))
    assert [batch["audio__length"].tolist() for batch in decoded.batch(1)] == [[n] for n in LENGTHS[:4]]
    (batch,) = decoded.transform(audio.WhisperLogMel()).batch(4)
    assert (sorted(batch), batch["audio"].shape) == (["audio", "id"], (4, 80, 3000))


def test_bucketing_keeps_every_clip_and_saves_most_of_the_padding(clips):
    features = clips.transform(audio.Decode(key="wav"), *LOG_MEL)
    plain, bucketed = collect(features.batch(4)), collect(features.batch(4, bucket_by="audio"))
    assert sorted(np.concatenate([b["id"] for b in bucketed])) == [n for n in range(len(LENGTHS)) if n != BAD]

    def padding(batches):
        return sum((batch["audio"].shape[2] - batch["audio__length"]).sum() for batch in batches)

    assert padding(bucketed) < padding(plain) / 4
    longest = [batch["audio"].shape[2] for batch in bucketed]
    assert longest != sorted(longest)


@pytest.mark.parametrize("shuffle", [None, 9])
def test_bucketed_augmented_batches_resume_exactly_from_every_position(clips, shuffle):
    pipeline = (
        clips.shuffle(shuffle)
        .transform(
            audio.Decode(key="wav", downmix=True),
            audio.Resample(speed=Choice([0.9, 1.0, 1.1])),
            audio.Gain(),
            audio.AddNoise(p=0.5),
            *LOG_MEL,
            tensor.Normalize(axes="T", key="audio"),
            audio.TimeMask(5),
            audio.FrequencyMask(4),
        )
        .batch(3, bucket_by="audio", bucket_batches=4)
    )
    with pipeline.run(seed=3, epoch=1, workers=2, on_error=Skip()) as run:
        batches, states = zip(*[(batch, json.loads(json.dumps(run.state()))) for batch in run])
    assert len(batches) == 14
    for done, state in enumerate(states, start=1):
        rest = collect(pipeline, seed=3, epoch=1, workers=done % 3, state=state)
        np.testing.assert_equal(rest, list(batches[done:]))


@pytest.mark.parametrize(("layout", "shape"), [("FT", (20, None)), ("TF", (None, 20))])
@pytest.mark.parametrize("stored", [{"type": "float32_list"}, {"type": "bytes", "dtype": "float32"}])
def test_features_go_to_tfrecords_and_come_back_as_padded_batches(clips, here, layout, shape, stored):
    types = {"audio": Field(**stored, shape=shape), "id": FeatureType.INT64}
    chain = audio.Decode(key="wav"), audio.Spectrogram(layout=layout), *LOG_MEL[2:]
    features = clips.take(10).transform(*chain)
    features.to_examples(types).write_tfrecord("features.tfrecord")
    read = Pipeline.from_tfrecord("features.tfrecord").to_samples(types)
    for options in ({}, {"bucket_by": "audio", "bucket_batches": 5}):
        found, expected = (
            sorted(collect(each.batch(2, **options)), key=lambda batch: batch["id"][0])
            for each in (read, features)
        )
        np.testing.assert_equal(found, expected)
    masked = [collect(each.transform(audio.TimeMask(5))) for each in (read, features)]
    np.testing.assert_equal(*[[sample["audio"] for sample in samples] for samples in masked])


def test_the_planner_runs_the_whole_chain_as_one_step(clips, capsys):
    clips.transform(audio.Decode(key="wav"), *LOG_MEL).batch(4).explain()
    assert "Decode + PreemphasisFilter + Spectrogram + MelFilterBank + ToDecibels" in capsys.readouterr().out


@pytest.mark.parametrize("shape", [(3, None), (None, 3)])
def test_stored_features_still_have_a_time_axis(here, shape):
    features = np.random.default_rng(0).random([length or 7 for length in shape], np.float32)
    types = {"audio": Field(FeatureType.FLOAT32_LIST, shape=shape)}
    Pipeline.from_samples([{"audio": features}]).to_examples(types).write_tfrecord("mels")
    (found,) = Pipeline.from_tfrecord("mels").to_samples(types).transform(tensor.Normalize("T", key="audio"))
    np.testing.assert_allclose(found["audio"].mean(axis=shape.index(None)), 0, atol=1e-6)
