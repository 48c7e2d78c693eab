import json

import pytest

from tests.audio.signals import babble, encoded, tone, wav_file
from tfdata import Pipeline


@pytest.fixture
def mixed(here):
    flac = encoded(tone(samples=8000), "FLAC")
    files = [
        wav_file(babble(22_050, channels=2), rate=44_100, size=0),
        flac[:22] + bytes(4) + flac[26:],
        encoded(tone(samples=32_000), "MP3"),
        encoded(tone(samples=8000), "OGG", "OPUS"),
        wav_file(tone())[:1000],
    ]
    # Raw bytes may start as an MP3 frame does.
    samples = [{"sound": data, "raw": b"\xff\xfb\x90" + bytes(999)} for data in files]
    Pipeline.from_samples(samples).to_examples().write_tfrecord("mixed.tfrecord")
    return "mixed.tfrecord"


def test_reports_rates_and_durations_as_json(cli, mixed):
    features = json.loads(cli("inspect", mixed, "--json").out)["features"]
    assert features["sound"]["contents"] == {"WAV": 2, "FLAC": 1, "MP3": 1, "Opus": 1}
    assert features["sound"]["audio"] == {
        "sample_rates": {"44100": 1, "16000": 3},
        "channels": {"2": 1, "1": 3},
        "seconds": {"min": 0.5, "mean": 0.875, "max": 2.0, "total": 3.5},
        "unreadable": 1,
    }
    assert "audio" not in features["raw"]


def test_reports_them_in_a_table(cli, mixed):
    row = " ".join(cli("inspect", mixed).out.splitlines()[-1].split())
    assert row == "sound 16000 (3), 44100 (1) 1 (3), 2 (1) 0.50 to 2.00 3.5 s 1"
