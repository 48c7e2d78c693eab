"""Checks that make a user's operator fail loudly where it would do nothing, or the wrong thing."""

import dataclasses
from collections.abc import Callable

from tfdata.core.errors import UsageError, shown
from tfdata.core.random import Random
from tfdata.kernels.arrays import Take, View
from tfdata.kernels.program import Primitive
from tfdata.kernels.registry import KERNELS
from tfdata.kernels.requirements import check_primitive
from tfdata.kernels.resample import Resample
from tfdata.kernels.warp import Warp
from tfdata.operators.trace import Trace


def check_class(kind: type) -> None:
    for base in kind.__mro__:
        for name, value in vars(base).items():
            if isinstance(value, dataclasses.Field):
                raise UsageError(
                    f"{name} is not a field; put @dataclass(frozen=True) above {base.__name__}, "
                    f"and give {name} a type"
                )


def lower_checked(lower: Callable[[Trace, Random], object], trace: Trace, random: Random) -> None:
    outer, unfollowed, trace.vet = trace.vet, trace.unfollowed, _vet
    try:
        result = lower(trace, random)
    finally:
        trace.vet = outer
    if result is not None and result is not trace:
        raise UsageError(
            f"lower() returned {type(result).__name__}, which would be ignored: it must add primitives to "
            "the trace. To compute with NumPy, use map() instead"
        )
    if trace.sample.get(trace.name) is not trace:
        raise UsageError(f"lower() replaced the entry {trace.name!r}: it must add primitives to the trace")
    if trace.unfollowed > unfollowed:
        for name, info in trace.sample.info.items():
            if info.annotation is not None and info.annotation.image == trace.key and name in trace.sample:
                raise UsageError(
                    f"lower() moved the pixels and left {name!r} behind; move them with tfdata.extend.moves"
                )


def _vet(trace: Trace, primitive: Primitive) -> None:
    if type(primitive) not in KERNELS:
        raise UsageError(f"{shown(primitive)} is no primitive; add one of those in tfdata.extend")
    check_primitive(primitive, trace.shape, trace.dtype)
    trace.unfollowed += _moves_pixels(primitive, trace)


def _moves_pixels(primitive: Primitive, trace: Trace) -> bool:
    if not isinstance(primitive, (Take, View)):
        return isinstance(primitive, (Resample, Warp))
    layout = trace.held or "HWC"
    spatial = [axis for axis in range(len(trace.shape)) if layout[axis : axis + 1] in ("H", "W")]
    if isinstance(primitive, Take):
        return primitive.axis in spatial
    walks = zip(primitive.axes, primitive.starts, primitive.steps, primitive.shape)
    return [walk for walk in walks if walk[0] in spatial] != [(a, 0, 1, trace.shape[a]) for a in spatial]
