"""Keeps two conversions out of one output."""

import fcntl
import os
from contextlib import suppress

from tfdata.core.errors import StorageError
from tfdata.formats.storage import display_name, is_url, storage_errors


class OutputLock:
    """An advisory lock on a local file, which the system releases however its process ends."""

    def __init__(self, location: str, output: str) -> None:
        self._location = location
        self._file = None
        while not is_url(location) and self._file is None:
            with storage_errors("write", output):
                os.makedirs(os.path.dirname(location), exist_ok=True)
                file = open(location, "ab")  # noqa: SIM115
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                raise StorageError("another conversion is writing here", file=display_name(output)) from None
            except OSError:  # This file system has no locks.
                pass
            # The last holder may have removed the file between our open and our lock.
            if os.fstat(file.fileno()).st_nlink:
                self._file = file
            else:
                file.close()

    def release(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                os.remove(self._location)
            self._file.close()
            self._file = None
