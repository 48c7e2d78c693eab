"""Which failures are those of the machine."""

import errno
import re
import traceback

_MACHINE_ERRNOS = frozenset(
    getattr(errno, name)
    for name in ("EDQUOT", "EIO", "EMFILE", "ENFILE", "ENOMEM", "ENOSPC", "ENOTCONN", "EROFS", "ESTALE")
)
_EXHAUSTED = re.compile(r"out of memory|insufficient memory|allocate memory|start new thread", re.I)


def is_machine_fault(error: BaseException) -> bool:
    """Whether memory, a disk or the installation has failed, which says nothing of the record in hand."""
    if isinstance(error, MemoryError | ImportError):
        return True
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno in _MACHINE_ERRNOS or _arose_in_an_import(error)
    # Pillow, OpenCV, libjpeg and PyTorch say so only in words. Other errors may be quoting the record.
    is_in_words = isinstance(error, OSError | RuntimeError) or type(error).__module__ == "cv2"
    if (_EXHAUSTED.search if is_in_words else _EXHAUSTED.match)(str(error)):
        return True
    return _arose_in_an_import(error)


def _arose_in_an_import(error: BaseException) -> bool:
    """Libraries are loaded by the first record that needs them, and a broken one may raise anything."""
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(code.co_name == "<module>" and code.co_filename.endswith(".py") for code in codes[1:])
