"""An operator gives the same result, or the same refusal, before and after `batch`."""

import numpy as np
import pytest

from tests.image.files import encoded
from tests.operators.case import picture
from tfdata import Pipeline, Skip, TFDataError, audio, image, tensor
from tfdata.transform import Rename

PICTURES = [
    {"jpg": encoded(picture(24, 32, seed=n), "JPEG"), "boxes": [[2.0, 2, 20, 20]] * (1 + n % 3), "n": n}
    for n in range(7)
]
NORMALIZE = image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD)
DECODE = image.Decode(key="jpg")
BOXES = image.Boxes("boxes", "ltrb", normalized=False)


@pytest.fixture
def clips(testdata):
    paths = sorted(testdata.rglob("*.flac"))[:5]
    assert len(paths) > 2
    return [{"audio": path.read_bytes()} for path in paths]


def outcome(records, steps, cut, between=lambda batches: batches):
    plan = between(Pipeline.from_samples(records).transform(*steps[:cut]).batch(3))
    try:
        batches = list((plan.transform(*steps[cut:]) if steps[cut:] else plan).run(seed=5, epoch=1))
    except TFDataError as error:
        return type(error), error.reason, error.record, error.stage
    return [{name: np.asarray(value) for name, value in batch.items()} for batch in batches]


def assert_same(found, wanted, tolerance=0.0):
    assert isinstance(wanted, list) and isinstance(found, list), (found, wanted)
    for one, other in zip(found, wanted, strict=True):
        assert {k: (v.shape, v.dtype) for k, v in one.items()} == {
            k: (v.shape, v.dtype) for k, v in other.items()
        }
        for name in one:
            np.testing.assert_allclose(one[name], other[name], atol=tolerance, rtol=0)


IMAGE_CHAINS = {
    "the order of channels": [image.Decode(key="jpg", mode="BGR"), NORMALIZE],
    "a draw for each row": [DECODE, image.Brightness((0.5, 1.5)), image.Flip(0.5)],
    "boxes": [DECODE, BOXES, image.Flip(0.5), image.RandomResizedCrop(12)],
    "planar": [DECODE, image.Convert(layout="CHW"), image.Flip(1), image.CenterCrop(8)],
    "a fill of a normalised image": [DECODE, NORMALIZE, image.Rotate(30, interpolation="nearest")],
    "named axes": [DECODE, tensor.Normalize(axes="HW")],
}


@pytest.mark.parametrize("name", IMAGE_CHAINS)
def test_batch_may_stand_anywhere_among_image_operators(name):
    steps = IMAGE_CHAINS[name]
    for cut in range(len(steps)):
        for between in (lambda batches: batches), (lambda batches: batches.map(dict)):
            assert_same(outcome(PICTURES, steps, cut, between), outcome(PICTURES, steps, len(steps)), 1e-5)


def test_the_constants_of_a_bgr_batch_are_those_of_its_channels():
    steps = IMAGE_CHAINS["the order of channels"]
    rgb = outcome(PICTURES, [DECODE], 1)[0]["image"].astype("f8")
    wanted = ((rgb - image.IMAGENET_MEAN) / image.IMAGENET_STD)[..., ::-1]
    np.testing.assert_allclose(outcome(PICTURES, steps, 1)[0]["image"], wanted, atol=1e-5)


@pytest.mark.parametrize("last", [image.Brightness(1.2), image.Flip(key="absent"), image.Gamma(2)])
def test_what_is_refused_before_batch_is_refused_after_it(last):
    steps = [DECODE, NORMALIZE, last]
    refusal = outcome(PICTURES, steps, 3)
    assert isinstance(refusal, tuple) and outcome(PICTURES, steps, 2) == refusal


def test_what_is_known_follows_a_rename_of_the_batch():
    steps = [image.Decode(key="jpg", mode="BGR"), Rename("x", "image"), image.Hue(40, key="x")]
    assert_same(outcome(PICTURES, steps, 1), outcome(PICTURES, steps, 3))


def test_audio_operators_never_see_the_padding(clips):
    steps = [audio.Decode(), audio.Spectrogram(), audio.MelFilterBank(20), audio.ToDecibels()]
    wanted = outcome(clips, steps, len(steps))
    assert len(set(wanted[0]["audio__length"])) > 1
    for cut in range(len(steps)):
        assert_same(outcome(clips, steps, cut), wanted, 1e-2)


def test_a_tensor_operator_that_fits_no_row_gets_the_whole_batch():
    rows = np.arange(18, dtype="f4").reshape(3, 2, 3)
    [batch] = outcome([{"x": row} for row in rows], [tensor.Transpose((2, 0, 1), key="x")], 0)
    assert np.array_equal(batch["x"], rows.transpose(2, 0, 1))


def test_a_bad_row_of_a_batch_is_named_and_cannot_be_skipped():
    plan = Pipeline.from_samples([*PICTURES[:4], {**PICTURES[4], "jpg": b"no"}]).batch(3).transform(DECODE)
    with pytest.raises(TFDataError, match=r"record 4, field 'jpg', in Decode"):
        list(plan.run(on_error=Skip()))


def test_a_batch_of_planes_is_not_taken_for_a_volume():
    planes = Pipeline.from_samples([{"x": np.full((2, 3), n, np.float32)} for n in range(2)])
    for plan in planes, planes.batch(2):
        with pytest.raises(TFDataError, match="not that of a volume"):
            list(plan.transform(tensor.FlipVoxel(depth=1, key="x")))
