"""Moving rows of pixels to and from float32 lines.

Kernels get addresses and a dtype code instead of typed arrays, so that each is compiled once for all dtypes.
"""

from typing import Any, TypeAlias

import numpy as np
from numba import carray
from numpy.typing import NDArray

from tfdata.core.jit import compiled
from tfdata.kernels.cpu.copying import copy_into
from tfdata.kernels.cpu.machine import clamp, from_half, pointer, to_half
from tfdata.kernels.program import FLOAT16, FLOAT32, INT8, UINT8, UINT16

Line: TypeAlias = NDArray[np.float32]
Frames: TypeAlias = tuple[int, int, int, int, int, int, int, int]
"""Address, dtype code, frames, height, width, channels, and the bytes between frames and between rows."""

U8, I8, U16, F16, F32 = range(5)
KINDS = {UINT8: U8, INT8: I8, UINT16: U16, FLOAT16: F16, FLOAT32: F32}
ITEM_SIZES = (1, 1, 2, 2, 4)

fast = compiled(fastmath={"contract"}, error_model="numpy")
inlined = compiled(fastmath={"contract"}, error_model="numpy", inline="always")


def with_dense_rows(image: NDArray[Any]) -> NDArray[Any]:
    """`image` itself if the pixels of each row lie side by side, as after a crop; otherwise a copy."""
    size, channels = image.itemsize, image.shape[-1]
    if image.strides[-2] == size * channels and (image.strides[-1] == size or channels == 1):
        return image
    return copy_into(np.empty(image.shape, image.dtype), image)


def frames_of(image: NDArray[Any]) -> Frames:
    """An image or a stack of frames with dense rows. The caller must keep the array alive."""
    shape, strides = image.shape, image.strides
    count, frame_bytes = (shape[0], strides[0]) if image.ndim == 4 else (1, 0)
    return (
        image.ctypes.data,
        KINDS[image.dtype],
        count,
        shape[-3],
        shape[-2],
        shape[-1],
        frame_bytes,
        strides[-3],
    )


@fast
def load(address: int, kind: int, line: Line, gain: np.float32, bias: np.float32) -> None:
    """Fill `line` with value * gain + bias."""
    n = line.size
    if kind == U8:
        u8 = carray(pointer(address), n, np.uint8)
        for i in range(n):
            line[i] = np.float32(u8[i]) * gain + bias
    elif kind == I8:
        i8 = carray(pointer(address), n, np.int8)
        for i in range(n):
            line[i] = np.float32(i8[i]) * gain + bias
    elif kind == U16:
        u16 = carray(pointer(address), n, np.uint16)
        for i in range(n):
            line[i] = np.float32(u16[i]) * gain + bias
    elif kind == F16:
        f16 = carray(pointer(address), n, np.uint16)
        for i in range(n):
            line[i] = from_half(f16[i]) * gain + bias
    else:
        f32 = carray(pointer(address), n, np.float32)
        for i in range(n):
            line[i] = f32[i] * gain + bias


@fast
def save(address: int, kind: int, line: Line) -> None:
    """Store `line`, rounding and saturating."""
    n = line.size
    if kind in (U8, I8):
        low, high = (0, 255) if kind == U8 else (-128, 127)
        u8 = carray(pointer(address), n, np.uint8)
        for i in range(n):
            u8[i] = np.int32(np.rint(clamp(line[i], low, high)))
    elif kind == U16:
        u16 = carray(pointer(address), n, np.uint16)
        for i in range(n):
            u16[i] = np.int32(np.rint(clamp(line[i], 0, 65535)))
    elif kind == F16:
        f16 = carray(pointer(address), n, np.uint16)
        for i in range(n):
            f16[i] = to_half(line[i])
    else:
        f32 = carray(pointer(address), n, np.float32)
        for i in range(n):
            f32[i] = line[i]


@inlined
def split_channels(line: Line, first: Line, second: Line, third: Line) -> None:
    for x in range(first.size):
        first[x] = line[3 * x]
        second[x] = line[3 * x + 1]
        third[x] = line[3 * x + 2]


@fast
def store_row(
    line: Line,
    affine: NDArray[np.float32],
    to_unit: bool,
    planes: int,
    scratch: Line,
    address: int,
    kind: int,
    plane_bytes: int,
) -> None:
    """Store line * affine[0] + affine[1] in 1 or 3 planes. Both lines are overwritten."""
    scale, offset = affine[0], affine[1]
    for i in range(line.size):
        line[i] = line[i] * scale[i] + offset[i]
    if to_unit:
        for i in range(line.size):
            line[i] = clamp(line[i], 0, 1)
    width = line.size // planes
    if planes == 3:
        split_channels(line, scratch[:width], scratch[width : 2 * width], scratch[2 * width : 3 * width])
        line = scratch
    for plane in range(planes):
        save(address + plane * plane_bytes, kind, line[plane * width : (plane + 1) * width])
