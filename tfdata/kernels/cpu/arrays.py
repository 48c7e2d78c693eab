"""Views and arithmetic on arrays with any number of axes."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.kernels.arrays import Combine, Reshape, Standardize, Store, Take, View
from tfdata.kernels.program import Shape

Array = NDArray[Any]


def view(primitive: View, source: Array, out: Array | None) -> Array:
    shape, axes, starts, steps, fill = primitive
    if 0 in shape:
        # Reversed, an empty axis starts at -1, which NumPy would read as its end.
        return np.empty(shape, source.dtype)
    if fill is None:
        strided: Array = source.transpose(axes)[_index(starts, shape, steps)]
        return strided
    out = np.empty(shape, source.dtype) if out is None else out
    row = np.empty(shape[-2:], source.dtype)
    row[...] = fill
    out[...] = row
    spans = [
        (max(start, 0), min(start + length, limit))
        for start, length, limit in zip(starts, shape, source.shape)
    ]
    if all(low < high for low, high in spans):
        inside = tuple(slice(low - start, high - start) for (low, high), start in zip(spans, starts))
        out[inside] = source[tuple(slice(*span) for span in spans)]
    return out


@lru_cache(maxsize=256)
def _index(starts: Shape, shape: Shape, steps: Shape) -> tuple[Any, ...]:
    stops = [start + length * step for start, length, step in zip(starts, shape, steps)]
    return *[
        slice(start, stop if stop >= 0 else None, step) for start, stop, step in zip(starts, stops, steps)
    ], ...


def reshape(primitive: Reshape, source: Array, out: Array | None) -> Array:
    return source.reshape(primitive.shape)


def take(primitive: Take, source: Array, out: Array | None) -> Array:
    # The indices are in range; "clip" only spares NumPy a buffered copy.
    return np.take(source, primitive.indices, primitive.axis, out=out, mode="clip")


def store(primitive: Store, source: Array, out: Array | None) -> Array:
    scale, offset, dtype, clamp, planar = primitive
    if source.ndim in (1, 2) and offset == (0.0,) and dtype == np.float32 and not clamp and not planar:
        # A gain on audio or its PCM: NumPy does that in one pass, with nothing to compile.
        return np.asarray(np.multiply(source, scale[0], out=out, dtype=np.float32, casting="unsafe"))
    from tfdata.kernels.cpu.arithmetic import run_store

    return run_store(primitive, source, out)


def combine(primitive: Combine, source: Array, out: Array | None) -> Array:
    if primitive.function == "add":
        return np.asarray(np.add(source, primitive.other, out=out, dtype=np.float32, casting="unsafe"))
    from tfdata.kernels.cpu.arithmetic import run_combine

    return run_combine(primitive, source, out)


def standardize(primitive: Standardize, source: Array, out: Array | None) -> Array:
    axes, mean, std, scale, shift = primitive
    out = np.empty(source.shape, np.float32) if out is None else out
    if not source.size:
        return out
    if mean is None and std is None and axes and axes[-1] - axes[0] == len(axes) - 1:
        from tfdata.kernels.cpu.moments import standardize_adjacent

        return standardize_adjacent(primitive, source, out)
    count = np.prod([source.shape[axis] for axis in axes])
    if mean is None:
        mean = (source.sum(axes, np.float64, keepdims=True) / count).astype(np.float32)
    np.subtract(source, mean, out=out, dtype=np.float32, casting="unsafe")
    if std is None:
        std = np.sqrt(np.square(out).sum(axes, np.float64, keepdims=True) / count)
    out *= np.divide(scale, std, out=np.zeros(np.shape(std)), where=std != 0).astype(np.float32)
    if shift:
        out += np.float32(shift)
    return out
