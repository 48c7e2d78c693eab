"""Handles on remote objects."""

import os
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from tfdata.core.errors import forked_away
from tfdata.core.waiting import Latch, Promise, start_thread
from tfdata.storage.handles import ForwardHandle, Handle
from tfdata.storage.remote.objects import Details, RemoteObject
from tfdata.storage.remote.retries import download

AHEAD_BYTES = 16 << 20
HEAD_BYTES = 512
"""Enough to tell a file's format, which every opening of it asks for."""
_REQUESTS_AHEAD = 4
_SMALLEST_REQUEST = 256 << 10
_GAP_BYTES = 1 << 20
"""Reading through this much is quicker than waiting for another request."""


class _Block(NamedTuple):
    start: int
    stop: int
    data: Promise[bytearray]


class RangedHandle(Handle):
    """Fetches just what is asked for, until the reads turn out to follow one another.

    Then requests run ahead of the reader, by twice what it has read so far and at most `AHEAD_BYTES`.
    """

    length: int

    def __init__(self, remote: RemoteObject, known: Details, head: bytearray) -> None:
        """`head` is shared by all the handles of one file, and filled by the first that reads it."""
        assert known.size is not None
        self.length = known.size
        self._remote = remote
        self._known = known
        self._head = head
        self._blocks: deque[_Block] = deque()
        self._reads = self._consumed = self._reached = 0
        self._abandoned = Latch()
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._most_ahead = AHEAD_BYTES

    def expect_jumps(self) -> None:
        self._most_ahead = 0

    def read_at(self, offset: int, size: int) -> bytes:
        stop = min(offset + size, self.length)
        if offset >= stop:
            return b""
        if stop <= HEAD_BYTES:
            if not self._head:
                self._head[:] = self._filled(bytearray(min(HEAD_BYTES, self.length)), 0, Latch())
            return bytes(self._head[offset:stop])
        if self._process != os.getpid():
            raise forked_away("reader").at(file=self._remote.name)
        with self._lock:
            blocks = self._covering(offset, stop)
        pieces = [memoryview(data.result())[max(offset - at, 0) : stop - at] for at, _, data in blocks]
        return b"".join(pieces)

    def _covering(self, offset: int, stop: int) -> list[_Block]:
        blocks = self._blocks
        if not (blocks and blocks[0].start <= offset <= blocks[-1].stop + _GAP_BYTES):
            self.close()
            self._abandoned, self._reads, self._consumed, self._reached = Latch(), 0, 0, offset
        self._reads += 1
        # Two reads may be neighbours by chance.
        ahead = min(2 * self._consumed, self._most_ahead) if self._reads > 2 else 0
        # What was hopped over counts too, but no more than would double the total.
        self._consumed += min(max(stop - self._reached, 0), 2 * (stop - offset) + self._consumed)
        self._reached = max(self._reached, stop)
        while blocks and blocks[0].stop <= offset:
            blocks.popleft()
        end = blocks[-1].stop if blocks else offset
        step = max(ahead // _REQUESTS_AHEAD, min(ahead, _SMALLEST_REQUEST))
        while end < min(stop + ahead, self.length):
            start, end = end, min(max(end + step, stop), self.length)
            blocks.append(_Block(start, end, self._start_fetching(start, end)))
        return [block for block in blocks if block.start < stop]

    def _start_fetching(self, start: int, stop: int) -> Promise[bytearray]:
        data: Promise[bytearray] = Promise()
        # Allocated here, because malloc would keep a heap of this size for each of the short-lived threads.
        buffer, abandoned = bytearray(stop - start), self._abandoned
        start_thread("tfdata-read-ahead", lambda: data.keep(self._filled, buffer, start, abandoned))
        return data

    def _filled(self, buffer: bytearray, start: int, abandoned: Latch) -> bytearray:
        size = 0
        for piece in download(self._remote, self._known, start, start + len(buffer), abandoned):
            buffer[size : size + len(piece)] = piece
            size += len(piece)
        if size != len(buffer):
            raise ValueError("the file was closed while it was read")
        return buffer

    def close(self) -> None:
        self._abandoned.set()
        self._blocks.clear()


class UnrangedHandle(Handle):
    """For a server that sends only whole files: a stream while reading goes forward from the start.

    A read anywhere else is served by `open_copy`, which opens a copy on the local disk.
    """

    def __init__(self, remote: RemoteObject, known: Details, open_copy: Callable[[], Handle]) -> None:
        self.length = known.size
        self._open_copy = open_copy
        self._source: Handle = streamed(remote, known)
        self._last_offset = 0
        self._started = self._copied = False

    def read_at(self, offset: int, size: int) -> bytes:
        jumps = offset < self._last_offset or (not self._started and offset > 0)
        if jumps and not self._copied:
            self._source.close()
            self._source, self._copied = self._open_copy(), True
        self._last_offset, self._started = offset, self._started or size > HEAD_BYTES
        data = self._source.read_at(offset, size)
        if self._source.length is not None:
            self.length = self._source.length
        return data

    def close(self) -> None:
        self._source.close()


def streamed(remote: RemoteObject, known: Details) -> Handle:
    return ForwardHandle(download(remote, known, 0, known.size, Latch()))
