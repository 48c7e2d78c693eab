"""The one way to open an input: a local path, an fsspec URL, standard input or an open binary file."""

import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import blake2b
from typing import IO, Any

from tfdata.core.errors import StorageError, TFDataError, UsageError
from tfdata.formats.handles import COPY_BYTES, BorrowedHandle, DescriptorHandle, ForwardHandle, Handle
from tfdata.formats.remote.handles import RangedHandle, UnrangedHandle, streamed
from tfdata.formats.remote.objects import Details, RemoteObject, remote_object
from tfdata.formats.remote.retries import cause_of, details_of
from tfdata.formats.spool import Spool

_URL = re.compile(r"[A-Za-z][\w+.-]*(://|::)")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_SAMPLED_BYTES = 4096
OBJECT_STORES = ("s3", "s3a", "gs", "gcs")


def is_url(location: str) -> bool:
    return "://" in location and _URL.match(location) is not None


def as_location(path: str | os.PathLike[str]) -> str:
    """A path or URL as text, with `~` expanded and `file://` taken off."""
    location = os.fspath(path).removeprefix("file://")
    return location if is_url(location) else os.path.expanduser(location)


def display_name(location: str) -> str:
    """`location` without the password or signature that a URL may hold."""
    return re.sub(r"(?<=://)[^/@]*@|\?.*", "", location) if is_url(location) else location


def filesystem_of(location: str) -> tuple[Any, str]:
    """The fsspec file system of `location`, and the path within it."""
    import fsspec

    if not is_url(location):
        return fsspec.filesystem("file"), os.path.abspath(location)
    # Other processes write to a bucket too, so a remembered listing would soon be wrong.
    options = {"use_listings_cache": False} if location.partition(":")[0] in OBJECT_STORES else {}
    try:
        filesystem, path = fsspec.core.url_to_fs(location, **options)
    except (ImportError, ValueError) as error:
        extra = _EXTRAS.get(location.partition(":")[0])
        reason = f"install tfdata's {extra!r} extra to use this URL" if extra else str(error)
        raise UsageError(reason, file=display_name(location)) from error
    return filesystem, path


@contextmanager
def storage_errors(action: str, location: str) -> Iterator[None]:
    """Report whatever a file system raises as a `StorageError`."""
    try:
        yield
    except TFDataError:
        raise
    except Exception as error:  # Each store's client has exceptions of its own.
        raise StorageError(f"cannot {action}: {cause_of(error)}", file=display_name(location)) from error


class InputFile:
    """One input. It is opened anew for each use, so it holds no descriptor and can be pickled."""

    location: str | None = None
    """The path or URL, if there is one."""
    name: str
    is_local = True
    one_shot = False

    @property
    def size(self) -> int | None:
        raise NotImplementedError

    @property
    def stamp(self) -> str:
        """Changes when the file does."""
        return self.content_sample()

    def open(self) -> Handle:
        raise NotImplementedError

    def read_bytes(self) -> bytes:
        with self.open() as handle:
            return b"".join(handle.chunks()) if handle.length is None else handle.read_at(0, handle.length)

    def content_sample(self) -> str:
        """A digest of the first and last bytes, which stays the same when the file is moved or copied."""
        with self.open() as handle:
            head = handle.read_at(0, _SAMPLED_BYTES)
            tail = handle.read_at(max((handle.length or 0) - _SAMPLED_BYTES, 0), _SAMPLED_BYTES)
        return blake2b(head + tail, digest_size=8).hexdigest()


class LocalFile(InputFile):
    location: str

    def __init__(self, path: str) -> None:
        self.name = path
        self.location = os.path.abspath(path)

    def _status(self) -> os.stat_result:
        with storage_errors("read", self.name):
            return os.stat(self.location)

    @property
    def size(self) -> int:
        return self._status().st_size

    @property
    def stamp(self) -> str:
        status = self._status()
        return f"{status.st_size}:{status.st_mtime_ns}"

    def open(self) -> Handle:
        with storage_errors("read", self.name):
            return DescriptorHandle(os.open(self.location, os.O_RDONLY), self.name)


