import gzip
import io
import json

import numpy as np
import pytest
import soundfile

from tests.datasets import with_errors, write_files
from tfdata import Pipeline, TFDataError, UsageError, audio
from tfdata.formats.trees.folder import StoredFile
from tfdata.operators import Entry

RATE = 8000
SIGNAL = np.random.default_rng(0).integers(-9000, 9000, (3 * RATE, 2), np.int16)


def encoded(samples=SIGNAL, format="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, RATE, subtype, format=format)
    return file.getvalue()


def heard(sample):
    return soundfile.read(io.BytesIO(sample["audio"]), dtype="int16", always_2d=True)[0]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


KALDI = {
    "wav.scp": "call audio/my call.wav\n",
    "segments": "u2 call 1.5 -1\r\nu1\tcall 0.25 1.0 1\n\n",
    "text": "u1 héllo  there\nu2\nu3 unheard\n",
    "utt2spk": "u1 ann\nu2 bo\n",
    "spk2gender": "ann f\nbo m\n",
    "feats.scp": "",
}


@pytest.fixture
def call(here):
    write_files(".", {"audio/my call.wav": encoded()})


def test_kaldi_segments(call):
    run = Pipeline.from_kaldi(write_files("data/train", KALDI)).run()
    second, first = run
    assert np.array_equal(heard(first), SIGNAL[2000:8000, 1:]) and np.array_equal(
        heard(second), SIGNAL[12000:]
    )
    assert [
        first[name] for name in ("__key__", "offset", "duration", "text", "speaker", "gender", "recording_id")
    ] == [
        "u1",
        0.25,
        0.75,
        "héllo  there",
        "ann",
        "f",
        "call",
    ]
    assert (second["duration"], second["text"]) == (1.5, "")
    assert run.notes == {
        "files left out: 'feats.scp'": 1,
        "lines of 'text' left out, since they have no audio": 1,
    }


def test_kaldi_without_segments_and_from_another_machine(call):
    write_files("data", {"wav.scp": "call /export/corpora/my call.wav"})
    (sample,) = Pipeline.from_kaldi("data", root="audio")
    assert (sample["audio"], sample["offset"], sample["duration"]) == (encoded(), 0, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"wav.scp": "call touch ran |"}, "never runs a command"),
        ({"wav.scp": "call dump/data.ark:17"}, "archives are not supported"),
        ({"wav.scp": "other a.wav"}, "'wav.scp' has no line for 'call'"),
        ({"wav.scp": "call gone.wav"}, "does not exist"),
        ({"text": "u2 a"}, "'text' has no line for 'u1'"),
        ({"text": "u1 a\nu1 b"}, "on line 1 and again on line 2"),
        ({"text": b"u1 \xe9"}, "not UTF-8"),
        ({"segments": "u1 call 0,5 1"}, "'0,5' is not a number of seconds"),
        ({"segments": "u1 call 2 1"}, "not after its start"),
        ({"segments": "u1 call 2"}, "expected a recording"),
        ({"segments": "u1 call 2 3.6"}, r"passes the recording's end, at 3\.000 s"),
        ({"segments": "u1 call 0 1 2"}, "no channel 2"),
    ],
)
def test_a_bad_utterance_is_named(change, message, call, here):
    with pytest.raises(TFDataError, match=rf"data/.*key 'u1'.*{message}"):
        list(Pipeline.from_kaldi(write_files("data", KALDI | {"segments": "u1 call 0 1"} | change)))
    assert not (here / "ran").exists()


@pytest.mark.parametrize(
    "form", [("WAV", "PCM_16"), ("WAV", "PCM_24"), ("WAV", "ULAW"), ("FLAC", "PCM_16"), ("NIST", "PCM_16")]
)
def test_only_the_segment_of_a_long_recording_is_read(form, here, monkeypatch):
    data = encoded(np.tile(SIGNAL, (24, 1)), *form)
    rows = [{"audio_filepath": "a", "offset": offset, "duration": 0.5} for offset in (0, 33.333, 71.75)]
    write_files(".", {"a": data, "m.json": lines(*rows)})
    monkeypatch.setattr(StoredFile, "load", None)
    run = Pipeline.from_nemo("m.json").run()
    for sample, row in zip(run, rows, strict=True):
        expected = soundfile.read(io.BytesIO(data), 4000, round(row["offset"] * RATE))[0]
        assert np.array_equal(soundfile.read(io.BytesIO(sample["audio"]))[0], expected)
    assert run.notes == {"segments cut at the end of their recording, by at most 0.5 s": 1}


NEMO = [
    {"audio_filepath": "audio/my call.wav", "offset": 0.1, "duration": 0.5, "text": "a"},
    {"audio_filepath": "audio/my call.wav", "offset": 0.1, "duration": 1, "text": "b"},
    {"audio_filepath": "audio/my call.wav", "duration": 2.9, "text": "c"},
]


