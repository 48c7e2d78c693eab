import io
import struct

import numpy as np
import pytest
import soundfile
from scipy.io import wavfile

from tests.audio.signals import (
    ID3,
    RATE,
    babble,
    chunk,
    encoded,
    level_db,
    mp3_frames,
    pitch_of,
    tone,
    wav_file,
    with_times,
)
from tests.operators.shared import run
from tfdata import audio
from tfdata.audio.files.reading import open_audio
from tfdata.core import Skip, TFDataError
from tfdata.transform import SampleTransformer

LIST = chunk(b"LIST", b"INFO" + chunk(b"ISFT", b"odd"))
JUNK = chunk(b"JUNK", b"data" + bytes(23))
ID3_AT_THE_END = b"TAG" + bytes(125)
COMPRESSED = [("FLAC", "PCM_16"), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", "MPEG_LAYER_III")]
OTHERS = [(name, "PCM_16") for name in ("AIFF", "AU", "CAF", "NIST", "RF64", "W64")]

mono = audio.Decode(downmix=True)


def decoded(data, **options):
    sample = run([audio.Decode(**options)], {"audio": data})
    return sample["audio"], sample.info_of("audio").sample_rate


def test_speech_is_what_soundfile_and_scipy_read(public_data):
    paths = sorted((public_data / "speech").iterdir())
    found = [mono(path.read_bytes()) for path in paths]
    assert [len(samples) for samples in found] == [256_640, 186_560, 168_160]
    for path, samples in zip(paths, found):
        np.testing.assert_array_equal(samples, soundfile.read(path, dtype="float32")[0], strict=True)
    np.testing.assert_array_equal(found[0] * 32768, wavfile.read(paths[0])[1])


@pytest.mark.parametrize("kind", ["u8", "s16", "s24", "s32", "f32", "f64"])
@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize("extras", [{}, {"before": JUNK + LIST, "after": LIST}], ids=["bare", "chunks"])
def test_every_kind_of_wav_gives_the_same_tone(kind, extensible, extras):
    signal = tone(samples=1001)
    found, rate = decoded(wav_file(signal, kind, extensible=extensible, rate=22_050, **extras))
    assert rate == 22_050
    half_a_step = 2.0 ** -min(int(kind[1:]), 24)
    np.testing.assert_allclose(found, signal[:, None], rtol=0, atol=half_a_step, strict=True)


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000, 0x7FFFEFFC, 0])
@pytest.mark.parametrize("kind", ["u8", "s16", "s24", "f32"])
def test_a_streamed_wav_gives_all_its_frames(size, kind):
    for signal in (babble(1000, channels=2), np.zeros((1000, 2), np.float32)):
        found, _ = decoded(wav_file(signal, kind, size=size, before=LIST))
        np.testing.assert_array_equal(found, decoded(wav_file(signal, kind))[0], strict=True)


def test_a_streamed_flac_gives_all_its_frames():
    whole = encoded(babble(40_000, channels=8), "FLAC")
    streamed = whole[:22] + bytes(4) + whole[26:]
    assert open_audio(streamed).header.samples is None
    np.testing.assert_array_equal(decoded(streamed)[0], decoded(whole)[0], strict=True)
    with pytest.raises(TFDataError, match="max_decoded_samples=1,000"):
        decoded(streamed, max_decoded_samples=1000)


@pytest.mark.parametrize(("format", "subtype"), [*COMPRESSED, *OTHERS, ("WAV", "ULAW"), ("WAV", "ALAW")])
@pytest.mark.parametrize("rate", [8000, 48_000])
def test_other_formats_give_their_rate_and_length(format, subtype, rate):
    signal = np.stack([tone(300, 12_345, rate), tone(900, 12_345, rate)], axis=1)
    found, found_rate = decoded(encoded(signal, format, subtype, rate))
    assert (found.shape, found.dtype, found_rate) == (signal.shape, np.float32, rate)
    assert level_db(found - signal) < level_db(signal) - 20


@pytest.mark.parametrize("format", ["FLAC", "MP3"])
def test_id3_tags_change_nothing(format):
    data = encoded(babble(5000), format)
    for tagged in (ID3 + data, ID3 + ID3 + bytes(50) + data, data + ID3_AT_THE_END):
        np.testing.assert_array_equal(mono(tagged), mono(data), strict=True)


