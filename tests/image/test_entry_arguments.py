"""A mean, a std or a size that each sample brings with it."""

import numpy as np
import pytest

from tests.image.files import assert_within, encoded
from tests.operators.case import picture
from tests.operators.shared import run
from tfdata import Pipeline, TFDataError, UsageError, image
from tfdata.operators import Entry

MEAN, STD = Entry("mean"), Entry("std")
PICTURES = np.stack([picture(seed=0), picture(seed=1) // 3, picture(seed=2) // 128])
SAMPLES = [{"image": each, "mean": each.mean((0, 1)), "std": each.std((0, 1))} for each in PICTURES]


@pytest.mark.parametrize(
    "operator",
    [
        image.Normalize(MEAN, STD),
        image.CropMirrorNormalize(None, MEAN, STD, mirror=1),
        image.ResizeMirrorNormalize((74, 53), MEAN, STD, interpolation="nearest"),
    ],
    ids=repr,
)
def test_each_image_is_standardised_by_its_own_moments(operator):
    plan = Pipeline.from_samples(SAMPLES)
    for (batch,) in plan.transform(operator).batch(3), plan.batch(3).transform(operator):
        assert_within(batch["image"].mean((1, 2), float), np.zeros((3, 3)), 1e-5)
        assert_within(batch["image"].std((1, 2), float), np.ones((3, 3)), 1e-5)


def test_each_row_of_a_batch_remembers_how_to_undo_its_own():
    plan = Pipeline.from_samples(SAMPLES).transform(image.Normalize(MEAN, STD)).batch(3)
    (batch,) = plan.transform(image.Convert("uint8"))
    assert_within(batch["image"], PICTURES, 0)


def test_an_entry_goes_with_constants():
    found = image.Normalize(MEAN, (2, 4, 8))(PICTURES, mean=[1, 2, 3])
    assert_within(found, (PICTURES - np.array([1.0, 2, 3]).reshape(3, 1, 1, 1)) / (2, 4, 8), 1e-5)
    chain = [image.Decode("BGR"), image.Normalize(MEAN, image.IMAGENET_STD)]
    after = run(chain, {"image": encoded(PICTURES[0], "PNG"), "mean": 5})
    assert_within(after["image"][..., ::-1], (PICTURES[0] - 5.0) / image.IMAGENET_STD, 1e-5)


@pytest.mark.parametrize(
    ("size", "entries"),
    [
        (Entry("size"), {"size": [(20, 30), (9, 9)]}),
        (Entry("size"), {"size": [np.array([20.0, 30.0]), 9]}),
        ((Entry("height"), Entry("width")), {"height": [20, 9], "width": [30, 9]}),
    ],
)
def test_each_image_is_resized_to_its_own_size(size, entries):
    found = image.ResizeCropMirror(size, roi=(2, 3, 40, 30), mirror=1)(PICTURES[:2], **entries)
    for result, pixels, own in zip(found, PICTURES, [(20, 30), 9]):
        assert_within(result, image.Resize(own)(pixels[3:33, 2:42])[:, ::-1], 1)


@pytest.mark.parametrize(
    ("operator", "value", "message"),
    [
        (image.Normalize(Entry("it")), [1, 2], "one for each of 3 channels, not 2"),
        (image.Normalize(Entry("it")), np.nan, "finite"),
        (image.Normalize(0, Entry("it")), [1, 0, 1], "above 0, not 0"),
        *((image.ResizeCropMirror(Entry("it")), each, "as a size") for each in (0, 2.5, [], [4, 4, 3])),
        (image.ResizeCropMirror((8, Entry("it"))), [4, 4], "one whole number above 0"),
    ],
)
def test_a_bad_value_is_an_error_of_its_record(operator, value, message):
    with pytest.raises(TFDataError, match=message) as caught:
        run([operator], {"image": PICTURES[0], "it": value})
    assert caught.value.field == "it" and not isinstance(caught.value, UsageError)
