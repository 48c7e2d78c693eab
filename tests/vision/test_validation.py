"""A pipeline prepares images for a pretrained model just as torchvision and timm do."""

import numpy as np
import pytest
import timm
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image
from scipy import stats
from torchvision.transforms import v2

from tfdata import Pipeline, image
from tfdata.core.random import Random
from tfdata.image.windows import inception_window

MODEL = "resnet18.a1_in1k"


@pytest.fixture(scope="module")
def prepared(public_data):
    """The public photographs as one batch from tfdata, and as one from timm's transform."""
    config = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(MODEL).to_dict())
    transform = timm.data.create_transform(**config)
    paths = sorted((public_data / "coco" / "images").iterdir())
    validation = Pipeline.from_samples([{"image": path.read_bytes()} for path in paths]).transform(
        image.Decode(exif=False),
        image.Resize(shorter=235, interpolation="bicubic", rounding="floor"),
        image.CenterCrop(224),
        image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD, layout="CHW"),
    )
    (batch,) = validation.batch(len(paths))
    theirs = [transform(Image.open(path).convert("RGB")) for path in paths]
    return torch.from_numpy(batch["image"]), torch.stack(theirs)


def test_the_pixels_are_those_of_timms_transform(prepared):
    # One level is 0.017 here, so this leaves room only for float32's rounding.
    torch.testing.assert_close(*prepared, rtol=0, atol=1e-5)


def test_a_pretrained_model_gives_the_same_classes(prepared):
    try:
        model = timm.create_model(MODEL, pretrained=True).eval()
    except LocalEntryNotFoundError:
        pytest.skip(f"tests download nothing; first run: hf download timm/{MODEL} model.safetensors")
    with torch.inference_mode():
        found, expected = (model(batch).argmax(1).tolist() for batch in prepared)
    assert found == expected and len(set(expected)) > len(expected) // 2


def test_floor_gives_torchvisions_sizes():
    draws = np.random.default_rng(0)
    for _ in range(1000):
        height, width, side, more = draws.integers(20, 300, 4).tolist()
        pixels, limit = np.zeros((height, width), np.uint8), side + more // 4
        for ours, theirs in [
            ({"shorter": side}, {"size": side}),
            ({"shorter": side, "max_size": limit}, {"size": side, "max_size": limit}),
            ({"longer": side}, {"size": None, "max_size": side}),
        ]:
            found = image.Resize(**ours, rounding="floor", interpolation="nearest")(pixels)
            expected = v2.functional.resize(Image.fromarray(pixels), **theirs, interpolation=0)
            assert found.shape == expected.size[::-1], (height, width, ours)


def test_the_centre_crop_is_torchvisions():
    for height, width in zip(range(12, 60), range(71, 23, -1)):
        pixels = np.arange(height * width, dtype=np.int32).reshape(height, width)
        for size in (12, 12), (7, 10), (2, 23):
            expected = v2.functional.center_crop(torch.from_numpy(pixels), size)
            np.testing.assert_array_equal(image.CenterCrop(size)(pixels), expected.numpy())


@pytest.mark.parametrize("size", [(375, 500), (500, 333), (256, 256)])
def test_random_resized_crops_have_torchvisions_distribution(size):
    def measures(windows):
        top, left, height, width = np.array(windows, float).T
        return [top, left, height, width, height * width, width / height, top + height, left + width]

    torch.manual_seed(0)
    theirs, inputs = v2.RandomResizedCrop(224), [torch.empty(3, *size)]
    expected = [
        [each[name] for name in ("top", "left", "height", "width")]
        for each in map(theirs.make_params, [inputs] * 5000)
    ]
    ours, random = image.RandomResizedCrop(224), Random(0)
    found = [
        inception_window(*size, ours.area_fraction, ours.aspect, ours.attempts, random) for _ in range(5000)
    ]
    for one, other in zip(measures(found), measures(expected)):
        assert stats.ks_2samp(one, other).pvalue > 0.001
