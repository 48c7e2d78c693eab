"""Erasing, pasting, and mixing the rows of a batch."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.random import first_bits
from tfdata.kernels.cpu.arithmetic import contiguous
from tfdata.kernels.cpu.backend import evaluate
from tfdata.kernels.cpu.copying import copy_into
from tfdata.kernels.cpu.lines import ITEM_SIZES, KINDS, fast, load, save
from tfdata.kernels.patches import Erase, MixRows, Paste

Array = NDArray[Any]

_LINE = 2048
_STEP = np.float32(2.0**-24)


def _copied(source: Array, out: Array | None) -> Array:
    return copy_into(np.empty(source.shape, source.dtype) if out is None else out, source)


def erase(primitive: Erase, source: Array, out: Array | None) -> Array:
    top, left, height, width, fill, noise, key, planar = primitive
    out = _copied(source, out)
    pixels = np.moveaxis(out, -3, -1) if planar else out
    values = np.array(fill, np.float32)
    if noise:
        values = values + np.float32(noise) * _normal(key, (height, width, pixels.shape[-1]))
    if out.dtype.kind != "f":
        values = np.rint(values).clip(np.iinfo(out.dtype).min, np.iinfo(out.dtype).max)
    pixels[..., top : top + height, left : left + width, :] = values.astype(out.dtype)
    return out


def _normal(key: int, shape: tuple[int, int, int]) -> NDArray[np.float32]:
    bits = first_bits(key, math.prod(shape)).reshape(shape).view(np.int64)
    u, v = ((each & 0xFFFFFF).astype(np.float32) * _STEP for each in (bits >> 40, bits))
    normal: NDArray[np.float32] = np.sqrt(-2 * np.log(u + _STEP)) * np.cos(np.float32(2 * np.pi) * v)
    return normal


def paste(primitive: Paste, source: Array, out: Array | None) -> Array:
    out = _copied(source, out)
    for patch, starts in zip(*primitive):
        out[tuple(slice(start, start + length) for start, length in zip(starts, patch.shape))] = evaluate(
            patch, ()
        )
    return out


def mix_rows(primitive: MixRows, source: Array, out: Array | None) -> Array:
    partners, ratio, window = primitive
    out, source = np.empty(source.shape, source.dtype) if out is None else out, contiguous(source)
    inside = [slice(None)] * (source.ndim - 1)
    for axis, start, stop in window or ():
        inside[axis - 1] = slice(start, stop)
    for row, partner in enumerate(partners):
        if window is None and partner != row:
            own, other, target = (each.ctypes.data for each in (source[row], source[partner], out[row]))
            _blend(own, other, target, out[row].size, KINDS[out.dtype], float(ratio))
            continue
        out[row] = source[row]
        if partner != row:
            out[row][*inside] = source[partner][*inside]
    return out


@fast
def _blend(first: int, second: int, out: int, size: int, kind: int, ratio: float) -> None:
    lines = np.empty((2, _LINE), np.float32)
    for start in range(0, size, _LINE):
        a, b, skipped = lines[0][: size - start], lines[1][: size - start], start * ITEM_SIZES[kind]
        load(first + skipped, kind, a, np.float32(ratio), np.float32(0))
        load(second + skipped, kind, b, np.float32(1 - ratio), np.float32(0))
        for i in range(a.size):
            a[i] += b[i]
        save(out + skipped, kind, a)
