import itertools

import numpy as np
import pytest

from tests.image.files import assert_within
from tests.operators.case import DTYPES, as_dtype, picture
from tests.operators.shared import run
from tfdata import TFDataError, UsageError, image

PHOTO = picture()
MEAN, STD = image.IMAGENET_MEAN, image.IMAGENET_STD


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_normalize(dtype):
    expected = ((PHOTO - MEAN) / STD).astype(dtype)
    found = image.Normalize(MEAN, STD, "CHW", dtype)(PHOTO)
    np.testing.assert_allclose(
        found, expected.transpose(2, 0, 1), rtol=np.finfo(dtype).eps, atol=1e-6, strict=True
    )


def test_constants_in_the_wrong_units_are_refused_with_advice():
    unit = image.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    with pytest.raises(UsageError, match="multiply them by 255"):
        unit(PHOTO)
    with pytest.raises(UsageError, match="divide them by 255"):
        run([image.Convert("float32"), image.Normalize(MEAN, STD)], {"image": PHOTO})
    assert_within(
        run([image.Convert("float32"), unit], {"image": PHOTO})["image"], (PHOTO - MEAN) / STD, 1e-5
    )
    with pytest.raises(TFDataError, match="for 3 channels, but the image has 1"):
        image.Normalize(MEAN, STD)(PHOTO[..., :1])


@pytest.mark.parametrize(("source", "target"), list(itertools.product(DTYPES, DTYPES)))
def test_convert_keeps_every_level(source, target):
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    tolerance = {"float16": 1e-3, "float32": 1e-3, "uint16": 17 * (source == "float16")}.get(target, 0)
    assert_within(image.Convert(target)(as_dtype(ramp, source)), as_dtype(ramp, target), tolerance)


def test_float16_is_numpys_for_every_value():
    halves = np.arange(65536, dtype=np.uint16).view(np.float16).reshape(256, 256)
    np.testing.assert_array_equal(image.Convert("float32")(halves), halves.astype(np.float32))
    ordered = np.sort(halves[np.isfinite(halves)].astype(np.float32))
    ties = np.append((ordered[1:] + ordered[:-1]) / 2, [65520, 1e9, np.nan]).astype(np.float32)[None]
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(image.Convert("float16")(ties), ties.astype(np.float16))


def test_a_normalised_image_converts_back_and_is_padded_in_its_own_units():
    chain = [
        image.Normalize(MEAN, STD, "CHW"),
        image.CenterCrop((39, 53), fill=9),
        image.Convert("uint8", "HWC"),
    ]
    assert_within(
        run(chain, {"image": PHOTO})["image"], np.pad(PHOTO, ((1, 1), (0, 0), (0, 0)), constant_values=9), 0
    )


def test_an_array_that_is_no_image_gets_advice():
    with pytest.raises(TFDataError, match="declare its layout"):
        image.Flip(1)(np.zeros((8, 9, 10), np.uint8))
