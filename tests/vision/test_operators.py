"""Colours, blur, erasing, padding and warps: torchvision's pixels, and torchvision's draws."""

from itertools import permutations

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from tests.vision.comparing import (
    PHOTO,
    array,
    assert_same_distribution,
    assert_same_frequencies,
    distance,
    tensor,
)
from tfdata import image

NOISE = np.random.default_rng(0).integers(0, 256, (40, 51, 3), np.uint8)
EFFECTS = ("brightness", "contrast", "saturation", "hue")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def adjusted(name, planes, amount):
    return getattr(functional, f"adjust_{name}")(planes, amount)


@pytest.mark.parametrize("name", EFFECTS)
@pytest.mark.parametrize("pixels", [PHOTO, NOISE, PHOTO[..., :1]], ids=["photo", "noise", "grey"])
def test_each_effect_of_the_jitter(name, pixels):
    for amount in (-0.5, -0.07, 0.013, 0.31) if name == "hue" else (0.0, 0.1, 0.63, 1.37, 1.9):
        found = image.ColorJitter(**{name: (amount, amount)})(pixels)
        assert distance(found, array(adjusted(name, tensor(pixels), amount))).max() <= 1, amount


def test_the_jitter_takes_its_four_effects_in_every_order_alike():
    amounts, pixels = dict(zip(EFFECTS, (1.6, 0.6, 1.7, 0.2))), NOISE[:16, :16].astype(np.float32) / 255
    expected = []
    for order in permutations(EFFECTS):
        planes = tensor(pixels)
        for name in order:
            planes = adjusted(name, planes, amounts[name])
        expected.append(array(planes))

    def order_of(found):
        errors = distance(np.stack([found] * 24), np.stack(expected)).max(axis=(1, 2, 3))
        assert errors.min() < 0.1 / 255
        return (errors < 0.1 / 255).argmax()

    ranges = {name: (amount, amount) for name, amount in amounts.items()}
    ours, theirs = image.ColorJitter(**ranges), v2.ColorJitter(**ranges)
    assert_same_frequencies(
        [order_of(ours(pixels, seed=seed)) for seed in range(600)],
        [order_of(array(theirs(tensor(pixels)))) for _ in range(600)],
    )


@pytest.mark.parametrize(("name", "reach"), [*zip(EFFECTS, (0.4, 0.3, 0.2, 0.1)), ("brightness", 1.5)])
def test_the_jitter_draws_its_amounts_as_torchvision(name, reach):
    pixels = NOISE[:2, :2].astype(np.float32) / 811 + 0.05
    ours, theirs = image.ColorJitter(**{name: reach}), v2.ColorJitter(**{name: reach})
    assert_same_distribution(
        [ours(pixels, seed=seed)[0, 0] for seed in range(500)],
        [array(theirs(tensor(pixels)))[0, 0] for _ in range(500)],
    )


@pytest.mark.parametrize(("sigma", "size"), [(0.1, 3), (0.8, 5), (2, 23), (5, (3, 9)), (1.4, None)])
def test_gaussian_blur(sigma, size):
    theirs = [11, 11] if size is None else [size] * 2 if isinstance(size, int) else list(size[::-1])
    for pixels, tolerance in ((NOISE, 1), (NOISE.astype(np.float32) / 255, 1e-5)):
        expected = array(functional.gaussian_blur(tensor(pixels), theirs, [sigma, sigma]))
        assert distance(image.GaussianBlur(sigma, kernel_size=size)(pixels), expected).max() <= tolerance


def test_gaussian_blur_draws_sigma_as_torchvision():
    dot = np.zeros((9, 9, 1), np.float32)
    dot[4, 4] = 1
    ours, theirs = image.GaussianBlur(kernel_size=7), v2.GaussianBlur(7)
    assert_same_distribution(
        [ours(dot, seed=seed).max() for seed in range(600)], [theirs(tensor(dot)).max() for _ in range(600)]
    )


def erased(planes):
    rows, columns = (np.flatnonzero((np.asarray(planes) != 9).any(axis=(0, axis))) for axis in (2, 1))
    return (rows[0], columns[0], len(rows), len(columns)) if len(rows) else (-1, -1, 0, 0)


