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
_GROUP = 4
"""The channels that one job weighs."""
_FILTERS = {name: code for code, name in enumerate(get_args(Filter))}
_PICK, _ANY, _PHOTOGRAPH = (
    Kernel("resample", name, "PPqqqqq qdddd qdddd qddq" + STORE_FIELDS)
    for name in ("pick", "resample", "resample_photograph")
)
_TABULATE = Kernel("fixed_point", "tabulate_taps", "Pqq qdddd qddq")
_WEIGH_BYTES = Kernel("fixed_point", "weigh_bytes", "PP qqqqqqq Pq" + STORE_FIELDS)
_AS_BYTES = Store((1.0,), (0.0,), UINT8)


def resample(primitive: Resample, source: Array, out: Array, scheduler: Scheduler) -> None:
    if primitive.is_fixed_point(source.dtype):
        _resample_bytes(primitive, source, out, scheduler)
        return
    rows, columns, filter, _, _, merged, _ = primitive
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
    merged = merged or Store((1.0,), (0.0,), source.dtype)
    out_step = out.dtype.itemsize * (rows.length * columns.length if merged.planar else 1)
    fields = (
        math.prod(frames),
        source.kind,
        height,
        width,
        channels,
        *rows,
        *columns,
        *_filter_fields(primitive),
    )
    # A job weighs a whole group if there are that many channels, so the last group overlaps the one before.
    last = max(channels - _GROUP, 0) if filter in RADII else 0
    for first in (*range(0, last, _GROUP), last):
        addresses = source.address + first * source.dtype.itemsize, out.address + first * out_step
        scheduler.launch(kernel, threads, *addresses, *fields, *store_fields(_from(merged, first), scheduler))


def _from(merged: Store, channel: int) -> Store:
    """What `merged` does to the channels from this one on."""
    if not channel or len(merged.scale) == 1:
        return merged
    return merged._replace(scale=merged.scale[channel:], offset=merged.offset[channel:])


def _filter_fields(primitive: Resample) -> tuple[float, ...]:
    filter = primitive.filter
    return _FILTERS[filter], RADII.get(filter, 0.0), primitive.cubic_a, primitive.exclude_outside


def _resample_bytes(primitive: Resample, source: Array, out: Array, scheduler: Scheduler) -> None:
    """For each axis, one launch tabulates its taps and another weighs them."""
    *stack, whole_height, whole_width, channels = source.shape
    primitive, (top, left, height, width) = primitive.narrowed(whole_height, whole_width)
    frames, row_pitch = math.prod(stack), whole_width * channels
    address, frame_pitch = source.address + top * row_pitch + left * channels, whole_height * row_pitch
    for is_last in (False, True):
        is_across = (primitive.first_pass == "across") != is_last
        axis, length = (primitive.columns, width) if is_across else (primitive.rows, height)
        taps = min(math.ceil(2 * RADII[primitive.filter] * axis.stretch), length)
        table = scheduler.scratch(axis.length * (taps + 1) * 4)
        scheduler.launch(_TABULATE, axis.length, table, taps, length, *axis, *_filter_fields(primitive))
        height, width = (height, axis.length) if is_across else (axis.length, width)
        pixels = frames * height * width
        target = out.address if is_last else scheduler.scratch(pixels * channels)
        sizes = frame_pitch, row_pitch, frames, height, width, channels
        storing = store_fields((primitive.store if is_last else None) or _AS_BYTES, scheduler)
        scheduler.launch(_WEIGH_BYTES, pixels, address, target, *sizes, is_across, table, taps, *storing)
        address, frame_pitch, row_pitch = target, height * width * channels, width * channels
