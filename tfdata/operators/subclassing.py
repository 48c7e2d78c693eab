"""Checks that make a user's operator fail loudly where it would do nothing, or the wrong thing."""

import dataclasses
from collections.abc import Callable

from tfdata.core.errors import UsageError
from tfdata.core.random import Random
from tfdata.kernels.arrays import Take, View
from tfdata.kernels.decode import DecodeImage
from tfdata.kernels.resample import Resample
from tfdata.kernels.warp import Warp
from tfdata.operators.trace import Trace

_MOVING = (DecodeImage, Resample, Take, View, Warp)


def check_class(kind: type) -> None:
    for base in kind.__mro__:
        for name, value in vars(base).items():
            if isinstance(value, dataclasses.Field):
                raise UsageError(
                    f"{name} is not a field; put @dataclass(frozen=True) above {base.__name__}, "
                    f"and give {name} a type"
                )


def lower_checked(lower: Callable[[Trace, Random], object], trace: Trace, random: Random) -> None:
    before, trace.is_followed = _geometry(trace), False
    result = lower(trace, random)
    if result is not None and result is not trace:
        raise UsageError(
            f"lower() returned {type(result).__name__}, which would be ignored: it must add primitives to "
            "the trace. To compute with NumPy, use map() instead"
        )
    if trace.sample.get(trace.name) is not trace:
        raise UsageError(f"lower() replaced the entry {trace.name!r}: it must add primitives to the trace")
    if not trace.is_followed and _geometry(trace) != before:
        for name, info in trace.sample.info.items():
            if info.annotation is not None and info.annotation.image == trace.key and name in trace.sample:
                raise UsageError(
                    f"lower() moved the pixels and left {name!r} behind; move them with tfdata.extend.moves"
                )


def _geometry(trace: Trace) -> list[object]:
    moving = (each for each in trace.primitives if isinstance(each, _MOVING))
    return [each._replace(store=None) if isinstance(each, Resample) else each for each in moving]