def test_erasing_draws_its_rectangles_as_torchvision():
    planes = np.full((3, 30, 90), 9, np.float32)
    ours, theirs = image.RandomErasing(), v2.RandomErasing()
    assert_same_distribution(
        [erased(ours(planes, seed=seed)) for seed in range(3000)],
        [erased(theirs(torch.from_numpy(planes))) for _ in range(3000)],
    )


@pytest.mark.parametrize("value", [0, (0.5, -1, 2), "random"])
def test_erasing_after_normalize(value):
    normalize = image.Normalize(image.IMAGENET_MEAN, image.IMAGENET_STD, "CHW")
    found = image.Compose(normalize, image.RandomErasing(0.3, value=value, p=1))(PHOTO, seed=1)
    planes = torch.from_numpy(normalize(PHOTO))
    top, left, height, width = window = erased(np.where(found == planes.numpy(), 9, 0))
    inside = found[:, top : top + height, left : left + width]
    assert inside.size == pytest.approx(0.3 * found.size, rel=0.05)
    if value == "random":
        patch = v2.RandomErasing(1, (0.3, 0.3), value=value).make_params([planes])["v"]
        assert_same_distribution(inside.ravel(), patch.ravel().tolist())
        assert abs(np.corrcoef(inside[0].ravel(), inside[1].ravel())[0, 1]) < 0.15
    else:
        patch = torch.tensor(value, dtype=torch.float32).reshape(-1, 1, 1)
        np.testing.assert_array_equal(found, functional.erase(planes, *window, patch))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [3, (4, 1), (1, 0, 7, 20)])
def test_pad_with_a_mask_and_boxes(mode, padding):
    fill, mask, boxes = (9, 8, 7) if mode == "constant" else 0, PHOTO[..., 0] // 32, [[3.0, 4, 20, 30]]
    chain = image.Compose(image.Masks(), image.Boxes(), image.Pad(padding, fill, mode))
    found = chain({"image": PHOTO, "mask": mask, "boxes": boxes})
    pad = v2.Pad(padding, {tv_tensors.Image: fill, "others": 0}, mode)
    expected = pad(tv_tensors.Image(tensor(PHOTO)), tv_tensors.Mask(mask))
    np.testing.assert_array_equal(found["image"], array(expected[0]))
    np.testing.assert_array_equal(found["mask"], expected[1])
    np.testing.assert_array_equal(found["boxes"], v2.Pad(padding)(their_boxes(boxes)))


def their_boxes(boxes):
    return tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=PHOTO.shape[:2])


def assert_warped_alike(found, warp, interpolation):
    """Tensors fade into the fill, and Pillow's images do not. Either may round a tie the other way."""
    if interpolation == "nearest":
        assert (distance(found, array(warp(tensor(PHOTO)))) > 0).any(axis=-1).mean() < 0.002
    else:
        assert (distance(found, np.asarray(warp(Image.fromarray(PHOTO)))) > 1).any(axis=-1).mean() < 0.002


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@pytest.mark.parametrize(
    ("degrees", "scale", "shear", "center"),
    [(17, 1, (0, 0), None), (-100, 0.7, (12, 0), None), (31, 1.3, (-8, 21), (10, 30)), (0, 1, (0, 9), None)],
)
def test_affine(interpolation, degrees, scale, shear, center):
    ranges = (degrees,) * 2, None, (scale,) * 2, (shear[0],) * 2 + (shear[1],) * 2
    ours = image.RandomAffine(*ranges, interpolation=interpolation, fill=(1, 99, 200), center=center)
    theirs = v2.RandomAffine(*ranges, interpolation, (1, 99, 200), center and list(center))
    boxes = [[25.0, 18, 36, 29]]
    found = image.Compose(image.Boxes(), ours)({"image": PHOTO, "boxes": boxes})
    assert_warped_alike(found["image"], theirs, interpolation)
    np.testing.assert_allclose(found["boxes"], theirs(their_boxes(boxes)), atol=1e-3)


def moved_points(ours, theirs, count):
    points = [[12.0, 9], [50, 14], [30, 35]]
    chain = image.Compose(image.Keypoints(), ours)
    return (
        [chain({"image": PHOTO, "keypoints": points}, seed=seed)["keypoints"] for seed in range(count)],
        [theirs(tv_tensors.KeyPoints(points, canvas_size=PHOTO.shape[:2])).tolist() for _ in range(count)],
    )


