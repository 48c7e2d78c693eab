"""The schedule for resampling."""

import math
from typing import get_args

from tfdata.kernels.arrays import Store
from tfdata.kernels.cuda.arrays import STORE_FIELDS, store, store_fields
from tfdata.kernels.cuda.schedule import BLOCK_THREADS, Array, Kernel
from tfdata.kernels.cuda.scheduler import Scheduler
from tfdata.kernels.program import UINT8
from tfdata.kernels.resample import RADII, Filter, Resample

_TILE = 32
"""The side of the square of pixels that a block weighs."""
_FILTERS = {name: code for code, name in enumerate(get_args(Filter))}
_PICK, _ANY, _PHOTOGRAPH = (
    Kernel("resample", name, "PPqqqqq qdddd qdddd qddq" + STORE_FIELDS)
    for name in ("pick", "resample", "resample_photograph")
)


def resample(primitive: Resample, source: Array, out: Array, scheduler: Scheduler) -> None:
    rows, columns, filter, cubic_a, exclude_outside, merged = primitive
    *frames, height, width, channels = source.shape
    threads = count = math.prod(frames) * rows.length * columns.length
    if filter in RADII:
        threads = math.prod(frames) * -(-rows.length // _TILE) * -(-columns.length // _TILE) * BLOCK_THREADS
        kernel = _PHOTOGRAPH if filter == "tent" and channels == 3 and source.dtype == UINT8 else _ANY
    elif merged is None:
        kernel = _PICK
    else:
        address = scheduler.scratch(count * channels * source.dtype.itemsize)
        picked = source._replace(address=address, shape=(*frames, rows.length, columns.length, channels))
        resample(primitive._replace(store=None), source, picked, scheduler)
        store(merged, picked, out, scheduler)
        return
    images = source.address, out.address, math.prod(frames), source.kind, height, width, channels
    weights = _FILTERS[filter], RADII.get(filter, 0.0), cubic_a, exclude_outside
    storing = store_fields(merged or Store((1.0,), (0.0,), source.dtype), scheduler)
    scheduler.launch(kernel, threads, *images, *rows, *columns, *weights, *storing)
