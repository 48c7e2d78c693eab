"""Copying rows of three-byte pixels backwards: the commonest flip, at the speed of a plain copy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.jit import compiled
from tfdata.kernels.cpu.machine import address_of, read, write
from tfdata.kernels.cpu.vectors import Vector, vectorised

_STEP, _TAIL = 20, 16


def _backwards(pixels: int) -> NDArray[Any]:
    return np.arange(3 * pixels).reshape(-1, 3)[::-1].ravel()


@vectorised
def _reverse_step(first: Vector, target: Vector) -> None:
    """Five pixels are one shuffle of 16 bytes. One byte of the next pixel is read and overwritten too."""
    for x in range(0, _STEP, 5):
        (target + 3 * x).store((first - 3 * (x + 4) - 1).load(np.uint8, 16).pick([*_backwards(5) + 1, 0]))


@vectorised
def _reverse_tail(first: Vector, target: Vector) -> None:
    target.store((first - 3 * (_TAIL - 1)).load(np.uint8, 3 * _TAIL).pick(_backwards(_TAIL)))


@compiled(error_model="numpy")
def mirror_colours(view: NDArray[Any], out: NDArray[Any]) -> None:
    """Fill the contiguous `out` from `view`, whose pixels run backwards through memory."""
    height, width, _ = view.shape
    # From the last row up, the source is read in one direction throughout, which the cache foresees.
    for y in range(height - 1, -1, -1):
        source, target = address_of(view) + y * view.strides[0], address_of(out) + y * width * 3
        if width < 2 * _TAIL:
            for i in range(3 * width):
                write(target + i, np.uint8(read(source + i - i // 3 * 6, np.uint8)))
            continue
        for x in range(0, width - _STEP, _STEP):
            _reverse_step(source - 3 * x, target + 3 * x)
        for x in (width - 2 * _TAIL, width - _TAIL):
            _reverse_tail(source - 3 * x, target + 3 * x)