@pytest.mark.parametrize(
    "arguments",
    [
        (20,),
        (0, (0.1, 0.3)),
        (0, None, (0.5, 1.1)),
        (0, None, None, 15),
        (9, (0.1, 0), (1, 2), (0, 5, -9, 3)),
    ],
)
def test_affine_draws_as_torchvision(arguments):
    assert_same_distribution(*moved_points(image.RandomAffine(*arguments), v2.RandomAffine(*arguments), 500))


def test_perspective_draws_as_torchvision():
    assert_same_distribution(*moved_points(image.Perspective(), v2.RandomPerspective(), 1500))


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@pytest.mark.parametrize("seed", range(4))
def test_perspective(interpolation, seed):
    corners, boxes = [[0, 0], [61, 0], [61, 44], [0, 44]], [[25.0, 18, 36, 29]]
    ours = image.Perspective(0.7, interpolation=interpolation, fill=50, p=1)
    chain = image.Compose(image.Keypoints(), image.Boxes(), ours)
    found = chain({"image": PHOTO, "keypoints": corners, "boxes": boxes}, seed=seed)
    ends = found["keypoints"].round()
    np.testing.assert_allclose(found["keypoints"], ends, atol=1e-3)

    def warp(given):
        return functional.perspective(given, corners, ends.astype(int).tolist(), interpolation, fill=50)

    assert_warped_alike(found["image"], warp, interpolation)
    np.testing.assert_allclose(found["boxes"], warp(their_boxes(boxes)), atol=1e-2)


def test_convert_boxes():
    boxes = [[3.0, 4, 20, 30], [0, 10, 62, 45]]
    for format in ("xywh", "cxcywh"):
        chain = image.Compose(image.Boxes(), image.ConvertBoxes(format, normalized=True), image.Flip(1))
        expected = functional.horizontal_flip(v2.ConvertBoundingBoxFormat(format.upper())(their_boxes(boxes)))
        found = chain({"image": PHOTO, "boxes": boxes})["boxes"]
        np.testing.assert_allclose(found * (62, 45, 62, 45), expected, atol=1e-4)


def test_one_of_chooses_as_torchvision():
    ours = image.OneOf(*map(image.Posterize, (1, 2, 3)), weights=(5, 1, 2), p=0.7)
    theirs = v2.RandomApply([v2.RandomChoice([v2.RandomPosterize(n, 1) for n in (1, 2, 3)], [5, 1, 2])], 0.7)
    white = np.full((2, 2, 3), 255, np.uint8)
    assert_same_frequencies(
        [ours(white, seed=seed).max() for seed in range(2000)],
        [theirs(tensor(white)).max().item() for _ in range(2000)],
    )


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixing_for_the_same_draw(name):
    batch, labels = torch.rand(6, 3, 20, 31), torch.tensor([0, 3, 1, 4, 2, 2])
    theirs = getattr(v2, name)(num_classes=5)
    for seed in range(20):
        found, weights = getattr(image, name)(classes=5)(batch, label=labels, seed=seed)
        drawn = {"lam": float(weights[0, 0]), "labels": labels, "batch_size": 6}
        if name == "CutMix":
            top, left, height, width = erased(np.where(found[0] == batch[0].numpy(), 9, 0))
            drawn |= {
                "box": (left, top, left + width, top + height),
                "lam_adjusted": 1 - height * width / 620,
            }
        np.testing.assert_allclose(found, theirs.transform(batch, drawn), atol=1e-6, strict=True)
        np.testing.assert_allclose(weights, theirs.transform(labels, drawn), atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("name", "alpha"), [("MixUp", 0.2), ("MixUp", 3.0), ("CutMix", 1.0), ("CutMix", 0.3)]
)
def test_mixing_draws_as_torchvision(name, alpha):
    batch, labels = torch.arange(2.0).reshape(2, 1, 1, 1).repeat(1, 1, 14, 25), torch.arange(2)
    ours, theirs = getattr(image, name)(alpha, classes=2), getattr(v2, name)(alpha=alpha, num_classes=2)

    def described(images, weights):
        return float(weights[0, 0]), float(images[0, 0, :4].mean()), float(images[0, 0, :, -6:].mean())

    assert_same_distribution(
        [described(*ours(batch, label=labels, seed=seed)) for seed in range(1000)],
        [described(*theirs(batch, labels)) for _ in range(1000)],
    )