@pytest.mark.parametrize("mode", ["VARIABLE", "CONSTANT"])
def test_an_mp3_that_does_not_state_its_length_is_read_to_the_end(mode):
    # From its first, large frame, libsndfile would guess a fraction of the length.
    signal = np.concatenate([babble(2000), np.zeros(60_000, np.float32), tone(1000, 4000)])
    data, length = mp3_frames(signal, bitrate_mode=mode, compression_level=0.3)
    for variant in (data, ID3 + data + ID3_AT_THE_END):
        found = mono(variant)
        assert len(found) == open_audio(variant).header.samples == length
        assert pitch_of(found[-5000:-2000], RATE) == pytest.approx(1000, abs=10)


def test_joined_mp3s_are_read_to_the_end():
    found = mono(encoded(tone(500), "MP3") + ID3_AT_THE_END + ID3 + encoded(tone(2000), "MP3"))
    assert 2 * RATE <= len(found) < 2.3 * RATE
    assert [round(pitch_of(part, RATE), -1) for part in (found[:8000], found[-8000:])] == [500, 2000]


def test_an_mp3_that_counts_its_header_as_a_frame_is_not_taken_for_a_cut_one():
    data = bytearray(encoded(tone(), "MP3"))
    place = data.index(b"Xing") + 8
    (frames,) = struct.unpack_from(">I", data, place)
    struct.pack_into(">I", data, place, frames + 1)
    assert len(mono(data)) == frames * 576


@pytest.mark.parametrize("format", ["WAV", "FLAC", "AIFF", "RF64", "W64", "CAF", "AU"])
def test_other_joined_files_are_refused(format):
    with pytest.raises(TFDataError, match="joined"):
        mono(encoded(tone(), format) + encoded(tone(), format))


def test_a_wav_may_hold_mp3_frames():
    frames, length = mp3_frames(tone(), bitrate_mode="CONSTANT", compression_level=0.5)
    form = struct.pack("<HHIIHHHHIHHH", 0x55, 1, RATE, 10_000, 1, 0, 12, 1, 0, 360, 1, 0)
    found = mono(chunk(b"RIFF", b"WAVE" + chunk(b"fmt ", form) + chunk(b"data", frames)))
    assert (len(found), round(pitch_of(found, RATE), -1)) == (length, 440)


