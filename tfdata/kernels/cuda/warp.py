"""The plan for warps."""

import math

from tfdata.kernels.cuda.arrays import stored
from tfdata.kernels.cuda.plan import Array, Kernel
from tfdata.kernels.cuda.planner import Planner
from tfdata.kernels.warp import Warp

_MAPPINGS = ("affine", "fish_eye", "lens", "jitter")
_WARP = Kernel("warp", "warp", "PPqqqqq qq qq PPQ")


def warp(primitive: Warp, source: Array, out: Array, planner: Planner) -> None:
    mapping, parameters, height, width, linear, fill, key = primitive
    count, channels = math.prod(out.shape[:-1]), source.shape[-1]
    images = source.address, out.address, count, source.kind, *source.shape[-3:], height, width
    outside = planner.constant(stored(fill * (channels // len(fill)), source.dtype))
    how = _MAPPINGS.index(mapping), linear, planner.numbers("d", parameters)
    planner.launch(_WARP, count, *images, *how, outside, key)
