import colorsys
import io

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.operators.case import DTYPES, as_dtype, levels, picture, sample_of
from tests.operators.dali import dali
from tests.operators.shared import run
from tfdata import image, tensor
from tfdata.core import TFDataError, UsageError
from tfdata.operators import Entry
from tfdata.transform import SampleTransformer

PIXELS = np.random.default_rng(0).integers(0, 256, (23, 71, 3), np.uint8)
PIXELS[0, :9] = [(r, g, b) for r in (0, 255) for g in (0, 255) for b in (0, 255)] + [(90, 90, 90)]
OTHER = PIXELS[::-1, ::-1].copy()
RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)

every_dtype = pytest.mark.parametrize("dtype", DTYPES)


def assert_levels(found, expected, within=0.5):
    """Half a level is what rounding alone explains. float16 is itself coarse, going in and coming out."""
    slack = 0.4 if found.dtype == np.float16 else 2e-3
    np.testing.assert_allclose(levels(found), np.clip(expected, 0, 255), rtol=0, atol=within + slack)


def twisted(pixels, degrees, factor):
    def twist(rgb):
        hue, saturation, value = colorsys.rgb_to_hsv(*rgb)
        return colorsys.hsv_to_rgb((hue + degrees / 360) % 1, min(saturation * factor, 1), value)

    return np.reshape([twist(rgb) for rgb in pixels.reshape(-1, 3).astype(float).tolist()], pixels.shape)


@every_dtype
@pytest.mark.parametrize(("alpha", "beta"), [(1.4, 12), (0.3, -20), (-1, 255)])
def test_brightness_is_opencvs_weighted_sum(dtype, alpha, beta):
    expected = cv2.addWeighted(PIXELS, alpha, PIXELS, 0, beta, dtype=cv2.CV_32F)
    assert_levels(image.Brightness(alpha, beta)(as_dtype(PIXELS, dtype)), expected)


def test_halves_round_to_even():
    assert image.Brightness(0.5)(RAMP).ravel()[:8].tolist() == [0, 0, 1, 2, 2, 2, 3, 4]


@pytest.mark.parametrize("center", [None, 70])
def test_contrast_is_dalis(center):
    expected = dali(lambda fn, x: fn.contrast(x, contrast=1.6, contrast_center=center), PIXELS, "HWC")
    for dtype in DTYPES:
        assert_levels(image.Contrast(1.6, center)(as_dtype(PIXELS, dtype)), expected, within=1)


@every_dtype
def test_exposure_counts_stops(dtype):
    assert_levels(image.Exposure(1)(as_dtype(RAMP, dtype)), RAMP * 2.0)
    assert_levels(image.Exposure(-2)(as_dtype(RAMP, dtype)), RAMP / 4)


@every_dtype
@pytest.mark.parametrize("gamma", [0.3, 2.2])
def test_gamma_is_opencvs_power(dtype, gamma):
    assert_levels(
        image.Gamma(gamma)(as_dtype(RAMP, dtype)), 255 * cv2.pow(RAMP / 255, gamma).reshape(RAMP.shape)
    )


def test_gamma_of_floats_is_continuous_and_takes_negatives_as_black():
    found = image.Gamma(0.5)(np.float32([[0.0001, 0.0004, -0.2, 1.5]]))
    np.testing.assert_allclose(found, [[0.01, 0.02, 0, 1]], rtol=1e-6)


@every_dtype
def test_color_temp_trades_blue_for_red(dtype):
    assert_levels(image.ColorTemp(40)(as_dtype(PIXELS, dtype)), cv2.add(PIXELS, (40, 0, -40, 0)), within=0)


@every_dtype
@pytest.mark.parametrize("degrees", [-359, -77.5, 0, 33.3, 359.99999, 720 + 200])
def test_hue_is_that_of_colorsys(dtype, degrees):
    assert_levels(image.Hue(degrees)(as_dtype(PIXELS, dtype)), twisted(PIXELS, degrees, 1))


def test_a_third_of_a_turn_makes_red_green():
    np.testing.assert_array_equal(image.Hue(120)(PIXELS), np.roll(PIXELS, 1, axis=2))


@pytest.mark.parametrize("factor", [0, 0.4, 1.7])
def test_saturation_is_that_of_opencvs_hsv(factor):
    hsv = cv2.cvtColor(as_dtype(PIXELS, "float32"), cv2.COLOR_RGB2HSV)
    hsv[..., 1] = np.minimum(hsv[..., 1] * factor, 1)
    assert_levels(image.Saturation(factor)(PIXELS), 255 * cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))


@every_dtype
def test_color_twist_does_not_round_between_its_parts(dtype):
    found = image.ColorTwist(alpha=1.3, beta=-9, hue=101.5, saturation=0.6)(as_dtype(PIXELS, dtype))
    assert_levels(found, 1.3 * twisted(PIXELS, 101.5, 0.6) - 9)


@every_dtype
def test_blend_is_opencvs_weighted_sum(dtype):
    found = image.Blend("second", 0.3)(as_dtype(PIXELS, dtype), second=as_dtype(OTHER, dtype))
    assert_levels(found, cv2.addWeighted(PIXELS, 0.3, OTHER, 0.7, 0, dtype=cv2.CV_32F))


