import io
import time
from collections import Counter

import numpy as np
import pytest
import soundfile

from tests.audio.signals import babble, clip, level_db, tone
from tests.operators.shared import run
from tfdata import audio
from tfdata.core import TFDataError, UsageError
from tfdata.core.notes import collecting_notes


def encode(signal, *arguments, rate=16_000, **options):
    return run([audio.Encode(*arguments, **options)], clip(signal, rate))["audio"]


@pytest.mark.parametrize(
    ("format", "bits"), [("wav", 16), ("wav", 24), ("wav", 32), ("FLAC", 16), ("flac", 24)]
)
def test_lossless_formats_round_trip_exactly(format, bits):
    scale = 2 ** (min(bits, 24) - 1)
    values = np.random.default_rng(0).integers(-scale, scale, (40_000, 3))
    values[0] = -scale, scale - 1, 0
    signal = (values / scale).astype(np.float32)
    data = encode(signal, format, bits=bits, rate=44_100)
    found, rate = soundfile.read(io.BytesIO(data), dtype="float32")
    assert rate == 44_100
    np.testing.assert_array_equal(found, signal, strict=True)
    np.testing.assert_array_equal(audio.Decode()(data), signal, strict=True)


@pytest.mark.parametrize("format", ["ogg", "opus", "mp3"])
def test_lossy_formats_keep_the_length_and_follow_the_quality(format):
    signal = babble(20_001)
    files = [encode(signal, format, quality) for quality in (0, 100)]
    worst, best = (level_db(soundfile.read(io.BytesIO(data))[0] - signal) for data in files)
    assert len(files[0]) < len(files[1])
    assert best < min(worst, level_db(signal) - 20)


def test_bytes_do_not_depend_on_the_clock():
    def files():
        lossy = [encode(tone(samples=2000), format) for format in ("ogg", "opus", "mp3")]
        return [*lossy, encode(tone(), "flac"), encode(tone(), "wav", bits=32)]

    first = files()
    time.sleep(1.01)
    assert files() == first


def test_a_long_vorbis_file():
    data = encode(np.zeros(3_000_000, np.float32), "ogg", 0)
    assert soundfile.info(io.BytesIO(data)).frames == 3_000_000


def test_clipping_saturates_and_is_counted():
    with collecting_notes(notes := Counter()):
        data = encode(np.array([2, -2, 0.5], np.float32), "wav")
        encode(np.array([1, -1], np.float32), "wav")
    assert soundfile.read(io.BytesIO(data), dtype="int16")[0].tolist() == [32767, -32768, 16384]
    assert notes == {"clips clipped to full scale": 1}


@pytest.mark.parametrize(
    ("signal", "format", "rate", "message"),
    [
        (tone(), "opus", 44_100, "48000 Hz, not 44100"),
        (tone(), "mp3", 96_000, "48000 Hz, not 96000"),
        (babble(10, channels=3), "mp3", 16_000, "up to 2 channels"),
        (babble(10, channels=9), "flac", 16_000, "up to 8 channels"),
        (np.array([np.nan]), "flac", 16_000, "NaN"),
    ],
)
def test_says_what_a_format_cannot_hold(signal, format, rate, message):
    with pytest.raises(TFDataError, match=message):
        encode(signal, format, rate=rate)


def test_the_rate_is_never_guessed_or_relabelled():
    with pytest.raises(UsageError, match="sample_rate="):
        audio.Encode()(tone())
    assert soundfile.info(io.BytesIO(audio.Encode(sample_rate=8000)(tone()))).samplerate == 8000
    with pytest.raises(TFDataError, match="Resample"):
        encode(tone(), sample_rate=8000)
