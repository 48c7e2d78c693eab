import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tests.image.files import assert_within
from tests.operators.case import picture
from tfdata import image
from tfdata.operators import Entry

NOISE = np.random.default_rng(0).integers(1, 256, (40, 59, 4), np.uint8)


def sampled(pixels, xs, ys, order, fill=0):
    """SciPy's samples, with the fill where the nearest pixel is outside."""
    height, width, _ = pixels.shape
    planes = [
        ndimage.map_coordinates(plane, [ys, xs], float, order, "nearest")
        for plane in pixels.transpose(2, 0, 1)
    ]
    inside = (xs >= -0.5) & (xs < width - 0.5) & (ys >= -0.5) & (ys < height - 0.5)
    return np.where(inside[..., None], np.dstack(planes), fill)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize(("interpolation", "order"), [("nearest", 0), ("linear", 1)])
@pytest.mark.parametrize("size", [(40, 59), (1, 9), (9, 1), (2, 2)])
def test_warp_affine_is_scipys_up_to_the_edges(size, interpolation, order, channels):
    pixels = NOISE[: size[0], : size[1], :channels]
    a, b, c, d, e, f = matrix = 0.8313, 0.2171, 1.3071, -0.1237, 0.7129, -0.2313
    v, u = np.mgrid[-22:23, -30:30]
    xs, ys = a * u + b * v + c + size[1] // 2, d * u + e * v + f + size[0] // 2
    fill = (10, 20, 30, 40)[:channels]
    warp = image.WarpAffine(matrix, size=(45, 60), interpolation=interpolation, fill=fill)
    assert_within(warp(pixels, layout="HWC"), sampled(pixels, xs, ys, order, fill), 0.51)


def test_a_positive_offset_moves_the_picture_left():
    moved = image.WarpAffine(Entry("matrix"))(NOISE, matrix=np.array([[1, 0, 5], [0, 1, 0]]))
    assert_within(moved, np.pad(NOISE[:, 5:], ((0, 0), (0, 5), (0, 0))), 0)


def test_positions_far_outside_give_the_fill():
    for interpolation in ("nearest", "linear"):
        warp = image.WarpAffine((1e300, 1e308, 1e18, -1e30, 0, 3e9), interpolation=interpolation, fill=7)
        assert (warp(NOISE[..., :3]) == 7).all()


@pytest.mark.parametrize("angle", [13, -70, 200.5])
def test_rotate_is_opencvs_and_pillows(angle):
    pixels = picture(40, 59)
    found = image.Rotate(angle)(pixels)
    inside = ndimage.binary_erosion(image.Rotate(angle)(np.ones((40, 59), np.uint8)), iterations=2)
    by_opencv = cv2.warpAffine(pixels, cv2.getRotationMatrix2D((29, 19.5), angle, 1), (59, 40))
    assert_within(found[inside], by_opencv[inside])
    assert_within(
        found[inside], np.asarray(Image.fromarray(pixels).rotate(angle, Image.Resampling.BILINEAR))[inside]
    )


@pytest.mark.parametrize("interpolation", ["nearest", "linear"])
@pytest.mark.parametrize("turns", [-1, 0, 1, 2, 3, 5])
def test_quarter_turns_are_exact(turns, interpolation):
    expected = np.rot90(NOISE[..., :3], turns)
    rotate = image.Rotate(90 * turns, size=expected.shape[:2], interpolation=interpolation)
    assert_within(rotate(NOISE[..., :3]), expected, 0)


def test_fish_eye():
    pixels = NOISE[..., :3]
    expected = np.zeros_like(pixels)
    for y, x in np.ndindex(40, 59):
        z = complex(2 * x / 59 - 1, 2 * y / 40 - 1)
        if abs(z) <= 1:
            radius, angle = (abs(z) + 1 - np.sqrt(1 - abs(z) ** 2)) / 2, np.angle(z)
            expected[y, x] = pixels[
                int((1 + radius * np.sin(angle)) * 20 + 1e-9), int((1 + radius * np.cos(angle)) * 29.5)
            ]
    assert_within(image.FishEye()(pixels), expected, 0)


@pytest.mark.parametrize(("strength", "zoom"), [(0.05, 1), (3, 1.3), (200, 40)])
def test_lens_correction(strength, zoom):
    pixels = NOISE[..., :3]
    v, u = np.mgrid[-20:20, -29:30]
    rho = np.maximum(strength * np.hypot(u, v) / np.hypot(59, 40), 1e-12)
    gain = zoom * np.arctan(rho) / rho
    found = image.LensCorrection(strength, zoom)(pixels)
    assert_within(found, sampled(pixels, 29 + gain * u, 20 + gain * v, 1), 0.52)
    assert_within(found[20, 29], pixels[20, 29], 0)
