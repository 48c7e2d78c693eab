"""Copying many pieces into one buffer, letting go of the GIL only once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from tfdata.core.jit import compiled


def gather(pieces: Sequence[Any], starts: NDArray[np.int64], out: NDArray[np.uint8]) -> None:
    """Copy the bytes of each contiguous piece to its start in `out`."""
    views = [np.frombuffer(piece, np.uint8) for piece in pieces]
    sizes = np.array([view.size for view in views], np.int64)
    if len(starts) != len(sizes) or (starts < 0).any() or (starts + sizes > out.size).any():
        raise ValueError("the pieces do not fit in the buffer")
    _copy_all(out.ctypes.data + starts, np.array([view.ctypes.data for view in views], np.int64), sizes)


@intrinsic  # type: ignore[untyped-decorator]
def _copy(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, to, start, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@compiled()
def _copy_all(targets: NDArray[np.int64], sources: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
    for piece in range(len(sizes)):
        _copy(targets[piece], sources[piece], sizes[piece])
