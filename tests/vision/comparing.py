"""Moving pictures to and from torchvision, and comparing two sets of draws."""

from collections import Counter

import numpy as np
import torch
from scipy import stats

from tests.operators.case import picture

SIGNIFICANCE = 1e-3
PHOTO = (picture(45, 62) * 0.7 + 20).astype(np.uint8)
"""It leaves out the darkest and the lightest levels, so that stretching it does something."""


def tensor(pixels):
    return torch.from_numpy(np.moveaxis(pixels, -1, -3).copy())


def array(planes):
    return np.moveaxis(planes.numpy(), -3, -1)


def distance(found, expected):
    assert found.shape == expected.shape
    return np.abs(found.astype(float) - expected)


def assert_same_distribution(ours, theirs):
    """For rows of numbers, column by column."""
    ours, theirs = (np.array(each, float).reshape(len(each), -1).T for each in (ours, theirs))
    for column, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
        # Rounding makes ties of what float32 and float64 hold differently.
        assert stats.ks_2samp(mine.round(4), other.round(4), method="asymp").pvalue > SIGNIFICANCE, column


def assert_same_frequencies(ours, theirs):
    counts = Counter(ours), Counter(theirs)
    kinds = list(counts[0] | counts[1])
    assert stats.chi2_contingency([[each[kind] for kind in kinds] for each in counts]).pvalue > SIGNIFICANCE
