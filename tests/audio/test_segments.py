import io
import json
import pickle
from collections import Counter

import numpy as np
import pytest
import soundfile
from scipy import stats

from tests.audio.signals import ID3, RATE, babble, encoded, level_db, mp3_frames, wav_file
from tfdata import Pipeline, audio
from tfdata.audio.files import reading
from tfdata.core import TFDataError
from tfdata.core.notes import collecting_notes
from tfdata.formats import shared_files
from tfdata.formats.trees.folder import StoredFile
from tfdata.operators import Entry

LENGTH = 60_000
SIGNAL = babble(LENGTH, channels=2)
MONO = SIGNAL[:, 0]
BY_ENTRIES = audio.Decode(offset=Entry("offset"), duration=Entry("duration"))


def by_soundfile(data, **options):
    return soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True, **options)[0]


def segment(data, start, count=None, rate=RATE, **options):
    return audio.Decode(offset=start / rate, duration=count and count / rate, **options)(data)


def assert_slices(data, whole, rate=RATE, every=7919):
    for start in (1, *range(0, len(whole) - 700, every), len(whole) - 700):
        np.testing.assert_array_equal(segment(data, start, 700, rate), whole[start:][:700], strict=True)
    np.testing.assert_array_equal(segment(data, len(whole) - 3001, None, rate), whole[-3001:], strict=True)


@pytest.mark.parametrize(
    ("format", "subtype"),
    [
        *((name, "PCM_16") for name in ("AIFF", "AU", "CAF", "NIST", "RF64", "W64")),
        *(("WAV", kind) for kind in ("PCM_16", "PCM_24", "FLOAT", "ULAW", "IMA_ADPCM", "MS_ADPCM", "GSM610")),
        ("FLAC", "PCM_16"),
        ("FLAC", "PCM_24"),
        ("OGG", "VORBIS"),
        ("AIFF", "IMA_ADPCM"),
        ("CAF", "ALAC_16"),
    ],
)
def test_a_segment_is_soundfiles_slice(format, subtype):
    data = encoded(MONO if subtype in ("GSM610", "VORBIS") else SIGNAL, format, subtype)
    assert_slices(data, by_soundfile(data))


def test_so_is_one_of_a_flac_without_a_length():
    whole = encoded(MONO, "FLAC")
    assert_slices(whole[:22] + bytes(4) + whole[26:], by_soundfile(whole), every=30_000)


@pytest.mark.parametrize(
    ("rate", "channels"), [(8000, 1), (16_000, 1), (24_000, 2), (44_100, 1), (48_000, 2)]
)
@pytest.mark.parametrize("options", [{}, {"bitrate_mode": "CONSTANT", "compression_level": 0.95}], ids=len)
def test_so_is_one_of_an_mp3_whose_frames_borrow_bits(rate, channels, options, capfd):
    data = encoded(SIGNAL[:, :channels], "MP3", rate=rate, **options)
    whole = audio.Decode()(data)
    # soundfile.read first seeks to the start, which changes how the decoder rounds.
    np.testing.assert_allclose(whole, by_soundfile(data), rtol=0, atol=3e-7)
    capfd.readouterr()
    assert_slices(ID3 + data, whole, rate, every=3001)
    assert not capfd.readouterr().err


def test_so_is_one_of_an_mp3_that_states_no_length_or_too_short_a_one():
    for data in (mp3_frames(MONO)[0], encoded(MONO[:20_000], "MP3") + ID3 + encoded(MONO, "MP3")):
        assert_slices(data, audio.Decode()(data))


def test_a_segment_of_opus_is_what_soundfile_seeks_to():
    data = encoded(MONO, "OGG", "OPUS")
    whole = by_soundfile(data)
    for start in (*range(0, LENGTH - 700, 7919), LENGTH - 700):
        found = segment(data, start, 700)
        np.testing.assert_array_equal(found, by_soundfile(data, start=start, frames=700))
        assert level_db(found - whole[start:][:700]) < level_db(whole) - 30


