"""Schedules for erasing, pasting, and mixing the rows of a batch."""

import math

from tfdata.kernels.cuda.schedule import Array, Kernel
from tfdata.kernels.cuda.scheduler import Scheduler
from tfdata.kernels.patches import Erase, MixRows, Paste
from tfdata.kernels.program import Shape

_ERASE = Kernel("patches", "erase", "PPqq qqqq qqqq qqqq PdQ")
_PASTE = Kernel("patches", "paste", "PPqqP")
_MIX_ROWS = Kernel("patches", "mix_rows", "PPqqqq Pd qqqq qqqq")
_NOWHERE = (0, 0, 0), (0, 0, 0)


def _span(shape: Shape, axis: int, start: int, stop: int) -> tuple[int, int, int, int]:
    return math.prod(shape[axis:][1:]), shape[axis], start, stop


def erase(primitive: Erase, source: Array, out: Array, scheduler: Scheduler) -> None:
    top, left, height, width, fill, noise, key, planar = primitive
    shape, count, (y, x, c) = source.shape, math.prod(source.shape), (-2, -1, -3) if planar else (-3, -2, -1)
    window = *_span(shape, y, top, top + height), *_span(shape, x, left, left + width)
    values = *_span(shape, c, 0, shape[c]), scheduler.numbers("f", fill * (shape[c] // len(fill)))
    arrays = source.address, out.address, count, source.kind
    scheduler.launch(_ERASE, count, *arrays, *window, *values, noise, key)


def paste(primitive: Paste, source: Array, out: Array, scheduler: Scheduler) -> None:
    strides = [math.prod(out.shape[axis + 1 :]) for axis in range(len(out.shape))]
    patches = [source, *map(scheduler.input, primitive.patches)]
    for patch, starts in zip(patches, [(), *primitive.starts]):
        corner = out.address + sum(map(math.prod, zip(starts, strides))) * out.dtype.itemsize
        steps = [number for pair in zip(patch.shape[::-1], strides[::-1]) for number in pair]
        count = math.prod(patch.shape)
        walk = scheduler.numbers("q", (1, count, 1) if patch is source else (len(strides), *steps))
        scheduler.launch(_PASTE, count, patch.address, corner, count, out.kind, walk)


def mix_rows(primitive: MixRows, source: Array, out: Array, scheduler: Scheduler) -> None:
    partners, ratio, window = primitive
    count = math.prod(source.shape)
    arrays = source.address, out.address, count, source.kind, count // len(partners)
    spans = [number for span in window or _NOWHERE for number in _span(source.shape, *span)]
    scheduler.launch(
        _MIX_ROWS, count, *arrays, window is None, scheduler.numbers("q", partners), ratio, *spans
    )
