"""Files as other tools write them: cut by stream copy, piped, tagged, or a little miscounted."""

import io
import json
import struct
import sys
from collections import Counter

import numpy as np
import pytest
import soundfile

from tests.audio.signals import ID3, RATE, babble, by_ffmpeg, encoded, level_db, mp3_frames, with_times
from tfdata import audio
from tfdata.audio.files.reading import open_audio
from tfdata.audio.files.signatures import looks_like_audio
from tfdata.core import TFDataError
from tfdata.core.notes import collecting_notes

SIGNAL = babble(40_000, channels=2)
JUNK = np.random.default_rng(0).bytes(700)
ID3_V1 = b"TAG" + bytes(125)
LYRICS = b"LYRICSBEGINLYR00005hello000024LYRICS200" + ID3_V1
APE = struct.pack("<II", 2, 0) + b"Title\0hi" + b"APETAGEX" + struct.pack("<IIII8x", 2000, 48, 1, 0)
# The bytes that a size of samples follows, how far it is from their start, and its form.
SIZES = {
    "WAV": (b"data", 4, "<I"),
    "RF64": (b"ds64", 16, "<Q"),
    "W64": (b"data", 16, "<Q"),
    "AIFF": (b"SSND", 4, ">I"),
    "CAF": (b"data", 4, ">Q"),
    "AU": (b".snd", 8, ">I"),
}


def by_soundfile(data):
    return soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0]


