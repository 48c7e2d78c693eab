"""Memory that a child process can map too, and putting items there without holding the GIL. Linux only."""

import mmap
import os
import pickle
import weakref
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from tfdata.core.borrowed import Borrowed, address_of
from tfdata.core.columns import Column, Ordinals, bounds_of
from tfdata.core.samples import Samples

_MOST_PIECES = 1024
_PORTABLE_PACKAGES = ("builtins", "collections", "copyreg", "numpy", "pathlib", "tfdata")


class Shared(NamedTuple):
    """Where a table's items lie in shared memory."""

    bounds: list[int]
    """Of their pickle, and then of each buffer that it refers to."""
    strings: dict[str, Ordinals]
    """The bounds of the values in each column of bytes, which the pickle lacks."""

    def load(self, memory: memoryview) -> Any:
        """For bytes from our own processes only. Views in the result last until the next `dump`."""
        stream, *buffers = (memory[start:end] for start, end in pairwise(self.bounds))
        items = pickle.loads(stream, buffers=buffers)
        for name, bounds in self.strings.items():
            items.entries[name] = Borrowed(address_of(memory) + bounds[:-1], np.diff(bounds), memory)
        return items


class SharedMemory:
    """It grows to the largest size that has been asked of it."""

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

    def dump(self, items: Column) -> Shared:
        """Raises `PicklingError` for a user's own class, which a child might have to run their script for."""
        strings: dict[str, Ordinals] = {}
        end = 0
        if type(items) is Samples:
            for name, column in items.entries.items():
                if type(column) is Borrowed:
                    strings[name] = self._copy(column, end)
                elif type(column) is list and set(map(type, column)) == {bytes}:
                    strings[name] = np.array(self._write(column, end))
                end = int(strings[name][-1]) if name in strings else end
            items = replace(items, entries=items.entries | dict.fromkeys(strings, ()))
        else:
            items = [pickle.PickleBuffer(each) if type(each) is memoryview else each for each in items]
        stream, buffers = _Pieces(), list[pickle.PickleBuffer]()
        _Pickler(
            stream, protocol=5, buffer_callback=lambda buffer: _stays_in_the_pickle(buffer, buffers)
        ).dump(items)
        starts = self._write([*stream, *(buffer.raw() for buffer in buffers)], end)
        return Shared([end, *starts[len(stream) :]], strings)

    def _copy(self, column: Borrowed, start: int) -> Ordinals:
        from tfdata.formats.tfrecord.framing_kernel import copy_to

        bounds = start + bounds_of(column.lengths)
        copy_to(address_of(self.view(int(bounds[-1]))), column.addresses, bounds)
        return bounds

    def _write(self, pieces: Sequence[Any], start: int) -> list[int]:
        starts = list(accumulate((memoryview(piece).nbytes for piece in pieces), initial=start))
        for first in range(0, len(pieces), _MOST_PIECES):
            last = min(first + _MOST_PIECES, len(pieces))
            if os.pwritev(self._descriptor, pieces[first:last], starts[first]) < starts[last] - starts[first]:
                raise pickle.PicklingError("there is too much to write at once")
        return starts


def _stays_in_the_pickle(buffer: pickle.PickleBuffer, buffers: list[pickle.PickleBuffer]) -> bool:
    """Only what is read-only becomes a view, since an operator may change an array in place."""
    if is_read_only := buffer.raw().readonly:
        buffers.append(buffer)
    return not is_read_only


class _Pieces(list[Any]):
    """A file for the pickler, which hands it large values as they are."""

    write = list.append


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__.partition(".")[0] not in _PORTABLE_PACKAGES:
            raise pickle.PicklingError(f"{value} may be unknown to the other process")
        return NotImplemented
