"""Copies of streams on local disk, for reading by position."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable

from tfdata.core.errors import StorageError
from tfdata.storage.handles import DescriptorHandle, Handle
from tfdata.storage.locations import check_platform

_SHELF_BYTES = 4 << 30


class _Shelf:
    """An unnamed temporary file that spools share, so that a thousand need no thousand descriptors."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = os.getpid()
        weakref.finalize(self, self.file.close)


_with_room: list[weakref.ref[_Shelf]] = []


class Spool:
    """A copy of some bytes, made at first use and gone with the last spool on its shelf."""

    def __init__(self) -> None:
        self._copy: tuple[_Shelf, int, int] | None = None
        self._lock = threading.Lock()

    @property
    def is_filled(self) -> bool:
        return self._copy is not None

    def open(self, name: str, opener: Callable[[], Handle]) -> Handle:
        check_platform()
        with self._lock:
            try:
                shelf, start, length = self._copy = self._copy or _shelved(opener())
                return DescriptorHandle(os.dup(shelf.file.fileno()), name, start, length)
            except OSError as error:
                reason = f"cannot spool to {tempfile.gettempdir()}: {error.strerror}; TMPDIR sets that folder"
                raise StorageError(reason, file=name) from error

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Spool, ()


def _shelved(source: Handle) -> tuple[_Shelf, int, int]:
    with source:
        shelf = _take_shelf()
        start = shelf.file.tell()
        try:
            shelf.file.writelines(source.chunks())
        finally:
            shelf.file.flush()
    end = shelf.file.tell()
    if end < _SHELF_BYTES:
        _with_room.append(weakref.ref(shelf))
    return shelf, start, end - start


def _take_shelf() -> _Shelf:
    """One that no other thread is writing to, and that does not belong to the parent of a fork."""
    try:
        while (shelf := _with_room.pop()()) is None or shelf.process != os.getpid():
            pass
    except IndexError:
        return _Shelf()
    return shelf
