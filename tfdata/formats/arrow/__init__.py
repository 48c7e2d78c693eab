"""Arrow in and out. Its modules import pyarrow, which is an extra, so call `require_pyarrow` before them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from tfdata.core.errors import UsageError


def require_pyarrow(purpose: str) -> None:
    try:
        import_module("pyarrow")
    except ImportError as error:
        raise UsageError(f"{purpose} needs pyarrow; install tfdata's 'parquet' extra") from error


@contextmanager
def lean_memory() -> Iterator[None]:
    """Meanwhile pyarrow, if it is in use, allocates by malloc. Its own pool keeps tens of MB unused."""
    pyarrow = sys.modules.get("pyarrow")
    usual = pyarrow and pyarrow.default_memory_pool()
    if pyarrow is None or usual is None or usual.backend_name == "system":
        yield
        return
    pyarrow.set_memory_pool(pyarrow.system_memory_pool())
    try:
        yield
    finally:
        pyarrow.set_memory_pool(usual)
