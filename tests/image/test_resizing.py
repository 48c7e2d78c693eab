import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.image.files import assert_within
from tests.operators.case import picture
from tfdata import TFDataError, image

NOISE = np.random.default_rng(0).integers(0, 256, (41, 59, 3), np.uint8)
SIZES = [(17, 23), (90, 131), (13, 100), (41, 30)]


def onnx_resize(pixels, sizes=None, scales=None, **attributes):
    """ONNX's own reference, on every axis of `pixels`."""
    helper = pytest.importorskip("onnx.helper")
    from onnx.reference import ReferenceEvaluator

    name, given = ("scales", np.float32(scales)) if sizes is None else ("sizes", np.int64(sizes))
    inputs = ["x", "", "scales"] if sizes is None else ["x", "", "", "sizes"]
    node = helper.make_node("Resize", inputs, ["y"], **attributes)
    return ReferenceEvaluator(node).run(None, {"x": pixels.astype(np.float64), name: given, "": None})[0]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"size": 100}, (100, 100)),
        ({"size": (50, 70)}, (50, 70)),
        ({"width": 70, "height": 50}, (50, 70)),
        ({"width": 100}, (75, 100)),
        ({"height": 100}, (100, 133)),
        ({"width": 100, "scaling_mode": "stretch"}, (480, 100)),
        ({"width": 100, "scaling_mode": "stretch", "max_size": 300}, (300, 100)),
        ({"size": 100, "scaling_mode": "not_smaller"}, (100, 133)),
        ({"size": 100, "scaling_mode": "not_larger"}, (75, 100)),
        ({"height": 60, "scaling_mode": "not_larger"}, (60, 80)),
        ({"shorter": 256}, (256, 341)),
        ({"longer": 256}, (192, 256)),
        ({"longer": 256, "scaling_mode": "not_smaller"}, (192, 256)),
        ({"shorter": 256, "scaling_mode": "stretch"}, (256, 341)),
        ({"shorter": 256, "max_size": 300}, (225, 300)),
        ({"shorter": 256, "max_size": (120, None)}, (120, 160)),
        ({"height": 300, "max_size": 200}, (150, 200)),
        ({"size": (100, 300), "max_size": 200}, (100, 200)),
        ({"shorter": 200, "longer": 400, "scaling_mode": "min_max"}, (200, 266)),
        ({"shorter": 200, "longer": 240, "scaling_mode": "min_max"}, (180, 240)),
        ({"shorter": 200}, (200, 267)),
        ({"shorter": 200, "rounding": "floor"}, (200, 266)),
        ({"width": 101, "rounding": "floor"}, (75, 101)),
        ({"shorter": 200, "max_size": 201, "rounding": "floor"}, (151, 201)),
        ({"shorter": 200, "longer": 201, "scaling_mode": "min_max", "rounding": "floor"}, (150, 200)),
    ],
)
def test_the_size_from_480_by_640(options, expected):
    assert image.Resize(**options, interpolation="nearest")(np.zeros((480, 640), np.uint8)).shape == expected


def test_a_derived_side_has_no_hidden_cap_and_is_at_least_one():
    assert image.Resize(height=4)(np.zeros((2, 100), np.uint8)).shape == (4, 200)
    assert image.Resize(longer=10)(np.zeros((1, 5000), np.uint8)).shape == (1, 10)
    with pytest.raises(TFDataError, match="over the limit"):
        image.Resize(shorter=256)(np.zeros((1, 5000), np.uint8))


@pytest.mark.parametrize("size", SIZES)
def test_nearest_is_pillows(size):
    expected = np.asarray(Image.fromarray(NOISE).resize(size[::-1], Image.Resampling.NEAREST))
    found = image.Resize(size, interpolation="nearest")(NOISE)
    # Where a position lies exactly between two pixels, Pillow's running sum falls to either side.
    rows, columns = ((2 * np.arange(new) + 1) * old % (2 * new) != 0 for new, old in zip(size, NOISE.shape))
    assert_within(found[rows][:, columns], expected[rows][:, columns], 0)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 90), min_size=4, max_size=4), st.integers(1, 4))
