import io
import json
import sys
from functools import cache

import numpy as np
import pytest

from tests.audio.signals import ID3, RATE, babble, by_ffmpeg, level_db, pitch_of, tone
from tests.operators.shared import run
from tfdata import Pipeline, audio
from tfdata.audio.files.signatures import looks_like_audio
from tfdata.core import Skip, TFDataError
from tfdata.layouts import CheckMedia

av = pytest.importorskip("av")

SIGNAL = babble(48_000, channels=2)
# The noise that AAC substitutes for some bands depends on where decoding began.
KINDS = {
    "aac": ("adts", "aac", RATE, {"aac_pns": "0", "aac_coder": "fast"}),
    "m4a": (
        "ipod",
        "aac",
        22_050,
        {"aac_pns": "0", "aac_coder": "fast", "muxing": {"movflags": "frag_keyframe"}},
    ),
    "plain m4a": ("ipod", "aac", RATE, {"aac_pns": "0", "aac_coder": "fast"}),
    "alac": ("ipod", "alac", RATE, {}),
    "opus": ("webm", "libopus", 48_000, {}),
    "speech": ("webm", "libopus", RATE, {"b": "12000", "application": "voip"}),
    "recorded": ("webm", "libopus", 48_000, {"muxing": {"live": "1"}}),
    "vorbis": ("webm", "vorbis", 22_050, {}),
    "flac": ("matroska", "flac", 22_050, {}),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


@cache
def file_of(kind):
    *arguments, options = KINDS[kind]
    return by_ffmpeg(SIGNAL, *arguments, **options)


def decoded_by_ffmpeg(data):
    """With FFmpeg's own choice of a demuxer, and its own conversion to interleaved floats."""
    with av.open(io.BytesIO(data)) as file:
        convert = av.AudioResampler("flt")
        frames = [each for frame in file.decode(audio=0) for each in convert.resample(frame)]
    return np.concatenate([each.to_ndarray().reshape(each.samples, -1) for each in frames]), frames[0].rate


@each_kind
def test_gives_what_ffmpeg_does(kind):
    expected, rate = decoded_by_ffmpeg(file_of(kind))
    found = run([audio.Decode()], {"audio": file_of(kind)})
    np.testing.assert_array_equal(found["audio"], expected, strict=True)
    assert found.info_of("audio").sample_rate == rate and looks_like_audio(file_of(kind))


def test_an_m4a_keeps_its_timing_and_a_tagged_aac_its_pitch():
    found = audio.Decode()(file_of("plain m4a"))
    assert level_db(found[: len(SIGNAL)] - SIGNAL) < level_db(SIGNAL) - 15
    tagged = ID3 + by_ffmpeg(tone(1000, 8000)[:, None], "adts", "aac")
    assert pitch_of(audio.Decode(8000, downmix=True)(tagged), 8000) == pytest.approx(1000, abs=3)


@each_kind
def test_a_segment_is_a_slice_of_the_whole(kind):
    whole, rate = decoded_by_ffmpeg(file_of(kind))
    for start in (0, 1501, len(whole) * 3 // 4, len(whole) - 900):
        found = audio.Decode(offset=start / rate, duration=900 / rate)(file_of(kind))
        if KINDS[kind][1] == "libopus":  # Its decoder only converges on the state that it would have had.
            assert level_db(found - whole[start:][:900]) < level_db(whole) - 30
        else:
            np.testing.assert_array_equal(found, whole[start:][:900], strict=True)
    with pytest.raises(TFDataError, match="not before the recording's end"):
        audio.Decode(offset=len(whole) / rate)(file_of(kind))


def remuxed(data, change):
    """`change(number, packet)` may edit each packet of a Matroska file."""
    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as reader, av.open(file, "w", "matroska") as writer:
        track = writer.add_stream_from_template(reader.streams.audio[0])
        for number, packet in enumerate(each for each in reader.demux() if each.size):
            change(number, packet)
            packet.stream = track
            writer.mux(packet)
    return file.getvalue()


def test_packets_long_before_a_segment_are_not_decoded():
    data = remuxed(
        file_of("flac"), lambda n, packet: n == 5 and packet.update(b"\xff\xf8".ljust(packet.size, b"\xff"))
    )
    with pytest.raises(TFDataError, match="damaged"):
        audio.Decode()(data)
    np.testing.assert_array_equal(audio.Decode(offset=2)(data), audio.Decode()(file_of("flac"))[44_100:])


def test_a_jump_in_the_timestamps_does_not_move_a_segment():
    def jump(number, packet):
        packet.pts = packet.dts = packet.pts + 300 * (number > 5)

    found = audio.Decode(offset=2)(remuxed(file_of("flac"), jump))
    np.testing.assert_array_equal(found, audio.Decode()(file_of("flac"))[44_100:])


@each_kind
def test_a_file_that_is_cut_short_is_an_error(kind):
    data = file_of(kind)
    for size in (30, len(data) * 6 // 10, len(data) - 300):
        with pytest.raises(TFDataError, match="cut short"):
            audio.Decode()(data[:size])


@pytest.mark.parametrize("kind", ["aac", "plain m4a", "opus", "recorded"])
def test_a_hole_is_an_error(kind):
    data = bytearray(file_of(kind))
    data[len(data) // 2 : len(data) // 2 + 2000] = bytes(2000)
    with pytest.raises(TFDataError, match="damaged"):
        audio.Decode()(data)


@pytest.mark.parametrize("kind", ["opus", "recorded", "plain m4a"])
def test_joined_files_are_refused(kind):
    with pytest.raises(TFDataError, match="joined"):
        audio.Decode()(file_of(kind) * 2)


def test_a_change_of_rate_and_too_many_samples_are_refused():
    with pytest.raises(TFDataError, match="changes its rate"):
        audio.Decode()(file_of("aac") + by_ffmpeg(SIGNAL[:3000], "adts", "aac", 8000))
    with pytest.raises(TFDataError, match="max_decoded_samples=47,999"):
        audio.Decode(max_decoded_samples=47_999)(file_of("alac"))


@pytest.mark.parametrize("kind", ["aac", "plain m4a", "opus"])
def test_damage_gives_finite_samples_or_an_error_that_can_be_skipped(kind):
    data, draws = by_ffmpeg(SIGNAL[:3000], *KINDS[kind][:3]), np.random.default_rng(1)
    for _ in range(60):
        damaged = bytearray(data)
        for position in draws.integers(-600, 600, 3):
            damaged[position] = draws.integers(256)
        try:
            assert np.isfinite(audio.Decode()(damaged)).all()
        except TFDataError as error:
            assert error.skippable


def test_a_playlist_is_not_followed(here):
    (here / "other.aac").write_bytes(file_of("aac"))
    for playlist in (
        b"ffconcat version 1.0\nfile other.aac\n",
        b"#EXTM3U\n#EXTINF:3,\nother.aac\n#EXT-X-ENDLIST\n",
    ):
        for data in (playlist, ID3 + playlist, b"\0\0\0\x08ftyp\0\0\0\x08moov" + playlist):
            with pytest.raises(TFDataError):
                audio.Decode()(data)


@pytest.mark.parametrize(("container", "codec"), [("mp4", "aac"), ("webm", "libopus")])
def test_a_film_is_not_taken_for_audio_but_its_sound_can_be_decoded(container, codec):
    film, silent = (by_ffmpeg(sound, container, codec, film=True) for sound in (SIGNAL[:3000], None))
    assert looks_like_audio(by_ffmpeg(SIGNAL[:3000], container, codec)) and not looks_like_audio(film)
    np.testing.assert_array_equal(audio.Decode()(film), decoded_by_ffmpeg(film)[0])
    with pytest.raises(TFDataError, match="no audio track"):
        audio.Decode()(silent)
    assert len(list(Pipeline.from_samples([{container: silent}]).transform(CheckMedia()))) == 1


def test_without_pyav_the_error_names_the_extra(monkeypatch):
    samples = [{"audio": file_of(kind)} for kind in ("aac", "m4a", "opus")]
    monkeypatch.setitem(sys.modules, "av", None)
    clips = Pipeline.from_samples([*samples, {"audio": audio.Encode(sample_rate=RATE)(tone())}])
    assert len(list(clips.transform(audio.Decode()).run(on_error=(skip := Skip())))) == 1
    assert [error.reason for error in skip.errors] == [
        f"decoding {name} needs PyAV; install tfdata's 'av' extra" for name in ("AAC", "M4A", "WebM")
    ]


def test_folders_and_commands_know_them(cli, here):
    (here / "clips").mkdir()
    for name, kind in {"a.aac": "aac", "b.WEBM": "opus"}.items():
        (here / "clips" / name).write_bytes(file_of(kind))
    cli("convert", "clips", "-o", "two.tfrecord")
    assert [sample.key for sample in Pipeline.from_tfrecord("two.tfrecord").to_samples("auto")] == ["a", "b"]
    (here / "c.m4a").write_bytes(file_of("alac"))
    (here / "list.txt").write_text("c.m4a\nclips/a.aac\nclips/b.WEBM\n")
    cli("convert", "list.txt", "-o", "out.tfrecord", "--check-media")
    printed = cli("inspect", "out.tfrecord").out
    assert all(name in printed for name in ("AAC", "M4A", "WebM"))
    found = json.loads(cli("inspect", "out.tfrecord", "--json").out)["features"]["audio"]["audio"]
    assert (found["sample_rates"], found["unreadable"]) == ({"16000": 2, "48000": 1}, 0)
    cli("preview", "out.tfrecord", "-o", "sheet.png")


@pytest.mark.parametrize("name", ["b.aac", "b.webm"])
def test_they_leave_the_records_of_other_files_as_they_are(name, here):
    for other in ("a.jpg", name):
        (here / other).write_bytes(b"a file")
    assert [sample.key for sample in Pipeline.from_folder(here)] == ["a"]
    assert [sample.key for sample in Pipeline.from_folder(here, media="audio")] == ["b"]
    (here / "a.jpg").rename(here / "c.wav")
    rows = Pipeline.from_folder(here).run()
    assert [sample.key for sample in rows] == ["c"]
    assert rows.notes == {"AAC and WebM files beside other audio files left out": 1}
    (here / "list.txt").write_text(f"{name} 3\n")
    assert Pipeline.from_manifest("list.txt")[0]["file"] == b"a file"


def test_so_it_is_in_librispeech(here):
    for name in ("1-10-0000.flac", "1-10-0000.aac"):
        (here / name).write_text(name)
    (here / "1-10.trans.txt").write_text("1-10-0000 WORDS\n")
    assert [sample["audio"] for sample in Pipeline.from_librispeech(here)] == [b"1-10-0000.flac"]