@pytest.mark.parametrize("format", ["FLAC", "OGG", "MP3"])
def test_little_else_is_decoded_and_the_file_is_checked_once(format, monkeypatch):
    data, decoded, checks = encoded(np.tile(MONO, 3), format), [], []
    read, check = soundfile.SoundFile.read, reading.check_format
    monkeypatch.setattr(
        soundfile.SoundFile,
        "read",
        lambda file, count, *a, **k: decoded.append(count) or read(file, count, *a, **k),
    )
    monkeypatch.setattr(reading, "check_format", lambda data: checks.append(1) or check(data))
    for start in (90_000, 120_000):
        assert len(segment(data, start, 1000)) == 1000
    assert 2000 <= sum(decoded) < 25_000 and len(checks) == 1


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3", "no length"])
def test_a_segment_outside_the_recording_is_an_error(kind):
    data, length = mp3_frames(MONO) if kind == "no length" else (encoded(MONO, kind), LENGTH)
    for start, count in [(length, 100), (length, None), (10**9, 100)]:
        with pytest.raises(TFDataError, match=r"starts at .* not before the recording's end"):
            segment(data, start, count)
    with pytest.raises(TFDataError, match=rf"from 3\.000 s to 5\.000 s passes .* at {length / RATE:.3f} s"):
        segment(data, 48_000, 32_000)
    with collecting_notes(notes := Counter()):
        assert len(segment(data, length - 1000, 1160)) == 1000
    assert notes == {"segments cut at the end of their recording, by at most 10 ms": 1}
    with pytest.raises(TFDataError, match="passes"):
        segment(data, length - 1000, 1161)


@pytest.mark.parametrize("format", ["FLAC", "OGG", "MP3"])
def test_a_hole_in_the_segment_is_an_error(format):
    data = bytearray(encoded(MONO, format))
    middle = len(data) * 2 // 3
    data[middle : middle + 600] = bytes(600)
    with pytest.raises(TFDataError, match="damaged"):
        segment(data, 20_000, 35_000)


def test_the_other_options_apply_to_the_segment():
    data = wav_file(SIGNAL)
    expected = audio.Decode(8000, downmix=True)(wav_file(SIGNAL[5000:6000]))
    found = segment(data, 5000, 1000, sample_rate=8000, downmix=True, max_decoded_samples=1000)
    np.testing.assert_array_equal(found, expected, strict=True)
    for count in (1001, None):
        with pytest.raises(TFDataError, match="segment has more samples than max_decoded_samples=1,000"):
            segment(data, 5000, count, max_decoded_samples=1000)


def test_bad_entries_are_named():
    data = wav_file(MONO)
    with pytest.raises(TFDataError, match=r"field 'offset'.* at least 0"):
        BY_ENTRIES(data, offset=-1, duration=1)
    with pytest.raises(TFDataError, match="duration of 0 s holds no sample"):
        BY_ENTRIES(data, offset=1, duration=0)


def test_a_range_draws_the_offset_evenly():
    ramp = [{"audio": encoded(np.arange(RATE, dtype=np.int16), "WAV")}] * 400
    cut = Pipeline.from_samples(ramp).transform(
        audio.Decode(offset=(0.25, 0.75), duration=0.01, dtype="int16")
    )
    starts = [sample["audio"][0, 0] for sample in cut.run(seed=3, workers=0)]
    assert stats.kstest(starts, stats.uniform(4000, 8000).cdf).pvalue > 0.01


ROWS = [
    {"path": name, "offset": n * 0.35, "duration": 0.3, "text": f"words {n}"}
    for name in ("a.flac", "b.flac")
    for n in range(10)
]


