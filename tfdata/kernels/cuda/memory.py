"""Reusing memory, since allocating and freeing it stall the whole GPU."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tfdata.core.errors import StorageError

_SMALLEST = 512
_SIZES_PER_DOUBLING = 4


class Allocation(NamedTuple):
    address: int
    size: int
    owner: Any
    fences: Sequence[Any] = ()
    """What must have happened before it is written to again."""


def size_class(size: int) -> int:
    step = max(_SMALLEST, (1 << size.bit_length()) // (2 * _SIZES_PER_DOUBLING))
    return -(-max(size, 1) // step) * step


class Pool:
    """Blocks in a few sizes. It takes no lock, because the garbage collector may `give` at any moment."""

    def __init__(self, allocate: Callable[[int], Any], place: str) -> None:
        self._allocate = allocate
        self._place = place
        self._free: dict[int, deque[Allocation]] = defaultdict(deque)

    def take(self, size: int) -> Allocation:
        size = candidate = size_class(size)
        while candidate < 2 * size:
            with suppress(IndexError):
                return self._free[candidate].popleft()
            candidate = size_class(candidate + 1)
        try:
            owner = self._allocate_or_make_room(size)
        except MemoryError as error:
            reason = (
                f"{self._place} has no room for {size:,} more bytes; use smaller batches or fewer workers"
            )
            raise StorageError(reason) from error
        return Allocation(owner.ptr, size, owner)

    def _allocate_or_make_room(self, size: int) -> Any:
        try:
            return self._allocate(size)
        except MemoryError:
            self.clear()
            return self._allocate(size)

    def give(self, block: Allocation) -> None:
        self._free[block.size].append(block)

    def clear(self) -> None:
        self._free = defaultdict(deque)