@pytest.mark.parametrize("flags", [[], ["--file-column", "audio=audio_filepath"]])
def test_a_nemo_manifest_stores_each_segment_under_a_key_of_its_own(flags, call, cli):
    write_files(".", {"train.json": lines(*NEMO)})
    cli("convert", "train.json", *flags, "-o", "out")
    rows = Pipeline.from_tfrecord("out").to_samples("auto")
    assert len({row.key for row in rows}) == 3 and rows[2]["audio"] == encoded()
    by_entries = audio.Decode(offset=Entry("offset"), duration=Entry("duration"), dtype="int16")
    for source in (rows, Pipeline.from_nemo("train.json")):
        for decode in (audio.Decode(dtype="int16"), by_entries):
            found = [row["audio"] for row in source.take(2).transform(decode)]
            np.testing.assert_equal(found, [SIGNAL[800:4800], SIGNAL[800:8800]])


def test_a_nemo_manifest_stays_a_table_where_its_audio_is_not_wanted_or_not_there(call, cli):
    write_files(".", {"train.json": lines(*NEMO), "far/train.json": lines(*NEMO)})
    assert "--from nemo" in cli("convert", "train.json", "-o", "rows.jsonl").err
    assert "pass --root" in cli("convert", "far/train.json", "-o", "rows").err
    assert (
        "audio" not in Pipeline.from_manifest("rows.jsonl")[0]
        and "audio" not in Pipeline.from_tfrecord("rows")[0]
    )
    cli("diff", "train.json", "rows.jsonl")
    cli("convert", "far/train.json", "--root", ".", "-o", "cut")
    assert np.array_equal(heard(Pipeline.from_tfrecord("cut").to_samples("auto")[0]), SIGNAL[800:4800])


def test_a_selection_reads_no_audio(here):
    write_files(".", {"train.json": lines(*NEMO)})
    assert [row["duration"] for row in Pipeline.from_nemo("train.json").select("duration")] == [0.5, 1, 2.9]


SOURCE = {"type": "file", "channels": [4, 5], "source": "audio/my call.wav"}
RECORDING = {
    "id": "call",
    "sources": [SOURCE],
    "sampling_rate": RATE,
    "num_samples": 3 * RATE,
    "duration": 3.0,
}
SAID = {
    "id": "s",
    "recording_id": "call",
    "start": 1,
    "duration": 0.5,
    "channel": 5,
    "text": "b",
    "speaker": "ann",
}
CUT = {"id": "c", "start": 1, "duration": 2, "channel": [5, 4], "recording": RECORDING, "type": "MultiCut"}


def test_lhotse_cuts(call):
    said = [SAID, SAID | {"start": 0, "text": "a", "speaker": "bo", "alignment": {"word": []}}]
    write_files(
        "manifests",
        {"cuts.jsonl.gz": gzip.compress(lines(CUT | {"supervisions": said, "custom": {"a": 1}}).encode())},
    )
    run = Pipeline.from_lhotse("manifests/cuts.jsonl.gz").run()
    (sample,) = run
    assert np.array_equal(heard(sample), SIGNAL[RATE:, ::-1]) and sample["text"] == "a b"
    assert set(run.notes) == {
        'cuts\' "custom" left out',
        'cuts\' "speaker" left out, since their supervisions differ in it',
        "cuts' supervisions joined, and their times left out",
        'supervisions\' "alignment" left out',
    }


def test_lhotse_supervisions_and_recordings(call, cli):
    write_files(
        ".",
        {"x_supervisions.jsonl": lines(SAID), "x_recordings.jsonl": lines(RECORDING), "s.jsonl": lines(SAID)},
    )
    (sample,) = Pipeline.from_lhotse("x_supervisions.jsonl")
    assert np.array_equal(heard(sample), SIGNAL[8000:12000, 1:]) and sample["speaker"] == "ann"
    assert [row["audio"] for row in Pipeline.from_lhotse("x_recordings.jsonl")] == [encoded()]
    with pytest.raises(UsageError, match="--recordings"):
        Pipeline.from_lhotse("s.jsonl")
    assert (
        json.loads(cli("head", "s.jsonl", "--recordings", "x_recordings.jsonl", "--json").out)["offset"] == 1
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"type": "MixedCut"}, "a MixedCut has no one recording"),
        ({"recording": RECORDING | {"transforms": [{"name": "Speed"}]}}, "has transforms (Speed)"),
        (
            {"recording": RECORDING | {"sources": [SOURCE | {"type": "command", "source": "touch ran"}]}},
            "never runs",
        ),
        ({"recording": RECORDING | {"sources": [SOURCE | {"type": "shar"}]}}, "'shar' is not supported"),
        ({"recording": {"id": "call"}}, '"sources" is missing'),
        ({"channel": 0}, "no one file has the channels [0]"),
        ({"supervisions": [1]}, "not as Lhotse writes it"),
    ],
)
def test_a_cut_that_cannot_be_read_is_named(change, message, call, here):
    write_files(".", {"cuts.jsonl": lines(CUT, CUT | change)})
    samples, (error,) = with_errors(lambda skip: Pipeline.from_lhotse("cuts.jsonl").run(on_error=skip))
    assert (len(samples), error.row, error.key) == (1, 2, "c") and message in error.reason
    assert not (here / "ran").exists()
