"""Finding how many bytes records will take before they are loaded, so that work is bounded in bytes."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from tfdata.core.sizes import runs_within, sizes_of
from tfdata.core.threads import ordered_map
from tfdata.formats.listed import ListedPart
from tfdata.formats.source import Block, Ordinals, Source
from tfdata.order.orders import Blocks, Position

CHUNK_BYTES = 4 << 20
_FIRST_PLACES = 64


class Weighed(NamedTuple):
    block: Block
    position: Position
    bytes: int


def weighed(
    source: Source, blocks: Blocks, most: Callable[[], int], threads: int, stop: threading.Event
) -> Generator[Weighed, None, None]:
    """`blocks`, cut into those of at most `CHUNK_BYTES` or else of one record.

    Where finding a size may take a scan or a request, `threads` do that. `most` gives a chunk's length.
    """

    def pieces() -> Iterator[tuple[Block, Position]]:
        with closing(blocks):
            for block, (checkpoint, skip) in blocks:
                first = 0
                while first < len(block):
                    count = _piece_length(source, block, most())
                    yield (
                        block if count >= len(block) and not first else block[first : first + count],
                        (checkpoint, skip + first),
                    )
                    first += count

    with closing(ordered_map(partial(_weigh, source), pieces(), threads, threads + 1, stop=stop)) as groups:
        for group in groups:
            yield from group


def _piece_length(source: Source, block: Block, chunk_length: int) -> int:
    if source.slow_to_load:
        return chunk_length
    # The first records of a global shuffle must not wait for every file to be scanned.
    return len(block) if block.items is not None else max(8 * chunk_length, _FIRST_PLACES)


def _weigh(source: Source, piece: tuple[Block, Position]) -> list[Weighed]:
    block, position = piece
    # Where `load` reads the files, an item is no more than their names.
    block = source.fetch(block) if source.slow_to_load else block
    is_listed = isinstance(source.parts[0], ListedPart) and not source.slow_to_load
    sizes = source.sizes_in(block) if block.items is None or is_listed else sizes_of(block.items)
    return list(cut(block, position, sizes, CHUNK_BYTES))


def cut(block: Block, position: Position, sizes: Ordinals, limit: int) -> Iterator[Weighed]:
    checkpoint, skip = position
    for start, stop, size in runs_within(limit, sizes):
        yield Weighed(
            block if stop - start == len(block) else block[start:stop], (checkpoint, skip + start), size
        )


def unweighed(blocks: Blocks) -> Generator[Weighed, None, None]:
    with closing(blocks):
        yield from (Weighed(block, position, 0) for block, position in blocks)
