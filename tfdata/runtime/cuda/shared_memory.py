"""Memory that a child process can map too, and pickling into it without holding the GIL. Linux only."""

import mmap
import os
import pickle
import weakref
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

_MOST_PIECES = 1024
_PORTABLE_PACKAGES = ("builtins", "collections", "copyreg", "numpy", "pathlib", "tfdata")


class Pickled(NamedTuple):
    bounds: list[int]
    """Of the pickle, and then of each buffer that it refers to. With no pickle, those are the values."""

    def load(self, memory: memoryview) -> Any:
        """For bytes from our own processes only. Views in the result last until the next `dump`."""
        stream, *buffers = (memory[start:end] for start, end in pairwise(self.bounds))
        return pickle.loads(stream, buffers=buffers) if stream else buffers


class SharedMemory:
    """It grows, and never shrinks."""

    def __init__(self, path: str | None = None) -> None:
        """New memory, or that whose `path` another process gave."""
        self._descriptor = os.memfd_create("tfdata") if path is None else os.open(path, os.O_RDWR)
        weakref.finalize(self, os.close, self._descriptor)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        self._mapped = memoryview(b"")

    def view(self, least: int) -> memoryview:
        """All of it, which is at least `least` bytes. This is the same object until it has to grow."""
        if len(self._mapped) < max(least, 1):
            if os.fstat(self._descriptor).st_size < max(least, 1):
                os.ftruncate(self._descriptor, least + least // 4 + mmap.PAGESIZE)
            self._mapped = memoryview(mmap.mmap(self._descriptor, 0))
        return self._mapped

    def dump(self, values: list[Any]) -> Pickled:
        """Raises `PicklingError` for a user's own class, which a child might have to run their script for."""
        stream, pieces = _Pieces(), values
        if set(map(type, values)) != {memoryview}:
            buffers: list[pickle.PickleBuffer] = []
            values = [pickle.PickleBuffer(each) if type(each) is memoryview else each for each in values]
            _Pickler(stream, protocol=5, buffer_callback=buffers.append).dump(values)
            pieces = [*stream, *(buffer.raw() for buffer in buffers)]
        starts = list(accumulate(map(len, pieces), initial=0))
        for first in range(0, len(pieces), _MOST_PIECES):
            last = min(first + _MOST_PIECES, len(pieces))
            if os.pwritev(self._descriptor, pieces[first:last], starts[first]) < starts[last] - starts[first]:
                raise pickle.PicklingError("there is too much to write at once")
        return Pickled([0, *starts[len(stream) :]])


class _Pieces(list[Any]):
    """A file for the pickler, which hands it large values as they are."""

    write = list.append


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__.partition(".")[0] not in _PORTABLE_PACKAGES:
            raise pickle.PicklingError(f"{value} may be unknown to the other process")
        return NotImplemented
