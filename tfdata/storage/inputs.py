"""The one way to open an input: a local path, an fsspec URL, standard input or an open binary file."""

import gzip
import io
import os
import stat
from collections.abc import Iterator
from contextlib import closing
from copy import copy
from functools import partial
from hashlib import blake2b
from typing import IO, Any

from tfdata.core.errors import StorageError, TFDataError, UsageError
from tfdata.core.sizes import MAX_RECORD_BYTES, too_large
from tfdata.storage.compression import decompressed
from tfdata.storage.handles import COPY_BYTES, BorrowedHandle, ForwardHandle, Handle, WatchedHandle, stamp_of
from tfdata.storage.locations import check_platform, display_name, filesystem_of, is_url, storage_errors
from tfdata.storage.remote.handles import RangedHandle, UnrangedHandle, streamed
from tfdata.storage.remote.objects import Details, RemoteObject, Served
from tfdata.storage.remote.retries import details_of
from tfdata.storage.remote.stores import remote_object
from tfdata.storage.spool import Spool

_SAMPLED_BYTES = 4096


class InputFile:
    """One input. It is opened anew for each use, so it holds no descriptor and can be pickled."""

    location: str | None = None
    """The path or URL, if there is one."""
    name: str
    is_local = True
    one_shot = False
    listed_records: tuple[int, str] | None = None
    """How many records it should hold, and the name of the file that says so."""

    @property
    def size(self) -> int | None:
        raise NotImplementedError

    @property
    def stamp(self) -> str:
        """Changes when the file does."""
        return self.content_sample()

    def pin(self) -> None:
        """From the first call on, this call and every opening raise if the file has changed."""

    def pinned(self) -> "InputFile":
        """This file as it is now, for reading it more than once. It is not pinned itself."""
        return self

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
        self._pinned_stamp: str | None = None

    def _status(self) -> os.stat_result:
        with storage_errors("read", self.name):
            return os.stat(self.location)

    @property
    def size(self) -> int:
        return self._status().st_size

    @property
    def stamp(self) -> str:
        return stamp_of(self._status())

    def pin(self) -> None:
        stamp = self.stamp
        self._pinned_stamp = self._pinned_stamp or stamp
        self._expect(stamp)

    def pinned(self) -> InputFile:
        twin = copy(self)
        twin.pin()
        return twin

    def _expect(self, stamp: str) -> None:
        if self._pinned_stamp not in (None, stamp):
            reason = "the file has changed since this pipeline first read it; make the pipeline anew"
            raise StorageError(reason, file=self.name)

    def open(self) -> Handle:
        check_platform()
        with storage_errors("read", self.name):
            handle = WatchedHandle(os.open(self.location, os.O_RDONLY), self.name)
        if self._pinned_stamp is not None:
            self._expect(handle.stamp)
        return handle

    def read_bytes(self) -> bytes:
        with closing(self.open()) as handle:
            data = handle.read_at(0, handle.length or 0)
            # A small file is read in an instant, and looking again would add a tenth to its cost.
            if len(data) > COPY_BYTES:
                handle.confirm()
            return data


class RemoteFile(InputFile):
    """One version of an object: the one that was there when it was listed or first looked at."""

    location: str
    is_local = False

    def __init__(self, url: str, details: dict[str, Any] | None = None) -> None:
        self.name = display_name(url)
        self.location = url
        self._head = bytearray()
        self._known = None if details is None else Details.from_info(details)
        self._served = Served()
        self._copy = Spool()

    def _object(self) -> RemoteObject:
        return remote_object(*filesystem_of(self.location), self.name, self._served)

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

    def read_bytes(self) -> bytes:
        """A file that its store keeps compressed comes as it was uploaded, as other clients give it."""
        data = super().read_bytes()
        if not self._served.is_gzipped or self.name.lower().endswith("gz"):
            return data
        with decompressed(ForwardHandle(iter([data])), "gzip") as handle:
            size = sum(map(len, handle.chunks()))
        if handle.damage or size > MAX_RECORD_BYTES:
            raise TFDataError(f"{self.name!r}: {handle.damage or too_large(size)}")
        return gzip.decompress(data)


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
            check_platform()
            return WatchedHandle(os.dup(self._file.fileno()), self.name, self._start, self._size)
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


class CopiedFile(InputFile):
    """What is made of another input on local disk, at first use. A subclass's `open` fills the spool."""

    def __init__(self, original: InputFile) -> None:
        self.name = original.name
        self.location = original.location
        self._original = original
        self._spool = Spool()

    @property
    def size(self) -> int | None:
        with self.open() as handle:
            return handle.length

    @property
    def stamp(self) -> str:
        return self.content_sample() if self._original.one_shot else self._original.stamp


class SpooledFile(CopiedFile):
    """A pipe or URL that is copied to local disk at first use."""

    def __init__(self, original: InputFile) -> None:
        super().__init__(original)
        self.listed_records = original.listed_records

    @property
    def size(self) -> int | None:
        return super().size if self._original.one_shot else self._original.size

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