class RemoteFile(InputFile):
    """One version of an object: the one that was there when it was listed or first looked at."""

    location: str
    is_local = False

    def __init__(self, url: str, details: dict[str, Any] | None = None) -> None:
        self.name = display_name(url)
        self.location = url
        self._head = bytearray()
        self._known = None if details is None else Details.from_info(details)
        self._copy = Spool()

    def _object(self) -> RemoteObject:
        return remote_object(*filesystem_of(self.location), self.name)

    @property
    def _details(self) -> Details:
        # Python 3.11's cached_property would let only one file be asked about at a time.
        self._known = self._known or details_of(self._object())
        return self._known

    @property
    def size(self) -> int | None:
        return self._details.size

    @property
    def stamp(self) -> str:
        return f"{self.size}:{self._details.version or self.content_sample()}"

    def open(self) -> Handle:
        remote, known = self._object(), self._details
        if known.has_ranges and known.size is not None:
            return RangedHandle(remote, known, self._head)
        open_copy = partial(self._copy.open, self.name, partial(streamed, remote, known))
        return UnrangedHandle(remote, known, open_copy)


class BorrowedFile(InputFile):
    """A seekable file that the caller opened. It is read from where it stood when it was given."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name = name
        self._file = file
        self._start = file.tell()
        self._size = file.seek(0, os.SEEK_END) - self._start
        file.seek(self._start)
        self._process = os.getpid()

    @property
    def size(self) -> int:
        return self._size

    def open(self) -> Handle:
        if self._file.closed:
            raise UsageError("the file was closed before it was read", file=self.name)
        if isinstance(getattr(self._file, "raw", self._file), io.FileIO):
            return DescriptorHandle(os.dup(self._file.fileno()), self.name, self._start, self._size)
        if os.getpid() != self._process and not isinstance(self._file, io.BytesIO):
            # Forked processes share the position of whatever file lies under this object.
            raise UsageError(
                "this open file cannot be read from another process; pass a path", file=self.name
            )
        return BorrowedHandle(self._file, self._start, self._size)


class PipeFile(InputFile):
    """A stream, or the path of a named pipe, which can be read once."""

    is_local = False
    one_shot = True

    def __init__(self, stream: IO[bytes] | str, name: str) -> None:
        self.name = name
        self._stream = stream
        self._handle: Handle | None = None
        self._used = False

    @property
    def size(self) -> None:
        return None

    def peek(self, size: int) -> bytes:
        self._handle = self._handle or ForwardHandle(self._chunks())
        return self._handle.read_at(0, size)

    def open(self) -> Handle:
        if self._used:
            raise UsageError("a pipe can be read only once, and this one has been", file=self.name)
        self._used = True
        return self._handle or ForwardHandle(self._chunks())

    def _chunks(self) -> Iterator[bytes]:
        with storage_errors("read", self.name):
            if isinstance(self._stream, str):
                with open(self._stream, "rb") as pipe:
                    yield from iter(lambda: pipe.read1(COPY_BYTES), b"")
            else:
                read = getattr(self._stream, "read1", self._stream.read)
                yield from iter(lambda: read(COPY_BYTES), b"")


class SpooledFile(InputFile):
    """A pipe or URL that is copied to local disk at first use."""

    def __init__(self, original: InputFile) -> None:
        self.name = original.name
        self.location = original.location
        self._original = original
        self._spool = Spool()

    @property
    def size(self) -> int | None:
        if not self._original.one_shot:
            return self._original.size
        with self.open() as handle:
            return handle.length

    @property
    def stamp(self) -> str:
        return self.content_sample() if self._original.one_shot else self._original.stamp

    def open(self) -> Handle:
        return self._spool.open(self.name, self._original.open)


def input_file(location: str) -> InputFile:
    """The input at a path or URL, taken literally."""
    if is_url(location):
        return RemoteFile(location)
    with storage_errors("read", location):
        mode = os.stat(location).st_mode
    if stat.S_ISDIR(mode):
        advice = f"name the files in it with a pattern such as {os.path.join(location, '*')!r}"
        raise UsageError(f"this is a folder; {advice}", file=location)
    return LocalFile(location) if stat.S_ISREG(mode) else PipeFile(location, location)


def borrowed_file(file: IO[bytes]) -> InputFile:
    name = file.name if isinstance(getattr(file, "name", None), str) else "<stream>"
    if isinstance(file, io.TextIOBase):
        raise UsageError('the file is open as text; open it with "rb"', file=name)
    return BorrowedFile(file, name) if getattr(file, "seekable", bool)() else PipeFile(file, name)


def peek(file: InputFile, size: int) -> bytes:
    """The first bytes of `file`, without using up a pipe."""
    if isinstance(file, PipeFile):
        return file.peek(size)
    with file.open() as handle:
        return handle.read_at(0, size)
