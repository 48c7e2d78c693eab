import numpy as np
import pytest

from tests.image.files import encoded
from tests.operators.case import picture, sample_of
from tests.operators.shared import run
from tfdata import image, tensor
from tfdata.core import TFDataError, UsageError
from tfdata.transform import SampleTransformer

BLOCK = np.arange(4 * 5 * 6).reshape(4, 5, 6)


def test_a_copy_shares_nothing():
    found = tensor.Copy()(BLOCK)
    np.testing.assert_array_equal(found, BLOCK, strict=True)
    assert not np.shares_memory(found, BLOCK)


@pytest.mark.parametrize("value", [b"encoded", "text", 7, [[1], [2]], np.array(["a", "b"])])
def test_anything_can_be_copied(value):
    found = run([tensor.Copy(key="a", out="b")], {"a": value})
    np.testing.assert_equal(found["b"], value)
    assert isinstance(value, bytes | str | int) or found["b"] is not value


@pytest.mark.parametrize("kind", [tensor.Copy, tensor.Nop])
def test_a_second_name_keeps_the_value_from_its_place_in_the_chain(kind):
    operators = [image.Flip(1), kind(out="before"), image.Flip(vertical=1)]
    (plain,) = SampleTransformer([{"image": picture()}], *operators)
    for found in (plain, run(operators, {"image": picture()})):
        np.testing.assert_array_equal(found["before"], picture()[:, ::-1])
        np.testing.assert_array_equal(found["image"], picture()[::-1, ::-1])


def test_a_copy_of_boxes_stays_behind():
    operators = [image.Boxes(), tensor.Copy(key="boxes", out="original"), image.Flip(1)]
    found = run(operators, {"image": picture(), "boxes": [1, 2, 10, 20]})
    assert (found["original"].tolist(), found["boxes"].tolist()) == ([[1, 2, 10, 20]], [[43, 2, 52, 20]])


def test_nop_gives_the_very_same_array():
    assert tensor.Nop()(BLOCK) is BLOCK


@pytest.mark.parametrize("axes", [None, (1, 0, 2), (-1, 0, 1)])
def test_transpose_is_numpys(axes):
    np.testing.assert_array_equal(tensor.Transpose(axes)(BLOCK), np.transpose(BLOCK, axes), strict=True)


def test_transpose_carries_the_layout_and_the_ragged_axis():
    sample = sample_of({"audio": BLOCK[0]}, layout="FT", ragged_axis=1, sample_rate=8000)
    info = run([tensor.Transpose("TF", key="audio")], sample).info_of("audio")
    assert (info.layout, info.ragged_axis, info.sample_rate) == ("TF", 0, 8000)


@pytest.mark.parametrize(
    ("axes", "cause"), [((0, 1), "every axis"), ((0, 1, 3), "distinct"), ("CHW", "no layout")]
)
def test_transpose_says_why_axes_do_not_fit(axes, cause):
    with pytest.raises(TFDataError, match=cause):
        tensor.Transpose(axes)(BLOCK)


@pytest.mark.parametrize("shape", [-1, (6, -1), (2, 2, 30)])
def test_reshape_is_numpys_after_a_transpose(shape):
    found = run([tensor.Transpose(), tensor.Reshape(shape)], {"image": BLOCK})["image"]
    np.testing.assert_array_equal(found, BLOCK.T.reshape(shape), strict=True)


def test_reshape_sees_an_image_in_its_layout():
    found = run([image.Convert(layout="CHW"), image.Flip(1), tensor.Reshape((3, -1))], {"image": picture()})
    np.testing.assert_array_equal(found["image"], picture()[:, ::-1].transpose(2, 0, 1).reshape(3, -1))


@pytest.mark.parametrize("shape", [(7, -1), (4, 5), ()])
def test_reshape_refuses_another_size(shape):
    with pytest.raises(TFDataError, match="120 elements"):
        tensor.Reshape(shape)(BLOCK)


def test_frames_are_rearranged_as_numpy_takes_them():
    rearrange = tensor.SequenceRearrange([3, 3, 0])
    np.testing.assert_array_equal(rearrange(BLOCK), np.take(BLOCK, [3, 3, 0], axis=0))
    np.testing.assert_array_equal(rearrange(BLOCK, layout="NFW"), np.take(BLOCK, [3, 3, 0], axis=1))
    with pytest.raises(TFDataError, match="frame 3, but there are 3"):
        rearrange(BLOCK[:3])
    with pytest.raises(TFDataError, match="expected a sequence of frames, found HWC"):
        rearrange(BLOCK, layout="HWC")


@pytest.mark.parametrize(
    "operator",
    [tensor.Transpose("WHC"), tensor.Reshape(-1), tensor.Slice(1, 2), tensor.SliceVoxel((0, 0, 0, 1, 1, 1))],
    ids=repr,
)
def test_boxes_that_cannot_follow_are_refused_by_name(operator):
    sample = sample_of({"image": picture(), "faces": [1, 2, 10, 20]}, layout="HWC")
    with pytest.raises(UsageError, match="the boxes 'faces' cannot follow"):
        run([image.Boxes(key="faces"), operator], sample)


def test_moving_only_the_channels_leaves_boxes_valid():
    sample = sample_of({"image": picture(), "boxes": [1, 2, 10, 20]}, layout="HWC")
    found = run([image.Boxes(), tensor.Transpose("CHW"), image.Flip(1)], sample)
    assert (found["image"].shape, found["boxes"].tolist()) == ((3, 37, 53), [[43, 2, 52, 20]])


@pytest.mark.parametrize(
    ("operator", "is_kept"),
    [
        (tensor.Slice(1, 9), True),
        (tensor.Reshape((1, 37, 53, 3), "FHWC"), True),
        (tensor.Slice(1, 1, "C"), False),
        (tensor.Reshape((37, -1, 1), "HWC"), False),
    ],
    ids=str,
)
def test_a_normalisation_by_channel_is_remembered_only_while_the_channels_stay(operator, is_kept):
    after = run([image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD), operator], {"image": picture()})
    assert (after.info_of("image").normalization is not None) == is_kept


def test_random_chains_after_a_decoder_are_the_same_fused_or_not():
    operators = [
        image.Resize((19, 24)),
        image.Flip(1, 1),
        image.Brightness(1.1),
        image.Pixelate(30),
        image.Fog(0.2),
        image.Convert(layout="CHW"),
        tensor.Copy(),
        tensor.Transpose("HWC"),
        tensor.Slice((1, 2), axes="HW"),
        tensor.Slice(-2, 12, "W", "pad", 5),
        tensor.Slice(0, 1, "C"),
    ]
    endings = [tensor.Slice(99, 1, policy="trim_to_shape"), tensor.TensorMulScalar(2), tensor.Normalize("HW")]
    generator, data = np.random.default_rng(0), encoded(picture())
    for _ in range(150):
        decode = image.Decode(generator.choice(["RGB", "BGR"]).item())
        chain = [decode, *generator.choice(operators, 4), generator.choice(endings)]
        (plain,) = SampleTransformer([{"image": data}], *chain)
        np.testing.assert_allclose(
            run(chain, {"image": data})["image"], plain["image"], atol=1e-5, err_msg=str(chain)
        )
