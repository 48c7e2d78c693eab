"""The interpolations "bilinear" and "bicubic" give Pillow's pixels."""

import numpy as np
import PIL
import pytest
from PIL import Image

from tests.image.files import assert_within, encoded, opened
from tests.operators.case import picture
from tests.operators.shared import run
from tfdata import image

pytestmark = pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
needs_pillow_13 = pytest.mark.skipif(
    int(PIL.__version__.partition(".")[0]) < 13, reason="earlier versions take the axes in another order"
)


def by_pillow(pixels, size, interpolation):
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling[interpolation.upper()]))


def harsh(*shape, seed=0):
    """Black and white at random, which makes a cubic overshoot both ways."""
    return np.random.default_rng(seed).integers(0, 2, shape, np.uint8) * 255


@needs_pillow_13
def test_every_byte_is_pillows_at_any_size(interpolation):
    draws = np.random.default_rng(0)
    for seed in range(400):
        height, width, *size = draws.integers(1, 40 if seed % 2 else 150, 4).tolist()
        shape = (height, width, 3) if seed % 3 else (height, width)
        pixels = harsh(*shape, seed=seed) if seed % 5 else draws.integers(0, 256, shape, np.uint8)
        found = image.Resize(size, interpolation=interpolation)(pixels)
        np.testing.assert_array_equal(found, by_pillow(pixels, size, interpolation), strict=True)


@needs_pillow_13
@pytest.mark.parametrize("size", [(40, 50), (39, 50), (60, 17), (23, 60), (1, 1), (700, 3), (61, 90)])
def test_where_the_order_of_the_axes_changes_and_where_one_stays(interpolation, size):
    pixels = harsh(60, 60, 3)
    found = image.Resize(size, interpolation=interpolation)(pixels)
    assert_within(found, by_pillow(pixels, size, interpolation), 0)


@needs_pillow_13
@pytest.mark.parametrize("size", [(30, 20), (12, 70)])
def test_other_dtypes(interpolation, size):
    resize, pixels = image.Resize(size, interpolation=interpolation), harsh(41, 59)
    deep, floats = pixels.astype(np.uint16) * 200 + 1000, pixels.astype(np.float32)
    assert_within(resize(deep), by_pillow(deep, size, interpolation), 2)
    assert_within(resize(floats), by_pillow(floats, size, interpolation), 1e-3)
    signed = resize((pixels ^ 128).view(np.int8))
    assert_within(signed.view(np.uint8) ^ 128, by_pillow(pixels, size, interpolation), 1)


@pytest.mark.parametrize("corner", [(0, 0), (31, 40), (63, 89)])
def test_the_fused_chain_is_pillows_chain(interpolation, corner):
    data, (top, left) = encoded(harsh(160, 200, 3), quality=90), corner
    chain = [
        image.Decode(),
        image.Resize((100, 130), interpolation=interpolation),
        image.CropFixed((37, 41), x=left, y=top),
        image.Flip(1, 1),
        image.Normalize(100, 2, "CHW"),
    ]
    window = by_pillow(np.asarray(opened(data)), (100, 130), interpolation)[top : top + 37, left : left + 41]
    expected = (window[::-1, ::-1].transpose(2, 0, 1) - 100.0) / 2
    assert_within(run(chain, {"image": data})["image"], expected, 0)


def test_pixels_outside_a_crop_play_no_part_in_its_resize(interpolation):
    pixels = harsh(70, 90, 3)
    operator = image.ResizeCropMirror((48, 33), roi=(9, 5, 60, 50), interpolation=interpolation)
    assert_within(operator(pixels), by_pillow(pixels[5:55, 9:69], (48, 33), interpolation), 0)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_masks_and_boxes_follow(interpolation, dtype):
    mask = np.random.default_rng(0).integers(0, 9, (37, 53)).astype(np.int32) * 1000
    sample = {"image": picture().astype(dtype), "mask": mask, "boxes": [[5.0, 6, 30, 20]]}
    after = run([image.Masks(), image.Boxes(), image.Resize((74, 159), interpolation=interpolation)], sample)
    assert_within(after["mask"], mask.repeat(2, 0).repeat(3, 1), 0)
    np.testing.assert_allclose(after["boxes"], [[15, 12, 90, 40]], rtol=1e-6)
