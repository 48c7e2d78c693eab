"""Element-wise arithmetic with rounding and saturation."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.arrays import Combine, Store
from tfdata.kernels.cpu.lines import (
    ITEM_SIZES,
    KINDS,
    Frames,
    clamp,
    fast,
    frames_of,
    load,
    save,
    store_row,
    with_dense_rows,
)
from tfdata.kernels.program import LEVELS

Array = NDArray[Any]
_LONGEST_LINE = 8192


@lru_cache(maxsize=64)
def coefficients(scale: tuple[float, ...], offset: tuple[float, ...]) -> NDArray[np.float32]:
    return np.array([scale, offset], np.float32)


def run_store(primitive: Store, source: Array, out: Array | None) -> Array:
    shape, dtype = primitive.output(source.shape, source.dtype)
    if primitive.planar and source.shape[-1] not in (1, 3):
        return np.moveaxis(run_store(primitive._replace(planar=False), source, None), -1, -3)
    out = np.empty(shape, dtype) if out is None else out
    if not out.size:
        return out
    if source.dtype not in KINDS:
        source = source.astype(np.float32)
    if source.ndim not in (3, 4):
        source = source.reshape(1, -1, source.shape[-1] if len(primitive.scale) > 1 else 1)
    source = with_dense_rows(source)
    planes = source.shape[-1] if primitive.planar else 1
    affine = coefficients(primitive.scale, primitive.offset)
    _store(frames_of(source), affine, primitive.clamp, planes, out.ctypes.data, KINDS[dtype])
    return out


@fast
def tiled(affine: NDArray[np.float32], length: int) -> NDArray[np.float32]:
    """The rows of `affine`, repeated up to `length`."""
    result = np.empty((2, length), np.float32)
    period = affine.shape[1]
    for start in range(0, length, period):
        for i in range(period):
            result[0, start + i] = affine[0, i]
            result[1, start + i] = affine[1, i]
    return result


@fast
def _store(
    source: Frames, affine: NDArray[np.float32], to_unit: bool, planes: int, out: int, out_kind: int
) -> None:
    address, kind, frames, height, width, channels, frame_bytes, row_bytes = source
    piece = min(width, max(1, _LONGEST_LINE // channels))
    affine = tiled(affine, piece * channels)
    line, scratch = np.empty(piece * channels, np.float32), np.empty(piece * channels, np.float32)
    out_pixel = ITEM_SIZES[out_kind] * channels // planes
    plane_bytes = height * width * out_pixel
    for frame in range(frames):
        for y in range(height):
            for x in range(0, width, piece):
                part = line[: min(piece, width - x) * channels]
                start = address + frame * frame_bytes + y * row_bytes + x * channels * ITEM_SIZES[kind]
                load(start, kind, part, np.float32(1), np.float32(0))
                target = out + frame * planes * plane_bytes + (y * width + x) * out_pixel
                store_row(part, affine, to_unit, planes, scratch, target, out_kind, plane_bytes)


def run_combine(primitive: Combine, source: Array, out: Array | None) -> Array:
    out = np.empty(source.shape, source.dtype) if out is None else out
    first, second = with_dense_rows(source), with_dense_rows(np.broadcast_to(primitive.other, source.shape))
    is_blend = primitive.function == "blend"
    _combine(
        frames_of(first), frames_of(second), frames_of(out), is_blend, primitive.ratio, *LEVELS[source.dtype]
    )
    return out


@fast
def _combine(
    first: Frames, second: Frames, out: Frames, is_blend: bool, ratio: float, gain: float, bias: float
) -> None:
    _, kind, frames, height, width, channels, _, _ = first
    a, b = np.empty(width * channels, np.float32), np.empty(width * channels, np.float32)
    share, rest, back, shift = (
        np.float32(ratio),
        np.float32(1 - ratio),
        np.float32(1 / gain),
        np.float32(bias),
    )
    for frame in range(frames):
        for y in range(height):
            load(first[0] + frame * first[6] + y * first[7], kind, a, np.float32(gain), shift)
            load(second[0] + frame * second[6] + y * second[7], kind, b, np.float32(gain), shift)
            if is_blend:
                for i in range(a.size):
                    a[i] = (clamp(share * a[i] + rest * b[i], 0, 255) - shift) * back
            else:
                for i in range(a.size):
                    a[i] = (_phase(a[i], b[i]) - shift) * back
            save(out[0] + frame * out[6] + y * out[7], kind, a)


@fast
def _phase(a: np.float32, b: np.float32) -> Any:
    """255 * (2 / pi) * atan2(a, b), clamped to [0, 255], by a series that vectorises as `atan2` does not."""
    small, large = min(a, b), max(a, b)
    # Turning by -45° where the ratio exceeds tan(22.5°) leaves five terms an error of 0.001 levels.
    turned = small > np.float32(0.41421356) * large
    t = (small - large if turned else small) / (small + large if turned else large)
    s = t * t
    series = np.float32(1 / 5) + s * (np.float32(-1 / 7) + s * np.float32(1 / 9))
    angle = t * (np.float32(1) + s * (np.float32(-1 / 3) + s * series))
    level = angle * np.float32(510 / np.pi) + np.float32(127.5 if turned else 0)
    level = np.float32(255) - level if a > b else level
    if b < 0 <= a:
        return np.float32(255)
    return level if a > 0 else np.float32(0)
