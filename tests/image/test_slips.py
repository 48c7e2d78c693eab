"""Calls that users of other libraries write, which must not quietly mean something else."""

import numpy as np
import pytest

from tfdata import TFDataError, UsageError, image
from tfdata.operators import Entry
from tfdata.transform import SampleTransformer

PIXELS = np.arange(36, dtype=np.uint8).reshape(3, 4, 3)
PNG = image.Encode("png")(PIXELS)


@pytest.mark.parametrize("first", [(), (image.Decode(),)])
def test_a_second_decoder_does_not_replace_the_first_image(first):
    with pytest.raises(UsageError, match="out='depth'"):
        list(SampleTransformer([{"image": PNG, "depth": PNG}], *first, image.Decode(key="depth")))


def test_a_flip_with_only_p_is_refused():
    with pytest.raises(UsageError, match=r"horizontal=0\.5"):
        image.Flip(p=0.5)


def test_a_second_length_is_not_taken_for_the_fill():
    with pytest.raises(TypeError):
        image.CenterCrop(224, 224)


def test_imagenet_constants_meet_their_own_channels_in_bgr():
    normalize = image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD)
    (sample,) = SampleTransformer([{"image": PNG}], image.Decode("BGR"), normalize)
    np.testing.assert_allclose(sample["image"][..., ::-1], normalize(PIXELS), atol=1e-6)


@pytest.mark.parametrize("stops", [1, np.array(1), [1], [1, 2, 3]])
def test_an_entry_of_a_batch_has_a_value_for_each_item(stops):
    with pytest.raises(UsageError, match="each of the 2 items"):
        image.Exposure(Entry("stops"))(np.stack([PIXELS, PIXELS]), stops=stops)


def test_a_list_of_unlike_images_gets_an_error_of_ours():
    with pytest.raises(TFDataError, match="several shapes"):
        image.Resize(2)([PIXELS, PIXELS[1:]])
