"""The schedule for warps."""

import math

from tfdata.kernels.cuda.arrays import stored
from tfdata.kernels.cuda.schedule import Array, Kernel
from tfdata.kernels.cuda.scheduler import Scheduler
from tfdata.kernels.warp import Warp

_MAPPINGS = ("affine", "fish_eye", "lens", "jitter", "perspective")
_WARP = Kernel("warp", "warp", "PPqqqqq qq qq PPQ")


def warp(primitive: Warp, source: Array, out: Array, scheduler: Scheduler) -> None:
    mapping, parameters, height, width, linear, fill, key = primitive
    count, channels = math.prod(out.shape[:-1]), source.shape[-1]
    images = source.address, out.address, count, source.kind, *source.shape[-3:], height, width
    outside = scheduler.constant(stored(fill * (channels // len(fill)), source.dtype))
    how = _MAPPINGS.index(mapping), linear, scheduler.numbers("d", parameters)
    scheduler.launch(_WARP, count, *images, *how, outside, key)
