"""Cutting and joining a stream's chunks into pieces for the workers. Results never depend on the cuts."""

from contextlib import closing

from tfdata.runtime.stream import Chunk, Stream
from tfdata.runtime.weighing import CHUNK_BYTES

_CHUNK_SECONDS = 0.03
_ENOUGH_SLOTS = 4096
_ENOUGH_BYTES = CHUNK_BYTES // 4
"""A chunk of either size is not worth the copy that joining it to another may take."""


class Chunker:
    """Makes chunks of at most `most` slots, which never cross from one batch into the next.

    If it `adapts`, each takes a worker about 30 milliseconds. If it `joins`, it puts small chunks together,
    so that small files cost no more than large ones. With `whole`, each is a whole batch.
    """

    def __init__(
        self, most: int, wanted_bytes: int, batch_size: int | None, adapts: bool, joins: bool, whole: bool
    ) -> None:
        self._enough_bytes = max(_ENOUGH_BYTES, wanted_bytes)
        self._most = most
        self._batch_size = batch_size
        self._adapts = adapts
        self._joins = joins
        self._whole = whole
        self.size = 1 if adapts else most

    def observe(self, slots: int, seconds: float) -> None:
        if self._adapts:
            affordable = int(_CHUNK_SECONDS * slots / max(seconds, 1e-6))
            self.size = max(1, min(self._most, affordable, 8 * max(slots, self.size)))

    def chunks(self, stream: Stream) -> Stream:
        held: list[Chunk] = []
        try:
            with closing(stream):
                yield from self._cut(stream, held)
        except Exception:
            if held:  # What came before the failure is still delivered before it.
                yield _released(held)
            raise
        if held:
            yield _released(held)

    def _cut(self, stream: Stream, held: list[Chunk]) -> Stream:
        slot = count = size = 0
        for chunk in stream:
            if held and not self._may_join(held[0], chunk):
                yield _released(held)
            first = 0
            while first < len(chunk):
                count, size = (count, size) if held else (0, 0)
                room = max(self.size - count, 1)
                if self._batch_size:
                    room = min(room, self._batch_size - slot % self._batch_size)
                held.append(chunk.cut(first, first + room))
                taken, is_rest = len(held[-1]), first > 0
                first, slot, count, size = first + taken, slot + taken, count + taken, size + chunk.bytes
                is_small = self._joins and not is_rest and count < _ENOUGH_SLOTS and size < self._enough_bytes
                if taken == room or not (self._whole or is_small):
                    yield _released(held)
            del chunk

    def _may_join(self, held: Chunk, chunk: Chunk) -> bool:
        is_alike = (held.table.items is None) == (chunk.table.items is None)
        return is_alike and (self._whole or chunk.bytes < self._enough_bytes)


def _released(held: list[Chunk]) -> Chunk:
    whole = Chunk.join(held)
    held.clear()
    return whole