@pytest.mark.parametrize(("format", "subtype"), [*COMPRESSED, *OTHERS, ("WAV", "PCM_16"), ("WAV", "FLOAT")])
def test_a_file_that_is_cut_short_is_an_error(format, subtype):
    data = encoded(babble(40_000), format, subtype)
    for size in (30, len(data) * 6 // 10, len(data) - 300):
        with pytest.raises(TFDataError, match="cut short"):
            mono(data[:size])


@pytest.mark.parametrize(("format", "subtype"), COMPRESSED)
def test_a_hole_in_a_file_is_an_error(format, subtype):
    data = bytearray(encoded(babble(80_000), format, subtype))
    data[len(data) // 2 : len(data) // 2 + 600] = bytes(600)
    with pytest.raises(TFDataError, match="damaged"):
        mono(data)


@pytest.mark.parametrize(
    ("format", "subtype"), [*COMPRESSED, *OTHERS, ("WAV", "PCM_16"), ("WAVEX", "PCM_24")]
)
@pytest.mark.filterwarnings("error")
def test_a_damaged_header_gives_finite_samples_or_an_error_of_ours(format, subtype):
    data, draws = encoded(babble(3000), format, subtype), np.random.default_rng(1)
    decode = audio.Decode(max_decoded_samples=100_000)
    for _ in range(150):
        damaged = bytearray(data[: draws.integers(120)] if draws.random() < 0.2 else data)
        for position in draws.integers(0, 80, 2) % max(1, len(damaged)):
            damaged[position : position + 1] = draws.bytes(1)
        try:
            assert np.isfinite(decode(damaged)).all()
        except TFDataError:
            continue


def ogg_page(packet):
    return b"OggS\0\x02" + bytes(20) + bytes([1, len(packet)]) + packet


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (ID3 + b"ADIF" + bytes(100), "AAC in ADIF"),
        (b"#!AMR\n" + bytes(100), "AMR"),
        (b"NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\n", "Shorten"),
        (ogg_page(b"Speex   " + bytes(72)), "Speex"),
        (wav_file(tone(), codec=0x2000), "AC-3"),
        (wav_file(tone(), codec=0x1234, extensible=True), "0x1234"),
        (b"<!DOCTYPE html><title>404</title>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_supported_is_named(data, named):
    with pytest.raises(TFDataError, match=named):
        mono(data)


@pytest.mark.parametrize(
    "data",
    [
        wav_file(tone(samples=0)),
        wav_file(tone(samples=0), "s24", after=LIST),
        encoded(tone(samples=0), "OGG"),
    ],
    ids=["wav", "wav with a chunk after", "ogg"],
)
def test_no_samples_is_an_error(data):
    with pytest.raises(TFDataError, match="no samples"):
        mono(data)


def test_nan_in_a_file_is_an_error():
    with pytest.raises(TFDataError, match="NaN"):
        mono(wav_file(np.array([0, np.nan, 0]), "f32"))


@pytest.mark.parametrize("kind", ["s16", "s24"])
def test_eight_channels_are_kept_or_averaged(kind):
    data = wav_file(babble(999, channels=8), kind, extensible=True)
    expected, _ = soundfile.read(io.BytesIO(data), dtype="float32")
    np.testing.assert_array_equal(decoded(data)[0], expected, strict=True)
    np.testing.assert_allclose(mono(data), expected.mean(axis=1), atol=1e-7, strict=True)


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_int16_is_exact(format):
    values = np.array([[-32768, 32767], [-1, 1], [0, 12345]], np.int16)
    found, _ = decoded(encoded(values, format), dtype=np.int16)
    np.testing.assert_array_equal(found, values, strict=True)
    assert found.flags.writeable


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_resamples_while_decoding(dtype):
    data = wav_file(np.stack([tone(440, 44_101, 44_100)] * 2, axis=1), rate=44_100)
    found, rate = decoded(data, sample_rate=RATE, downmix=True, dtype=dtype)
    assert (found.shape, found.dtype, rate) == ((16_001,), dtype, RATE)
    scale = 32768 if dtype == "int16" else 1
    np.testing.assert_allclose(found[200:-201] / scale, tone(440)[200:-200], atol=1e-4)


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_limits_refuse_and_never_cut(format):
    data = encoded(babble(1000, channels=2), format)
    assert decoded(data, max_decoded_samples=1000, max_decoded_channels=2)[0].shape == (1000, 2)
    with pytest.raises(TFDataError, match="1,000 samples, over max_decoded_samples=999"):
        decoded(data, max_decoded_samples=999)
    with pytest.raises(TFDataError, match="2 channels, over max_decoded_channels=1"):
        decoded(data, max_decoded_channels=1)


def test_absurd_headers_are_refused_before_allocating():
    flac = encoded(tone(), "FLAC")
    with pytest.raises(TFDataError, match="max_decoded_samples=268,435,456"):
        mono(with_times(encoded(tone(samples=90_000), "OGG"), lambda time: 2**40 if time == 90_000 else time))
    # The last segment of a long recording has such a header.
    np.testing.assert_array_equal(mono(flac[:22] + b"\xff" * 4 + flac[26:]), mono(flac), strict=True)
    with pytest.raises(TFDataError, match="times apart"):
        decoded(wav_file(tone(), rate=1), sample_rate=RATE)
    with pytest.raises(TFDataError, match="over the limit"):
        decoded(wav_file(tone(samples=300_000), rate=48), sample_rate=48_000)


def test_an_error_names_the_record_and_can_be_skipped():
    good = wav_file(tone())
    samples = [{"__key__": key, "wav": data} for key, data in zip("abc", (good, good[:999], good))]
    skip = Skip()
    kept = list(SampleTransformer(samples, audio.Decode(key="wav"), on_error=skip))
    assert [(sample.key, sorted(sample)) for sample in kept] == [(key, ["__key__", "audio"]) for key in "ac"]
    assert [(error.key, error.record, error.stage) for error in skip.errors] == [("b", 1, "Decode")]


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
def test_one_wrong_byte_anywhere_in_an_ogg_file_is_an_error(subtype):
    data = encoded(babble(40_000), "OGG", subtype)
    for position in (*range(0, len(data), 97), data.rindex(b"OggS")):
        damaged = bytearray(data)
        damaged[position] ^= 0x55
        with pytest.raises(TFDataError):
            mono(damaged)
    assert len(mono(data + b"TAG" + bytes(125))) == 40_000
