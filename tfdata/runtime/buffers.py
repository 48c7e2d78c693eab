"""Results written straight into the batch that will hold them."""

import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.columns import Row


def stack_rows(column: Sequence[Row]) -> Any:
    """The rows as one array: with no copy if they are a whole batch buffer, in order."""
    whole = column[0].rows.base
    if isinstance(whole, np.ndarray) and whole.shape == (len(column), *column[0].rows.shape[1:]):
        start, rows, first = whole.ctypes.data, None, 0
        for position, row in enumerate(column):
            if row.rows is not rows:
                rows, first = row.rows, position
                if rows.base is not whole or rows.ctypes.data != start + position * whole.strides[0]:
                    break
            if row.index != position - first:
                break
        else:
            return whole
    return np.stack([row.value() for row in column])


class BufferPool:
    """Reuses batch buffers that nobody refers to any more, since fresh memory is slow to touch."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._buffers: list[NDArray[Any]] = []
        self._lock = threading.Lock()

    def take(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        with self._lock:
            # Views, and tensors that share the memory, all hold a reference to the array that owns it.
            counts = [sys.getrefcount(buffer) for buffer in [np.empty(0), *self._buffers]]
            for buffer, count in zip(self._buffers, counts[1:]):
                if count == counts[0] + 1 and buffer.shape == shape and buffer.dtype == dtype:
                    return buffer
            buffer = np.empty(shape, dtype)
            self._buffers = [*self._buffers, buffer][-self._capacity :]
            return buffer


class BatchBuffers:
    """The arrays of one batch, shared by the chunks that fill it."""

    def __init__(self, size: int, pool: BufferPool) -> None:
        self._size = size
        self._pool = pool
        self._arrays: dict[str, NDArray[Any]] = {}
        self._lock = threading.Lock()

    def array(self, name: str, shape: tuple[int, ...], dtype: Any) -> NDArray[Any] | None:
        with self._lock:
            if name not in self._arrays:
                self._arrays[name] = self._pool.take((self._size, *shape), dtype)
            array = self._arrays[name]
        return array if array.shape[1:] == shape and array.dtype == dtype else None


class ChunkRows:
    """The `BatchRows` of the chunk that fills rows `start` to `stop`."""

    def __init__(self, buffers: BatchBuffers, start: int, stop: int) -> None:
        self._buffers = buffers
        self._rows = slice(start, stop)

    def rows(self, name: str, shape: tuple[int, ...], dtype: Any) -> NDArray[Any] | None:
        array = self._buffers.array(name, shape, dtype)
        return None if array is None else array[self._rows]
