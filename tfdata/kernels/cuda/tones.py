"""Schedules for tables, colour matrices and small convolutions."""

import math
from functools import lru_cache

import numpy as np

from tfdata.kernels.cuda.schedule import BLOCK_THREADS, Array, Kernel
from tfdata.kernels.cuda.scheduler import Scheduler
from tfdata.kernels.program import FLOAT32
from tfdata.kernels.tones import AutoLevels, ColourMatrix, Lookup, Smooth, truncation

_FUNCTIONS = ("stretch", "contrast", "equalize")
_TABLE_LEVELS, _GRADE_BYTES = 256, 8
_GRADE_FIELDS = "PPqqqq Pq"

_LOOK_UP = Kernel("tones", "look_up", _GRADE_FIELDS)
_LINEAR_TABLES, _EQUALIZING_TABLES = (
    Kernel("tones", name, _GRADE_FIELDS + "q ddddd") for name in ("linear_tables", "equalizing_tables")
)
_COLOUR_MATRIX = Kernel("tones", "colour_matrix", "PPqqqP")
_SMOOTH_DOWN, _SMOOTH_ACROSS = (
    Kernel("tones", name, "PPP qqqqq Pq Pq q dd") for name in ("smooth_down", "smooth_across")
)


def look_up(primitive: Lookup, source: Array, out: Array, scheduler: Scheduler) -> None:
    pixels, table = math.prod(source.shape[:-1]), scheduler.constant(_grades(primitive))
    job = source.address, out.address, 1, pixels, source.shape[-1], source.kind, table, 0
    scheduler.launch(_LOOK_UP, pixels, *job)


@lru_cache(maxsize=512)
def _grades(primitive: Lookup) -> bytes:
    columns = np.frombuffer(primitive.table, np.uint8), np.frombuffer(primitive.slopes, np.int8)
    return np.stack(columns, axis=1, dtype=np.float32).tobytes()


def auto_levels(primitive: AutoLevels, source: Array, out: Array, scheduler: Scheduler) -> None:
    function, factor, shares = primitive
    frames, area, channels = math.prod(source.shape[:-3]), math.prod(source.shape[-3:-1]), source.shape[-1]
    tables = scheduler.scratch(frames * channels * _TABLE_LEVELS * _GRADE_BYTES)
    job = source.address, out.address, frames, area, channels, source.kind, tables, _TABLE_LEVELS
    how = _FUNCTIONS.index(function), factor, *shares, truncation(source.dtype)
    kernel = _EQUALIZING_TABLES if function == "equalize" else _LINEAR_TABLES
    scheduler.launch(kernel, frames * BLOCK_THREADS, *job, *how)
    scheduler.launch(_LOOK_UP, frames * area, *job)


def colour_matrix(primitive: ColourMatrix, source: Array, out: Array, scheduler: Scheduler) -> None:
    pixels, rows = math.prod(source.shape[:-1]), scheduler.numbers("f", sum(map(tuple, primitive.rows), ()))
    job = source.address, out.address, pixels, source.kind, len(primitive.rows), rows
    scheduler.launch(_COLOUR_MATRIX, pixels, *job)


def smooth(primitive: Smooth, source: Array, out: Array, scheduler: Scheduler) -> None:
    rows, columns, centre, detail = primitive
    count = math.prod(source.shape)
    arrays = source.address, out.address, scheduler.scratch(count * FLOAT32.itemsize)
    weights = scheduler.numbers("f", rows), len(rows) // 2, scheduler.numbers("f", columns), len(columns) // 2
    job = *arrays, count, source.kind, *source.shape[-3:], *weights, detail is not None, centre, detail or 0
    scheduler.launch(_SMOOTH_DOWN, count, *job)
    scheduler.launch(_SMOOTH_ACROSS, count, *job)
