"""What is known of an array's axes stays true when a function of the user's rearranges them."""

import numpy as np
import pytest

from tfdata import Pipeline, audio, image
from tfdata.core import Sample
from tfdata.transform import SampleF


def after(function, shape, layout):
    sample = Sample(x=np.zeros(shape))
    sample.describe("x", layout=layout, ragged_axis=layout.index("T") if "T" in layout else None)
    info = SampleF(lambda s: {"x": function(s["x"])}).transform_sample(sample).info["x"]
    return info.layout, info.ragged_axis


@pytest.mark.parametrize(
    ("function", "shape", "layout", "expected"),
    [
        (lambda x: x.T.copy(), (8, 30), "FT", ("TF", 0)),
        (lambda x: x.T, (8, 8), "FT", ("TF", 0)),
        (lambda x: x + 1, (8, 8), "FT", ("FT", 1)),
        (lambda x: x[:, :8], (8, 30), "FT", ("FT", 1)),
        (lambda x: x[:, ::2], (8, 30), "FT", ("FT", 1)),
        (lambda x: x[None], (8, 30), "FT", (None, 2)),
        (lambda x: x.mean(axis=1), (8, 30), "FT", ("F", None)),
        (lambda x: x[:, 0], (30, 2), "TC", ("T", 0)),
        (lambda x: x.reshape(-1, 5), (30,), "T", (None, 0)),
        (lambda x: x.transpose(2, 0, 1), (6, 6, 3), "HWC", ("CHW", None)),
        (lambda x: x[..., 0], (4, 6, 3), "HWC", ("HW", None)),
        (np.rot90, (4, 6, 3), "HWC", ("HWC", None)),
    ],
)
def test_the_layout_and_ragged_axis_follow(function, shape, layout, expected):
    assert after(function, shape, layout) == expected


def test_transposed_features_are_batched_with_their_frames_as_lengths():
    def transpose_in_place(sample, random):
        sample["audio"] = sample["audio"].T
        return sample

    clips = Pipeline.from_samples([{"audio": np.ones(length, np.float32)} for length in (32, 100)])
    stages = audio.Spectrogram(16, 16, 4), SampleF(transpose_in_place, random=True)
    (batch,) = clips.transform(*stages).batch(2).run(epoch=0)
    assert batch["audio"].shape == (2, 26, 9) and batch["audio__length"].tolist() == [9, 26]


def test_an_image_that_a_function_made_planar_is_still_an_image():
    planar = SampleF(lambda sample: {"image": sample["image"].transpose(2, 0, 1)})
    images = Pipeline.from_samples([{"image": np.zeros((4, 6, 3), np.uint8)}])
    assert images.transform(image.Flip(1), planar, image.CenterCrop(2))[0]["image"].shape == (3, 2, 2)
