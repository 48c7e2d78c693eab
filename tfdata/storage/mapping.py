"""Reading a local file by mapping it, which copies nothing."""

import ctypes
import mmap
import os
import weakref
from functools import cache
from typing import Any

from tfdata.core.borrowed import view_of

_FAILED = ctypes.c_void_p(-1).value


@cache
def _libc() -> Any:
    # Python's `mmap` holds a descriptor for each mapping, so a large shuffle buffer would run out of them.
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


class _Mapping:
    def __init__(self, address: int, size: int) -> None:
        weakref.finalize(self, _libc().munmap, address, size).atexit = False


def mapped(descriptor: int, offset: int, size: int, at_once: bool = True) -> memoryview | None:
    """Bytes of a file, mapped while any slice of them lives; or `None` where the system cannot map them.

    Unless `at_once`, each page is left to the thread that first reads it.
    """
    if not hasattr(mmap, "MAP_POPULATE") or offset + size > os.fstat(descriptor).st_size:
        return None
    lead, flags = offset % mmap.PAGESIZE, mmap.MAP_SHARED | mmap.MAP_POPULATE * at_once
    address = _libc().mmap(None, lead + size, mmap.PROT_READ, flags, descriptor, offset - lead)
    return None if address == _FAILED else view_of(address + lead, size, _Mapping(address, lead + size))
