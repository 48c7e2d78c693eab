"""Plans for arrays with any number of axes."""

import math
import struct
from array import array
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from tfdata.kernels.arrays import Combine, Standardize, Store, Take, View
from tfdata.kernels.cuda.schedule import BLOCK_THREADS, Array, Kernel, kind_of
from tfdata.kernels.cuda.scheduler import Scheduler
from tfdata.kernels.program import FLOAT32, DType, Shape

MEAN, DEVIATION, MAXIMUM = range(3)
STORE_FIELDS = "Pqqqq"

_COMBINATIONS = ("add", "blend", "phase")
_FEW_MEMBERS = 64

_VIEW = Kernel("arrays", "view", "PPqq Pq Pq")
_TAKE = Kernel("arrays", "take", "PPqq Pqqq")
_STORE = Kernel("arrays", "store", "PPqqqq" + STORE_FIELDS)
_COMBINE = Kernel("arrays", "combine", "PPqq PPqqd")
_REDUCE_BY_THREAD = Kernel("arrays", "reduce_by_thread", "PPqqqq PP PPP")
_REDUCE_BY_BLOCK = Kernel("arrays", "reduce_by_block", "PPqqqq PP PPP")
_STANDARDIZE = Kernel("arrays", "standardize", "PPqq PPPP dd")


def view(primitive: View, source: Array, out: Array, scheduler: Scheduler) -> None:
    shape, axes, starts, steps, fill = primitive
    strides = _strides(source.shape, source.shape)
    table: list[int] = []
    for length, axis, start, step in reversed(list(zip(shape, axes, starts, steps))):
        table += length, start, step, source.shape[axis], strides[axis]
    fill, count = fill or (0,), math.prod(shape)
    outside = scheduler.constant(stored(fill, source.dtype)), len(fill)
    arrays = source.address, out.address, count, source.kind
    scheduler.launch(_VIEW, count, *arrays, scheduler.numbers("q", table), len(shape), *outside)


@lru_cache(maxsize=256)
def stored(values: tuple[float, ...], dtype: DType) -> bytes:
    return np.array(values).astype(dtype).tobytes()


def take(primitive: Take, source: Array, out: Array, scheduler: Scheduler) -> None:
    indices, axis = primitive
    count, lengths = (
        math.prod(out.shape),
        (len(indices), source.shape[axis], math.prod(out.shape[axis + 1 :])),
    )
    arrays = source.address, out.address, count, source.kind
    scheduler.launch(_TAKE, count, *arrays, scheduler.numbers("q", indices), *lengths)


def store(primitive: Store, source: Array, out: Array, scheduler: Scheduler) -> None:
    count, area, channels = math.prod(source.shape), math.prod(source.shape[-3:-1]), (1, *source.shape)[-1]
    arrays = source.address, out.address, count, source.kind
    scheduler.launch(_STORE, count, *arrays, area, channels, *store_fields(primitive, scheduler))


def store_fields(primitive: Store, scheduler: Scheduler) -> tuple[int, ...]:
    scale, offset, dtype, to_unit, planar = primitive
    return scheduler.constant(_pairs(scale, offset)), len(scale), kind_of(dtype), to_unit, planar


def _pairs(scale: tuple[float, ...], offset: tuple[float, ...]) -> bytes:
    return array("f", chain.from_iterable(zip(scale, offset))).tobytes()


def combine(primitive: Combine, source: Array, out: Array, scheduler: Scheduler) -> None:
    other, count = scheduler.input(primitive.other), math.prod(source.shape)
    second = other.address, _walk(source.shape, other.shape, scheduler), other.kind
    function = _COMBINATIONS.index(primitive.function), primitive.ratio
    scheduler.launch(_COMBINE, count, source.address, out.address, count, source.kind, *second, *function)


def standardize(primitive: Standardize, source: Array, out: Array, scheduler: Scheduler) -> None:
    axes, given_mean, given_std, scale, shift = primitive
    if not (count := math.prod(source.shape)):
        return
    mean = reduced(source, MEAN, scheduler, axes) if given_mean is None else floats(given_mean, scheduler)
    std = (
        reduced(source, DEVIATION, scheduler, axes, mean)
        if given_std is None
        else floats(given_std, scheduler)
    )
    moments = [
        field for each in (mean, std) for field in (each.address, _walk(source.shape, each.shape, scheduler))
    ]
    scheduler.launch(
        _STANDARDIZE, count, source.address, out.address, count, source.kind, *moments, scale, shift
    )


def floats(values: Any, scheduler: Scheduler) -> Array:
    numbers = np.asarray(values, np.float32)
    return Array(scheduler.constant(numbers.tobytes()), numbers.shape, FLOAT32, kind_of(FLOAT32))


def reduced(
    source: Array,
    statistic: int,
    scheduler: Scheduler,
    axes: Shape | None = None,
    centre: Array | None = None,
) -> Array:
    """A statistic over `axes`, or over all, with those axes kept at length 1. `centre` is 0 by default."""
    shape = source.shape
    axes = tuple(range(len(shape))) if axes is None else axes
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    groups, members = (math.prod([shape[axis] for axis in some]) for some in (kept, axes))
    centre = centre or floats(0, scheduler)
    result = scheduler.scratch(groups * FLOAT32.itemsize)
    walks = [_walk(shape, each.shape, scheduler, some) for each in (source, centre) for some in (kept, axes)]
    job = (
        source.address,
        result,
        groups,
        members,
        source.kind,
        statistic,
        *walks[:2],
        centre.address,
        *walks[2:],
    )
    if members <= _FEW_MEMBERS:
        scheduler.launch(_REDUCE_BY_THREAD, groups, *job)
    else:
        scheduler.launch(_REDUCE_BY_BLOCK, groups * BLOCK_THREADS, *job)
    result_shape = tuple([1 if axis in axes else length for axis, length in enumerate(shape)])
    return Array(result, result_shape, FLOAT32, kind_of(FLOAT32))


def _strides(shape: Shape, held: Shape) -> list[int]:
    """In elements, of a contiguous array of the shape `held` when it is broadcast to `shape`."""
    held = (1,) * (len(shape) - len(held)) + held
    return [math.prod(held[axis + 1 :]) if held[axis] == shape[axis] else 0 for axis in range(len(shape))]


def _walk(shape: Shape, held: Shape, scheduler: Scheduler, axes: Iterable[int] | None = None) -> int:
    return scheduler.constant(_packed_walk(shape, held, tuple(range(len(shape)) if axes is None else axes)))


@lru_cache(maxsize=1024)
def _packed_walk(shape: Shape, held: Shape, axes: Shape) -> bytes:
    """A walk along `axes` of `shape`, through an array of the shape `held`. See `offset_in`."""
    strides = _strides(shape, held)
    steps: list[int] = []
    for axis in reversed(axes):
        if steps and strides[axis] == steps[-2] * steps[-1]:
            steps[-2] *= shape[axis]
        else:
            steps += shape[axis], strides[axis]
    return struct.pack(f"{1 + len(steps)}q", len(steps) // 2, *steps)
