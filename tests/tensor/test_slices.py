import numpy as np
import pytest

from tests.operators.case import sample_of
from tests.operators.dali import dali
from tests.operators.shared import run
from tfdata import tensor
from tfdata.core import TFDataError
from tfdata.operators import Entry, Uniform

BLOCK = np.arange(1, 1 + 4 * 5 * 3, dtype=np.int32).reshape(4, 5, 3)
VOLUME = np.arange(5 * 6 * 7 * 3, dtype=np.float32).reshape(5, 6, 7, 3)


@pytest.mark.parametrize("policy", ["pad", "trim_to_shape"])
def test_policies_are_dalis(policy):
    options = {"axes": (0, 1), "out_of_bounds_policy": policy, "fill_values": [7, 8, 9]}
    expected = dali(lambda fn, x: fn.slice(x, start=(-1, 3), shape=(3, 4), **options), BLOCK, "HWC")
    found = tensor.Slice((-1, 3), (3, 4), policy=policy, fill=(7, 8, 9))(BLOCK)
    np.testing.assert_array_equal(found, expected, strict=True)


def test_any_window_is_a_slice_of_the_padded_array():
    generator, padded = np.random.default_rng(0), np.pad(BLOCK, 20, constant_values=-1)
    for _ in range(300):
        anchor, shape = generator.integers(-3, 6, 3), generator.integers(0, 5, 3)
        expected = padded[tuple(slice(20 + a, 20 + a + n) for a, n in zip(anchor, shape))]
        np.testing.assert_array_equal(tensor.Slice(anchor, shape, policy="pad", fill=-1)(BLOCK), expected)
        trimmed = tensor.Slice(anchor, shape, policy="trim_to_shape")(BLOCK)
        np.testing.assert_array_equal(trimmed.ravel(), expected[expected > 0])
        if (anchor >= 0).all() and (anchor + shape <= BLOCK.shape).all():
            np.testing.assert_array_equal(tensor.Slice(anchor, shape)(BLOCK), expected)
        else:
            with pytest.raises(TFDataError, match="leaves the array"):
                tensor.Slice(anchor, shape)(BLOCK)


@pytest.mark.parametrize(
    ("operator", "index"),
    [
        (tensor.Slice(1), np.s_[1:]),
        (tensor.Slice(shape=2, axes=-1), np.s_[..., :2]),
        (tensor.Slice((1, 2), (None, 2), "WH"), np.s_[2:4, 1:]),
        (tensor.Slice(shape=(2, 3), anchor_fraction=(1, 0.5)), np.s_[2:, 1:4]),
        (tensor.Slice(Entry("corner"), (Entry("length"), 1)), np.s_[1:3, 4:]),
    ],
    ids=str,
)
def test_ways_to_give_a_window(operator, index):
    np.testing.assert_array_equal(operator(BLOCK, layout="HWC", corner=[1, 4], length=2), BLOCK[index])


def test_a_random_window_reaches_both_ends():
    found = tensor.Slice(shape=7, anchor_fraction=Uniform(0, 1))(np.tile(np.arange(10), (99, 1)), layout="NT")
    assert set(found[:, 0]) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("operator", "ragged_axis"),
    [
        (tensor.Slice(0, 9, policy="pad"), None),
        (tensor.Slice(0, 9, policy="trim_to_shape"), 0),
        (tensor.Slice(0, Entry("length")), 0),
        (tensor.Slice(0, 1, axes=1), 0),
    ],
)
def test_an_axis_stays_ragged_unless_its_length_is_now_fixed(operator, ragged_axis):
    sample = sample_of({"image": BLOCK, "length": 2}, ragged_axis=0, sample_rate=8000)
    info = run([operator], sample).info_of("image")
    assert (info.ragged_axis, info.sample_rate) == (ragged_axis, 8000)


@pytest.mark.parametrize(
    ("operator", "cause"),
    [
        (tensor.Slice(0, 9, policy="pad", fill=0.5), "int32 cannot hold"),
        (tensor.Slice(0, 9, policy="pad", fill=(1, 2)), "fill has 2 values"),
        (tensor.Slice(0, Entry("huge"), policy="pad"), "over the limit"),
        (tensor.Slice(0, Entry("negative")), r"'negative'.*at least 0"),
        (tensor.Slice(Entry("pair"), 1), "do not both fit"),
        (tensor.Slice((0, 0, 0, 0)), r"shape \(4, 5, 3\)"),
    ],
)
def test_a_window_that_cannot_be_made_says_why(operator, cause):
    with pytest.raises(TFDataError, match=cause):
        operator(BLOCK, huge=10**12, negative=-1, pair=[0, 0])


def test_a_region_of_a_volume_in_either_format_and_layout():
    expected = VOLUME[3:5, 2:5, 1:5]
    for operator in (tensor.SliceVoxel((1, 2, 3, 4, 3, 2)), tensor.SliceVoxel((1, 2, 3, 4, 4, 4), "ltfrbb")):
        np.testing.assert_array_equal(operator(VOLUME), expected)
        np.testing.assert_array_equal(operator(VOLUME[..., 0]), expected[..., 0])
        batch = np.moveaxis(np.stack([VOLUME, VOLUME]), -1, 1)
        np.testing.assert_array_equal(operator(batch)[1], np.moveaxis(expected, -1, 0))


def test_a_region_is_clipped_to_the_volume():
    found = tensor.SliceVoxel(Entry("roi"))(VOLUME, roi=[-2, 0, 4, 3, 99, 99])
    np.testing.assert_array_equal(found, VOLUME[4:, :, :1])
    with pytest.raises(TFDataError, match="misses the volume"):
        tensor.SliceVoxel((7, 0, 0, 1, 1, 1))(VOLUME)


@pytest.mark.parametrize(("flag", "axis"), [("horizontal", 2), ("vertical", 1), ("depth", 0)])
def test_each_flag_flips_its_axis(flag, axis):
    np.testing.assert_array_equal(tensor.FlipVoxel(**{flag: 1})(VOLUME), np.flip(VOLUME, axis))
    found = tensor.FlipVoxel(**{flag: 1}, roi=(1, 2, 3, 4, 3, 2))(np.moveaxis(VOLUME, -1, 0))
    np.testing.assert_array_equal(np.moveaxis(found, 0, -1), np.flip(VOLUME[3:5, 2:5, 1:5], axis))


def test_a_volume_is_cropped_to_its_region_also_when_it_is_not_flipped():
    found = tensor.FlipVoxel(1, roi=(1, 2, 3, 4, 3, 2), p=0)(VOLUME)
    np.testing.assert_array_equal(found, VOLUME[3:5, 2:5, 1:5])


def test_a_volume_whose_channels_cannot_be_told_must_declare_them():
    volume = np.zeros((8, 8, 8, 8))
    with pytest.raises(TFDataError, match="declare its layout"):
        tensor.FlipVoxel()(volume)
    assert tensor.SliceVoxel((0, 0, 0, 1, 2, 3))(volume, layout="CDHW").shape == (8, 3, 2, 1)


def test_a_flip_with_only_p_is_refused():
    with pytest.raises(TFDataError, match=r"horizontal=0\.5"):
        tensor.FlipVoxel(p=0.5)
