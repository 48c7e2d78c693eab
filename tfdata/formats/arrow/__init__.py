"""Arrow in and out. Its modules import pyarrow, which is an extra, so call `require_pyarrow` before them."""

from importlib import import_module

from tfdata.core.errors import UsageError


def require_pyarrow(purpose: str) -> None:
    try:
        import_module("pyarrow")
    except ImportError as error:
        raise UsageError(f"{purpose} needs pyarrow; install tfdata's 'parquet' extra") from error
