"""Going on after a request has failed."""

import errno
import random
import re
import time
from collections.abc import Generator
from contextlib import closing

from tfdata.core.errors import StorageError, TFDataError
from tfdata.core.waiting import Latch
from tfdata.storage.remote.objects import Details, RemoteObject

MAX_ATTEMPTS = 8
FIRST_PAUSE_SECONDS = 0.25
"""The first retry is immediate. Then the pauses double, so a store may be away for about half a minute."""
LONGEST_PAUSE_SECONDS = 60.0
"""Of those that a server asks for with `Retry-After`."""
_FIRST_CONTACT_ATTEMPTS = 4
"""Fewer, because the likeliest cause is a mistyped address."""
_PROGRESS_BYTES = 64 << 10
"""Once this much has arrived, the failures before it are forgiven."""
_FINAL = (FileNotFoundError, IsADirectoryError, NotImplementedError, TypeError, ValueError)


class Busy(OSError):
    """The server asks to be left alone for a while."""

    def __init__(self, reason: str, retry_after: str | None) -> None:
        super().__init__(errno.EBUSY, reason)
        self.seconds = _seconds_in(retry_after or "")


def _seconds_in(retry_after: str) -> float:
    """The header holds a number of seconds, or a date."""
    from email.utils import mktime_tz, parsedate_tz

    if re.fullmatch(r"\d+(\.\d+)?", retry_after, re.A):
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return 0.0 if date is None else mktime_tz(date) - time.time()


def is_forbidden(error: BaseException | None) -> bool:
    """gcsfs raises a plain `OSError` for a 403, and an error of its own for a 401."""
    is_403 = isinstance(error, OSError) and str(error).startswith("Forbidden")
    return isinstance(error, PermissionError) or is_403 or getattr(error, "code", None) == 401


def cause_of(error: Exception) -> str:
    """What a store's client has raised, in a few words."""
    if isinstance(error, FileNotFoundError):
        return "no such bucket" if "bucket does not exist" in str(error) else "no such file"
    cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
    return re.sub(r"(://)[^/@\s]*@|\?[^\s'\"]+", lambda secret: secret[1] or "", cause)


class _Attempts:
    def __init__(self, name: str, limit: int, abandoned: Latch) -> None:
        self._name = name
        self._limit = limit
        self._abandoned = abandoned
        self.failures = 0

    def pause_or_raise(self, error: Exception, offset: int | None = None) -> None:
        if isinstance(error, TFDataError):
            raise error.at(offset=offset)
        self.failures += 1
        if not isinstance(error, _FINAL) and not is_forbidden(error) and self.failures < self._limit:
            # Uneven pauses keep a cluster's workers from all coming back at once.
            pause = FIRST_PAUSE_SECONDS * (2 ** (self.failures - 1) - 1) * random.uniform(0.75, 1.25)
            asked = min(error.seconds, LONGEST_PAUSE_SECONDS) if isinstance(error, Busy) else 0
            if not self._abandoned.wait(max(pause, asked)):
                return
        tries = f" after {self.failures} attempts" if self.failures > 1 else ""
        raise StorageError(
            f"cannot read{tries}: {cause_of(error)}", file=self._name, offset=offset
        ) from error


def details_of(remote: RemoteObject) -> Details:
    attempts = _Attempts(remote.name, _FIRST_CONTACT_ATTEMPTS, Latch())
    while True:
        try:
            return remote.details()
        except Exception as error:
            attempts.pause_or_raise(error)


def download(
    remote: RemoteObject, known: Details, start: int, stop: int | None, abandoned: Latch
) -> Generator[bytes, None, None]:
    """The bytes from `start` to `stop`. A transfer that breaks off goes on from the byte that it reached."""
    attempts, forgiven_at = _Attempts(remote.name, MAX_ATTEMPTS, abandoned), start
    most: int | None = None
    while start != stop and not abandoned.is_set():
        began, until = start, stop if stop is None or most is None else min(stop, start + most)
        try:
            with closing(remote.pieces(known, start, until)) as pieces:
                for piece in pieces:
                    if until is not None and start + len(piece) > until:
                        raise ValueError("the store sent more than was asked for")
                    start += len(piece)
                    yield piece
                    if abandoned.is_set():
                        return
            if until is None:
                return
            if start != until:
                raise ConnectionError("the answer is cut short")
            most = most and 2 * most
        except Exception as error:
            if start - forgiven_at >= _PROGRESS_BYTES:
                attempts.failures, forgiven_at = 0, start
            if start == began and until is not None and known.has_ranges:
                # A client may drop all that it had of a broken answer. A shorter one may get through.
                most = max((until - start) // 4, _PROGRESS_BYTES)
            attempts.pause_or_raise(error, start)
