"""Geometry, `Normalize` and `Convert` treat each of any number of channels as they would treat it alone."""

from dataclasses import dataclass

import numpy as np
import pytest

from tests.extensions import Shear
from tests.image.files import assert_within
from tests.operators.case import as_dtype, in_layout, picture, sample_of
from tests.operators.shared import run
from tfdata import TFDataError, extend, image

OPERATORS = [
    image.Flip(1, 1),
    image.Crop(),
    image.CropRoi((3, 4, 20, 50)),
    image.CropFixed((20, 70), fill=9),
    image.CenterCrop(3),
    image.RandomCrop(),
    image.RandomResizedCrop((20, 35)),
    *(image.Resize((33, 21), interpolation=each) for each in extend.moves.INTERPOLATIONS),
    image.ResizeOnnx(scale=(0.6, 1.4), mode="cubic", antialias=True),
    image.Rotate(fill=70),
    image.WarpAffine(interpolation="nearest"),
    image.FishEye(),
    image.LensCorrection(),
    image.CropResize(17),
    image.ResizeCropMirror(17, mirror=1),
    image.CropMirrorNormalize(20, 100, 50, mirror=1),
    image.ResizeMirrorNormalize(20, 100, 50, mirror=1),
    image.Normalize(100, 50, dtype="float16"),
    image.Convert("int8"),
    Shear(),
]
FORMS = [(5, "uint8", "HWC"), (18, "uint8", "CHW"), (7, "float32", "FHWC"), (35, "uint16", "FCHW")]
"""Channels, dtype and layout."""


@pytest.mark.parametrize("operator", OPERATORS, ids=repr)
def test_each_channel_is_as_it_is_alone(operator):
    for channels, dtype, layout in FORMS:
        pixels = as_dtype(picture(channels=channels), dtype)
        alone = np.dstack([operator(pixels[..., n], seed=3) for n in range(channels)])
        found = operator(in_layout(pixels, layout), layout=layout, seed=3)
        np.testing.assert_allclose(found, in_layout(alone, layout), rtol=1e-6, atol=1e-6, strict=True)


@pytest.mark.parametrize("interpolation", ["triangular", "bicubic", "nearest"])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_each_channel_has_its_own_mean_and_fill_and_a_mask_follows(interpolation, layout):
    pixels, numbers = picture(channels=18), np.arange(18.0) + 2
    resize = image.Resize((74, 53), interpolation=interpolation)
    sample = sample_of({"image": pixels, "mask": pixels[..., :6].astype(np.int64)}, layout="HWC")
    after = run([image.Masks(), resize, image.Normalize(numbers * 9, numbers, layout)], sample)
    assert_within(after["image"], in_layout(resize(pixels, layout="HWC") / numbers - 9, layout), 1e-4)
    assert_within(after["mask"], sample["mask"].repeat(2, 0), 0)
    for padding in image.CenterCrop(60, fill=numbers), image.Rotate(45, fill=numbers):
        assert padding(pixels, layout="HWC")[0, 0].tolist() == numbers.tolist()


def test_other_operators_keep_their_limit_and_no_layout_is_guessed():
    @dataclass(frozen=True)
    class Users(extend.ImageOperator):
        def lower(self, trace, random):
            pass

    for operator in Users(), image.Blur():
        with pytest.raises(TFDataError, match="expected 1 to 4 channels, found 5"):
            operator(picture(channels=5), layout="HWC")
    with pytest.raises(TFDataError, match="declare its layout"):
        image.Flip(1)(picture(channels=5))
