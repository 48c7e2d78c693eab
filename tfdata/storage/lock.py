"""Keeps two conversions out of one output."""

import json
import os
import posixpath
import re
import tempfile
import threading
import time
import uuid
import warnings
from contextlib import suppress
from typing import IO

from tfdata.core.errors import StorageError, TFDataWarning
from tfdata.core.waiting import Latch, start_thread
from tfdata.storage.files import listing, remove, write_file
from tfdata.storage.locations import display_name, filesystem_of, is_url, storage_errors

RENEWAL_SECONDS = 5.0
EXPIRY_SECONDS = 60.0
LEASE_VERSION = 1
_LEASE_NAME = re.compile(r"[0-9a-f]{32}\.lease")


class OutputLock:
    """Held from construction until `release`."""

    def confirm(self) -> None:
        """Raise if another conversion has taken the output over."""

    def release(self) -> None:
        raise NotImplementedError


def lock_output(sidecars: str, output: str) -> OutputLock:
    if is_url(sidecars):
        return _Lease(sidecars, output)
    return _FileLock(posixpath.join(sidecars, "lock"), output)


def _in_use(output: str) -> StorageError:
    return StorageError("another conversion is writing here", file=display_name(output))


class _FileLock(OutputLock):
    """An advisory lock on a local file, which the system releases however its process ends."""

    def __init__(self, location: str, output: str) -> None:
        self._location = location
        self._file = None
        while self._file is None:
            with storage_errors("write", output):
                try:
                    file = _created(location)
                except FileNotFoundError:  # A conversion that has just ended removed the empty folder.
                    file = _created(location)
            if not _locked(file):
                file.close()
                raise _in_use(output)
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


def _locked(file: IO[bytes]) -> bool:
    from filelock import lock_descriptor

    try:
        return lock_descriptor(file.fileno(), blocking=False)
    except OSError:  # This file system has no locks.
        return True


def _created(location: str) -> IO[bytes]:
    os.makedirs(os.path.dirname(location), exist_ok=True)
    return open(location, "ab")


class _Lease(OutputLock):
    """A small object that its holder keeps rewriting.

    Each conversion writes its own and then lists the others, so of two that start together at least one sees
    the other. A lease is dead if it stops changing, so no two clocks are compared. On the holder's own
    machine a local lock of the same name tells at once.
    """

    def __init__(self, sidecars: str, output: str) -> None:
        self._folder = sidecars
        self._output = output
        self._name = f"{uuid.uuid4().hex}.lease"
        self._location = posixpath.join(sidecars, self._name)
        self._renewals = 0
        self._lost = False
        self._renewed_at = time.time()
        self._released = Latch()
        self._renewing = threading.Lock()
        self._witness = _FileLock(_witness_of(self._name), tempfile.gettempdir())
        try:
            self._write()
            start_thread("tfdata-lease", self._keep_renewing)
            for name in listing(sidecars).keys() - {self._name}:
                if _LEASE_NAME.fullmatch(name):
                    self._outlast(name)
        except BaseException:
            self.release()
            raise

    def _write(self) -> None:
        self._renewals += 1
        try:
            write_file(
                self._location, json.dumps({"version": LEASE_VERSION, "renewals": self._renewals}).encode()
            )
        except StorageError as error:
            error.file = display_name(self._output)
            raise
        self._renewed_at = time.time()

    def _renew(self) -> None:
        with self._renewing:
            if not (self._lost or self._released.is_set()):
                self._lost = _contents(self._location) is None
                if not self._lost:
                    self._write()

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS):
            with suppress(StorageError):  # The next one may get through.
                self._renew()

    def _outlast(self, name: str) -> None:
        """Remove another conversion's lease if that conversion is dead, and otherwise raise."""
        location = posixpath.join(self._folder, name)
        if os.path.exists(_witness_of(name)) and os.access(_witness_of(name), os.W_OK):
            _FileLock(_witness_of(name), self._output).release()
        else:
            first, started, warned = _contents(location), time.monotonic(), False
            while first is not None and (waited := time.monotonic() - started) < EXPIRY_SECONDS:
                if waited > 2 * RENEWAL_SECONDS and not warned:
                    message = f"another conversion has gone silent; taking over after {EXPIRY_SECONDS:g} s"
                    warnings.warn(f"{display_name(self._output)}: {message}", TFDataWarning, stacklevel=2)
                    warned = True
                time.sleep(RENEWAL_SECONDS / 5)
                if (found := _contents(location)) not in (first, None):
                    raise _in_use(self._output)
                first = found
        remove(location)

    def confirm(self) -> None:
        # By the wall clock, which also counts the time that this machine was asleep.
        if time.time() - self._renewed_at > EXPIRY_SECONDS / 2:
            self._renew()
        if self._lost:
            reason = "another conversion has taken this output over, after this one was silent for too long"
            raise StorageError(reason, file=display_name(self._output))

    def release(self) -> None:
        self._released.set()
        with self._renewing, suppress(StorageError):  # It will expire.
            remove(self._location)
        self._witness.release()


def _witness_of(lease: str) -> str:
    return os.path.join(tempfile.gettempdir(), f"tfdata-{lease}")


def _contents(location: str) -> bytes | None:
    filesystem, path = filesystem_of(location)
    with storage_errors("read", location):
        try:
            return bytes(filesystem.cat_file(path))
        except FileNotFoundError:
            return None
