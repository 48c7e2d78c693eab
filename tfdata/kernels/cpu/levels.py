"""Rows of an image of any dtype as float32 lines of levels, from 0 for black to 255 for white."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.cpu.lines import F16, KINDS, U8, Line, fast, inlined, load, save
from tfdata.kernels.cpu.machine import clamp
from tfdata.kernels.program import LEVELS

Rows: TypeAlias = tuple[int, int, int, int, int, int, float, float]
"""Address, dtype code, the rows in all and in a frame, the bytes between frames and between rows, and the
gain and bias of `LEVELS`."""


def rows_of(image: NDArray[Any]) -> Rows:
    """An image or a stack of frames with dense rows. The caller must keep the array alive."""
    height, dtype = image.shape[-3], image.dtype
    count, frame_bytes = (len(image) * height, image.strides[0]) if image.ndim == 4 else (height, 0)
    return image.ctypes.data, KINDS[dtype], count, height, frame_bytes, image.strides[-3], *LEVELS[dtype]


@inlined
def row_address(image: Rows, row: int) -> int:
    address, _, _, height, frame_bytes, row_bytes, _, _ = image
    return address + row // height * frame_bytes + row % height * row_bytes


@inlined
def read_levels(image: Rows, row: int, line: Line) -> None:
    load(row_address(image, row), image[1], line, np.float32(image[6]), np.float32(image[7]))


@inlined
def write_levels(image: Rows, row: int, line: Line) -> None:
    save_levels(row_address(image, row), image[1], line, image[6], image[7])


@fast
def save_levels(address: int, kind: int, line: Line, gain: float, bias: float) -> None:
    """Store `line`, which is overwritten, clamped between black and white."""
    back, black = np.float32(1 / gain), np.float32(bias)
    if kind >= F16:
        for i in range(line.size):
            line[i] = clamp(line[i] * back, 0, 1)
    elif kind != U8:
        for i in range(line.size):
            line[i] = (line[i] - black) * back
    save(address, kind, line)