def assert_gives(data, expected, noted, atol=0.0, segment_atol=None):
    """Whole, in segments and in its header. `noted` is part of the only note, or `None`."""
    with collecting_notes(notes := Counter()):
        found = audio.Decode()(data)
    np.testing.assert_allclose(found, expected, rtol=0, atol=atol, strict=True)
    assert [(noted in what, count) for what, count in notes.items()] == [(True, 1)] if noted else not notes
    with open_audio(data) as file:
        _, rate, _, length = file.header
    assert looks_like_audio(data) and length in (None, len(expected))
    for start in (0, len(expected) // 2 - 250, len(expected) - 500):
        found = audio.Decode(offset=start / rate, duration=500 / rate)(data)
        np.testing.assert_allclose(found, expected[start:][:500], rtol=0, atol=segment_atol or atol)
    with pytest.raises(TFDataError, match="not before the recording's end"):
        audio.Decode(offset=len(expected) / rate)(data)


def with_size(data, format, change):
    mark, distance, form = SIZES[format]
    edited, place = bytearray(data), data.index(mark) + distance
    struct.pack_into(form, edited, place, change(*struct.unpack_from(form, data, place)))
    return bytes(edited)


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize("container", ["wav", "rf64", "w64", "aiff", "au", "caf", "flac"])
def test_what_ffmpeg_writes_to_a_pipe_is_read_to_its_end(container):
    av, values = pytest.importorskip("av"), (SIGNAL[:9001] * 32767).astype(np.int16)
    codec = {"aiff": "pcm_s16be", "au": "pcm_s16be", "flac": "flac"}.get(container, "pcm_s16le")
    format, options = ("wav", {"rf64": "always"}) if container == "rf64" else (container, {})
    with av.open(pipe := Pipe(), "w", format, container_options=options) as writer:
        track = writer.add_stream(codec, RATE, layout="stereo")
        frame = av.AudioFrame.from_ndarray(values.reshape(1, -1), "s16", "stereo")
        frame.sample_rate, frame.pts = RATE, 0
        writer.mux(track.encode(frame) + track.encode(None))
    assert_gives(pipe.getvalue(), values / np.float32(32768), None if codec == "flac" else "states no size")


@pytest.mark.parametrize(("format", "size"), [("AIFF", 0x7F000008), ("AIFF", 0x7F000004), ("WAV", 2**31)])
def test_so_is_what_sox_and_arecord_write(format, size):
    data = encoded(SIGNAL[:3000], format, "PCM_24")
    assert_gives(with_size(data, format, lambda _: size), by_soundfile(data), "states no size")


@pytest.mark.parametrize(("format", "empty"), [("W64", 24), ("CAF", 4)])
def test_the_headers_that_sox_repeats_in_a_pipe_are_not_samples(format, empty):
    data = encoded(SIGNAL[:3000], format, "PCM_16")
    header = with_size(data, format, lambda _: empty)[:-12_000]
    assert_gives(header * 2 + data[-12_000:] + header, by_soundfile(data), "states no size")
    with pytest.raises(TFDataError, match="cut short"):
        audio.Decode()(header * 2 + data[-12_000:-2000])


@pytest.mark.parametrize("format", SIZES)
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_a_size_may_count_a_pad_byte_or_the_header_but_no_more(format, subtype):
    data = encoded(SIGNAL[:3000], format, subtype)
    expected, header = by_soundfile(data), len(data) - 6000 * int(subtype[-2:]) // 8
    assert_gives(data, expected, None)
    for excess in (1, 8, header - 8, header):
        assert_gives(with_size(data, format, excess.__add__), expected, "a few bytes shorter")
    with pytest.raises(TFDataError, match="cut short"):
        audio.Decode()(data[:-200])


@pytest.mark.parametrize("format", ["RF64", "W64"])
def test_a_cut_file_of_several_gigabytes_is_not_taken_for_a_piped_one(format):
    with pytest.raises(TFDataError, match="cut short"):
        audio.Decode()(with_size(encoded(SIGNAL[:3000], format), format, lambda _: 5 * 2**30))


def test_what_follows_the_samples_is_left_out_and_noted_unless_it_is_a_chunk_or_a_tag():
    wav, w64 = (encoded(SIGNAL[:3000], format) for format in ("WAV", "W64"))
    expected = by_soundfile(wav)
    assert_gives(with_size(wav, "WAV", lambda size: size - 44), expected[:-11], "bytes after the samples")
    assert_gives(ID3 + ID3 + bytes(9) + ID3 + wav + ID3_V1, expected, None)
    assert_gives(w64 + b"junk" + bytes(12) + struct.pack("<Q", 32) + b"12345678", expected, None)
    assert_gives(wav[:36] + b"note\x03\0\0\0odd" + wav[36:], expected, None)


def copied(data, container, first, stop=None, shift=0, copies=1):
    """Some packets of a file, as a stream copy writes them. Their times start `shift` samples earlier."""
    av, file, time = pytest.importorskip("av"), io.BytesIO(), -shift
    with av.open(file, "w", container) as writer:
        for copy in range(copies):
            with av.open(io.BytesIO(data)) as reader:
                if not copy:
                    track = writer.add_stream_from_template(reader.streams.audio[0])
                for packet in [each for each in reader.demux() if each.size][first:stop]:
                    packet.stream, packet.pts, packet.dts = track, time, time
                    time += packet.duration
                    writer.mux(packet)
    return file.getvalue()


WRONG_LENGTH = "another length than their"


@pytest.mark.parametrize(("first", "stop"), [(0, 3), (2, 5), (7, None)])
def test_a_flac_cut_by_stream_copy_gives_the_frames_that_it_has(first, stop, monkeypatch):
    whole = encoded(SIGNAL, "FLAC")
    data, expected = (
        copied(whole, "flac", first, stop),
        by_soundfile(whole)[4096 * first : stop and 4096 * stop],
    )
    monkeypatch.setitem(sys.modules, "av", None)
    assert soundfile.info(io.BytesIO(data)).frames == len(SIGNAL)
    for tagged in (data, ID3 + data + APE + ID3_V1):
        assert_gives(tagged, expected, WRONG_LENGTH)
    assert len(audio.Decode(max_decoded_samples=len(expected))(data)) == len(expected)
    for damaged in (data[:-100], data[:-3000] + bytes(100) + data[-2900:]):
        with pytest.raises(TFDataError, match="damaged or cut short"):
            audio.Decode()(damaged)


def test_flacs_joined_by_stream_copy_are_read_past_the_length_of_the_first():
    whole = encoded(SIGNAL[:9000], "FLAC")
    assert_gives(copied(whole, "flac", 0, copies=2), np.tile(by_soundfile(whole), (2, 1)), WRONG_LENGTH)


@pytest.mark.parametrize("subtype", ["OPUS", "VORBIS"])
@pytest.mark.parametrize("lead_in", [5000, 60_000])
def test_an_ogg_file_keeps_the_lead_in_of_a_cut(subtype, lead_in, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    whole = encoded(np.tile(SIGNAL, (2, 1)), "OGG", subtype, 48_000)
    data = with_times(whole, lambda time: time - lead_in)
    assert_gives(data, by_soundfile(whole), WRONG_LENGTH, segment_atol=0.02 * (subtype == "OPUS"))


def test_so_does_a_cut_of_vorbis_that_fits_in_one_page():
    whole = encoded(SIGNAL, "OGG")
    found = audio.Decode()(copied(whole, "ogg", 0, 20, shift=6000))
    assert len(found) >= len(audio.Decode()(copied(whole, "ogg", 0, 20))) > 6000
    np.testing.assert_array_equal(found, by_soundfile(whole)[: len(found)])
    short = by_ffmpeg(SIGNAL[:5000], "ogg", "vorbis")
    assert_gives(short, by_soundfile(short), None)


@pytest.mark.parametrize("shift", [-312, -96_000])
def test_a_later_segment_of_opus_is_not_moved_by_the_encoders_delay(shift):
    found = audio.Decode()(copied(encoded(SIGNAL, "OGG", "OPUS"), "ogg", 0, 100, shift))
    assert level_db(found - SIGNAL[: len(found)]) < level_db(SIGNAL) - 15


def test_chained_ogg_streams_are_read_in_turn():
    links = [encoded(SIGNAL[:9000], "OGG"), encoded(SIGNAL[9000:18_100], "OGG")]
    assert_gives(b"".join(links), np.concatenate([by_soundfile(each) for each in links]), "one after another")
    with pytest.raises(TFDataError, match="damaged"):
        audio.Decode()(links[0] + JUNK + links[1])


@pytest.mark.parametrize("format", ["OGG", "MP3"])
def test_joined_files_of_another_rate_or_other_channels_are_refused(format):
    for other in (encoded(SIGNAL[:9000, 0], format), encoded(SIGNAL[:9000], format, rate=8000)):
        with pytest.raises(TFDataError, match="changes its rate or its channels"):
            audio.Decode()(encoded(SIGNAL[:9000], format) + other)


MP3 = encoded(SIGNAL[:20_000], "MP3")
BARE_MP3, _ = mp3_frames(SIGNAL[:20_000], bitrate_mode="CONSTANT", compression_level=0.8)
each_mp3 = pytest.mark.parametrize("data", [MP3, BARE_MP3], ids=["with a length", "without"])


@each_mp3
def test_stray_bytes_around_mp3_frames_are_noted_and_tags_are_not(data):
    expected = by_soundfile(data)
    for stray in (bytes(417), bytes(100_000), JUNK, ID3 + JUNK, b"\xff\xf1" + JUNK, b"\xff\xfb\x90\0" + JUNK):
        assert_gives(stray + data, expected, "stray bytes", atol=1e-6)
        assert_gives(data + stray, expected, "stray bytes", atol=1e-6)
    for tag in (APE, APE + ID3_V1, LYRICS):
        assert_gives(ID3 + bytes(50) + ID3 + data + tag, expected, None, atol=1e-6)


@pytest.mark.parametrize("lost", [1, 700, 1001])
def test_a_capture_gives_its_whole_frames(lost):
    whole, found = by_soundfile(BARE_MP3), audio.Decode()(BARE_MP3[lost:-7])
    size = len(BARE_MP3) * 576 // len(whole)
    expected = whole[-(-lost // size) * 576 : -576]
    # The first frames borrow bits from those that are lost.
    np.testing.assert_allclose(found[2880:], expected[2880:], atol=1e-6, strict=True)
    assert_gives(BARE_MP3[lost:-7], found, "part of a frame", atol=1e-6)


@each_mp3
@pytest.mark.parametrize(
    ("between", "noted"),
    [(APE, None), (LYRICS, None), (bytes(3000), "between")],
    ids=["ape", "lyrics", "zeros"],
)
def test_what_lies_between_joined_mp3s_ends_nothing(data, between, noted):
    expected = audio.Decode()(data + data)
    assert len(expected) >= 40_000
    assert_gives(data + between + data, expected, noted, atol=1e-6)


def test_a_long_mp3_is_read_as_a_short_one_is():
    data = encoded(np.tile(SIGNAL, (4, 1)), "MP3", bitrate_mode="CONSTANT", compression_level=0)
    assert len(data) > 2**17
    assert_gives(JUNK + data, by_soundfile(data), "stray bytes", atol=1e-6)


def test_stray_bytes_do_not_hide_lost_frames():
    holed = MP3[:2000] + bytes(600) + MP3[2600:]
    for data in (JUNK + MP3[:-300], MP3[:-900] + JUNK, JUNK + holed, holed + MP3):
        with pytest.raises(TFDataError, match="damaged"):
            audio.Decode()(data)
    with pytest.raises(TFDataError, match="damaged: no frame starts"):
        audio.Decode()(BARE_MP3[:1000] + bytes(2000) + BARE_MP3[3000:])


def test_other_bytes_are_not_taken_for_mp3():
    noise = np.random.default_rng(2).bytes(100_000)
    pixels = b"\x01" + b"\xff\xfb\x90" * 9000
    holders = (b"PK\x03\x04" + MP3, bytes(257) + b"ustar" + bytes(250) + MP3, b"RIFF\0\0\0\0AVI " + MP3)
    for data in (noise, noise + MP3, pixels, (SIGNAL * 9000).astype("<i2").tobytes(), bytes(999), *holders):
        assert not looks_like_audio(data)
        with pytest.raises(TFDataError, match="not WAV"):
            audio.Decode()(data)
    for start in (b"\xff\xfb\x90\0", b"\xff\xfd\x90\0"):
        with pytest.raises(TFDataError):
            audio.Decode()(start + noise)


def test_the_commands_read_them_and_report_the_notes(cli, here):
    flac = encoded(SIGNAL[:8000], "FLAC")
    files = {
        "a.flac": flac[:22] + struct.pack(">I", 10**9) + flac[26:],
        "b.mp3": JUNK + MP3,
        "c.opus": with_times(encoded(SIGNAL, "OGG", "OPUS"), lambda time: time - 5000),
        "d.wav": with_size(encoded(SIGNAL[:4000], "RF64"), "RF64", lambda _: 0),
    }
    (here / "clips").mkdir()
    for name, data in files.items():
        (here / "clips" / name).write_bytes(data)
    result = cli("convert", "clips", "-o", "out.tfrecord", "--check-media")
    assert all(each in result.out + result.err for each in ("FLAC files of another", "MP3 files with stray"))
    found = json.loads(cli("inspect", "out.tfrecord", "--json").out)["features"]["audio"]["audio"]
    assert (found["seconds"]["total"], found["unreadable"]) == (4.5, 0)