def test_linear_is_opencvs_at_any_size(lengths, channels):
    pixels = np.random.default_rng(lengths).integers(0, 256, (*lengths[:2], channels), np.uint8)
    resize = image.Resize(lengths[2:], interpolation="linear")
    expected = np.atleast_3d(cv2.resize(pixels.astype(np.float32), lengths[:1:-1]))
    assert_within(resize(pixels, layout="HWC"), expected, 0.51)
    assert_within(resize(pixels.astype(np.float32), layout="HWC"), expected, 0.01)


@pytest.mark.parametrize("size", [(5, 7), (20, 31), (3, 40), (1, 1)])
@pytest.mark.parametrize(
    ("interpolation", "attributes"),
    [("cubic", {"mode": "cubic", "cubic_coeff_a": -0.5}), ("triangular", {"mode": "linear", "antialias": 1})],
)
def test_cubic_and_triangular_are_onnxs(interpolation, attributes, size):
    pixels = NOISE[:13, :17]
    expected = onnx_resize(pixels, (*size, 3), **attributes)
    assert_within(image.Resize(size, interpolation=interpolation)(pixels), expected.clip(0, 255), 0.51)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("interpolation", "pillows"), [("triangular", "BILINEAR"), ("lanczos", "LANCZOS")])
def test_antialiasing_is_pillows_in_the_interior(interpolation, pillows, size):
    pixels = NOISE[..., 0].astype(np.float32)
    expected = np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling[pillows]))
    found = image.Resize(size, interpolation=interpolation)(pixels)
    inside = tuple(
        slice(margin := 3 * max(1, -(-new // old)), -margin) for new, old in zip(size, pixels.shape)
    )
    assert_within(found[inside], expected[inside], 0.01)


def test_gaussian_weights():
    impulse = np.zeros((1, 12), np.float32)
    impulse[0, 5] = 1
    # Halving, the taps lie 0.5 and 1.5 pixels from each position, and the filter is twice as wide.
    near, far = np.exp(-4 * (np.array([0.5, 1.5]) / 2) ** 2)
    expected = np.array([[0, 0, near, far, 0, 0]]) / (2 * near + 2 * far)
    assert_within(image.Resize((1, 6), interpolation="gaussian")(impulse), expected, 1e-6)


def test_a_label_map_takes_only_nearest():
    labels = NOISE[..., 0].astype(np.int64) << 40
    assert_within(
        image.Resize((82, 118), interpolation="nearest")(labels), labels.repeat(2, 0).repeat(2, 1), 0
    )
    with pytest.raises(TFDataError, match="int64; cast it first"):
        image.Resize(9)(labels)


_MODES = [
    {"mode": "nearest", "nearest_mode": each}
    for each in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
]
_MODES += [{"mode": "linear", "exclude_outside": exclude} for exclude in (0, 1)]
_MODES += [
    {"mode": "cubic", "cubic_coeff_a": a, "exclude_outside": e}
    for a, e in itertools.product((-0.75, -0.5), (0, 1))
]
_PLANE = np.random.default_rng(1).integers(0, 65536, (8, 4), np.uint16)


def assert_onnx_agrees(operator, expected_of):
    for pixels in (_PLANE, (_PLANE >> 8).astype(np.uint8), (_PLANE >> 8).astype(np.int8)):
        limits = np.iinfo(pixels.dtype)
        found = operator(pixels)
        assert found.dtype == pixels.dtype
        assert_within(found, expected_of(pixels).clip(limits.min, limits.max), 0.55)


@pytest.mark.parametrize("options", _MODES, ids=str)
@pytest.mark.parametrize("transform", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_resize_onnx_over_the_option_grid(transform, options):
    options = options | {"coordinate_transformation_mode": transform}
    # Each scale is exact in binary: at a tie between two pixels, the reference's rounding errors decide.
    for size in [(4, 8), (3, 7), (13, 2)] + [(1, 1)] * (transform != "pytorch_half_pixel"):
        assert_onnx_agrees(
            image.ResizeOnnx(size, **options), lambda x, size=size: onnx_resize(x, size, **options)
        )
    # With align_corners the reference uses the unrounded length, so it is an oracle only for whole ones.
    for scale in [(0.5, 2.0), (1.25, 0.75)] + [(0.6875, 1.625)] * (transform != "align_corners"):
        operator = image.ResizeOnnx(scale=scale, **options)
        assert_onnx_agrees(operator, lambda x, scale=scale: onnx_resize(x, None, scale, **options))


@pytest.mark.parametrize("options", _MODES, ids=str)
def test_resize_onnx_where_the_reference_needs_help(options):
    one = image.ResizeOnnx(1, coordinate_transformation_mode="pytorch_half_pixel", **options)
    assert_onnx_agrees(one, lambda x: x[:1, :1])
    # (i + 0.5) / s is where every second pixel of an asymmetric resize to twice the size lies.
    tf = image.ResizeOnnx((13, 3), coordinate_transformation_mode="tf_half_pixel_for_nn", **options)
    doubled = options | {"coordinate_transformation_mode": "asymmetric"}
    assert_onnx_agrees(tf, lambda x: onnx_resize(x, (26, 6), **doubled)[1::2, 1::2])


def test_resize_onnx_on_a_third_axis():
    volume = picture(8, 4, 4).transpose(2, 0, 1)
    expected = onnx_resize(volume, (7, 3, 6), mode="nearest")
    operator = image.ResizeOnnx((7, 3, 6), mode="nearest")
    assert_within(operator(volume, layout="FHW"), expected, 0)
    assert_within(operator(volume, layout="CHW"), expected, 0)
    by_scale = image.ResizeOnnx(scale=(0.5, 1, 2), mode="nearest")(volume[..., None], layout="FHWC")
    assert_within(by_scale[..., 0], onnx_resize(volume, None, (0.5, 1, 2), mode="nearest"), 0)
    with pytest.raises(TFDataError, match="no third axis"):
        operator(volume[0])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_onnx_takes_a_third_axis_that_stays_in_any_mode(mode):
    volume = picture(8, 4, 5).transpose(2, 0, 1)
    expected = onnx_resize(volume, (5, 4, 6), mode=mode).clip(0, 255)
    by_size, by_scale = (
        image.ResizeOnnx((5, 4, 6), mode=mode),
        image.ResizeOnnx(scale=(1, 0.5, 1.5), mode=mode),
    )
    for operator, layout in itertools.product((by_size, by_scale), ("CHW", "FHW")):
        assert_within(operator(volume, layout=layout), expected, 0.51)
    assert_within(image.ResizeOnnx((1, 4, 6), mode=mode)(volume[0]), expected[0], 0.51)
    with pytest.raises(TFDataError, match='only mode="nearest" can make 5 of the 3 channels'):
        by_size(volume[:3], layout="CHW")


@pytest.mark.parametrize("options", [each for each in _MODES if each["mode"] != "nearest"], ids=str)
@pytest.mark.parametrize("transform", ["half_pixel", "half_pixel_symmetric", "asymmetric"])
def test_resize_onnx_antialiases_and_keeps_the_aspect_ratio(transform, options):
    options = options | {"coordinate_transformation_mode": transform, "antialias": 1}
    scale = (0.3125, 1.625)
    assert_onnx_agrees(
        image.ResizeOnnx(scale=scale, **options), lambda x: onnx_resize(x, None, scale, **options)
    )
    for policy in ("stretch", "not_larger", "not_smaller"):
        kept = options | {"keep_aspect_ratio_policy": policy}
        assert_onnx_agrees(
            image.ResizeOnnx((3, 3), **kept), lambda x, kept=kept: onnx_resize(x, (3, 3), **kept)
        )


def test_resize_onnx_passes_onnxs_own_node_cases():
    helper = pytest.importorskip("onnx.helper")
    # Importing an operator's module makes its cases. `collect_testcases` would make those of all operators.
    from onnx.backend.test.case.node import _NodeTestCases, resize  # noqa: F401

    passed = 0
    for case in _NodeTestCases:
        node = case.model.graph.node[0]
        if node.op_type != "Resize" or "tf_crop_and_resize" in case.name:
            continue
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        options = {name: each.decode() if isinstance(each, bytes) else each for name, each in options.items()}
        (((pixels, given), (expected,)),) = case.data_sets
        by_axis = dict(zip(options.pop("axes", range(4)), given.tolist(), strict=True))
        assert by_axis.pop(0, 1) == 1
        options[node.input[-1].removesuffix("s")] = tuple(by_axis[axis] for axis in sorted(by_axis))
        found = image.ResizeOnnx(**options)(pixels, layout="NCHW")
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True, err_msg=case.name)
        passed += 1
    assert passed >= 35