@every_dtype
def test_phase_is_arctan2_for_every_pair_of_levels(dtype):
    first, second = np.mgrid[:256, :256].astype(np.uint8)
    found = image.Phase("second")(as_dtype(first, dtype), second=as_dtype(second, dtype))
    assert_levels(found, np.arctan2(first, second, dtype=float) * 510 / np.pi)


def test_the_second_image_may_have_another_layout():
    found = image.Blend("second", 0.3)(PIXELS, second=OTHER.transpose(2, 0, 1))
    np.testing.assert_array_equal(found, image.Blend("second", 0.3)(PIXELS, second=OTHER))


@pytest.mark.parametrize("second", [OTHER[1:], OTHER[..., :1], as_dtype(OTHER, "float32")])
def test_a_second_image_that_does_not_match_is_named(second):
    with pytest.raises(TFDataError, match="resize or convert") as caught:
        image.Blend("second")(PIXELS, second=second)
    assert caught.value.field == "second"


def test_blend_sees_what_earlier_operators_made_of_both_images():
    operators = [image.Flip(1, key="second"), image.Flip(vertical=1), image.Blend("second", 0.5)]
    found = run(operators, {"image": PIXELS, "second": OTHER})["image"]
    np.testing.assert_array_equal(found, PIXELS[::-1])


@pytest.mark.parametrize(
    "operator",
    [image.Brightness(alpha=1), image.Brightness(beta=0), image.ColorTwist(hue=0), image.ColorTwist(alpha=1)],
)
def test_an_omitted_parameter_is_neutral(operator):
    assert not operator.is_random
    np.testing.assert_array_equal(operator(PIXELS), PIXELS)


def test_with_no_parameters_the_usual_range_is_drawn_from():
    results = image.Brightness()(np.tile(np.uint8([0, 100]), (400, 1, 1)), layout="NHW").astype(int)
    betas, alphas = results[:, 0, 0], (results[:, 0, 1] - results[:, 0, 0]) / 100
    assert (betas.min(), betas.max()) == (0, 25)
    assert 0.09 <= alphas.min() < 0.15 and 1.9 < alphas.max() <= 1.96


def test_a_parameter_can_come_from_the_sample():
    found = image.Exposure(Entry("stops"))(np.full((2, 4, 4, 1), 40, np.uint8), stops=[1, -1])
    assert found[:, 0, 0, 0].tolist() == [80, 20]


@pytest.mark.parametrize("kind", [image.Hue, image.Saturation, image.ColorTwist, image.ColorTemp])
def test_colour_needs_three_channels(kind):
    with pytest.raises(TFDataError, match="expected 3 channels, found 1"):
        kind()(RAMP)


def test_a_normalised_image_is_refused_instead_of_clamped():
    normalize = image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD)
    with pytest.raises(UsageError, match="put Normalize after"):
        run([normalize, image.Brightness()], {"image": PIXELS})
    found = run([image.Convert("float32"), image.Brightness(0.5)], {"image": PIXELS})["image"]
    assert_levels(found, PIXELS / 2)


@pytest.mark.parametrize(
    "operator", [image.Hue(50), image.ColorTwist(), image.ColorTemp(30), image.Fog(), image.Rain()], ids=repr
)
def test_bgr_gets_the_same_colours_as_rgb(operator):
    file = io.BytesIO()
    Image.fromarray(picture()).save(file, "PNG")
    rgb, bgr = (run([image.Decode(mode), operator], {"image": file.getvalue()}) for mode in ("RGB", "BGR"))
    np.testing.assert_allclose(bgr["image"][..., ::-1], rgb["image"], atol=1)


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_a_fused_chain_equals_its_operators_one_by_one(layout):
    operators = [
        image.CropRoi((3, 2, 40, 30)),
        image.Resize(width=33, height=21),
        image.Brightness(1.2, 5),
        image.Flip(1),
        image.ColorTemp(20),
        image.Pixelate(),
        image.Gamma(1.5),
        image.Hue(30),
        image.Blur(3),
        image.Vignette(2),
        image.Normalize(100, 50),
    ]
    pixels = picture().transpose(2, 0, 1) if layout == "CHW" else picture()
    fused = run(operators, sample_of({"image": pixels}, layout=layout))["image"]
    for operator in operators:
        pixels = operator(pixels, layout=layout)
    np.testing.assert_array_equal(fused, pixels, strict=True)


@pytest.mark.parametrize(
    "operator", [image.Brightness(1.1), image.Snow(), image.Convert("uint8"), image.Encode()]
)
def test_floats_up_to_255_are_refused_instead_of_turning_white(operator):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3)).astype(np.float32)
    with pytest.raises(TFDataError, match="divide by 255"):
        operator(pixels)
    (sample,) = SampleTransformer([{"image": pixels}], tensor.TensorMulScalar(1 / 255), operator)
    result = image.Decode()(sample["image"]) if isinstance(sample["image"], bytes) else sample["image"]
    assert 120 < levels(result).mean() < 150
