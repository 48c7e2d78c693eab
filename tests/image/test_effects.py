from collections import Counter

import cv2
import numpy as np
import pytest
from scipy import ndimage, stats

from tests.operators.case import DTYPES, as_dtype, levels, picture
from tests.operators.dali import dali
from tests.operators.shared import run
from tfdata import image
from tfdata.core import Random, TFDataError
from tfdata.kernels.cpu.backend import evaluate
from tfdata.kernels.pixels import PixelMap, Scatter
from tfdata.operators import Entry

PIXELS = np.random.default_rng(0).integers(0, 256, (30, 47, 3), np.uint8)
BLACK, GREY = (np.full((200, 300, 3), level, np.uint8) for level in (0, 100))

every_dtype = pytest.mark.parametrize("dtype", DTYPES)


@every_dtype
def test_vignette_is_a_gaussian_about_the_centre(dtype):
    radius, intensity = 23, 3
    sigma = radius * np.sqrt(2 / intensity)
    window = (cv2.getGaussianKernel(31, sigma) * cv2.getGaussianKernel(47, sigma).T)[:30, :, None]
    found = image.Vignette(intensity)(as_dtype(PIXELS, dtype))
    np.testing.assert_allclose(levels(found), PIXELS * window / window.max(), atol=0.502)


@every_dtype
@pytest.mark.parametrize("size", [1, 3, 5, 9, 61])
def test_blur_is_scipys_uniform_filter_up_to_the_edges(dtype, size):
    expected = ndimage.uniform_filter(PIXELS.astype(float), (size, size, 1), mode="nearest")
    np.testing.assert_allclose(levels(image.Blur(size)(as_dtype(PIXELS, dtype))), expected, atol=0.6)


@pytest.mark.parametrize("size", range(3, 18, 2))
def test_blur_of_bytes_is_the_nearest_level_from_black_to_white_in_any_shape(size):
    generator = np.random.default_rng(size)
    ramp = np.clip(np.linspace(-9, 264, 4000) + generator.normal(0, 3, (size, 4000)), 0, 255)[..., None]
    for pixels in [
        ramp,
        *(generator.integers(0, 256, shape) for shape in [(1, 1, 3), (2, 40, 4), (40, 2, 2)]),
    ]:
        pixels = pixels.astype(np.uint8)
        expected = ndimage.uniform_filter(pixels.astype(float), (size, size, 1), mode="nearest")
        np.testing.assert_array_equal(image.Blur(size)(pixels, layout="HWC"), np.rint(expected))


def test_blur_of_a_crop_does_not_see_beyond_it():
    found = run([image.CropRoi((5, 5, 20, 10)), image.Blur(5)], {"image": PIXELS})["image"]
    np.testing.assert_array_equal(found, image.Blur(5)(PIXELS[5:15, 5:25].copy()))


def test_blur_does_not_clamp_a_normalised_image():
    found = run([image.Normalize(200, 20), image.Blur(3)], {"image": GREY})["image"]
    np.testing.assert_allclose(found, -5, rtol=1e-6)


def test_blur_draws_odd_sizes_evenly():
    dots = np.zeros((600, 11, 11, 1), np.float32)
    dots[:, 5, 5] = 1
    sizes = Counter((image.Blur((2, 9))(dots)[:, 5] > 1e-4).sum(axis=(1, 2)).tolist())
    assert sorted(sizes) == [3, 5, 7, 9]
    assert stats.chisquare(list(sizes.values())).pvalue > 0.001


def test_blur_refuses_an_even_size_from_the_sample():
    with pytest.raises(TFDataError, match=r"field 'size'.*must be odd"):
        image.Blur(Entry("size"))(PIXELS, size=4)


@pytest.mark.parametrize(("size", "offsets"), [(1, [0]), (2, [0, 1]), (5, [-2, -1, 0, 1, 2])])
def test_jitter_takes_whole_pixels_evenly_from_its_window(size, offsets):
    y, x = np.mgrid[:90, :120]
    found = image.Jitter(size)(np.dstack([y, x, y + x]).astype(np.uint8)).astype(int)
    np.testing.assert_array_equal(found[..., 2], found[..., 0] + found[..., 1])
    moves = Counter(zip(*((found[..., n] - each)[2:-2, 2:-2].ravel() for n, each in enumerate((y, x)))))
    assert sorted(moves) == [(down, right) for down in offsets for right in offsets]
    assert size == 1 or stats.chisquare(list(moves.values())).pvalue > 0.001


@pytest.mark.parametrize(("percentage", "small"), [(50, (26, 18)), (80, (10, 7)), (100, (1, 1))])
def test_pixelate_is_two_resizes(percentage, small):
    shrunk = cv2.resize(picture(), small, interpolation=cv2.INTER_LINEAR)
    rows, columns = (((np.arange(n) + 0.5) * m / n).astype(int) for n, m in zip((37, 53), small[::-1]))
    np.testing.assert_allclose(image.Pixelate(percentage)(picture()), shrunk[rows][:, columns], atol=1)


