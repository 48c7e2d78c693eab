"""The colour operators that are Pillow's."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from tests.operators.case import picture
from tfdata import image
from tfdata.core import Sample

_DRAWS = np.random.default_rng(0)
PICTURES = {
    "photo": (picture(60, 75) * (0.5, 0.8, 0.3) + 30).astype(np.uint8),
    "noise": _DRAWS.integers(0, 256, (33, 41, 3), np.uint8),
    "grey": picture(50, 40, 1)[..., 0] // 2,
    "flat": np.full((30, 30, 3), (7, 0, 255), np.uint8),
    "two levels": _DRAWS.choice(np.uint8([90, 91]), (40, 40, 3), p=(0.9, 0.1)),
    "tiny": picture(2, 3),
}
PILLOWS = [
    (image.Equalize(), ImageOps.equalize, 0),
    (image.AutoContrast(), ImageOps.autocontrast, 1),
    (image.Invert(), ImageOps.invert, 0),
    (image.Solarize(), ImageOps.solarize, 0),
    *((image.Solarize(n), lambda x, n=n: ImageOps.solarize(x, n), 0) for n in (0, 90.5, 91, 256)),
    *((image.Posterize(n), lambda x, n=n: ImageOps.posterize(x, n), 0) for n in (1, 4, 8)),
    *((image.Sharpness(f), lambda x, f=f: ImageEnhance.Sharpness(x).enhance(f), 1) for f in (0, 0.4, 2, 9.3)),
    (image.Grayscale(), lambda x: x.convert("L").convert(x.mode), 1),
    (image.Grayscale(3), lambda x: x.convert("L").convert("RGB"), 1),
    (image.ColorJitter(brightness=(1.3, 1.3)), lambda x: ImageEnhance.Brightness(x).enhance(1.3), 1),
    (image.ColorJitter(contrast=(0.2, 0.2)), lambda x: ImageEnhance.Contrast(x).enhance(0.2), 1),
    (image.ColorJitter(saturation=(1.9, 1.9)), lambda x: ImageEnhance.Color(x).enhance(1.9), 1),
]


@pytest.mark.parametrize(
    ("operator", "pillows", "tolerance"), PILLOWS, ids=[repr(each[0]) for each in PILLOWS]
)
def test_is_pillows(operator, pillows, tolerance):
    for name, pixels in PICTURES.items():
        expected = np.asarray(pillows(Image.fromarray(pixels)), int)
        np.testing.assert_allclose(
            operator(pixels).astype(int), expected, 0, tolerance, err_msg=name, strict=True
        )


@pytest.mark.parametrize(
    "operator", [image.Grayscale(), image.ColorJitter(0.5, 0.5, 0.5, 0.3), image.RandAugment(4)], ids=repr
)
def test_bgr_gives_the_same_picture(operator):
    backwards = Sample(image=PICTURES["photo"][..., ::-1])
    backwards.describe("image", bgr=True)
    for seed in range(8):
        found = operator(backwards, seed=seed)["image"][..., ::-1]
        assert np.abs(found - operator(PICTURES["photo"], seed=seed).astype(int)).mean() < 0.05


def test_sixteen_bits_keep_their_depth():
    ramp = np.arange(40_000, 40_100, dtype=np.uint16).reshape(10, 10)
    np.testing.assert_allclose(image.AutoContrast()(ramp).ravel(), np.linspace(0, 65535, 100), atol=4)
    np.testing.assert_array_equal(image.Solarize(100)(ramp), 65535 - ramp)
    np.testing.assert_array_equal(image.Solarize(200)(ramp), ramp)


def test_each_frame_is_graded_by_its_own_levels():
    frames = np.stack([PICTURES["photo"], PICTURES["photo"] // 3])
    for operator in (image.Equalize(), image.AutoContrast(), image.ColorJitter(contrast=(0.5, 0.5))):
        np.testing.assert_array_equal(operator(frames, layout="FHWC"), list(map(operator, frames)))