@pytest.fixture
def segments(here):
    """Writes `list.jsonl` and its two recordings, and gives the samples of each row."""
    files = {"a.flac": encoded(MONO, "FLAC"), "b.flac": encoded(SIGNAL, "FLAC", "PCM_24")}
    for name, data in files.items():
        (here / name).write_bytes(data)
    (here / "list.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return [by_soundfile(files[row["path"]], start=round(row["offset"] * RATE), frames=4800) for row in ROWS]


@pytest.fixture
def reads(monkeypatch):
    names, load = [], StoredFile.load
    monkeypatch.setattr(StoredFile, "load", lambda file: names.append(file.file_name) or load(file))
    return names


def stored(path):
    return list(Pipeline.from_tfrecord(path).to_samples("auto"))


@pytest.mark.parametrize("workers", [0, 3])
def test_a_conversion_stores_the_segments_and_reads_each_file_once(segments, reads, workers):
    rows = Pipeline.from_manifest("list.jsonl", file_columns={"audio": "path"})
    rows.transform(BY_ENTRIES, audio.Encode(bits=24)).write_tfrecord("out.tfrecord", workers=workers)
    np.testing.assert_equal([by_soundfile(row["audio"]) for row in stored("out.tfrecord")], segments)
    assert sorted(reads) == ["a.flac", "b.flac"]


def test_a_later_run_sees_a_file_that_has_changed(segments, here):
    rows = Pipeline.from_manifest("list.jsonl", file_columns={"audio": "path"})
    unfinished = rows.run(workers=0)
    assert next(unfinished)["audio"].startswith(b"fLaC")
    (here / "a.flac").write_bytes(b"new")
    assert next(iter(rows))["audio"] == b"new"


def test_copies_share_a_file_within_a_budget_and_until_the_original_goes(segments, reads, here, monkeypatch):
    first, second = (
        shared_files.SharedFile(StoredFile(str(here / name), name)) for name in ("a.flac", "b.flac")
    )
    copy = pickle.loads(pickle.dumps(first))
    assert copy.load() is first.load()
    monkeypatch.setattr(shared_files, "_KEPT_BYTES", 1000)
    assert second.load() is second.load() and first.load() is copy.load()
    del first
    copy.load()
    assert reads == ["a.flac", "b.flac", "a.flac", "a.flac"]


@pytest.mark.parametrize("manifest", ["list.jsonl", "list.csv"])
def test_an_offset_from_a_manifest_is_not_rounded_to_float32(manifest, here):
    # This lies just short of half a sample, and as float32 just beyond.
    offset = next(
        each for n in range(9000, 9999) if float(np.float32(each := (n + 0.49999) / RATE)) * RATE > n + 0.5
    )
    (here / "ramp.wav").write_bytes(encoded(np.arange(RATE, dtype=np.int16), "WAV"))
    (here / "list.jsonl").write_text(json.dumps({"audio": "ramp.wav", "offset": offset, "duration": 0.1}))
    (here / "list.csv").write_text(f"audio,offset,duration\nramp.wav,{offset},0.1\n")
    for decode in (BY_ENTRIES, audio.OneOf(BY_ENTRIES, BY_ENTRIES)):
        (row,) = Pipeline.from_manifest(manifest, file_columns="audio").transform(decode)
        assert row["audio"][0, 0] * 32768 == int(offset * RATE)


CONVERT = "convert", "list.jsonl", "--file-column", "audio=path", "-o", "out.tfrecord"


def test_the_command_stores_segments_without_loss(cli, segments, reads):
    cli(*CONVERT, "--segment", "offset,duration")
    rows = stored("out.tfrecord")
    np.testing.assert_equal([by_soundfile(row["audio"]) for row in rows], segments)
    assert [(row.key, row["offset"]) for row in rows[:2]] == [
        ("a-00000000-00000300", 0),
        ("a-00000350-00000650", np.float32(0.35)),
    ]
    assert sorted(reads) == ["a.flac", "b.flac"]


@pytest.mark.parametrize("format", ["WAV", "AIFF", "CAF", "AU"])
@pytest.mark.parametrize("samples", [MONO * 5, np.sign(MONO)], ids=["loud", "full scale"])
def test_the_command_keeps_floats_as_they_are(cli, format, samples, here):
    (here / "a").write_bytes(encoded(samples, format, "FLOAT"))
    (here / "list.jsonl").write_text(json.dumps({"path": "a", "offset": 1, "duration": 0.5}))
    cli(*CONVERT, "--segment", "offset,duration")
    (row,) = stored("out.tfrecord")
    np.testing.assert_array_equal(by_soundfile(row["audio"])[:, 0], samples[16_000:24_000])


def test_an_entry_called_wav_holds_a_wav(cli, segments):
    cli("convert", "list.jsonl", "--file-column", "wav=path", "--segment", "offset,duration", "-o", "out.tar")
    files = [row["wav"] for row in Pipeline.from_tar("out.tar")]
    assert {file[:4] for file in files} == {b"RIFF"}
    np.testing.assert_equal([by_soundfile(file) for file in files], segments)


def test_the_command_takes_text_and_blank_cells_and_names_bad_ones(cli, segments, here):
    (here / "list.csv").write_text("path,from,for\na.flac,3.5,\na.flac,,0.5\na.flac,soon,1\na.flac,9,1\n")
    cli(
        "convert", "list.csv", *CONVERT[2:], "--segment", "from,for", "--on-error", "skip", "--rejects", "bad"
    )
    assert [len(by_soundfile(row["audio"])) for row in stored("out.tfrecord")] == [4000, 8000]
    bad = [json.loads(line) for line in (here / "bad").read_text().splitlines()]
    assert [(each["record"], each["field"]) for each in bad] == [(2, "from"), (3, "audio")]


def test_the_command_points_out_segments_and_refuses_wrong_columns(cli, segments, here):
    assert "the columns are" in cli(*CONVERT, "--segment", "start,duration", status=2).err
    for columns in ("offset", "offset,offset"):
        assert "written like" in cli(*CONVERT, "--segment", columns, status=2).err
    assert "needs --file-column" in cli(*CONVERT[:2], *CONVERT[4:], "--segment", "a,b", status=2).err
    assert "pass --segment offset,duration" in cli(*CONVERT).err
    assert stored("out.tfrecord")[1]["audio"] == (here / "a.flac").read_bytes()
