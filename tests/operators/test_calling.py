"""Operators as functions, the way that a torchvision user calls them."""

import multiprocessing

import numpy as np
import pytest
from PIL import Image

from tests.operators.case import picture
from tfdata import Pipeline, UsageError, audio, image, tensor

PIXELS = picture()
CROP = image.RandomResizedCrop(8)


@pytest.fixture
def repeatable_calls():
    """Here the calls draw from the system, as a user's do."""


def test_each_call_draws_afresh_unless_it_has_a_seed():
    flip = image.Flip(0.5)
    for call in (flip, image.Compose(flip), lambda pixels: flip.transform_sample({"image": pixels})["image"]):
        # Chance puts the count outside once in 10^12 runs.
        assert 50 < sum((call(PIXELS) == PIXELS).all() for _ in range(200)) < 150
    assert len({CROP(PIXELS, seed=7).tobytes() for _ in range(5)}) == 1


def test_a_record_of_a_reader_keeps_its_own_draws():
    plan = Pipeline.from_samples([{"image": PIXELS}] * 4)
    np.testing.assert_equal(
        list(map(CROP.transform_sample, plan.run(epoch=0))), list(plan.transform(CROP).run(seed=0, epoch=0))
    )


def crops():
    return b"".join(CROP(PIXELS).tobytes() for _ in range(3))


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_forked_workers_draw_apart():
    context, own = multiprocessing.get_context("fork"), crops()
    results = context.SimpleQueue()
    for _ in range(3):
        worker = context.Process(target=lambda: results.put(crops()))
        worker.start()
        worker.join()
    assert len({own, results.get(), results.get(), results.get()}) == 4


@pytest.mark.parametrize("mode", ["RGB", "P", "PA", "CMYK", "YCbCr", "HSV", "L", "1", "RGBA"])
def test_takes_pillows_images(mode):
    given = Image.fromarray(PIXELS).convert("P" if mode == "PA" else mode).convert(mode)
    shown = given.convert({"L": "L", "1": "L", "RGBA": "RGBA"}.get(mode, "RGB"))
    np.testing.assert_array_equal(image.Flip(1)(given), np.asarray(shown)[:, ::-1], strict=True)
    plan = Pipeline.from_samples([{"image": given}]).transform(image.Flip(1))
    np.testing.assert_array_equal(plan[0]["image"], np.asarray(shown)[:, ::-1], strict=True)


def test_a_palette_image_that_is_a_mask_keeps_its_indices():
    mask = Image.fromarray(PIXELS).convert("P")
    found = image.Compose(image.Masks(), image.Flip(1))({"image": PIXELS, "mask": mask})["mask"]
    np.testing.assert_array_equal(found, np.asarray(mask)[:, ::-1], strict=True)


def test_takes_tensors():
    torch = pytest.importorskip("torch")
    planes = torch.rand(3, 20, 30, requires_grad=True)
    np.testing.assert_allclose(image.Invert()(planes), 1 - planes.detach(), atol=1e-6)
    np.testing.assert_array_equal(image.Flip(1)(planes[None].detach()), planes[None].detach().flip(-1))


def test_a_compose_makes_the_checks_of_a_pipeline():
    normalize = image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD)
    with pytest.raises(UsageError, match="divide them by 255"):
        image.Compose(image.Convert("float32"), normalize)(PIXELS)
    with pytest.raises(UsageError, match="divide them by 255"):
        image.Compose(image.Flip(1), normalize)(PIXELS.astype(np.float32) / 255)
    with pytest.raises(UsageError, match="put Normalize after"):
        image.Compose(normalize, image.RandAugment())(PIXELS)


@pytest.mark.parametrize(
    ("kind", "argument", "advice"),
    [
        (image.RandomResizedCrop, "scale", "here that is area_fraction"),
        (image.RandomResizedCrop, "ratio", "here that is aspect"),
        (image.RandomResizedCrop, "p", r"Compose\(operator, p=...\)"),
        (image.RandomErasing, "scale", "here that is area_fraction"),
        (image.Resize, "antialias", "here that is interpolation"),
        (image.Rotate, "degrees", "here that is angle"),
        (image.RandomCrop, "padding", r"Pad\(padding\)"),
        (image.Normalize, "inplace", "leave it out"),
        (image.MixUp, "num_classes", "here that is classes"),
        (image.Sharpness, "sharpness_factor", "here that is factor"),
        (image.Compose, "transforms", "one after another"),
        (audio.Spectrogram, "hop_length", "here that is window_step"),
        (image.Pad, "colour", "it takes .*'padding_mode'"),
    ],
)
def test_another_librarys_argument_gets_our_name(kind, argument, advice):
    with pytest.raises(TypeError, match=f"in {kind.__name__}: there is no argument '{argument}'; .*{advice}"):
        kind(**{argument: 1})


def test_a_container_takes_a_palette_image_by_its_colours_whatever_it_does_first():
    given = Image.fromarray(PIXELS).convert("P")
    for operator in (
        image.Compose(image.Flip(0), out="view"),
        image.Compose(image.Invert(), p=0),
        image.OneOf(image.Invert(), p=0),
        image.Compose(tensor.TensorMulScalar(1), image.Convert(layout="HWC")),
    ):
        pixels = operator(given)
        assert type(pixels) is np.ndarray
        np.testing.assert_array_equal(pixels, given.convert("RGB"))
    skipped = Pipeline.from_samples([{"image": given}] * 2).transform(image.Compose(image.Invert(), p=0))
    assert next(iter(skipped.batch(2)))["image"].shape == (2, *PIXELS.shape)


def test_boxes_know_the_size_of_a_pillow_image():
    chain = image.Boxes(), image.ConvertBoxes(normalized=True)
    plan = Pipeline.from_samples([{"image": Image.new("RGB", (40, 20)), "boxes": [[0, 0, 10, 10]]}])
    assert plan.transform(*chain)[0]["boxes"].tolist() == [[0, 0, 0.25, 0.5]]


def test_the_items_of_a_batch_draw_apart_whichever_operator_comes_first():
    chain = image.Compose(tensor.TensorMulScalar(1 / 255), image.Flip(0.5))
    assert len({item.tobytes() for item in chain(np.stack([PIXELS] * 16), seed=0)}) == 2
