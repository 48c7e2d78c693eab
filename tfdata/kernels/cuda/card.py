"""What all the runs on one GPU share, and the task that each piece of work is."""

import ctypes
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tfdata.core.errors import UsageError
from tfdata.kernels.cuda.lingering import Lingering
from tfdata.kernels.cuda.memory import Allocation, Pool
from tfdata.kernels.cuda.schedule import INSTALL_ADVICE, Launch

if TYPE_CHECKING:
    from tfdata.kernels.cuda.runtime import CudaStream, Loan, Runtime


IDLE_SECONDS = 2.0
"""Memory is kept this long for the next epoch. Freeing it waits for all that the trainer has queued."""

_AnyBytes: Any = ctypes.c_uint8 * (1 << 44)
"""ctypes would keep a type for each length that it is asked for."""

_cards: dict[int, "Card"] = {}
_opening = threading.Lock()


def find_card(device: str) -> "Card":
    """The card of "cuda:N", or for "cuda" this thread's current one. Without one, says what is missing."""
    try:
        from tfdata.kernels.cuda.runtime import Runtime, find_gpu
    except ImportError as error:
        raise UsageError(f"device={device!r} needs CuPy ({error}); {INSTALL_ADVICE}") from error
    number = device.partition(":")[2]
    index = find_gpu(int(number) if number else None)
    with _opening:
        if index not in _cards:
            _cards[index] = Card(f"cuda:{index}", Runtime(index))
        return _cards[index]


class Card:
    """Memory is kept for reuse while any back end is among its `users`."""

    def __init__(self, name: str, runtime: "Runtime") -> None:
        self.name = name
        self.runtime = runtime
        self.decoded_images = 0
        """How many were decoded on the GPU."""
        self.scratch = Pool(partial(runtime.allocate, pinned=False), name)
        self.results = Pool(partial(runtime.allocate, pinned=False), name)
        self.pinned = Pool(partial(runtime.allocate, pinned=True), "pinned host memory")
        self._streams: deque[CudaStream] = deque()
        self.users = Lingering(IDLE_SECONDS, self._free_memory)

    def _free_memory(self) -> None:
        for pool in (self.scratch, self.results, self.pinned):
            pool.clear()

    def take_back(self, block: Allocation, fences: list[Any]) -> None:
        # Freeing waits for the whole GPU, so it needs no fence.
        if not self.users.is_released:
            self.results.give(block._replace(fences=fences))

    @contextmanager
    def task(self) -> Iterator["Task"]:
        """All its work is done when the block ends, so its results are ready for any stream."""
        with self.runtime.current():
            try:
                stream = self._streams.pop()
            except IndexError:
                stream = self.runtime.new_stream()
            task = Task(self, stream)
            try:
                yield task
            finally:
                task.finish()
                self._streams.append(stream)
                for pool, block in task.borrowed:
                    pool.give(block)


class Task:
    """A stream of its own, and memory that lasts until it is over."""

    def __init__(self, card: Card, stream: "CudaStream") -> None:
        self.card = card
        self._stream = stream
        self._is_busy = False
        self.borrowed: list[tuple[Pool, Allocation]] = []

    def copy(self, target: int, source: int, size: int) -> None:
        self._is_busy = True
        self._stream.copy(target, source, size)

    def launch(self, launches: Iterable[Launch], tables: int) -> None:
        self._is_busy = True
        for launch in launches:
            self._stream.launch(launch, tables)

    def finish(self) -> None:
        if self._is_busy:
            self._stream.finish()
            self._is_busy = False

    def scratch(self, size: int) -> int:
        return self._borrow(self.card.scratch, size)

    def pinned(self, size: int) -> tuple[int, NDArray[np.uint8]]:
        """The address and the bytes of host memory that the GPU can reach by itself."""
        address = self._borrow(self.card.pinned, size)
        return address, np.frombuffer(_AnyBytes.from_address(address), np.uint8, size)

    def _borrow(self, pool: Pool, size: int) -> int:
        block = pool.take(size)
        self.borrowed.append((pool, block))
        return block.address

    def result(self, size: int) -> tuple[int, "Loan"]:
        """Memory that lasts as long as any array made from the loan."""
        block = self.card.results.take(size)
        for fence in block.fences:
            self._stream.wait_for(fence)
        return block.address, self.card.runtime.lend(
            block.address, block.size, partial(self.card.take_back, block)
        )