def test_salt_and_pepper_come_in_dalis_proportions():
    theirs = dali(lambda fn, x: fn.noise.salt_and_pepper(x, prob=0.3, salt_vs_pepper=0.8), GREY, "HWC")
    ours = image.SnpNoise(0.3, 0.8)(GREY)
    assert (ours == ours[..., :1]).all()
    counts = [np.unique(each[..., 0], return_counts=True) for each in (ours, theirs)]
    assert counts[0][0].tolist() == counts[1][0].tolist() == [0, 100, 255]
    assert stats.chi2_contingency([each[1] for each in counts]).pvalue > 0.001


def test_salt_and_pepper_at_their_extremes():
    np.testing.assert_array_equal(image.SnpNoise(0)(PIXELS), PIXELS)
    assert (image.SnpNoise(1, 1, salt_val=0.5)(PIXELS) == 127).all()
    assert (image.SnpNoise(1, 0, pepper_val=0.25)(as_dtype(PIXELS, "float32")) == 0.25).all()


def test_salt_and_pepper_are_the_draws_of_the_one_random_source():
    random = Random(2**63 + 5)
    draws = np.reshape([random.uniform() for _ in range(30 * 47)], (30, 47, 1))
    found = evaluate(PIXELS, [PixelMap("salt_pepper", (2**22, 2**23, 250, 3), random.key)])
    np.testing.assert_array_equal(found, np.select([draws < 0.25, draws < 0.5], [250, 3], PIXELS.astype(int)))


@pytest.mark.parametrize(
    ("pixel", "fogged"),
    [
        ((0, 0, 0), (20, 21, 21)),
        ((85, 85, 87), (150, 150, 154)),
        ((86, 86, 86), (170, 171, 151)),
        ((255, 254, 0), (255, 255, 17)),
        ((255, 255, 0), (255, 255, 2)),
        ((10,), (35,)),
        ((100,), (192,)),
    ],
)
def test_fog_on_each_side_of_its_bands(pixel, fogged):
    for dtype in ("uint8", "int8", "float32"):
        found = image.Fog(0.16)(as_dtype(np.full((2, 40, len(pixel)), pixel, np.uint8), dtype))
        assert (np.rint(levels(found)) == fogged).all()


def test_no_fog_changes_nothing():
    np.testing.assert_array_equal(image.Fog(0)(PIXELS), PIXELS)


def test_a_snowflake():
    found = image.Snow(0.0006)(BLACK)
    top, left = np.argwhere(found[..., 0]).min(axis=0)
    edge, side, middle = [0, 50, 75, 50, 0], [40, 80, 120, 80, 40], [75, 120, 255, 120, 75]
    assert found[top : top + 5, left : left + 5, 1].tolist() == [edge, side, middle, side, edge]
    assert found.sum() == 3 * np.sum([edge, side, middle, side, edge])


def test_snow_falls_evenly_and_in_proportion_to_its_amount():
    centres = np.argwhere(image.Snow(0.05)(BLACK)[..., 0] == 255)
    assert 80 <= len(centres) <= 100
    assert stats.kstest(centres[:, 0] / 200, "uniform").pvalue > 0.001
    assert stats.kstest(centres[:, 1] / 300, "uniform").pvalue > 0.001


def test_rain_is_upright_streaks_that_do_not_add_up():
    (streak,) = ndimage.find_objects(image.Rain(0.002, 2, 15, 0.5)(BLACK)[..., 0].clip(0, 1))
    assert BLACK[streak].shape == (15, 2, 3)
    downpour = image.Rain(5, opacity=0.5)(GREY)
    assert np.unique(downpour.reshape(-1, 3), axis=0).tolist() == [[100, 100, 100], [119, 122, 125]]
    assert np.unique(image.Rain(5, opacity=0.5)(GREY[..., :1])).tolist() == [100, 119]


@pytest.mark.parametrize("pattern", [None, bytes(range(10, 130, 10))])
def test_stamps_fall_where_the_one_random_source_says(pattern):
    random, layer = Random(77), np.zeros((30, 47, 1))
    for _ in range(60):
        bits = random.bits()
        x, y = (bits >> 32) * 47 >> 32, (bits & 0xFFFFFFFF) * 30 >> 32
        if x + 3 < 47 and y + 4 < 30:
            window = layer[y : y + 4, x : x + 3, 0]
            window[:] = 1 if pattern is None else window + np.reshape(list(pattern), (4, 3))
    found = evaluate(PIXELS, [Scatter(60, 77, 4, 3, pattern, (1, 2, 30))])
    np.testing.assert_array_equal(found, np.minimum(PIXELS + layer * (1, 2, 30), 255))


@pytest.mark.parametrize("operator", [image.Jitter(), image.Pixelate(), image.Blur()], ids=repr)
def test_effects_leave_boxes_and_masks_where_they_are(operator):
    sample = {"image": PIXELS, "boxes": [[3, 4, 20, 25]], "mask": PIXELS[..., 0]}
    after = run([image.Boxes(), image.Masks(), operator], sample)
    assert after["boxes"].tolist() == sample["boxes"]
    np.testing.assert_array_equal(after["mask"], sample["mask"])
