"""RandAugment and its kin give torchvision's and timm's pictures, each as often as they do."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import auto_augment
from torchvision.transforms import v2

from tests.vision.comparing import (
    PHOTO,
    array,
    assert_same_distribution,
    assert_same_frequencies,
    distance,
    tensor,
)
from tfdata import image
from tfdata.image import policies

SMALL = PHOTO[:23, :34].copy()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)


def every_result(theirs, bins, steps):
    """By operation and signed magnitude."""
    results = {}
    for name, (magnitudes, is_signed) in theirs._AUGMENTATION_SPACE.items():
        scale = magnitudes(bins, *SMALL.shape[:2])
        for amount in [0.0] if scale is None else scale[steps].tolist():
            for signed in {amount, -amount if is_signed else amount}:
                planes = theirs._apply_image_or_video_transform(
                    tensor(SMALL), name, signed, theirs.interpolation, theirs._fill
                )
                results[name, signed] = array(planes)
    return results


class Catalogue:
    """Tells which of the oracle's pictures one is, within a level."""

    def __init__(self, results, stray_share):
        self.kinds, self.pictures = list(results), np.stack(list(results.values())).astype(np.int16)
        self.stray_share, self.known = stray_share, {}

    def kind_of(self, pixels):
        if (data := np.asarray(pixels).tobytes()) not in self.known:
            self.known[data] = self._nearest(pixels)
        return self.known[data]

    def _nearest(self, pixels):
        errors = np.abs(self.pictures - np.asarray(pixels)).reshape(len(self.kinds), -1)
        strays = (errors > 1).mean(axis=1)
        best = np.lexsort([errors.mean(axis=1), strays])[0]
        # A position on the border of two pixels may fall either way.
        is_warp = self.kinds[best][0].startswith(("Shear", "Rotate", "Translate"))
        assert strays[best] <= self.stray_share * is_warp, self.kinds[best]
        return self.kinds[best]


@pytest.mark.parametrize("magnitude", [9, 23])
def test_rand_augment(magnitude):
    theirs, ours = v2.RandAugment(1, magnitude, fill=77), image.RandAugment(1, magnitude, fill=77)
    catalogue = Catalogue(every_result(theirs, 31, [magnitude]), 0.03)
    found = [catalogue.kind_of(ours(SMALL, seed=seed)) for seed in range(1000)]
    assert len(set(found)) == 23
    assert_same_frequencies(found, [catalogue.kind_of(array(theirs(tensor(SMALL)))) for _ in range(1000)])


def test_rand_augment_takes_num_ops_steps_that_are_drawn_apart():
    ours, theirs = image.RandAugment(3, 15), v2.RandAugment(3, 15)
    assert_same_distribution(
        [distance(ours(SMALL, seed=seed), SMALL).mean().round() for seed in range(800)],
        [distance(array(theirs(tensor(SMALL))), SMALL).mean().round() for _ in range(800)],
    )


def test_trivial_augment():
    # With so many bins, no threshold lies on a whole level, where float32 would decide.
    theirs, ours = v2.TrivialAugmentWide(8), image.TrivialAugment(8)
    catalogue = Catalogue(every_result(theirs, 8, slice(None)), 0.05)
    found = [catalogue.kind_of(ours(SMALL, seed=seed)) for seed in range(1000)]
    expected = [catalogue.kind_of(array(theirs(tensor(SMALL)))) for _ in range(1000)]
    assert_same_frequencies(
        *([(name, np.sign(amount)) for name, amount in each] for each in (found, expected))
    )
    assert_same_distribution(*([amount for _, amount in each] for each in (found, expected)))
    assert image.TrivialAugment().num_magnitude_bins == v2.TrivialAugmentWide().num_magnitude_bins


@pytest.mark.parametrize("policy", list(v2.AutoAugmentPolicy))
def test_auto_augment_draws_its_pairs_as_torchvision(policy, monkeypatch):
    ours, theirs, steps = image.AutoAugment(policy.value), v2.AutoAugment(policy), []
    monkeypatch.setattr(policies._Policy, "operate", lambda self, trace, scale, name, *_: steps.append(name))
    monkeypatch.setattr(
        theirs, "_apply_image_or_video_transform", lambda x, name, *_, **__: steps.append(name) or x
    )

    def taken(call):
        steps.clear()
        call()
        return tuple(steps)

    planes = tensor(SMALL)
    assert_same_frequencies(
        [taken(lambda seed=seed: ours(SMALL, seed=seed)) for seed in range(2000)],
        [taken(lambda: theirs(planes)) for _ in range(2000)],
    )
    pairs = [[(name, chance, step or 0) for name, chance, step in pair] for pair in theirs._policies]
    assert [
        [(*each[:2], round(9 * each[2])) for each in pair] for pair in policies.POLICIES[policy.value]
    ] == pairs


def test_auto_augment_has_torchvisions_magnitudes(monkeypatch):
    theirs = v2.AutoAugment()
    for step in (2, 5, 8):
        catalogue = Catalogue(every_result(theirs, 10, [step]), 0.06)
        for name in theirs._AUGMENTATION_SPACE:
            monkeypatch.setitem(policies.POLICIES, "imagenet", [[(name, 1, step / 9)]])
            assert catalogue.kind_of(image.AutoAugment()(SMALL, seed=step))[0] == name


def timms(configuration):
    return auto_augment.rand_augment_transform(configuration, {"interpolation": Image.Resampling.BILINEAR})


@pytest.mark.parametrize("magnitude", [3, 9])
def test_timms_style_has_its_operations(magnitude, monkeypatch):
    theirs, pillows = timms(f"rand-m{magnitude}-n1-inc1"), Image.fromarray(SMALL)
    results = {("Identity", 0): SMALL}
    with monkeypatch.context() as patch:
        for sign in (1, -1):
            patch.setattr(auto_augment, "_randomly_negate", lambda amount, sign=sign: sign * amount)
            patch.setattr(random, "random", lambda: 0)
            results |= {(each.name, sign): np.asarray(each(pillows)) for each in theirs.ops}
    catalogue = Catalogue(results, 0.003)
    ours = image.RandAugment(1, magnitude, style="timm", magnitude_std=0)
    found = [catalogue.kind_of(ours(SMALL, seed=seed)) for seed in range(1500)]
    assert len({name for name, _ in found}) == 16
    assert_same_frequencies(found, [catalogue.kind_of(theirs(pillows)) for _ in range(1500)])


def test_timms_style_jitters_its_magnitudes(monkeypatch):
    theirs, found, expected = timms("rand-m9-mstd0.5-inc1"), [], []
    monkeypatch.setattr(policies._Policy, "operate", lambda *given: found.append(10 * given[4]))
    for each in theirs.ops:
        each.level_fn, each.aug_fn = lambda level, _: [expected.append(level)], lambda *_, **__: None
    ours = image.RandAugment(style="timm")
    for seed in range(2000):
        ours(SMALL, seed=seed)
        theirs(None)
    assert len(found) == pytest.approx(len(expected), rel=0.08) and max(found) == 10
    assert_same_distribution(found, expected)
