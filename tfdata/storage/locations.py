"""Paths and fsspec URLs as text, and the file systems behind them."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfdata.core.errors import StorageError, TFDataError, UsageError
from tfdata.storage.remote.retries import cause_of

OBJECT_STORES = ("s3", "s3a", "gs", "gcs")
REQUESTS_AT_ONCE = 32
"""How many requests a run may have under way, and so how many connections a client needs."""

_URL = re.compile(r"[A-Za-z][\w+.-]*(://|::)")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}


def is_url(location: str) -> bool:
    return "://" in location and _URL.match(location) is not None


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def as_location(path: str | os.PathLike[str]) -> str:
    """A path or URL as text, with `~` expanded and `file://` taken off."""
    location = os.fspath(path).removeprefix("file://")
    return location if is_url(location) else os.path.expanduser(location)


def display_name(location: str) -> str:
    """`location` without the password or signature that a URL may hold."""
    return re.sub(r"(?<=://)[^/@]*@|\?.*", "", location) if is_url(location) else location


def _around_path(url: str) -> tuple[str, str, str]:
    """The path of a URL, between its protocols and the rest of a chain: `zip://`, `a/b`, `::s3://c/d.zip`."""
    protocols, mark, rest = url.partition("://")
    path, link, chain = rest.partition("::")
    return protocols + mark, path, link + chain


def joined(folder: str, *names: str) -> str:
    if not is_url(folder):
        return posixpath.join(folder, *names)
    before, path, after = _around_path(folder)
    return before + posixpath.join(path, *names) + after


def folder_and_name(location: str) -> tuple[str, str]:
    before, path, after = _around_path(location) if is_url(location) else ("", location, "")
    folder, name = posixpath.split(path)
    return before + folder + after, name


def filesystem_of(location: str) -> tuple[Any, str]:
    """The fsspec file system of `location`, and the path within it."""
    import fsspec

    if not is_url(location):
        return fsspec.filesystem("file"), os.path.abspath(location)
    protocols = [link.partition("://")[0] for link in location.split("::") if "://" in link]
    try:
        options = {protocol: _client_options(protocol) for protocol in protocols}
        filesystem, path = fsspec.core.url_to_fs(location, **options)
    except (ImportError, ValueError) as error:
        extra = next(filter(None, map(_EXTRAS.get, protocols)), None)
        reason = f"install tfdata's {extra!r} extra to use this URL" if extra else str(error)
        raise UsageError(reason, file=display_name(location)) from error
    return filesystem, path


def _client_options(protocol: str) -> dict[str, Any]:
    """Those that take the place of a group in fsspec's configuration keep what the user has put there."""
    from fsspec.config import conf

    if protocol in ("http", "https"):
        from tfdata.storage.remote.redirects import SESSION_OPTIONS

        given = conf.get("http", {}) | conf.get("https", {})
        return {"client_kwargs": SESSION_OPTIONS | (given.get("client_kwargs") or {})}
    # Other processes write to a bucket too, so a remembered listing would soon be wrong.
    options: dict[str, Any] = {"use_listings_cache": False} if protocol in OBJECT_STORES else {}
    if protocol in ("s3", "s3a"):
        given = conf.get("s3", {}) | conf.get("s3a", {})
        pool = {"max_pool_connections": REQUESTS_AT_ONCE}
        options["config_kwargs"] = pool | (given.get("config_kwargs") or {})
    return options


@contextmanager
def storage_errors(action: str, location: str) -> Iterator[None]:
    """Report whatever a file system raises as a `StorageError`."""
    try:
        yield
    except TFDataError:
        raise
    except Exception as error:  # Each store's client has exceptions of its own.
        raise StorageError(f"cannot {action}: {cause_of(error)}", file=display_name(location)) from error


def check_platform() -> None:
    """Files are read by position and written in pieces, with calls that Windows lacks."""
    if not hasattr(os, "pread"):
        raise UsageError("tfdata reads and writes files on Linux and macOS only; on Windows, use WSL")
