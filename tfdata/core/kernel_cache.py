"""Where compiled kernels are kept, for the CPU and the GPU alike, and the word that they are being made."""

import os
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path

FOLDER_VARIABLE = "NUMBA_CACHE_DIR"
_PACKAGE = Path(__file__).parents[1]


@cache
def folders() -> tuple[Path, ...]:
    """All are read, so a cache that was filled when an image was built serves though it is read-only."""
    # Two installations must not take turns to replace each other's kernels.
    own = f"tfdata-{blake2b(os.fsencode(_PACKAGE), digest_size=8).hexdigest()}"
    users = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), own)
    chosen = os.environ.get(FOLDER_VARIABLE)
    first = Path(chosen, own).absolute() if chosen else _PACKAGE / "__pycache__"
    # Without a home, "~" stays as it is, and no code may be loaded from the working folder.
    return (first, users) if users.is_absolute() else (first,)


@cache
def writable_folder() -> Path | None:
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


failures: deque[str] = deque(maxlen=1)
"""Why a kernel was last not kept. A run goes on without it, but `tfdata compile` has then failed."""


@contextmanager
def keeping() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failures.append(getattr(error, "strerror", None) or repr(error))


class _Announcement:
    is_due = True

    def make(self) -> None:
        """Once for each process, and only to a person: a log would gain a line for every worker."""
        was_due, self.is_due = self.is_due, False
        with suppress(AttributeError, OSError, ValueError):  # There may be no stderr, or a closed one.
            if was_due and sys.stderr.isatty():
                advice = (
                    "`tfdata compile` does this ahead"
                    if writable_folder()
                    else f"set {FOLDER_VARIABLE} to keep them"
                )
                print(
                    f"tfdata: compiling kernels, which takes some seconds; {advice}",
                    file=sys.stderr,
                    flush=True,
                )


announcement = _Announcement()
