import cv2
import numpy as np
import pytest
from PIL import Image

from tests.audio.signals import babble, encoded, tone
from tfdata import Field, Pipeline, audio
from tfdata.audio.pictures import draw_sound, is_sound
from tfdata.core import TFDataError
from tfdata.core.sample import NO_INFO, EntryInfo

WAVEFORM = EntryInfo(layout="T", sample_rate=16_000)
LOW_THEN_HIGH = np.concatenate([tone(2000, level=0.2), tone(6000, level=0.8)])


def brightest_rows(picture):
    return picture.sum(axis=2, dtype=int).argmax(axis=0)


def test_tells_sound_from_other_entries():
    assert is_sound(encoded(tone(), "MP3"))
    assert is_sound(tone(), EntryInfo(sample_rate=8000))
    assert is_sound(np.ones((3, 4)), EntryInfo(layout="TF"))
    assert not is_sound(b"RIFF\0\0\0\0WEBP")
    assert not is_sound(tone())


def test_a_waveform_shows_its_level_above_its_pitch():
    picture, caption = draw_sound(encoded(LOW_THEN_HIGH, "FLAC"), NO_INFO, 300, 200)
    assert (picture.shape, picture.dtype, caption) == ((300, 200, 3), np.uint8, "2.00 s, 16 kHz")
    np.testing.assert_allclose((picture[:100, [50, 150], 2] > 200).sum(axis=0), [20, 80], atol=2)
    np.testing.assert_allclose(brightest_rows(picture[100:])[[50, 150]], [150, 50], atol=2)


def test_clipping_is_red():
    picture, _ = draw_sound(LOW_THEN_HIGH * 2, WAVEFORM, 90, 100)
    assert (picture[15, :, 0] > picture[15, :, 2]).tolist() == [False] * 50 + [True] * 50


@pytest.mark.parametrize("layout", ["FT", "TF"])
@pytest.mark.parametrize("in_decibels", [False, True])
def test_a_spectrogram_is_drawn_with_time_across(layout, in_decibels):
    features = audio.Spectrogram(layout=layout)(LOW_THEN_HIGH)
    features = audio.ToDecibels()(features) if in_decibels else features
    picture, caption = draw_sound(features, EntryInfo(layout=layout), 100, 300)
    assert caption == "257 bins, 126 frames"
    np.testing.assert_allclose(brightest_rows(picture)[[75, 225]], [75, 25], atol=2)


@pytest.mark.filterwarnings("error")
def test_awkward_audio_is_drawn_or_refused():
    for samples in (np.zeros(500, np.int16), babble(1), babble(50, channels=8)):
        for size in ((64, 64), (2, 1)):
            assert draw_sound(samples, EntryInfo(sample_rate=8000), *size)[0].shape == (*size, 3)
    for samples in (np.zeros(0), np.array([np.nan])):
        with pytest.raises(TFDataError):
            draw_sound(samples, WAVEFORM, 64, 64)


def test_the_command_draws_a_tile_for_each_file(cli, testdata):
    cli("preview", testdata / "tunes.tar", "-o", "tunes.png")
    sheet = np.asarray(Image.open("tunes.png").convert("RGB"))
    sample = next(iter(Pipeline.from_tar(testdata / "tunes.tar").take(1)))
    assert holds(sheet, draw_sound(sample["flac"], NO_INFO, 168, 224)[0])


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("shape", [(None,), (None, 40), (40, None)])
def test_a_pipeline_draws_its_waveforms_and_features(here, testdata, stored, shape):
    layout = {(None,): "T", (None, 40): "TF", (40, None): "FT"}[shape]
    steps = (
        []
        if layout == "T"
        else [audio.Spectrogram(layout=layout), audio.MelFilterBank(40), audio.ToDecibels()]
    )
    pipeline = Pipeline.from_tar(testdata / "tunes.tar").transform(
        audio.Decode(key="flac", downmix=True), *steps
    )
    expected, _ = draw_sound(next(iter(pipeline.take(1)))["audio"], EntryInfo(layout=layout), 168, 224)
    if stored:
        types = {"audio": Field("float32_list", shape=shape)}
        pipeline = pipeline.to_examples(types).to_samples(types)
    pipeline.preview("sheet.png")
    assert holds(np.asarray(Image.open("sheet.png").convert("RGB")), expected)


def holds(sheet, part):
    """Whether `part` lies somewhere in `sheet`."""
    top, left = np.unravel_index(
        (scores := cv2.matchTemplate(sheet, part, cv2.TM_SQDIFF)).argmin(), scores.shape
    )
    return np.array_equal(sheet[top : top + len(part), left : left + part.shape[1]], part)
