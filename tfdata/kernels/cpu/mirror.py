"""Copying rows of three-byte pixels backwards: the commonest flip, at the speed of a plain copy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.cpu.lines import fast
from tfdata.kernels.cpu.machine import address_of, read, write
from tfdata.kernels.cpu.vectors import Vector, vectorised

_PIXELS = 16


@vectorised
def _reverse(source: Vector, target: Vector) -> None:
    backwards = np.arange(3 * _PIXELS).reshape(-1, 3)[::-1].ravel()
    target.store(source.load(np.uint8, 3 * _PIXELS).pick(backwards))


@fast
def mirror_colours(view: NDArray[Any], out: NDArray[Any]) -> None:
    """Fill the contiguous `out` from `view`, whose pixels run backwards through memory."""
    height, width, _ = view.shape
    for y in range(height):
        source, target = address_of(view) + y * view.strides[0], address_of(out) + y * width * 3
        for step in range(0, width if width >= _PIXELS else 0, _PIXELS):
            x = min(step, width - _PIXELS)
            _reverse(source - 3 * (x + _PIXELS - 1), target + 3 * x)
        for i in range(3 * width if width < _PIXELS else 0):
            write(target + i, np.uint8(read(source + i - i // 3 * 6, np.uint8)))
