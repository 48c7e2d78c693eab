"""Choosing a window of an image at random."""

import math
from typing import Any

from tfdata.core.errors import UsageError, shown
from tfdata.core.random import Random
from tfdata.operators.parameters import check_numbers

Window = tuple[int, int, int, int]
"""(top, left, height, width)."""
Range = tuple[float, float]


def check_range(name: str, given: Any, high: float = math.inf) -> Range:
    """A number or a pair as (low, high), above 0."""
    numbers = check_numbers(name, given)
    if len(numbers) > 2 or not 0 < numbers[0] <= numbers[-1] <= high:
        limit = f" <= {high:g}" if high < math.inf else ""
        raise UsageError(
            f"{name} must be a number or (low, high) with 0 < low <= high{limit}, not {shown(given)}"
        )
    return numbers[0], numbers[-1]


def nearest(value: float) -> int:
    """Rounding with halves going up, for sizes."""
    return math.floor(value + 0.5)


def rounded_down(value: float) -> int:
    """Rounding down that forgives binary fractions: 0.29 of 100 is 29."""
    return int(value + 1e-9)


def inception_window(
    height: int, width: int, area: Range, aspect: Range, attempts: int, random: Random
) -> Window:
    """A window with a uniform share of the area, and a width / height that is uniform in its logarithm."""
    h, w = _inception_size(height, width, area, aspect, attempts, random)
    return random.integer(0, height - h), random.integer(0, width - w), h, w


def _inception_size(
    height: int, width: int, area: Range, aspect: Range, attempts: int, random: Random
) -> tuple[int, int]:
    (least, most), (narrowest, widest) = area, aspect
    pixels = height * width
    max_width, max_height = int(height * widest) or 1, int(width / narrowest) or 1
    if height * max_width < least * pixels:
        return height, max_width
    if width * max_height < least * pixels:
        return max_height, width
    for _ in range(attempts):
        target = random.uniform(least, most) * pixels
        ratio = narrowest * (widest / narrowest) ** random.uniform()
        w, h = int(math.sqrt(target * ratio) + 0.5) or 1, int(math.sqrt(target / ratio) + 0.5) or 1
        # Whole pixels can seldom meet a fixed ratio exactly.
        if w <= width and h <= height and (narrowest <= w / h <= widest or narrowest == widest):
            return h, w
    h, w = min(height, max_height), min(width, max_width)
    shrink = math.sqrt(min(1.0, most * pixels / (w * h)))
    return int(h * shrink) or 1, int(w * shrink) or 1
